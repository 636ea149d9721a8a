"""Static cost estimates for expressions, in units of one multiplication."""

from stanopencl import cost_model
from stanopencl.ir.expressions import Expr, walk_subexpressions
from stanopencl.library.catalogue import PRIMITIVES


def estimate_cost(*roots: Expr) -> int:
    """Return the cost of evaluating `roots`, counting each common subexpression once."""
    return sum(PRIMITIVES[x.op].cost for x in walk_subexpressions(*roots) if x.op in PRIMITIVES)


def is_trivial(x: Expr) -> bool:
    """Return whether rematerializing `x` is as cheap as keeping it in a variable."""
    if x.kind == "int":
        return x.depth < cost_model.MAX_REMATERIALIZED_DEPTH and all(
            node.kind == "int" for node in walk_subexpressions(x)
        )
    return x.op == "const" or (x.op in ("load", "to_real") and all(map(is_trivial, x.args)))
