"""`Fit.summary` and `Fit.diagnose`, on synthetic draws."""

import tracemalloc

import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from stanopencl import Fit
from stanopencl.inference import statistics
from stanopencl.inference.output import column_store, reader
from tests.inference.csv_files import write_chains

ALL_CLEAR = "No divergences, no trees at max_treedepth, and the chains have mixed."
NAMES = ["independent", "correlated", "antithetic", "drifting", "widening", "discrete"]
# From `stansummary --sig_figs 12` of CmdStan 2.39, on the files of `make_draws(1, draw_count)`.
STANSUMMARY_R_HAT = {
    204: [
        0.998282846622,
        0.99687598136,
        1.03076484218,
        1.21810779456,
        1.24121422004,
        0.99790487538,
    ],
    51: [1.01611773866, 1.20764489984, 0.984104367444, 1.25442732893, 1.17833377968, 1.02640159092],
}


def make_draws(chain_count, draw_count):
    noise = np.random.RandomState(1).normal(size=(len(NAMES), chain_count, draw_count))
    time = np.linspace(0, 1, draw_count)
    columns = [noise[0], lfilter([1], [1, -0.9], noise[1]), lfilter([1], [1, 0.7], noise[2])]
    columns += [noise[3] + 2 * time, noise[4] * (0.1 + time), np.round(noise[5])]
    return np.stack(columns, axis=-1)


def make_mixed_draws(column_count, draw_count=1000):
    return np.random.default_rng(2).normal(size=(4, draw_count, column_count))


@pytest.mark.parametrize("draw_count", STANSUMMARY_R_HAT)
def test_r_hat_of_one_chain_equals_stansummary(draw_count, tmp_path):
    summary = Fit(write_chains(tmp_path, NAMES, make_draws(1, draw_count))).summary()
    np.testing.assert_allclose(summary["R_hat"][NAMES], STANSUMMARY_R_HAT[draw_count], rtol=1e-10)


@pytest.mark.parametrize(("chain_count", "draw_count"), [(4, 300), (3, 101), (2, 4), (2, 13)])
def test_summary_equals_arviz(chain_count, draw_count, tmp_path):
    fit = Fit(write_chains(tmp_path, NAMES, make_draws(chain_count, draw_count)))
    summary = fit.summary(percentiles=[2.5])
    for name in NAMES:
        draws = fit.stan_variable(name).reshape(chain_count, draw_count)
        expected = [draws.mean(), arviz.mcse(draws), draws.std(ddof=1), np.percentile(draws, 2.5)]
        expected += [arviz.ess(draws), arviz.ess(draws, method="tail"), arviz.rhat(draws)]
        np.testing.assert_allclose(summary.loc[name], np.hstack(expected), rtol=1e-9, err_msg=name)


def test_convergence_equals_arviz_for_near_ties_and_slow_mixing(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_ELEMENTS", 2000)  # several blocks, so threads
    noise = np.random.default_rng(3).normal(size=(4, 250))
    columns = [lfilter([1], [1, -weight], noise) for weight in (0.5, 0.8, 0.93, 0.999)]
    columns += [noise + 1e13, np.repeat(noise, 2, axis=1)[:, :250], np.round(noise) * 5e-324]
    actual = statistics.compute_convergence(np.array(columns))
    expected = [[arviz.ess(column), arviz.rhat(column)] for column in columns]
    np.testing.assert_allclose(np.c_[actual["ESS_bulk"], actual["R_hat"]], expected, rtol=1e-9)
    expected = [arviz.ess(column, method="tail") for column in columns[:4]]
    np.testing.assert_allclose(actual["ESS_tail"][:4], expected, rtol=1e-9)


def test_moments_select_the_slowest_columns():
    draws = np.random.default_rng(4).normal(size=(500, 4, 200))
    draws[0] = 1
    draws[100, 2] += 0.5
    draws[200, 1] *= 2
    draws[300] = lfilter([1], [1, -0.6], draws[300])
    selected = statistics.select_slowest_columns(draws)
    assert len(selected) <= 32
    assert np.isin(draws[[100, 200, 300], 0, 0], selected[:, 0, 0]).all()


def test_every_column_is_checked_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH_ELEMENTS", 2**14)
    monkeypatch.setattr("stanopencl.inference.draws._BLOCK_ELEMENTS", 2**14)
    monkeypatch.setattr(column_store, "_IN_MEMORY_BYTES", 2**14)
    draws = make_mixed_draws(601, 600)
    draws[1, :, [0, 317, 600]] += np.array([[3], [5], [4]])
    fit = Fit(write_chains(tmp_path, [f"z.{n}" for n in range(1, 602)], draws))
    assert "z[318], z[601], z[1]" in fit.report()
    tracemalloc.start()
    text = fit.diagnose()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "z[318], z[601], z[1]" in text and peak_bytes < draws.nbytes / 3


def test_mixed_chains_pass(tmp_path):
    assert Fit(write_chains(tmp_path, ["a", "b"], make_mixed_draws(2))).diagnose() == ALL_CLEAR


@pytest.mark.parametrize(
    ("index", "value", "expected"),
    [
        (np.s_[2, 500], np.inf, "not finite (NaN or infinite), and were not checked: b."),
        (np.s_[0, 0], np.nan, "not finite (NaN or infinite), and were not checked: b."),
        (np.s_[:, :], 0.1, "unless the model fixes their values: b."),
        (np.s_[:, :], [[0.1], [0.2], [0.3], [0.4]], "and inf for b."),
        (np.s_[3, :], 0.0, "R-hat is over 1.01 for 1 column(s)"),
    ],
    ids=["infinite", "nan", "constant", "constant in each chain", "constant in one chain"],
)
def test_failed_or_unchecked_column_is_named(index, value, expected, tmp_path):
    draws = make_mixed_draws(2)
    draws[..., 1][index] = value
    text = Fit(write_chains(tmp_path, ["a", "b"], draws)).diagnose()
    assert expected in text and "have mixed" not in text


@pytest.mark.parametrize("draw_count", [0, 1, 3])
def test_too_few_draws_are_reported(draw_count, tmp_path):
    fit = Fit(write_chains(tmp_path, ["a"], make_mixed_draws(1, draw_count)))
    assert "too few draws" in fit.report() and "have mixed" not in fit.report()


def test_divergence_past_the_shortest_chain_is_counted(tmp_path):
    chains = list(make_mixed_draws(1))
    paths = write_chains(tmp_path, ["a"], chains)
    with paths[0].open("a") as file:
        file.write("0,0.9,0.5,3,7,1,0,0\n")
    text = Fit(paths).diagnose()
    assert "1 of 4001 draws ended in a divergence" in text and "omit 1 draws" in text


def test_unsaved_parameters_are_named(tmp_path):
    paths = write_chains(tmp_path, ["a"], make_mixed_draws(1), "# unsaved_parameters = b, c\n")
    text = Fit(paths).diagnose()
    assert "excluded from the output: b, c." in text and "have mixed" not in text
