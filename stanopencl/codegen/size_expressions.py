"""Formats static expressions as Python over a mapping called `size`."""

from collections.abc import Iterable
from functools import lru_cache

from stanopencl.ir.expressions import Expr, walk_subexpressions
from stanopencl.ir.names import DeferredSize, DerivedSize

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "logical_lt": "<",
    "logical_lte": "<=",
    "logical_eq": "==",
    "logical_neq": "!=",
}
_TEMPLATES = {
    "int_min": "min({0}, {1})",
    "int_max": "max({0}, {1})",
    "quotient": "compute_quotient({0}, {1})",
    "remainder": "compute_remainder({0}, {1})",
    "logical_and": "bool({0} and {1})",
    "logical_or": "bool({0} or {1})",
    "logical_negation": "(not {0})",
    "select": "({1} if {0} else {2})",
    "safe": "({0} if 0 <= {0} < {1} else 0)",
}


@lru_cache(maxsize=2**14)
def format_size(x: Expr, enclose: bool = False) -> str:
    if x.op == "const":
        return str(x.leaf)
    if isinstance(x.leaf, DeferredSize):
        return f"size.setdefault({x.leaf!r}, {x.leaf.initial_value})"
    if isinstance(x.leaf, DerivedSize):
        return str(x.leaf)
    if x.op == "size":
        return f"size[{x.leaf!r}]"
    if x.op in _TEMPLATES:
        return _TEMPLATES[x.op].format(*(format_size(arg, x.op == "safe") for arg in x.args))
    a, b = x.args
    chained = x.op in ("add", "subtract") and a.op in ("add", "subtract", "multiply")
    text = f"{format_size(a, not chained)} {_INFIX[x.op]} {format_size(b, True)}"
    return f"({text})" if enclose else text


def format_derived_sizes(roots: Iterable[Expr]) -> list[str]:
    """Return an assignment for each derived size that `roots` need, in order of dependence."""
    lines: list[str] = []
    for x in walk_subexpressions(*roots):
        if isinstance(x.leaf, DerivedSize):
            lines += format_derived_sizes([x.leaf.definition])
            lines.append(f"{x.leaf} = {format_size(x.leaf.definition)}")
    return list(dict.fromkeys(lines))


def format_size_tuple(items: Iterable[Expr]) -> str:
    texts = [format_size(item) for item in items]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
