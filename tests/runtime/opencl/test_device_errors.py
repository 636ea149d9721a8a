"""Failed and interrupted OpenCL calls."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from stanopencl.runtime.errors import DeviceError, Unavailable
from stanopencl.runtime.opencl import kernel as kernel_module
from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.context import Context, get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from stanopencl.runtime.opencl.pinned_memory import PinnedMemoryPool

SOURCE = "kernel void add(global double* x, double y) { x[0] += y; }"


def create_kernel(context):
    return Kernel(context, SOURCE, "add", [Access.IN_OUT, np.float64])


def launch_kernel(x):
    create_kernel(x.context)(1, None, x, 1.0)


def map_host_array(x):
    x.context.info = replace(x.context.info, shares_host_memory=False)
    PinnedMemoryPool(x.context, 1).download(x, 1)


def upload_mapped(x):
    x.context.info = replace(x.context.info, shares_host_memory=True)
    DeviceMatrix.from_host(x.context, np.zeros((300, 300)))


def zero_and_wait(x):
    x.fill_zeros()
    x.wait_for_write_events()


def release_buffer(x):
    x.buffer = Mock(release=cl.Buffer)
    x.release()


def call_queue(x, method):
    x.context.queue = Mock(**{method: cl.CommandQueue})
    getattr(x.context, method)()


def read_and_wait(x):
    cl.enqueue_copy, enqueue_copy = lambda *_, **__: Mock(wait=cl.Event), cl.enqueue_copy
    try:
        x.to_host()
    finally:
        cl.enqueue_copy = enqueue_copy


# Each case names the attribute of pyopencl that fails, and an operation that reaches it.
CASES = {
    "allocate": ("Buffer", lambda x: DeviceMatrix(x.context, 2)),
    "write": ("enqueue_copy", lambda x: x.write(np.zeros(1))),
    "read": ("enqueue_copy", DeviceMatrix.to_host),
    "wait for read": ("Event", read_and_wait),
    "copy": ("enqueue_copy", DeviceMatrix.copy),
    "fill": ("enqueue_fill_buffer", DeviceMatrix.fill_zeros),
    "wait": ("wait_for_events", zero_and_wait),
    "map": ("enqueue_map_buffer", map_host_array),
    "mapped upload": ("enqueue_map_buffer", upload_mapped),
    "create program": ("Program", launch_kernel),
    "create kernel": ("Kernel", launch_kernel),
    "launch": ("enqueue_nd_range_kernel", launch_kernel),
    "merge events": (
        "enqueue_marker",
        lambda x: [
            Kernel(x.context, SOURCE, "add", [Access.IN, float])(1, None, x, 0) for _ in range(40)
        ],
    ),
    "release": ("Buffer", release_buffer),
    "flush": ("CommandQueue", lambda x: call_queue(x, "flush")),
    "finish": ("CommandQueue", lambda x: call_queue(x, "finish")),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("raised", "expected", "message"),
    [(cl.MemoryError, Unavailable, "out of memory"), (cl.RuntimeError, DeviceError, "reset")],
)
def test_opencl_errors_are_converted(case, raised, expected, message, monkeypatch):
    x = DeviceMatrix.from_host(Context(get_context().info, False), [1.0])
    name, operation = CASES[case]
    module = kernel_module if case == "launch" else cl
    monkeypatch.setattr(module, name, Mock(side_effect=raised("driver reset")))
    with pytest.raises(expected, match=message):
        operation(x)


def test_real_driver_error_names_the_call_and_status():
    x = DeviceMatrix.from_host(get_context(), [1.0])
    with pytest.raises(DeviceError, match="clEnqueueNDRangeKernel.*INVALID_WORK"):
        create_kernel(x.context)(2**20, 2**20, x, 1.0)


def test_interrupted_wait_keeps_its_events(monkeypatch):
    x = DeviceMatrix(get_context(), 1)
    x.fill_zeros()
    monkeypatch.setattr(cl, "wait_for_events", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        x.wait_for_write_events()
    assert x.write_events


def test_interrupted_launch_still_precedes_later_commands(monkeypatch):
    x = DeviceMatrix.from_host(get_context(), [1.0])
    gate = cl.UserEvent(x.context.cl)

    def enqueue_and_interrupt(*arguments):
        cl.enqueue_nd_range_kernel(*arguments[:-1], [gate])
        raise KeyboardInterrupt

    monkeypatch.setattr(kernel_module, "enqueue_nd_range_kernel", enqueue_and_interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch_kernel(x)
        x.write(np.full(1, 10.0))
        x.context.flush()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    x.context.finish()
    assert x.to_host() == [10]
