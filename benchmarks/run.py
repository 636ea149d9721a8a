"""Time one log density and gradient, NumPy in and out, for stanopencl and the peers.

    python benchmarks/run.py [SECTION ...] [--only NAME ...] [--peers PEER ...] [--chart FILE]

The `stanopencl` column times a module compiled without data; `load` times one that is specialized
to the data's sizes. Every timed result is verified: the peers' gradients against stanopencl's, and
their values up to a constant. The peer `stan` is CmdStan on one core, with --O1.

`floor` is the lower bound from benchmarks/floors.py, as a fraction of stanopencl's time. `cold s`
and `warm s` are the seconds from the source file to the first gradient. With `--jobs N`, N cases
are built concurrently in separate processes, and are then timed sequentially.
"""

import argparse
import multiprocessing
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import chart
import floors
import numpy as np
import peers
from cases import SECTIONS
from simulate import simulate_data

import stanopencl
from stanopencl.cli.check import compute_relative_error
from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.opencl.context import get_context

PEERS = ("jax", "torch", "torch.compile", "torch.graph", "torch.compile.graph", "stan")
TOLERANCE = 1e-8
FIRST_GRADIENT_SCRIPT = """import sys, time, numpy
data, start = dict(numpy.load(sys.argv[2])), time.perf_counter()
import stanopencl
model = stanopencl.load(sys.argv[1], data, backend="opencl", device=sys.argv[3])
model.log_density_gradient(numpy.zeros(model.param_unc_num()))
print(time.perf_counter() - start)
"""


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def compile_model(path, data, device):
    with tempfile.TemporaryDirectory() as directory:
        module = Path(directory, "model.py")
        run_python("-m", "stanopencl", "compile", path, "-o", module, "--require-opencl")
        return runpy.run_path(str(module))["StanModel"](data, backend="opencl", device=device)


def time_first_gradients(path, data, device):
    """Return the seconds in a new process, with empty caches and then with warm ones."""
    with tempfile.TemporaryDirectory() as directory:
        np.savez(file := Path(directory, "data.npz"), **data)
        caches = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "POCL_CACHE_DIR"), directory)
        return [
            float(run_python("-c", FIRST_GRADIENT_SCRIPT, path, file, device, **caches))
            for _ in range(2)
        ]


def time_function(function, points, seconds):
    """Return the median microseconds per call, and the result at each of `points`."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < len(points) or time.perf_counter() < end:
        start = time.perf_counter()
        function(points[len(times) % len(points)])
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times), [pack_result(function(point)) for point in points]


def pack_result(result):
    """Convert `result` to the peers' format: the gradient followed by the value."""
    if isinstance(result, np.ndarray):
        return result
    return np.append(result[1], np.asarray(result[0])[..., None], -1)


def create_peer_function(peer, case, data):
    if peer != "stan":
        return peers.create_gradient_function(peer, case.name, data)
    text = case.paths[0].read_text("utf-8")
    return CmdStanModel(text, data, stanc_options=["--O1"]).log_density_gradient


def compute_disagreement(actual, expected):
    actual, expected = np.vstack(actual), np.vstack(expected)
    shifted = expected[:, -1] - expected[0, -1] + actual[0, -1]
    gradients = map(compute_relative_error, actual[:, :-1], expected[:, :-1])
    return max(compute_relative_error(actual[:, -1], shifted), *gradients)


class CaseBenchmark:
    """The gradient functions of one case, compiled and warmed up."""

    def __init__(self, case, options):
        self.case, self.seconds = case, options.seconds
        self.context = context = get_context(options.device)
        self.data = data = simulate_data(case.name, case.scale * options.scale, **case.shape)
        shape = (3, *[case.chains] * (case.chains > 1), peers.count_parameters(case.name, data))
        self.points = np.random.default_rng(1).normal(0, 0.1, shape)
        supported_peers = filter(case.supports_peer, options.peers)
        self.peer_functions = {
            peer: self.warm_up(create_peer_function(peer, case, data)) for peer in supported_peers
        }
        self.compiled_functions, self.memory = {}, {}
        for path in case.paths:
            before = context.allocated_bytes
            generic = self.warm_up(compile_model(path, data, context.info.id).log_density_gradient)
            self.memory[path] = context.allocated_bytes - before
            specialized = stanopencl.load(path, data, backend="opencl", device=context.info.id)
            self.compiled_functions[path] = {
                "stanopencl": generic,
                "load": self.warm_up(specialized.log_density_gradient),
            }

    def warm_up(self, function):
        for point in self.points:
            function(point)
        return function

    def time_implementations(self, implementations):
        return {
            implementation: time_function(f, self.points, self.seconds)
            for implementation, f in implementations.items()
        }

    def measure_rows(self):
        case, peer_results = self.case, self.time_implementations(self.peer_functions)
        size = floors.count_data_bytes(self.data)
        with floors.create_floor_functions(
            self.context, case.name, self.data, self.points[0]
        ) as bounds:
            floor = max(time_function(bound, self.points, self.seconds / 4)[0] for bound in bounds)
        for path, implementations in self.compiled_functions.items():
            measurements = self.time_implementations(implementations) | peer_results
            microseconds, results = measurements["stanopencl"]
            row = {implementation: elapsed for implementation, (elapsed, _) in measurements.items()}
            row |= {"model": f"{path.stem} {case.label}".strip(), "floor": floor / microseconds}
            row |= {"data MB": size / 1e6, "device MB": self.memory[path] / 1e6}
            if peer_results:
                row["speedup"] = min(elapsed for elapsed, _ in peer_results.values()) / microseconds
            if case in SECTIONS["workloads"]:
                device = self.context.info.id
                row["cold s"], row["warm s"] = time_first_gradients(path, self.data, device)
            errors = (compute_disagreement(results, other) for _, other in measurements.values())
            yield row | {"error": max(errors)}


def measure_case(case, options, barrier, lock):
    """Build `case`, then time it. `barrier` and `lock` keep other processes idle meanwhile."""
    try:
        benchmark = CaseBenchmark(case, options)
        barrier.wait()
        with lock:
            rows = list(benchmark.measure_rows())
        barrier.wait()
    except BaseException:
        barrier.abort()
        traceback.print_exc()
        raise
    return rows


def measure_cases(cases, options):
    """Yield the table rows of each of `cases`."""
    spawn, pending = multiprocessing.get_context("spawn"), iter(cases)
    with spawn.Manager() as manager:
        while batch := list(islice(pending, options.jobs)):
            synchronization = {"barrier": manager.Barrier(len(batch)), "lock": manager.Lock()}
            with ProcessPoolExecutor(len(batch), spawn) as pool:
                yield from pool.map(
                    partial(measure_case, options=options, **synchronization), batch
                )


def print_section(name, results, options):
    """Print each row immediately, so that an interrupted run keeps its results."""
    formats = {"model": "{}"} | dict.fromkeys(("stanopencl", "load", *options.peers), "{:,.0f}")
    formats |= {
        "speedup": "{:.1f}x",
        "floor": "{:.0%}",
        "data MB": "{:,.1f}",
        "device MB": "{:,.1f}",
    }
    formats |= dict.fromkeys(("cold s", "warm s") * (name == "workloads"), "{:.1f}")
    formats["error"] = "{:.0e}"
    print(f"\n## {name}\n\n| {' | '.join(formats)} |\n|---|{'--:|' * (len(formats) - 1)}")
    section_rows = []
    for row in (row for rows in results for row in rows):
        cells = (
            template.format(row[key]) if key in row else "" for key, template in formats.items()
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        section_rows.append(row)
    if speedups := [row["speedup"] for row in section_rows if "speedup" in row]:
        print(f"\nThe speedup is {statistics.geometric_mean(speedups):.1f}x in geometric mean.")
    return section_rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"all by default: {', '.join(SECTIONS)}")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only these workloads")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS[:3])
    parser.add_argument("--seconds", type=float, default=0.5, help="duration of each measurement")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="plot the workloads")
    parser.add_argument("--jobs", type=int, default=1, help="cases to build concurrently")
    parser.add_argument("--device")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    context, errors = get_context(options.device), []
    print(f"Microseconds at scale {options.scale:g} on {context.info}")
    selected_cases = {
        name: [case for case in SECTIONS[name] if not options.only or case.name in options.only]
        for name in options.sections or SECTIONS
    }
    results = measure_cases([case for cases in selected_cases.values() for case in cases], options)
    for name, cases in selected_cases.items():
        section_rows = print_section(name, islice(results, len(cases)), options)
        errors += [row["error"] for row in section_rows]
        if name == "workloads" and options.chart:
            implementations = ("stanopencl", *options.peers)
            times = {
                row["model"]: {s: row[s] for s in implementations if s in row}
                for row in section_rows
            }
            chart.draw_chart(times, context.info.name, options.chart)
    return 0 if all(error <= TOLERANCE for error in errors) else "the results disagree"


if __name__ == "__main__":
    sys.exit(main())
