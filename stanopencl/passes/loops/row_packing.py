"""Copies a matrix into row-major order before a long loop that gathers its rows.

A row of a column-major matrix takes a memory transaction for each element.

Precondition: branches are flattened, and the program is differentiated.
Postcondition: such a loop reads a vector in which each row of the matrix is contiguous.
"""

from collections.abc import Iterator

from stanopencl import cost_model
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, Array, apply_operator, make_index, walk_subexpressions


def pack_gathered_rows(block: ir.Block, hints: Hints) -> ir.Block:
    result: list[ir.Statement] = []
    for s in block:
        matrices = list(_find_gathered_matrices(s, hints)) if isinstance(s, ir.For) else []
        vectors = {matrix: _create_vector(matrix) for matrix in dict.fromkeys(matrices)}
        for matrix, vector in vectors.items():
            index, width = make_index("element"), matrix.shape[1]
            copy = ir.Assign(vector, (index,), matrix[index // width, index % width])
            result += [
                ir.Declare(vector),
                ir.For(index, vector.shape[0], [copy], position=s.position),
            ]
        result += ir.rename_arrays([s], vectors, lambda a, at: (at[0] * a.shape[1] + at[1],))
    return result


def _create_vector(matrix: Array) -> Array:
    rows, columns = (apply_operator("int_max", 0, n) for n in matrix.shape)
    return matrix.derive_array("rows", shape=(rows * columns,), storage="local", layout=())


def _find_gathered_matrices(loop: ir.For, hints: Hints) -> Iterator[Array]:
    extent = estimate_size(loop.extent, hints) or 0
    if extent < cost_model.MIN_PACKED_GATHER_COUNT:
        return
    operands = (x for s in ir.walk_statements(loop.body) for x in s.operands)
    for x in walk_subexpressions(*operands):
        if x.op != "load" or len(x.args) != 2 or x.leaf.storage not in ("point", "local"):
            continue
        matrix, (row, column) = x.leaf, x.args
        is_read_only = matrix in loop.effects.reads and matrix not in loop.effects.writes
        is_gathered = row.reads and row.indices == {loop.index} and column.indices - row.indices
        row_count, width = (estimate_size(n, hints) or 0 for n in matrix.shape)
        is_profitable = (
            0 < row_count * cost_model.MIN_GATHERS_PER_PACKED_ROW <= extent
            and width >= cost_model.MIN_PACKED_ROW_LENGTH
        )
        if is_read_only and is_gathered and is_profitable and matrix.layout[-1:] != (ONE,):
            yield matrix
