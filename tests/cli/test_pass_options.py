import shutil
from pathlib import Path

import pytest

from stanopencl.cli.main import main
from tests.processes import run_python

MODEL = Path(__file__).parents[2] / "models" / "eight_schools.stan"
MODULE = Path("model_opencl.py")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copy(MODEL, tmp_path / "model.stan")
    monkeypatch.chdir(tmp_path)


def compile_module(*options):
    assert main(["compile", "model.stan", *options]) == 0
    return MODULE.read_text()


def list_dumped_passes(directory):
    return [path.stem.split("-", 2)[2] for path in sorted(Path(directory).glob("density-*.ir"))]


def test_dump_ir_writes_each_program_after_each_pass():
    assert compile_module("--dump-ir", "new/ir") == compile_module()
    assert list_dumped_passes("new/ir")[:2] == ["lowering", "forward-stores"]
    paths = sorted(Path("new/ir").iterdir())
    last_dumps = {path.name.split("-")[0]: path.read_text() for path in paths}
    assert last_dumps.keys() == {"density", "gradient", "constrain", "unconstrain"}
    assert all(f"kernel {name}_1" in text for name, text in last_dumps.items())


def test_dump_directory_that_is_a_file_is_an_error(capsys):
    assert main(["compile", "model.stan", "--dump-ir", "model.stan"]) == 1
    assert capsys.readouterr().err == "stanopencl: model.stan: File exists\n"
    assert not MODULE.exists()


def test_disable_pass_is_repeatable():
    disabled = ("--disable-pass", "fuse-loops", "--disable-pass", "vectorize")
    assert compile_module("--dump-ir", "some", *disabled) != compile_module("--dump-ir", "all")
    skipped = {*list_dumped_passes("all")} - {*list_dumped_passes("some")}
    assert skipped == {"fuse-loops", "vectorize"}


@pytest.mark.parametrize(
    ("name", "problem"), [("fuse", "does not exist"), ("differentiate", "is required")]
)
def test_unknown_or_required_pass_cannot_be_disabled(name, problem, capsys):
    assert main(["compile", "model.stan", "--disable-pass", name]) == 2
    message, optional_passes = capsys.readouterr().err.split("; these can be disabled:")
    assert message == f"stanopencl: the pass {name!r} {problem}"
    assert "fuse-loops" in optional_passes and "differentiate" not in optional_passes
    assert not MODULE.exists()


def test_verify_ir_reports_a_broken_pass():
    """It runs in a subprocess, since `conftest.py` always enables the verifier."""
    code = """if True:
        from dataclasses import replace
        from stanopencl.cli.main import main
        from stanopencl.pipeline import PIPELINE
        index = [p.name for p in PIPELINE].index("lower-grid-reductions")
        PIPELINE[index] = replace(PIPELINE[index], transform=lambda program: program)
        print(main(["compile", "model.stan"]), main(["compile", "model.stan", "--verify-ir"]))"""
    process = run_python("-c", code)
    assert process.stdout == "0 1\n"
    assert "in gradient, after extract-kernels: a kernel has a race on" in process.stderr
