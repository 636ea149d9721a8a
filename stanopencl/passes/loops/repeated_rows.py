"""Runs a loop once for each distinct row of the data that it reads, with that row's count.

It applies if the hints say that the data's rows repeat, the loop uses its index only to select rows
of the data, and it only adds to sums. The host finds the rows at load. A distinct row runs as the
first iteration that has it, which is the one whose failed check the source program would report.

Precondition: loops are fused, so that no array holds a value for each row.
Postcondition: `row_groups` lists the tables that the host must compute.
"""

from dataclasses import replace

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import get_repetition_key
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    make_index,
    make_size,
    make_substitution,
    walk_subexpressions,
)
from stanopencl.ir.program import Program, RowGroups


def merge_repeated_rows(program: Program) -> Program:
    call, hints = list(program.call), dict(program.hints)
    groups: dict[tuple[Expr, frozenset[tuple[Array, int]]], RowGroups] = {}
    for number, loop in enumerate(call):
        if not (isinstance(loop, ir.For) and loop.extent.op == "size"):
            continue
        estimate = hints.get(get_repetition_key(loop.extent.leaf))
        if not (estimate and (columns := _find_columns(loop))):
            continue
        key = (loop.extent, frozenset(columns))
        if key not in groups:
            shape = (make_size(program.names.make_name("distinct_rows")),)
            first_rows = Array(program.names.make_name("first_rows"), "int", shape, "data")
            counts = Array(program.names.make_name("row_counts"), "real", shape, "data")
            groups[key] = RowGroups(first_rows, counts, loop.extent, tuple(columns))
            hints[shape[0].leaf] = estimate
        call[number] = _build_weighted_loop(loop, groups[key])
    return replace(program, call=call, hints=hints, row_groups=tuple(groups.values()))


def _find_columns(loop: ir.For) -> list[tuple[Array, int]]:
    """Return the data arrays and axes that the index selects from, or none if it has other uses."""
    summary, index = summarize_accesses(loop), loop.index
    sums = loop.effects.writes - {ir.STATUS}
    if not all(array.kind == "real" and summary.is_only_accumulated(array) for array in sums):
        return []
    statements = ir.walk_statements(loop.body)
    roots = [x for s in statements for x in s.operands[: 1 if isinstance(s, ir.Check) else None]]
    if any(strip_clamp(x) is index for x in roots):
        return []
    columns: dict[tuple[Array, int], None] = {}
    for x in walk_subexpressions(*roots, within=lambda x: index in x.indices):
        for axis, argument in enumerate(x.args):
            if strip_clamp(argument) is not index or (x.op == "safe" and axis == 0):
                continue
            if x.op != "load" or x.leaf.storage != "data":
                return []
            columns[x.leaf, axis] = None
    return list(columns)


def _build_weighted_loop(loop: ir.For, groups: RowGroups) -> ir.For:
    row = make_index(loop.index.leaf)
    weighted: dict[ir.Statement, ir.Block] = {
        s: [replace(s, value=groups.counts[row] * s.value)]
        for s in ir.walk_statements(loop.body)
        if isinstance(s, ir.Accumulate) and s.array in loop.effects.writes
    }
    substitute = make_substitution({loop.index: groups.first_rows[row]})
    body = ir.map_expressions(ir.replace_statements(loop.body, weighted), substitute)
    return ir.For(row, groups.counts.shape[0], body, position=loop.position)
