"""Parallel scans of long recurrences that are linear in a small state, alone or in a panel.

1. Each chunk of iterations computes its summary; see `chunk_summaries`.
2. A tree composes the summaries, and keeps each node's prefix within its parent.
3. Each chunk derives its initial state from its ancestors' prefixes, and runs the loop's own body.
4. The remaining iterations run serially. So does the whole loop, in place of step 3, if the root's
   summary has overflowed or grown too much: the result is then exactly that of the source program.

The reverse sweep of any recurrence is linear in the adjoint of its state, so it is scanned too.

Precondition: differentiation is done, and loops are fused.
Postcondition: the block may have outermost fills, and branches on static conditions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from operator import or_
from typing import TypeGuard

from stanopencl import cost_model
from stanopencl.analysis import flow
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import DEVICE_CONCURRENCY, Hints, estimate_size
from stanopencl.analysis.regions import (
    Region,
    count_elements,
    find_parameter_sizes,
    is_long_series,
    is_small_state,
    localize_regions,
)
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    make_equal,
    make_index,
    make_select,
    make_substitution,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.program import Part, Program
from stanopencl.passes.loops.builders import (
    build_element_loops,
    build_fill_loops,
    build_loop,
    clone_block,
    copy_into_local,
)
from stanopencl.passes.loops.distribution import distribute_loop
from stanopencl.scheduling.chunk_summaries import Summary, SummaryBuilder
from stanopencl.scheduling.chunking import choose_grid_chunking
from stanopencl.scheduling.pair_gathers import gather_scatters
from stanopencl.scheduling.recurrences import (
    LinearRecurrence,
    extract_step,
    find_linear_recurrence,
    find_state,
)
from stanopencl.scheduling.scans import find_accumulators
from stanopencl.scheduling.term_factoring import is_data_only

_Indices = tuple[Expr, ...]


@dataclass(frozen=True)
class _Context:
    hints: Hints
    parameter_sizes: set[Expr]
    names: NameGenerator
    trip_estimates: dict[Expr, Expr]

    def is_long_loop(self, s: ir.Statement) -> TypeGuard[ir.For]:
        return isinstance(s, ir.For) and is_long_series(s, self.hints, self.parameter_sizes)


def scan_recurrences(program: Program, part: Part) -> Program:
    parameter_sizes = find_parameter_sizes(program.get_block(part))
    context = _Context(program.hints, parameter_sizes, program.names, dict(program.trip_estimates))
    result: list[ir.Statement] = []
    for s in program.get_block(part):
        scanned = None
        if isinstance(s, ir.For) and s.extent.is_static:
            extent = estimate_size(s.extent, context.hints)
            if summarize_accesses(s).is_parallel:
                scanned = _scan_panel(s, context) if ir.TARGET in program.results else None
            elif extent is None or extent > cost_model.MAX_SERIAL_SCAN_EXTENT:
                is_sum = bool(find_accumulators(s))
                scanned = None if is_sum else _scan_loop(s, _make_single_series(), context)
        result += scanned or [s]
    return replace(program.replace_block(part, result), trip_estimates=context.trip_estimates)


def _make_single_series() -> ir.For:
    return ir.For(make_index("series"), ONE, ())


def _scan_panel(panel: ir.For, context: _Context) -> ir.Block | None:
    """Return `panel`, and a version for few series in which each long loop is outermost."""
    series_count = estimate_size(panel.extent, context.hints)
    if series_count is not None and series_count > cost_model.MAX_PANEL_SCAN_SERIES:
        return None
    recurrences = [
        s
        for s in filter(context.is_long_loop, panel.body)
        if not (summarize_accesses(s).is_parallel or find_accumulators(s))
    ]
    if not recurrences or ir.STATUS in panel.effects.reads:
        return None
    if not (version := _distribute_panel(panel, context)):
        return None
    is_underfilled = panel.extent * cost_model.MIN_PANEL_SCAN_GAIN <= DEVICE_CONCURRENCY
    is_long = reduce(or_, (_is_long_series(s.extent) for s in recurrences))
    return [ir.If(is_underfilled & is_long, version, [panel], position=panel.position)]


def _distribute_panel(panel: ir.For, context: _Context) -> ir.Block | None:
    body: list[ir.Statement] = []
    for s in clone_block(panel.body):
        if isinstance(s, ir.Declare) and s.fill:
            fill = build_fill_loops(s.array, s.fill, (), s)
            body += [ir.Declare(s.array), fill] if context.is_long_loop(fill) else [s]
        else:
            body += (context.is_long_loop(s) and gather_scatters(s, context.hints)) or [s]
    statements = (s for s in body if not isinstance(s, ir.Declare))
    segments = [
        list(run) for _, run in groupby(statements, lambda s: context.is_long_loop(s) and s)
    ]
    expanded = {array for s in filter(context.is_long_loop, body) for array in s.effects.accesses}
    if not (distributed := distribute_loop(replace(panel, body=body), segments, expanded)):
        return None
    version: list[ir.Statement] = [*distributed[0]]
    for series, [first, *_] in zip(distributed[1], segments, strict=True):
        if context.is_long_loop(first) and isinstance(loop := series.body[0], ir.For):
            scanned = None if find_accumulators(first) else _scan_loop(loop, series, context)
            serial = _keep_state_private(loop, context.hints)
            version += scanned or [_repeat_for_series(series, serial)]
        else:
            version.append(_repeat_for_series(series, series.body))
    return version


def _keep_state_private(loop: ir.For, hints: Hints) -> ir.Block:
    """Return `loop` on local copies of the small parts of its state."""
    state = [r for r in find_state(loop) if is_small_state(count_elements(r.local), loop, hints)]

    def copy_back(region: Region) -> ir.Statement:
        def store_element(at: _Indices) -> ir.Statement:
            return ir.Assign(region.array, region.insert_fixed_axes(at), region.local[at])

        return build_element_loops(region.local, store_element, (), loop)

    copies = (s for region in state for s in copy_into_local(region, loop))
    return [*copies, *localize_regions([loop], state), *map(copy_back, state)]


def _is_long_series(extent: Expr) -> Expr:
    return extent >= cost_model.MIN_PANEL_SCAN_EXTENT // 2  # a hint is rounded up


def _repeat_for_series(series: ir.For, body: ir.Block) -> ir.For:
    def substitute_index(index: Expr) -> ir.Block:
        return ir.map_expressions(body, make_substitution({series.index: index}))

    return build_loop(series.index.leaf, series.extent, substitute_index, series.position)


def _scan_loop(loop: ir.For, series: ir.For, context: _Context) -> ir.Block | None:
    """Return parallel loops that run `loop` for each iteration of `series`, or None."""
    state = find_state(loop)
    if not state:
        return _collapse_series(loop, series)
    size = sum((count_elements(region.local) for region in state), ZERO)
    subscripts = (summarize_accesses(loop).subscripts[region.array] for region in state)
    if estimate_size(size, context.hints) is None and any(
        x.reads for s in subscripts for at in s for x in at
    ):
        return None  # a scatter, into an array that is probably long
    if is_small_state(size, loop, context.hints) and (
        recurrence := find_linear_recurrence(loop, state)
    ):
        return _ScanBuilder(loop, series, recurrence, context).build_scan()
    # A part of the state may be linear on its own, and the rest linear once that part is known.
    needed = (flow.find_needed_arrays(loop.body, [region.array]) for region in state)
    closure = min(([region for region in state if region.array in s] for s in needed), key=len)
    if len(closure) == len(state) or not (split := _record_state(loop, series, closure)):
        return None
    declarations, recording, rest = split
    first = _scan_loop(recording, series, context)
    second = first and _scan_loop(rest, series, context)
    return [*declarations, *first, *second] if first and second else None


def _collapse_series(loop: ir.For, series: ir.For) -> ir.Block | None:
    """Return one loop over the iterations of the parallel `loop` in all of `series`.

    Return None if each work-item would then need its own copy of all the series' sums.
    """
    summary = summarize_accesses(loop)
    shared_sums = {
        array
        for array in loop.effects.accumulates - {ir.STATUS}
        if not summary.get_common_proofs(array)
        if any(series.index in x.indices for at in summary.subscripts[array] for x in at)
    }
    for s in ir.walk_statements(loop.body):
        is_irregular = isinstance(s, ir.While) or (isinstance(s, ir.For) and not s.extent.is_static)
        subscripts = s.indices if isinstance(s, ir.Write) else ()
        is_irregular |= not all(map(is_data_only, subscripts))
        if is_irregular and not shared_sums.isdisjoint(s.effects.accumulates):
            return None

    def build_body(item: Expr) -> ir.Block:
        indices = {series.index: item % series.extent, loop.index: item // series.extent}
        return ir.map_expressions(loop.body, make_substitution(indices))

    extent = series.extent * apply_operator("int_max", 0, loop.extent)
    return [build_loop(loop.index.leaf, extent, build_body, loop.position)]


def _record_state(
    loop: ir.For, series: ir.For, state: Sequence[Region]
) -> tuple[ir.Block, ir.For, ir.For] | None:
    """Split `loop` into one that records `state` at each iteration, and one that replays it.

    Return the declarations of the records, and the two loops.
    """
    step = extract_step(loop, state)
    if step is None:
        return None
    iteration = (series.index, loop.index)
    records = {
        region: region.array.derive_array(
            "record", shape=(series.extent, loop.extent, *region.local.shape), storage="local"
        )
        for region in state
    }

    def build_copies(build_copy: Callable[[Region, _Indices], ir.Statement]) -> ir.Block:
        return [
            build_element_loops(r.local, lambda at, r=r: build_copy(r, at), (), loop)  # type: ignore[misc]
            for r in state
        ]

    saves = build_copies(lambda r, at: ir.Assign(records[r], (*iteration, *at), r.local[at]))
    restores = build_copies(lambda r, at: ir.Assign(r.local, at, records[r][*iteration, *at]))
    by_local = {region.local: region for region in state}
    recording = ir.rename_arrays(
        [*saves, *step],
        {local: region.array for local, region in by_local.items()},
        lambda local, at: by_local[local].insert_fixed_axes(at),
    )
    replay = [*map(ir.Declare, by_local), *restores, *localize_regions(loop.body, state)]
    declarations = list(map(ir.Declare, records.values()))
    return declarations, replace(loop, body=recording), replace(loop, body=clone_block(replay))


@dataclass(frozen=True)
class _Level:
    """The nodes at one height of the tree, and their summaries."""

    node_count: Expr
    get_summary: Callable[[Expr], Summary]  # takes the node
    # Takes a child of a node, and gives the summary of that node's earlier children.
    get_prefix: Callable[[Expr], Summary]


class _ScanBuilder:
    def __init__(
        self, loop: ir.For, series: ir.For, recurrence: LinearRecurrence, context: _Context
    ) -> None:
        self._loop, self._series, self._state = loop, series, recurrence.state
        self._summaries = summaries = SummaryBuilder(recurrence, loop)
        self._trip_estimates = context.trip_estimates
        self._block: list[ir.Statement] = []
        self._extent = extent = apply_operator("int_max", 0, loop.extent)
        is_long = extent > cost_model.MAX_SERIAL_SCAN_EXTENT
        is_long = is_long if series.extent is ONE else _is_long_series(extent)
        # A chunk runs the step once for each column, and then once more.
        is_profitable = (
            is_long
            & (summaries.state_size > 0)
            & (summaries.state_size <= cost_model.MAX_SCAN_STATE_SIZE)
            & (series.extent * (summaries.column_count + 1) <= DEVICE_CONCURRENCY)
        )
        self._chunking = chunking = choose_grid_chunking(
            context.names, extent, summaries.state_size + 1, is_profitable, series.extent
        )
        self._chunk_length, self._chunk_count = chunking.length, chunking.count
        self._is_reliable = self._declare_array("is_scanned", (series.extent,), "int")

    def build_scan(self) -> ir.Block | None:
        """Return None if the chunks' accesses cannot be proved disjoint."""
        levels = self._build_tree()

        def get_root_element(column: Expr, row: Expr) -> Expr:
            element = levels[0].get_summary(ZERO)(column, row)
            for level in levels[1:]:
                higher = level.get_summary(ZERO)(column, row)
                element = make_select(level.node_count > 0, higher, element)
            return element

        self._check_root(get_root_element)
        rerun = self._rerun_chunks(levels)
        self._run_remainder(get_root_element)
        return self._block if summarize_accesses(rerun).is_parallel else None

    def _build_tree(self) -> list[_Level]:
        """Return the levels from the lowest. Those above the root have no nodes."""
        get_child, child_count = self._summarize_chunks(), self._chunk_count
        levels: list[_Level] = []
        radix, counts = self._chunking.radix, self._chunking.node_counts
        root_count = apply_operator("int_min", counts[-1], 1)
        for count, width in zip(
            (*counts, root_count), (*[radix] * len(counts), counts[-1]), strict=True
        ):
            node_count = make_select(child_count > 1, count, 0) if levels else count
            levels.append(self._compose_nodes(node_count, width, child_count, get_child))
            get_child, child_count = levels[-1].get_summary, count
        return levels

    def _declare_array(self, name: str, shape: _Indices, kind: str = "real") -> Array:
        array = Array(name, "int" if kind == "int" else "real", shape)
        self._block.append(ir.Declare(array))
        return array

    def _get_item(self, number: Expr) -> Expr:
        """Return the index in a grid of the current series' iteration `number`."""
        return number * self._series.extent + self._series.index

    def _append_grid(
        self, name: str, count: Expr, build_body: Callable[[Expr, Expr], ir.Block]
    ) -> ir.For:
        """Append a loop with `count` iterations for each series.

        `build_body` takes the loop's index and the iteration's number within its series.
        """
        series = self._series

        def build_iteration(item: Expr) -> ir.Block:
            body = clone_block(build_body(item, item // series.extent))
            return ir.map_expressions(body, make_substitution({series.index: item % series.extent}))

        grid = build_loop(name, count * series.extent, build_iteration, self._loop.position)
        self._block.append(grid)
        return grid

    def _build_range(self, body: ir.Block, start: Expr, count: Expr) -> ir.For:
        def substitute_index(index: Expr) -> ir.Block:
            return ir.map_expressions(body, make_substitution({self._loop.index: start + index}))

        return build_loop(self._loop.index.leaf, count, substitute_index)

    def _build_chunk(self, body: ir.Block, chunk: Expr) -> ir.For:
        return self._build_range(body, chunk * self._chunk_length, self._chunk_length)

    def _summarize_chunks(self) -> Callable[[Expr], Summary]:
        summaries = self._summaries
        shape = (self._chunk_count * self._series.extent, summaries.column_count)
        array = self._declare_array("chunk_summaries", (*shape, summaries.row_count))
        self._append_grid(
            "chunk",
            self._chunk_count,
            lambda item, chunk: summaries.summarize_range(
                lambda step: self._build_chunk(step, chunk),
                make_equal(chunk, 0),
                lambda column, row, value: ir.Assign(array, (item, column, row), value),
            ),
        )
        return lambda chunk: lambda column, row: array[self._get_item(chunk), column, row]

    def _compose_nodes(
        self, node_count: Expr, width: Expr, child_count: Expr, get_child: Callable[[Expr], Summary]
    ) -> _Level:
        """Append a level whose nodes have up to `width` children each."""
        summaries, columns = self._summaries, self._summaries.column_count
        item_count = node_count * columns * self._series.extent
        totals = self._declare_array("node_summaries", (item_count, summaries.row_count))
        prefixes = self._declare_array("prefixes", (item_count, width, summaries.row_count))

        def compose_column(item: Expr, number: Expr) -> ir.Block:
            first_child, column = number // columns * width, number % columns
            vector, initialization = summaries.declare_vector(column)

            loads, get_summary = summaries.preload_summaries(
                width,
                lambda child: get_child(apply_operator("safe", first_child + child, child_count)),
            )

            def apply_child(child: Expr) -> ir.Block:
                update = summaries.apply_summary(get_summary(child), vector, column)
                body = [summaries.store_vector(vector, prefixes, item, child), *update]
                return [ir.If(first_child + child < child_count, body)]

            loop = build_loop("child", width, apply_child)
            return [*initialization, *loads, loop, summaries.store_vector(vector, totals, item)]

        def get_item(node: Expr, column: Expr) -> Expr:
            return self._get_item(node * columns + column)

        self._append_grid("node", node_count * columns, compose_column)
        return _Level(
            node_count,
            lambda node: lambda column, row: totals[get_item(node, column), row],
            lambda child: lambda j, row: prefixes[get_item(child // width, j), child % width, row],
        )

    def _check_root(self, root: Summary) -> None:
        summaries, has_chunks = self._summaries, self._chunk_count > 0
        flag = Array("is_reliable", "int")

        def check_column(column: Expr) -> ir.Block:
            def check_row(row: Expr) -> ir.Block:
                is_reliable = summaries.is_reliable(column, row, root(column, row))
                return [ir.Assign(flag, (), flag[()] & is_reliable)]

            return [build_loop("row", summaries.row_count, check_row)]

        def check_series(item: Expr, _: Expr) -> ir.Block:
            return [
                ir.Declare(flag),
                ir.Assign(flag, (), has_chunks),
                build_loop(
                    "column", make_select(has_chunks, summaries.column_count, 0), check_column
                ),
                ir.Assign(self._is_reliable, (item,), flag[()]),
            ]

        self._append_grid("series", ONE, check_series)

    def _rerun_chunks(self, levels: Sequence[_Level]) -> ir.For:
        summaries = self._summaries

        def rerun_chunk(_: Expr, chunk: Expr) -> ir.Block:
            vector, initialization = summaries.declare_vector(summaries.seed_column)
            updates: list[ir.Statement] = []
            child = chunk
            for level in levels:
                update = summaries.apply_summary(level.get_prefix(child), vector)
                updates.insert(0, ir.If(level.node_count > 0, update))
                child //= self._chunking.radix

            def initialize(region: Region, at: _Indices, row: Expr) -> ir.Statement:
                initial = region.array[region.insert_fixed_axes(at)]
                derived = summaries.domain.decode_value(vector[row])
                value = make_select(make_equal(chunk, 0), initial, derived)
                return ir.Assign(region.local, at, value)

            body = [
                *initialization,
                *updates,
                *(ir.Declare(region.local) for region in self._state),
                *summaries.build_state_loops(initialize),
                self._build_chunk(localize_regions(self._loop.body, self._state), chunk),
            ]
            return [ir.If(self._is_reliable[self._series.index], body)]

        return self._append_grid("chunk", self._chunk_count, rerun_chunk)

    def _run_remainder(self, root: Summary) -> None:
        summaries, is_scanned = self._summaries, self._is_reliable[self._series.index]

        def store_element(region: Region, at: _Indices, row: Expr) -> ir.Statement:
            value = summaries.domain.decode_value(root(summaries.seed_column, row))
            return ir.Assign(region.array, region.insert_fixed_axes(at), value)

        chunked_extent = self._chunk_count * self._chunk_length
        start = make_select(is_scanned, chunked_extent, 0)
        loop = self._build_range(clone_block(self._loop.body), start, self._extent - start)
        self._trip_estimates[loop.index] = self._extent - chunked_extent
        body = [ir.If(is_scanned, summaries.build_state_loops(store_element)), loop]
        self._block.append(
            replace(_repeat_for_series(self._series, body), position=self._loop.position)
        )
