from collections import defaultdict
from dataclasses import replace

import pytest

from stanopencl.cost_model import create_device_profile
from stanopencl.passes.manager import PassManager
from stanopencl.runtime.opencl.context import Context, get_context
from tests.poison import poison_device_memory


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite the golden files")
    parser.addoption("--full", action="store_true", help="also run slow tests, and every case")


def pytest_collection_modifyitems(config, items):
    """Without `--full`, apply the markers that keep the suite within CI's time limit."""
    cases = defaultdict(dict)

    def is_selected(item):
        if not (marker := item.get_closest_marker("sampled")):
            return not item.get_closest_marker("slow")
        key = id(item.callspec.params[marker.kwargs["by"]]) if marker.kwargs else item.nodeid
        indices = cases[item.function]
        return indices.setdefault(key, len(indices)) % marker.args[0] == 0

    if not config.getoption("--full"):
        selected, deselected = [], []
        for item in items:
            (selected if is_selected(item) else deselected).append(item)
        config.hook.pytest_deselected(items=deselected)
        items[:] = selected


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    poison_device_memory(monkeypatch.setattr)


@pytest.fixture(autouse=True, scope="session")
def verified_ir():
    initialize = PassManager.__init__

    def initialize_with_verifier(self, pipeline, options):
        initialize(self, pipeline, replace(options, verify=True))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(PassManager, "__init__", initialize_with_verifier)
        yield


@pytest.fixture(autouse=True)
def builds_without_warnings(monkeypatch):
    build = Context.build

    def build_and_check_log(self, source, options=""):
        program = build(self, source, options)
        # NVIDIA's compiler logs a `noinline` warning for every kernel.
        lines = [line for line in program.log.splitlines() if "noinline" not in line]
        assert "#warning" in source or not any("warning" in line.lower() for line in lines), (
            program.log
        )
        return program

    monkeypatch.setattr(Context, "build", build_and_check_log)


@pytest.fixture(params=["native profile", "portable GPU profile"])
def profiled_context(request, monkeypatch):
    """The default context, with its own profile and with that of a GPU from an unknown vendor."""
    context = get_context()
    if request.param != "native profile":
        info = replace(context.info, kind="gpu", is_nvidia=False, max_work_group_size=128)
        monkeypatch.setattr(
            context, "profile", create_device_profile(replace(info, compute_units=2))
        )
    return context
