"""One entry point of a model, as the passes transform it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.schedule import HostLoop, HostLoopBoundary, Step
from stanopencl.runtime.description import RowShard, SegmentIndex

Part = Literal["setup", "call"]
PARTS: tuple[Part, ...] = ("setup", "call")


@dataclass(frozen=True)
class RowGroups:
    """Data that the host derives: the distinct rows among the first `extent` of `columns`."""

    first_rows: Array
    counts: Array
    extent: Expr
    columns: tuple[tuple[Array, int], ...]  # each with the axis along which its rows lie


@dataclass(frozen=True)
class Program:
    """`setup` runs once, at load, and fills the tables that `call` reads in every evaluation."""

    name: str
    call: ir.Block
    results: tuple[Array, ...]
    names: NameGenerator = field(default_factory=NameGenerator)
    hints: Mapping[str, int] = field(default_factory=dict)
    setup: ir.Block = ()
    # The result array for the adjoint of each array of the point, if it is to be differentiated.
    gradient: Mapping[Array, Array] | None = None
    row_shards: tuple[RowShard, ...] | None = None  # None unless its rows are to be sharded
    tape_capacities: frozenset[Expr] = frozenset()
    segment_indices: tuple[SegmentIndex[Array, Expr], ...] = ()
    # The tables whose rows the host puts in a segment index's order, each with that index's keys.
    sorted_tables: Mapping[Array, Array] = field(default_factory=dict)
    row_groups: tuple[RowGroups, ...] = ()
    # For the index of a loop whose extent is not static, its typical extent.
    trip_estimates: Mapping[Expr, Expr] = field(default_factory=dict)
    row_major_arrays: frozenset[Array] = frozenset()  # lanes run along their last axis

    def get_block(self, part: Part) -> ir.Block:
        return self.setup if part == "setup" else self.call

    def get_steps(self, part: Part) -> list[Step]:
        return [s for s in self.get_block(part) if isinstance(s, Step)]

    def find_host_loops(self) -> dict[Step, tuple[HostLoop, ...]]:
        """Return the host loops that enclose each step, outermost first."""
        enclosing: dict[Step, tuple[HostLoop, ...]] = {}
        loops: tuple[HostLoop, ...] = ()
        for s in (*self.setup, *self.call):
            if isinstance(s, HostLoopBoundary):
                loops = (*loops, s.loop) if s.is_start else loops[:-1]
            elif isinstance(s, Step):
                enclosing[s] = loops
        return enclosing

    @property
    def global_arrays(self) -> list[Array]:
        """The arrays that its steps access."""
        steps = (step for part in PARTS for step in self.get_steps(part))
        return list(dict.fromkeys(array for step in steps for array in step.arrays))

    def replace_block(self, part: Part, block: ir.Block) -> "Program":
        return replace(self, setup=block) if part == "setup" else replace(self, call=block)

    def get_live_arrays(self, part: Part) -> tuple[Array, ...]:
        """Return the arrays that are read after `part` has run."""
        if part == "call":
            return self.results
        tables = (a for s in self.call for a in s.effects.reads if a.storage == "table")
        return (*tables, *(index.keys for index in self.segment_indices))
