import subprocess
import sys

import pytest

from stanopencl.runtime.cache.directories import get_cache_entry
from stanopencl.runtime.cache.eviction import LIMIT_VARIABLE
from stanopencl.runtime.errors import UsageError
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.drivers import POCL
from tests.processes import run_python

USE_ENTRIES = """
import sys
from stanopencl.runtime.cache.directories import get_cache_entry
for name in sys.argv[1:]:
    get_cache_entry("test", [name], lambda directory: (directory / name).write_bytes(bytes(10**6)))
"""
# Prints the result of a kernel that adds argv[1], and the cached kernel files that Python opened.
RUN_KERNEL = """
import sys
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
source = "kernel void f(global int* x) { x[0] += %s; }" % sys.argv[1]
kernel = Kernel(get_context(), source, "f", [Access.IN_OUT])
kernel.handle
if sys.argv[2:]:
    print(flush=True), input()
x = DeviceMatrix.from_host(get_context(), [1], dtype="int32")
kernel(1, None, x)
print(x.to_host()[0], sum(path.endswith(".bc") for path in opened))
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    get_context()  # so that this process's PoCL keeps the usual cache
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    return tmp_path / "stanopencl"


@pytest.fixture
def require_pocl():
    if get_context().info.platform != POCL:
        pytest.skip("the default device is not PoCL's")


def use_entries(*names, limit):
    process = run_python("-c", USE_ENTRIES, *names, **{LIMIT_VARIABLE: limit})
    assert process.returncode == 0, process.stderr


def list_entries(root):
    return sorted(path.name for path in root.glob("test/*/?"))


def test_least_recently_used_entry_is_evicted(root):
    use_entries("a", "b", "c", "a", limit=10)
    use_entries("d", limit=3.5)
    assert list_entries(root) == ["a", "c", "d"]
    assert len(list(root.glob("test/*.lock"))) == 3


def test_entries_stay_only_while_their_process_runs(root):
    get_cache_entry("test", ["a"], lambda directory: (directory / "a").write_bytes(b"content"))
    use_entries("b", "c", limit=0)
    assert list_entries(root) == ["a", "b", "c"]
    use_entries("a", limit=0)
    assert list_entries(root) == ["a"]
    assert len(list(root.glob("processes/*"))) == 2


@pytest.mark.parametrize("limit", ["2G", "-1", "nan"])
def test_invalid_limit_is_a_usage_error(limit, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, limit)
    with pytest.raises(UsageError, match=LIMIT_VARIABLE):
        get_cache_entry("test", [], lambda directory: None)


def test_pocl_build_reads_only_its_own_entry(root, require_pocl):
    outputs = [run_python("-c", RUN_KERNEL, addend).stdout for addend in (1, 2, 1)]
    assert outputs == ["2 0\n", "3 0\n", "2 1\n"]
    assert len(list(root.glob("pocl/*/**/f.so"))) == 2


def test_pocl_entry_is_pinned_between_build_and_launch(root, require_pocl):
    command = [sys.executable, "-c", RUN_KERNEL, "5", "pause"]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.readline()
        use_entries("a", limit=0)
        assert list(root.glob("pocl/*/**/program.bc"))
        assert process.communicate("\n", timeout=120)[0] == "6 0\n"
    use_entries("b", limit=0)
    assert not list(root.glob("pocl/*"))


@pytest.mark.parametrize("preamble", ["", "import pyopencl"])
def test_corrupt_pyopencl_cache_is_harmless(preamble, tmp_path):
    create_cache = """import pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
cl.Program(context, "kernel void f(global int* x) {}").build().f"""
    run_python("-c", create_cache)
    if not (databases := list(tmp_path.rglob("*.sqlite"))):
        pytest.skip("pyopencl finds no driver by itself")
    for path in databases:
        path.write_bytes(b"corrupt" * 1000)
    process = run_python("-W", "error", "-c", preamble + RUN_KERNEL, 1)
    assert (process.stdout, process.stderr) == ("2 0\n", "")
