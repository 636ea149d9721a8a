"""Programs that use every constrained type, and the queries that test them.

The same queries go to CmdStan, in scripts/constraint_references.py, and to the compiled model.
"""

from pathlib import Path

import numpy as np

from stanopencl.runtime.errors import Rejection

REFERENCES = Path(__file__).with_name("constraints.json")

# Gives each element its own weight, so that a wrong order is detected.
_SCORE = """
functions {
  real score(vector x) {
    real total = 0;
    for (i in 1:size(x)) {
      total += cos(i) * x[i] - 0.1 * square(x[i]);
    }
    return total;
  }
}
"""


def _render_program(data, parameters, scored, transformed=""):
    terms = "".join(f"  target += score(to_vector({x}));\n" for x in scored.split("; "))
    return (
        f"{_SCORE}data {{ int K; int J; {data} }}\nparameters {{{parameters}}}\n"
        f"transformed parameters {{{transformed}}}\nmodel {{\n{terms}}}\n"
    )


def _make_bounds_data(K, J):
    low = [-1.5, -np.inf, 0.25, -np.inf, 2.0][:K]
    high = [0.5, 3.0, np.inf, np.inf, 2.5][:K]
    return {"K": K, "J": J, "low": low, "high": high}


# name: (text, data sets)
PARAMETERS = {
    "bounds": (
        _render_program(
            "vector[K] low; vector[K] high;",
            """
  real<lower=0> a;
  real<upper=a> b;
  real<lower=b, upper=a + 1> c;
  real<offset=b, multiplier=a> d;
  real<lower=negative_infinity(), upper=positive_infinity()> e;
  vector<lower=low>[K] f;
  vector<upper=high>[K] g;
  vector<lower=low, upper=high>[K] h;
  row_vector<lower=b, upper=(a + exp(sin(f)))'>[K] i;
  matrix<lower=-1, upper=a>[K, J] j;
  matrix<offset=j, multiplier=exp(j)>[K, J] k;
  array[J] vector<lower=rep_array(low, J), upper=4>[K] l;
  array[J, 2] real<offset=2> m;
  array[J] matrix<multiplier=3>[2, K] n;
  tuple(real<lower=1>, vector<upper=a>[J]) o;
""",
            "{a, b, c, d, e, o.1}; f; g; h; i; j; k; l[1]; l[J]; m[:, 2]; n[J]; o.2",
        ),
        [_make_bounds_data(0, 1), _make_bounds_data(1, 1), _make_bounds_data(5, 3)],
    ),
    "vectors": (
        _render_program(
            "",
            """
  ordered[K - 1] a;
  positive_ordered[K - 1] b;
  simplex[K] c;
  unit_vector[K + 1] d;
  sum_to_zero_vector[K] e;
  sum_to_zero_matrix[K, J] f;
  row_stochastic_matrix[K, J] g;
  column_stochastic_matrix[K, J] h;
  array[J] ordered[K] i;
  array[2, J] simplex[K] j;
  array[2] sum_to_zero_matrix[J, K] k;
  array[2] column_stochastic_matrix[J, K] l;
  array[K - 1] unit_vector[2] m;
""",
            "a; b; c; d; e; f; g; h; i[J]; j[2, 1]; j[1, J]; k[2]; l[1]; m[:, 1]",
        ),
        [{"K": 1, "J": 1}, {"K": 2, "J": 3}, {"K": 5, "J": 3}],
    ),
    "covariances": (
        _render_program(
            "",
            """
  cholesky_factor_corr[K - 1] a;
  cholesky_factor_cov[K] b;
  cholesky_factor_cov[K + J, K] c;
  corr_matrix[K] d;
  cov_matrix[K] e;
  array[2] cholesky_factor_corr[K] f;
  array[2] corr_matrix[J] g;
  array[J] cov_matrix[2] h;
""",
            "a; b; c; d; e; f[2]; g[1]; h[J]",
        ),
        [{"K": 1, "J": 1}, {"K": 2, "J": 3}, {"K": 5, "J": 2}],
    ),
    "functions": (
        _render_program(
            "",
            "real s; vector[K] v; array[2] vector[3] w; matrix[J, K] x; vector[5] y;",
            "{a}; b; c; d; e[2]; f[1]; g; h[2]; i; j; k; l; m; n[1]; o[2]; p[2]",
            """
  real a = lower_bound_jacobian(s, -1);
  vector[K] b = upper_bound_jacobian(v, a);
  vector[K] c = lower_upper_bound_jacobian(v, b, a + 1);
  matrix[J, K] d = offset_multiplier_jacobian(x, s, exp(x));
  array[2] vector[3] e = ordered_jacobian(w);
  array[2] vector[3] f = positive_ordered_jacobian(w);
  vector[K + 1] g = simplex_jacobian(v);
  array[2] vector[3] h = unit_vector_jacobian(w);
  vector[K + 1] i = sum_to_zero_jacobian(v);
  matrix[J + 1, K + 1] j = sum_to_zero_jacobian(x);
  matrix[J, K + 1] k = stochastic_row_jacobian(x);
  matrix[J + 1, K] l = stochastic_column_jacobian(x);
  matrix[3, 2] m = cholesky_factor_cov_jacobian(y, 3, 2);
  array[2] matrix[3, 3] n = cholesky_factor_corr_jacobian(w, 3);
  array[2] matrix[3, 3] o = corr_matrix_jacobian(w, 3);
  array[2] matrix[2, 2] p = cov_matrix_jacobian(w, 2);
""",
        ),
        [{"K": 3, "J": 2}],
    ),
}


def evaluate_model(model):
    """Return names, densities, gradients and transforms at two distances from the origin."""
    results = {"names": model.param_names(include_tp=True), "free names": model.param_unc_names()}
    for radius in (0.5, 2.0):
        point = radius * np.sin(1.0 + 2.3 * np.arange(model.param_unc_num()))
        for jacobian in (True, False):
            value, gradient = model.log_density_gradient(point, jacobian=jacobian)
            results[f"density at {radius}, {jacobian=}"] = [float(value)]
            results[f"gradient at {radius}, {jacobian=}"] = gradient.tolist()
        results[f"constrained at {radius}"] = model.param_constrain(point, include_tp=True).tolist()
        unconstrained = model.param_unconstrain(model.param_constrain(point))
        results[f"round trip at {radius}"] = unconstrained.tolist()
    return results


_NEAR, _FAR = 4e-9, 3e-8  # either side of Stan's tolerance

# name: (type, the type without its constraint, a valid value, other values valid or not)
CHECKED = {
    "above": ("real<lower=1>", "real", 2, [1, 0.5, np.nan, np.inf]),
    "below": ("vector<upper=1>[2]", "vector[2]", [0, 1], [[0, 1.5], [np.nan, 0]]),
    "between": ("vector<lower=[0, 1]', upper=2>[2]", "vector[2]", [0, 2], [[0, 0.5], [3, 1]]),
    "affine": ("real<offset=1, multiplier=2>", "real", 0, [-np.inf]),
    "rising": ("ordered[3]", "vector[3]", [-1, 0, 2], [[0, 1, 1], [1, 0, 2], [0, np.nan, 1]]),
    "positive": ("positive_ordered[2]", "vector[2]", [1, 2], [[0, 1], [-0.1, 1], [2, 1]]),
    "shares": (
        "simplex[3]",
        "vector[3]",
        [0.2, 0.3, 0.5],
        [[0, 0, 1 + _NEAR], [0, 0, 1 + _FAR], [-0.1, 0.6, 0.5], [np.nan, 0.5, 0.5]],
    ),
    "direction": ("unit_vector[2]", "vector[2]", [0.6, -0.8], [[1 + _NEAR, 0], [1 + _FAR, 0]]),
    "contrasts": ("sum_to_zero_vector[2]", "vector[2]", [1, -1], [[_NEAR, 0], [0, -_FAR]]),
    "table": (
        "sum_to_zero_matrix[2, 2]",
        "matrix[2, 2]",
        [[1, -1], [-1, 1]],
        [[[1, 1], [-2, 0]], [[1, -1], [-1, 2]]],
    ),
    "by_row": (
        "row_stochastic_matrix[2, 3]",
        "matrix[2, 3]",
        [[0.2, 0.3, 0.5], [1, 0, 0]],
        [[[0.2, 0.3, 0.5], [0.8, 0.7, 0.5]], [[1, 0, 0], [1.5, 0, -0.5]]],
    ),
    "by_column": (
        "column_stochastic_matrix[2, 3]",
        "matrix[2, 3]",
        [[0.2, 0.3, 0.5], [0.8, 0.7, 0.5]],
        [[[0.2, 0.3, 0.5], [1, 0, 0]], [[1, 0, 2], [0, 1, -1]]],
    ),
    "factor": (
        "cholesky_factor_cov[3, 2]",
        "matrix[3, 2]",
        [[1, 0], [-2, 3], [4, -5]],
        [[[1, _NEAR], [-2, 3], [4, -5]], [[1, 0], [-2, 0], [4, -5]]],
    ),
    "unit_factor": (
        "cholesky_factor_corr[2]",
        "matrix[2, 2]",
        [[1, 0], [-0.6, 0.8]],
        [[[1, 0], [0.6, -0.8]], [[1, 0], [0.6, 0.9]], [[0.6, 0.8], [0, 1]]],
    ),
    "correlation": (
        "corr_matrix[2]",
        "matrix[2, 2]",
        [[1, 0.5], [0.5, 1]],
        [[[1 + _NEAR, 0], [0, 1]], [[1, 0], [0, 1 + _FAR]], [[1, 1], [1, 1]], [[1, 0], [0.5, 1]]],
    ),
    "covariance": (
        "cov_matrix[2]",
        "matrix[2, 2]",
        [[2, 1], [1, 3]],
        [[[2, _NEAR], [0, 3]], [[2, _FAR], [0, 3]], [[1, 2], [2, 1]], [[1, 0], [0, np.nan]]],
    ),
    "tiny": ("cov_matrix[1]", "matrix[1, 1]", [[1]], [[[_NEAR]], [[_FAR]]]),
    "several": (
        "array[2] simplex[2]",
        "array[2] vector[2]",
        [[0.5, 0.5], [0.1, 0.9]],
        [[[0.5, 0.5], [0.2, 0.9]]],
    ),
}

CHECKING_PROGRAM = (
    "parameters {\n"
    + "".join(f"  {plain} {name}_given;\n" for name, (_, plain, *_) in CHECKED.items())
    + "}\ntransformed parameters {\n"
    + "".join(f"  {type} {name} = {name}_given;\n" for name, (type, *_) in CHECKED.items())
    + "}\nmodel {\n  target += -square(shares_given[2] - 2) - square(several_given[1, 1]);\n}\n"
)


def _flatten_value(name, value):
    """Flatten `value` in the order of the unconstrained vector: only matrices are column-major."""
    return np.ravel(value, "F" if CHECKED[name][1].startswith("matrix") else "C")


def collect_rejections(model, name):
    """Return the rejection message, or '', for each value of `name`, the valid one first."""
    messages = []
    for value in (CHECKED[name][2], *CHECKED[name][3]):
        values = {other: case[2] for other, case in CHECKED.items()} | {name: value}
        try:
            model.log_density_gradient(
                np.concatenate([_flatten_value(*item) for item in values.items()])
            )
            messages.append("")
        except Rejection as rejection:
            messages.append(str(rejection))
    return messages
