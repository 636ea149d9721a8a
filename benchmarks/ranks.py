"""Time a leapfrog step of four chains whose rows are divided among the ranks.

    mpiexec -n N python benchmarks/ranks.py [WORKLOAD ...] [--scale 1] [--device D] [--local]

With `--local` it runs without MPI's exchange, as the baseline for one rank. On PoCL,
POCL_MAX_PTHREAD_COUNT sets the threads of each rank.
"""

import argparse
from contextlib import closing
from functools import partial

import numpy as np
from leapfrogs import CHAINS, DEPTH, LEAPFROGS, MODELS, STEP_SIZE, time_leapfrog
from simulate import simulate_data

from stanopencl.inference.distributed.chain_group import ChainGroup
from stanopencl.inference.distributed.cluster import run_on_cluster
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.state import create_initial_position
from stanopencl.inference.settings import Settings
from stanopencl.runtime.data.reader import Data


def time_step(name, data, device, cluster):
    model = cluster.load_model(MODELS / f"{name}.stan", Data(data), None, {"device": device})
    settings = Settings(chains=CHAINS, iter_warmup=0, step_size=STEP_SIZE, max_treedepth=DEPTH)
    points = np.random.default_rng(1).normal(0, 0.1, (CHAINS, model.param_unc_num()))
    position = create_initial_position(settings, points).replace_fields(last_iteration=1000)
    with closing(ChainGroup(cluster, settings, 8)) as chains:
        chains.restart_chains(position, [Metric.from_factor(np.ones(points.shape[1]))])

        def run_iteration():
            chains.enqueue_steps(LEAPFROGS)
            chains.collect_draws()

        microseconds = time_leapfrog(run_iteration, 2)
    print(f"{name}: {microseconds:,.0f} us on {cluster.describe_devices()}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["mixture", "multilevel"])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--device")
    parser.add_argument("--local", action="store_true")
    options = parser.parse_args()
    for name in options.workloads:
        data = simulate_data(name, options.scale)
        distribute = None if options.local else "rows"
        run_on_cluster(partial(time_step, name, data, options.device), distribute, data)


if __name__ == "__main__":
    main()
