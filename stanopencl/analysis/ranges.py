"""Range analysis of int expressions, based on the extents of the enclosing loops."""

from collections.abc import Mapping

from stanopencl.ir.expressions import ONE, ZERO, Expr, apply_operator, get_linear_terms

# The extent of each enclosing loop by index, outermost first; None for a `While`.
Extents = Mapping[Expr, Expr | None]


def get_upper_bound(x: Expr, extents: Extents) -> Expr | None:
    """Return an upper bound of `x` that contains no loop index, or None if none is found."""
    if not x.indices:
        return x
    terms = get_linear_terms(x)
    for term, coefficient in terms.items():
        if term.indices and term.op != "index":
            bound = (
                _get_term_upper_bound(term, extents)
                if coefficient > 0
                else _get_term_lower_bound(term)
            )
            if bound is None:
                return None
            return get_upper_bound(x + (bound - term) * coefficient, extents)
    index = next((i for i in reversed(list(extents)) if i in terms), None)
    if index is None:
        return None
    extent = extents[index]
    if terms[index] < 0:
        return get_upper_bound(x - index * terms[index], extents)
    return (
        None
        if extent is None
        else get_upper_bound(x + (extent - 1 - index) * terms[index], extents)
    )


def _get_term_upper_bound(term: Expr, extents: Extents) -> Expr | None:
    if term.op in ("int_max", "int_min"):
        a, b = (get_upper_bound(arg, extents) for arg in term.args)
        if a is not None and b is not None:
            return apply_operator(term.op, a, b)
        return (a or b) if term.op == "int_min" else None
    if term.op == "select":
        a, b = (get_upper_bound(arg, extents) for arg in term.args[1:])
        return a and b and apply_operator("int_max", a, b)
    return None


def _get_term_lower_bound(term: Expr) -> Expr | None:
    return term.args[1] if term.op == "int_max" else None


def is_nonnegative(x: Expr, extents: Extents, lower_bounds: Mapping[Expr, int]) -> bool:
    """Return whether `x` >= 0 is provable, given `extents` and the `lower_bounds` of sizes."""
    bound = get_upper_bound(-x, extents)
    minimum = None if bound is None else _get_constant_lower_bound(-bound, lower_bounds)
    return minimum is not None and minimum >= 0


def _get_constant_lower_bound(x: Expr, lower_bounds: Mapping[Expr, int]) -> int | None:
    total = 0
    for term, coefficient in get_linear_terms(x).items():
        if term.op == "int_max" and coefficient > 0:
            candidates = (
                _get_constant_lower_bound(x + (arg - term) * coefficient, lower_bounds)
                for arg in term.args
            )
            return max((n for n in candidates if n is not None), default=None)
    for term, coefficient in get_linear_terms(x).items():
        term_bound = 1 if term is ONE else lower_bounds.get(term)
        if term.op in ("multiply", "quotient"):
            a, b = (_get_constant_lower_bound(arg, lower_bounds) for arg in term.args)
            if a is not None and b is not None and min(a, b) >= 0:
                term_bound = a * b if term.op == "multiply" else 0
        if term_bound is None or (coefficient < 0 and term is not ONE):
            return None
        total += coefficient * term_bound
    return total


def strip_zero_clamp(extent: Expr) -> Expr:
    """Remove a `max(0, ...)` from `extent`; a loop with a negative extent is empty anyway."""
    return extent.args[1] if extent.op == "int_max" and extent.args[0] is ZERO else extent


def shares_sizes(a: Expr, b: Expr) -> bool:
    """Return whether `a` and `b` use a common size, other than in the guards of extents."""
    return not find_sizes(a).isdisjoint(find_sizes(b))


def find_sizes(x: Expr) -> set[Expr]:
    return {x} if x.op == "size" else set().union(*map(find_sizes, x.args[x.op == "select" :]))
