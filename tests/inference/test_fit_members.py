"""The members that `Fit` shares with cmdstanpy's result, and `Fit.to_arviz`."""

import arviz
import cmdstanpy
import numpy as np
import pandas
import pytest
import xarray

from stanopencl import Fit
from stanopencl.inference import arviz_conversion
from stanopencl.inference.runs import ModelInputs
from stanopencl.runtime.errors import Unavailable, UsageError
from tests.inference.csv_files import write_chains
from tests.inference.test_runs import PROGRAM, run_sampler


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    (path := tmp_path_factory.mktemp("members") / "model.stan").write_text(PROGRAM)
    return run_sampler(path, chain_ids=[4, 9], save_warmup=True, thin=3, max_treedepth=2)


@pytest.fixture(scope="module")
def reference(fit):
    return cmdstanpy.from_output_files(fit.csv_files[0].parent)


@pytest.fixture
def synthetic(tmp_path):
    names = ["a", *(f"{name}.{n}" for name in ("log_lik", "y_rep") for n in (1, 2, 3))]
    paths = write_chains(tmp_path, names, np.random.default_rng(0).normal(size=(2, 200, 7)) / 5)
    return Fit(paths, ModelInputs("model.stan", {"y": [1, 2, 3]}, {}))


def test_members_equal_those_of_cmdstanpy(fit, reference):
    names = "divergences step_size inv_metric metric_type thin num_draws_warmup"
    for name in [*names.split(), "num_draws_sampling", "grid"]:
        for actual in (fit, Fit(fit.csv_files)):
            np.testing.assert_array_equal(getattr(actual, name), getattr(reference, name), name)
    is_at_limit = reference.draws()[..., fit.columns.index("treedepth__")] == 2
    assert is_at_limit.any() and fit.max_treedepths.tolist() == is_at_limit.sum(axis=0).tolist()
    for actual, expected in zip(Fit(fit.csv_files).time, fit.time, strict=True):
        assert actual == pytest.approx(expected, abs=2e-3) and expected["total"] > 0


@pytest.mark.parametrize("inc_warmup", [False, True])
def test_tables_equal_those_of_cmdstanpy(inc_warmup, fit, reference):
    for names in (None, "mu", ["grid", "chain__", "lp__", "grid"]):
        expected = reference.draws_pd(names, inc_warmup)
        pandas.testing.assert_frame_equal(fit.draws_pd(names, inc_warmup), expected)
    for names in ("mu", ["grid", "above"]):
        expected = reference.draws_xr(names, inc_warmup)
        xarray.testing.assert_equal(fit.draws_xr(names, inc_warmup), expected)


def test_variables_are_described(fit):
    assert "chains=2" in repr(fit) and "mu, sigma, pair, grid[2,3], above[8]" in repr(fit)
    assert "sigma" in dir(fit) and not hasattr(fit, "nu")
    expected = fit.summary().loc[["sigma", "mu"]]
    pandas.testing.assert_frame_equal(fit.summary(variables=["sigma", "mu"]), expected)
    for method in (fit.draws_pd, fit.draws_xr, lambda name: fit.summary(variables=name)):
        with pytest.raises(UsageError, match="no variable nu; there are: mu"):
            method("nu")


def test_unrecorded_members_are_none(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n")
    fit = Fit(path)
    members = fit.divergences, fit.step_size, fit.inv_metric, fit.gradient_count
    assert members == (None,) * 4 and np.isnan(fit.time[0]["total"])


def test_arviz_functions_accept_the_groups(synthetic):
    result = synthetic.to_arviz(
        posterior_predictive={"y": "y_rep"},
        observed_data="y",
        coords={"school": list("ABC")},
        dims={"y": ["school"], "log_lik": ["school"]},
    )
    assert list(result.posterior.data_vars) == list(arviz.summary(result).index) == ["a"]
    actual = result.posterior_predictive["y"].sel(school="B").values.ravel()
    np.testing.assert_array_equal(actual, synthetic.y_rep[:, 1])
    assert result.observed_data["y"].sel(school="C") == 3
    assert arviz.loo(result, pointwise=True).pareto_k.dims == ("school",)
    assert "posterior" in result.children
    assert "log_lik" in synthetic.to_arviz(log_likelihood=[]).posterior


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_likelihood": "ll"}, "no variable ll"),
        ({"observed_data": ["x"]}, "x, which is not in the data"),
        ({"dims": {"b": ["school"]}}, "b, which is in no group"),
    ],
)
def test_unknown_name_is_an_error(options, message, synthetic):
    with pytest.raises(UsageError, match=message):
        synthetic.to_arviz(**options)


def test_only_loo_needs_the_package_arviz(synthetic, monkeypatch):
    def raise_not_found(name):
        raise arviz_conversion.metadata.PackageNotFoundError(name)

    synthetic.to_arviz()  # imports the packages that read their own versions
    monkeypatch.setattr(arviz_conversion.metadata, "version", raise_not_found)
    assert isinstance(synthetic.to_arviz(), xarray.DataTree)
    with pytest.raises(Unavailable, match="pip install arviz"):
        synthetic.loo()
