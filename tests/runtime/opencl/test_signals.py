import pytest

from tests.processes import run_python

# The division by zero needs PoCL's own SIGFPE handler.
SCRIPT = """
import faulthandler, os, signal, sys, threading
import numpy
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix

def run_kernel():
    source = f"kernel void f(global int* x) {{ x[0] = x[0] / x[1]; x[1] = {os.getpid()}; }}"
    x = DeviceMatrix.from_host(get_context(), numpy.int32([1, 0]))
    Kernel(get_context(), source, "f", [Access.IN_OUT])(1, None, x)
    assert x.to_host()[1] == os.getpid()

def get_dispositions():
    rows = (line.split() for line in open("/proc/self/status"))
    masks = [int(row[1], 16) for row in rows if row[0] in ("SigBlk:", "SigIgn:", "SigCgt:")]
    return [mask & (2**31 - 1) & ~(1 << signal.SIGFPE - 1) for mask in masks]

for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: print(signal.Signals(number).name))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
faulthandler.register(signal.SIGUSR2)
before = get_dispositions()
if sys.argv[1] == "main":
    run_kernel()
else:
    (thread := threading.Thread(target=run_kernel)).start()
    thread.join()
assert get_dispositions() == before
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGTERM):
    signal.raise_signal(number)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("SIGINT")
"""


@pytest.mark.parametrize("thread", ["main", "worker"])
def test_drivers_leave_signal_handlers_unchanged(thread):
    process = run_python("-c", SCRIPT, thread)
    assert process.stdout.split() == ["SIGUSR1", "SIGTERM", "SIGINT"], process.stderr
    assert "most recent call first" in process.stderr and "Traceback" not in process.stderr
