"""Loop dependence analysis.

Each access gets a set of disjointness proofs, each of which shows that different iterations access
different elements. Accesses with a common proof can alias only within one iteration. An index
clamped by `safe` is analyzed without the clamp: when the clamp takes effect, either a check has
failed or the value is unused.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal
from weakref import WeakKeyDictionary

from stanopencl.analysis.ranges import is_nonnegative
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ZERO,
    Array,
    Expr,
    get_linear_terms,
    make_constant,
    make_rewriter,
    walk_subexpressions,
)


@dataclass(frozen=True)
class DisjointnessProof:
    """A subscript pattern under which different iterations access different elements.

    `i` is the loop index; `step`, `offset` and `other_index` are loop-invariant. By `kind`:

    - affine: the subscript on `axis` is step * i + offset.
    - blocked: it is step * i + offset + a multiple of an inner index that is less than step.
    - delinearized: it is i % step, and the subscript on axis number `offset` is i / step.
    - nested: it is i % step, and the one of `inner_proofs` holds with i / step in place of i.
    - selected: `inner_proofs` hold if the static condition `step` is true, and if it is false.
    - minimum, maximum: the smaller or larger of the subscripts on `axis` and the next axis is
      step * i + offset, as when a loop fills both triangles of a symmetric matrix.
    - cross: one of those two subscripts is step * i + offset and the other is `other_index`, as in
      the inner loop of such a fill.
    """

    kind: Literal[
        "affine", "blocked", "delinearized", "nested", "selected", "minimum", "maximum", "cross"
    ]
    axis: int
    step: Expr
    offset: Expr
    other_index: Expr = ZERO
    inner_proofs: tuple["DisjointnessProof", ...] = ()

    @property
    def reads(self) -> frozenset[Array]:
        reads = self.step.reads | self.offset.reads | self.other_index.reads
        return reads.union(*(proof.reads for proof in self.inner_proofs))


Proofs = frozenset[DisjointnessProof]


def strip_clamp(x: Expr) -> Expr:
    """Return the index `x` without its `safe` clamp, if it has one."""
    return x.args[0] if x.op == "safe" else x


class AccessSummary:
    """The array accesses of one loop."""

    def __init__(self, loop: ir.For) -> None:
        self.index = loop.index
        self.effects = loop.effects
        self.variant_arrays = set(loop.effects.writes)
        self.inner_extents: dict[Expr, Expr | None] = {}
        self.subscripts: dict[Array, dict[tuple[Expr, ...], None]] = {}
        operands: list[Expr] = []
        for s in ir.walk_statements(loop.body):
            operands += s.operands
            if isinstance(s, ir.Declare):
                self.variant_arrays.add(s.array)
            elif isinstance(s, ir.Write):
                self.subscripts.setdefault(s.array, {})[s.indices] = None
            elif isinstance(s, ir.For | ir.While):
                self.inner_extents[s.index] = s.extent if isinstance(s, ir.For) else None
        for x in walk_subexpressions(*operands, within=lambda x: bool(x.reads)):
            if x.op == "load":
                self.subscripts.setdefault(x.leaf, {})[x.args] = None
        self._extents = {loop.index: loop.extent, **self.inner_extents}
        self._common_proofs: dict[Array, Proofs] = {}

    def is_invariant(self, x: Expr) -> bool:
        return (
            self.index not in x.indices
            and x.indices.isdisjoint(self.inner_extents)
            and x.reads.isdisjoint(self.variant_arrays)
        )

    def prove_disjoint(self, indices: tuple[Expr, ...]) -> Proofs:
        """Return the disjointness proofs for an access with the subscripts `indices`."""
        indices = tuple(map(strip_clamp, indices))
        selects = (x for x in indices if x.op == "select" and x.args[0].is_static and x.indices)
        if not (first := next(selects, None)):
            return frozenset(self._generate_proofs(indices))
        condition = first.args[0]
        cases = (
            tuple(x.args[n] if x.op == "select" and x.args[0] is condition else x for x in indices)
            for n in (1, 2)
        )
        pairs = product(*map(self.prove_disjoint, cases))
        return frozenset(DisjointnessProof("selected", 0, condition, ZERO, ZERO, p) for p in pairs)

    def _generate_proofs(self, indices: tuple[Expr, ...]) -> Iterator[DisjointnessProof]:
        for axis, x in enumerate(indices):
            if self.index not in x.indices:
                continue
            variant_terms = {
                t: c for t, c in get_linear_terms(x).items() if not self.is_invariant(t)
            }
            offset = x - sum((t * c for t, c in variant_terms.items()), ZERO)
            if list(variant_terms) == [self.index]:
                step = make_constant(variant_terms[self.index])
                yield DisjointnessProof("affine", axis, step, offset)
                for other in (n for n in (axis - 1, axis + 1) if 0 <= n < len(indices)):
                    if self.is_invariant(indices[other]):
                        yield DisjointnessProof(
                            "cross", min(axis, other), step, offset, indices[other]
                        )
                    for kind, difference in (
                        ("minimum", indices[other] - x),
                        ("maximum", x - indices[other]),
                    ):
                        if self._is_coupled(indices[other]) and is_nonnegative(
                            difference, self._extents, {}
                        ):
                            yield DisjointnessProof(kind, min(axis, other), step, offset)  # type: ignore[arg-type]
            for inner, extent in self.inner_extents.items() if len(variant_terms) == 2 else ():
                stride = variant_terms.get(inner, 0)
                if not (extent and self.is_invariant(extent)):
                    continue
                if x - offset - (self.index * extent + inner) * stride is ZERO:
                    yield DisjointnessProof("blocked", axis, extent * stride, offset)
            if x.op == "remainder" and x.args[0] is self.index and self.is_invariant(x.args[1]):
                for other, y in enumerate(indices):
                    if y is self.index // x.args[1]:
                        yield DisjointnessProof(
                            "delinearized", axis, x.args[1], make_constant(other)
                        )
                for proof in self._prove_for_quotient(indices, x.args[1]):
                    yield DisjointnessProof("nested", axis, x.args[1], ZERO, inner_proofs=(proof,))

    def _prove_for_quotient(
        self, indices: tuple[Expr, ...], divisor: Expr
    ) -> Iterator[DisjointnessProof]:
        """Yield the affine and blocked proofs of the subscripts that use only `index / divisor`."""
        quotient = self.index // divisor

        def substitute_index(x: Expr) -> Expr:
            if self.index in make_rewriter(lambda y: ZERO if y is quotient else y)(x).indices:
                return ZERO
            return make_rewriter(lambda y: self.index if y is quotient else y)(x)

        proofs = self._generate_proofs(tuple(map(substitute_index, indices)))
        return (proof for proof in proofs if proof.kind in ("affine", "blocked"))

    def _is_coupled(self, x: Expr) -> bool:
        """Return whether `x` uses the loop index, or an inner index whose extent uses an index."""
        return any(
            i is self.index or (n := self.inner_extents.get(i)) and n.indices for i in x.indices
        )

    def get_common_proofs(self, array: Array) -> Proofs:
        """Return the proofs that hold for every access to `array`."""
        if array not in self._common_proofs:
            proof_sets = [
                self.prove_disjoint(indices) for indices in self.subscripts.get(array, ())
            ]
            self._common_proofs[array] = (
                frozenset.intersection(*proof_sets) if proof_sets else frozenset()
            )
        return self._common_proofs[array]

    def is_only_accumulated(self, array: Array) -> bool:
        return array not in self.effects.reads and array not in self.effects.assigns

    def carries_dependence(self, array: Array) -> bool:
        """Return whether the written `array` may have a loop-carried dependence."""
        return not (
            array is ir.STATUS or self.is_only_accumulated(array) or self.get_common_proofs(array)
        )

    @property
    def is_parallel(self) -> bool:
        """Whether the iterations may run in any order."""
        return not any(map(self.carries_dependence, self.effects.writes))


_SUMMARY_CACHE: WeakKeyDictionary[ir.For, AccessSummary] = WeakKeyDictionary()


def summarize_accesses(loop: ir.For) -> AccessSummary:
    """Return the cached access summary of `loop`."""
    if loop not in _SUMMARY_CACHE:
        _SUMMARY_CACHE[loop] = AccessSummary(loop)
    return _SUMMARY_CACHE[loop]


def _strip_size_guard(extent: Expr, array: Array) -> Expr:
    """Return the value that `extent` has unless `array` is empty."""
    is_implied = extent.op == "select" and any(
        extent.args[0] is (n > 0) for n in (*array.shape, extent.args[1])
    )
    return extent.args[1] if is_implied else extent


def overwrites_array(block: ir.Block, array: Array, loops: tuple[ir.For, ...] = ()) -> bool:
    """Return whether `block` assigns every element of `array` before it can read any.

    `loops` holds the enclosing loops that the recursion has entered.
    """
    first = next((s for s in block if array in s.effects.accesses), None)
    if isinstance(first, ir.Assign) and array not in first.effects.reads:
        reversals = {loop.extent - 1 - loop.index: loop.index for loop in loops}
        indices = [reversals.get(x, x) for x in map(strip_clamp, first.indices)]
        extents = {loop.index: loop.extent for loop in loops}
        covers = all(
            i in extents and _strip_size_guard(extents[i], array) is _strip_size_guard(n, array)
            for i, n in zip(indices, array.shape, strict=True)
        )
        return covers and len(set(indices)) == len(indices) == len(loops)
    if isinstance(first, ir.DenseCall):
        return array not in first.effects.reads
    if isinstance(first, ir.For) and array not in first.extent.reads:
        proofs = array.shape and summarize_accesses(first).get_common_proofs(array)
        return bool(proofs) and overwrites_array(first.body, array, (*loops, first))
    if isinstance(first, ir.If) and array not in first.condition.reads:
        return all(overwrites_array(branch, array, loops) for branch in first.blocks)
    return False
