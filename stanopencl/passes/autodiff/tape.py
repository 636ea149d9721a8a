"""Taping: saves each loaded value that is later overwritten, for the reverse sweep.

A tape is an array declared in the scope of the loaded array, with one axis for each loop between
that scope and the load. Taping is conservative; dead-code elimination removes the tapes that the
reverse sweep does not read.

Precondition: every array that is loaded and later written is declared in the block.
Postcondition: repeating any load at the end of its array's scope gives the same value, and each
`While` counts its iterations in a variable. A passive loop, which reverse mode only repeats and
never reverses, is exempt from both.
"""

from dataclasses import dataclass
from itertools import pairwise

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.lags import find_final_loads
from stanopencl.analysis.ranges import get_upper_bound
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    make_rewriter,
    walk_subexpressions,
)
from stanopencl.ir.names import NameGenerator


@dataclass(frozen=True)
class _EnclosingLoop:
    index: Expr
    extent: Expr | None
    capacity: Expr
    is_growable: bool
    final_loads: set[Expr]  # of elements that earlier iterations wrote for the last time


class TapeRecorder:
    def __init__(self, names: NameGenerator, active_arrays: set[Array]) -> None:
        self.names, self.active_arrays = names, active_arrays
        self.passive_loops: set[Expr] = set()  # the index of each
        self.trip_counts: dict[Expr, Array] = {}  # keyed by the index of each `While`
        self.global_tapes: set[Array] = set()  # tapes that are live across an outermost loop
        self._scopes: dict[Array, tuple[int, list[ir.Statement]]] = {}

    def record_block(
        self,
        block: ir.Block,
        written_later: frozenset[Array] = frozenset(),
        loops: tuple[_EnclosingLoop, ...] = (),
    ) -> ir.Block:
        """Tape the loads of `block`, which is nested in `loops`.

        `written_later` holds the arrays that may be written after `block` has run.
        """
        written_from = [written_later]
        for s in reversed(block):
            if not isinstance(s, ir.Declare):
                written_later = written_later | s.effects.writes
            written_from.append(written_later)
        tapes: list[ir.Statement] = []
        out: list[ir.Statement] = []
        saved: dict[Expr, Expr] = {}
        for s, (overwritten, later) in zip(block, pairwise(reversed(written_from)), strict=True):
            if isinstance(s, ir.Declare):
                self._scopes[s.array] = (len(loops), tapes)
            else:
                s = self._record_passive_loop(
                    s, block, overwritten, loops, out
                ) or self._record_statement(s, overwritten, later, loops, saved, out)
                saved = {
                    load: taped_load
                    for load, taped_load in saved.items()
                    if load.leaf not in s.effects.writes
                }
            out.append(s)
        return [*tapes, *out]

    def _record_passive_loop(
        self,
        s: ir.Statement,
        block: ir.Block,
        overwritten: frozenset[Array],
        loops: tuple[_EnclosingLoop, ...],
        out: list[ir.Statement],
    ) -> ir.Statement | None:
        """Tape the inputs of `s` before it if it is a passive loop, or else return None.

        A passive loop is a bounded `While` that writes only inactive arrays declared in `block`, so
        that recomputing `block` repeats it.
        """
        if not isinstance(s, ir.While) or s.timeout:
            return None
        local_arrays = {t.array for t in block if isinstance(t, ir.Declare)}
        if not s.effects.writes - {ir.STATUS} <= local_arrays - self.active_arrays:
            return None
        inputs = (s.effects.reads & overwritten) - local_arrays - {ir.STATUS}
        operands = (x for t in ir.walk_statements(s.body) for x in t.operands)
        subexpressions = walk_subexpressions(*operands, within=lambda x: bool(x.reads & inputs))
        loads = [x for x in subexpressions if x.op == "load" and x.leaf in inputs]
        outer_indices = {loop.index for loop in loops}
        if any(i.reads or not i.indices <= outer_indices for x in loads for i in x.args):
            return None
        self.passive_loops.add(s.index)
        saved = {x: self._save_load(x, loops, out, s) for x in loads}
        rewrite = make_rewriter(lambda x: saved.get(x, x), lambda x: bool(x.reads & inputs))
        return s.replace_blocks([ir.map_expressions(s.body, rewrite)])

    def _record_statement(
        self,
        s: ir.Statement,
        overwritten: frozenset[Array],
        written_later: frozenset[Array],
        loops: tuple[_EnclosingLoop, ...],
        saved: dict[Expr, Expr],
        out: list[ir.Statement],
    ) -> ir.Statement:
        def tape_load(x: Expr) -> Expr:
            if x.op != "load" or x.leaf not in overwritten:
                return x
            if any(x in loop.final_loads for loop in loops):
                return x
            if x not in saved:
                saved[x] = self._save_load(x, loops, out, s)
            return saved[x]

        s = ir.map_operands(
            s, make_rewriter(tape_load, lambda x: not x.reads.isdisjoint(overwritten))
        )
        if isinstance(s, ir.If):
            return ir.map_blocks(s, lambda inner: self.record_block(inner, overwritten, loops))
        if isinstance(s, ir.For | ir.While):
            extent = s.extent if isinstance(s, ir.For) else None
            bound = extent and get_upper_bound(extent, {loop.index: loop.extent for loop in loops})
            static_bound = bound if bound and bound.is_static else None
            final_loads: set[Expr] = set()
            if isinstance(s, ir.For):
                for array in (s.effects.writes & s.effects.reads) - written_later - {ir.STATUS}:
                    if summarize_accesses(s).get_common_proofs(array):
                        overwritten -= {array}  # other iterations write other elements
                    else:
                        final_loads |= find_final_loads(s, array)
            capacity = static_bound or self.names.make_capacity()
            loop = _EnclosingLoop(s.index, extent, capacity, not static_bound, final_loads)
            body = self.record_block(s.body, overwritten, (*loops, loop))
            if isinstance(s, ir.While):
                count = self.trip_counts[s.index] = Array("count", "int")
                out.append(ir.Declare(count, ZERO))
                body = [*body, ir.Accumulate(count, (), ONE)]
            return s.replace_blocks([body])
        return s

    def _save_load(
        self,
        load: Expr,
        loops: tuple[_EnclosingLoop, ...],
        out: list[ir.Statement],
        user: ir.Statement,
    ) -> Expr:
        depth, tapes = self._scopes[load.leaf]
        tape_loops = loops[depth:]
        tape = load.leaf.derive_array("saved", shape=tuple(loop.capacity for loop in tape_loops))
        indices = tuple(
            apply_operator("safe", loop.index, loop.capacity) if loop.is_growable else loop.index
            for loop in tape_loops
        )
        tapes.append(ir.Declare(tape))
        if tape_loops and not depth:
            self.global_tapes.add(tape)
        if load.kind == "int":
            out.append(ir.Assign(tape, indices, load, position=user.position))
            return tape[indices]
        # The adjoint propagates directly to the loaded element, so a tape needs no adjoint array.
        out.append(
            ir.Assign(tape, indices, apply_operator("constant", load), position=user.position)
        )
        return apply_operator("with_derivative", tape[indices], load)


def reserve_tapes(block: ir.Block, growable_capacities: frozenset[Expr]) -> ir.Block:
    """Insert a `Reserve` before each write to a tape with a capacity in `growable_capacities`.

    Run it after dead-code elimination, so that unused tapes reserve no memory.
    """
    out: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.Assign):
            clamps = (
                i.args for i in s.indices if i.op == "safe" and i.args[1] in growable_capacities
            )
            out += [ir.Reserve(capacity, i + 1, position=s.position) for i, capacity in clamps]
        out.append(ir.map_blocks(s, lambda inner: reserve_tapes(inner, growable_capacities)))
    return out
