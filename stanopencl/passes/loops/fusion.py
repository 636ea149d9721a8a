"""Loop fusion and array contraction.

Two loops with the same extent are fused if each array with a dependence between them has a common
disjointness proof in both. A declaration then sinks into the only statement that uses it, and an
array indexed by the loop index loses that axis, so `mu[n]` becomes a scalar.

Precondition: none.
Postcondition: every dependence is preserved, and a loop fused from parallel loops is parallel.
"""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakSet

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, Array, Expr, make_substitution
from stanopencl.ir.schedule import HostLoopBoundary

_LegalityTest = Callable[[ir.For, ir.For], bool]
# Fusing across a dense call would extend the live ranges of large matrices.
_BARRIERS = (ir.DenseCall, HostLoopBoundary)
_FIXED_POINTS: WeakSet[ir.Statement] = WeakSet()  # those whose blocks fusion left unchanged


def fuse_loops(block: ir.Block) -> ir.Block:
    """Fuse loops and contract arrays at every depth of `block`."""
    if not any(s.blocks for s in block):
        return list(block)
    return list(map(_fuse_nested_loops, _contract_arrays(_fuse_block(block, _can_fuse))))


def _fuse_nested_loops(s: ir.Statement) -> ir.Statement:
    if not s.blocks or s in _FIXED_POINTS:
        return s
    fused = ir.map_blocks(s, fuse_loops)
    if fused is s:
        _FIXED_POINTS.add(s)
    return fused


def fuse_race_free_loops(block: ir.Block) -> ir.Block:
    """Fuse the race-free top-level loops of `block` where the fused loop is also race-free."""
    return _fuse_block(block, _can_fuse_race_free)


def _fuse_block(block: ir.Block, is_legal: _LegalityTest) -> ir.Block:
    out: list[ir.Statement] = []
    extents: set[Expr] = set()
    for s in block:
        out.append(s)
        if isinstance(s, ir.For):
            index = len(out) - 1 if s.extent in extents else None
            extents.add(s.extent)
            while index is not None:
                index = _fuse_with_earlier_loop(out, index, is_legal)
    return out


class _EffectsUnion:
    """A mutable union of effects, which avoids copying the sets for each added statement."""

    def __init__(self) -> None:
        self.reads: set[Array] = set()
        self.assigns: set[Array] = set()
        self.accumulates: set[Array] = set()

    def add_effects(self, effects: ir.Effects) -> None:
        self.reads |= effects.reads
        self.assigns |= effects.assigns
        self.accumulates |= effects.accumulates

    def conflicts_with(self, other: ir.Effects) -> bool:
        return not (
            self.assigns.isdisjoint(other.accesses)
            and self.reads.isdisjoint(other.writes)
            and self.accumulates.isdisjoint(other.reads)
            and self.accumulates.isdisjoint(other.assigns)
        )


def _fuse_with_earlier_loop(
    out: list[ir.Statement], end: int, is_legal: _LegalityTest
) -> int | None:
    """Fuse the loop `out[end]` with the nearest earlier loop for which that is legal.

    Modify `out` in place. Return the index of the fused loop, or None if there is no such loop.
    """
    second = out[end]
    assert isinstance(second, ir.For)
    if second.extent is not ONE and not summarize_accesses(second).is_parallel:
        return None
    predecessors: dict[ir.Statement, None] = {}  # intervening statements that `second` depends on
    predecessor_effects, accessed = _EffectsUnion(), set(second.effects.accesses)
    window = range(max(end - cost_model.MAX_FUSION_DISTANCE + 1, 0), end)
    candidates = {
        index
        for index in window
        if isinstance(first := out[index], ir.For)
        and first.extent is second.extent
        and first.statement_count + second.statement_count <= cost_model.MAX_FUSED_STATEMENTS
    }
    for index in reversed(range(min(candidates, default=end), end)):
        first = out[index]
        if isinstance(first, _BARRIERS):
            break
        if index not in candidates and accessed.isdisjoint(first.effects.accesses):
            continue
        is_predecessor = predecessor_effects.conflicts_with(first.effects)
        if (
            isinstance(first, ir.For)
            and index in candidates
            and not is_predecessor
            and is_legal(first, second)
        ):
            body = ir.map_expressions(second.body, make_substitution({second.index: first.index}))
            fused = first.replace_blocks([[*first.body, *body]])
            successors = [s for s in out[index + 1 : end] if s not in predecessors]
            out[index : end + 1] = [*reversed(predecessors), fused, *successors]
            return index + len(predecessors)
        if is_predecessor or first.effects.find_conflicts(second.effects):
            predecessors[first] = None
            predecessor_effects.add_effects(first.effects)
            accessed |= first.effects.accesses
    return None


def _can_fuse(first: ir.For, second: ir.For) -> bool:
    if first.extent is ONE:
        return True
    a, b = summarize_accesses(first), summarize_accesses(second)
    variant_arrays = a.variant_arrays | b.variant_arrays
    if not (a.is_parallel and b.is_parallel) or first.extent.reads & variant_arrays:
        return False
    if first.index in b.inner_extents:
        return False
    # Accumulations commute, but fusion must not make conflict-free accumulations conflict.
    disjoint_accumulators = {
        array
        for array in first.effects.accumulates & second.effects.accumulates
        if a.get_common_proofs(array) and b.get_common_proofs(array)
    }
    return all(
        any(
            proof.reads.isdisjoint(variant_arrays)
            for proof in a.get_common_proofs(array) & b.get_common_proofs(array)
        )
        for array in first.effects.find_conflicts(second.effects) | disjoint_accumulators
    )


def _can_fuse_race_free(first: ir.For, second: ir.For) -> bool:
    has_reduction = [
        any(a.storage == "partial" for a in loop.effects.accumulates) for loop in (first, second)
    ]
    return first.extent is not ONE and not all(has_reduction) and _can_fuse(first, second)


def _contract_arrays(block: ir.Block) -> ir.Block:
    """Sink each declaration of `block` that has one user into that statement, where legal."""
    users: dict[Array, list[int]] = {}
    for index, s in enumerate(block):
        if not isinstance(s, ir.Declare):
            for array in s.effects.accesses:
                users.setdefault(array, []).append(index)
    sunk_by_user: dict[int, list[ir.Declare]] = {}
    for s in block:
        if isinstance(s, ir.Declare) and s.array.storage == "local":
            indices = users.get(s.array, ())
            if len(indices) == 1 and _can_sink_declaration(block[indices[0]], s.array):
                sunk_by_user.setdefault(indices[0], []).append(s)
    sunk = {s for declarations in sunk_by_user.values() for s in declarations}
    return [
        _sink_declarations(s, sunk_by_user[index]) if index in sunk_by_user else s
        for index, s in enumerate(block)
        if s not in sunk
    ]


def _find_contractible_axis(loop: ir.For, array: Array) -> int | None:
    axes = [
        proof.axis
        for proof in summarize_accesses(loop).get_common_proofs(array)
        if proof.kind == "affine"
    ]
    return min(axes, default=None)


def _can_sink_declaration(s: ir.Statement, array: Array) -> bool:
    if any(array in x.reads for x in s.operands):
        return False
    if isinstance(s, ir.If):
        return not any(array in t.effects.accesses for t in s.otherwise)
    if not isinstance(s, ir.For):
        return False
    if array.shape.count(s.extent) > 1 and s.extent.op != "const":
        # A row of a square matrix is too large for private memory, and lanes could share it.
        return False
    return s.extent is ONE or (bool(array.shape) and _find_contractible_axis(s, array) is not None)


def _sink_declarations(s: ir.Statement, declarations: list[ir.Declare]) -> ir.Statement:
    if isinstance(s, ir.If):
        return replace(s, then=[*declarations, *s.then])
    assert isinstance(s, ir.For)
    axes = {d.array: _find_contractible_axis(s, d.array) for d in declarations}

    def drop_axis(array: Array, items: tuple) -> tuple:
        return tuple(item for axis, item in enumerate(items) if axis != axes[array])

    contracted = {array: replace(array, shape=drop_axis(array, array.shape)) for array in axes}
    return s.replace_blocks([ir.rename_arrays([*declarations, *s.body], contracted, drop_axis)])
