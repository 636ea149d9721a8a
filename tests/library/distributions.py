"""Turns the description of a univariate distribution into cases of the table."""

from math import inf, nan

import mpmath as mp

from tests.library.table import Case

_EDGE_VALUES = {"real": [0, -1, 1, 1.5, inf, -inf, nan], "int": [-1, 0, 1, 50]}


def _compute_log_probability(p, complement):
    return mp.log(p) if p < 0.5 else mp.log1p(-complement)


_TAILS = {
    "cdf": lambda lower, upper: lower,
    "lcdf": _compute_log_probability,
    "lccdf": lambda lower, upper: _compute_log_probability(upper, lower),
}


def make_distribution_cases(
    name,
    arguments,
    points,
    density,
    tails=None,
    *,
    kinds=tuple(_TAILS),
    edges=(),
    bounded=False,
    excluded_rows=(),
    **options,
):
    """Yield density cases for each combination of data and parameters, and `kinds` of cdf.

    `density` gives the exact log density, and `tails` the exact cdf and ccdf. Each argument of the
    first point is also replaced in turn by values at and beyond the edges of its domain.
    `excluded_rows` are rows at which Stan is plainly wrong and the formula singular.
    """
    declared = [argument.split() for argument in arguments.split(", ")]
    names = [name for _, name in declared]
    discrete = declared[0][0] == "int"
    first = points[0]
    edge_rows = [
        (*first[:k], value, *first[k + 1 :])
        for k, (kind, _) in enumerate(declared)
        for value in _EDGE_VALUES[kind]
    ]
    edges = [row for row in (*edge_rows, *edges) if row not in (*points, *excluded_rows)]
    call_arguments = f"({names[0]} | {', '.join(names[1:])})".replace(" | )", ")")
    call = f"{name}_{'lupmf' if discrete else 'lupdf'}{call_arguments}"
    options = {"labels": True, **options}
    # Terms of a log density cancel, so its error is absolute where it is near 0.
    density_options = {**options, "floor": max(1e-13, options.get("floor", 0))}
    yield Case(call, arguments, points, edges, density, **density_options)

    # A term stays if any of its arguments is a parameter, so testing each alone is sufficient.
    reals = [x for kind, x in declared if kind == "real"]
    for parameter in [*reals * (len(reals) > 1), *[None] * bool(reals)]:
        combination = ", ".join(
            f"{'data ' * (x in reals and x != parameter)}{t} {x}" for t, x in declared
        )
        yield Case(
            call, combination, [first], [row for row in edge_rows if -1 in row], **density_options
        )

    if tails:
        unbounded = [row for row in edge_rows if row[0] == inf and not bounded]
        for kind in kinds:

            def compute_exact(y, *rest, select_tail=_TAILS[kind]):
                return select_tail(*((mp.mpf(1), mp.mpf(0)) if y == inf else tails(y, *rest)))

            others = [row for row in edges if row not in unbounded]
            rows = [*points, *unbounded]
            yield Case(
                f"{name}_{kind}{call_arguments}", arguments, rows, others, compute_exact, **options
            )
