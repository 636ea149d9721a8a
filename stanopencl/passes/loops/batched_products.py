"""Makes one matrix product of the products, or the solves, by a matrix that a loop's rows share.

A recurrence that maps one vector linearly to another with invariant coefficients, as a triangular
solve does, runs once on each basis vector; each iteration then multiplies by the resulting matrix.
A product by a large invariant matrix leaves the loop as a `DenseCall` on all the iterations'
vectors, so that no work-item holds the matrix's adjoint.

Precondition: invariant statements are hoisted, and branches flattened. It precedes differentiation.
Postcondition: an outermost parallel loop has neither construct directly in its body.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import Hints, assume_sizes, estimate_size
from stanopencl.analysis.linearity import is_homogeneous
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    PRODUCTS,
    Array,
    Expr,
    make_constant,
    make_equal,
    make_select,
    walk_subexpressions,
)
from stanopencl.passes.loops.branch_flattening import flatten_branches
from stanopencl.passes.loops.builders import build_loop, clone_block, rebuild_loop
from stanopencl.passes.loops.distribution import distribute_loop
from stanopencl.passes.loops.factorizations import build_solution_matrix


def batch_matrix_products(block: ir.Block, hints: Hints) -> ir.Block:
    result: list[ir.Statement] = []
    for number, s in enumerate(block):
        if not (isinstance(s, ir.For) and s.extent.is_static and summarize_accesses(s).is_parallel):
            result.append(s)
            continue
        written_later = {array for later in block[number:] for array in later.effects.writes}
        result += _version_loop(s, written_later, hints) or _batch_loop(s, written_later, hints)
    return result


def _batch_loop(loop: ir.For, written_later: set[Array], hints: Hints) -> ir.Block:
    matrices, loop = _invert_solves(loop, hints)
    return [*matrices, *_extract_products(loop, written_later, hints)]


def _version_loop(loop: ir.For, written_later: set[Array], hints: Hints) -> ir.Block:
    """If `loop` has a solve of unknown size, return it with a batched version for large sizes."""
    inner_extents = (
        n for n in summarize_accesses(loop).inner_extents.values() if n and n.is_static
    )
    assumed = assume_sizes(cost_model.MIN_DENSE_ORDER, *inner_extents)
    assumed |= {**assume_sizes(cost_model.ASSUMED_GRID_EXTENT, loop.extent), **hints}
    orders = [
        s.extent for s in loop.body if isinstance(s, ir.For) and _match_solve(s, loop, assumed)
    ]
    if not orders or None not in (estimate_size(n, hints) for n in (loop.extent, *orders)):
        return []
    is_large = loop.extent >= cost_model.MIN_BATCHED_PRODUCT_ROWS
    for order in orders:
        is_large &= order * order > cost_model.MAX_FUSED_PRODUCT_WORK_PER_ROW
        is_large &= order <= cost_model.MAX_INVERTED_ORDER
    batched = clone_block(_batch_loop(loop, written_later, assumed))
    return flatten_branches([ir.If(is_large, batched, [loop], position=loop.position)])


def _invert_solves(loop: ir.For, hints: Hints) -> tuple[ir.Block, ir.For]:
    """Return the statements that compute the matrices of the solves in `loop`, and the new loop."""
    matrices: list[ir.Statement] = []
    changes: dict[ir.Statement, ir.Block] = {}
    for s in loop.body:
        if isinstance(s, ir.For) and (vectors := _match_solve(s, loop, hints)):
            source, result = vectors
            matrix = Array("solutions", "real", (*source.shape, *result.shape))
            basis_solves = _build_basis_solves(s, source, result, matrix, loop)
            matrices.append(ir.Declare(matrix))
            matrices += build_solution_matrix(basis_solves, s, matrix, loop.extent, hints)
            changes[s] = [_build_product(source, result, matrix, s)]
    return matrices, replace(
        loop, body=ir.replace_statements(loop.body, changes)
    ) if changes else loop


def _match_solve(s: ir.For, loop: ir.For, hints: Hints) -> tuple[Array, Array] | None:
    """Return the input and the output vector if `s` is a linear map with an inner loop."""
    sources = s.effects.reads & summarize_accesses(loop).variant_arrays - s.effects.writes
    if len(sources) != 1 or len(s.effects.writes) != 1 or summarize_accesses(s).is_parallel:
        return None
    [source], [result] = sources, s.effects.writes
    statements = list(ir.walk_statements([s]))
    order, row_count = (estimate_size(x.extent, hints) for x in (s, loop))
    is_solve = (
        source.shape == result.shape == (s.extent,)
        and order is not None
        and row_count is not None
        and cost_model.MIN_INVERTED_ORDER <= order <= row_count // cost_model.MIN_SOLVES_PER_COLUMN
        and order <= cost_model.MAX_INVERTED_ORDER
        and any(isinstance(t, ir.For) for t in s.body)
        and not any(loop.index in x.indices for t in statements for x in t.operands)
        and _is_substitution(s, result)
        and is_homogeneous([s], [source])
    )
    return (source, result) if is_solve else None


def _is_substitution(s: ir.For, result: Array) -> bool:
    """Return whether iteration i of `s` assigns element i of `result`, from earlier elements."""
    *head, last = s.body
    if not (isinstance(last, ir.Assign) and last.element is result[s.index]):
        return False
    summary = summarize_accesses(s)
    earlier = {index for index, extent in summary.inner_extents.items() if extent is s.index}
    reads = {at for at in summary.subscripts[result] if at != last.indices}
    return (
        all(strip_clamp(x) in earlier for [x] in reads)
        and not any(result in t.effects.writes for t in head)
        and not any(
            last.element in walk_subexpressions(*t.operands) for t in ir.walk_statements(s.body)
        )
    )


def _build_basis_solves(
    solve: ir.For, source: Array, result: Array, matrix: Array, loop: ir.For
) -> ir.For:
    """Return a loop that fills row j of `matrix` with the result for the basis vector j."""

    def solve_basis_vector(j: Expr) -> ir.Block:
        def assign_basis(i: Expr) -> ir.Block:
            return [ir.Assign(source, (i,), make_select(make_equal(i, j), 1.0, 0.0))]

        def store_solution(i: Expr) -> ir.Block:
            return [ir.Assign(matrix, (j, i), result[i])]

        fill, store = (
            build_loop("i", solve.extent, body) for body in (assign_basis, store_solution)
        )
        return clone_block([ir.Declare(source), ir.Declare(result), fill, solve, store])

    extent = make_select(loop.extent > 0, solve.extent, 0)
    return build_loop("basis", extent, solve_basis_vector, solve.position)


def _build_product(source: Array, result: Array, matrix: Array, solve: ir.For) -> ir.For:
    total = Array("total", "real")

    def compute_element(i: Expr) -> ir.Block:
        terms = build_loop(
            "k", solve.extent, lambda k: [ir.Accumulate(total, (), source[k] * matrix[k, i])]
        )
        store = ir.Assign(result, (i,), total[()], position=solve.position)
        return [ir.Declare(total, make_constant(0.0)), terms, store]

    return build_loop("i", solve.extent, compute_element, solve.position)


def _extract_products(loop: ir.For, written_later: set[Array], hints: Hints) -> ir.Block:
    for number, s in enumerate(loop.body):
        for inner in s.body if isinstance(s, ir.For) else ():
            assert isinstance(s, ir.For)
            if not (isinstance(inner, ir.For) and _is_large_product(loop, s, inner, hints)):
                continue
            if extracted := _extract_product(loop, number, s, inner, written_later):
                return [*extracted[0], *_extract_products(extracted[1], written_later, hints)]
    return [loop]


def _is_large_product(loop: ir.For, columns: ir.For, terms: ir.For, hints: Hints) -> bool:
    rows, *others = (estimate_size(s.extent, hints) or 0 for s in (loop, columns, terms))
    return (
        others[0] * others[1] > cost_model.MAX_FUSED_PRODUCT_WORK_PER_ROW
        and min(others) >= cost_model.MIN_BATCHED_PRODUCT_WIDTH
        and rows >= cost_model.MIN_BATCHED_PRODUCT_ROWS
    )


def _match_matrix(x: Expr, rows: ir.For, columns: ir.For) -> ir.Matrix | None:
    """Return the matrix if `x` is its element at the indices of two loops that span it."""
    for loops in ((rows, columns), (columns, rows)):
        indices, shape = zip(*((s.index, s.extent) for s in loops), strict=True)
        if x.op == "load" and x.kind == "real" and (x.args, x.leaf.shape) == (indices, shape):
            return ir.Matrix(x.leaf, transposed=loops[0] is columns)
    return None


def _extract_product(
    loop: ir.For, number: int, columns: ir.For, terms: ir.For, written_later: set[Array]
) -> tuple[ir.Block, ir.For] | None:
    """Return the statements up to the product, and the loop over the rest of the body."""
    match terms.body:
        case [ir.Accumulate(_, (), term) as addition] if (
            term.op in PRODUCTS and term.kind == "real"
        ):
            pass
        case _:
            return None
    variant = summarize_accesses(columns).variant_arrays
    factors = (
        (matrix, vector)
        for element, vector in (term.args, term.args[::-1])
        if (matrix := _match_matrix(element, terms, columns))
        if matrix.array not in written_later | summarize_accesses(loop).variant_arrays
        if vector.indices <= {loop.index, terms.index} and vector.reads.isdisjoint(variant)
    )
    if not (pair := next(factors, None)):
        return None
    matrix, vector = pair
    product = Array("product", "real", (loop.extent, columns.extent))
    lookup = replace(addition, value=product[loop.index, columns.index])
    rest = [*ir.replace_statements([columns], {terms: [lookup]}), *loop.body[number + 1 :]]
    prologue: list[ir.Statement] = []
    operand = _match_matrix(vector, loop, terms)
    if operand and operand.array not in written_later:
        remaining = replace(loop, body=[*loop.body[:number], *rest])
    else:
        operand = ir.Matrix(Array("operand", "real", (loop.extent, terms.extent)))
        store = ir.Assign(operand.array, (loop.index, terms.index), vector, position=terms.position)
        segments = [
            [s for s in segment if not isinstance(s, ir.Declare)]
            for segment in ([*loop.body[:number], rebuild_loop(terms, [store])], rest)
        ]
        if not (distributed := distribute_loop(loop, segments)):
            return None
        declarations, (first, remaining) = distributed
        prologue += [ir.Declare(operand.array), *declarations, rebuild_loop(first, first.body)]
    call = ir.DenseCall(
        "product",
        (ir.Matrix(product),),
        (operand, matrix),
        loop.extent > 0,
        position=terms.position,
    )
    return [*prologue, ir.Declare(product), call], remaining
