"""Chooses how and where to run the sampler, from estimates that depend only on the sizes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from stanopencl import cost_model
from stanopencl.cost_model import DeviceProfile, create_device_profile
from stanopencl.device_info import DeviceInfo
from stanopencl.runtime.description import DenseStep, KernelStep, Program, Sizes
from stanopencl.runtime.execution.launch_config import LaunchConfig, configure_steps, is_idle
from stanopencl.runtime.execution.launch_order import (
    merge_launches,
    order_launches,
    unroll_host_loops,
)
from stanopencl.runtime.execution.size_classes import get_class_members, has_varying_point
from stanopencl.runtime.opencl.devices import choose_device, list_devices

_Describe = Callable[[Sizes], Program]


@dataclass(frozen=True)
class SamplerSchedule:
    seconds: float  # the estimate for one leapfrog step
    profile: DeviceProfile
    fused: bool  # each chain runs in one work-group, for many steps in a launch
    group_count: int  # the work-groups among which a chain's vectors are divided
    # What a metric that is not diagonal adds to a step: for a pass over a vector, and in launches.
    pass_seconds: float = 0.0
    transform_seconds: float = 0.0

    def estimate_transform_cost(self, row_width: int, rank: int) -> float:
        """Return the time that a metric adds to a step, relative to `seconds`."""
        if row_width == 1 and not rank:
            return 0.0
        pass_count = 2 * row_width + 4 * rank
        return (pass_count * self.pass_seconds + self.transform_seconds) / self.seconds


def choose_sampler_schedule(
    describe: _Describe, sizes: Sizes, profile: DeviceProfile, dimension: int, chain_count: int
) -> SamplerSchedule:
    candidates = (profile, replace(profile, max_group_count=1))
    schedules = (_estimate_schedule(describe, sizes, p, dimension, chain_count) for p in candidates)
    return min(schedules, key=lambda schedule: schedule.seconds)


def choose_fastest_device(
    describe: _Describe, sizes: Sizes, dimension: int, chain_count: int
) -> tuple[DeviceInfo, str]:
    """Return the best GPU or the best CPU, and the reason for the choice."""
    devices = list_devices()
    kinds = ([d for d in devices if d.kind == kind and d.float64] for kind in ("gpu", "cpu"))
    profiles = {d: create_device_profile(d) for d in map(choose_device, filter(None, kinds))}
    if len(profiles) < 2:
        return choose_device(devices), "the only kind with float64"
    seconds = {
        device: choose_sampler_schedule(describe, sizes, profile, dimension, chain_count).seconds
        for device, profile in profiles.items()
    }
    best, other = sorted(seconds, key=seconds.__getitem__)
    return best, (
        f"where a step of {chain_count} chain(s) should take {1e6 * seconds[best]:,.0f} us, "
        f"against {1e6 * seconds[other]:,.0f} us on {other}"
    )


def _estimate_schedule(
    describe: _Describe, sizes: Sizes, profile: DeviceProfile, dimension: int, chain_count: int
) -> SamplerSchedule:
    (program, *probed), steps = configure_steps(describe, Sizes(sizes), "call", profile)
    kernels = {step.name: step for step in program.call.steps if isinstance(step, KernelStep)}
    steps = [step for step in steps if not is_idle(step)]

    def estimate_seconds(trip_count: int, work: float, group_count: int) -> float:
        wave_count = max(1, chain_count * group_count / profile.resident_group_count)
        return trip_count * (work + profile.iteration_work) * profile.work_seconds * wave_count

    work = cost_model.SAMPLER_WORK_PER_PARAMETER
    stage_launches = 1 / cost_model.MERGED_STAGES_PER_LAUNCH if profile.max_merged_work else 1
    stage_work = int(stage_launches * profile.launch_work)
    per_group = profile.group_size * max(stage_work // (work + profile.iteration_work), 1)
    limit = min(profile.max_group_count, profile.resident_group_count)
    if profile.max_merged_work:
        limit = min(limit, profile.resident_group_count // cost_model.ASSUMED_CHAIN_COUNT)
    length = get_class_members(dimension)[0] if has_varying_point(program, probed) else dimension
    group_count = min(math.ceil(length / per_group), limit) or 1
    trip_count = math.ceil(dimension / group_count / profile.group_size)
    seconds = estimate_seconds(
        trip_count + cost_model.SAMPLER_OVERHEAD_ITERATIONS, work, group_count
    )
    pass_seconds = estimate_seconds(trip_count, 1, group_count) / cost_model.PASSES_PER_ITERATION
    launches = order_launches(steps)
    launch_count: float = len(unroll_host_loops(merge_launches(launches, profile)))
    launch_count += stage_launches * (len(unroll_host_loops(launches)) - launch_count)
    is_small = all(isinstance(step, LaunchConfig) and step.group_count == 1 for step in steps)
    fused = launch_count == group_count == 1 and is_small
    for step in steps:
        if isinstance(step, DenseStep):
            operands = (step.outputs[0], step.inputs[0], step.inputs[-1])
            counts = [math.prod(program.arrays[matrix.array].shape) for matrix in operands]
            seconds += chain_count * math.sqrt(math.prod(counts)) / profile.dense_rate
            if step.operation != "product":
                launch_count += 2 * math.isqrt(counts[0]) // profile.block_size
        else:
            kernel, lane_count = kernels[step.kernel.name], step.lane_count
            trip_count = math.ceil(max(kernel.extent, 0) * lane_count / step.work_item_count)
            trip_count *= kernel.launch_count
            seconds += estimate_seconds(trip_count, kernel.work / lane_count, step.group_count)
    launch_count = 0 if fused else launch_count + 1 + stage_launches * (group_count > 1)
    return SamplerSchedule(
        seconds + launch_count * profile.launch_seconds,
        profile,
        fused,
        group_count,
        pass_seconds,
        2 * (group_count > 1) * stage_launches * profile.launch_seconds,
    )
