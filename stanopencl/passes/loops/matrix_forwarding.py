"""Forwards the copies, transposes and scalings of whole matrices that stand between dense calls.

A matrix whose only write is a cheap function of one element of another is replaced by that function
in its readers. If it is a copy or a transpose, dense calls read the original too. So do products if
it is a scalar multiple, and the scalar then multiplies their result.

Precondition: zero fills are elided.
Postcondition: the copies remain for dead-code elimination.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import overwrites_array, strip_clamp, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    PRODUCTS,
    Array,
    Expr,
    get_conjuncts,
    make_constant,
    make_rewriter,
    make_substitution,
    walk_subexpressions,
)
from stanopencl.passes.loops.builders import build_element_loops

_UNIT = make_constant(1.0)


def forward_matrices(block: ir.Block) -> ir.Block:
    if not any(isinstance(s, ir.DenseCall) for s in block):
        return block
    result, number = list(block), 0
    while number < len(result):
        nest, number = result[number], number + 1
        for write in ir.walk_statements(nest.body if isinstance(nest, ir.For) else ()):
            if isinstance(write, ir.Assign) and _is_forwardable(write, result, number - 1):
                result[number:] = [t for s in result[number:] for t in _forward_copy(s, write)]
    return result


def _is_forwardable(copy: ir.Assign, block: ir.Block, nest_number: int) -> bool:
    matrix, nest = copy.array, block[nest_number]
    assert isinstance(nest, ir.For)
    if matrix.storage != "local" or not matrix.shape[1:] or not _is_cheap(copy.value):
        return False
    if not overwrites_array([nest], matrix):
        return False
    writers = [s for s in block if matrix in s.effects.writes]
    writes = (s for s in ir.walk_statements(nest.body) if isinstance(s, ir.Write))
    changed = summarize_accesses(nest).variant_arrays.union(
        *(s.effects.writes for s in block[nest_number + 1 :])
    )
    return (
        writers[1:] == [nest]  # its declaration is the first
        and sum(s.array is matrix for s in writes) == 1
        and copy.value.reads.isdisjoint(changed)
    )


def _is_cheap(x: Expr) -> bool:
    varying = list(walk_subexpressions(x, within=lambda node: bool(node.indices)))
    invariants = (arg for node in varying for arg in node.args if not arg.indices)
    work = estimate_cost(x) - estimate_cost(*invariants)
    return (
        sum(node.op == "load" for node in varying) <= 1
        and work <= cost_model.MAX_FORWARDED_MATRIX_WORK
    )


def _split_scale(x: Expr) -> tuple[Expr, Expr]:
    """Return a factor of `x` that uses no loop index, and the other factor."""
    if x.op == "minus" or (x.op == "add" and x.args[0] is x.args[1]):
        scale, element = _split_scale(x.args[0])
        return scale * (-1.0 if x.op == "minus" else 2.0), element
    for factor, other in (x.args, x.args[::-1]) if x.op in PRODUCTS else ():
        if not factor.indices:
            scale, element = _split_scale(other)
            return factor * scale, element
    return _UNIT, x


def _forward_copy(s: ir.Statement, copy: ir.Write) -> ir.Block:
    indices = tuple(map(strip_clamp, copy.indices))

    def forward_load(x: Expr) -> Expr:
        if x.op != "load" or x.leaf is not copy.array:
            return x
        return make_substitution(dict(zip(indices, x.args, strict=True)))(copy.value)

    if copy.array not in s.effects.reads:
        return [s]
    if isinstance(s, ir.DenseCall):
        return _forward_into_call(s, copy.array, indices, copy.value)
    return ir.map_expressions([s], make_rewriter(forward_load))


def _forward_into_call(
    call: ir.DenseCall, matrix: Array, indices: tuple[Expr, ...], value: Expr
) -> ir.Block:
    """Return `call` without its reads of `matrix`, which holds `value` at `indices`, if it can."""
    scale, source = _split_scale(value)
    if source.op != "load" or (scale is not _UNIT and call.operation != "product"):
        return [call]
    guards = get_conjuncts(call.guard)
    assume_guards = make_rewriter(
        lambda x: x.args[1] if x.op == "select" and get_conjuncts(x.args[0]) <= guards else x
    )
    source_axes, copy_axes = (
        list(zip(map(strip_clamp, at), map(assume_guards, array.shape), strict=True))
        for at, array in ((source.args, source.leaf), (indices, matrix))
    )
    if source_axes not in (copy_axes, copy_axes[::-1]):
        return [call]
    inputs, total_scale = list(call.inputs), _UNIT
    for number, m in enumerate(call.inputs):
        if m.array is matrix:
            transposed = m.transposed != (source_axes != copy_axes)
            inputs[number] = replace(m, array=source.leaf, transposed=transposed)
            total_scale = total_scale * scale
    call = replace(call, inputs=tuple(inputs))
    return [call] if total_scale is _UNIT else _scale_result(call, total_scale)


def _scale_result(product: ir.DenseCall, scale: Expr) -> ir.Block:
    [result] = product.outputs
    unscaled = Array("unscaled", "real", result.array.shape)

    def scale_element(at: tuple[Expr, ...]) -> ir.Statement:
        return ir.Assign(result.array, at, scale * unscaled[at], position=product.position)

    return [
        ir.Declare(unscaled),
        replace(product, outputs=(replace(result, array=unscaled),)),
        build_element_loops(result.array, scale_element, (), product),
    ]
