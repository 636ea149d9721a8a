"""Time a leapfrog step of four chains, against NumPyro's vectorized NUTS on the JAX peer.

    python benchmarks/leapfrogs.py [WORKLOAD ...] [--scale 1]

Both samplers start at the same point with a step size so small that every tree reaches the maximum
depth, so all chains take the same number of steps.
"""

import argparse
import os
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import peers
from scipy import stats
from simulate import WORKLOADS, simulate_data

import stanopencl
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.chains import Chains
from stanopencl.inference.nuts.state import create_initial_position
from stanopencl.inference.settings import Settings

MODELS = Path(__file__).parent.parent / "models"
CHAINS, DEPTH, STEP_SIZE = 4, 7, 1e-9
LEAPFROGS = 2**DEPTH - 1
# JAX's float64 scatter is pathologically slow on these workloads.
DEFAULT_WORKLOADS = [name for name in WORKLOADS if name not in ("irt_2pl", "survival")]


def time_leapfrog(function, repeats=3):
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times) / LEAPFROGS


def time_stanopencl(path, data, points, device):
    options = {"iter_warmup": 0, "step_size": STEP_SIZE, "max_treedepth": DEPTH}
    settings = Settings(chains=CHAINS, **options)
    with (
        stanopencl.load(path, data, backend="opencl", device=device) as model,
        closing(Chains(model.engine, settings, points.shape[1], 8)) as chains,
    ):
        position = create_initial_position(settings, points).replace_fields(last_iteration=1000)
        chains.restart_chains(position, [Metric.from_factor(np.ones(points.shape[1]))])

        def run_iteration():
            chains.enqueue_steps(LEAPFROGS)
            assert all((rows[:, 4] == LEAPFROGS).all() for rows in chains.collect_draws())

        return time_leapfrog(run_iteration), model.device


def time_numpyro(name, data, points):
    import jax
    from numpyro.infer.hmc import hmc

    density, arrays = peers.create_jax_density(name, data)
    # The data is an argument, as it would be too large a constant.
    start, step = hmc(potential_fn_gen=lambda arrays: lambda theta: -density(theta, arrays))
    options = {"step_size": STEP_SIZE, "max_tree_depth": DEPTH, "adapt_step_size": False}

    def initialize_chain(point, key, arrays):
        return start(point, 0, model_args=(arrays,), rng_key=key, trajectory_length=None, **options)

    keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
    state = jax.jit(jax.vmap(initialize_chain, (0, 0, None)))(points, keys, arrays)
    advance = jax.jit(jax.vmap(lambda state, arrays: step(state, model_args=(arrays,)), (0, None)))

    def run_iteration():
        assert (np.asarray(advance(state, arrays).num_steps) == LEAPFROGS).all()

    return time_leapfrog(run_iteration, 1 if name == "gp" else 3)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--device")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print("| workload | stanopencl | NumPyro | speedup |\n|---|--:|--:|--:|")
    speedups = []
    for name in options.workloads:
        data = simulate_data(name, options.scale)
        points = np.random.default_rng(1).normal(
            0, 0.1, (CHAINS, peers.count_parameters(name, data))
        )
        (stanopencl_time, device), numpyro_time = (
            time_stanopencl(MODELS / f"{name}.stan", data, points, options.device),
            time_numpyro(name, data, points),
        )
        speedups.append(numpyro_time / stanopencl_time)
        print(
            f"| {name} | {stanopencl_time:,.0f} | {numpyro_time:,.0f} | {speedups[-1]:.1f}x |",
            flush=True,
        )
    print(f"\nMicroseconds on {device}; {stats.gmean(speedups):.1f}x in geometric mean")


if __name__ == "__main__":
    sys.exit(main())
