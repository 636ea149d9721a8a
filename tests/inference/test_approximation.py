import pickle

import arviz
import cmdstanpy
import numpy as np
import pytest
from scipy.optimize import LbfgsInvHessProduct
from scipy.stats import multivariate_normal

import stanopencl
from stanopencl.cli.main import main
from stanopencl.inference.approximation.importance_weights import compute_smoothed_weights
from stanopencl.inference.approximation.single_path import LowRankNormal
from stanopencl.inference.optimization.objective import Iterate
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import FatalError, Rejection, UsageError
from stanopencl.runtime.hessian import compute_hessian

# log(x) is normal, so both approximations can be exact. `limit` rejects the upper tail.
PROGRAM = """
    data { int D; vector[D] m; matrix[D, D] P; real limit; }
    parameters { vector<lower=0>[D] x; }
    model {
      vector[D] z = log(x) - m;
      if (z[1] > limit) reject("over the limit");
      target += -0.5 * dot_product(z, P * z) - sum(log(x));
    }
    generated quantities { real first = x[1]; }"""
COVARIANCE = np.array([[1, 0.15, 0], [0.15, 0.09, 0.01], [0, 0.01, 0.01]])
MEAN = np.array([1.0, -1.0, 0.5])
DATA = {"D": 3, "m": MEAN, "P": np.linalg.inv(COVARIANCE), "limit": 1e3}


@pytest.fixture
def program(stan_file):
    return stan_file(PROGRAM)


def assert_standard_normal(fit, tolerance):
    factor = np.linalg.cholesky(COVARIANCE)
    whitened = np.linalg.solve(factor, (np.log(fit.stan_variable("x")) - MEAN).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=1.5 * tolerance)


def test_laplace_is_exact_for_a_normal_density(program, tmp_path):
    fit = stanopencl.laplace_sample(program, DATA, draws=4000, seed=1, output_dir=tmp_path / "out")
    assert_standard_normal(fit, 0.06)
    columns = fit.method_variables()
    np.testing.assert_allclose(columns["log_p__"], columns["log_q__"], atol=1e-5)
    np.testing.assert_array_equal(fit.first, fit.x[:, 0])
    assert list(fit.summary()) == ["Mean", "StdDev", "5%", "50%", "95%"]
    theirs = cmdstanpy.from_output_files(fit.csv_files[0])
    np.testing.assert_array_equal(theirs.draws(), fit.draws())
    np.testing.assert_allclose(np.log(theirs.mode.x), MEAN, atol=1e-6)


def test_laplace_takes_a_mode_and_checks_it(program, tmp_path, capsys):
    mode = stanopencl.optimize(program, DATA, output_dir=tmp_path)
    (mode_file,) = tmp_path.glob("*.csv")
    fits = [
        stanopencl.laplace_sample(program, DATA, m, jacobian=False, seed=1)
        for m in (mode, mode_file, None)
    ]
    for fit in fits[1:]:
        np.testing.assert_allclose(fit.x, fits[0].x, rtol=1e-5)
    assert "not stationary" not in capsys.readouterr().err
    for source in (mode, mode_file):
        with pytest.raises(UsageError, match="the mode is for jacobian=False"):
            stanopencl.laplace_sample(program, DATA, source)
    with pytest.raises(UsageError, match="result of 'laplace'; expected one of optimize"):
        stanopencl.laplace_sample(program, DATA, fits[0], jacobian=False)
    stanopencl.laplace_sample(program, DATA | {"m": MEAN + 1, "limit": 0}, mode, jacobian=False)
    messages = capsys.readouterr().err
    assert "not stationary" in messages
    assert "of the draws, whose log_p__ is -inf" in messages
    with pytest.raises(FatalError, match="not negative definite"):
        stanopencl.laplace_sample(program, DATA | {"P": -np.eye(3)}, mode, jacobian=False)


def test_pathfinder_recovers_a_normal_density(program, tmp_path):
    fit = stanopencl.pathfinder(program, DATA, draws=4000, seed=1, output_dir=tmp_path / "out")
    assert_standard_normal(fit, 0.1)
    assert fit.is_resampled and fit.pareto_k < 0.7
    assert set(fit.path__) == {1, 2, 3, 4}
    expected = multivariate_normal(MEAN, COVARIANCE).logpdf(np.log(fit.x))
    assert np.ptp(fit.lp__ - expected) < 1e-9
    np.testing.assert_array_equal(
        cmdstanpy.from_output_files(fit.csv_files[0]).draws(), fit.draws()
    )
    repeated = stanopencl.pathfinder(program, DATA, draws=4000, seed=1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(repeated)).draws(), fit.draws())


@pytest.mark.parametrize(
    ("options", "draw_count"),
    [
        ({"psis_resample": False, "num_single_draws": 7}, 28),
        ({"calculate_lp": False, "num_single_draws": 7}, 28),
        ({"num_paths": 1, "draws": 9, "inits": {"x": np.exp(MEAN)}}, 9),
    ],
)
def test_pathfinder_without_resampling(program, options, draw_count):
    fit = stanopencl.pathfinder(program, DATA, seed=1, **options)
    assert fit.draws().shape == (draw_count, 7)
    assert not fit.is_resampled
    assert np.isnan(fit.lp__).all() == ("calculate_lp" in options)


def test_pathfinder_reports_poor_and_failed_paths(program, capsys):
    stanopencl.pathfinder(program, DATA | {"m": MEAN + 9}, seed=1, max_lbfgs_iters=1)
    messages = capsys.readouterr().err
    assert "path 4 stopped at max_lbfgs_iters=1" in messages
    assert "approximation is poor" in messages
    with pytest.raises(FatalError, match="every path"):
        stanopencl.pathfinder(
            program, DATA | {"limit": 0.01}, seed=1, inits={"x": np.exp(MEAN)}, num_elbo_draws=200
        )


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("pathfinder", {"num_paths": 0}, "num_paths is 0"),
        ("pathfinder", {"inits": [1, 2]}, "2 entries, for 4 path"),
        ("pathfinder", {"num_paths": 1, "draws": 2, "num_single_draws": 3}, "differ"),
        ("pathfinder", {"tol_grad": -1}, "tol_grad is -1"),
        ("pathfinder", {"init_alpha": 0}, "init_alpha is 0"),
        ("pathfinder", {"chains": 2}, "no option chains"),
        ("laplace_sample", {"draws": 0}, "draws is 0"),
        ("laplace_sample", {"opt_args": {"draws": 1}}, "opt_args has no option draws"),
        ("laplace_sample", {"opt_args": {"jacobian": False}}, "the mode is for"),
        ("laplace_sample", {"opt_args": {}, "mode": "mode.csv"}, "both given"),
        ("sample", {"save_profile": True}, "check --profile"),
        ("sample", {"timeout": 0}, "timeout is 0"),
        ("sample", {"time_fmt": "%Y/%m"}, "time_fmt is"),
    ],
)
def test_invalid_options(program, function, options, message):
    with pytest.raises(UsageError, match=message):
        getattr(stanopencl, function)(program, DATA, **options)


@pytest.mark.parametrize("command", [["pathfinder", "--inits", "1"], ["laplace"]])
def test_commands(program, tmp_path, capsys, command):
    Data(DATA).write_json(data := tmp_path / "data.json")
    options = [f"--data={data}", f"--output-dir={tmp_path}", "--draws=5", *command[1:]]
    assert main([command[0], str(program), *options]) == 0
    assert stanopencl.Fit(tmp_path.glob(f"model-{command[0]}-*.csv")).draw_counts == [5]
    assert "x[3]" in capsys.readouterr().out


def test_inits_are_distinct_draws_that_sample_accepts(program, tmp_path):
    fit = stanopencl.pathfinder(program, DATA, seed=1, num_single_draws=2, draws=100)
    distinct = set(fit.first)
    inits = fit.create_inits(seed=1, chains=len(distinct))
    assert {float(init["first"]) for init in inits} == distinct
    assert list(fit.create_inits(chains=1)) == ["x", "first"]
    with pytest.raises(UsageError, match="only 100 draws"):
        fit.create_inits(chains=101)
    inits = [inits[0], stanopencl.optimize(program, DATA).create_inits(chains=1)]
    ignored = {"refresh": 1, "show_console": True, "threads_per_chain": 2, "save_profile": False}
    fixed = stanopencl.sample(
        program,
        DATA,
        chains=2,
        inits=inits,
        fixed_param=True,
        iter_sampling=1,
        output_dir=tmp_path,
        time_fmt="run",
        timeout=600,
        **ignored,
    )
    np.testing.assert_allclose(fixed.x, [init["x"] for init in inits])
    assert fixed.csv_files[0].name == "model-run_1.csv"


def test_a_run_that_timed_out_can_be_resumed(program, tmp_path):
    with pytest.raises(TimeoutError, match="during sampling"):
        stanopencl.sample(program, DATA, fixed_param=True, timeout=1e-9, output_dir=tmp_path)
    assert stanopencl.resume(tmp_path, show_progress=False).draw_counts == [1000] * 4


@pytest.mark.parametrize("dimension", [2, 12])
def test_low_rank_normal_equals_the_dense_one(dimension):
    rng = np.random.default_rng(1)
    point, gradient = rng.normal(size=(2, dimension))
    scales, steps = rng.uniform(0.5, 2, dimension), rng.normal(size=(3, dimension))
    changes = steps * rng.uniform(1, 9, dimension)
    covariance = LbfgsInvHessProduct(steps / scales, changes * scales).todense()
    covariance *= np.outer(scales, scales)
    normal = LowRankNormal(Iterate(point, 0.0, gradient), scales**2, steps, changes)
    points, densities = normal.draw_points(rng, 50)
    expected = multivariate_normal(point + covariance @ gradient, covariance)
    np.testing.assert_allclose(densities, expected.logpdf(points))


@pytest.mark.parametrize("scale", [0.1, 1, 5])
def test_smoothed_weights_equal_arviz(scale):
    log_ratios = np.random.default_rng(1).normal(0, scale, 900)
    weights, pareto_k = compute_smoothed_weights(log_ratios)
    log_weights, expected_k = arviz.psislw(log_ratios.copy())
    np.testing.assert_allclose(weights, np.exp(log_weights), rtol=1e-9)
    assert pareto_k == pytest.approx(float(expected_k))


def test_degenerate_weights():
    weights, pareto_k = compute_smoothed_weights(np.zeros(100))
    assert np.isnan(pareto_k) and weights == pytest.approx(np.full(100, 0.01))
    weights, pareto_k = compute_smoothed_weights(np.array([0.0] + [-np.inf] * 99))
    assert pareto_k == np.inf and weights[0] == 1


def test_hessian_methods(program):
    points, vectors = np.array([MEAN, MEAN + 2, MEAN + 1 - 1e-7]), np.eye(3)
    with stanopencl.load(program, DATA | {"limit": 1}) as model:
        out = np.empty((3, 3))
        density, gradient, hessian = model.log_density_hessian(MEAN, out_hess=out)
        assert hessian is out and density == model.log_density_gradient(MEAN)[0]
        np.testing.assert_allclose(gradient, 0, atol=1e-9)
        np.testing.assert_allclose(hessian, -DATA["P"], rtol=1e-7)
        product = model.log_density_hessian_vector_product(MEAN, 1e9 * MEAN, jacobian=False)[1]
        np.testing.assert_allclose(product, -1e9 * DATA["P"] @ MEAN, rtol=1e-7)
        assert not model.log_density_hessian_vector_product(MEAN, np.zeros(3))[1].any()
        hessians = model.log_density_hessian(points)[2]
        assert np.isnan(hessians[1]).all()
        np.testing.assert_allclose(hessians[[0, 2]], [-DATA["P"]] * 2, rtol=1e-4)
        products = model.log_density_hessian_vector_product(points, vectors)[1]
        np.testing.assert_allclose(products, hessians[range(3), range(3)], rtol=1e-4)
        with pytest.raises(Rejection, match="over the limit"):
            model.log_density_hessian(points[1])
        with pytest.raises(ValueError, match=r"v must be a finite array of shape \(3,\)"):
            model.log_density_hessian_vector_product(MEAN, [1.0])


def test_hessian_step_follows_the_scale():
    scales = np.array([1e-7, 1, 1e4])
    hessian = compute_hessian(lambda x: -np.tanh(x / scales) / scales, np.zeros(3))
    np.testing.assert_allclose(hessian, np.diag(-(scales**-2)), rtol=1e-5)
