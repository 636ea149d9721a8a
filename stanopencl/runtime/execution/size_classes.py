"""Lets data sets of similar sizes share one build, where building takes longer than the fit.

A long size of a small problem is an argument of the launch, and the schedule is that of a typical
size of its class. Describing the program at other sizes of the class shows which numbers depend on
it. Any other number is a constant of the build with its actual value, so a dependence that the
probes miss costs a build, and never changes a result.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.runtime.description import CONCURRENCY, GROUP_SIZE, KernelStep, Program, Sizes

_Describe = Callable[[Sizes], Program]
_ESTIMATES = ("extent", "work", "lane_loops", "streamed_columns")  # they only steer a schedule


def get_class_members(size: int) -> tuple[int, int, int]:
    """Return a typical, the least and the greatest size of the class. Each spans a factor of 16."""
    if size <= cost_model.MAX_SHORT_SIZE:
        return cost_model.MAX_CONSTANT_SIZE, 2, cost_model.MAX_SHORT_SIZE
    greatest = 16 ** -(-(size - 1).bit_length() // 4)
    return greatest // 4, greatest // 16 + 1, greatest


def choose_probes(describe: _Describe, sizes: Sizes, part: str) -> list[Mapping[str, int]]:
    """Return the variable sizes at each of `get_class_members`, or nothing if there are none."""
    program = describe(sizes)
    fixed = {CONCURRENCY, GROUP_SIZE, *(k.buffer_count for k in _list_kernels(program, part))}
    free = {name: size for name, size in sizes.items() if name not in fixed}
    longest = max(free.values(), default=0)
    if not cost_model.MAX_CONSTANT_SIZE < longest <= cost_model.MAX_SHARED_BUILD_SIZE:
        return []

    def make_probe(names: Iterable[str], number: int = 0) -> dict[str, int]:
        return {name: get_class_members(sizes[name])[number] for name in names}

    def describe_kernels(changes: Mapping[str, int]) -> list[KernelStep]:
        return _list_kernels(describe(Sizes({**sizes, **changes})), part)

    def describe_iterations(changes: Mapping[str, int]) -> list[object]:
        kernels = describe_kernels(changes)
        return [(k.work, k.lane_loops, k.privates, k.transposed_columns) for k in kernels]

    variable = [name for name, size in free.items() if size > cost_model.MAX_SHORT_SIZE]
    kernels = describe_kernels(make_probe(variable))
    if (
        sum(k.extent * k.work * k.launch_count for k in kernels if k.enabled)
        > cost_model.MAX_SHARED_BUILD_WORK
    ):
        return []
    privates = (a for k in describe_kernels(make_probe(variable, 2)) for a in k.privates.values())
    if any(math.prod(array.shape) > cost_model.MAX_SHARED_BUILD_SIZE for array in privates):
        return []
    for index in program.segment_indices:
        lengths = (index.chunk_length, index.segment_length)
        variable += [name for name in lengths if sizes[name] >= cost_model.MIN_LANE_LOOP_EXTENT]
        variable += [index.chunk_count] * bool(sizes[index.chunk_count])
    # A short size stays constant if an inner loop, which may be unrolled, depends on it.
    iterations = describe_iterations({})
    for value in {size for size in free.values() if 1 < size <= cost_model.MAX_SHORT_SIZE}:
        names = [name for name, size in free.items() if size == value and name not in variable]
        if describe_iterations(dict.fromkeys(names, 2 * value + 1)) == iterations:
            variable += names
    return [make_probe(variable, number) for number in range(3)] if variable else []


def generalize_kernel(step: KernelStep, probed: Sequence[KernelStep]) -> KernelStep:
    """Return the step to choose the launch by. `probed` holds it at each of the probes."""
    if not probed:
        return step
    privates = {
        name: replace(a, shape=tuple(map(max, a.shape, *(k.privates[name].shape for k in probed))))
        for name, a in step.privates.items()
    }
    # The SIMD variant's transposed rows need a constant length.
    is_constant = is_invariant(k.transposed_columns for k in (step, *probed))
    step = replace(
        step, privates=privates, transposed_columns=step.transposed_columns if is_constant else None
    )
    for typical in (probed[0], probed[-1]):
        is_similar = cost_model.MAX_SIMD_WIDTH <= step.extent <= 16 * typical.extent
        if typical.enabled and (is_similar or step.extent == typical.extent):
            return replace(step, **{name: getattr(typical, name) for name in _ESTIMATES})
    return step


def has_varying_point(program: Program, probed: Sequence[Program]) -> bool:
    names = (name for name, array in program.arrays.items() if array.storage == "point")
    return not all(is_invariant(p.arrays[name] for p in (program, *probed)) for name in names)


def is_invariant(values: Iterable[object]) -> bool:
    return len(set(values)) == 1


def _list_kernels(program: Program, part: str) -> list[KernelStep]:
    return [step for step in getattr(program, part).steps if isinstance(step, KernelStep)]
