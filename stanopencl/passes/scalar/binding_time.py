"""Binding-time analysis: moves data-only computation to a setup program that runs at load time.

It moves checks on data, top-level arrays that depend only on data, and data-only scalar
accumulators such as the offset into a ragged array, whose value at each iteration is tabulated.

Precondition: per-call inputs and outputs have the storage class `point` or `result`.
Postcondition: running the setup program once and the per-call program for each call is equivalent
to the input. The two communicate only through `table` arrays.
"""

from collections.abc import Callable
from dataclasses import replace

from stanopencl.analysis import flow
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array


def split_by_binding_time(block: ir.Block) -> tuple[ir.Block, ir.Block]:
    """Split `block` into the setup program and the per-call program."""
    varying = flow.find_varying_arrays(block) - {ir.STATUS}
    data_only = [a for a in ir.get_declared_arrays(block) if a not in varying]
    top_level = [s.array for s in block if isinstance(s, ir.Declare) and s.array not in varying]

    def runs_at_setup(s: ir.Statement) -> bool:
        return varying.isdisjoint(s.effects.accesses)

    def runs_per_call(s: ir.Statement) -> bool:
        moved = isinstance(s, ir.Check) and runs_at_setup(s)
        return not moved and s.effects.writes.isdisjoint(tables)

    tables = {
        a: replace(a, storage="table") for a in top_level if _is_final_before_use(a, block, varying)
    }
    accumulators = [a for a in top_level if a not in tables and not a.shape]
    setup: list[ir.Statement] = []
    call: list[ir.Statement] = []
    for s in block:
        setup_block = list(filter_statements([s], varying, runs_at_setup, False))
        call_block = filter_statements([s], varying, runs_per_call, True)
        if setup_block and isinstance(s, ir.For) and s.extent.is_static:
            for array in (a for a in accumulators if a in s.effects.writes):
                setup_block, call_block = _tabulate_accumulator(array, setup_block, call_block)
        setup += setup_block
        call += call_block
    setup_arrays = {array: replace(array) for array in data_only} | tables
    return ir.rename_arrays(setup, setup_arrays), ir.rename_arrays(call, tables)


def filter_statements(
    block: ir.Block,
    varying: set[Array],
    predicate: Callable[[ir.Statement], bool],
    keep_varying: bool,
) -> ir.Block:
    """Keep the simple statements of `block` that satisfy `predicate`.

    A compound statement controlled by an array in `varying` is kept whole if `keep_varying` is
    true, and dropped otherwise.
    """
    out = []
    for s in block:
        if not s.blocks:
            is_kept = predicate(s)
        elif varying.isdisjoint(flow.get_control_arrays(s)):
            is_kept = True
            s = ir.map_blocks(
                s, lambda inner: filter_statements(inner, varying, predicate, keep_varying)
            )
        else:
            is_kept = keep_varying
        if is_kept:
            out.append(s)
    return out


def _is_final_before_use(array: Array, block: ir.Block, varying: set[Array]) -> bool:
    """Return whether `array` has its final value before any per-call statement can read it."""
    last_write = max(index for index, s in enumerate(block) if array in s.effects.writes)
    return all(
        varying.isdisjoint(s.effects.accesses) and s.effects.writes <= {array, ir.STATUS}
        for s in block[: last_write + 1]
        if array in s.effects.reads
    )


def _tabulate_accumulator(
    array: Array, setup_block: ir.Block, call_block: ir.Block
) -> tuple[list[ir.Statement], ir.Block]:
    """Tabulate the scalar `array` at the start of each iteration and after the loop.

    Return `setup_block` extended to fill the tables, and `call_block` extended to read them.
    """
    loop, *rest = setup_block
    assert isinstance(loop, ir.For) and isinstance(call_block[0], ir.For)
    starts = Array(f"{array.name}_start", array.kind, (loop.extent,), "table")
    end = Array(f"{array.name}_end", array.kind, (), "table")
    save = ir.Assign(starts, (loop.index,), array[()], position=loop.position)
    restore = ir.Assign(array, (), starts[loop.index], position=loop.position)
    return (
        [loop.replace_blocks([[save, *loop.body]]), *rest, ir.Assign(end, (), array[()])],
        [
            call_block[0].replace_blocks([[restore, *call_block[0].body]]),
            *call_block[1:],
            ir.Assign(array, (), end[()]),
        ],
    )
