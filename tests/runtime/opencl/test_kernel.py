import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyopencl as cl
import pytest

from stanopencl.runtime.errors import BuildError
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import MAX_READ_EVENTS, DeviceMatrix

SOURCE = """
kernel void scale(global const double* x, global double* y, double a, int b) {
  y[get_global_id(0)] = a * x[get_global_id(0)] + b;
}
kernel void add(global const double* x, global double* y) { y[0] += x[0]; }
"""


@pytest.fixture(params=[False, True], ids=["in-order", "out-of-order"])
def context(request):
    return get_context(out_of_order=request.param)


@pytest.fixture
def scale(context):
    return Kernel(context, SOURCE, "scale", [Access.IN, Access.OUT, np.float64, np.int32])


@pytest.fixture
def add(context):
    return Kernel(context, SOURCE, "add", [Access.IN, Access.IN_OUT])


def upload_scalars(context, *values):
    return [DeviceMatrix.from_host(context, np.float64([value])) for value in values]


@contextlib.contextmanager
def delay_commands(matrix):
    """Delay whatever uses `matrix`, so that a later command which fails to wait overtakes it."""
    gate = cl.UserEvent(matrix.context.cl)
    matrix.add_write_event(cl.enqueue_marker(matrix.context.queue, [gate]))
    timer = threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE])
    timer.start()
    yield
    timer.join()


@pytest.fixture
def warm_kernels(context, scale, add):
    """Both kernels have run, so compiling them hides no race."""
    x, y = upload_scalars(context, 0, 0)
    scale(1, 1, x, y, 1, 0)
    add(1, 1, x, y)
    y.wait_for_write_events()


def test_read_waits_for_a_write(context, scale, warm_kernels):
    x, y, z = upload_scalars(context, 1, 0, 0)
    with delay_commands(x):
        scale(1, 1, x, y, 2, 0)
        scale(1, 1, y, z, 3, 0)
        copy = y.copy()
        assert (z.to_host(), copy.to_host()) == (6, 2)


@pytest.mark.parametrize("writer", ["kernel", "in-out", "upload", "zero"])
@pytest.mark.parametrize("earlier", ["read", "many reads", "write"])
def test_write_waits_for_reads_and_writes(context, scale, add, warm_kernels, earlier, writer):
    slow, x, five, spare = upload_scalars(context, 10, 1, 5, 0)
    with delay_commands(slow):
        if earlier == "write":
            add(1, 1, slow, x)
        else:
            add(1, 1, x, slow)
        if earlier == "many reads":
            for _ in range(MAX_READ_EVENTS + 1):
                add(1, 1, x, spare)
        write, expected = {
            "kernel": (lambda: scale(1, 1, five, x, 1, 0), 5),
            "in-out": (lambda: scale(1, 1, x, x, 2, 0), 22 if earlier == "write" else 2),
            "upload": (lambda: x.write(np.array([7.0])), 7),
            "zero": (x.fill_zeros, 0),
        }[writer]
        write()
        assert slow.to_host() == (10 if earlier == "write" else 11)
    context.queue.finish()
    assert x.to_host() == expected


WRITERS = ["out", "in-out", "upload", "zero"]


@pytest.mark.parametrize("context", [True], indirect=True)
@pytest.mark.parametrize(
    ("command", "events"),
    [(command, "write_events") for command in [*WRITERS, "in", "copy", "download"]]
    + [(command, "read_events") for command in [*WRITERS, "out after many reads"]],
)
def test_each_command_waits_for_its_events(context, scale, add, command, events):
    """PoCL orders commands on one buffer by itself, but cannot know of an event in our lists."""
    x, y = upload_scalars(context, 1, 0)

    def run_command():
        {
            "in": lambda: add(1, 1, x, y),
            "out": lambda: scale(1, 1, y, x, 1, 0),
            "in-out": lambda: add(1, 1, y, x),
            "upload": lambda: x.write(np.ones(1)),
            "zero": x.fill_zeros,
            "copy": x.copy,
            "download": x.to_host,
        }[command.split()[0]]()
        # Wait only for the command's event, because the lists also contain the gate.
        for event in x.read_events + x.write_events:
            if event is not gate:
                event.wait()

    gate = None
    run_command()
    x.wait_for_read_write_events()
    gate = cl.UserEvent(context.cl)
    getattr(x, events).append(gate)
    if "many" in command:
        for _ in range(MAX_READ_EVENTS):
            add(1, 1, x, y)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_command)
        early, _ = wait([running], timeout=0.1)
        gate.set_status(cl.command_execution_status.COMPLETE)
        running.result()
    assert not early


def test_waits_end_with_the_commands_and_clear_the_lists(context, add, warm_kernels):
    x, y = upload_scalars(context, 1, 0)
    with delay_commands(y):
        event = add(1, 1, x, y)
        assert (x.read_events, x.write_events) == ([event], [])
        assert (y.read_events, y.write_events) == ([], [event])
        x.wait_for_read_events()
        assert event.command_execution_status == cl.command_execution_status.COMPLETE
    y.wait_for_read_write_events()
    assert x.read_events == y.write_events == []


def test_event_lists_stay_short_without_waits(context, add):
    x, y = upload_scalars(context, 1, 0)
    for _ in range(2000):
        add(1, 1, x, y)
    assert len(x.read_events) <= MAX_READ_EVENTS and len(y.write_events) == 1
    assert y.to_host() == 2000


def test_changed_arguments_are_set_again(context, scale):
    x, y, z = upload_scalars(context, 1, 0, 3)
    for source, a, b, expected in [(x, 2, 1, 3), (x, 2, 1, 3), (z, 2, 1, 7), (z, 0.5, -1, 0.5)]:
        scale((1,), (1,), source, y, a, b)
        assert y.to_host() == expected


def test_threads_share_a_kernel_and_a_matrix(context, scale, add):
    one, total = upload_scalars(context, 1, 0)

    def run_iterations(n):
        (private,) = upload_scalars(context, 0)
        for step in range(100):
            scale(1, 1, one, private, n, step)
            add(1, 1, one, total)
            assert private.to_host() == n + step
            one.wait_for_read_write_events()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_iterations, range(0, 4000, 1000)))
    assert total.to_host() == 400
    assert one.read_events == []


def test_empty_launch_is_skipped(context, scale, add):
    empty, (y,) = DeviceMatrix(context, 0, 3), upload_scalars(context, 5)
    assert scale(0, None, empty, y, 1, 1) is None
    assert scale((3, 0), (1, 1), empty, y, 1, 1) is None
    add(1, 1, empty, y)
    assert y.to_host() == 5


def test_bad_arguments_are_named(context, scale):
    x, y, released = upload_scalars(context, 1, 0, 0)
    scale(1, 1, released, y, 1, 0)
    released.release()
    (foreign,) = upload_scalars(get_context(out_of_order=not context.out_of_order), 0)
    for arguments, error, message in [
        ((released, y, 1, 0), RuntimeError, "released"),
        ((x, y, 1), TypeError, "takes 4 arguments, not 3"),
        ((x, 2.0, 1, 0), TypeError, "argument 2 of kernel scale is 2.0; expected a DeviceMatrix"),
        ((x, y, 1, 2**31), TypeError, "argument 4 of kernel scale is 2147483648; expected int32"),
        ((x, y, 1, 0.5), TypeError, "argument 4"),
        ((foreign, y, 1, 0), ValueError, "another context"),
    ]:
        with pytest.raises(error, match=message):
            scale(1, 1, *arguments)
    scale(1, 1, x, y, 2, 0)
    assert y.to_host() == 2


def test_kernel_is_built_and_checked_on_first_use(context):
    for name, message in [("absent", "no kernel named absent"), ("add", "2 arguments, but 0")]:
        kernel = Kernel(context, SOURCE, name, [])
        with pytest.raises(BuildError, match=message):
            kernel(1, None)
