"""Reverse-mode differentiation of the target with respect to the point.

The adjoint of a block recomputes the block's local variables and then visits its statements in
reverse order. Target increments and checks move to the reverse sweep, so a loop with no other
result is needed only there, and a likelihood and its gradient take one pass. The transformation is
deliberately naive; simplification and fusion remove the redundancy.

Precondition: the block has no `Opaque` statement, only accumulates into the target, and has
`DenseCall` statements only at the top level.
Postcondition: the block computes the target and the gradient. It may still contain unused tapes and
the `constant` and `with_derivative` markers.
"""

from collections.abc import Mapping
from dataclasses import replace

from stanopencl.analysis import flow
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, make_constant, make_index, make_substitution
from stanopencl.ir.names import NameGenerator
from stanopencl.passes.autodiff.chain_rule import propagate_adjoint
from stanopencl.passes.autodiff.product_rule import differentiate_product
from stanopencl.passes.autodiff.tape import TapeRecorder

_ZERO = make_constant(0.0)


def differentiate_target(
    block: ir.Block, gradient: Mapping[Array, Array], names: NameGenerator
) -> ir.Block:
    """Differentiate `block`. `gradient` maps each point array to the array for its gradient."""
    recorder = TapeRecorder(names, flow.find_active_arrays(block))
    recorded = recorder.record_block(block)
    sweep = _SweepBuilder(recorded, gradient, recorder)
    declarations = [ir.Declare(array, _ZERO) for array in gradient.values()]
    # A loop that only runs checks gains nothing from moving to the reverse sweep.
    check_only = {s for s in recorded if s.blocks and s.effects.writes == {ir.STATUS}}
    # Nor do the checks of a loop that feeds a dense call, since its adjoint is often only a copy.
    operands = {a for s in recorded if isinstance(s, ir.DenseCall) for a in s.effects.reads}
    operands = flow.find_needed_arrays(recorded, operands) - {ir.STATUS} if operands else operands
    forward_sweep: list[ir.Statement] = []
    reversed_statements: list[ir.Statement] = []
    for s in recorded:
        if s in check_only:
            forward_sweep.append(s)
        elif s.blocks and not (operands.isdisjoint(s.effects.writes) or sweep.keeps_forward_checks):
            forward_sweep += _remove_accumulations(s, ir.TARGET)
            reversed_statements += _remove_accumulations(s, ir.STATUS)
        else:
            forward_sweep += sweep.recompute_block([s], None)
            reversed_statements.append(s)
    return [*declarations, *forward_sweep, *sweep.reverse_block(reversed_statements)]


def _remove_accumulations(nest: ir.Statement, array: Array) -> ir.Block:
    leaves = (s for s in ir.walk_statements([nest]) if not s.blocks)
    return ir.replace_statements([nest], {s: () for s in leaves if array in s.effects.accumulates})


class _SweepBuilder:
    """Builds the forward and reverse sweeps of a block whose loads have been taped."""

    def __init__(
        self, block: ir.Block, gradient: Mapping[Array, Array], recorder: TapeRecorder
    ) -> None:
        self.trip_counts, self.global_tapes = recorder.trip_counts, recorder.global_tapes
        self.adjoints = {
            array: gradient.get(array) or array.derive_array("adj")
            for array in flow.find_active_arrays(block) - {ir.TARGET}
        }
        self.passive_loops = recorder.passive_loops
        # The termination of a `While` may depend on the checks before it.
        self.keeps_forward_checks = any(
            isinstance(s, ir.While) and (s.timeout or s.index in self.trip_counts)
            for s in ir.walk_statements(block)
        )
        self.sinks = {
            ir.TARGET,
            *self.adjoints,
            *(() if self.keeps_forward_checks else (ir.STATUS,)),
        }
        self.overwritten_arrays = _find_overwritten_arrays(block)

    def recompute_block(
        self, block: ir.Block, local_arrays: set[Array] | None, is_nested: bool = False
    ) -> ir.Block:
        """Return `block` reduced to the writes to `local_arrays` and the checks that cannot move.

        If `local_arrays` is None, keep the writes to every array except the target. The checks of
        a passive loop run where its own block is recomputed, and not where that block `is_nested`.
        """
        out = []
        for s in block:
            if isinstance(s, ir.Check):
                is_kept = self.keeps_forward_checks or (
                    local_arrays is None and self._reads_global_tape(s)
                )
            elif isinstance(s, ir.Write):
                is_kept = s.array is not ir.TARGET and (
                    local_arrays is None or s.array in local_arrays
                )
            elif self._is_passive_loop(s) and not is_nested:
                is_kept = True
            else:
                is_kept, s = (
                    True,
                    ir.map_blocks(s, lambda inner: self.recompute_block(inner, local_arrays, True)),
                )
            if is_kept:
                out.append(s)
        return out

    def reverse_block(self, block: ir.Block) -> ir.Block:
        """Return the adjoint declarations of `block`, then its adjoint statements in reverse."""
        out: list[ir.Statement] = [
            ir.Declare(self.adjoints[s.array], _ZERO)
            for s in block
            if isinstance(s, ir.Declare) and s.array in self.adjoints
        ]
        for s in reversed(block):
            if not (self.sinks.isdisjoint(s.effects.writes) or self._is_passive_loop(s)):
                out += self._reverse_statement(s)
        return out

    def _is_passive_loop(self, s: ir.Statement) -> bool:
        return isinstance(s, ir.While) and s.index in self.passive_loops

    def _reads_global_tape(self, check: ir.Check) -> bool:
        return not self.global_tapes.isdisjoint(check.effects.reads)

    def _recompute_and_reverse(self, block: ir.Block) -> ir.Block:
        local_arrays = ir.get_declared_arrays(block)
        fresh = {array: replace(array) for array in local_arrays}
        # Nested reverse sweeps have already renamed their local arrays.
        return ir.rename_arrays(
            [*self.recompute_block(block, set(local_arrays)), *self.reverse_block(block)], fresh
        )

    def _reverse_statement(self, s: ir.Statement) -> ir.Block:
        if isinstance(s, ir.Check):
            return [] if self._reads_global_tape(s) and not self.keeps_forward_checks else [s]
        if isinstance(s, ir.Write):
            return self._reverse_write(s)
        if isinstance(s, ir.DenseCall):
            return differentiate_product(s, self.adjoints)
        if isinstance(s, ir.If):
            return [s.replace_blocks([self._recompute_and_reverse(branch) for branch in s.blocks])]
        if isinstance(s, ir.For | ir.While):
            extent = s.extent if isinstance(s, ir.For) else self.trip_counts[s.index][()]
            index = make_index(s.index.leaf)
            is_parallel = isinstance(s, ir.For) and summarize_accesses(s).is_parallel
            substitute_index = make_substitution(
                {s.index: index if is_parallel else extent - 1 - index}
            )
            body = ir.map_expressions(self._recompute_and_reverse(s.body), substitute_index)
            return [ir.For(index, extent, body, position=s.position)]
        return []

    def _reverse_write(self, s: ir.Write) -> ir.Block:
        if s.array is ir.TARGET:
            return [s, *propagate_adjoint(s.value, make_constant(1.0), self.adjoints, s.position)]
        adjoint = self.adjoints[s.array]
        seed = Array("adjoint", "real")
        out = [ir.Declare(seed), ir.Assign(seed, (), adjoint[s.indices], position=s.position)]
        if isinstance(s, ir.Assign) and s.array in self.overwritten_arrays:
            out.append(ir.Assign(adjoint, s.indices, _ZERO, position=s.position))
        return [*out, *propagate_adjoint(s.value, seed[()], self.adjoints, s.position)]


def _find_overwritten_arrays(block: ir.Block) -> set[Array]:
    """Return the arrays in which an assignment in `block` may overwrite an earlier write."""
    written: set[Array] = set()
    overwritten: set[Array] = set()
    for s in ir.walk_statements(block):
        if isinstance(s, ir.Write):
            if isinstance(s, ir.Assign) and s.array in written:
                overwritten.add(s.array)
            written.add(s.array)
        elif isinstance(s, ir.While):
            overwritten |= s.effects.assigns
        elif isinstance(s, ir.For):
            overwritten.update(
                a for a in s.effects.assigns if not summarize_accesses(s).get_common_proofs(a)
            )
    return overwritten
