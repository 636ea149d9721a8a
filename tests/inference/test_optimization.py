import pickle

import cmdstanpy
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

import stanopencl
from stanopencl.cli.main import main
from stanopencl.inference.optimization.curvature import MAX_DENSE_DIMENSION
from stanopencl.inference.optimization.objective import Objective
from stanopencl.runtime.errors import FatalError, UsageError

DIMENSIONS = pytest.mark.parametrize("dimension", [6, MAX_DENSE_DIMENSION + 100])
REGRESSION = """
    data { int N; int K; matrix[N, K] X; vector[N] y; }
    parameters { vector[K] b; %s }
    model { %s }"""
VECTOR = "data { int D; vector[D] m; } parameters { vector%s[D] x; } model { %s }"
QUARTIC = "parameters { real x; } model { target += -(x - 3)^4; }"


@pytest.fixture
def optimize(stan_file):
    def run_optimizer(text, data=None, seed=1, **options):
        return stanopencl.optimize(stan_file(text), data, seed=seed, backend="opencl", **options)

    return run_optimizer


def build_data(predictors, outcome):
    return {"N": len(outcome), "K": predictors.shape[1], "X": predictors, "y": outcome}


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("design", ["unscaled", "cubic", "wide"])
@pytest.mark.sampled(2)
def test_regression_reaches_least_squares(optimize, design, seed):
    rng = np.random.default_rng(seed)
    if design == "unscaled":
        predictors = rng.normal(50, 1, (200, 5)) * np.logspace(-6, 7, 5)
    elif design == "cubic":
        predictors = np.vander(rng.uniform(1950, 2020, 200), 4)
    else:
        count = MAX_DENSE_DIMENSION + 10
        predictors = rng.normal(10, 1, (2 * count, count)) * np.logspace(-3, 4, count)
    scaled = predictors / np.abs(predictors).max(axis=0)
    outcome = 1e5 * scaled @ rng.normal(size=scaled.shape[1]) + rng.normal(0, 300, len(scaled))
    text = REGRESSION % ("real<lower=0> sigma;", "y ~ normal(X * b, sigma);")
    mode = optimize(text, build_data(predictors, outcome), seed)
    expected = scaled @ np.linalg.lstsq(scaled, outcome)[0]
    np.testing.assert_allclose(predictors @ mode.stan_variable("b"), expected, rtol=0, atol=0.05)
    assert mode.stan_variable("sigma") == pytest.approx(np.sqrt(np.mean((outcome - expected) ** 2)))


@pytest.mark.slow
def test_converges_with_many_parameters_of_different_scales(optimize):
    scales = np.logspace(-4, 5, 100_000)
    text = VECTOR % ("", "x ~ normal(3 * m, m); sum(x ./ m) ~ normal(3 * D, 1);")
    mode = optimize(text, {"D": len(scales), "m": scales}, inits=0)
    np.testing.assert_allclose(mode.stan_variable("x"), 3 * scales, rtol=1e-6)


@DIMENSIONS
def test_backtracks_from_rejected_points(optimize, dimension):
    rates = np.geomspace(1, 1000, dimension)
    inits = {"x": np.random.default_rng(0).uniform(0.05, 0.95, dimension)}
    mode = optimize(
        VECTOR % ("", "x ~ beta(1.2, 1 + m);"), {"D": dimension, "m": rates}, inits=inits
    )
    np.testing.assert_allclose(mode.stan_variable("x"), 0.2 / (0.2 + rates), rtol=1e-5)


def test_moves_along_a_support_boundary_to_an_interior_mode(optimize):
    text = """parameters { real a; real b; }
        model { a ~ uniform(0, 1); a ~ normal(b, 0.1); b ~ normal(0.5, 10); }"""
    mode = optimize(text, inits={"a": 0.999, "b": 50})
    np.testing.assert_allclose(mode.optimized_params_np[1:], 0.5, rtol=1e-6)


@DIMENSIONS
def test_leaves_a_saddle_point(optimize, dimension):
    text = VECTOR % ("", "x[2:] ~ normal(0, m[2:]); square(x[1]) ~ normal(4, 1);")
    mode = optimize(text, {"D": dimension, "m": np.linspace(1, 5, dimension)}, inits=0)
    assert abs(mode.stan_variable("x")[0]) == pytest.approx(2)


@DIMENSIONS
def test_finds_a_mode_on_a_declared_bound(optimize, dimension):
    means = np.linspace(-2, 3.3, dimension)
    mode = optimize(VECTOR % ("<lower=0>", "x ~ normal(m, 1);"), {"D": dimension, "m": means})
    np.testing.assert_allclose(mode.stan_variable("x"), np.maximum(means, 0), atol=1e-5)


@DIMENSIONS
def test_finds_a_non_unique_mode(optimize, dimension):
    means = np.linspace(-2, 3, dimension)
    text = VECTOR % ("", "x[2:] - x[1] ~ normal(m[2:], 1);")
    x = optimize(text, {"D": dimension, "m": means}).stan_variable("x")
    np.testing.assert_allclose(x[1:] - x[0], means[1:], atol=1e-6)


@pytest.mark.parametrize("dimension", [1, 6, 40])
def test_laplace_prior_gives_the_soft_threshold(optimize, dimension):
    means = np.random.default_rng(0).normal(0, 2, dimension)
    text = VECTOR % ("", "m ~ normal(x, 1); x ~ double_exponential(0, 1);")
    mode = optimize(text, {"D": dimension, "m": means})
    expected = np.sign(means) * np.maximum(np.abs(means) - 1, 0)
    np.testing.assert_allclose(mode.stan_variable("x"), expected, atol=1e-4)


def test_median_regression_matches_the_linear_program(optimize):
    rng = np.random.default_rng(0)
    predictors = rng.normal(5, 1, (80, 4)) * [1, 1e-2, 1e3, 10]
    outcome = predictors @ [1, 200, 3e-3, -1] + rng.laplace(size=80)
    text = REGRESSION % ("", "y ~ double_exponential(X * b, 1);")
    dual = linprog(-outcome, A_eq=predictors.T, b_eq=np.zeros(4), bounds=(-1, 1))
    mode = optimize(text, build_data(predictors, outcome))
    np.testing.assert_allclose(mode.stan_variable("b"), -dual.eqlin.marginals, rtol=1e-4)


@DIMENSIONS
@pytest.mark.parametrize(
    ("constraint", "statements"),
    [
        ("", "x[2:] ~ std_normal(); target += 1e-3 * x[1];"),
        ("", "x[2:] ~ std_normal(); target += x[1]^3;"),
        ("", "x[3:] ~ normal(x[2], exp(x[1])); x[2] ~ normal(1, 1);"),
        ("<lower=0>", "x ~ gamma(0.5, m);"),
        ("", "x ~ exponential(m);"),
    ],
    ids=["linear", "cubic", "funnel", "pole", "undeclared bound"],
)
@pytest.mark.sampled(4)
def test_density_without_a_stationary_maximum_fails(optimize, constraint, statements, dimension):
    data, inits = {"D": dimension, "m": np.ones(dimension)}, {"x": np.linspace(0.1, 1, dimension)}
    with pytest.raises(FatalError, match="did not converge"):
        optimize(VECTOR % (constraint, statements), data, inits=inits, iter=300)


@pytest.mark.parametrize("complete", [True, False])
def test_separated_logistic_regression_has_no_mode(optimize, complete):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    outcome = 1.0 * (x > 0.2 if complete else rng.random(60) < expit(x))
    predictors = np.column_stack([np.ones(60), x, outcome * (np.arange(60) < 10)])
    text = REGRESSION % ("", "target += y' * (X * b) - sum(log1p_exp(X * b));")
    with pytest.raises(FatalError, match=r"no maximum at a finite value of b\.\d"):
        optimize(text, build_data(predictors, outcome))


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("tol_obj", 1e-2, 20),
        ("tol_rel_obj", 1e13, 21),
        ("tol_grad", 0.1, 30),
        ("tol_rel_grad", 1e13, 31),
        ("tol_param", 0.1, 10),
    ],
)
def test_tolerance_ends_the_search_and_is_recorded(stan_file, tmp_path, name, value, code):
    path, flag = str(stan_file(QUARTIC)), "--" + name.replace("_", "-")
    assert main(["optimize", path, flag, str(value), "--seed=1", f"--output-dir={tmp_path}"]) == 0
    fit = cmdstanpy.from_output_files(list(map(str, tmp_path.glob("*-mode-*"))))
    assert fit.converged and fit.column_names == ("lp__", "converged__", "x")
    assert fit.optimized_params_dict["converged__"] == code
    assert 2e-3 < abs(fit.stan_variable("x") - 3) < 0.4


@pytest.mark.parametrize("value", [-1, float("nan"), "1e-8", True])
def test_invalid_tolerance_is_rejected(optimize, value):
    with pytest.raises(UsageError, match="tol_grad is"):
        optimize(QUARTIC, tol_grad=value)


def test_unconverged_result_is_marked(optimize, tmp_path, capsys):
    mode = optimize(QUARTIC, iter=2, require_converged=False, output_dir=tmp_path)
    assert not mode.converged and "limit of 2 iterations" in capsys.readouterr().err
    fit = cmdstanpy.from_output_files(list(map(str, tmp_path.glob("*-mode-*"))))
    assert not fit.converged and fit.optimized_params_dict["converged__"] == 40


def test_pickled_optimum_keeps_its_values(optimize):
    mode = pickle.loads(pickle.dumps(optimize(QUARTIC)))
    assert mode.converged and mode.columns == ("lp__", "x")
    assert mode.stan_variable("x") == pytest.approx(3, abs=2e-3)


def test_blas_uses_one_thread_during_the_search(optimize, monkeypatch):
    thread_counts, search_line = set(), Objective.search_line

    def record_thread_counts(*arguments):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        thread_counts.update(pool["num_threads"] for pool in pools)
        return search_line(*arguments)

    monkeypatch.setattr(Objective, "search_line", record_thread_counts)
    with threadpool_limits(2, "blas"):
        optimize(QUARTIC, iter=2, require_converged=False)
    assert thread_counts == {1}


def test_rejected_generated_quantities_are_reported(optimize, capsys):
    mode = optimize(QUARTIC + "generated quantities { real<upper=0> negative = x; }")
    assert np.isnan(mode.stan_variable("negative")) and "negative is" in capsys.readouterr().err
