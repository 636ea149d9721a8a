"""The estimators of a metric against known normal densities, and the choice among them."""

import json
import re

import numpy as np
import pytest
from scipy import sparse

import stanopencl
from stanopencl.inference.metrics.blocks import add_blocks, find_correlated_pairs, list_joined_pairs
from stanopencl.inference.metrics.curvature import (
    Hessian,
    RankLimits,
    add_low_rank,
    normalize_spectrum,
)
from stanopencl.inference.metrics.fisher import estimate_dense
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.ascent import ascend_density
from stanopencl.inference.nuts.auto_warmup import AutoWarmup
from stanopencl.inference.nuts.stan_warmup import get_window_lengths
from stanopencl.inference.nuts.state import create_initial_position
from stanopencl.inference.nuts.window import Window
from stanopencl.inference.optimization.objective import Objective
from stanopencl.inference.settings import Settings
from stanopencl.runtime.errors import UsageError
from tests.inference.sampler import (
    CONSTRAINED,
    DATA,
    NORMAL,
    SCALES,
    assert_mean,
    run_sampler,
    split_chains,
)

CORRELATED = """
data { int D; matrix[D, D] precision; }
parameters { vector[D] x; }
model { target += -0.5 * dot_product(x, precision * x); }
"""
# The pairs are correlated, and only a weak prior determines the sum of `a` and the mean of `b`.
RIDGES = """
parameters { real a; vector[150] b; vector[150] c; }
model { a ~ normal(0, 10); a + b ~ std_normal(); c ~ normal(a + b, 0.2); }
"""
# As in a softmax, the likelihood is invariant to a shift of each row. It is costly, like one too.
UNIDENTIFIED_SUMS = """
parameters { array[52] vector[8] x; }
model {
  for (k in 1:52) {
    x[k] ~ std_normal();
    vector[8] centered = x[k] - mean(x[k]);
    for (n in 1:100) centered ~ normal(0, 0.1);
  }
}
"""
FUNNEL = """
parameters { real v; vector[20] x; }
model { v ~ normal(0, 1); x ~ normal(0, exp(v)); }
"""
COVARIANCE = np.array([[1, 99, 0], [99, 1e4, 0.1], [0, 0.1, 1e-2]])
CORRELATED_DATA = {"D": 3, "precision": np.linalg.inv(COVARIANCE)}


def create_hessian(precision):
    return Hessian(lambda points: -points @ precision, np.ones((2, precision.shape[0])))


def compute_condition(metric, precision):
    matrix = metric.map_vectors(np.eye(metric.dimension))
    return np.linalg.cond(matrix @ precision @ matrix.T)


def test_dense_estimate_is_exact_from_draws_with_the_wrong_spread():
    points = np.random.default_rng(0).normal(size=(10, 3)) * [2, 50, 0.3]
    prior = Metric.from_factor(np.sqrt(np.diag(COVARIANCE)))
    metric = estimate_dense(points, -points @ CORRELATED_DATA["precision"], prior, 1e-12)
    np.testing.assert_allclose(metric.compute_covariance(), COVARIANCE, rtol=1e-6, atol=1e-8)


def estimate_low_rank(outliers, limits, bulk=1, gradient_scale=1):
    """Return the estimate for a normal density of 300 dimensions, and its precision."""
    rng, identity = np.random.default_rng(1), Metric.from_factor(np.ones(300))
    eigenvalues = np.append(outliers, bulk * rng.uniform(0.8, 1.25, 300 - len(outliers)))
    root = np.linalg.qr(rng.normal(size=(300, 300)))[0] * np.sqrt(eigenvalues)
    gradients = gradient_scale * rng.normal(size=(200, 300)) @ root.T
    hessian = create_hessian(precision := root @ root.T)
    base = normalize_spectrum(hessian, identity, gradients, rng)
    return add_low_rank(hessian, base, identity.basis, gradients, limits, rng), precision


def test_rank_grows_to_hold_a_cluster_of_flat_directions():
    metric, precision = estimate_low_rank([1e-5] * 60, RankLimits(8, 100, 0.01))
    assert metric.rank == 60 and compute_condition(metric, precision) < 1.8


def test_rank_stays_low_if_the_limit_would_leave_equally_flat_directions():
    assert estimate_low_rank([0.01] * 100, RankLimits(8, 40, 0.01))[0].rank < 16


def test_search_ends_in_directions_with_no_curvature():
    metric, _ = estimate_low_rank([0] * 20, RankLimits(8, 40, 0.01))
    assert metric.is_finite and metric.scales.max() == 1e4


def test_a_flat_bulk_is_rescaled_only_if_the_gradients_agree():
    limits = RankLimits(8, 8, 0.01)
    metric, precision = estimate_low_rank([100, 150], limits, bulk=0.01)
    assert metric.rank == 2 and compute_condition(metric, precision) < 1.8
    metric, _ = estimate_low_rank([], limits, bulk=0.01, gradient_scale=10)
    assert (metric.factor.diagonal() == 1).all()


def test_lanczos_finds_flat_and_stiff_directions():
    outliers = [1e-4, 0.02, 0.02, 300]
    metric, precision = estimate_low_rank(outliers, RankLimits(8, 8, 0.01))
    np.testing.assert_allclose(np.sort(metric.scales**-2), outliers, rtol=0.05)
    assert compute_condition(metric, precision) < 1.8
    np.testing.assert_allclose(metric.compute_variances(), np.diag(metric.compute_covariance()))
    np.testing.assert_allclose(
        metric.whiten_points(metric.map_vectors(precision)), precision, atol=1e-9
    )


def test_probes_find_correlated_pairs_wherever_they_are():
    rng = np.random.default_rng(2)
    expected = np.sort(rng.permutation(500)[:120].reshape(-1, 2))
    upper = sparse.coo_array((rng.choice([-0.9, 0.8], 60), tuple(expected.T)), shape=(500, 500))
    precision, base = np.eye(500) + upper + upper.T, Metric.from_factor(np.ones(500))
    pairs = find_correlated_pairs(create_hessian(precision), base, rng)
    assert sorted(pairs.tolist()) == sorted(expected.tolist())
    inexact = Metric.from_factor(rng.uniform(0.7, 1.4, 500))
    assert find_correlated_pairs(create_hessian(precision), inexact, rng).tolist() == pairs.tolist()
    gradients = rng.normal(size=(2000, 500)) @ np.linalg.cholesky(precision).T
    metric = add_blocks(base, np.vstack([pairs, np.setdiff1d(range(500), pairs)[:2]]), gradients)
    assert metric.factor.nnz == 500 + 120 and compute_condition(metric, precision) < 1.4
    assert sorted(list_joined_pairs(metric).tolist()) == pairs.tolist()
    metric = Metric(metric.factor, np.linalg.qr(gradients[:2].T)[0].T, np.array([0.1, 7]))
    points = metric.map_vectors(whitened := rng.normal(size=(3, 500)))
    np.testing.assert_allclose(metric.whiten_points(points), whitened, atol=1e-12)
    np.testing.assert_allclose(metric.project_points(points), whitened @ metric.basis.T)


def test_stan_windows_double_and_extend_the_last():
    assert list(get_window_lengths(25, 875)) == [25, 50, 100, 200, 500]
    assert list(get_window_lengths(25, 25)) == [25]


def test_default_chooses_a_dense_metric_for_correlated_parameters(stan_file, capsys):
    fit = run_sampler(stan_file(CORRELATED), CORRELATED_DATA)
    match = re.search(r"warmup chose a dense metric, in (\d+) iter", capsys.readouterr().err)
    assert int(fit.settings["num_warmup"]) == int(match[1]) < 300
    np.testing.assert_allclose(fit.inv_metric[0], COVARIANCE, rtol=1e-4, atol=1e-5)
    z = split_chains(fit, "x") @ np.linalg.cholesky(CORRELATED_DATA["precision"])
    for column in np.moveaxis(z, 2, 0):
        assert_mean(column, 0)
        assert_mean(column**2, 1)
    assert fit.gradient_count < 6 * fit.summary(variables="x")["ESS_bulk"].min()


@pytest.mark.sampled(3)
def test_default_combines_blocks_and_low_rank(stan_file, sampler_schedule, capsys):
    fit = run_sampler(stan_file(RIDGES), iter_sampling=500)
    assert "warmup chose a block diagonal plus rank" in capsys.readouterr().err
    a, b, c = (split_chains(fit, name) for name in "abc")
    assert_mean((a / 10) ** 2, 1)
    assert_mean(((a[..., None] + b) ** 2).mean(axis=2), 1)
    assert_mean((((c - a[..., None] - b) / 0.2) ** 2).mean(axis=2), 1)
    assert fit.gradient_count < 60 * fit.summary(variables=["a", "b", "c"])["ESS_bulk"].min()


@pytest.mark.sampled(3)
def test_default_handles_more_ridges_than_the_ordinary_rank(stan_file, sampler_schedule, capsys):
    fit = run_sampler(stan_file(UNIDENTIFIED_SUMS), iter_sampling=300)
    assert int(re.search(r"plus rank (\d+)", capsys.readouterr().err)[1]) >= 52
    x = split_chains(fit, "x")
    assert_mean((x.sum(axis=3) ** 2).mean(axis=2) / 8, 1)
    assert_mean(x.var(axis=3, ddof=1).mean(axis=2), 1 / (1 + 1e4))
    assert fit.gradient_count < 100 * fit.summary(variables="x")["ESS_bulk"].min()


def test_default_keeps_a_diagonal_where_nothing_beats_it(stan_file, capsys):
    text = "parameters { vector[4] x; } model { x ~ normal(0, [1, 9, 0.1, 5]); }"
    fit = run_sampler(stan_file(text), iter_sampling=10)
    assert "warmup chose a diagonal metric" in capsys.readouterr().err and fit.inv_metric.ndim == 2


def test_default_gives_the_draws_of_diag_e_in_a_funnel(stan_file, capsys):
    path = stan_file(FUNNEL)
    fit = run_sampler(path, iter_sampling=100)
    assert "warmup chose Stan's diagonal metric" in capsys.readouterr().err
    expected = run_sampler(path, iter_sampling=100, metric="diag_e")
    np.testing.assert_array_equal(fit.draws(), expected.draws())
    assert expected.gradient_count < fit.gradient_count < 1.5 * expected.gradient_count
    fit = run_sampler(path, iter_sampling=1, iter_warmup=700)
    assert re.search("Stan's diagonal metric.* in 700 iterations", capsys.readouterr().err)


def test_ascent_stops_before_the_neck_of_a_funnel(stan_file):
    """The mode has v = -20, and 0.003% of the mass has v below -4."""
    with stanopencl.load(stan_file(FUNNEL), backend="opencl") as model:
        objective = Objective(model, jacobian=True, remaining_iterations=0)
        for point in np.random.default_rng(0).uniform(-2, 2, (8, 21)):
            assert ascend_density(objective, point)[0] > -4


def test_default_is_not_misled_by_a_zero_hessian(stan_file):
    text = """parameters { vector[80] x; }
    model { x ~ double_exponential(0, linspaced_vector(80, 0.01, 10)); }"""
    fit = run_sampler(stan_file(text), iter_sampling=100)
    assert_mean(np.abs(split_chains(fit, "x") / np.linspace(0.01, 10, 80)).mean(axis=2), 1)
    assert fit.gradient_count < 800_000


def test_chains_in_separate_modes_get_their_own_metrics(stan_file, capsys):
    text = """parameters { vector[2] x; }
    model {
      target += log_sum_exp(normal_lpdf(x | 50, [1, 0.01]), normal_lpdf(x | -50, [0.01, 1]));
    }"""
    inits = [{"x": [50, 50]}, {"x": [-50, -50]}]
    fit = run_sampler(stan_file(text), chains=2, inits=inits, iter_sampling=100)
    assert "for each chain" in capsys.readouterr().err
    np.testing.assert_allclose(fit.inv_metric, [[1, 1e-4], [1e-4, 1]], rtol=0.1)
    assert fit.summary(variables="x")["R_hat"].min() > 1.5


@pytest.mark.parametrize("scale, is_negligible", [(1, True), (1e6, False)])
def test_only_a_mode_of_negligible_mass_is_left(scale, is_negligible, stan_file, capsys):
    """The second mode's density is e^-41 of the first's, but it may be wide enough to make up."""
    text = """data { real s; } parameters { vector[3] x; }
    model { target += log_sum_exp(-0.5 * dot_self(x), -41 - 0.5 * dot_self(x / s - 50)); }"""
    inits = [{"x": [0] * 3}, {"x": [50 * scale] * 3}]
    fit = run_sampler(stan_file(text), {"s": scale}, chains=2, inits=inits, iter_sampling=100)
    assert ("restarted chain(s) 2 from" in capsys.readouterr().err) == is_negligible
    assert (fit.stan_variable("x").max() < 10) == is_negligible


def test_chains_leave_a_doubly_exponential_tail(stan_file):
    text = "parameters { vector[5] x; } model { target += sum(30 * x - exp(30 * x)) * 100; }"
    fit = run_sampler(stan_file(text), inits={"x": [2, 1, 3, -2, 2.5]}, iter_sampling=300)
    assert_mean(np.exp(30 * split_chains(fit, "x")).mean(axis=2), 1)


@pytest.mark.parametrize("iter_warmup", [20, 37, 150, 1000])
@pytest.mark.parametrize("chains", [1, 4])
def test_given_warmup_length_is_exact(iter_warmup, chains, stan_file):
    options = {"chains": chains, "iter_sampling": 30, "save_warmup": True, "thin": 3}
    fit = run_sampler(stan_file(CORRELATED), CORRELATED_DATA, iter_warmup=iter_warmup, **options)
    assert int(fit.settings["num_warmup"]) == iter_warmup
    assert len(fit.draws(inc_warmup=True)) == -(-iter_warmup // 3) + 10
    assert (np.ptp(fit.method_variables()["stepsize__"], axis=0) == 0).all()


def test_gradient_count_includes_adaptation(stan_file, monkeypatch):
    host_counts, evaluate_batch = [], Objective.evaluate_batch

    def count_and_evaluate(self, points):
        host_counts.append(len(points))
        return evaluate_batch(self, points)

    monkeypatch.setattr(Objective, "evaluate_batch", count_and_evaluate)
    fit = run_sampler(stan_file(RIDGES), iter_sampling=20, save_warmup=True)
    leapfrog_count = fit.draws(inc_warmup=True)[..., 4].sum()
    # The rest starts each window, and searches for its step size.
    assert 4 < fit.gradient_count - leapfrog_count - sum(host_counts) < 300 < sum(host_counts)


@pytest.mark.parametrize("backend", ["opencl", pytest.param("stan", marks=pytest.mark.slow)])
@pytest.mark.parametrize("metric", ["dense_e", "unit_e"])
def test_stan_metrics_on_both_backends(metric, backend, stan_file, tmp_path):
    path, covariance = stan_file(CONSTRAINED), np.array([[1, 1], [1, 1.25]])
    fit = run_sampler(path, metric=metric, backend=backend, output_dir=tmp_path)
    assert_mean(split_chains(fit, "x") * split_chains(fit, "z"), 1)
    assert fit.settings["metric"].split()[0] == metric and fit.settings["num_warmup"].startswith(
        "1000"
    )
    if metric == "unit_e":
        assert fit.method_variables()["stepsize__"].max() < 0.7  # the narrow direction's sd is 0.34
    else:
        np.testing.assert_allclose(fit.inv_metric.mean(axis=0)[-2:, -2:], covariance, rtol=0.25)
        file = next(tmp_path.glob("*_1_metric.json"))
        options = {"inv_metric": file, "adapt_engaged": False, "iter_warmup": 5, "iter_sampling": 5}
        repeated = run_sampler(path, backend=backend, **options)
        assert repeated.settings["metric"].split()[0] == "dense_e"
        if backend == "opencl":
            assert repeated.inv_metric[3].tolist() == json.loads(file.read_text())["inv_metric"]


def test_diagonal_adaptation_is_stans(stan_file):
    """The metric is the regularized variance of the last window: iterations 450 to 950."""
    fit = run_sampler(stan_file(NORMAL), DATA, metric="diag_e", save_warmup=True, iter_sampling=1)
    variances = fit.draws(inc_warmup=True)[450:950, :, 7:].var(axis=0, ddof=1)
    np.testing.assert_allclose(fit.inv_metric, (500 * variances + 5e-3) / 505, rtol=1e-10)
    np.testing.assert_allclose(fit.inv_metric.mean(axis=0), SCALES**2, rtol=0.25)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ("auto", None)),
        ({"iter_warmup": 500}, ("auto", 500)),
        ({"inv_metric": [1, 2]}, ("diag_e", 1000)),
        ({"inv_metric": [[1, 2]] * 4}, ("diag_e", 1000)),
        ({"inv_metric": np.eye(2)}, ("dense_e", 1000)),
        ({"inv_metric": np.eye(4), "metric": "dense_e"}, ("dense_e", 1000)),
        ({"adapt_metric_window": 25}, ("diag_e", 1000)),
        ({"adapt_engaged": False}, ("diag_e", 1000)),
    ],
)
def test_options_select_the_adaptation(options, expected):
    settings = Settings(**options)
    restored = Settings(**json.loads(json.dumps(settings.convert_to_json())))
    assert (
        (settings.metric, settings.iter_warmup)
        == (restored.metric, restored.iter_warmup)
        == expected
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"metric": "low_rank"}, "expected one of auto, diag_e"),
        ({"metric": "diag_e", "inv_metric": np.eye(2)}, "different metrics"),
        ({"inv_metric": [[1, 2], [2, 1]]}, "positive definite"),
        ({"inv_metric": [1, "x"]}, "not a vector or a matrix"),
    ],
)
def test_invalid_metric_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Settings(**options)


def test_step_sizes_are_used_only_near_the_points_that_they_were_adapted_at():
    def create_position(points, steps):
        position = create_initial_position(Settings(chains=3), np.array(points))
        return position.replace_fields(step=steps, mean_log_step=np.log(0.4))

    incumbent = create_position([[1.0], [2.0], [3.0]], [0.5, 0.3, 0.02])
    warmup = object.__new__(AutoWarmup)
    warmup._position = create_position([[4.0], [5.0], [6.0]], 0.1).replace_fields(iteration=70)
    window = Window.create([Metric.from_factor(np.ones(1))], incumbent, 10, False, False)
    position = warmup._get_next_position(window)
    assert position.points.ravel().tolist() == [1, 2, 3]
    assert position.state["iteration"].tolist() == [70] * 3
    np.testing.assert_allclose(position.state["step"], [0.4, 0.4, 0.05])
