"""Fills new device memory with NaN, so that reading an uninitialized element changes a result."""

import numpy as np

from stanopencl.runtime.execution.launches import Launches
from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.matrix import DeviceMatrix


def fill_with_nan(matrix: DeviceMatrix):
    matrix.wait_for_read_write_events()
    buffer = matrix.get_buffer()
    cl.enqueue_fill_buffer(matrix.context.queue, buffer, np.float64("nan"), 0, buffer.size).wait()


def poison_device_memory(set_attribute=setattr):
    """Patch `Launches` to poison its tables and its scratch memory when it allocates."""
    initialize, reserve = Launches.__init__, Launches.reserve_chains

    def initialize_and_poison(self, context, plan, matrices):
        initialize(self, context, plan, matrices)
        if plan.code is plan.program.setup:
            fill_with_nan(self.matrices["tables"])

    def reserve_and_poison(self, chain_count):
        reserve(self, chain_count)
        fill_with_nan(self.matrices["scratch"])

    set_attribute(Launches, "__init__", initialize_and_poison)
    set_attribute(Launches, "reserve_chains", reserve_and_poison)
