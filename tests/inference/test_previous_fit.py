"""The inputs that `generate_quantities` accepts and refuses."""

import cmdstanpy
import numpy as np
import pytest

import stanopencl
from stanopencl.runtime.errors import DataError, UsageError

SAMPLER_OPTIONS = {"chains": 2, "iter_warmup": 20, "iter_sampling": 5, "show_progress": False}
SIMPLE = """parameters { real x; } model { x ~ normal(3, 1); }
generated quantities { real twice = 2 * x; }"""
CONSTRAINED = """
parameters {
  array[2] simplex[4] p;
  unit_vector[3] u;
  sum_to_zero_vector[4] z;
  sum_to_zero_matrix[2, 3] Z;
  ordered[3] o;
  positive_ordered[3] q;
  row_stochastic_matrix[2, 3] R;
  column_stochastic_matrix[3, 2] C;
  cholesky_factor_corr[3] L;
  cholesky_factor_cov[3, 2] F;
  corr_matrix[3] Omega;
  cov_matrix[2] Sigma;
  array[2] tuple(real<lower=0>, simplex[3]) t;
  vector<lower=-pi(), upper=pi()>[2] angle;
  real<lower=0, upper=1> a;
  real<lower=0, upper=1 - a> b;
}
generated quantities { real total = sum(p[1]); }"""


def write_draws(path, names, draws, digit_count=17):
    np.savetxt(path, draws, f"%.{digit_count}g", ",", header=",".join(names), comments="")
    return path


def test_every_kind_of_result_is_accepted(stan_file, tmp_path):
    program = stan_file(SIMPLE)
    fit = stanopencl.sample(program, seed=1, output_dir=tmp_path / "draws", **SAMPLER_OPTIONS)
    mode = stanopencl.optimize(program, seed=1, output_dir=tmp_path / "mode")
    x = fit.stan_variable("x")
    iterations = tmp_path / "iterations.csv"
    iterations.write_text("# method = optimize\nlp__,x\n-2,1\n0,3\n")
    unequal = [write_draws(tmp_path / f"{n}.csv", ["x"], np.arange(n)) for n in (1, 3, 0)]
    for previous, expected in [
        (mode, [3]),
        (cmdstanpy.from_output_files(tmp_path / "mode"), [3]),
        (iterations, [3]),
        (cmdstanpy.from_output_files(tmp_path / "draws"), x),
        (str(fit.csv_files[1]), x[5:]),
        (unequal, [0, 0, 1, 2]),
    ]:
        generated = stanopencl.generate_quantities(program, None, previous)
        np.testing.assert_allclose(generated.stan_variable("twice") / 2, expected, rtol=1e-5)
    assert generated.settings["backend"] == "opencl" and "(" in generated.settings["device"]
    with pytest.raises(UsageError, match="previous_fit has type int"):
        stanopencl.generate_quantities(program, None, 3)


@pytest.fixture
def constrained(stan_file):
    """The program, its parameter names, and draws of which many lie near a boundary."""
    program, rng = stan_file(CONSTRAINED), np.random.default_rng(1)
    with stanopencl.load(program) as model:
        points = rng.normal(size=(200, model.param_unc_num()))
        points[100:] *= 8
        points[150:, -4:] = rng.choice([-20, 0.3, 4, 20], (50, 4))
        return program, model.param_names(), model.param_constrain(points)


@pytest.mark.parametrize("digit_count", [6, 8, 17])
def test_rounded_draws_of_every_constrained_type_are_accepted(digit_count, constrained, tmp_path):
    program, names, draws = constrained
    path = write_draws(tmp_path / "draws.csv", names, draws, digit_count)
    variables = list({name.partition(".")[0] for name in names})
    generated = stanopencl.generate_quantities(program, None, path, variables=variables)
    precision = 10.0 ** (2 - min(digit_count, 8))
    for name in variables:
        indices = [n for n, column in enumerate(names) if column.partition(".")[0] == name]
        actual, expected = generated.read_columns(indices)[:, 0], draws[:, indices]
        scale = np.abs(expected).max(axis=1, keepdims=True)
        assert (np.abs(actual - expected) <= precision * (scale + (name == "b"))).all(), name


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("p.2.3", 1e-4, "p.2 is not a valid simplex"),
        ("u.1", 0.01, "u is not a valid unit_vector"),
        ("z.1", 0.01, "z is not a valid sum_to_zero_vector"),
        ("L.2.2", 0.01, "L is not a valid cholesky_factor_corr"),
        ("Omega.1.2", 0.01, "Omega is not a valid corr_matrix"),
        ("t.2:2.1", 0.01, "t.2:2 is not a valid simplex"),
        ("o.1", 100, "greater than the previous"),
        ("angle.2", 7, "must be in the interval"),
    ],
)
def test_invalid_draw_is_refused(column, change, message, constrained, tmp_path):
    program, names, draws = constrained
    draws[1, names.index(column)] += change
    path = write_draws(tmp_path / "draws.csv", names, draws[:3])
    with pytest.raises(DataError, match=f"(?s)draw 2 of the earlier run does not fit.*{message}"):
        stanopencl.generate_quantities(program, None, path, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_larger_parameter_is_refused(stan_file, tmp_path):
    program = stan_file("parameters { vector[1] v; } generated quantities { real w = v[1]; }")
    path = write_draws(tmp_path / "draws.csv", ["v.1", "v.2"], [[1, 2]])
    with pytest.raises(DataError, match="v has another size"):
        stanopencl.generate_quantities(program, None, path)


def test_rejected_draws_are_reported(stan_file, tmp_path, capsys):
    program = stan_file("parameters { real x; } generated quantities { real<lower=0> y = x; }")
    path = write_draws(tmp_path / "draws.csv", ["x"], [1, -2, 3])
    y = stanopencl.generate_quantities(program, None, path).stan_variable("y")
    np.testing.assert_array_equal(y, [1, np.nan, 3])
    assert "y is -2" in capsys.readouterr().err


def test_random_transformed_data_is_that_of_the_earlier_run(stan_file, capsys):
    program = stan_file("""
        transformed data { real shift = normal_rng(0, 1); }
        parameters { real x; } model { x ~ normal(shift, 1); }
        generated quantities { real same_shift = shift; }""")
    fit = stanopencl.sample(program, seed=7, **SAMPLER_OPTIONS)
    expected = fit.stan_variable("same_shift")
    generated = stanopencl.generate_quantities(program, None, fit)
    np.testing.assert_array_equal(generated.stan_variable("same_shift"), expected)
    assert "may differ" not in capsys.readouterr().err
    generated = stanopencl.generate_quantities(program, None, fit, seed=8)
    assert generated.stan_variable("same_shift")[0] != expected[0]
    assert "its seed was 7, and seed is 8" in capsys.readouterr().err
