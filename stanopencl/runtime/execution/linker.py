"""Completes a program's OpenCL C with the macros and entry points for its sizes and device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stanopencl import cost_model
from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.abi import C_TYPES, MACROS, Binding, Variant
from stanopencl.runtime.description import Program
from stanopencl.runtime.execution.launch_config import LaunchConfig, choose_batch_size
from stanopencl.runtime.execution.launch_order import Launch, is_grid, split_phases
from stanopencl.runtime.execution.loop_timeout import get_loop_timeout
from stanopencl.runtime.execution.memory_plan import (
    PACKED,
    MemoryPlan,
    align_bytes,
    compute_strides,
)
from stanopencl.runtime.execution.size_classes import has_varying_point, is_invariant
from stanopencl.templates import render

_MAX_ARGUMENT = 2**31 - 1
_CHAIN_STRIDES = {
    "point": "8L * POINT_SIZE",
    "result": "8L * RESULT_SIZE",
    "scratch": "SCRATCH_SIZE",
}


@dataclass(frozen=True)
class _Call:
    name: str
    condition: str
    group: str
    pointers: list[str]


@dataclass(frozen=True)
class _Phase:
    stages: list[list[_Call]]
    end: int  # of its range of work-groups


@dataclass(frozen=True)
class ChainBatch:
    """The kernel of a grid that can run `size` chains at once, with its range of work-groups."""

    config: LaunchConfig
    size: int
    start: int
    end: int


@dataclass(frozen=True)
class EntryPoint:
    """The `__kernel` function of one launch."""

    name: str
    group_count: int
    buffers: dict[str, str]  # the C type of each that it takes beyond the common ones
    phases: list[_Phase]
    batch: ChainBatch | None


class Linker:
    def __init__(
        self,
        program: Program,
        probed: Sequence[Program],
        profile: DeviceProfile,
        memory: MemoryPlan,
        launches: Sequence[Launch],
        idle: Sequence[LaunchConfig],
    ) -> None:
        """The `idle` kernels never run, and are compiled with empty bodies.

        `probed` describes the program at other sizes, which are to give the same source.
        """
        self._probed = probed
        self.arguments = [0]  # the kernels' `sizes`; the first is left for the scratch bytes
        is_point_varying = has_varying_point(program, probed)
        self._program, self._profile, self._memory = program, profile, memory
        self._macros: dict[str, object] = {
            **MACROS,
            **_get_profile_macros(profile),
            "MESSAGE_OFFSET": memory.message_offset,
            "POINT_SIZE": self._bind_int(memory.point_size, is_point_varying),
            "RESULT_SIZE": self._bind_int(memory.result_size, bool(probed)),
        }
        for name, value in program.constants.items():
            is_varying = any(p.constants[name] != value for p in probed)
            self._macros[name] = self._bind_int(value, is_varying)
        self._pointers = {name: self._bind_array(name) for name in memory.locations}
        stages = [stage for launch in launches for stage in launch]
        self.scratch_bytes = max(map(self._bind_stage, stages), default=memory.scratch_bytes)
        for config in idle:
            self._bind_macros(config.kernel.name, {Binding.VARIANT: Variant.NONE.value})
        self._kernel_names = [config.kernel.name for stage in (*stages, idle) for config in stage]
        # NVIDIA's compiler takes `restrict` to hold for a whole entry point, not for one kernel.
        self._unaliased = {
            config.kernel.name
            for launch in launches
            if len(launch) == 1 and not any(config.kernel.has_barriers for config in launch[0])
            for config in launch[0]
        }
        self.entry_points = [
            self._build_entry_point(f"launch_{number}", launch)
            for number, launch in enumerate(launches, 1)
        ]

    def render_source(
        self,
        kernels: str | None,
        scratch_bytes: int,
        diagnose: bool,
        with_entry_points: bool = True,
        batch: ChainBatch | None = None,
    ) -> str:
        """Without entry points each launch is a plain function; without `kernels` there is none.

        With `batch`, there is only its launch, for a multiple of its number of chains.
        """
        launches = [x for x in self.entry_points if batch is None or x.batch is batch]
        macros = self._macros | {"DIAGNOSE": int(diagnose), "SCRATCH_SIZE": scratch_bytes}
        if self._probed and scratch_bytes <= _MAX_ARGUMENT:
            macros["SCRATCH_SIZE"] = "sizes[0]"
        for name in self._kernel_names:
            is_unaliased = with_entry_points and name in self._unaliased
            is_restricted = is_unaliased or self._profile.group_size == 1
            macros[Binding.RESTRICT.format_macro(name)] = "restrict" * is_restricted
            # The SIMD variant does not diagnose.
            variant = Binding.VARIANT.format_macro(name)
            if diagnose and macros[variant] == Variant.SIMD:
                macros[variant] = Variant.SCALAR.value
        return render(
            "kernels/launches.cl.jinja",
            macros=macros | (self._get_batch_macros(batch) if batch else {}),
            batch=batch,
            source=kernels or "",
            launches=[] if kernels is None else launches,
            with_entry_points=with_entry_points,
        )

    def _bind_int(self, value: int, is_varying: bool) -> str:
        """Return the C for `value`, which is an argument of the launch if it varies."""
        if not is_varying or abs(value) > _MAX_ARGUMENT:
            return _format_int(value)
        self.arguments.append(value)
        return f"sizes[{len(self.arguments) - 1}]"

    def _bind_array(self, name: str) -> str:
        """Define the accessor of a global array, and return the C for its address."""
        array, location = self._program.arrays[name], self._memory.locations[name]
        others = [p.arrays[name] for p in self._probed]
        order = self._memory.orders[name]
        probed_strides = (a.layout[1:] or compute_strides(a.shape, order) for a in (array, *others))
        varying = [not is_invariant(strides) for strides in zip(*probed_strides, strict=True)]
        strides = list(map(self._bind_int, location.strides, varying))
        self._macros |= _define_accessor(
            name, strides, _measure_span(location.strides, array.shape)
        )
        if location.buffer == name:
            return name
        if location.buffer in ("point", "result"):
            is_varying = any(a.layout[:1] != array.layout[:1] for a in others)
            return f"{location.buffer} + {self._bind_int(location.offset // 8, is_varying)}"
        offset = self._bind_int(location.offset, bool(others))
        return f"(__global {C_TYPES[array.kind]} *)({location.buffer} + {offset})"

    def _bind_macros(self, owner: str, values: dict[Binding, object]) -> None:
        self._macros |= {binding.format_macro(owner): value for binding, value in values.items()}

    def _bind_stage(self, stage: Sequence[LaunchConfig]) -> int:
        """Define the macros of concurrent kernels, and return the scratch bytes that they need."""
        end = self._memory.scratch_bytes
        for config in stage:
            self._bind_macros(
                config.kernel.name,
                {
                    Binding.LANE_COUNT: config.lane_count,
                    Binding.ACTIVE_COUNT: config.active_count,
                    Binding.WORK_ITEM_COUNT: config.work_item_count,
                    Binding.PREFETCHES: int(config.prefetches),
                    Binding.VARIANT: config.variant.value,
                },
            )
            self._macros |= config.loop_lane_counts
            for name in config.private_shapes:
                end += self._bind_private_array(name, config, end)
        return end

    def _bind_private_array(self, name: str, config: LaunchConfig, offset: int) -> int:
        """Return the bytes that it takes at `offset` in scratch memory, if it is spilled."""
        shape, c_type = config.private_shapes[name], C_TYPES[config.kernel.privates[name].kind]
        count, strides = math.prod(shape), compute_strides(shape, "C")
        declaration, is_allocated, copy_count = f"{c_type} {name}[{count}]", "1", 0
        if name in config.spilled_arrays:
            # The last group may have work-items beyond the kernel's own, which get no copy.
            copy_count = config.work_item_count
            is_allocated, is_blocked = (
                f"(work_item < {copy_count})",
                self._profile.blocked_distribution,
            )
            start = f"(__global {c_type} *)(scratch + {self._bind_int(offset, bool(self._probed))})"
            declaration = (
                f"__global {c_type} *{name} = {start} + work_item * {count if is_blocked else 1}L"
            )
            if not is_blocked:
                strides, shape = tuple(s * copy_count for s in strides), (*shape, copy_count)
        self._bind_macros(
            name,
            {
                Binding.DECLARATION: declaration,
                Binding.ELEMENT_COUNT: count,
                Binding.IS_ALLOCATED: is_allocated,
            },
        )
        self._macros |= _define_accessor(name, strides, _measure_span(strides, shape))
        return align_bytes(8 * count * copy_count)

    def _build_entry_point(self, name: str, launch: Launch) -> EntryPoint:
        arrays, locations = self._program.arrays, self._memory.locations
        configs = [config for stage in launch for config in stage]
        accessed = dict.fromkeys(array for config in configs for array in config.kernel.arrays)
        buffers = {
            array: "const " * (arrays[array].storage == "data") + C_TYPES[arrays[array].kind]
            for array in accessed
            if locations[array].buffer == array
        }
        if any(locations[array].buffer == PACKED for array in accessed):
            buffers[PACKED] = "char"
        phases: list[_Phase] = []
        for stages in split_phases(launch):
            phases.append(self._build_phase(stages, phases[-1].end if phases else 0))
        batch = self._find_batch(launch[0]) if len(launch) == 1 else None
        return EntryPoint(name, phases[-1].end, buffers, phases, batch)

    def _find_batch(self, stage: Sequence[LaunchConfig]) -> ChainBatch | None:
        start = 0
        for config in stage:
            if (size := choose_batch_size(config, self._profile)) > 1:
                return ChainBatch(config, size, start, start + config.group_count)
            start += config.group_count
        return None

    def _get_batch_macros(self, batch: ChainBatch) -> dict[str, object]:
        kernel = batch.config.kernel
        macros: dict[str, object] = {
            Binding.VARIANT.format_macro(kernel.name): Variant.BATCHED.value,
            Binding.BATCH_SIZE.format_macro(kernel.name): batch.size,
        }
        for name in kernel.arrays:
            stride = _CHAIN_STRIDES.get(self._memory.locations[name].buffer, 0)
            macros[Binding.CHAIN_STRIDE.format_macro(name)] = stride
        for name, shape in batch.config.private_shapes.items():
            if (array := kernel.privates[name]).lane_count:
                declaration = f"{C_TYPES[array.kind]} {name}[{batch.size * math.prod(shape)}]"
                macros[Binding.DECLARATION.format_macro(name)] = declaration
        return macros

    def _build_phase(self, stages: Launch, first_group: int) -> _Phase:
        has_grid, start = is_grid(stages[0]), first_group
        calls: list[list[_Call]] = []
        for stage in stages:
            calls.append([])
            for config in stage:
                end = start + config.group_count
                condition = f"{'else ' * bool(calls[-1])}if (group < {end}) " if has_grid else ""
                group = f"group - {start}" if has_grid else "0"
                pointers = [self._pointers[name] for name in config.kernel.arrays]
                calls[-1].append(_Call(config.kernel.name, condition, group, pointers))
                start = end
        return _Phase(calls, start if has_grid else first_group + 1)


def _get_profile_macros(profile: DeviceProfile) -> dict[str, object]:
    return {
        "GROUP_SIZE": profile.group_size,
        "SUB_GROUP_SIZE": profile.sub_group_size,
        "INLINE_PTX": int(profile.inline_ptx),
        "BLOCKED_DISTRIBUTION": int(profile.blocked_distribution),
        "MERGES_LAUNCHES": int(profile.max_merged_work > 0),
        "SIMD_WIDTH": profile.simd_width,
        "MAX_UNROLL": profile.max_unroll,
        "LOOP_BUDGET": f"{int(get_loop_timeout() / profile.work_seconds)}L",
        "PARTIAL_UNROLL_FACTOR": cost_model.PARTIAL_UNROLL_FACTOR,
        "NESTED_UNROLL_FACTOR": cost_model.NESTED_UNROLL_FACTOR,
        "MAX_PREFETCHED_COLUMNS": cost_model.MAX_PREFETCHED_COLUMNS,
        "SIMD_PREFETCH_DISTANCE": cost_model.SIMD_PREFETCH_DISTANCE,
        "MIN_SPLIT_SUM_EXTENT": cost_model.MIN_SPLIT_SUM_EXTENT,
        "MAX_UNROLLED_SPLIT_SUM_EXTENT": cost_model.MAX_UNROLLED_SPLIT_SUM_EXTENT,
    }


def _format_int(value: int) -> str:
    return "INT_MIN" if value == -(2**31) else f"({value})" if value < 0 else str(int(value))


def _measure_span(strides: Sequence[int], shape: Sequence[int]) -> int:
    return max([math.prod(shape), *(s * n for s, n in zip(strides, shape, strict=False))])


def _define_accessor(name: str, strides: Sequence[int | str], span: int) -> dict[str, str]:
    """Return the macro `name(i0, i1, ...)` for an element of an array of rank 1 or more."""
    if not strides:
        return {}
    cast = "(long)" if span >= 2**31 else ""
    indices = [f"i{axis}" for axis in range(len(strides))]
    terms = (f"({i}) * {cast}{stride}" for i, stride in zip(indices, strides, strict=True))
    return {f"{name}({', '.join(indices)})": f"{name}[{' + '.join(terms)}]"}
