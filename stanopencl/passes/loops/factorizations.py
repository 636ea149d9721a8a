"""Gives a large model's Cholesky factorizations and triangular inverses to the dense routines.

Their loops are serial, and from a small order they would take longer than all the rows. So each
gets a second version, a `DenseCall` with a closed-form derivative, and the sizes select one.

Precondition: invariant statements are hoisted, and branches flattened. It precedes differentiation.
Postcondition: such a loop runs only if its order is small, or the model has no long loop.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from stanopencl import cost_model
from stanopencl.analysis.hints import DEVICE_GROUP_SIZE, Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_equal,
    make_select,
)
from stanopencl.passes.loops.branch_flattening import flatten_branches
from stanopencl.passes.loops.builders import build_element_loops, rebuild_loop


def substitute_factorizations(block: ir.Block, hints: Hints) -> ir.Block:
    extents = dict.fromkeys(s.extent for s in block if isinstance(s, ir.For) and s.extent.is_static)
    tests = (n >= cost_model.MIN_BATCHED_PRODUCT_ROWS for n in extents)
    is_large = reduce(or_, (x for x in tests if estimate_size(x, hints) != 0), FALSE)
    result: list[ir.Statement] = []
    for s in block:
        dense = _build_cholesky(s) if isinstance(s, ir.For) and s.extent.is_static else []
        result += _version_by_order(dense, s, is_large, hints) if dense else [s]
    return result


def build_solution_matrix(
    basis_solves: ir.For, solve: ir.For, solutions: Array, row_count: Expr, hints: Hints
) -> ir.Block:
    """Return `basis_solves`, with a dense version if `solve` is a forward substitution."""
    dense = _build_inverse(solve, solutions)
    is_large = row_count >= cost_model.MIN_BATCHED_PRODUCT_ROWS
    return _version_by_order(dense, basis_solves, is_large, hints) if dense else [basis_solves]


def _version_by_order(
    dense: ir.Block, loop: ir.Statement, is_large: Expr, hints: Hints
) -> ir.Block:
    assert isinstance(loop, ir.For)
    minimum = make_select(
        make_equal(DEVICE_GROUP_SIZE, 1),
        cost_model.MIN_CPU_SUBSTITUTED_ORDER,
        cost_model.MIN_GPU_SUBSTITUTED_ORDER,
    )
    condition = is_large & (loop.extent >= minimum)
    if estimate_size(condition, hints) == 0:
        return [loop]
    return flatten_branches([ir.If(condition, dense, [loop], position=loop.position)])


class _MatrixBuilder:
    """Emits operations on square matrices of one order."""

    def __init__(self, order: Expr, origin: ir.Statement) -> None:
        self._shape, self._origin = (order, order), origin
        self.block: list[ir.Statement] = []

    def declare_matrix(self, name: str, fill: Expr | None = None) -> Array:
        self.block.append(ir.Declare(array := Array(name, "real", self._shape), fill))
        return array

    def assign_elements(
        self,
        array: Array,
        get_value: Callable[[Expr, Expr], Expr],
        write: type[ir.Write] = ir.Assign,
    ) -> None:
        def assign_element(at: tuple[Expr, ...]) -> ir.Statement:
            return write(array, at, get_value(*at), position=self._origin.position)

        self.block.append(build_element_loops(array, assign_element, (), self._origin))

    def emit_call(self, operation: str, *inputs: ir.Matrix) -> ir.Matrix:
        triangle: ir.Triangle = None if operation == "product" else "lower"
        result = ir.Matrix(self.declare_matrix(operation), triangle=triangle)
        self.block.append(
            ir.DenseCall(operation, (result,), inputs, position=self._origin.position)
        )
        return result

    def emit_product(self, *factors: ir.Matrix) -> Array:
        return reduce(lambda a, b: self.emit_call("product", a, b), factors).array


def _get_subtrahend(loop: ir.Statement, total: Array, extent: Expr) -> Expr | None:
    """Return the product that `loop`, which has `extent`, subtracts from `total`."""
    match loop:
        case ir.For(_, _, [ir.Accumulate(array, (), term)]) if loop.extent is extent:
            if array is total and term.op == "minus" and term.args[0].op == "multiply":
                return term.args[0]
    return None


def _build_cholesky(loop: ir.For) -> ir.Block:
    """Return the dense version of `loop` if it is the library's Cholesky factorization."""
    match loop.body:
        case [
            ir.Declare(pivot),
            ir.Assign() as diagonal,
            ir.For(k) as squares,
            ir.Check() as check,
            ir.Declare(root),
            ir.Assign() as take_root,
            ir.For(upper_row, upper_extent, [ir.Assign(factor) as fill]),
            ir.For(
                i, _, [ir.Declare(rest), ir.Assign() as below, ir.For(m) as terms, last]
            ) as rows,
        ] if len(factor.shape) == 2 and isinstance(last, ir.Assign):
            pass
        case _:
            return []
    j, order = loop.index, factor.shape[1]
    row = j + i + 1
    is_cholesky = (
        loop.extent in (order, *(make_select(x, order, 0) for x in loop.extent.args[:1]))
        and (upper_extent, rows.extent) == (j + 1, order - j - 1)
        and (diagonal.array, take_root.array, below.array) == (pivot, root, rest)
        and (diagonal.value.reads | below.value.reads).isdisjoint((factor, pivot, root))
        and _get_subtrahend(squares, pivot, j) is factor[j, k] * factor[j, k]
        and check.condition is (pivot[()] > 0.0)
        and take_root.value is apply_operator("sqrt", pivot[()])
        and fill.element is factor[upper_row, j]
        and fill.value is make_select(make_equal(upper_row + 1, j + 1), root[()], 0.0)
        and _get_subtrahend(terms, rest, j) is factor[row, m] * factor[j, m]
        and (last.element, last.value) == (factor[row, j], rest[()] / root[()])
    )
    if not is_cholesky:
        return []
    builder = _MatrixBuilder(order, loop)
    lower = builder.declare_matrix("lower", make_constant(0.0))
    column = [
        replace(diagonal, array=lower, indices=(j, j)),
        rebuild_loop(rows, [replace(below, array=lower, indices=(row, j))]),
    ]
    builder.block.append(rebuild_loop(loop, column))
    value = builder.emit_call("cholesky", ir.Matrix(lower))
    inverse = builder.emit_call("lower_inverse", value)
    # The change of L is L times the lower triangle of W * dA * W', with its diagonal halved.
    symmetric = builder.declare_matrix("symmetric")
    builder.assign_elements(symmetric, lambda i, j: lower[i, j])
    builder.assign_elements(
        symmetric, lambda i, j: make_select(i < j, lower[j, i], 0.0), ir.Accumulate
    )
    whitened = builder.emit_product(inverse, ir.Matrix(symmetric), inverse.T)
    projected = builder.declare_matrix("projected")
    builder.assign_elements(projected, lambda i, j: _get_lower_weight(i, j) * whitened[i, j])
    change = builder.emit_product(value, ir.Matrix(projected))
    builder.assign_elements(
        factor,
        lambda i, j: apply_operator(
            "with_derivative", value.array[i, j], make_select(i >= j, change[i, j], 0.0)
        ),
    )
    # The pivot is computed only for the message.
    checked = [*loop.body[:3], replace(check, condition=value.array[j, j] > 0.0)]
    checks = ir.rename_arrays(checked, {factor: value.array, pivot: replace(pivot)})
    return [*builder.block, rebuild_loop(loop, checks)]


def _get_lower_weight(i: Expr, j: Expr) -> Expr:
    return make_select(i > j, 1.0, make_select(make_equal(i, j), 0.5, 0.0))


def _build_inverse(solve: ir.For, solutions: Array) -> ir.Block:
    """Return statements that set `solutions` to the transposed inverse of the system's matrix."""
    match solve.body:
        case [ir.Declare(rest), ir.Assign() as start, ir.For(k) as terms, ir.Assign() as last]:
            product = _get_subtrahend(terms, rest, solve.index)
        case _:
            return []
    i = solve.index
    if not (
        product
        and product.args[1] is last.array[k]
        and (start.array, start.value.op, start.value.args) == (rest, "load", (i,))
        and last.value.op == "multiply"
        and (last.value.args[0], last.value.args[1].op) == (rest[()], "inv")
    ):
        return []
    builder = _MatrixBuilder(solve.extent, solve)
    lower = builder.declare_matrix("lower", make_constant(0.0))
    row = [
        rebuild_loop(terms, [ir.Assign(lower, (i, k), product.args[0], position=solve.position)]),
        ir.Assign(lower, (i, i), last.value.args[1].args[0], position=solve.position),
    ]
    builder.block.append(rebuild_loop(solve, row))
    inverse = builder.emit_call("lower_inverse", ir.Matrix(lower))
    change = builder.emit_product(inverse, ir.Matrix(lower), inverse)
    builder.assign_elements(
        solutions,
        lambda j, i: apply_operator("with_derivative", inverse.array[i, j], -change[i, j]),
    )
    return builder.block
