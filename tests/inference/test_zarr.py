"""Zarr output as users see it: the store, the tools that open it, and its conversion to CSV."""

import json
import pickle
import shutil
from pathlib import Path

import arviz
import cmdstanpy
import numpy as np
import pytest
import xarray

import stanopencl
from stanopencl import Fit
from stanopencl.cli.main import main
from stanopencl.inference.output import zarr_array, zarr_layout
from stanopencl.inference.runs import OutputOptions, create_output
from stanopencl.inference.settings import build_config
from stanopencl.runtime.errors import DataError, UsageError
from tests.inference.test_runs import BACKENDS, DATA, PROGRAM, run_sampler

STORES = Path(__file__).parent / "stores"  # by format version; they are never regenerated


@pytest.fixture
def path(stan_file):
    return stan_file(PROGRAM)


def open_tree(store, **options):
    return xarray.open_datatree(store, engine="zarr", **options)


def write_store(directory, columns, chains):
    chain_ids = range(1, len(chains) + 1)
    with create_output(OutputOptions(directory, "zarr"), "model.stan", chain_ids) as output:
        output.write_header("model.stan", [build_config("x", {}, n, 1) for n in chain_ids], columns)
        for chain, rows in enumerate(chains):
            for batch in np.array_split(rows, 3):
                output.append_rows(chain, batch)
    return output.paths[0]


@BACKENDS
def test_default_store_equals_csv_output(backend, path, tmp_path):
    options = {"backend": backend, "save_warmup": True, "thin": 3, "variables": ["pair", "grid"]}
    expected = run_sampler(path, output_dir=tmp_path / "csv", **options)
    original = run_sampler(path, **options)
    assert expected.zarr_store is None
    assert list(original.zarr_store.parent.iterdir()) == [original.zarr_store]
    fit = pickle.loads(pickle.dumps(original))
    shutil.rmtree(original.zarr_store)
    fit.save_csvfiles(tmp_path / "saved")
    assert {file.parent for file in fit.csv_files} == {tmp_path / "saved"}
    for actual in (fit, cmdstanpy.from_output_files(tmp_path / "saved")):
        np.testing.assert_array_equal(
            actual.draws(inc_warmup=True), expected.draws(inc_warmup=True)
        )
        np.testing.assert_array_equal(actual.inv_metric, expected.inv_metric)
        np.testing.assert_array_equal(actual.step_size, expected.step_size)
    assert fit.report() == expected.report() and fit.settings["backend"] == backend
    tree = open_tree(fit.zarr_store)
    np.testing.assert_array_equal(tree.posterior["grid"], expected.to_arviz().posterior["grid"])
    assert tree.warmup_posterior["pair.2"].shape == (4, 67, 2)
    assert tree.sample_stats["diverging"].dtype == bool


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_consolidated", [True, False])
@pytest.mark.parametrize("chunk_bytes", [64, 2**25])
def test_xarray_reads_every_type(is_consolidated, chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(zarr_layout, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(zarr_array, "_LONG_ROW_BYTES", 50)
    columns = ["draw", "m_dim_0", *(f"m.{i}.{j}.{k}" for k in "12" for j in "123" for i in "12")]
    columns += [f"z.{i}.{component}" for i in "12" for component in ("real", "imag")]
    members = ["1", *(f"2.{k}.{l}" for l in "123" for k in "12")]
    columns += [f"t.{i}.{j}:{member}" for j in "12" for i in "123" for member in members]
    chains = np.random.default_rng(0).normal(size=(3, 11, len(columns)))
    store = write_store(tmp_path, columns, chains)
    np.testing.assert_array_equal(Fit(store).draws().swapaxes(0, 1), chains)
    np.testing.assert_array_equal(
        Fit(store).read_columns([30, 2, 2, 9])[:, 1], chains[1][:, [30, 2, 2, 9]]
    )
    posterior = xarray.open_zarr(store, "posterior", None, consolidated=is_consolidated)
    for name, index, column in [
        ("draw__", (), "draw"),
        ("m_dim_0__", (), "m_dim_0"),
        ("m", (0, 2, 1), "m.1.3.2"),
        ("z.imag", (1,), "z.2.imag"),
        ("t.1", (2, 0), "t.3.1:1"),
        ("t.2", (1, 0, 0, 2), "t.2.1:2.1.3"),
    ]:
        np.testing.assert_array_equal(
            posterior[name][..., *index], chains[..., columns.index(column)]
        )


def test_arviz_computes_loo_from_the_store(tmp_path):
    chains = np.random.default_rng(0).normal(size=(2, 1100, 3)) / 5
    store = write_store(tmp_path, ["a", "log_lik.1", "log_lik.2"], chains)
    tree = open_tree(store)
    assert tree.posterior["draw"].values.tolist() == list(range(1100))
    actual = arviz.loo(tree if arviz.__version__ >= "1" else arviz.from_datatree(tree))
    assert str(actual) == str(arviz.loo(Fit(store).to_arviz()))


def test_unequal_chains_show_no_unwritten_row(tmp_path):
    store = write_store(tmp_path, ["a"], [np.array([[1], [2], [3]]), np.array([[4], [5]])])
    assert Fit(store).stan_variable("a").tolist() == [1, 2, 3, 4, 5]
    assert open_tree(store).posterior["a"].values.tolist() == [[1, 2], [4, 5]]


def test_one_variable_needs_only_its_own_chunks(tmp_path):
    store = write_store(tmp_path, ["a", "b"], np.arange(8.0).reshape(1, 4, 2))
    (store / "posterior/b/c.0.0").unlink()
    assert Fit(store).summary(variables="a")["Mean"].to_dict() == {"a": 3}
    with pytest.raises(DataError, match=r"b/c\.0\.0 is missing"):
        Fit(store).stan_variable("b")


def test_invalid_store_is_an_error(tmp_path):
    store = write_store(tmp_path, ["a"], np.ones((1, 4, 1)))
    with pytest.raises(DataError, match="not independent"):
        Fit([store, store])
    with pytest.raises(DataError, match="not a Zarr store"):
        Fit(tmp_path)
    (store / zarr_layout.LAYOUT_FILE).write_text('{"format_version": 99}')
    with pytest.raises(DataError, match="format version 99"):
        Fit(store)


@pytest.mark.parametrize("directory", sorted(STORES.iterdir()), ids=lambda path: path.name)
def test_every_format_version_opens(directory):
    assert (STORES / str(zarr_layout.FORMAT_VERSION)).exists()
    fit, expected = Fit(directory / "sample.zarr"), np.loadtxt(directory / "draws.txt")
    np.testing.assert_array_equal(fit.draws(concat_chains=True), expected)
    np.testing.assert_array_equal(Fit(fit.csv_files).draws(concat_chains=True), expected)
    assert fit.settings["seed"] == "1" and fit.inv_metric.shape == (2, 1)


@BACKENDS
def test_sig_figs_selects_csv_and_rounds(backend, path):
    exact, rounded = (run_sampler(path, backend=backend, sig_figs=n) for n in (None, 4))
    assert rounded.zarr_store is None and rounded.settings["sig_figs"] == "4"
    assert rounded.mu.tolist() == [float(f"{value:.4g}") for value in exact.mu]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_format": "netcdf"}, "output_format is 'netcdf'"),
        ({"sig_figs": 0}, "sig_figs is 0"),
        ({"sig_figs": 6, "output_format": "zarr"}, "applies only to"),
    ],
)
def test_bad_options_write_nothing(options, message, path, tmp_path):
    with pytest.raises(UsageError, match=message):
        run_sampler(path, output_dir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_commands_read_and_write_stores(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.json").write_text(json.dumps(DATA))
    common = [str(path), "--data", "data.json", "--seed", "3", "--output-format", "zarr"]
    assert main(["sample", *common, "--iter-sampling", "10", "--quiet"]) == 0
    (store,) = tmp_path.glob("*.zarr")
    assert main(["generate-quantities", *common, "--previous-fit", store.name]) == 0
    np.testing.assert_array_equal(Fit(tmp_path.glob("*-gq-*.zarr")).above, Fit(store).above)
    assert stanopencl.generate_quantities(path, DATA, store).zarr_store.is_dir()
