"""Scatter inversion: parallelizes data-indexed assignments such as `y[missing] = imputed`.

Such a loop is serial only because of its output dependences. The rewritten loop stores its values
contiguously, a table filled at load time records the last write to each element, and a gather
copies the value of that write.

Precondition: binding-time analysis has split the program, and the per-call program's branches are
flattened.
Postcondition: each rewritten loop and its gathers are parallel.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_product,
    walk_subexpressions,
)
from stanopencl.passes.loops.builders import (
    build_element_loops,
    build_fill_loops,
    build_loop_nest,
    linearize_indices,
)


@dataclass(frozen=True)
class _Scatter:
    write: ir.Assign
    iteration: Expr  # the linearized index of the enclosing loops
    values: Array


def invert_scatters(setup: ir.Block, call: ir.Block, hints: Hints) -> tuple[ir.Block, ir.Block]:
    """Return `setup` extended with the last-write tables, and `call` with its scatters inverted."""
    setup, out = list(setup), list[ir.Statement]()
    for s in call:
        if not (isinstance(s, ir.For) and (scatters := _find_invertible_scatters(s, hints))):
            out.append(s)
            continue
        arrays = dict.fromkeys(scatter.write.array for scatter in scatters)
        last_writes = {a: Array(f"{a.name}_writes", "int", a.shape, "table") for a in arrays}
        recorders: dict[ir.Statement, ir.Statement] = {
            x.write: replace(
                x.write,
                array=last_writes[x.write.array],
                value=x.iteration * len(scatters) + number,
            )
            for number, x in enumerate(scatters)
        }
        stores: dict[ir.Statement, ir.Block] = {
            x.write: [replace(x.write, array=x.values, indices=(x.iteration,))] for x in scatters
        }
        setup += [
            build_fill_loops(table, make_constant(-1), (), s) for table in last_writes.values()
        ]
        setup += _slice_loops([s], recorders)
        out += [ir.Declare(scatter.values) for scatter in scatters]
        out += ir.replace_statements([s], stores)
        out += [
            _build_gather(scatter, n, len(scatters), last_writes[scatter.write.array])
            for n, scatter in enumerate(scatters)
        ]
    return setup, out


def _slice_loops(block: ir.Block, replacements: dict[ir.Statement, ir.Statement]) -> ir.Block:
    """Return the values of `replacements`, each in copies of the loops that enclose its key."""
    out: list[ir.Statement] = []
    for s in block:
        if s in replacements:
            out.append(replacements[s])
        elif isinstance(s, ir.For) and (body := _slice_loops(s.body, replacements)):
            out += build_loop_nest([s], body)
    return out


def _build_gather(
    scatter: _Scatter, scatter_index: int, scatter_count: int, last_write: Array
) -> ir.Statement:
    def gather_element(indices: tuple[Expr, ...]) -> ir.Statement:
        value = scatter.values[
            apply_operator("safe", last_write[indices] // scatter_count, scatter.values.shape[0])
        ]
        is_last_writer = (last_write[indices] >= 0) & apply_operator(
            "logical_eq", last_write[indices] % scatter_count, scatter_index
        )
        return ir.If(is_last_writer, [replace(scatter.write, indices=indices, value=value)])

    return build_element_loops(scatter.write.array, gather_element, (), scatter.write)


def _find_invertible_scatters(loop: ir.For, hints: Hints) -> list[_Scatter]:
    """Return the scatters of `loop` if they are its only loop-carried dependences, else nothing."""
    carried = set(filter(summarize_accesses(loop).carries_dependence, loop.effects.writes))
    scatters = [scatter for scatter in _find_scatters([loop], ()) if scatter.write.array in carried]
    write_count = sum(
        isinstance(s, ir.Write) and s.array in carried for s in ir.walk_statements([loop])
    )
    counts = [estimate_size(scatter.values.shape[0], hints) for scatter in scatters]
    is_profitable = any(
        count is None or count > cost_model.MAX_SERIAL_SCATTER_WRITES for count in counts
    )
    return (
        scatters
        if is_profitable and len(scatters) == write_count and carried.isdisjoint(loop.effects.reads)
        else []
    )


def _find_scatters(block: ir.Block, loops: tuple[ir.For, ...]) -> Iterator[_Scatter]:
    for s in block:
        if isinstance(s, ir.For) and s.extent.is_static:
            yield from _find_scatters(s.body, (*loops, s))
        elif isinstance(s, ir.Assign) and _is_data_indexed(s, loops):
            extents = [apply_operator("int_max", 0, loop.extent) for loop in reversed(loops)]
            iteration = linearize_indices([loop.index for loop in reversed(loops)], extents)
            yield _Scatter(
                s,
                iteration,
                Array(f"{s.array.name}_values", s.array.kind, (make_product(extents),)),
            )


def _is_data_indexed(s: ir.Assign, loops: tuple[ir.For, ...]) -> bool:
    storage_classes = {array.storage for x in s.indices for array in x.reads}
    is_data_only = storage_classes <= {"data", "table"} and all(
        x.op != "option" for x in walk_subexpressions(*s.indices)
    )
    uses_every_index = all(any(loop.index in x.indices for x in s.indices) for loop in loops)
    return (
        bool(storage_classes)
        and is_data_only
        and uses_every_index
        and all(n.is_static for n in s.array.shape)
    )
