"""Branch flattening: moves long loops to the top level, where they can become kernels.

An enclosing branch becomes a guard on each of its statements, and an enclosing loop with a small
constant trip count is unrolled.

Precondition: none.
Postcondition: no top-level `If` or short `For` of the input still encloses a long loop or a
`DenseCall`.
"""

from collections.abc import Iterator
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    TRUE,
    Array,
    Expr,
    make_constant,
    make_select,
    make_substitution,
    split_guard,
    to_boolean,
)


def _is_short_loop(s: ir.Statement) -> bool:
    return (
        isinstance(s, ir.For)
        and s.extent.op == "const"
        and s.extent.leaf <= cost_model.MAX_FLATTENED_TRIP_COUNT
    )


def has_long_loop(s: ir.Statement) -> bool:
    """Return whether `s` is or contains a `DenseCall`, or a `For` that is too long to unroll."""
    return any(
        isinstance(t, ir.For | ir.DenseCall) and not _is_short_loop(t)
        for t in ir.walk_statements([s])
    )


def flatten_branches(block: ir.Block) -> ir.Block:
    return list(_flatten_block(block, TRUE))


def _flatten_block(block: ir.Block, guard: Expr) -> Iterator[ir.Statement]:
    for s in block:
        if isinstance(s, ir.If) and has_long_loop(s):
            condition = to_boolean(s.condition)
            if any(array.storage == "local" for array in condition.reads):
                taken = Array("taken", "int")
                yield ir.Declare(taken)
                yield ir.Assign(taken, (), condition, position=s.position)
                condition = taken[()]
            for branch, branch_condition in ((s.then, condition), (s.otherwise, ~condition)):
                yield from _flatten_block(
                    _guard_matrices(branch, branch_condition), guard & branch_condition
                )
        elif isinstance(s, ir.For) and _is_short_loop(s) and has_long_loop(s):
            for iteration in range(s.extent.leaf):
                body = ir.rename_arrays(
                    s.body, {array: replace(array) for array in ir.get_declared_arrays(s.body)}
                )
                body = ir.map_expressions(
                    body, make_substitution({s.index: make_constant(iteration)})
                )
                yield from _flatten_block(body, guard)
        elif guard is TRUE or isinstance(s, ir.Declare):
            yield s
        elif isinstance(s, ir.DenseCall):
            yield replace(s, guard=guard & s.guard)
        elif isinstance(s, ir.While):
            yield ir.Assign(s.flag, (), guard & s.flag[()], position=s.position)
            yield s
        elif isinstance(s, ir.For) and guard in (s.extent >= 1, s.extent > 0):
            yield s
        elif isinstance(s, ir.For) and (guard.is_static or not s.extent.is_static):
            yield s.replace_operands([make_select(guard, s.extent, 0)])
        elif isinstance(s, ir.For):
            yield s.replace_blocks([[ir.If(guard, s.body, position=s.position)]])
        else:
            yield ir.If(guard, [s], position=s.position)


def _guard_matrices(branch: ir.Block, condition: Expr) -> ir.Block:
    """Give the matrices declared in `branch` zero rows if `condition` is false at load time."""
    static_condition = split_guard(condition)[0]
    if static_condition is TRUE:
        return branch
    guarded = {
        array: replace(
            array, shape=(make_select(static_condition, array.shape[0], 0), *array.shape[1:])
        )
        for array in _find_matrices(branch)
    }
    return ir.rename_arrays(branch, guarded) if guarded else branch


def _find_matrices(block: ir.Block) -> Iterator[Array]:
    """Yield the arrays of rank 2 or more that flattening would move out of their branches."""
    for s in block:
        if isinstance(s, ir.If) and has_long_loop(s):
            yield from _find_matrices([*s.then, *s.otherwise])
        elif isinstance(s, ir.Declare) and s.array.shape[1:] and s.array.shape[0].op != "const":
            yield s.array
