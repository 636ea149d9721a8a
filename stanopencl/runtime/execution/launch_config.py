"""Chooses, from the sizes and the device, the grid, the lane counts and the variant of a kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from stanopencl import cost_model
from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.description import (
    CONCURRENCY,
    GROUP_SIZE,
    DenseStep,
    KernelStep,
    PrivateArray,
    Program,
    Sizes,
)
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.execution.size_classes import choose_probes, generalize_kernel

_MAX_EXTENT = 2**31 - 2**24  # so that an index can pass it by a grid's stride


@dataclass(frozen=True)
class LaunchConfig:
    kernel: KernelStep
    lane_count: int  # work-items that share an iteration
    loop_lane_counts: dict[str, int]  # `lane_count` or 1, for each lane loop
    group_count: int
    work_item_count: int
    private_shapes: dict[str, tuple[int, ...]]  # of the elements that one work-item holds
    spilled_arrays: tuple[str, ...]  # the private arrays that are in global memory
    variant: Variant
    prefetches: bool
    active_count: int  # the work-items of each group that take iterations


ConfiguredStep = LaunchConfig | DenseStep


def configure_steps(
    describe: Callable[[Sizes], Program], sizes: Sizes, part: str, profile: DeviceProfile
) -> tuple[list[Program], list[ConfiguredStep]]:
    """Configure `part` of a program, and set in `sizes` each kernel's number of partial buffers.

    A kernel that sums partial buffers depends on the work-group count of the one that fills them.
    The descriptions are at `sizes`, then at each probe of their size class.
    """
    sizes.setdefault(CONCURRENCY, profile.concurrency)
    sizes.setdefault(GROUP_SIZE, profile.group_size)
    probes = choose_probes(describe, sizes, part)
    while True:
        programs = [describe(sizes), *(describe(Sizes({**sizes, **probe})) for probe in probes)]
        steps = [
            step
            if isinstance(step, DenseStep)
            else configure_launch(generalize_kernel(step, probed), profile)
            for step, *probed in zip(*(getattr(p, part).steps for p in programs), strict=True)
        ]
        configs = (s for s in steps if isinstance(s, LaunchConfig) and s.kernel.enabled)
        counts = {c.kernel.buffer_count: 0 if is_idle(c) else c.group_count for c in configs}
        changes = {name: count for name, count in counts.items() if name and sizes[name] != count}
        if not changes:
            return programs, steps
        sizes.update(changes)


def configure_launch(kernel: KernelStep, profile: DeviceProfile) -> LaunchConfig:
    extent = max(kernel.extent, 0)
    if extent > _MAX_EXTENT:
        raise Unavailable(f"a loop has {extent:,} iterations; a device can take {_MAX_EXTENT:,}")
    lane_count = max((choose_lane_count(kernel, n, profile) for n in kernel.lane_loops), default=1)
    width = min(lane_count, profile.sub_group_size)
    loop_lane_counts = {
        name: lane_count if kernel.has_barriers or 2 * trip_count > width else 1
        for name, trip_count in kernel.lane_loops.items()
    }
    shapes = {name: _get_lane_shape(a, loop_lane_counts) for name, a in kernel.privates.items()}
    spilled, private_bytes = [], 0
    for name in sorted(shapes, key=lambda name: math.prod(shapes[name])):
        private_bytes += 8 * math.prod(shapes[name])
        if private_bytes > profile.private_bytes:
            spilled.append(name)
    if not spilled and _is_worth_vectorizing(kernel, profile, private_bytes):
        variant = Variant.SIMD
    else:
        variant = Variant.UNIFORM if lane_count > 1 and not profile.inline_ptx else Variant.SCALAR
    simd_width = profile.simd_width if variant is Variant.SIMD else 1
    group_count = _choose_group_count(kernel, profile, lane_count, simd_width, private_bytes)
    work_item_count = group_count * profile.group_size
    if spilled:
        spilled_bytes = 8 * sum(math.prod(shapes[name]) for name in spilled)
        limit = min(profile.scratch_bytes // spilled_bytes, extent * lane_count)
        work_item_count = min(work_item_count, max(limit // lane_count, 1) * lane_count)
    active_count = profile.group_size
    if variant is Variant.SCALAR and _is_worth_spreading(kernel, lane_count, profile):
        work_item_count = min(work_item_count, max(extent, 1) * lane_count)
        active_count = _choose_active_count(work_item_count, profile)
    # The addresses take registers, and on long rows as much time as the loads themselves.
    is_narrow = kernel.streamed_columns <= cost_model.MAX_PREFETCHED_COLUMNS
    return LaunchConfig(
        kernel,
        lane_count,
        loop_lane_counts,
        -(-work_item_count // active_count),
        work_item_count,
        shapes,
        tuple(spilled),
        variant,
        prefetches=profile.inline_ptx and lane_count == 1 and is_narrow,
        active_count=active_count,
    )


def choose_lane_count(kernel: KernelStep, loop_name: str, profile: DeviceProfile) -> int:
    """Return enough lanes to coalesce loads, to keep arrays in registers and to fill the device."""
    trip_count, arrays = kernel.lane_loops[loop_name], kernel.privates.values()
    distributed = sum(math.prod(a.shape) for a in arrays if a.lane_count == loop_name)
    replicated = sum(math.prod(a.shape) for a in arrays if not a.lane_count)
    device_size = profile.max_group_count * profile.group_size // cost_model.GRID_OVERSUBSCRIPTION
    available = device_size // max(kernel.extent, 1)  # work-items for each iteration
    has_register_pressure = (
        distributed > cost_model.MAX_REGISTER_ELEMENTS * profile.sub_group_size
        and trip_count >= profile.group_size
    )
    has_low_occupancy = (
        min(2 * available, trip_count // cost_model.MIN_TRIPS_PER_GROUP_LANE) >= profile.group_size
    )
    fits_group = profile.sub_group_size > 1 and 8 * replicated <= profile.private_bytes
    if (has_register_pressure or has_low_occupancy) and fits_group:
        return profile.group_size
    for_coalescing = 1
    is_indirect = kernel.has_indirect_rows and trip_count >= cost_model.MIN_INDIRECT_ROW_LENGTH
    is_long_row = trip_count >= cost_model.MIN_COALESCED_ROW_LENGTH
    if is_indirect or (is_long_row and not kernel.has_sliding_windows):
        for_coalescing = max(
            trip_count // cost_model.TRIPS_PER_COALESCING_LANE, cost_model.MIN_COALESCING_LANES
        )
    # An iteration's streamed data stays in registers too.
    live = max(distributed, 3 * (distributed + min(kernel.streamed_columns, distributed)) // 4)
    for_registers = min(-(-live // cost_model.MAX_REGISTER_ELEMENTS), trip_count)
    for_occupancy = min(available, trip_count // cost_model.MIN_TRIPS_PER_LANE)
    count = max(for_coalescing, for_registers, for_occupancy)
    return min(1 << (count - 1).bit_length(), profile.sub_group_size)


def choose_array_order(
    shape: Sequence[int], prefers_row_major: bool, profile: DeviceProfile
) -> Literal["C", "F"]:
    is_coalesced = (
        prefers_row_major
        and profile.sub_group_size > 1
        and shape[-1] >= cost_model.MIN_COALESCED_ROW_LENGTH
    )
    return "C" if profile.blocked_distribution or is_coalesced else "F"


def choose_batch_size(config: LaunchConfig, profile: DeviceProfile) -> int:
    """Return the number of chains that the lanes of an iteration should run together."""
    is_possible = (
        profile.inline_ptx
        and config.kernel.can_batch_chains
        and config.lane_count <= profile.sub_group_size
        and set(config.loop_lane_counts.values()) == {config.lane_count}
        and not config.spilled_arrays
    )
    if not is_possible or config.group_count < profile.resident_group_count:
        return 1
    fitting = cost_model.MAX_BATCHED_ELEMENTS // max(_count_private_elements(config), 1)
    size = min(config.lane_count, cost_model.ASSUMED_CHAIN_COUNT, max(fitting, 1))
    return 1 << size.bit_length() - 1


def choose_batch_build_options(config: LaunchConfig, profile: DeviceProfile) -> str:
    live_count = (2 * choose_batch_size(config, profile) + 1) * _count_private_elements(config)
    return profile.build_options if live_count <= cost_model.MAX_LIMITED_BATCH_ELEMENTS else ""


def _count_private_elements(config: LaunchConfig) -> int:
    return sum(map(math.prod, config.private_shapes.values()))


def choose_build_options(configs: Sequence[LaunchConfig], profile: DeviceProfile) -> str:
    """Lift the limit on registers for long iterations that are too few to fill a compute unit."""
    minimum_work = cost_model.MIN_UNLIMITED_REGISTER_LAUNCHES * profile.launch_work
    is_sparse = all(2 * c.group_count <= profile.resident_group_count for c in configs)
    is_long = any(
        c.group_count > 1 and c.kernel.work > c.lane_count * minimum_work for c in configs
    )
    return "" if is_sparse and is_long else profile.build_options


def is_idle(step: ConfiguredStep) -> bool:
    if isinstance(step, DenseStep):
        return not step.enabled
    kernel = step.kernel
    return not kernel.enabled or kernel.extent <= 0 or not kernel.launch_count


def is_short(kernel: KernelStep, lane_count: int, profile: DeviceProfile) -> bool:
    """Return whether the kernel's launch may be merged with those next to it."""
    concurrency = max(profile.concurrency // cost_model.ASSUMED_CHAIN_COUNT, 1)
    trip_count = -(-kernel.extent * lane_count // concurrency)
    load_count = max(1, max(kernel.lane_loops.values(), default=0) // lane_count)
    trip_work = kernel.work // lane_count + load_count * cost_model.ITERATION_OVERHEAD_WORK
    return max(trip_count, 1) * trip_work < profile.max_merged_work


def _is_worth_spreading(kernel: KernelStep, lane_count: int, profile: DeviceProfile) -> bool:
    minimum_work = cost_model.MIN_UNLIMITED_REGISTER_LAUNCHES * profile.launch_work
    is_possible = lane_count <= profile.sub_group_size and profile.max_group_count > 1
    return is_possible and kernel.work > lane_count * minimum_work


def _choose_active_count(work_item_count: int, profile: DeviceProfile) -> int:
    """Spread a few long iterations over the compute units, each of which has a cache of its own."""
    group_count = max(profile.resident_group_count // (2 * cost_model.ASSUMED_CHAIN_COUNT), 1)
    sub_group_count = -(-work_item_count // (group_count * profile.sub_group_size))
    return min(max(sub_group_count, 1) * profile.sub_group_size, profile.group_size)


def _choose_group_count(
    kernel: KernelStep, profile: DeviceProfile, lane_count: int, simd_width: int, private_bytes: int
) -> int:
    # The number of work-groups with which every work-item would make one trip.
    full_count = -(-max(kernel.extent, 0) * lane_count // (profile.group_size * simd_width))
    trip_work = kernel.work // lane_count + cost_model.ITERATION_OVERHEAD_WORK
    if full_count * trip_work <= profile.launch_work:
        return 1
    # Each group with partial buffers ends by reducing them, so fewer are better.
    limit = -(-profile.max_group_count // 2) if kernel.buffer_count else profile.max_group_count
    if profile.blocked_distribution:
        # Many groups balance a CPU's threads, as long as each has enough work.
        group_work = max(
            profile.launch_work, cost_model.MIN_WORK_PER_PRIVATE_BYTE * private_bytes, 1
        )
        balanced = max(full_count * kernel.work // group_work, 2 * profile.resident_group_count)
        limit = min(limit, balanced)
    elif is_short(kernel, lane_count, profile):
        # In a merged launch each group waits its turn, which costs more than a further trip.
        limit = min(limit, max(profile.resident_group_count // 2, 1))
    elif kernel.buffer_count and private_bytes >= cost_model.MIN_REGISTER_PRESSURE_BYTES:
        limit = min(limit, profile.resident_group_count)
    return min(full_count, limit)


def _is_worth_vectorizing(kernel: KernelStep, profile: DeviceProfile, private_bytes: int) -> bool:
    """Vectors widen every private array, and take longer to build."""
    if kernel.transposed_columns is None or not 1 < profile.simd_width <= kernel.extent:
        return False
    vector_bytes = (private_bytes + 8 * kernel.transposed_columns) * profile.simd_width
    fits = vector_bytes <= cost_model.SIMD_PRIVATE_MEMORY_FACTOR * profile.private_bytes
    return fits and kernel.extent * kernel.work >= profile.min_simd_work


def _get_lane_shape(array: PrivateArray, loop_lane_counts: dict[str, int]) -> tuple[int, ...]:
    shape = [max(length, 1) for length in array.shape]
    if array.lane_count:
        shape[array.axis] = -(-shape[array.axis] // loop_lane_counts[array.lane_count])
    return tuple(shape)
