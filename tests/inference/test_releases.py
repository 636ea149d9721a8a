"""Output of each release opens in this version. The stored files are never regenerated."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import stanopencl

RELEASES = sorted((Path(__file__).parent / "releases").iterdir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def list_csv_files(directory):
    return sorted(directory.glob("*.csv"))


@pytest.mark.parametrize(
    ("method", "shape"),
    [("sample", (4, 2, 15)), ("optimize", (1, 1, 9)), ("generate_quantities", (4, 2, 4))],
)
def test_every_stored_value_is_read(release, method, shape, capsys):
    paths = list_csv_files(release / method)
    fit = stanopencl.Fit(paths)
    assert fit.draws().shape == shape and fit.settings["method"] == method
    for chain, path in enumerate(paths):
        header, *rows = (line for line in path.read_text().splitlines() if line[0] != "#")
        assert fit.columns == header.split(",")
        expected = [list(map(float, row.split(","))) for row in rows]
        assert fit.draws(inc_warmup=True)[:, chain].tolist() == expected
    assert "grid[2,1]" in fit.report() and not capsys.readouterr().err


def test_stored_draws_and_metrics_are_valid_inputs(release):
    program, paths = release / "model.stan", list_csv_files(release / "sample")
    stored = stanopencl.Fit(list_csv_files(release / "generate_quantities"))
    actual = stanopencl.generate_quantities(program, None, paths)
    np.testing.assert_allclose(actual.draws(), stored.draws(), rtol=1e-14)
    metrics = sorted(release.glob("sample/*_metric.json"))
    options = {"chains": 2, "iter_warmup": 0, "iter_sampling": 1, "show_progress": False}
    fit = stanopencl.sample(program, seed=1, inv_metric=metrics, **options)
    for new_path, old_path in zip(fit.csv_files, paths, strict=True):
        new, old = (p.read_text().split("mass matrix:\n")[1] for p in (new_path, old_path))
        assert new.splitlines()[0] == old.splitlines()[0]


def test_stored_pickle_opens(release, monkeypatch):
    monkeypatch.chdir(release)
    fit = pickle.loads(Path("fit.pickle").read_bytes())
    expected = stanopencl.Fit(list_csv_files(release / "sample"))
    np.testing.assert_array_equal(fit.draws(), expected.draws())
