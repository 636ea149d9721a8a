"""Dead-code elimination, with array privatization.

An array that each iteration overwrites before reading it, and that is dead after the loop, is
redeclared inside the loop. This removes the false dependence on a temporary declared outside.

Precondition: none.
Postcondition: the results and the checks are unchanged. Writes that liveness analysis proves dead,
unused declarations and dead initial fills are removed.
"""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from stanopencl.analysis import flow
from stanopencl.analysis.dependence import overwrites_array
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array

# The statements that pruning left unchanged, with their live and their needed arrays at the time.
_FIXED_POINTS: WeakKeyDictionary[ir.Statement, tuple[frozenset[Array], frozenset[Array]]] = (
    WeakKeyDictionary()
)


def eliminate_dead_code(block: ir.Block, results: Iterable[Array]) -> ir.Block:
    """Remove the statements of `block` that affect neither `results` nor a check."""
    live = {*results, ir.STATUS}
    return _prune_block(block, live, flow.find_needed_arrays(block, live))


def _prune_block(block: ir.Block, live: set[Array], needed: set[Array]) -> ir.Block:
    """Prune `block` backward, updating `live` in place from its live-out to its live-in set."""
    kept: list[ir.Statement] = []
    used: set[Array] = set()
    for s in reversed(block):
        if isinstance(s, ir.Declare):
            if s.array in live:
                kept.append(s)
            elif s.array in used:
                kept.append(s if s.fill is None else replace(s, fill=None))
            live.discard(s.array)
            continue
        if live.isdisjoint(s.effects.writes):
            continue
        if s.blocks:
            s = _prune_compound_statement(s, live, needed)
            if not any(s.blocks):
                continue
        assigned = s.effects.assigns
        overwritten = {
            a for a in assigned if (a in live or a in s.effects.reads) and overwrites_array([s], a)
        }
        live |= s.effects.reads
        live -= overwritten
        used |= s.effects.accesses
        kept.append(s)
    return kept[::-1]


def _prune_compound_statement(
    s: ir.Statement, live_after: set[Array], needed: set[Array]
) -> ir.Statement:
    state = s.effects.accesses & live_after, s.effects.accesses & needed
    if _FIXED_POINTS.get(s) == state:
        return s
    pruned, live = s, set(state[0])
    if isinstance(s, ir.For | ir.While):
        pruned = _privatize_arrays(s, live, needed)
        live |= pruned.effects.reads & needed
        if isinstance(s, ir.While):
            live.add(s.flag)
    pruned = ir.map_blocks(pruned, lambda block: _prune_block(block, set(live), needed))
    if pruned is s:
        _FIXED_POINTS[s] = state
    return pruned


def _privatize_arrays(
    loop: ir.For | ir.While, live: set[Array], needed: set[Array]
) -> ir.Statement:
    """Redeclare inside `loop` the arrays whose values never outlive one iteration."""
    flags = {loop.flag} if isinstance(loop, ir.While) else set()
    privatizable = {
        a
        for a in (loop.effects.assigns & loop.effects.reads) - live - flags
        if a.storage == "local" and overwrites_array(loop.body, a)
    }
    if not privatizable:
        return loop
    written = (s.array for s in ir.walk_statements(loop.body) if isinstance(s, ir.Write))
    private_arrays = {array: replace(array) for array in written if array in privatizable}
    needed |= {new for old, new in private_arrays.items() if old in needed}
    declarations = [ir.Declare(array, position=loop.position) for array in private_arrays.values()]
    return loop.replace_blocks([[*declarations, *ir.rename_arrays(loop.body, private_arrays)]])
