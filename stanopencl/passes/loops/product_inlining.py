"""Computes a tall product with a short inner dimension in the one loop that reads it.

Storing and loading such a product takes longer than its arithmetic.

Precondition: differentiation is done, so its adjoints remain dense calls. Dead copies are removed.
Postcondition: the product remains for dead-code elimination.
"""

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size, find_long_axis
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, apply_operator, make_constant, make_rewriter
from stanopencl.passes.loops.builders import build_loop


def inline_products(block: ir.Block, hints: Hints) -> ir.Block:
    result = list(block)
    for call in (s for s in block if isinstance(s, ir.DenseCall) and _is_shallow(s, hints)):
        readers = [s for s in result if call.outputs[0].array in s.effects.reads]
        if len(readers) == 1 and isinstance(readers[0], ir.For):
            result[result.index(readers[0])] = _inline_product(call, readers[0])
    return result


def _is_shallow(call: ir.DenseCall, hints: Hints) -> bool:
    output = call.outputs[0]
    depth = estimate_size(call.inputs[0].shape[1], hints)
    return (
        call.operation == "product"
        and output.array.storage == "local"
        and not (output.transposed or output.triangle)
        and find_long_axis(output.array.shape, hints) == 0
        and depth is not None
        and depth <= cost_model.MAX_INLINED_PRODUCT_DEPTH
    )


def _load_element(matrix: ir.Matrix, row: Expr, column: Expr) -> Expr:
    """Clamp the subscripts, since the operands' sizes may disagree after a failed check."""
    at = (column, row) if matrix.transposed else (row, column)
    axes = zip(at, matrix.array.shape, strict=False)
    return matrix.array[(apply_operator("safe", x, length) for x, length in axes)]


def _inline_product(call: ir.DenseCall, rows: ir.For) -> ir.Statement:
    """Return `rows` unchanged unless it reads the product at one element, in one inner loop."""
    product, (left, right) = call.outputs[0].array, call.inputs
    columns, *others = [s for s in rows.body if product in s.effects.reads] or [rows]
    if others or columns is rows or not isinstance(columns, ir.For):
        return rows
    subscripts = [*summarize_accesses(rows).subscripts[product]]
    if [tuple(map(strip_clamp, at)) for at in subscripts] != [(rows.index, columns.index)]:
        return rows
    depth, position = left.shape[1], call.position
    row, total = Array("operand_row", "real", (depth,)), Array("product", "real")

    def copy_element(k: Expr) -> ir.Block:
        return [ir.Assign(row, (k,), _load_element(left, rows.index, k), position=position)]

    def add_term(k: Expr) -> ir.Block:
        term = row[k] * _load_element(right, k, columns.index)
        return [ir.Accumulate(total, (), term, position=position)]

    read_total = make_rewriter(lambda x: total[()] if x.leaf is product else x)
    body = [
        ir.Declare(total, make_constant(0.0)),
        build_loop("k", depth, add_term, position),
        *ir.map_expressions(columns.body, read_total),
    ]
    copy = build_loop("k", depth, copy_element, position)
    inlined = [ir.Declare(row), copy, columns.replace_blocks([body])]
    return rows.replace_blocks([ir.replace_statements(rows.body, {columns: inlined})])
