"""The schedule IR: the statements that say which work-item runs what.

The structure of a schedule is decided at compile time. Its numbers, such as lane counts, are
symbols that the runtime binds when it knows the sizes and the device.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    PRODUCTS,
    TRUE,
    Array,
    Expr,
    apply_operator,
    intern_expression,
    walk_subexpressions,
)
from stanopencl.ir.reduction_operators import ReductionOperator
from stanopencl.runtime.abi import Binding, Variant


class Level(enum.Enum):
    GRID = "grid"
    WORK_GROUP = "work-group"
    SUB_GROUP = "sub-group"  # the lanes that share an iteration of the grid loop
    SIMD = "simd"
    SERIAL = "serial"


@dataclass(frozen=True)
class BoundName:
    """The leaf of a symbol that the runtime binds for one kernel, lane loop or private array."""

    owner: str | Array
    binding: Binding

    def __str__(self) -> str:
        owner = self.owner if isinstance(self.owner, str) else self.owner.name
        return f"{owner}.{self.binding.name.lower()}"


def make_symbol(name: str | BoundName, *arguments: Expr) -> Expr:
    """Return a C variable or macro, which is function-like if it has `arguments`."""
    return intern_expression("symbol", arguments, "int", name)


def make_slot_count(extent: Expr, lane_count: Expr) -> Expr:
    """Return the number of iterations, or of elements, that each of `lane_count` lanes takes."""
    return make_symbol("SLOT_COUNT", extent, lane_count)


def make_lane_index(lane_count: Expr) -> Expr:
    """Return a work-item's number among the `lane_count` lanes that share a loop."""
    return make_symbol("LANE_INDEX", lane_count)


def make_accumulator_count(extent: Expr) -> Expr:
    """Return the number of independent accumulators that a lane keeps for a sum of this length."""
    return make_symbol("ACCUMULATOR_COUNT", extent)


WORK_ITEM, LANE, LOCAL_ID, GROUP_ID, GROUP_SIZE = map(
    make_symbol, ("work_item", "lane", "get_local_id(0)", "group", "GROUP_SIZE")
)


@dataclass(frozen=True)
class Unroll:
    trip_count: Expr
    body_count: Expr  # the innermost bodies that full unrolling would produce


@dataclass(frozen=True, eq=False)
class Loop(ir.For):
    level: Level = Level.SERIAL
    unroll: Unroll | None = None

    def replace_operands(self, operands: Sequence[Expr]) -> ir.Statement:
        return replace(self, extent=operands[0])

    def replace_blocks(self, blocks: Sequence[ir.Block]) -> ir.Statement:
        return replace(self, body=blocks[0])


class ElementLoop(Loop):
    """A loop over one axis of the elements of a private array that a work-item holds."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GridLoop(Loop):
    """The outermost loop of a kernel. At `Level.SIMD`, a work-item takes a vector of iterations."""

    level: Level = Level.GRID
    # All work-items of a work-group make the same trips, so `index` may reach or pass `extent`.
    is_padded: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class LaneLoop(Loop):
    """A loop whose iterations are dealt cyclically to `lane_count` lanes."""

    level: Level = Level.SUB_GROUP
    lane_count: Expr
    slot: Expr  # an index that counts the lane's own iterations
    accumulator: Expr  # an index that selects one of the lane's accumulators
    splits_sums: bool  # whether `accumulator` may be other than 0
    max_slot_count: Expr | None = None  # a static bound on `slot`, if `extent` is not static


class ChainLoop(Loop):
    """A loop over the chains of a batch. Its body sees the variables of the chain `index`."""


def get_factors(x: Expr, operators: tuple[str, ...] = PRODUCTS) -> tuple[Expr, Expr] | None:
    """Return two factors of `x` if it is a real product by one of `operators`, or its negative."""
    if x.op == "minus" and (factors := get_factors(x.args[0], operators)):
        return -factors[0], factors[1]
    return (x.args[0], x.args[1]) if x.op in operators and x.kind == "real" else None


class FusedAccumulate(ir.Accumulate):
    """Adds a product with a single rounding."""


@dataclass(frozen=True, eq=False)
class DeclareAccumulators(ir.Declare):
    """Declares a lane's zeroed accumulators for one sum."""


@dataclass(frozen=True, eq=False)
class Reduce(ir.Statement):
    """Declares the scalar `result` as the reduction of `source[indices]` across `level`.

    An axis of `source` that `indices` omits is reduced too. A work-item counts only if `predicate`
    holds, but every work-item of the level must reach the statement.

    SUB_GROUP: over `lane_count` lanes, each of which receives the result.
    WORK_GROUP: separately for each of `lane_count` lanes; the group's first lanes receive it.
    SIMD: over the elements of a vector.
    """

    result: Array
    operator: ReductionOperator
    level: Level
    source: Array
    indices: tuple[Expr, ...] = ()
    lane_count: Expr = ONE
    predicate: Expr = TRUE

    def _get_direct_effects(self) -> ir.Effects:
        return ir.Effects(reads=frozenset((self.source,)), assigns=frozenset((self.result,)))


@dataclass(frozen=True)
class ScanAccumulator:
    update: ir.Write
    operator: ReductionOperator
    term: Expr


@dataclass(frozen=True, eq=False)
class Scan(ir.Statement):
    """A loop whose only loop-carried dependences are `accumulators`, to be run at `level`."""

    loop: ir.For
    accumulators: tuple[ScanAccumulator, ...]
    level: Level

    @property
    def blocks(self) -> tuple[ir.Block, ...]:
        return ([self.loop],)


@dataclass(frozen=True, eq=False)
class HostLoop:
    """A serial loop whose steps the runtime launches `trip_count` times. They advance `counter`."""

    counter: Array
    trip_count: Expr
    source: ir.For  # the loop that it replaces


@dataclass(frozen=True, eq=False)
class HostLoopBoundary(ir.Statement):
    """Starts or ends the outermost statements of `loop`. No statement may move across it.

    Its effects stand for those of the loop's other iterations.
    """

    loop: HostLoop
    is_start: bool

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.loop.trip_count,)

    def _get_direct_effects(self) -> ir.Effects:
        effects, status = self.loop.source.effects, frozenset((ir.STATUS,))
        written = effects.writes - status | {self.loop.counter}
        return ir.Effects(effects.reads | written, written, effects.writes & status)


@dataclass(frozen=True, eq=False)
class Barrier(ir.Statement):
    """Orders the global memory accesses of the lanes that share an iteration."""


@dataclass(frozen=True, eq=False)
class Evaluate(ir.Statement):
    """Evaluates `value` here, for the statements that follow to reuse."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Prefetch(ir.Statement):
    """Prefetches the element or row of `array` for the work-item's next grid iteration."""

    array: Array


@dataclass(frozen=True, eq=False)
class TransposeRows(ir.Statement):
    """Loads the row `matrix[row]` of each SIMD lane, as one vector for each column."""

    matrix: Array
    row: Expr

    @property
    def capacity(self) -> Expr:
        return apply_operator("int_max", 1, self.matrix.shape[1])


@dataclass(frozen=True, eq=False)
class _Branch(ir.If):
    def replace_operands(self, operands: Sequence[Expr]) -> ir.Statement:
        return replace(self, condition=operands[0])

    def replace_blocks(self, blocks: Sequence[ir.Block]) -> ir.Statement:
        return replace(self, then=blocks[0], otherwise=blocks[1])


class MaskedStore(_Branch):
    """One write whose operands every lane may evaluate, though only some lanes store."""


class MaskedIf(_Branch):
    """A branch whose condition varies between SIMD lanes. Both sides run, each under its mask."""


class MaskedLoop(Loop):
    """A loop whose extent varies between SIMD lanes. Each trip runs under a mask."""


@dataclass(frozen=True)
class LaneLayout:
    """A private array of which each lane holds every `lane_count`-th element along `axis`."""

    axis: int
    lane_count: Expr


@dataclass(frozen=True)
class LaneMapping:
    """The loops of a kernel's `loop` that lanes share."""

    loops: tuple[ir.For, ...] = ()
    # For each private or partial array that is distributed: the loops' extent, and the axis.
    distributed: Mapping[Array, tuple[Expr, int]] = field(default_factory=dict)
    needs_barriers: bool = False  # one lane may access an element that another has written


@dataclass(frozen=True, eq=False)
class Step(ir.Statement):
    """A unit that the runtime orders and launches."""

    name: str

    @cached_property
    def arrays(self) -> list[Array]:
        """The global arrays that it accesses, in a deterministic order."""
        statements = list(ir.walk_statements([self]))
        operands = walk_subexpressions(*(x for s in statements for x in s.operands))
        arrays = [x.leaf for x in operands if x.op == "load"]
        for s in statements:
            if isinstance(s, ir.Write):
                arrays.append(s.array)
            elif isinstance(s, ir.DenseCall):
                arrays += (matrix.array for matrix in (*s.outputs, *s.inputs))
        return [array for array in dict.fromkeys(arrays) if array in self.effects.accesses]

    @property
    def positions(self) -> list[Position]:
        """One position for each source line that the step runs."""
        lines = {(p.file, p.line): p for s in ir.walk_statements([self]) if (p := s.position)}
        return [lines[line] for line in sorted(lines)]


@dataclass(frozen=True, eq=False)
class DenseStep(Step):
    call: ir.DenseCall

    @property
    def blocks(self) -> tuple[ir.Block, ...]:
        return ([self.call],)


@dataclass(frozen=True, eq=False)
class Kernel(Step):
    """A race-free loop, with the code for each way that a launch may run it."""

    loop: ir.For
    hints: Mapping[str, int]
    condition: Expr = TRUE  # static; it selects one of the versions of a loop
    version_of: str | None = None  # the name of the kernel that this one is an alternative to
    lanes: LaneMapping = LaneMapping()
    # The arrays of which each work-item has its own, and the one that accumulates each partial.
    privates: Mapping[Array, LaneLayout | None] = field(default_factory=dict)
    partials: Mapping[Array, Array] = field(default_factory=dict)
    variants: Mapping[Variant, ir.Block] = field(default_factory=dict)

    @property
    def blocks(self) -> tuple[ir.Block, ...]:
        return ([self.loop],)

    @property
    def is_parallel(self) -> bool:
        return self.loop.extent is not ONE or bool(self.lanes.loops)

    @property
    def lane_counts(self) -> dict[Expr, Expr]:
        """For the extent of each lane loop, the symbol for the number of lanes that share it."""
        extents = dict.fromkeys(loop.extent for loop in self.lanes.loops)
        return {
            extent: make_symbol(BoundName(f"{self.name}_loop{number}", Binding.LANE_COUNT))
            for number, extent in enumerate(extents, 1)
        }

    def get_symbol(self, binding: Binding) -> Expr:
        return make_symbol(BoundName(self.name, binding))

    def is_varying(self, x: Expr) -> bool:
        """Return whether `x` may differ between iterations of the grid loop."""
        return self.loop.index in x.indices or not x.reads.isdisjoint(self.privates)

    def replace_variant(self, variant: Variant, body: ir.Block) -> Kernel:
        return replace(self, variants={**self.variants, variant: body})
