"""Run cmdstanpy's own tests against stanopencl's executable.

    python scripts/cmdstanpy_conformance.py CHECKOUT [PYTEST_ARGUMENT ...]

CHECKOUT is a checkout of stan-dev/cmdstanpy at the installed version. Its tests run in a copy, and
each model that they compile becomes a launcher. Every test must pass, except for those in
`EXPECTED_FAILURES`. CmdStan must be installed, for `stansummary` and for what is passed on to it.
"""

import contextlib
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest
from cmdstanpy import CmdStanModel, compilation

from stanopencl.cli.main import main as run_stanopencl
from stanopencl.runtime.cmdstan.toolchain import find_cmdstan

MODULES = ("sample", "optimize", "generate_quantities", "pathfinder", "laplace", "log_prob")
# These assume one process for each chain, which cmdstanpy starts if STAN_THREADS is false.
UNTHREADED_TESTS = {
    "test_bernoulli_good",
    "test_multi_proc_1",
    "test_multi_proc_2",
    "test_show_console",
    "test_show_progress",
    "test_save_csv",
}
EXPECTED_FAILURES = {
    "test_sample.py::test_bernoulli_bad": "missing data is reported in other words",
    "test_sample.py::test_sample_no_params": "it runs as fixed_param, so there is no NaN step size",
    "test_sample.py::test_sample_sporadic_exception": "with other draws, no proposal is rejected",
    "test_sample.py::test_save_profile": "no profile file is written",
    "test_pathfinder.py::test_inits_for_pathfinder": "an invalid initial value is an error",
    "test_pathfinder.py::test_pathfinder_no_lp_calc": "without calculate_lp, every lp__ is NaN",
    "test_pathfinder.py::test_pathfinder_threads": "num_threads is accepted without a rebuild",
}
if os.geteuid() == 0:
    EXPECTED_FAILURES["test_sample.py::test_save_csv"] = "root can write to a read-only directory"


def write_launcher(src: str, *arguments: Any, **options: Any) -> str:
    """Stands in for cmdstanpy's `compile_stan_file`."""
    executable = Path(src).with_suffix("")
    if not executable.exists():
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            status = run_stanopencl(["compile", str(src), "--executable", str(executable)])
        if status:
            raise ValueError(messages.getvalue())
    return str(executable)


class Plugin:
    def __init__(self) -> None:
        self.delegating_tests: set[str] = set()

    @pytest.fixture(autouse=True)
    def observe_executable(
        self, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        get_info, run_process = CmdStanModel.exe_info, CmdStanModel._run_cmdstan

        def run_and_record(model: CmdStanModel, runset: Any, idx: int, **options: Any) -> None:
            run_process(model, runset, idx, **options)
            if "runs on CmdStan" in Path(runset.stdout_files[idx]).read_text():
                self.delegating_tests.add(request.node.nodeid)

        monkeypatch.setattr(CmdStanModel, "_run_cmdstan", run_and_record)
        if request.node.originalname in UNTHREADED_TESTS:
            monkeypatch.setattr(
                CmdStanModel, "exe_info", lambda model: get_info(model) | {"STAN_THREADS": "false"}
            )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.line(f"{len(self.delegating_tests)} tests passed a command on to CmdStan")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # These reload cmdstanpy's modules, after which its results cannot be pickled.
        items.sort(key=lambda item: item.name == "test_no_xarray")
        for item in items:
            if reason := EXPECTED_FAILURES.get(item.nodeid.removeprefix("test/")):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=False))


def main() -> int:
    if len(sys.argv) < 2 or not (tests := Path(sys.argv[1], "test").absolute()).is_dir():
        sys.exit(__doc__)
    os.environ["CMDSTAN"] = str(find_cmdstan())
    compilation.compile_stan_file = write_launcher
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        shutil.copytree(tests, "test")
        sys.path.insert(0, directory)
        files = [f"test/test_{name}.py" for name in MODULES]
        return pytest.main(["--rootdir=.", "-rfEx", *files, *sys.argv[2:]], [Plugin()])


if __name__ == "__main__":
    sys.exit(main())
