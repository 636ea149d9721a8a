"""Restricts the density to one rank's share of the rows, so that the ranks' results add up to it.

An array is sharded along an axis if outermost loops over that axis make all its accesses, each
iteration to its own row, and those loops write nothing else but the target and the status.

Precondition: sums over rows are accumulated into the target, and no table is filled yet.
Postcondition: those loops run over the share. Every other term counts only on the first rank.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import estimate_size
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    make_product,
    make_rewriter,
    make_select,
    make_size,
    make_substitution,
)
from stanopencl.ir.program import Program
from stanopencl.passes.loops.builders import clone_block
from stanopencl.runtime.description import IS_FIRST_RANK, RowShard
from stanopencl.runtime.errors import Unavailable

_Obstacle = tuple[Position | None, str]


class IndivisibleRows(Unavailable):
    """The largest data of a program cannot be divided among ranks."""


def shard_rows(program: Program) -> Program:
    block = _separate_replicated_sums(program.call)
    statements = list(_walk_outermost(block))
    axes, obstacles = _choose_axes(statements)
    _require_largest_data(statements, obstacles, program)
    extents = dict.fromkeys(array.shape[axis] for array, axis in axes.items())
    counts = {extent: make_size(f"shard {n} count") for n, extent in enumerate(extents)}
    offsets = {extent: make_size(f"shard {n} offset") for n, extent in enumerate(extents)}
    shards, row_shards = {}, []
    for array, axis in axes.items():
        extent = array.shape[axis]
        shape = (*array.shape[:axis], counts[extent], *array.shape[axis + 1 :])
        shards[array] = array.derive_array("shard", shape=shape)
        if array.storage == "data":
            shards[array] = replace(shards[array], name=f"{array.name} shard")
            sizes = counts[extent].leaf, offsets[extent].leaf
            row_shards.append(RowShard(array.name, shards[array].name, axis, *sizes))

    def transform_statement(s: ir.Statement) -> ir.Statement:
        if not (sharded := s.effects.accesses & axes.keys()):
            return _count_once(s)
        if not isinstance(s, ir.For):
            return ir.rename_arrays([s], shards)[0]
        assert all(array.shape[axes[array]] is s.extent for array in sharded)
        index = s.index
        body = ir.map_expressions(s.body, make_substitution({index: index + offsets[s.extent]}))
        body = ir.rename_arrays(
            body, shards, lambda a, at: (*at[: axes[a]], index, *at[axes[a] + 1 :])
        )
        return ir.For(index, counts[s.extent], body, position=s.position)

    estimates = {count.leaf: estimate_size(n, program.hints) for n, count in counts.items()}
    return replace(
        program,
        call=ir.replace_statements(block, {s: [transform_statement(s)] for s in statements}),
        hints={**program.hints, **{name: n for name, n in estimates.items() if n is not None}},
        row_shards=tuple(row_shards),
    )


def _walk_outermost(block: ir.Block) -> Iterator[ir.Statement]:
    """Yield the statements outside any loop, entering the branches that read no array element."""
    for s in block:
        if isinstance(s, ir.If) and not any(array.shape for array in s.condition.reads):
            yield from _walk_outermost([*s.then, *s.otherwise])
        else:
            yield s


def _separate_replicated_sums(block: ir.Block) -> ir.Block:
    """Undo the fusion of a sum over parameters, which every rank needs whole, with a row loop."""

    def split_loop(loop: ir.For) -> ir.Block:
        summary, written = summarize_accesses(loop), {s.array for s in _get_writes(loop)}
        sums = [
            s
            for s in loop.body
            if isinstance(s, ir.Accumulate) and s.array is not ir.TARGET
            if s.array in loop.effects.accumulates and summary.is_only_accumulated(s.array)
            if not any(a in written or a.storage == "data" for a in s.effects.reads)
        ]
        if not sums:
            return [loop]
        rest = [s for s in loop.body if s not in sums]
        return [loop.replace_blocks([rest]), *clone_block([loop.replace_blocks([sums])])]

    loops = (s for s in _walk_outermost(block) if isinstance(s, ir.For))
    return ir.replace_statements(block, {loop: split_loop(loop) for loop in loops})


def _get_writes(s: ir.Statement) -> Iterator[ir.Write]:
    return (t for t in ir.walk_statements([s]) if isinstance(t, ir.Write))


def _find_row_axes(s: ir.Statement, array: Array) -> set[int]:
    """Return the axes of `array` along which `s` treats each row independently."""
    if isinstance(s, ir.Declare):
        return set(range(len(array.shape)))
    if isinstance(s, ir.DenseCall) and s.operation == "product" and array not in s.guard.reads:
        result, left, right = *s.outputs, *s.inputs
        is_plain = not (result.triangle or left.triangle) and array is not right.array
        is_plain &= _get_row_count(result) is _get_row_count(left)
        axes = {int(m.transposed) for m in (result, left) if m.array is array}
        return axes & set(range(len(array.shape))) if is_plain else set()
    if not isinstance(s, ir.For) or not s.extent.is_static or not array.shape:
        return set()
    is_row = make_rewriter(
        lambda x: s.index if x.op == "safe" and x.args == (s.index, s.extent) else x
    )
    return {
        axis
        for axis, length in enumerate(array.shape)
        if length is s.extent
        if all(is_row(at[axis]) is s.index for at in summarize_accesses(s).subscripts[array])
    }


def _get_row_count(matrix: ir.Matrix) -> Expr | None:
    return (*matrix.array.shape, None)[matrix.transposed]


def _choose_axes(
    statements: list[ir.Statement],
) -> tuple[dict[Array, int], dict[Array, _Obstacle]]:
    """Return the axis of each sharded array, and why each other array is not sharded."""
    candidates: dict[Array, set[int]] = {}
    obstacles: dict[Array, _Obstacle] = {}
    for s in statements:
        for array in sorted(s.effects.accesses, key=lambda array: array.name):
            axes = _find_row_axes(s, array) if array.storage in ("data", "local") else set()
            candidates[array] = candidates.get(array, axes) & axes
            if not candidates[array]:
                obstacles.setdefault(array, (s.position, "is not used one row at a time here"))
    neighbors = defaultdict[Array, set[Array]](set)
    while True:
        obstacle_count = len(obstacles)
        for s in statements:
            if isinstance(s, ir.Declare):
                continue
            arrays = s.effects.accesses - obstacles.keys()
            required = s.effects.writes - {ir.TARGET, ir.STATUS}
            if isinstance(s, ir.DenseCall) and arrays:
                required |= {s.inputs[0].array}
            for other in sorted(required & obstacles.keys(), key=lambda array: array.name):
                reason = f"is used here with `{other.origin or other.name}`, which needs all rows"
                obstacles |= {a: (s.position, reason) for a in arrays if a not in obstacles}
            for array in arrays:
                neighbors[array] |= arrays
        if len(obstacles) == obstacle_count:
            break
    # What no data is divided with stays whole.
    sharded = {array for array in candidates if array.storage == "data"} - obstacles.keys()
    while (grown := sharded.union(*(neighbors[a] for a in sharded)) - obstacles.keys()) != sharded:
        sharded = grown
    return {array: min(axes) for array, axes in candidates.items() if array in sharded}, obstacles


def _require_largest_data(
    statements: list[ir.Statement], obstacles: dict[Array, _Obstacle], program: Program
) -> None:
    data = {a for s in statements for a in s.effects.reads if a.storage == "data" and a.shape}
    if not data:
        raise IndivisibleRows("the rows cannot be distributed: the density reads no data array")
    sizes = {array: estimate_size(make_product(array.shape), program.hints) for array in data}
    known = [size for size in sizes.values() if size is not None]
    largest = [array for array, size in sizes.items() if size == max(known, default=None)]
    for array in sorted(obstacles.keys() & largest, key=lambda array: array.name):
        position, reason = obstacles[array]
        message = f"the rows cannot be distributed: `{array.name}` {reason}"
        raise IndivisibleRows(
            f"{position}: {message}\n{position.format_excerpt()}" if position else message
        )


def _count_once(s: ir.Statement) -> ir.Statement:
    changes: dict[ir.Statement, ir.Block] = {
        t: [replace(t, value=make_select(make_size(IS_FIRST_RANK), t.value, 0.0))]
        for t in _get_writes(s)
        if t.array is ir.TARGET
    }
    return ir.replace_statements([s], changes)[0]
