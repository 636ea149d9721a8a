"""`Fit.loo` and `Fit.compute_moments`, against ArviZ and NumPy on saved draws."""

import json
import pickle
import warnings

import arviz
import numpy as np
import pandas
import pytest

import stanopencl
from stanopencl import Fit
from stanopencl.cli.main import main
from stanopencl.inference.recomputation import reductions, streams
from stanopencl.runtime.errors import DataError, UsageError
from stanopencl.runtime.opencl.context import get_context
from tests.inference.csv_files import write_chains

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto")
MODEL = """
data { int N; vector[N] x; vector[N] y; }
parameters { real a; real b; real<lower=0> sigma; }
transformed parameters { matrix[2, 3] grid = [[1, 2, 3], [4, 5, 6]] * a; }
model { y ~ normal(a + b * x, sigma); }
"""
QUANTITIES = """
generated quantities {
  array[N] real y_rep = normal_rng(a + b * x, sigma);
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | a + b * x[n], sigma);
  %s
}
"""
X = np.linspace(-1, 1, 70)
DATA = {"N": 70, "x": X, "y": X + np.random.default_rng(0).standard_t(2, 70)}
PARAMETERS = ["a", "b", "sigma"]


def run_sampler(path, variables):
    options = {"seed": 3, "iter_warmup": 150, "iter_sampling": 150, "show_progress": False}
    return stanopencl.sample(path, DATA, variables=variables, **options)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("loo") / "model.stan").write_text(MODEL + QUANTITIES % "")
    return path


@pytest.fixture(scope="module")
def fit(path):
    return run_sampler(path, PARAMETERS)


@pytest.fixture(scope="module")
def expected(path):
    return arviz.loo(run_sampler(path, [*PARAMETERS, "log_lik"]).to_arviz(), pointwise=True)


def get_pointwise_elpd(result):
    return result.elpd_i if hasattr(result, "elpd_i") else result.loo_i


def assert_equal_results(actual, expected):
    assert type(actual) is type(expected)
    for name in ("elpd", "elpd_loo", "se", "p", "p_loo", "n_samples", "good_k", "warning"):
        assert getattr(actual, name, 0) == pytest.approx(getattr(expected, name, 0), abs=1e-7)
    np.testing.assert_allclose(get_pointwise_elpd(actual), get_pointwise_elpd(expected), atol=1e-8)
    np.testing.assert_allclose(actual.pareto_k, expected.pareto_k, atol=1e-8)
    assert actual.pareto_k.dims == expected.pareto_k.dims and str(actual) == str(expected)


def test_recomputed_loo_equals_arviz_and_stays_on_the_device(fit, expected, capsys):
    transfers = get_context().transfers
    previous_bytes = transfers.downloaded_bytes
    actual = fit.loo()
    assert transfers.downloaded_bytes - previous_bytes < 8 * 600 * DATA["N"] / 2
    assert_equal_results(actual, expected)
    assert "may differ" not in capsys.readouterr().err
    comparison = arviz.compare({"actual": actual, "expected": expected})
    np.testing.assert_allclose(comparison["elpd_diff"], 0, atol=1e-6)


def test_blocks_and_batches_do_not_change_the_result(fit, expected, monkeypatch):
    monkeypatch.setattr(reductions, "_HOST_STATE_BYTES", 20_000)
    monkeypatch.setattr(reductions, "_SCRATCH_BYTES", 5_000)
    monkeypatch.setattr(streams, "_MAX_BATCH_ROWS", 7)
    assert_equal_results(fit.loo(), expected)


def test_batches_that_pass_through_the_host(fit, expected, monkeypatch):
    monkeypatch.setattr(streams.RecomputedStream, "_evaluate_on_device", lambda *arguments: None)
    monkeypatch.setattr(streams, "_HOST_BATCH_BYTES", 50_000)
    assert_equal_results(fit.loo(), expected)


@pytest.mark.parametrize(("chain_count", "draw_count"), [(1, 21), (2, 60), (4, 1000)])
def test_extreme_saved_values_equal_arviz(chain_count, draw_count, tmp_path):
    noise = np.random.default_rng(1).normal(size=(chain_count, draw_count))
    columns = [noise, -(noise**2), -50 * noise**4, 1e-4 * noise - 1e3, np.round(3 * noise, 1)]
    columns += [np.sort(noise), -np.sort(noise), np.repeat(noise, 2, 1)[:, :draw_count], 0 * noise]
    names = ["a", *(f"log_lik.{i}.{j}" for j in (1, 2, 3) for i in (1, 2, 3))]
    fit = Fit(write_chains(tmp_path, names, np.stack([noise, *columns], axis=-1)))
    with warnings.catch_warnings(action="ignore"):
        expected = arviz.loo(fit.to_arviz(), pointwise=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_equal_results(fit.loo(), expected)
    assert any("Pareto k of" in str(warning.message) for warning in caught) == expected.warning


@pytest.mark.parametrize("name", ["y_rep", "grid", "sigma"])
def test_moments_equal_those_of_saved_draws(name, fit, path):
    draws = run_sampler(path, [name]).stan_variable(name)
    mean, sd = fit.compute_moments(name)
    assert mean.shape == sd.shape == draws.shape[1:]
    np.testing.assert_allclose([mean, sd], [draws.mean(0), draws.std(0, ddof=1)], rtol=1e-9)


def test_changed_data_is_reported(fit, capsys):
    data = DATA | {"x": DATA["x"] + 10}
    shift = fit.compute_moments("y_rep", data=data).mean - fit.compute_moments("y_rep").mean
    np.testing.assert_allclose(shift, 10 * fit.b.mean())
    assert "may differ" not in capsys.readouterr().err
    fit.loo(data=data)
    assert "the program or the data may differ" in capsys.readouterr().err


def test_rejected_draw_is_an_error(fit, stan_file):
    path = stan_file(MODEL + QUANTITIES % 'if (a > 0.2) reject("a is large");')
    with pytest.raises(DataError, match=f"at draw {np.argmax(fit.a > 0.2) + 1}: a is large"):
        fit.loo(stan_file=path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_value_that_is_not_finite_is_an_error(value, tmp_path):
    draws = np.random.default_rng(0).normal(size=(1, 50, 2))
    draws[0, 30, 1] = value
    with pytest.raises(DataError, match=r"1 element\(s\) .* the first is log_lik\[2\]"):
        Fit(write_chains(tmp_path, ["log_lik.1", "log_lik.2"], draws)).loo()


def test_bad_arguments_are_named(fit, tmp_path):
    short = Fit(write_chains(tmp_path, ["log_lik", "z.real", "z.imag"], np.ones((1, 3, 3))))
    for call, message in [
        (lambda: fit.loo("loglik"), "no variable loglik; there are: a, b"),
        (lambda: fit.loo(reff=0), "reff is 0"),
        (lambda: fit.loo(chains=1), "no option chains"),
        (pickle.loads(pickle.dumps(fit)).loo, "pass stan_file and data"),
        (lambda: short.compute_moments("z"), "z is a tuple or is complex"),
        (short.loo, "the fit has 3"),
    ]:
        with pytest.raises((UsageError, DataError), match=message):
            call()


def test_command_prints_the_result(fit, path, expected, tmp_path, capsys):
    (data := tmp_path / "data.json").write_text(json.dumps(DATA, default=list))
    command = ["loo", path, "--data", data, "--previous-fit", *fit.csv_files]
    command = list(map(str, [*command, "--pointwise", tmp_path / "loo.csv"]))
    assert main(command) == 0 and capsys.readouterr().out == f"{expected}\n"
    table = pandas.read_csv(tmp_path / "loo.csv")
    np.testing.assert_allclose(
        table.T, [get_pointwise_elpd(expected), expected.pareto_k], atol=1e-8
    )
    assert main(command) == 1 and "not overwritten" in capsys.readouterr().err
