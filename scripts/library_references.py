"""Writes tests/library/references/AREA.json from CmdStan and, where Stan is inexact, mpmath.

    python scripts/library_references.py [AREA ...]

It prints each row at which mpmath overrides Stan. It stops if they differ much at a case's first
point, where a mistake in the exact formula is the likelier cause.
"""

import math
import re
import sys
from pathlib import Path

import mpmath

sys.path.insert(0, str(Path(__file__).parents[1]))

from stanopencl.runtime.cmdstan.bridge import CmdStanModel  # noqa: E402
from tests.library import table  # noqa: E402
from tests.summaries import store_references  # noqa: E402

CASES_PER_BUILD = 150
STAN_ERROR_FRACTION = 0.1  # the fraction of a case's tolerance allowed for Stan's own error
MAX_APPROXIMATION_ERROR = 1e-3  # a larger difference indicates a different definition


def compute_exact_outcome(case, row):
    values = [
        value if argument.type == "int" else mpmath.mpf(value)
        for argument, value in zip(case.declared, row, strict=True)
    ]

    def compute_partial(k):
        if not mpmath.isfinite(values[k]):
            return 0
        step = mpmath.mpf("1e-30") * (abs(values[k]) or 1)
        # The second precision resolves any slope that a double can hold.
        for digits in (80, 380):
            with mpmath.workdps(digits):
                above, below = (
                    case.exact(*values[:k], values[k] + offset, *values[k + 1 :])
                    for offset in (step, -step)
                )
            if abs(above - below) > 1e-55 * abs(above):
                break
        return (above - below) / (2 * step)

    partials = [
        compute_partial(argument.position) for argument in case.declared if not argument.is_data
    ]
    return [float(mpmath.re(x)) for x in (case.exact(*values), *partials)]


def shorten_outcome(outcome):
    """Strip the value and position from an error message, or round numbers to 14 digits."""
    if isinstance(outcome, str):
        return re.split(r" is | \(in |\n", outcome)[0][:100]
    return [float(f"{x:.14g}") for x in outcome]


def is_regular(row, stan):
    """Return whether Stan has no special case for `row`, so that the exact formula applies."""
    if isinstance(stan, str) or stan[0] in (0, 1):
        return False
    return all(map(math.isfinite, (*row, *stan)))


def compute_outcomes(program, model, case):
    row_indices = range(len(case.rows))
    outcomes = [
        [
            shorten_outcome(program.evaluate_row(model, case, row_index, propto))
            for row_index in row_indices
        ]
        for propto in case.proptos
    ]
    for row_index, row in enumerate(case.rows if case.exact else ()):
        stan, at_edge = outcomes[0][row_index], row_index >= len(case.points)
        if at_edge and not is_regular(row, stan):
            continue
        exact = compute_exact_outcome(case, row)
        error = math.inf if isinstance(stan, str) else table.compute_error(case, row, stan, exact)
        if row_index == 0 and error > MAX_APPROXIMATION_ERROR:
            sys.exit(f"{case} at {row}: Stan gives {stan}, but mpmath {exact}")
        if error > STAN_ERROR_FRACTION * case.tolerance and (
            error < MAX_APPROXIMATION_ERROR or not at_edge
        ):
            print(f"{case.expression} at {row}: error {error:.1e}, {stan} for {exact}")
            for rows in outcomes:
                rows[row_index] = None
            outcomes[0][row_index] = {"exact": shorten_outcome(exact)}
    return [case.digest, *outcomes]


def write_references(area):
    references = {}
    for program in table.build_programs(area, CASES_PER_BUILD):
        with CmdStanModel(program.text, program.data, optimize=False) as model:
            references |= {
                str(case): compute_outcomes(program, model, case) for case in program.cases
            }
    store_references(table.get_references_path(area), references)


if __name__ == "__main__":
    mpmath.mp.dps = 80
    for area in sys.argv[1:] or table.AREAS:
        write_references(area)
