"""Print, for each posterior of stan-dev/posteriordb, its verdict and its error against Stan.

    python scripts/posteriordb_table.py CHECKOUT REFERENCES [POSTERIOR ...] [--jobs N] [--device D]

REFERENCES is a directory for Stan's values. Missing values are computed first, with CmdStan.
The error is the maximum over three points, for the value and gradient under each setting of propto
and jacobian, the constrained values, and the round trip through the unconstrained values.
An ODE model is compared with Stan at tight tolerances, and none of the three kinds of result may
be further off than Stan's is at the program's own. The gradient of a model with eigenvectors is
compared with finite differences of Stan's density.
"""

import argparse
import contextlib
import io
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from posteriordb_references import (
    compute_references,
    compute_result_errors,
    evaluate_points,
    get_model_path,
    list_posteriors,
    load_data,
    tighten_tolerances,
)

from stanopencl.cli.check import TOLERANCE, compute_relative_error, find_approximate_functions
from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_file
from stanopencl.runtime.modules import execute_module


def compute_errors(model, stored):
    """Return the errors of the values, gradients and constrained values, and of the round trip."""
    points = stored["points"]
    results = evaluate_points(model, points)
    np.copyto(
        results["constrained"], stored["constrained"], where=stored.get("is_arbitrary", False)
    )
    errors = compute_result_errors(results, stored)
    # Stan's adaptive solvers take different steps when they compute no derivatives.
    if model.backend == "opencl":
        for propto, jacobian in np.ndindex(2, 2):
            results["values"][propto, jacobian] = model.log_density(
                points, propto=propto, jacobian=jacobian
            )
        errors = np.maximum(errors, compute_result_errors(results, stored))
    parameters = results["constrained"][:, : model.param_num()]
    round_trip_error = compute_relative_error(
        model.param_constrain(model.param_unconstrain(parameters)), parameters
    )
    names = [model.param_names(include_tp=True), model.param_unc_names()]
    if names != [stored["names"].tolist(), stored["unc_names"].tolist()]:
        round_trip_error = np.inf
    return np.append(errors, round_trip_error)


def evaluate_posterior(options, posterior):
    path = get_model_path(options.checkout, posterior)
    start = time.process_time()
    compiled = compile_program(parse_file(path), path.name)
    seconds = time.process_time() - start
    blockers = compiled.promotion.blockers
    if blockers and options.promoted_only:
        return "falls back", None, seconds, blockers[0].reason
    stored = options.references / f"{posterior}.npz"
    if blockers:  # the eigenvectors of a repeated eigenvalue change with the C++ compiler's options
        stored = stored.with_suffix(".optimized.npz")
    if not stored.exists():
        np.savez_compressed(
            stored, **compute_references(options.checkout, posterior, bool(blockers))
        )
    data = load_data(options.checkout, posterior)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            model = execute_module(compiled.module).StanModel(
                data, backend=None if blockers else "opencl", device=options.device
            )
        with model:
            errors = compute_errors(model, np.load(stored))
    except RuntimeError as error:
        return "FAILS", None, seconds, str(error).partition("\n")[0]
    allowed, stan_errors = np.full(len(errors), TOLERANCE), np.load(stored)["stan_errors"]
    text = path.read_text(encoding="utf-8")
    if tighten_tolerances(text) != text:
        allowed[:-1] = np.maximum(stan_errors, TOLERANCE)
    else:
        allowed[1] = max((TOLERANCE, *find_approximate_functions(compiled.source).values()))
    note = blockers[0].reason if blockers else ""
    if stan_errors.any():
        ours, stans = (", ".join(f"{e:.0e}" for e in x) for x in (errors[:-1], stan_errors))
        note = f"value, gradient, constrained: {ours}; Stan's own: {stans}"
    verdict = "DIFFERS" if (errors > allowed).any() else "falls back" if blockers else "promoted"
    return verdict, errors.max(), seconds, note


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("posteriors", nargs="*", help="all of them by default")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument(
        "--promoted-only", action="store_true", help="skip the posteriors that need CmdStan"
    )
    options = parser.parse_intermixed_args()
    options.references.mkdir(parents=True, exist_ok=True)
    posteriors = options.posteriors or list_posteriors(options.checkout)
    verdicts = []
    print("| posterior | verdict | error | seconds to compile | |\n|---|---|--:|--:|---|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        rows = pool.map(partial(evaluate_posterior, options), posteriors)
        for name, (verdict, error, seconds, note) in zip(posteriors, rows, strict=True):
            error_text = "" if error is None else f"{error:.0e}"
            print(f"| {name} | {verdict} | {error_text} | {seconds:.2f} | {note} |", flush=True)
            verdicts.append(verdict)
    print(f"\n{', '.join(f'{verdicts.count(v)} {v}' for v in sorted(set(verdicts)))}")
    return int(not set(verdicts) <= {"promoted", "falls back"})


if __name__ == "__main__":
    sys.exit(main())
