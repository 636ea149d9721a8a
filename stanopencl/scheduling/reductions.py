"""Removes the races between grid iterations that add to the same element, without atomics.

Where data selects the element, a segmented reduction sums the stored terms. Otherwise each
work-group adds to its own partial buffer, and a later loop sums the buffers. The order is fixed in
both cases, so results are reproducible bit for bit.

Precondition: the outermost loops carry no dependence other than additions.
Postcondition: their iterations write disjoint elements or partial buffers.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import Proofs, summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    TRUE,
    ZERO,
    Array,
    Expr,
    make_constant,
    make_index,
    make_product,
    to_boolean,
)
from stanopencl.ir.program import Part, Program
from stanopencl.ir.reduction_operators import SUM
from stanopencl.passes.loops.builders import build_fill_loops, delinearize_index
from stanopencl.passes.loops.fusion import fuse_loops
from stanopencl.scheduling.segmented_reductions import (
    Index,
    SegmentedReducer,
    Site,
    build_sum,
    strip_sign,
)


def lower_grid_reductions(program: Program, part: Part) -> Program:
    # The host builds a segment index after the setup, which therefore cannot use one.
    segmented = SegmentedReducer(program.names, program.hints, enabled=part == "call")
    block: list[ir.Statement] = []
    for s in program.get_block(part):
        if isinstance(s, ir.For) and s.extent is not ONE:
            block += _lower_loop(s, program, segmented)
        else:
            block.append(s)
    program = program.replace_block(part, block)
    return replace(
        program,
        setup=[*program.setup, *segmented.setup],
        segment_indices=(*program.segment_indices, *segmented.indices.values()),
        sorted_tables={**program.sorted_tables, **segmented.sorted_tables},
        trip_estimates={**program.trip_estimates, **segmented.trip_estimates},
    )


def _lower_loop(loop: ir.For, program: Program, segmented: SegmentedReducer) -> ir.Block:
    sites = list(_find_sites(loop.body, (loop,), TRUE))
    privatized = _select_privatized_arrays(sites, loop, program.hints)
    replacements: dict[ir.Statement, ir.Block] = {}
    terms = _TermStorage()
    partials: dict[Array, Array] = {}
    scatters: dict[Index, list[Site]] = {}
    buffer_count = None
    for site in _find_racing_sites(sites, loop):
        s = site.update
        if s.array not in privatized and (index := segmented.get_index(site)):
            replacements[s] = terms.store_term(site)
            scatters.setdefault(index, []).append(site)
        else:
            buffer_count = buffer_count or program.names.make_deferred_size("buffer_count")
            shape = (buffer_count, *s.array.shape)
            partial = Array(f"{s.array.name}_partial", s.array.kind, shape, "partial")
            partial = partials.setdefault(s.array, partial)
            replacements[s] = [replace(s, array=partial, indices=(ZERO, *s.indices))]
    if not replacements:
        return [loop]
    for columns, stores in reversed(terms.factor_stores.items()):
        replacements[columns] = [*stores.values(), *ir.replace_statements([columns], replacements)]
    rest = loop.replace_blocks([[*terms.clears, *ir.replace_statements(loop.body, replacements)]])
    block = [rest] if rest.effects.writes else []
    for index, group in scatters.items():
        block += segmented.build_reduction(index, group, terms.arrays)
    term_groups = (
        [terms.arrays[site.update] for site in group if site.update in terms.arrays]
        for group in scatters.values()
    )
    return [
        *map(ir.Declare, partials.values()),
        *_interleave_terms(block, term_groups),
        *_sum_partials(partials, loop),
    ]


class _TermStorage:
    """The stores that replace the scatters of one loop."""

    def __init__(self) -> None:
        self.arrays: dict[ir.Statement, Array] = {}  # for each scatter, its terms or their factor
        self.clears: list[ir.Statement] = []
        self.factor_stores: dict[ir.Statement, dict[Expr, ir.Assign]] = {}  # before a column loop
        self._whole_terms: dict[Hashable, Array] = {}

    def store_term(self, site: Site) -> ir.Block:
        """Return the statements that replace the site's addition."""
        s, block = site.update, []
        if site.factoring:
            for factor in site.factoring.stored:
                stores = self.factor_stores.setdefault(site.column_loops[0], {})
                stores.setdefault(factor, _build_term_store(site, site.find_key()[1], factor))
                self.arrays[s] = stores[factor].array
            return []
        if site.term_key not in self._whole_terms:
            block = [_build_term_store(site, site.loops, strip_sign(s.value))]
            terms = self._whole_terms[site.term_key] = block[0].array
            if site.condition is not TRUE:
                zero = SUM.get_identity(terms.kind)
                self.clears.append(build_fill_loops(terms, zero, (site.loops[0].index,), s))
        self.arrays[s] = self._whole_terms[site.term_key]
        return block


def _build_term_store(site: Site, loops: Sequence[ir.For | ir.While], value: Expr) -> ir.Assign:
    s = site.update
    terms = Array(f"{s.array.name}_terms", value.kind, site.get_extents(loops))
    return ir.Assign(terms, tuple(loop.index for loop in loops), value, position=s.position)


def _find_sites(
    block: ir.Block, loops: tuple[ir.For | ir.While, ...], condition: Expr
) -> Iterator[Site]:
    scope, write_counts = object(), Counter[Array]()
    for s in block:
        if isinstance(s, ir.Accumulate):
            version = sum(write_counts[array] for array in s.value.reads)
            yield Site(s, loops, condition, (scope, version, strip_sign(s.value)))
        write_counts.update(s.effects.writes)
        inner_loops = (*loops, s) if isinstance(s, ir.For | ir.While) else loops
        test = to_boolean(s.condition) if isinstance(s, ir.If) else TRUE
        for inner, branch in zip(s.blocks, (test, ~test), strict=False):
            yield from _find_sites(inner, inner_loops, condition & branch)


def _find_racing_sites(sites: list[Site], loop: ir.For) -> Iterator[Site]:
    """Yield the sites that share no disjointness proof with the earlier sites that stay."""
    summary = summarize_accesses(loop)
    common_proofs: dict[Array, Proofs] = {}
    for site in sites:
        array = site.update.array
        if array in loop.effects.accumulates and not summary.get_common_proofs(array):
            proofs = summary.prove_disjoint(site.update.indices)
            if common := proofs & common_proofs.get(array, proofs):
                common_proofs[array] = common
            else:
                yield site


def _select_privatized_arrays(sites: list[Site], loop: ir.For, hints: Hints) -> set[Array]:
    """Return the arrays for which a copy in each work-item beats a segmented reduction."""
    limit = cost_model.MAX_PRIVATIZED_ELEMENTS
    arrays = {site.update.array for site in sites} & loop.effects.accumulates
    sizes = {array: estimate_size(make_product(array.shape), hints) for array in arrays}
    small = {array: size for array, size in sizes.items() if size is not None and size <= limit}
    indirect = {site.update.array for site in sites if any(x.reads for x in site.update.indices)}
    would_spill = sum(small.get(array, 0) for array in indirect) > limit
    extent = estimate_size(loop.extent, hints)
    is_long = extent is None or extent > cost_model.MAX_LAUNCH_BOUND_EXTENT
    return set(small) - indirect if would_spill and is_long else set(small)


def _interleave_terms(block: ir.Block, groups: Iterable[list[Array]]) -> ir.Block:
    """Declare the term arrays. The vectors of a group are read together, so they form a matrix."""
    arrays: dict[Array, Array] = {}
    prefixes: dict[Array, tuple[Expr, ...]] = {}
    for group in groups:
        new_arrays = list(dict.fromkeys(terms for terms in group if terms not in arrays))
        arrays |= {terms: terms for terms in new_arrays}
        vectors = [terms for terms in new_arrays if len(terms.shape) == 1 and terms.kind == "real"]
        if len(vectors) > 1:
            matrix = Array("terms", "real", (make_constant(len(vectors)), *vectors[0].shape))
            arrays |= dict.fromkeys(vectors, matrix)
            prefixes |= {terms: (make_constant(row),) for row, terms in enumerate(vectors)}
    block = ir.rename_arrays(block, arrays, lambda terms, at: (*prefixes.get(terms, ()), *at))
    return [*map(ir.Declare, dict.fromkeys(arrays.values())), *block]


def _sum_partials(partials: dict[Array, Array], origin: ir.For) -> ir.Block:
    """Return one loop for all the arrays of each shape, which sums their partial buffers."""
    loops: dict[tuple, ir.For] = {}
    for array, partial in partials.items():
        size = make_product(array.shape)
        loop = loops.get(array.shape) or ir.For(
            make_index("element"), size, [], position=origin.position
        )
        indices, buffer = tuple(delinearize_index(loop.index, array.shape)), make_index("term")
        update = ir.Accumulate(array, indices, ZERO, position=origin.position)
        body = build_sum(buffer, partial.shape[0], partial[buffer, *indices], update)
        loops[array.shape] = replace(loop, body=fuse_loops([*loop.body, *body]))
    return list(loops.values())
