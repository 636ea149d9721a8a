"""Lowers Stan's indexing to views, which serve both as values and as assignment targets."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stanopencl.frontend import tree
from stanopencl.ir.expressions import ONE, Expr
from stanopencl.lowering.context import Context
from stanopencl.lowering.syntax import get_assignment_targets
from stanopencl.lowering.values import Indices, Tensor, Value, as_tensor, map_leaves

# A 1-based index, an array of indices, or the bounds of a range.
Selector = Expr | Tensor | tuple[Expr | None, Expr | None]


def lower_indexing(
    context: Context, node: tree.Indexed, base: Value, snapshot_indices: bool = False
) -> Value:
    """Apply the indices of `node` to `base`.

    If `snapshot_indices` is true, the indices are copied so that an assignment cannot change them.
    """
    selectors = [_lower_selector(context, index, snapshot_indices) for index in node.indices]
    name = (
        next(get_assignment_targets(node), "indexing")
        if not context.frame.is_library
        else context.called_function
    )
    return map_leaves(lambda leaf: apply_selectors(context, leaf, selectors, name), base)


def _lower_selector(
    context: Context, index: tree.Expression | tree.Range, snapshot_indices: bool
) -> Selector:
    if isinstance(index, tree.Range):
        low, high = (
            context.capture_scalar(context.lower_scalar(e)) if e else None
            for e in (index.lower, index.upper)
        )
        return low, high
    value = as_tensor(context.lower_expression(index))
    value = context.snapshot_tensor(value) if snapshot_indices else value
    return context.materialize_tensor(value) if value.shape else value.expr


def apply_selectors(
    context: Context, base: Tensor, selectors: Sequence[Selector], name: str
) -> Tensor:
    """Return the view of `base` that `selectors` select, with range checks labeled `name`."""
    if any(isinstance(selector, Tensor) for selector in selectors):
        base = context.materialize_tensor(base)
    shape: list[Expr] = []
    axes: list[Expr | Callable[[Expr], Expr]] = []
    for selector, length in zip(selectors, base.shape, strict=False):
        if isinstance(selector, Expr):
            context.check_index(selector, length, name)
            axes.append(selector - 1)
        elif isinstance(selector, Tensor):
            with context.emit_element_loops(selector.shape) as indices:
                context.check_index(selector.get_element(indices), length, name)
            shape.append(selector.shape[0])
            axes.append(lambda i, table=selector: table.get_element((i,)) - 1)  # type: ignore[misc]
        else:
            low, high = selector[0] or ONE, selector[1] or length
            for end in filter(None, selector):
                context.check_index(end, length, name, unless=~context.make_less_equal(low, high))
            shape.append(context.clamp_length(high - low + 1))
            axes.append(lambda i, low=low: low - 1 + i)  # type: ignore[misc]

    def map_indices(*indices: Expr) -> Indices:
        remaining = iter(indices)
        return (*[a if isinstance(a, Expr) else a(next(remaining)) for a in axes], *remaining)

    result_shape = (*shape, *base.shape[len(selectors) :])
    if not result_shape:
        return replace(base.get_subtensor(map_indices()), element_indices=())
    return base.make_view(result_shape, map_indices)
