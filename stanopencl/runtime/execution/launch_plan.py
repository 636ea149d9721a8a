"""Everything about running one part of a program that can be decided without a device."""

from collections.abc import Callable, Mapping
from itertools import chain, groupby

from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.description import Code, DenseStep, Program, Sizes, Step
from stanopencl.runtime.execution.launch_config import (
    LaunchConfig,
    choose_array_order,
    choose_build_options,
    configure_steps,
    is_idle,
)
from stanopencl.runtime.execution.launch_order import (
    Launch,
    get_first_step,
    merge_launches,
    order_launches,
    unroll_host_loops,
)
from stanopencl.runtime.execution.linker import Linker
from stanopencl.runtime.execution.memory_plan import MemoryPlan, choose_packed_arrays


class LaunchPlan:
    def __init__(
        self,
        describe: Callable[[Sizes], Program],
        sizes: Sizes,
        part: str,
        profile: DeviceProfile,
        lengths: tuple[int, int],
        data_orders: Mapping[str, str],
    ) -> None:
        """`part` is "setup" or "call", and `lengths` are those of the point and the result.

        `data_orders` gives "C" or "F" for the data that is on the device, by its Stan name.
        """
        (program, *probed), steps = configure_steps(describe, sizes, part, profile)
        self.program, self.profile = program, profile
        self.code: Code = getattr(program, part)
        self.launches = merge_launches(order_launches(steps), profile)
        kernel_launches = [launch for launch in self.launches if not isinstance(launch, DenseStep)]
        self.sequence = unroll_host_loops(self.launches)
        # An array is live throughout the outermost host loop that accesses it.
        stages = []
        for loop, run in groupby(self.launches, lambda x: get_first_step(x).host_loops[:1]):
            steps_by_stage = (stage for launch in run for stage in get_stages(launch))
            names = [[name for step in stage for name in step.arrays] for stage in steps_by_stage]
            stages += [list(chain(*names))] if loop else names
        orders = {
            name: "C"
            if a.storage == "index"
            else data_orders.get(a.source) or choose_array_order(a.shape, a.row_major, profile)
            for name, a in program.arrays.items()
        }
        kernel_arrays = (
            [name for stage in launch for config in stage for name in config.kernel.arrays]
            for launch in kernel_launches
        )
        packed = choose_packed_arrays(program, kernel_arrays, profile.max_parameter_size)
        self.memory = MemoryPlan(program, stages, orders, lengths, packed)
        idle = [step for step in steps if isinstance(step, LaunchConfig) and is_idle(step)]
        self.linker = Linker(program, probed, profile, self.memory, kernel_launches, idle)
        self.entry_points = self.linker.entry_points
        self.configs = [
            config for launch in kernel_launches for stage in launch for config in stage
        ]
        self.build_options = choose_build_options(self.configs, profile)


def get_stages(launch: Launch | DenseStep) -> list[list[Step]]:
    if isinstance(launch, DenseStep):
        return [[launch]]
    return [[config.kernel for config in stage] for stage in launch]
