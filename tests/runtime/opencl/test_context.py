import multiprocessing
import os

import pytest

from stanopencl.runtime.errors import BuildError, Unavailable
from stanopencl.runtime.opencl import context as context_module
from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.context import Context, get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from tests.processes import run_python

SOURCE = "kernel void twice(global double* x) { x[0] *= 2; }"
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def capture_output(code, **environment):
    process = run_python("-c", code, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_context_is_shared_by_device_and_queue_order():
    context = get_context()
    assert context is get_context(context.info.id) is get_context(context.info.name[1:].upper())
    assert context.queue.properties == context.info.handle.queue_properties & OUT_OF_ORDER
    assert get_context(out_of_order=False).queue.properties == 0


def test_program_is_built_once_and_keeps_its_log(recwarn):
    context = get_context()
    assert context.build(SOURCE) is context.build(SOURCE)
    assert "warning" not in context.build(SOURCE).log
    # The process id keeps the source out of the driver's cache.
    assert "take care" in context.build(f"#warning take care {os.getpid()}\n{SOURCE}").log
    assert not recwarn


def test_failed_build_shows_the_drivers_log():
    with pytest.raises(BuildError, match="undeclared_name"):
        get_context().build("kernel void f(global int* x) { x[0] = undeclared_name; }")


def test_driver_that_builds_nothing_is_unavailable(monkeypatch):
    monkeypatch.setattr(context_module, "_EMPTY_KERNEL", "#error unknown CPU")
    with pytest.raises(Unavailable, match="(?s)stanopencl install pocl.*unknown CPU"):
        get_context().build("#error unknown CPU\n")


def test_disk_cache_avoids_a_rebuild(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Context(get_context().info, False)._build_with_disk_cache(SOURCE, "")
    second = Context(get_context().info, False)
    monkeypatch.setattr(second, "_build_source", None)
    monkeypatch.setattr(second, "build", second._build_with_disk_cache)
    x = DeviceMatrix.from_host(second, [21.0])
    Kernel(second, SOURCE, "twice", [Access.IN_OUT])(1, None, x)
    assert x.to_host() == [42]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_fork_raises():
    context = get_context()
    x = DeviceMatrix.from_host(context, [1.0])
    twice = Kernel(context, SOURCE, "twice", [Access.IN_OUT])
    twice(1, None, x)

    def use_in_child():
        uses = [get_context, x.to_host, x.wait_for_write_events, x.copy, lambda: twice(1, None, x)]
        for use in uses:
            with pytest.raises(RuntimeError, match="before a fork"):
                use()
        x.release()

    process = multiprocessing.get_context("fork").Process(target=use_in_child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert x.to_host() == [2]


def test_missing_driver_is_reported(tmp_path, monkeypatch):
    code = (
        "from stanopencl.runtime.opencl.context import *; print(list_devices(), describe_devices())"
    )
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    output = capture_output(code, OCL_ICD_VENDORS=str(tmp_path), XDG_DATA_HOME=str(tmp_path))
    assert output.startswith("[] no OpenCL driver") and "stanopencl install pocl" in output


def test_kernel_runs_with_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    code = (
        "from stanopencl.runtime.install import _run_test_kernel; _run_test_kernel(); print('ran')"
    )
    assert capture_output(code, XDG_CACHE_HOME=str(tmp_path / "file")) == "ran\n"
