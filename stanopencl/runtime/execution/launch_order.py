"""Groups a program's steps into launches, in an order that respects their dependences.

A large kernel gets a grid, which it shares with others that are independent of it. Small ones run
one after another in a single work-group, with barriers in place of launches. Consecutive short
launches may then be merged, as the phases of one.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import cast

from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.description import DenseStep, Step
from stanopencl.runtime.execution.launch_config import (
    ConfiguredStep,
    LaunchConfig,
    is_idle,
    is_short,
)

# The stages run in order, and the kernels of a stage are independent.
Launch = list[list[LaunchConfig]]


def get_step(configured: ConfiguredStep) -> Step:
    return configured if isinstance(configured, DenseStep) else configured.kernel


def order_launches(configured_steps: Sequence[ConfiguredStep]) -> list[Launch | DenseStep]:
    """Return the launches of the steps that are not idle."""
    active = (step for step in configured_steps if not is_idle(step))
    runs = groupby(active, lambda step: get_step(step).host_loops)
    return [launch for _, run in runs for launch in _order_steps(list(run))]


def get_first_step(launch: Launch | DenseStep) -> Step:
    return launch if isinstance(launch, DenseStep) else launch[0][0].kernel


def unroll_host_loops(launches: Sequence[Launch | DenseStep]) -> list[int]:
    """Return the indices of `launches` in the order in which they are enqueued."""
    loops = [get_first_step(launch).host_loops for launch in launches]

    def unroll_level(indices: Iterable[int], depth: int) -> Iterator[int]:
        for loop, group in groupby(indices, lambda index: loops[index][depth : depth + 1]):
            run = list(group)
            yield from list(unroll_level(run, depth + 1)) * loop[0][1] if loop else run

    return list(unroll_level(range(len(launches)), 0))


def _order_steps(steps: Sequence[ConfiguredStep]) -> list[Launch | DenseStep]:
    pending = dict(enumerate(steps))
    accesses = [{**step.arrays, "": step.status} for step in map(get_step, pending.values())]
    predecessors = [
        {i for i in range(j) if _has_dependence(accesses[i], accesses[j])} for j in pending
    ]
    is_small = [isinstance(s, LaunchConfig) and s.group_count == 1 for s in pending.values()]

    def is_ready(index: int) -> bool:
        return predecessors[index].isdisjoint(pending)

    def take_stage(only_small: bool) -> list[LaunchConfig]:
        stage: dict[int, LaunchConfig] = {}
        accumulated: set[str] = set()
        for index, step in sorted(pending.items(), key=lambda item: is_small[item[0]]):
            if isinstance(step, LaunchConfig) and is_ready(index) and is_small[index] >= only_small:
                adds = {name for name, access in step.kernel.arrays.items() if "a" in access}
                if accumulated.isdisjoint(adds):
                    stage[index] = step
                    accumulated |= adds
        return [step for index, step in stage.items() if pending.pop(index)]

    def should_run_small_kernels() -> bool:
        """Return whether they are all that can run, or all that a large kernel waits for."""
        reachable: set[int] = set()
        large = []
        for index, step in pending.items():
            if isinstance(step, LaunchConfig) and predecessors[index] & pending.keys() <= reachable:
                reachable.add(index) if is_small[index] else large.append(index)
        return not large or not all(map(is_ready, large))

    launches: list[Launch | DenseStep] = []
    while pending:
        # Dense steps keep their order among large kernels, so that their results are short-lived.
        first = next((index for index in pending if not is_small[index]), min(pending))
        if isinstance(step := pending[first], DenseStep) and is_ready(first):
            launches.append(step)
            del pending[first]
        elif should_run_small_kernels():
            launches.append(list(iter(lambda: take_stage(only_small=True), [])))
        else:
            launches.append([take_stage(only_small=False)])
    return launches


def merge_launches(
    launches: Sequence[Launch | DenseStep], profile: DeviceProfile
) -> list[Launch | DenseStep]:
    """A long launch stays apart: it would lose `restrict`, and share its register count."""

    def is_mergeable(launch: Launch | DenseStep) -> bool:
        return not isinstance(launch, DenseStep) and all(
            is_short(c.kernel, c.lane_count, profile) for stage in launch for c in stage
        )

    merged: list[Launch | DenseStep] = []
    runs = groupby(launches, lambda x: (is_mergeable(x), get_first_step(x).host_loops))
    for (are_short, _), group in runs:
        run = list(group)
        merged += [list(chain(*cast(list[Launch], run)))] if are_short else run
    return merged


def is_grid(stage: Sequence[LaunchConfig]) -> bool:
    return any(config.group_count > 1 for config in stage)


def split_phases(launch: Launch) -> list[Launch]:
    """A phase is one grid, or a run of stages in one work-group."""
    phases: list[Launch] = []
    for are_grids, group in groupby(launch, is_grid):
        stages = list(group)
        phases += [[stage] for stage in stages] if are_grids else [stages]
    return phases


def _has_dependence(first: dict[str, str], second: dict[str, str]) -> bool:
    """Two steps that only add to an array may run in either order, though not concurrently."""
    shared = (
        {*first[name], *second[name]}
        for name in first.keys() & second.keys()
        if first[name] and second[name]
    )
    return any(accesses not in ({"r"}, {"a"}) for accesses in shared)
