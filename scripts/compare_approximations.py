"""Compare Pathfinder's and Laplace's draws with CmdStan's, on posteriors of stan-dev/posteriordb.

    python scripts/compare_approximations.py CHECKOUT [--runs N] [POSTERIOR ...]

The draws of one Pathfinder run share its random paths, so the Monte Carlo error is measured across
runs. Welch's t test compares each parameter's mean and log standard deviation. A comparison fails
if its smallest p-value, times the number of tests in the whole table, is under 0.01, or if a
difference is over 0.25, because a few degenerate runs would deprive the test of its power.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from posteriordb_references import get_model_path, load_data
from scipy.stats import ttest_ind

import stanopencl
from stanopencl.runtime.cmdstan.toolchain import build_sampler

POSTERIORS = (
    "eight_schools-eight_schools_noncentered",
    "kidiq-kidscore_momiq",
    "wells_data-wells_dist100_model",
    "arK-arK",
    "garch-garch11",
    "nes1972-nes",
    "nes2000-nes",
    "sblrc-blr",
    "sblri-blr",
    "mesquite-logmesquite",
)
METHODS = {"pathfinder": stanopencl.pathfinder, "laplace": stanopencl.laplace_sample}
SIGNIFICANCE, MAX_DIFFERENCE = 0.01, 0.25
SEED_STRIDE = 1000  # for another attempt, when CmdStan's optimizer fails


def run_cmdstan(stan_file: Path, data_file: Path, method: str, seed: int) -> stanopencl.Fit:
    executable = build_sampler(stan_file.read_text(encoding="utf-8"), stan_file.name)
    mode, draws = data_file.with_name("mode.csv"), data_file.with_name("draws.csv")
    commands = [(["pathfinder"], draws)]
    if method == "laplace":
        commands = [(["optimize", "jacobian=1"], mode), (["laplace", f"mode={mode}"], draws)]
    for arguments, output in commands:
        common = ["data", f"file={data_file}", "random", f"seed={seed}", "output", f"file={output}"]
        process = subprocess.run([executable, *arguments, *common], capture_output=True, text=True)
        if "Line search failed" in process.stdout + process.stderr and process.returncode:
            return run_cmdstan(stan_file, data_file, method, seed + SEED_STRIDE)
        process.check_returncode()
    return stanopencl.Fit(draws)


def compute_moments(fit: stanopencl.Fit, names: list[str]) -> np.ndarray:
    (draws,) = fit.read_chains([fit.columns.index(name) for name in names])
    return np.array([draws.mean(axis=0), np.log(np.maximum(draws.std(axis=0), 1e-300))])


def compare_method(stan_file: Path, data_file: Path, method: str, run_count: int) -> list[float]:
    """Return the adjusted p-value, and the largest differences of means (in sd) and of log sd."""
    with stanopencl.load(stan_file, data_file, backend="opencl") as model:
        names = model.param_names()
    ours, theirs = np.empty((2, run_count, 2, len(names)))
    for run in range(run_count):
        fit = METHODS[method](stan_file, data_file, seed=run + 1, backend="opencl")
        ours[run] = compute_moments(fit, names)
        theirs[run] = compute_moments(run_cmdstan(stan_file, data_file, method, run + 1), names)
    p_values = ttest_ind(ours, theirs, equal_var=False).pvalue
    means, log_deviations = np.abs(ours.mean(axis=0) - theirs.mean(axis=0))
    deviations = np.exp(np.median(theirs[:, 1], axis=0))
    return [
        min(p_values.min() * p_values.size, 1),
        (means / deviations).max(),
        log_deviations.max(),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("posteriors", nargs="*", default=POSTERIORS)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_intermixed_args()
    threshold, failure_count = SIGNIFICANCE / (len(options.posteriors) * len(METHODS)), 0
    print("| posterior | method | p | mean, in sd | log sd | agrees |\n|---|---|--:|--:|--:|---|")
    for posterior in options.posteriors:
        with tempfile.TemporaryDirectory() as directory:
            data_file = Path(directory, "data.json")
            load_data(options.checkout, posterior).write_json(data_file)
            stan_file = get_model_path(options.checkout, posterior)
            for method in METHODS:
                with contextlib.redirect_stderr(io.StringIO()):
                    figures = compare_method(stan_file, data_file, method, options.runs)
                agrees = figures[0] >= threshold and max(figures[1:]) <= MAX_DIFFERENCE
                failure_count += not agrees
                cells = [
                    posterior,
                    method,
                    *(f"{x:.2g}" for x in figures),
                    "yes" if agrees else "no",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
