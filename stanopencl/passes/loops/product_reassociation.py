"""Turns `A * (B * C)` into `(A * B) * C` where the outer product sums over the many rows of `B`.

The tall matrix `B * C` is then never formed. The adjoint of a linear predictor has this form.

Precondition: matrices are forwarded, and dead copies removed.
Postcondition: no tall product by a small matrix is read only by products that sum over its rows.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, get_conjuncts, make_select


def reassociate_products(block: ir.Block, hints: Hints) -> ir.Block:
    # From the last, so that removing one product of a chain exposes the one before it.
    result = list(block)
    for number in reversed(range(len(block))):
        s = result[number]
        if not (isinstance(s, ir.DenseCall) and s.operation == "product"):
            continue
        if (later := _eliminate_product(s, result[number + 1 :], hints)) is not None:
            result[number:] = later
    return result


def _transpose_product(s: ir.DenseCall) -> ir.DenseCall:
    return replace(s, outputs=(s.outputs[0].T,), inputs=(s.inputs[1].T, s.inputs[0].T))


def _is_tall_product(s: ir.DenseCall, hints: Hints) -> bool:
    """Return whether the result of `s` is tall, and has no fewer columns than its first input."""
    rows, depth, columns = (
        estimate_size(n, hints) or 0 for n in (*s.inputs[0].shape, s.inputs[1].shape[1])
    )
    return (
        0 < depth <= columns <= rows // cost_model.MIN_TALL_ASPECT_RATIO
        and not s.outputs[0].triangle
        and s.outputs[0].array.storage == "local"
    )


def _eliminate_product(inner: ir.DenseCall, later: ir.Block, hints: Hints) -> ir.Block | None:
    """Return `later` with no read of the result of `inner`, or None if one is needed."""
    inner = inner if _is_tall_product(inner, hints) else _transpose_product(inner)
    if not _is_tall_product(inner, hints):
        return None
    [tall], result, pending = inner.outputs, [], list(later)
    while pending:
        s = pending.pop(0)
        if tall.array not in s.effects.reads:
            result.append(s)
            continue
        if not (isinstance(s, ir.DenseCall) and s.operation == "product"):
            return None
        outer = s if s.inputs[1] == tall else _transpose_product(s)
        if outer.inputs[1] != tall or not get_conjuncts(inner.guard) <= get_conjuncts(s.guard):
            return None
        pending[:0] = _reassociate_pair(outer, inner)
    return result


def _reassociate_pair(outer: ir.DenseCall, inner: ir.DenseCall) -> ir.Block:
    left, (middle, right) = outer.inputs[0], inner.inputs
    # An empty sum is 0 even if `right` is not finite.
    columns = make_select(middle.shape[0] > 0, middle.shape[1], 0)
    partial = ir.Matrix(Array("partial_product", "real", (left.shape[0], columns)))
    return [
        ir.Declare(partial.array),
        replace(outer, outputs=(partial,), inputs=(left, middle)),
        replace(outer, inputs=(partial, right)),
    ]
