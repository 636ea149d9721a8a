"""A program with a function that only the installed CmdStan knows."""

import pytest

from stanopencl.cli.main import main
from stanopencl.compiler import compile_program
from stanopencl.frontend import signatures
from stanopencl.frontend.parser import parse_text
from stanopencl.frontend.source import StanError
from stanopencl.loader import load_text

PROGRAM = "functions {{ real f(real x) {{ return x; }} }} parameters {{ real a; }} model {{ {}; }}"


@pytest.fixture
def newer_cmdstan(tmp_path, monkeypatch):
    """Install a CmdStan whose stanc accepts every program that has no `typo`."""
    (tmp_path / "makefile").write_text("CMDSTAN_VERSION := 2.99")
    stanc = tmp_path / "bin" / "stanc"
    stanc.parent.mkdir()
    stanc.write_text('#!/bin/sh\n! grep -q typo "$2"\n')
    stanc.chmod(0o755)
    monkeypatch.setenv("CMDSTAN", str(tmp_path))


@pytest.mark.parametrize(
    "statement",
    ["target += novel(a)", "a ~ novel(1)", "target += exp(a, a)", "target += novel(f, a)"],
)
def test_unknown_call_falls_back(newer_cmdstan, statement, tmp_path, capsys):
    (tmp_path / "model.stan").write_text(PROGRAM.format(statement))
    assert main(["compile", str(tmp_path / "model.stan"), "--explain"]) == 0
    assert "the installed CmdStan accepts this, but" in capsys.readouterr().err
    assert "PROMOTED = False" in (tmp_path / "model_opencl.py").read_text()


def test_call_that_cmdstan_rejects_is_an_error(newer_cmdstan):
    with pytest.raises(StanError, match="there is no function 'typo'"):
        compile_program(parse_text(PROGRAM.format("target += typo(a)")), "model.stan")


@pytest.mark.slow
def test_unknown_function_runs_on_cmdstan(monkeypatch, request):
    monkeypatch.delitem(signatures._load_paragraphs(), "cbrt")
    signatures.find_best_matches.cache_clear()
    request.addfinalizer(signatures.find_best_matches.cache_clear)
    with load_text(PROGRAM.format("target += 12 * cbrt(a)")) as model:
        assert model.backend == "stan"
        assert model.log_density_gradient([8.0]) == (pytest.approx(24), pytest.approx([1]))
