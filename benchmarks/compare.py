"""Time each workload's gradient in several checkouts of stanopencl, side by side.

    python benchmarks/compare.py BASELINE_CHECKOUT [CHECKOUT ...] [--scale X] [--jobs N]

This checkout comes last. Each checkout runs in a separate process, and their measurements are
interleaved, so that a change in machine load affects all equally. The reported time is the minimum
of the rounds' medians.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
ROUND_COUNT = 7
TOLERANCE = 1e-9
_process_state = {}


def load_workload(checkout, name, scale, device):
    """Load the model in this worker process, and return its gradient at the benchmark's point."""
    sys.path.insert(0, str(checkout))
    import stanopencl

    stanopencl.__path__.append(str(checkout))  # where `grammar` and `templates` are
    from simulate import simulate_data

    path = ROOT / "models" / f"{name}.stan"
    model = stanopencl.load(path, simulate_data(name, scale), backend="opencl", device=device)
    point = np.random.default_rng(1).normal(0, 0.1, model.param_unc_num())
    _process_state.update(model=model, point=point)
    return np.append(*model.log_density_gradient(point))


def time_gradient(seconds):
    """Return the median microseconds of a gradient of this worker process's model."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        _process_state["model"].log_density_gradient(_process_state["point"])
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def compare_workloads(names, checkouts, options):
    """Load `names` concurrently, then yield the microseconds of each in each checkout."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            name: [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in checkouts]
            for name in names
        }
        loads = {
            name: [
                worker.submit(load_workload, checkout, name, options.scale, options.device)
                for worker, checkout in zip(workers[name], checkouts, strict=True)
            ]
            for name in names
        }
        for name in names:
            expected, *others = (load.result() for load in loads[name])
            for actual in others:
                np.testing.assert_allclose(actual, expected, 0, TOLERANCE * abs(expected).max())
        for name in names:
            rounds = [
                [worker.submit(time_gradient, options.seconds).result() for worker in workers[name]]
                for _ in range(ROUND_COUNT)
            ]
            yield name, np.min(rounds, axis=0)


def main():
    from simulate import WORKLOADS

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--seconds", type=float, default=0.1, help="the duration of a round")
    parser.add_argument("--jobs", type=int, default=1, help="workloads to load concurrently")
    parser.add_argument("--device")
    options = parser.parse_args()
    checkouts = [checkout.resolve() for checkout in (*options.checkouts, ROOT)]
    print(f"| workload | {' | '.join(checkout.name for checkout in checkouts)} | last / first |")
    print(f"|---|{'--:|' * (len(checkouts) + 1)}")
    pending = iter(options.only)
    while names := list(islice(pending, options.jobs)):
        for name, times in compare_workloads(names, checkouts, options):
            cells = " | ".join(f"{microseconds:,.0f}" for microseconds in times)
            print(f"| {name} | {cells} | {times[-1] / times[0]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
