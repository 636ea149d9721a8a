"""A pytest plugin that leaves out, and counts, the tests whose dependencies are not installed.

Tests that match `NODE_ID_PATTERNS` are deselected. Any other test is skipped at the point where
it uses a missing dependency, so that the remaining tests of its module still run.
"""

import sys
from fnmatch import fnmatch
from importlib.util import find_spec

import pytest

from stanopencl.runtime.cmdstan.toolchain import find_cmdstan
from stanopencl.runtime.errors import Unavailable

NODE_ID_PATTERNS = {
    "CmdStan": [
        "tests/runtime/cmdstan/test_bridge.py::*",
        "tests/runtime/cmdstan/test_fixed_data.py::*",
        "tests/runtime/test_install.py::test_existing_installation_is_used",
        "tests/cli/test_check.py::*ill_conditioning*",
        "tests/cli/test_main.py::test_check*",
    ],
    "nutpie": ["*::*nutpie*"],
}
# The submodules of each optional package that the tests import.
OPTIONAL_PACKAGES = {
    "arviz": [],
    "arviz_base": [],
    "arviz_stats": ["base"],
    "cmdstanpy": [],
    "nutpie": ["compiled_pyfunc"],
    "xarray": [],
    "zarr": [],
}


class MissingModule:
    """A placeholder that can be imported, and skips the test that calls any of its attributes."""

    __spec__ = None

    def __init__(self, package):
        self.package = package

    def __getattr__(self, name):
        if name.startswith("_") or name.startswith("pytest"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        pytest.skip(f"{self.package} is not installed")


def get_cmdstan_error():
    """Return the message of the failed search for CmdStan, or None if CmdStan is installed."""
    try:
        find_cmdstan()
    except Unavailable as error:
        return str(error)
    return None


CMDSTAN_ERROR = get_cmdstan_error()
MISSING_PACKAGES = [package for package in OPTIONAL_PACKAGES if not find_spec(package)]
MISSING = MISSING_PACKAGES + (["CmdStan"] if CMDSTAN_ERROR else [])


def pytest_configure():
    for package in MISSING_PACKAGES:
        for name in (package, *(f"{package}.{child}" for child in OPTIONAL_PACKAGES[package])):
            sys.modules[name] = MissingModule(package)


def pytest_collection_modifyitems(config, items):
    patterns = [pattern for name in MISSING for pattern in NODE_ID_PATTERNS.get(name, [])]
    deselected = [item for item in items if any(fnmatch(item.nodeid, p) for p in patterns)]
    if hasattr(config, "workerinput"):
        # pytest-xdist does not count the tests that its workers deselect.
        for item in deselected:
            item.add_marker(pytest.mark.skip(f"deselected: needs one of {', '.join(MISSING)}"))
    else:
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if (
        report.failed
        and CMDSTAN_ERROR
        and call.excinfo
        and CMDSTAN_ERROR in str(call.excinfo.value)
    ):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, "CmdStan is not installed")
    return report


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"missing dependencies: {', '.join(MISSING) or 'none'}")
