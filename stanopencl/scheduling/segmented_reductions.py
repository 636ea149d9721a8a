"""Sums the terms of a scatter-add by element, in an order that the host computes at load.

One loop sums each chunk of a segment, and a second sums the chunks of each element. See
`runtime.description.SegmentIndex` for the tables.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from stanopencl import cost_model
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    TRUE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    is_data_only,
    make_index,
    make_product,
    make_select,
    replace_arguments,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.reduction_operators import SUM
from stanopencl.passes.loops.builders import build_loop_nest, delinearize_index, linearize_indices
from stanopencl.passes.loops.fusion import fuse_loops, fuse_race_free_loops
from stanopencl.runtime.description import SegmentIndex
from stanopencl.scheduling.term_factoring import Factoring, factor_term

Index = SegmentIndex[Array, Expr]
_Loops = Sequence[ir.For | ir.While]


@dataclass(frozen=True)
class Site:
    """An addition within a grid loop."""

    update: ir.Accumulate
    loops: tuple[ir.For | ir.While, ...]  # from the grid loop inward
    condition: Expr  # of the enclosing branches
    term_key: Hashable  # equal for the sites that add one value, or its negative

    @staticmethod
    def get_extents(loops: _Loops) -> tuple[Expr, ...]:
        return tuple(apply_operator("int_max", 0, s.extent) for s in loops if isinstance(s, ir.For))

    @property
    def column_loops(self) -> _Loops:
        """The loops that do not select the segment."""
        return [loop for loop in self.loops if loop not in self.find_key()[1]]

    @cached_property
    def factoring(self) -> Factoring | None:
        """How to recompute the term, or None if it is stored whole."""
        key_loops = self.find_key()[1]
        is_fixed = is_data_only(self.condition) and all(
            loop.index not in self.condition.indices for loop in self.column_loops
        )
        if not is_fixed or tuple(key_loops) != self.loops[: len(key_loops)]:
            return None
        return factor_term(self.update.value, key_loops, self.column_loops)

    def find_key(self) -> tuple[list[int], _Loops]:
        """Return the axes whose subscripts vary with the grid loop, and the loops they use."""
        subscripts, indices = self.update.indices, {self.loops[0].index}
        while True:
            axes = [axis for axis, x in enumerate(subscripts) if not indices.isdisjoint(x.indices)]
            if (closure := indices.union(*(subscripts[a].indices for a in axes))) == indices:
                return axes, [loop for loop in self.loops if loop.index in indices]
            indices = closure


def strip_sign(x: Expr) -> Expr:
    return x.args[0] if x.op == "minus" else x


def build_sum(index: Expr, extent: Expr, term: Expr, write: ir.Write) -> ir.Block:
    """Return `write`, with the sum of `term` over `index` as its value."""
    total = Array("total", write.array.kind)
    return [
        ir.Declare(total, SUM.get_identity(total.kind)),
        ir.For(index, extent, [ir.Accumulate(total, (), term)]),
        replace(write, value=total[()]),
    ]


def _linearize_loops(loops: _Loops) -> Expr:
    return linearize_indices([loop.index for loop in loops[::-1]], Site.get_extents(loops[::-1]))


class SegmentedReducer:
    def __init__(self, names: NameGenerator, hints: Hints, enabled: bool) -> None:
        self._names, self._hints, self._enabled = names, hints, enabled
        self.sorted_tables: dict[Array, Array] = {}  # each with its keys
        self._tables: dict[Hashable, Array] = {}
        self.indices: dict[tuple[Expr, ...], Index] = {}
        self.setup: list[ir.Statement] = []  # fills the keys and the sorted tables
        self.trip_estimates: dict[Expr, Expr] = {}

    def get_index(self, site: Site) -> Index | None:
        """Return the segment index for `site`, or None unless data alone selects its element."""
        s = site.update
        if (
            not self._enabled
            or not any(site.loops[0].index in x.indices for x in s.indices)
            or not all(map(is_data_only, s.indices))
            or not all(isinstance(loop, ir.For) and loop.extent.is_static for loop in site.loops)
        ):
            return None
        axes, key_loops = site.find_key()
        key = linearize_indices([s.indices[a] for a in axes], [s.array.shape[a] for a in axes])
        extents = site.get_extents(key_loops)
        segment_count = make_product(apply_operator("int_max", 1, s.array.shape[a]) for a in axes)
        if site.factoring and site.condition is not TRUE:
            # The skipped terms form one more segment, which no element reads.
            key, segment_count = make_select(site.condition, key, segment_count), segment_count + 1
        identity = (key, segment_count, *extents)
        if identity not in self.indices:
            index = self.indices[identity] = self._create_index(
                make_product(extents), segment_count
            )
            store = ir.Assign(index.keys, (_linearize_loops(key_loops),), key, position=s.position)
            self.setup += build_loop_nest(key_loops, [store])
        return self.indices[identity]

    def build_reduction(
        self, index: Index, sites: list[Site], term_arrays: Mapping[ir.Statement, Array]
    ) -> ir.Block:
        chunk = make_index("chunk")
        levels = [self._build_levels(index, s, term_arrays.get(s.update), chunk) for s in sites]
        declarations, chunk_bodies, element_loops = zip(*levels, strict=True)
        body = fuse_loops([s for block in chunk_bodies for s in block])
        return [
            *declarations,
            ir.For(chunk, index.chunk_count, body, position=sites[0].update.position),
            *(ir.map_blocks(s, fuse_loops) for s in fuse_race_free_loops(element_loops)),
        ]

    def _create_index(self, term_count: Expr, segment_count: Expr) -> Index:
        def create_table(name: str, length: Expr) -> Array:
            return Array(name, "int", (length,), "table")

        chunk_count, chunk_length, segment_length, is_sorted = map(
            self._names.make_deferred_size,
            ("chunk_count", "chunk_length", "segment_length", "is_sorted"),
        )
        return SegmentIndex(
            keys=create_table("keys", term_count),
            order=create_table("order", make_select(is_sorted, 0, term_count)),
            chunk_starts=create_table("chunk_starts", chunk_count + 1),
            slots=create_table("slots", chunk_count),
            segment_starts=create_table("segment_starts", segment_count + 1),
            chunk_count=chunk_count,
            chunk_length=chunk_length,
            segment_length=segment_length,
            is_sorted=is_sorted,
        )

    def _build_levels(
        self, index: Index, site: Site, terms: Array | None, chunk: Expr
    ) -> tuple[ir.Declare, ir.Block, ir.For]:
        """Return the chunk sums' declaration, one chunk's body, and the loop over elements."""
        s = site.update
        axes = site.find_key()[0]
        column_indices = tuple(loop.index for loop in site.column_loops)
        shape = (index.chunk_count, *site.get_extents(site.column_loops))
        chunk_sums = Array(f"{s.array.name}_chunks", s.array.kind, shape)
        load_term = self._create_term_loader(index, site, terms)

        counter, start = self._create_counter(index.chunk_length), index.chunk_starts[chunk]
        store = ir.Assign(
            chunk_sums, (index.slots[chunk], *column_indices), ZERO, position=s.position
        )
        length = index.chunk_starts[chunk + 1] - start
        chunk_body = self._build_sums(site, counter, length, load_term(start + counter), store)

        segment, counter = make_index("element"), self._create_counter(index.segment_length)
        start = index.segment_starts[segment]
        key_shape = [apply_operator("int_max", 1, s.array.shape[axis]) for axis in axes]
        subscripts = dict(zip(axes, delinearize_index(segment, key_shape), strict=True))
        update = replace(s, indices=tuple(subscripts.get(a, x) for a, x in enumerate(s.indices)))
        chunk_sum = chunk_sums[start + counter, *column_indices]
        term = make_select(index.chunk_count > 0, chunk_sum, load_term(start + counter))
        length = index.segment_starts[segment + 1] - start
        body = self._build_sums(site, counter, length, term, update)
        extent = make_product(s.array.shape[axis] for axis in axes)
        return (
            ir.Declare(chunk_sums),
            chunk_body,
            ir.For(segment, extent, body, position=s.position),
        )

    def _build_sums(
        self, site: Site, counter: Expr, length: Expr, term: Expr, write: ir.Write
    ) -> ir.Block:
        """Return `write` for each column. With long rows, one pass over the terms sums them all."""
        loops = site.column_loops
        width, row_count = (
            estimate_size(make_product(site.get_extents(nest)), self._hints) or 0
            for nest in (loops, site.find_key()[1])
        )
        is_wide = width >= cost_model.MIN_LANE_LOOP_EXTENT
        if not (site.factoring and is_wide and row_count > cost_model.MAX_LAUNCH_BOUND_EXTENT):
            return build_loop_nest(loops, build_sum(counter, length, term, write))
        totals = Array("totals", write.array.kind, site.get_extents(loops))
        at = tuple(loop.index for loop in loops)
        return [
            ir.Declare(totals),
            *build_loop_nest(loops, [ir.Assign(totals, at, SUM.get_identity(totals.kind))]),
            ir.For(counter, length, build_loop_nest(loops, [ir.Accumulate(totals, at, term)])),
            *build_loop_nest(loops, [replace(write, value=totals[at])]),
        ]

    def _create_term_loader(
        self, index: Index, site: Site, terms: Array | None
    ) -> Callable[[Expr], Expr]:
        """Return a function from a rank in the sorted order to the term there."""
        value, factoring, key_loops = site.update.value, site.factoring, site.find_key()[1]

        def load_term(rank: Expr) -> Expr:
            offset = make_select(index.is_sorted, rank, index.order[rank])
            key_indices = delinearize_index(offset, site.get_extents(key_loops[::-1]))
            values = {s.index: x for s, x in zip(key_loops[::-1], key_indices, strict=True)}
            if terms is not None:
                stored = factoring.stored[0] if factoring else strip_sign(value)
                loops = site.loops[: len(terms.shape)]
                values[stored] = terms[(values.get(loop.index, loop.index) for loop in loops)]
            for x in factoring.tabulated if factoring else ():
                values[x] = self._load_sorted(index, site, x, rank)

            @cache
            def substitute_values(x: Expr) -> Expr:
                return values.get(x) or replace_arguments(x, tuple(map(substitute_values, x.args)))

            return substitute_values(value)

        return load_term

    def _load_sorted(self, index: Index, site: Site, x: Expr, rank: Expr) -> Expr:
        """Return `x` at `rank`, from a table that the setup fills and the host sorts."""
        key_loops = site.find_key()[1]
        columns = [loop for loop in site.column_loops if loop.index in x.indices]
        column = [_linearize_loops(columns)] if columns else []
        if (identity := (index, x, *columns)) not in self._tables:
            width = [make_product(site.get_extents(columns))] if columns else []
            table = Array("sorted", x.kind, (*index.keys.shape, *width), "table")
            self._tables[identity], self.sorted_tables[table] = table, index.keys
            at = (_linearize_loops(key_loops), *column)
            store = ir.Assign(table, at, x, position=site.update.position)
            self.setup += build_loop_nest([*key_loops, *columns], [store])
        return self._tables[identity][rank, *column]

    def _create_counter(self, trip_estimate: Expr) -> Expr:
        counter = make_index("term")
        self.trip_estimates[counter] = trip_estimate
        return counter
