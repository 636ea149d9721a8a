"""The passes, in order: from the lowered loop IR to the schedule IR."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from stanopencl.analysis.hints import Hints
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import make_constant
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.program import PARTS, Part, Program
from stanopencl.ir.schedule import Kernel, Level
from stanopencl.passes.autodiff.cleanup import strip_check_details, strip_derivative_markers
from stanopencl.passes.autodiff.reverse_mode import differentiate_target
from stanopencl.passes.autodiff.tape import reserve_tapes
from stanopencl.passes.loops.batched_products import batch_matrix_products
from stanopencl.passes.loops.branch_flattening import flatten_branches
from stanopencl.passes.loops.collapsing import collapse_loops
from stanopencl.passes.loops.element_reuse import reuse_elements
from stanopencl.passes.loops.element_updates import widen_element_updates
from stanopencl.passes.loops.factorizations import substitute_factorizations
from stanopencl.passes.loops.fills import elide_zero_fills, expand_fills
from stanopencl.passes.loops.fusion import fuse_loops, fuse_race_free_loops
from stanopencl.passes.loops.interchange import interchange_loops
from stanopencl.passes.loops.invariant_code_motion import hoist_inner_invariants, hoist_invariants
from stanopencl.passes.loops.invariant_statements import hoist_invariant_statements
from stanopencl.passes.loops.lookup_tables import build_lookup_tables
from stanopencl.passes.loops.matrix_forwarding import forward_matrices
from stanopencl.passes.loops.matrix_transposition import transpose_matrices
from stanopencl.passes.loops.product_inlining import inline_products
from stanopencl.passes.loops.product_reassociation import reassociate_products
from stanopencl.passes.loops.ragged_flattening import flatten_ragged_loops
from stanopencl.passes.loops.repeated_rows import merge_repeated_rows
from stanopencl.passes.loops.row_packing import pack_gathered_rows
from stanopencl.passes.loops.row_sharding import shard_rows
from stanopencl.passes.loops.scalar_replacement import replace_carried_elements
from stanopencl.passes.loops.scatter_inversion import invert_scatters
from stanopencl.passes.loops.series_padding import pad_series
from stanopencl.passes.loops.snapshots import snapshot_states
from stanopencl.passes.loops.sum_factoring import factor_affine_sums
from stanopencl.passes.loops.tabulation import tabulate_data_work
from stanopencl.passes.manager import Pass
from stanopencl.passes.scalar.binding_time import split_by_binding_time
from stanopencl.passes.scalar.dead_code_elimination import eliminate_dead_code
from stanopencl.passes.scalar.fma_contraction import contract_products
from stanopencl.passes.scalar.induction_variables import substitute_induction_variables
from stanopencl.passes.scalar.store_forwarding import forward_stores
from stanopencl.passes.scalar.target_accumulation import accumulate_into_target
from stanopencl.scheduling.barriers import insert_barriers
from stanopencl.scheduling.chain_batching import batch_chains
from stanopencl.scheduling.chunk_interleaving import interleave_chunks
from stanopencl.scheduling.host_loops import extract_host_loops
from stanopencl.scheduling.kernel_extraction import (
    extract_kernels,
    materialize_guards,
    wrap_serial_statements,
)
from stanopencl.scheduling.lane_mapping import map_work_items, select_lane_loops
from stanopencl.scheduling.layouts import choose_layouts
from stanopencl.scheduling.load_batching import batch_lane_loads
from stanopencl.scheduling.pair_gathers import gather_pair_terms
from stanopencl.scheduling.predication import predicate_collectives
from stanopencl.scheduling.prefetching import insert_prefetches
from stanopencl.scheduling.privatization import privatize_reductions
from stanopencl.scheduling.recurrence_scans import scan_recurrences
from stanopencl.scheduling.reductions import lower_grid_reductions
from stanopencl.scheduling.scans import lower_scans, recognize_scans
from stanopencl.scheduling.unrolling import mark_unrolling
from stanopencl.scheduling.vectorization import vectorize_kernel
from stanopencl.scheduling.versioning import version_small_grids

_Transform = Callable[[Program], Program]


def _on_block(transform: Callable[[ir.Block], ir.Block], part: Part = "call") -> _Transform:
    return lambda program: program.replace_block(part, transform(program.get_block(part)))


def _with_hints(
    transform: Callable[[ir.Block, Hints], ir.Block], part: Part = "call"
) -> _Transform:
    return lambda p: p.replace_block(part, transform(p.get_block(part), p.hints))


def _with_names(
    transform: Callable[[ir.Block, NameGenerator], ir.Block], part: Part = "call"
) -> _Transform:
    return lambda p: p.replace_block(part, transform(p.get_block(part), p.names))


def _on_kernels(
    transform: Callable[[Kernel], Kernel], parts: tuple[Part, ...] = PARTS
) -> _Transform:
    def transform_kernels(program: Program) -> Program:
        for part in parts:
            block = [transform(s) if isinstance(s, Kernel) else s for s in program.get_block(part)]
            program = program.replace_block(part, block)
        return program

    return transform_kernels


def _on_both_parts(transform: Callable[[Program], tuple[ir.Block, ir.Block]]) -> _Transform:
    def transform_parts(program: Program) -> Program:
        setup, call = transform(program)
        return replace(program, setup=setup, call=call)

    return transform_parts


def _has_target(program: Program) -> bool:
    return ir.TARGET in program.results


def _has_gradient(program: Program) -> bool:
    return program.gradient is not None


def _differentiate_program(program: Program) -> Program:
    assert program.gradient is not None
    capacity_count = len(program.names.capacities)
    call = differentiate_target(program.call, program.gradient, program.names)
    return replace(
        program,
        call=call,
        results=(*program.results, *program.gradient.values()),
        tape_capacities=frozenset(program.names.capacities[capacity_count:]),
    )


def _hoist_invariants(program: Program) -> Program:
    tables, call = hoist_invariants(program.call)
    return replace(program, setup=[*program.setup, *tables], call=call)


def _tabulate_data_work(program: Program) -> Program:
    fills, call = tabulate_data_work(program.call, program.names)
    return replace(program, setup=[*program.setup, *fills], call=call)


def _make_elimination_pass(part: Part = "call", **options: Any) -> Pass:
    def eliminate(p: Program) -> Program:
        return p.replace_block(
            part, eliminate_dead_code(p.get_block(part), p.get_live_arrays(part))
        )

    return Pass("eliminate-dead-code", eliminate, **options)


def _make_simplification_passes(part: Part = "call", **options: Any) -> Iterator[Pass]:
    yield Pass("forward-stores", _on_block(forward_stores, part), **options)
    yield _make_elimination_pass(part, **options)


def _make_fusion_pass(part: Part = "call", **options: Any) -> Pass:
    return Pass("fuse-loops", _on_block(fuse_loops, part), **options)


def _make_flattening_pass(part: Part = "call") -> Pass:
    return Pass("flatten-branches", _on_block(flatten_branches, part), is_required=True)


def _make_scan_passes(part: Part, level: Level) -> Iterator[Pass]:
    yield Pass("recognize-scans", _with_hints(partial(recognize_scans, level=level), part))
    yield Pass("lower-scans", _with_names(lower_scans, part), is_required=True)


def _make_privatization_pass(part: Part, level: Level) -> Pass:
    return Pass(
        "privatize-reductions", _with_hints(partial(privatize_reductions, level=level), part)
    )


def _make_parallelization_passes(part: Part) -> list[Pass]:
    """Return the passes that leave in `part` only declarations and steps."""
    expand = Pass("expand-fills", _on_block(expand_fills, part), is_required=True)
    forward = Pass("forward-matrices", _on_block(forward_matrices, part))
    return [
        _make_fusion_pass(part),
        Pass("elide-zero-fills", _on_block(elide_zero_fills, part)),
        forward,
        *[Pass("extract-host-loops", _with_hints(extract_host_loops), applies_to=_has_target)]
        * (part == "call"),
        Pass("scan-recurrences", partial(scan_recurrences, part=part)),
        *_make_scan_passes(part, Level.GRID),
        Pass("gather-pair-terms", _with_hints(gather_pair_terms, part)),
        expand,
        _make_flattening_pass(part),
        _make_fusion_pass(part),
        *_make_simplification_passes(part),
        forward,
        _make_elimination_pass(part, triggers=("forward-matrices",)),
        Pass("reassociate-products", _with_hints(reassociate_products, part)),
        Pass("inline-products", _with_hints(inline_products, part)),
        Pass("transpose-matrices", _with_hints(transpose_matrices, part)),
        *[Pass("tabulate-data-work", _tabulate_data_work, applies_to=_has_target)]
        * (part == "call"),
        _make_elimination_pass(
            part, triggers=("reassociate-products", "inline-products", "tabulate-data-work")
        ),
        Pass("reuse-elements", _with_hints(reuse_elements, part)),
        Pass("build-lookup-tables", _on_block(build_lookup_tables, part)),
        Pass("pack-gathered-rows", _with_hints(pack_gathered_rows, part)),
        Pass("collapse-loops", _on_block(collapse_loops, part)),
        Pass("hoist-inner-invariants", _on_block(hoist_inner_invariants, part)),
        _make_privatization_pass(part, Level.SERIAL),
        expand,
        Pass("materialize-guards", _on_block(materialize_guards, part), is_required=True),
        Pass("wrap-serial-statements", _on_block(wrap_serial_statements, part), is_required=True),
        _make_fusion_pass(part),
        *_make_scan_passes(part, Level.SUB_GROUP),
        _make_privatization_pass(part, Level.SUB_GROUP),
        Pass("lower-grid-reductions", partial(lower_grid_reductions, part=part), is_required=True),
        Pass("fuse-race-free-loops", _on_block(fuse_race_free_loops, part)),
        Pass("contract-products", _on_block(contract_products, part)),
        Pass("extract-kernels", partial(extract_kernels, part=part), is_required=True),
    ]


_RESTRUCTURING = (
    "flatten-ragged-loops",
    "interchange-loops",
    "factor-affine-sums",
    "substitute-factorizations",
    "batch-matrix-products",
    "replace-carried-elements",
)

PIPELINE = [
    # Optimization. The density and the gradient share its result.
    *_make_simplification_passes(),
    Pass("substitute-induction-variables", _on_block(substitute_induction_variables)),
    *_make_simplification_passes(),
    _make_fusion_pass(applies_to=_has_target),
    *_make_simplification_passes(applies_to=_has_target),
    Pass("accumulate-into-target", _on_block(accumulate_into_target), applies_to=_has_target),
    *_make_simplification_passes(applies_to=_has_target),
    Pass("shard-rows", shard_rows, is_required=True, applies_to=lambda p: p.row_shards is not None),
    Pass("pad-series", _on_block(pad_series), applies_to=_has_target),
    Pass("split-by-binding-time", _on_both_parts(lambda p: split_by_binding_time(p.call))),
    *_make_simplification_passes(),
    Pass(
        "hoist-invariant-statements", _on_block(hoist_invariant_statements), applies_to=_has_target
    ),
    _make_flattening_pass(),
    Pass("widen-element-updates", _on_block(widen_element_updates), applies_to=_has_target),
    Pass("invert-scatters", _on_both_parts(lambda p: invert_scatters(p.setup, p.call, p.hints))),
    _make_fusion_pass(),
    *_make_simplification_passes(),
    Pass("merge-repeated-rows", merge_repeated_rows, applies_to=_has_target),
    Pass(
        "flatten-ragged-loops",
        _on_both_parts(lambda p: flatten_ragged_loops(p.setup, p.call, p.names)),
    ),
    Pass("interchange-loops", _with_hints(interchange_loops)),
    Pass("factor-affine-sums", _on_block(factor_affine_sums), applies_to=_has_target),
    Pass(
        "substitute-factorizations", _with_hints(substitute_factorizations), applies_to=_has_target
    ),
    Pass("batch-matrix-products", _with_hints(batch_matrix_products), applies_to=_has_target),
    Pass("replace-carried-elements", _with_hints(replace_carried_elements)),
    *_make_simplification_passes(triggers=_RESTRUCTURING),
    _make_fusion_pass(triggers=_RESTRUCTURING),
    *_make_simplification_passes(triggers=_RESTRUCTURING),
    # Differentiation.
    Pass("strip-check-details", _on_block(strip_check_details), applies_to=_has_gradient),
    Pass("snapshot-states", _on_block(snapshot_states), applies_to=_has_gradient),
    Pass("differentiate", _differentiate_program, is_required=True, applies_to=_has_gradient),
    Pass("strip-derivative-markers", _on_block(strip_derivative_markers), is_required=True),
    *_make_simplification_passes(applies_to=_has_gradient),
    *_make_simplification_passes(applies_to=_has_gradient),
    Pass(
        "reserve-tapes",
        lambda p: replace(p, call=reserve_tapes(p.call, p.tape_capacities)),
        is_required=True,
        applies_to=_has_gradient,
    ),
    # Parallelization. The call comes first, since it adds tables to the setup.
    _make_elimination_pass(),
    Pass(
        "initialize-target",
        _on_block(lambda call: [ir.Declare(ir.TARGET, make_constant(0.0)), *call]),
        is_required=True,
        applies_to=_has_target,
    ),
    _make_flattening_pass(),
    Pass("hoist-invariants", _hoist_invariants),
    *_make_parallelization_passes("call"),
    Pass(
        "strip-derivative-markers", _on_block(strip_derivative_markers, "setup"), is_required=True
    ),
    _make_flattening_pass("setup"),
    _make_elimination_pass("setup"),
    *_make_parallelization_passes("setup"),
    # Mapping to work-items. Each further variant takes time to build, so only a density has them.
    Pass("version-small-grids", _with_names(version_small_grids), applies_to=_has_target),
    Pass("select-lane-loops", _on_kernels(select_lane_loops)),
    Pass("choose-layouts", choose_layouts),
    Pass("map-work-items", _on_kernels(map_work_items), is_required=True),
    Pass("interleave-chunks", interleave_chunks),
    Pass("insert-barriers", _on_kernels(insert_barriers), is_required=True),
    Pass("mark-unrolling", _on_kernels(mark_unrolling)),
    Pass("batch-lane-loads", _on_kernels(batch_lane_loads, ("call",))),
    Pass("predicate-collectives", _on_kernels(predicate_collectives), is_required=True),
    Pass("insert-prefetches", _on_kernels(insert_prefetches)),
    Pass("batch-chains", _on_kernels(batch_chains, ("call",)), applies_to=_has_gradient),
    Pass("vectorize", _on_kernels(vectorize_kernel, ("call",)), applies_to=_has_target),
]
DIFFERENTIATION_START = [p.name for p in PIPELINE].index("strip-check-details")
