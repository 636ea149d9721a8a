"""Analyzes a loop that writes one slice of an array in each iteration, and reads earlier ones."""

from dataclasses import dataclass

from stanopencl.analysis.dependence import DisjointnessProof, strip_clamp, summarize_accesses
from stanopencl.analysis.ranges import is_nonnegative
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr


@dataclass(frozen=True)
class Lags:
    proof: DisjointnessProof  # of the writes; it is affine, with a step of 1 or -1
    # For the subscripts of each access, the iterations since its slice was written.
    by_subscripts: dict[tuple[Expr, ...], Expr]


def find_lags(loop: ir.For, array: Array) -> Lags | None:
    summary = summarize_accesses(loop)
    writes = (s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Write))
    proofs = frozenset.intersection(
        *(summary.prove_disjoint(s.indices) for s in writes if s.array is array)
    )
    unit_steps = (p for p in proofs if p.kind == "affine" and abs(p.step.leaf) == 1)
    if not (proof := min(unit_steps, key=lambda p: p.axis, default=None)):
        return None
    written, subscripts = proof.step * loop.index + proof.offset, summary.subscripts[array]
    lags = {at: (written - strip_clamp(at[proof.axis])) * proof.step for at in subscripts}
    return Lags(proof, lags)


def find_final_loads(loop: ir.For, array: Array) -> set[Expr]:
    """Return the loads of `array`, which `loop` writes, that no later write of `loop` affects."""
    lags = find_lags(loop, array)
    extents = {loop.index: loop.extent, **summarize_accesses(loop).inner_extents}
    return {
        array[at]
        for at, lag in (lags.by_subscripts.items() if lags else ())
        if not lag.reads and is_nonnegative(lag - 1, extents, {})
    }
