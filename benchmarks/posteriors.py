"""Compare sampling with CmdStan on the promoted posteriordb posteriors that have reference draws.

    python benchmarks/posteriors.py CHECKOUT RESULTS.json [POSTERIOR ...] [--side S] [--device D]

Both sides run four chains with Stan's defaults. RESULTS caches the measurements, and `--side`
measures one side again. "Whole" is from the source file to the summary with empty caches, and for
CmdStan excludes the summary. "Sampling" has no compilation on either side. The script fails if a
rank-normalized mean or deviation is further from the reference than Monte Carlo error allows.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

import stanopencl
from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_file
from stanopencl.runtime.cmdstan.toolchain import build_sampler

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from posteriordb_references import get_model_path, load_data  # noqa: E402

SEED = 1
MINOR_MODE_GAP = 20  # exclude a chain whose mean lp__ is this far below the best
FALSE_POSITIVE_RATE = 0.01  # family-wise, over all comparisons


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def run_command(command, **options):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


def sample_with_stanopencl(path, data, directory, device):
    command = [sys.executable, "-m", "stanopencl", "sample", path, "--data", data, "--seed", SEED]
    environment = os.environ | {"XDG_CACHE_HOME": str(directory), "CUDA_CACHE_PATH": str(directory)}
    options = [
        "--backend",
        "opencl",
        "--metric",
        "diag_e",
        *(["--device", device] if device else []),
    ]
    total_seconds, _ = time_call(run_command, [*command, *options], cwd=directory, env=environment)
    sample_options = {
        "seed": SEED,
        "backend": "opencl",
        "device": device,
        "metric": "diag_e",
        "show_progress": False,
    }
    with contextlib.redirect_stderr(io.StringIO()):
        stanopencl.sample(path, data, iter_warmup=1, iter_sampling=1, **sample_options)
        sampling_seconds, fit = time_call(
            stanopencl.sample, path, data, output_dir=directory, **sample_options
        )
    return total_seconds, sampling_seconds, fit


def sample_with_cmdstan(path, data, directory, device):
    with mock.patch.dict(os.environ, {"XDG_CACHE_HOME": str(directory)}):
        build_seconds, executable = time_call(
            build_sampler, path.read_text("utf-8"), path.name, "--O1"
        )
    files = [directory / f"chain_{n}.csv" for n in range(1, 5)]
    commands = [
        [executable, "sample", f"id={n}", "data", f"file={data}", "random", f"seed={SEED}"]
        + ["output", f"file={file}"]
        for n, file in enumerate(files, 1)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sampling_seconds, _ = time_call(list, pool.map(run_command, commands))
    return build_seconds + sampling_seconds, sampling_seconds, stanopencl.Fit(files)


def evaluate_fit(fit, reference_file):
    """Return the z-scores against the reference, and the minimum bulk ESS per gradient."""
    with zipfile.ZipFile(reference_file) as archive:
        chains = json.loads(archive.read(reference_file.stem))
    reference = np.array([[chain[name] for chain in chains] for name in chains[0]])
    draws = fit.read_columns([fit.column_names.index(name) for name in chains[0]]).T
    sampler = fit.method_variables()
    densities = sampler["lp__"].mean(axis=0)
    in_main_mode = densities > densities.max() - MINOR_MODE_GAP
    draws, scores = draws[:, in_main_mode], []
    samples = [normalize_ranks(values, reference) for values in (draws, reference)]
    for moments in (estimate_mean, estimate_deviation):
        (actual, error), (expected, other_error) = map(moments, samples)
        scores += ((actual - expected) / np.hypot(error, other_error)).tolist()
    efficiency = array_stats.ess(draws).min() / sampler["n_leapfrog__"][:, in_main_mode].sum()
    return {"scores": scores, "efficiency": efficiency, "left out": int((~in_main_mode).sum())}


def normalize_ranks(draws, reference):
    """Return the normal scores of `draws` among `reference`, by variable.

    The moments of a heavy-tailed variable have no usable standard error, unlike its scores'.
    """
    ordered = np.sort(reference.reshape(len(reference), -1))
    ranks = np.array(list(map(np.searchsorted, ordered, draws)))
    return stats.norm.ppf((ranks + 0.5) / (ordered.shape[1] + 1))


def estimate_mean(draws):
    return draws.mean(axis=(1, 2)), array_stats.mcse(draws)


def estimate_deviation(draws):
    """Return the standard deviation and its MCSE.

    The MCSE comes from the squares, which mix more slowly than the draws; ArviZ ignores that.
    """
    variance, error = estimate_mean((draws - draws.mean(axis=(1, 2), keepdims=True)) ** 2)
    return np.sqrt(variance), error / (2 * np.sqrt(variance))


def print_report(results):
    print("| posterior | sampling | CmdStan | whole | CmdStan | ESS per gradient | largest z |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    pairs = {k: (v["stanopencl"], v["cmdstan"]) for k, v in results.items() if len(v) == 2}
    for name, (a, b) in pairs.items():
        seconds = " | ".join(f"{x[kind]:.2f}" for kind in ("sampling", "whole") for x in (a, b))
        ratio, max_score = a["efficiency"] / b["efficiency"], np.abs(a["scores"]).max()
        print(f"| {name} | {seconds} | {ratio:.2f}x | {max_score:.1f} |")
    for name, sides in results.items():
        for side in (side for side in sides if sides[side].get("left out")):
            print(f"{name}, {side}: {sides[side]['left out']} chain(s) in a minor mode left out")
    if not pairs:
        return 0
    for kind in ("sampling", "whole", "efficiency"):
        ratios = [a[kind] / b[kind] for a, b in pairs.values()]
        ratio_range = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{kind}: {stats.gmean(ratios):.2f} of CmdStan's in geometric mean, {ratio_range}")
    scores = np.abs(np.concatenate([a["scores"] for a, _ in pairs.values()]))
    limit = stats.norm.isf(FALSE_POSITIVE_RATE / 2 / len(scores))
    print(f"{len(scores)} comparisons: z reaches {scores.max():.2f}, and may reach {limit:.2f}")
    return int(not scores.max() <= limit)


def main():
    sides = {"stanopencl": sample_with_stanopencl, "cmdstan": sample_with_cmdstan}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("posteriors", nargs="*", help="all of them by default")
    parser.add_argument("--side", choices=sides)
    parser.add_argument("--device")
    options = parser.parse_intermixed_args()
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    directory = options.checkout / "posterior_database" / "reference_posteriors" / "draws" / "draws"
    for reference in sorted(directory.glob("*.json.zip")):
        name = reference.name.removesuffix(".json.zip")
        if options.posteriors and name not in options.posteriors:
            continue
        path = get_model_path(options.checkout, name).resolve()
        if not compile_program(parse_file(path), path.name).promotion.is_promoted:
            continue
        for side in [options.side] if options.side else sides.keys() - results.get(name, {}).keys():
            with tempfile.TemporaryDirectory() as temporary_directory:
                load_data(options.checkout, name).write_json(
                    data := Path(temporary_directory, "data.json")
                )
                total_seconds, sampling_seconds, fit = sides[side](
                    path, data, Path(temporary_directory), options.device
                )
                measured = {
                    "whole": total_seconds,
                    "sampling": sampling_seconds,
                    **evaluate_fit(fit, reference),
                }
            results.setdefault(name, {})[side] = measured
            options.results.write_text(json.dumps(results))
            print(
                f"{name}, {side}: {sampling_seconds:.2f} s of {total_seconds:.2f} s",
                file=sys.stderr,
            )
    return print_report(results)


if __name__ == "__main__":
    sys.exit(main())
