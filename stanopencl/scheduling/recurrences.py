"""Extracts from a loop the step that computes its state, and finds the step's semiring."""

from collections.abc import Sequence
from dataclasses import dataclass

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.linearity import Domain, separate_offsets
from stanopencl.analysis.normalization import track_normalization
from stanopencl.analysis.regions import Region, count_elements, find_region, localize_regions
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ZERO, Array, Expr, make_index
from stanopencl.passes.loops.builders import clone_block, copy_into_local
from stanopencl.passes.scalar.dead_code_elimination import eliminate_dead_code
from stanopencl.passes.scalar.store_forwarding import forward_stores

# Placeholders in `LinearRecurrence.step`.
HAS_OFFSETS = make_index("has_offsets")
LOG_SCALE = Array("log_scale", "real")


@dataclass(frozen=True)
class LinearRecurrence:
    state: Sequence[Region]
    step: ir.Block  # on the regions' local variables, as `analysis.linearity` rewrites it
    domain: Domain
    is_normalized: bool = False  # then `step` accumulates `LOG_SCALE`

    @property
    def has_offsets(self) -> bool:
        operands = (x for s in ir.walk_statements(self.step) for x in s.operands)
        return any(HAS_OFFSETS in x.indices for x in operands)

    @property
    def state_size(self) -> Expr:
        return sum((count_elements(region.local) for region in self.state), ZERO)


def find_state(loop: ir.For) -> list[Region]:
    """Return the regions that carry a dependence between the iterations of `loop`."""
    summary = summarize_accesses(loop)
    written = (array for array in summary.subscripts if array in loop.effects.writes)
    carried = filter(summary.carries_dependence, written)
    return [find_region(summary, array, is_per_iteration=False) for array in carried]


def extract_step(loop: ir.For, state: Sequence[Region]) -> ir.Block | None:
    """Return the statements of an iteration that compute `state` in its local variables.

    They have no other effect. Return None if they need another carried variable, or a part of an
    array that cannot be copied.
    """
    if any(isinstance(s, ir.While | ir.Reserve) for s in ir.walk_statements(loop.body)):
        return None
    summary = summarize_accesses(loop)
    outputs = (a for a in summary.subscripts if a in loop.effects.writes & loop.effects.reads)
    rows = [
        find_region(summary, array, is_per_iteration=True)
        for array in outputs
        if not summary.carries_dependence(array)
    ]
    rows = [row for row in rows if any(loop.index in x.indices for x in row.fixed.values())]
    checks = (s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Check))
    body = ir.replace_statements(loop.body, dict.fromkeys(checks, ()))
    step: ir.Block = [
        *(s for row in rows for s in copy_into_local(row, loop)),
        *localize_regions(body, [*state, *rows]),
    ]
    results = [region.local for region in state]
    step = eliminate_dead_code(forward_stores(eliminate_dead_code(step, results)), results)
    allowed = {*results, *ir.get_declared_arrays(step)}
    unknown = loop.effects.writes - {row.array for row in rows}
    if any(not s.effects.writes <= allowed or s.effects.reads & unknown for s in step):
        return None
    return clone_block(step)


def find_linear_recurrence(loop: ir.For, state: Sequence[Region]) -> LinearRecurrence | None:
    step = extract_step(loop, state)
    if step is None:
        return None
    variables = [region.local for region in state]
    for domain in Domain:
        if (rewritten := separate_offsets(step, variables, domain, HAS_OFFSETS)) is not None:
            return LinearRecurrence(state, rewritten, domain)
    if normalized := track_normalization(step, variables, LOG_SCALE):
        return LinearRecurrence(state, normalized, Domain.LINEAR, is_normalized=True)
    return None
