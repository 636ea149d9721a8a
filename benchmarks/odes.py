"""Time population ODE models against diffrax and CmdStan.

    python benchmarks/odes.py [MODEL ...] [--scale 1] [--peers diffrax stan] [--device D]

stanopencl's time is a whole leapfrog step of four chains, and diffrax's is the four gradients in
one compiled call. CmdStan's is one gradient on one core, so its speedup is per gradient. Times are
in milliseconds. A peer that is not installed is left out, and each one's gradient is compared.
"""

import argparse
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from leapfrogs import CHAINS, time_stanopencl
from ode_models import MODELS
from structures import create_peer_function, time_function, upload_jax_arrays

import stanopencl
from stanopencl.cli.check import compute_relative_error
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl.context import get_context

DIRECTORY = Path(__file__).parent / "odes"
TOLERANCE = 1e-3  # two solvers agree only as far as their own tolerances


def measure_diffrax(data, density, points):
    """Return the microseconds of the gradients at all `points`, and the first gradient."""
    import jax

    compiled, arrays = jax.jit(jax.vmap(jax.grad(density), (0, None))), upload_jax_arrays(data)
    start = jax.numpy.asarray(points)
    gradient = np.asarray(compiled(start, arrays))[0]
    return time_function(lambda x: compiled(x, arrays).block_until_ready(), start, 1), gradient


def measure_peers(peers, path, data, density, points):
    """Yield each available peer's name, microseconds, number of gradients and first gradient."""
    if "diffrax" in peers and find_spec("diffrax"):
        microseconds, gradient = measure_diffrax(data, density, points)
        yield "diffrax", microseconds, len(points), gradient
    if "stan" in peers:
        try:
            function = create_peer_function("stan", path, data, density)
        except Unavailable as error:
            print(error, file=sys.stderr)
            return
        yield "CmdStan", time_function(function, points[0], 1), 1, function(points[0])[1]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the subject count")
    parser.add_argument(
        "--peers", nargs="*", choices=("diffrax", "stan"), default=("diffrax", "stan")
    )
    parser.add_argument("--device")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"Milliseconds at scale {options.scale:g} on {get_context(options.device).info}\n")
    print("| model | engine | gradients | time | speedup | error |\n|---|---|--:|--:|--:|--:|")
    errors = [0.0]
    for name in options.models:
        data, density = MODELS[name](np.random.default_rng(0), options.scale)
        path = DIRECTORY / f"{name}.stan"
        with stanopencl.load(path, data, backend="opencl", device=options.device) as model:
            points = np.random.default_rng(1).normal(0, 0.1, (CHAINS, model.param_unc_num()))
            gradient = model.log_density_gradient(points[0])[1].copy()
        step_time = time_stanopencl(path, data, points, options.device)[0]
        print(f"| {name} | stanopencl | {CHAINS} | {step_time / 1e3:,.2f} | | |", flush=True)
        for peer, time, count, expected in measure_peers(
            options.peers, path, data, density, points
        ):
            errors.append(compute_relative_error(gradient, expected))
            speedup = time / count / (step_time / CHAINS)
            cells = f"{count} | {time / 1e3:,.2f} | {speedup:,.1f}x | {errors[-1]:.0e}"
            print(f"| {name} | {peer} | {cells} |", flush=True)
    return 0 if max(errors) <= TOLERANCE else "the results disagree"


if __name__ == "__main__":
    sys.exit(main())
