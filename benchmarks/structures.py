"""Time models that are not sums over independent rows: recurrences, pairs and shared matrices.

    python benchmarks/structures.py leapfrogs [MODEL ...] [--scale 1]
    python benchmarks/structures.py gradients [MODEL ...] [--scale 0.1] [--peers PEER ...]
    python benchmarks/structures.py shapes

`leapfrogs` times a whole leapfrog step of four chains against JAX's four gradients inside a
compiled loop. `gradients` times one gradient, NumPy in and out, against the fastest peer. A time is
the minimum over the repetitions, in microseconds, and each peer's gradient is verified against
stanopencl's. Each model runs in a process of its own. `shapes` compares few long series with many
short ones, and a million rows that repeat with the thousand distinct ones.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from leapfrogs import CHAINS, LEAPFROGS, STEP_SIZE, time_leapfrog, time_stanopencl
from simulate import simulate_data
from structure_models import MODELS, SETS

import stanopencl
from stanopencl.cli.check import compute_relative_error
from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.opencl.context import get_context

DIRECTORY = Path(__file__).parent / "structures"
PEERS = ("jax", "stan", "stanli")
TOLERANCE = 1e-8


def time_function(function, point, seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function(point)
        times.append(time.perf_counter() - start)
    return 1e6 * min(times)


def upload_jax_arrays(data):
    import jax

    return {k: jax.numpy.asarray(v) for k, v in data.items() if isinstance(v, np.ndarray)}


def create_peer_function(peer, path, data, density):
    """Return a function from a point to the value and the gradient."""
    if peer == "jax":
        import jax

        compiled, arrays = jax.jit(jax.value_and_grad(density)), upload_jax_arrays(data)
        return lambda point: tuple(map(np.asarray, compiled(point, arrays)))
    data = {k: v for k, v in data.items() if np.isfinite(v).all()}  # JSON has no infinity
    if peer == "stan":
        text = path.read_text("utf-8")
        return CmdStanModel(text, data, stanc_options=["--O1"]).log_density_gradient
    import stanli

    return stanli.Model(str(path), data).log_prob_grad


def time_jax_loop(data, density, points):
    """Return the microseconds of the gradients at `points`, inside a compiled loop."""
    import jax

    compute_gradients = jax.vmap(jax.grad(density), (0, None))

    @jax.jit
    def run_loop(start, arrays):
        def take_step(_, current):
            return current + STEP_SIZE * compute_gradients(current, arrays)

        return jax.lax.fori_loop(0, LEAPFROGS, take_step, start)

    arrays, start = upload_jax_arrays(data), jax.numpy.asarray(points)
    return time_leapfrog(lambda: run_loop(start, arrays).block_until_ready())


def measure_model(name, options):
    """Return stanopencl's time, each peer's, and the largest disagreement of the gradients."""
    data, density = MODELS[name](np.random.default_rng(0), options.scale)
    path = DIRECTORY / f"{name}.stan"
    with stanopencl.load(path, data, backend="opencl", device=options.device) as model:
        points = np.random.default_rng(1).normal(0, 0.1, (CHAINS, model.param_unc_num()))
        gradient = model.log_density_gradient(points[0])[1].copy()
        functions = {p: create_peer_function(p, path, data, density) for p in options.peers}
        errors = [compute_relative_error(gradient, f(points[0])[1]) for f in functions.values()]
        if options.mode == "gradients":
            timed = (model.log_density_gradient, *functions.values())
            times = [time_function(f, points[0], options.seconds) for f in timed]
            return times, max(errors, default=0)
    step_time = time_stanopencl(path, data, points, options.device)[0]
    return [step_time, time_jax_loop(data, density, points)], max(errors)


def compare_shapes(options):
    def time_gradient(name, data):
        path = Path(__file__).parents[1] / "models" / f"{name}.stan"
        with stanopencl.load(path, data, backend="opencl", device=options.device) as model:
            point = np.random.default_rng(1).normal(0, 0.1, model.param_unc_num())
            return time_function(model.log_density_gradient, point, options.seconds)

    distinct = simulate_data("logistic_glm", N=1000, K=10)
    rows = np.random.default_rng(0).integers(0, 1000, 10**6)
    repeated = distinct | {"N": len(rows), "X": distinct["X"][rows], "y": distinct["y"][rows]}
    panels = [simulate_data("hmm_panel", S=S, T=10**6 // S) for S in (100, 20_000)]
    print("| model | shape | reference | ratio |\n|---|--:|--:|--:|")
    for name, label, datasets in (
        ("hmm_panel", "100 x 10,000, against 20,000 x 50", panels),
        ("logistic_glm", "1M rows that repeat, against 1,000", (repeated, distinct)),
    ):
        first, second = (time_gradient(name, data) for data in datasets)
        print(f"| {name}, {label} | {first:,.0f} | {second:,.0f} | {first / second:.2f} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=("leapfrogs", "gradients", "shapes"))
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--scale", type=float, help="multiplies every size")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seconds", type=float, default=0.5, help="duration of each measurement")
    parser.add_argument("--device")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    if options.mode == "shapes":
        return compare_shapes(options)
    options.scale = options.scale or (1 if options.mode == "leapfrogs" else 0.1)
    options.peers = ("jax",) if options.mode == "leapfrogs" else options.peers
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"Microseconds at scale {options.scale:g} on {get_context(options.device).info}\n")
    print(f"| {' | '.join(('model', 'stanopencl', *options.peers, 'speedup', 'error'))} |")
    print(f"|---|{'--:|' * (len(options.peers) + 3)}")
    speedups, errors = {}, []
    for name in options.models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            times, error = pool.submit(measure_model, name, options).result()
        speedups[name] = min(times[1:] or times) / times[0]
        errors.append(error)
        cells = " | ".join(f"{elapsed:,.0f}" for elapsed in times)
        print(f"| {name} | {cells} | {speedups[name]:.3g}x | {error:.0e} |", flush=True)
    for label, models in SETS.items():
        if measured := [speedups[f.__name__] for f in models if f.__name__ in speedups]:
            mean = statistics.geometric_mean(measured)
            print(f"\nOn {len(measured)} of the {label} set: {mean:.2f}x in geometric mean.")
    return 0 if max(errors) <= TOLERANCE else "the results disagree"


if __name__ == "__main__":
    sys.exit(main())
