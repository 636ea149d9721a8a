"""The worked example of docs/workflow.md, at a small size."""

import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples/multilevel_workflow.py"


def test_example_draws_its_pictures_and_prefers_the_true_model(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    arguments = ["--rows", "1000", "--draws", "100", "--output-dir", str(tmp_path)]
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), *arguments])
    comparison = runpy.run_path(str(EXAMPLE))["main"]()
    assert comparison.index[0] == "varying slopes" and len(list(tmp_path.glob("*.png"))) == 4
