"""Compile each test program in a checkout of stan-dev/stanc3, and compare the verdict with stanc's.

    python scripts/stanc3_conformance.py CHECKOUT STANC [--jobs N] [--build-every N]

It fails if a program that stanc accepts is reported invalid, if a verdict has no source location,
if one gives a traceback, or if under 97% of the programs that stanc rejects in `bad` are rejected.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_file
from stanopencl.frontend.source import StanError
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError, FatalError
from stanopencl.runtime.modules import execute_module

OUTCOMES = ("invalid", "falls back", "promoted", "promoted and run", "crashed")


def read_ones(data, name, kind, shape, depths=()):
    """Replace `Data.read` with data that suits any program whose constraints allow ones."""
    dtype = {"int": int, "real": float, "complex": complex}[kind]
    return np.ones(shape, dtype) if len(shape) else dtype(1)


def try_run_module(module):
    with contextlib.suppress(DataError), contextlib.redirect_stderr(io.StringIO()):
        with contextlib.redirect_stdout(io.StringIO()), mock.patch.object(Data, "read", read_ones):
            model = module.StanModel(backend="opencl")
        with model, contextlib.suppress(FatalError):
            model.log_density_gradient(np.full((1, model.param_unc_num()), 0.1))
        return True
    return False


def compute_outcome(program, include_paths, build):
    try:
        parsed = parse_file(program, include_paths)
        compiled = compile_program(parsed, program.name)
    except StanError as error:
        assert error.position.line > 0 and "^" in str(error)
        return "invalid", str(error)
    assert all(blocker.position.text for blocker in compiled.promotion.blockers)
    module = execute_module(compiled.module)
    if not module.PROMOTED:
        return "falls back", compiled.promotion.blockers[0].reason
    # These programs were not written to be run, and some of their `while` loops never end.
    ran = build and "while" not in parsed.text and try_run_module(module)
    return "promoted and run" if ran else "promoted", ""


def compute_verdicts(options, directory, program):
    include_paths = [program.parent, directory, directory.parent / "included"]
    paths = f"--include-paths={','.join(map(str, include_paths))}"
    stanc = subprocess.run(
        [options.stanc, paths, f"--o={os.devnull}", program], capture_output=True
    )
    build = options.build_every and zlib.crc32(program.name.encode()) % options.build_every == 0
    start = time.process_time()
    try:
        outcome, message = compute_outcome(program, include_paths, build)
    except Exception:
        outcome, message = "crashed", traceback.format_exc(limit=-4)
    return (
        "rejects" if stanc.returncode else "accepts",
        outcome,
        message,
        time.process_time() - start,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("stanc", type=Path, help="the stanc executable")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--build-every", type=int, default=0, help="run one promoted program in N")
    parser.add_argument("--verbose", action="store_true", help="show every verdict and its time")
    options = parser.parse_args()
    counts = Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for suite in ("bad", "good"):
            directory = options.checkout / "test" / "integration" / suite
            if not (programs := sorted(directory.rglob("*.stan"))):
                sys.exit(f"no Stan programs under {directory}")
            results = pool.map(partial(compute_verdicts, options, directory), programs)
            for program, (stanc_verdict, outcome, message, seconds) in zip(
                programs, results, strict=True
            ):
                counts[suite, stanc_verdict, outcome] += 1
                differs = outcome == "crashed" or (outcome == "invalid") != (
                    stanc_verdict == "rejects"
                )
                if differs or options.verbose:
                    name = program.relative_to(directory.parent)
                    text = f"{name}: stanc {stanc_verdict}; {outcome} in {seconds:.1f} s. {message}"
                    print(text if differs else text.partition("\n")[0], flush=True)
    print(f"| programs | stanc | {' | '.join(OUTCOMES)} |\n|---|---|{'--:|' * len(OUTCOMES)}")
    for suite, stanc_verdict in sorted({key[:2] for key in counts}):
        row = " | ".join(str(counts[suite, stanc_verdict, outcome]) for outcome in OUTCOMES)
        print(f"| {suite} | {stanc_verdict} | {row} |")
    rejected_count = sum(counts["bad", "rejects", outcome] for outcome in OUTCOMES)
    has_failure = any(o == "crashed" or (t, o) == ("accepts", "invalid") for _, t, o in counts)
    return int(has_failure or counts["bad", "rejects", "invalid"] < 0.97 * rejected_count)


if __name__ == "__main__":
    sys.exit(main())
