"""Compiles Stan programs and inspects the kernels of their gradients."""

import numpy as np

from stanopencl.compiler import compile_program
from stanopencl.cost_model import create_device_profile
from stanopencl.frontend.parser import parse_text
from stanopencl.ir.schedule import Kernel
from stanopencl.passes.manager import PassOptions
from stanopencl.runtime.description import Sizes
from stanopencl.runtime.execution.launch_plan import LaunchPlan
from stanopencl.runtime.modules import execute_module
from tests.devices import H100


def compile_text(text, hints=None, disabled_passes=()):
    options = PassOptions(disabled_passes=frozenset(disabled_passes))
    return compile_program(parse_text(text), "model.stan", hints, options)


def get_kernels(compilation):
    return [s for s in compilation.programs[0].call if isinstance(s, Kernel)]


def find_readers(compilation, *array_names):
    """Return the kernels that access any of `array_names`, without their alternative versions."""
    return [
        kernel
        for kernel in get_kernels(compilation)
        if not kernel.version_of and any(array.name in array_names for array in kernel.arrays)
    ]


def create_model(compilation, data):
    return execute_module(compilation.module).StanModel(data, backend="opencl")


def evaluate_gradient(compilation, data):
    """Return the density, followed by its gradient, at a fixed point."""
    with create_model(compilation, data) as model:
        point = np.random.default_rng(1).normal(0, 0.3, model.param_unc_num())
        return np.append(*model.log_density_gradient(point))


def plan_gradient(compilation, sizes, device=H100):
    describe = execute_module(compilation.module).StanModel._get_programs()["gradient"]
    return LaunchPlan(describe, Sizes(sizes), "call", create_device_profile(device), (1, 1), {})
