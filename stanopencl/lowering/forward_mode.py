"""Forward-mode differentiation of a lowered block, over the primitives' derivative table.

Precondition: the block has no `DenseCall`, and its inputs are marked by `Perturbation.attach`.
Postcondition: the block also computes a tangent array for each array that depends on a marked
input. It has no derivative markers, so it cannot be differentiated again.
"""

from dataclasses import replace
from functools import cache

from stanopencl.analysis import flow
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_rewriter,
    make_select,
    to_real,
    walk_subexpressions,
)
from stanopencl.library.catalogue import PRIMITIVES

_ZERO = make_constant(0.0)


class Perturbation:
    """The infinitesimal of one directional derivative. Each nested derivative has its own."""

    def __init__(self) -> None:
        self.marker = Array("perturbation", "real")

    def attach(self, x: Expr, tangent: Expr) -> Expr:
        """Return `x`, marked as an input whose directional derivative is `tangent`."""
        return apply_operator("with_derivative", x, self.marker[()] * tangent)


def differentiate_forward(
    block: ir.Block, perturbation: Perturbation
) -> tuple[ir.Block, dict[Array, Array]]:
    """Return `block` with its tangent statements, and the tangent array of each active array."""
    marker = perturbation.marker
    tangents = {
        array: array.derive_array("tangent") for array in _find_perturbed_arrays(block, marker)
    }
    active_arrays = {marker, *tangents}

    @cache
    def differentiate_expression(x: Expr) -> Expr | None:
        """Return the tangent of `x`, or None if it is structurally zero."""
        if not flow.carries_derivative(x) or x.reads.isdisjoint(active_arrays):
            return None
        if x.op == "load":
            if x.leaf is marker:
                return make_constant(1.0)
            return tangents[x.leaf][x.args] if x.leaf in tangents else None
        if x.op == "select":
            then, otherwise = map(differentiate_expression, x.args[1:])
            if then is None and otherwise is None:
                return None
            return make_select(x.args[0], then or _ZERO, otherwise or _ZERO)
        derivative = PRIMITIVES[x.op].derivative
        assert derivative is not None
        total = None
        for argument, partial in zip(x.args, derivative(*x.args, x), strict=True):
            if partial is not None and (tangent := differentiate_expression(argument)):
                term = to_real(make_constant(partial)) * tangent
                total = term if total is None else total + term
        return total

    def differentiate_block(statements: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        for s in statements:
            if isinstance(s, ir.Declare) and s.array in tangents:
                out.append(replace(s, array=tangents[s.array], fill=s.fill and _ZERO))
            elif isinstance(s, ir.Write) and s.array in tangents:
                # The tangent comes first, because its partials read the values before the write.
                tangent = differentiate_expression(s.value) or _ZERO
                out.append(replace(s, array=tangents[s.array], value=tangent))
            out.append(ir.map_blocks(s, differentiate_block))
        return out

    strip_markers = make_rewriter(
        lambda x: x.args[0] if x.op in ("with_derivative", "constant") else x
    )
    return ir.map_expressions(differentiate_block(block), strip_markers), tangents


def _find_perturbed_arrays(block: ir.Block, marker: Array) -> list[Array]:
    """Return the arrays of `block` on a differentiable path from `marker`."""
    successors: dict[Array, list[Array]] = {}
    for s in ir.walk_statements(block):
        if isinstance(s, ir.Write):
            for x in walk_subexpressions(s.value, within=flow.carries_derivative):
                if x.op == "load":
                    successors.setdefault(x.leaf, []).append(s.array)
    reached: dict[Array, None] = {}
    pending = [marker]
    while pending:
        for array in successors.pop(pending.pop(), ()):
            reached[array] = None
            pending.append(array)
    return list(reached)
