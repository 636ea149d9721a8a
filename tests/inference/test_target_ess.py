"""`target_ess` reports success only when every parameter has converged."""

import numpy as np
import pytest

from stanopencl.inference import statistics, stopping
from stanopencl.runtime.errors import UsageError
from tests.inference.sampler import CONSTRAINED, assert_mean, run_sampler, split_chains


@pytest.mark.parametrize("backend", ["opencl", pytest.param("stan", marks=pytest.mark.slow)])
def test_sampling_stops_at_the_target(backend, stan_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(stopping, "_MIN_SCREENED_COLUMNS", 0)
    monkeypatch.setattr(statistics, "_MIN_SELECTION", 1)
    options = {"target_ess": 1500, "thin": 2, "backend": backend, "output_dir": tmp_path}
    fit = run_sampler(stan_file(CONSTRAINED), **options)
    table = fit.summary(variables=["L", "p", "x", "z"]).dropna()
    assert len(table) == 10 and table["R_hat"].max() < 1.01
    assert 1500 <= table[["ESS_bulk", "ESS_tail"]].min(axis=None) < 4000
    assert -(-int(fit.settings["num_samples"]) // 2) == len(fit.draws())
    assert "target_ess=1500 was reached" in capsys.readouterr().err
    assert_mean(split_chains(fit, "p")[..., 2], 0.5)
    assert len(np.unique(fit.stan_variable("y"))) == 4 * len(fit.draws())


@pytest.mark.slow
def test_cmdstan_chains_continue_under_their_adaptation(stan_file):
    fit = run_sampler(stan_file(CONSTRAINED), target_ess=3000, metric="unit_e", backend="stan")
    assert (
        len(fit.draws()) > 825
        and (np.ptp(fit.method_variables()["stepsize__"], axis=0) < 1e-6).all()
    )
    assert_mean(split_chains(fit, "x") ** 2, 1)


@pytest.mark.parametrize(
    "model, options",
    [
        ("abs(x) ~ normal(50, 1);", {"inits": [{"x": -50}, {"x": 50}]}),
        ("x ~ std_normal();", {"inits": 0, "step_size": 1e6, "adapt_engaged": False}),
    ],
    ids=["separate modes", "no movement"],
)
def test_the_limit_is_reported_as_a_failure(model, options, stan_file, capsys):
    path = stan_file(f"parameters {{ real x; }} model {{ {model} }}")
    fit = run_sampler(path, chains=2, target_ess=100, iter_sampling=500, **options)
    assert "was NOT reached within the limit of 500 iterations" in capsys.readouterr().err
    assert len(fit.draws()) == 500 and fit.settings["target_ess_reached"] == "0"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"variables": ["x"]}, "variables omits L, p, z"),
        ({"fixed_param": True}, "they are fixed"),
        ({"target_ess": -1}, "expected a number between"),
    ],
)
def test_uncheckable_targets_are_refused(options, message, stan_file):
    with pytest.raises(UsageError, match=message):
        run_sampler(stan_file(CONSTRAINED), **{"target_ess": 100} | options)
