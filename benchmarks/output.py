"""Measure the output of a large model: writing it, reading one variable, and `diagnose()`.

    python benchmarks/output.py [--columns 100000] [--draws 1000] [--formats zarr csv]

Four chains of a regression save `log_lik` and `y_rep`. Writing is the time inside the output
object. Each reading step runs in a new process, which reports its own peak memory.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np

import stanopencl
from stanopencl.inference.output.csv_output import CsvOutput
from stanopencl.inference.output.zarr_output import ZarrOutput

PROGRAM = """
data { int N; vector[N] x; vector[N] y; }
parameters { real a; real b; real<lower=0> sigma; }
model { y ~ normal(a + b * x, sigma); }
generated quantities {
  array[N] real y_rep = normal_rng(a + b * x, sigma);
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | a + b * x[n], sigma);
}
"""
OUTPUT_TYPES = {"zarr": ZarrOutput, "csv": CsvOutput}
WRITING_METHODS = ("write_header", "append_rows", "write_adaptation", "save_state", "close")


def read_clocks():
    return np.array([time.perf_counter(), time.process_time()])


def format_seconds(clocks):
    return f"{clocks[0]:.3f} s ({clocks[1]:.3f} s of CPU)"


def measure_sampling(directory, options, output_format):
    """Return the output's paths, the clocks of the run, and the seconds spent on writing."""
    rng, writing_seconds = np.random.default_rng(0), []
    x = rng.normal(size=options.columns // 2)
    data = {"N": len(x), "x": x, "y": rng.normal(1 + x)}
    (path := directory / "regression.stan").write_text(PROGRAM)
    settings = {"seed": 1, "show_progress": False, "device": options.device}
    stanopencl.sample(path, data, iter_warmup=1, iter_sampling=1, **settings)  # fills the caches

    def add_timer(method):
        def call_method(*arguments, **keywords):
            start = time.perf_counter()
            result = method(*arguments, **keywords)
            writing_seconds.append(time.perf_counter() - start)
            return result

        return call_method

    with ExitStack() as stack:
        output_type = OUTPUT_TYPES[output_format]
        for name in WRITING_METHODS:
            stack.enter_context(
                patch.object(output_type, name, add_timer(getattr(output_type, name)))
            )
        settings |= {"output_dir": directory, "output_format": output_format}
        start = read_clocks()
        fit = stanopencl.sample(path, data, iter_sampling=options.draws, **settings)
        clocks = read_clocks() - start
    return list(dict.fromkeys(fit.chain_paths)), clocks, sum(writing_seconds)


def measure_reading(paths, method, *arguments):
    fit = stanopencl.Fit(paths)
    start = read_clocks()
    getattr(fit, method)(*arguments)
    return read_clocks() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run_in_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=1000, help="of each chain")
    parser.add_argument("--formats", nargs="+", choices=OUTPUT_TYPES, default=["zarr"])
    parser.add_argument("--device")
    options = parser.parse_args()
    for output_format in options.formats:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            paths, clocks, writing = run_in_process(
                measure_sampling, directory, options, output_format
            )
            size = sum(path.stat().st_size for path in directory.rglob("*"))
            print(f"{output_format}: {size / 1e9:.2f} GB; the run takes {format_seconds(clocks)}")
            print(f"  writing: {writing:.2f} s, which adds {writing / (clocks[0] - writing):.1%}")
            for call in (["stan_variable", "sigma"], ["stan_variable", "log_lik"], ["diagnose"]):
                clocks, peak_bytes = run_in_process(measure_reading, paths, *call)
                print(f"  {' '.join(call)}: {format_seconds(clocks)}, {peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
