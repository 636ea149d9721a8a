"""Chooses the chunks of a parallel scan, from sizes that are bound at load."""

from dataclasses import dataclass

from stanopencl import cost_model
from stanopencl.analysis.hints import DEVICE_CONCURRENCY, DEVICE_GROUP_SIZE
from stanopencl.ir.expressions import ONE, Expr, Operand, apply_operator, make_constant, make_select
from stanopencl.ir.names import NameGenerator


@dataclass(frozen=True)
class Chunking:
    length: Expr
    count: Expr  # of whole chunks; fewer than `length` iterations remain, or all if it is 0
    # The children of a node, and the nodes at each level of the tree between chunks and root.
    radix: Expr = ONE
    node_counts: tuple[Expr, ...] = ()


def choose_grid_chunking(
    names: NameGenerator,
    extent: Expr,
    minimum_length: Operand,
    is_enabled: Expr,
    series_count: Expr = ONE,
) -> Chunking:
    """Divide `series_count` loops of `extent` iterations into enough chunks to fill the device."""
    grid_size = apply_operator("int_max", DEVICE_CONCURRENCY, cost_model.MIN_SCAN_CHUNK_COUNT)
    chunks_per_series = apply_operator("int_max", grid_size // series_count, 1)
    length = extent // chunks_per_series
    coalesced = apply_operator("int_min", length, cost_model.MAX_COALESCED_CHUNK_LENGTH)
    length = make_select(DEVICE_GROUP_SIZE > 1, coalesced, length)
    length = apply_operator("int_max", length, cost_model.MIN_GRID_SCAN_CHUNK)
    length = apply_operator("int_max", minimum_length, length)
    length = names.make_derived_size("chunk_length", length)
    count = names.make_derived_size("chunk_count", make_select(is_enabled, extent // length, 0))
    *smaller, largest = cost_model.SCAN_RADICES
    radix = make_constant(largest)
    for candidate in reversed(smaller):
        radix = make_select(count <= candidate**cost_model.SCAN_LEVEL_COUNT, candidate, radix)
    radix, counts = names.make_derived_size("radix", radix), [count]
    for _ in range(cost_model.SCAN_LEVEL_COUNT - 1):
        counts.append(names.make_derived_size("node_count", (counts[-1] + radix - 1) // radix))
    return Chunking(length, count, radix, tuple(counts[1:]))


def choose_lane_chunking(extent: Expr) -> Chunking:
    length = extent // cost_model.MAX_LANE_SCAN_CHUNK_COUNT
    length = apply_operator("int_max", cost_model.MIN_LANE_SCAN_CHUNK, length)
    return Chunking(length, extent // length)
