"""Compile-time size hints. They affect the schedule and never the result."""

from collections.abc import Mapping, Sequence

from stanopencl import cost_model
from stanopencl.analysis.ranges import find_sizes
from stanopencl.ir.expressions import Expr, make_constant, make_rewriter, make_size
from stanopencl.ir.names import DerivedSize
from stanopencl.runtime.description import CONCURRENCY, GROUP_SIZE

Hints = Mapping[str, int]
DEVICE_CONCURRENCY, DEVICE_GROUP_SIZE = make_size(CONCURRENCY), make_size(GROUP_SIZE)
_DEVICE_HINTS = {
    CONCURRENCY: cost_model.ASSUMED_CONCURRENCY,
    GROUP_SIZE: cost_model.ASSUMED_GROUP_SIZE,
}


def assume_sizes(value: int, *extents: Expr) -> dict[str, int]:
    """Return hints that give `value` to each size in `extents`, other than in their guards."""
    return {size.leaf: value for extent in extents for size in find_sizes(extent)}


def get_repetition_key(size_name: str) -> str:
    """Return the key of the hint that counts the distinct rows of data whose rows repeat."""
    return f"{size_name} distinct"


def estimate_size(x: Expr, hints: Hints) -> int | None:
    """Evaluate `x` with the sizes in `hints`, or return None if it does not fold to a constant."""
    hints = {**_DEVICE_HINTS, **hints}

    def substitute_hint(node: Expr) -> Expr:
        if isinstance(node.leaf, DerivedSize):
            return fold_expression(node.leaf.definition)
        return make_constant(hints[node.leaf]) if node.op == "size" and node.leaf in hints else node

    fold_expression = make_rewriter(substitute_hint)
    folded = fold_expression(x)
    return folded.leaf if folded.op == "const" else None


def find_long_axis(shape: Sequence[Expr], hints: Hints) -> int | None:
    """Return 0 if `shape` is that of a tall matrix, 1 if of a wide one, and otherwise None."""
    lengths = [estimate_size(n, hints) or 0 for n in shape] if len(shape) == 2 else [0]
    is_long = 0 < min(lengths) <= max(lengths) // cost_model.MIN_TALL_ASPECT_RATIO
    return lengths.index(max(lengths)) if is_long else None
