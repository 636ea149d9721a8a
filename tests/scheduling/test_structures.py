"""All-pairs nests, shared matrices and work on data alone: results and launches."""

import numpy as np
import pytest
from scipy import special, stats

from stanopencl import cost_model
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.description import DenseStep
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.execution.launch_config import is_idle
from tests.devices import CPU
from tests.schedules import (
    compile_text,
    create_model,
    evaluate_gradient,
    find_readers,
    plan_gradient,
)

PAIRS_TEMPLATE = """
data {{ int N, D; vector[N] y; }}
parameters {{ matrix[N, D] z; vector[N] s; real h; }}
model {{ for (i in 1:N) {{ {} }} }}"""
PAIRS = {
    "lower triangle": "for (j in 1:i - 1) target += sin(s[j] - squared_distance(z[i], z[j]));",
    "upper triangle": "for (j in i + 1:N) target += exp(-square(s[i] - s[j]));",
    "square": "for (j in 1:N) if (i != j) target += tanh(dot_product(z[i], z[j]));",
    "convolution": """real rate = 1;
        if (y[i] > -1) for (k in 1:i - 1) rate += exp(s[i - k] - k * 0.1);
        target += log(rate);""",
    "bandwidth": """real rate = 1;
        if (y[i] > -1) for (j in 1:i - 1) rate += exp(s[j] - h * square(y[i] - y[j]));
        target += log(rate);""",
}


@pytest.mark.parametrize("hints", [{}, {"N": 4096, "D": 2}], ids=["compile", "load"])
@pytest.mark.parametrize("name", PAIRS)
def test_pairs_fill_an_h100_without_a_vector_for_each_work_item(name, hints):
    plan = plan_gradient(
        compile_text(PAIRS_TEMPLATE.format(PAIRS[name]), hints), {"N": 4000, "D": 2}
    )
    costly = [c for c in plan.configs if c.kernel.extent * c.kernel.work > 4000**2]
    assert costly and all(c.group_count >= 132 for c in costly)
    assert all(np.prod(shape) <= 2 for c in plan.configs for shape in c.private_shapes.values())


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.sampled(3)
def test_pairs_give_the_result_of_the_nest_as_written(name, profiled_context):
    text, size = PAIRS_TEMPLATE.format(PAIRS[name]), cost_model.MIN_PAIR_EXTENT + 3
    data = {"N": size, "D": 2, "y": np.random.default_rng(0).normal(size=size)}
    hints = {"N": 512, "D": 2}
    expected = evaluate_gradient(
        compile_text(text, hints, ["gather-pair-terms", "vectorize"]), data
    )
    actual = evaluate_gradient(compile_text(text, hints), data)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


def test_second_nest_takes_the_sums_over_all_pairs():
    compilation = compile_text(PAIRS_TEMPLATE.format(PAIRS["bandwidth"]), {"N": 4096, "D": 2})
    plan = plan_gradient(compilation, {"N": 4000, "D": 2})
    running = {c.kernel.name for c in plan.configs if not is_idle(c)}
    kernels = [k for k in find_readers(compilation, "y") if k.name in running]
    assert [len(k.lanes.loops) for k in kernels] == [1, 1]


SHARED_COVARIANCE = """
data { int N, P; array[N] vector[P] y; vector[N] x; matrix[P, P] base; }
parameters { vector[P] b; real scale; }
model {
  matrix[P, P] S = scale * base;
  for (n in 1:N) target += multi_normal_lpdf(y[n] | b * x[n], S);
}"""


def make_covariance_data(row_count, order):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(order, order))
    data = {"N": row_count, "P": order, "base": root @ root.T + np.eye(order)}
    return data | {"y": rng.normal(size=(row_count, order)), "x": rng.normal(size=row_count)}


@pytest.mark.parametrize("row_count", [1023, 1024])
@pytest.mark.sampled(3)
def test_shared_covariance_gives_the_exact_density_and_gradient(row_count, profiled_context):
    data, b = make_covariance_data(row_count, 12), np.linspace(-1, 1, 12)
    with create_model(compile_text(SHARED_COVARIANCE), data) as model:
        value, gradient = model.log_density_gradient(np.append(b, 2))
        with pytest.raises(Rejection, match="not positive definite: conditional variance 1 is -"):
            model.log_density_gradient(np.append(b, -1))
    deviations = data["y"] - np.outer(data["x"], b)
    solved = np.linalg.solve(2 * data["base"], deviations.T)
    expected = stats.multivariate_normal.logpdf(deviations, cov=2 * data["base"]).sum()
    assert value == pytest.approx(expected, rel=1e-12)
    by_scale = ((deviations.T * solved).sum() - deviations.size) / 4
    np.testing.assert_allclose(gradient, np.append(solved @ data["x"], by_scale), rtol=1e-10)


def test_shared_covariance_is_not_checked_if_there_are_no_rows():
    compilation = compile_text(SHARED_COVARIANCE, {"N": 2048, "P": 16})
    with create_model(compilation, make_covariance_data(0, 9)) as model:
        value, gradient = model.log_density_gradient(np.full(10, -1.0))
    assert value == 0 and not gradient.any()


@pytest.mark.parametrize("hints", [{}, {"N": 2**17, "P": 32}], ids=["compile", "load"])
def test_solves_by_a_shared_covariance_are_products(hints):
    compilation = compile_text(SHARED_COVARIANCE, hints)
    plan = plan_gradient(compilation, {"N": 100_000, "P": 20})
    operations = {s.operation for s in plan.launches if isinstance(s, DenseStep)}
    assert operations == {"cholesky", "lower_inverse", "product"}
    assert all(c.kernel.work < 50 * 20 for c in plan.configs if not is_idle(c))


def test_model_with_few_rows_has_no_dense_step():
    plan = plan_gradient(compile_text(SHARED_COVARIANCE), {"N": 1023, "P": 20})
    assert not any(isinstance(s, DenseStep) for s in plan.launches)


def test_covariance_of_each_row_stays_in_private_memory():
    text = """data { int N, P; array[N] vector[P] y; vector[N] x; matrix[P, P] base; }
        parameters { vector[P] b; real scale; }
        model { for (n in 1:N) y[n] ~ multi_normal(b, add_diag(base, exp(scale * x[n]))); }"""
    plan = plan_gradient(compile_text(text, {"N": 2**17, "P": 4}), {"N": 100_000, "P": 4})
    [rows] = (c for c in plan.configs if c.kernel.extent >= 100_000)
    assert rows.group_count >= 132 and not rows.spilled_arrays
    assert plan.linker.scratch_bytes < 100_000


FACTOR_MODEL = """
data {{ int N, P, K; array[N] vector[P] y; array[N] vector[K] x; matrix[P, P] base; }}
parameters {{ matrix[P, K] B; vector[P] scale; }}
model {{
  array[N] vector[P] mu;
  for (n in 1:N) mu[n] = B * x[n];
  matrix[P, P] S = quad_form_diag(base, exp(scale));
  {}
}}"""
FACTOR_LIKELIHOODS = {
    "covariance": "y ~ multi_normal(mu, S);",
    "given factor": "y ~ multi_normal_cholesky(mu, diag_pre_multiply(exp(scale), cholesky_decompose(base)));",  # noqa: E501
    "Student": "y ~ multi_student_t(4, mu, S);",
    "loop": "for (n in 1:N) y[n] ~ multi_normal(mu[n], S);",
}
FACTOR_HINTS = {"N": 2**17, "P": 64, "K": 8}


@pytest.mark.parametrize("name", FACTOR_LIKELIHOODS)
@pytest.mark.sampled(4)
def test_many_rows_give_the_result_of_scalar_loops(name):
    text = FACTOR_MODEL.format(FACTOR_LIKELIHOODS[name])
    data = make_covariance_data(70, 33) | {"K": 3}
    data["x"] = np.random.default_rng(1).normal(size=(70, 3))
    expected = evaluate_gradient(compile_text(text, dict.fromkeys("NPK", 2)), data)
    actual = evaluate_gradient(compile_text(text, FACTOR_HINTS), data)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def test_normal_rows_store_only_their_deviations():
    compilation = compile_text(FACTOR_MODEL.format(FACTOR_LIKELIHOODS["covariance"]), FACTOR_HINTS)
    plan = plan_gradient(compilation, {"N": 100_000, "P": 60, "K": 8})
    assert sum(100_000 in array.shape for array in plan.program.arrays.values()) == 3  # and x, y
    assert sum(c.kernel.extent >= 100_000 for c in plan.configs) == 1


MARGINALIZATION = """
data { int S, V, top; array[S, V] int y; }
parameters { real log_rate; real detection; }
model {
  for (s in 1:S) {
    int first = max(y[s]);
    vector[top - first + 1] lp;
    for (n in first:top)
      lp[n - first + 1] = poisson_log_lpmf(n | log_rate) + binomial_logit_lpmf(y[s] | n, detection);
    target += log_sum_exp(lp);
  }
}"""


@pytest.mark.parametrize("table_limit", [cost_model.MAX_TABLE_ELEMENTS, 100])
def test_marginalization_gives_the_exact_density_and_gradient(table_limit, monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_TABLE_ELEMENTS", table_limit)
    y, n = np.random.default_rng(0).integers(0, 30, (101, 3)), np.arange(81)
    data = {"S": 101, "V": 3, "top": 80, "y": y}
    with create_model(compile_text(MARGINALIZATION), data) as model:
        value, gradient = model.log_density_gradient([np.log(30), 0])
    lp = stats.poisson.logpmf(n, 30) + stats.binom.logpmf(y[..., None], n, 0.5).sum(1)
    mean = special.softmax(lp, 1) @ n
    assert value == pytest.approx(special.logsumexp(lp, 1).sum(), rel=1e-12)
    np.testing.assert_allclose(gradient, [(mean - 30).sum(), y.sum() - 1.5 * mean.sum()], 1e-10)


VISITS = """
data { int S, V, top; array[S, V] int y; }
parameters { real log_rate; vector[V] detection; }
model {
  for (s in 1:S) {
    int first = max(y[s]);
    vector[top - first + 1] lp;
    for (n in first:top)
      lp[n - first + 1] = poisson_log_lpmf(n | log_rate) + binomial_lpmf(y[s] | n, detection);
    target += log_sum_exp(lp);
  }
}"""


def test_factored_sum_keeps_an_element_that_is_not_finite(profiled_context):
    y, n = np.random.default_rng(0).integers(0, 30, (37, 3)), np.arange(71)
    y[:, 0] = y.max(1)
    data, hints = {"S": 37, "V": 3, "top": 70, "y": y}, {"S": 64, "V": 4, "top": 128}
    with create_model(compile_text(VISITS, hints), data) as model:
        for first in (0.7, 1.0):
            p = np.array([first, 0.4, 0.5])
            value, gradient = model.log_density_gradient(np.append(3, p))
            lp = stats.poisson.logpmf(n, np.exp(3)) + stats.binom.logpmf(
                y[..., None], n, p[:, None]
            ).sum(1)
            mean = special.softmax(lp, 1) @ n
            by_p = (y / p - (mean[:, None] - y) / np.maximum(1 - p, 0.1)).sum(0)
            assert value == pytest.approx(special.logsumexp(lp, 1).sum(), rel=1e-12)
            # Where `first` is 1, the impossible counts leave its own derivative undefined.
            indices = [0, 2, 3] if first == 1 else [0, 1, 2, 3]
            expected = np.append((mean - np.exp(3)).sum(), by_p)
            np.testing.assert_allclose(gradient[indices], expected[indices], rtol=1e-10)


def test_lanes_share_the_vector_of_a_marginalization():
    compilation = compile_text(VISITS, {"S": 2**16, "V": 4, "top": 128})
    [kernel] = find_readers(compilation, "y")
    assert [array.name for array in kernel.lanes.distributed] == ["lp"]


def test_marginalization_is_vectorized_and_leaves_its_data_terms_to_the_setup():
    disabled = ["factor-affine-sums"]  # the estimate would count its rare branch
    compilation = compile_text(MARGINALIZATION, disabled_passes=disabled)
    plan = plan_gradient(compilation, {"S": 50_000, "V": 4, "top": 100}, CPU)
    costliest = max(plan.configs, key=lambda c: c.kernel.extent * c.kernel.work)
    untabulated = compile_text(MARGINALIZATION, disabled_passes=[*disabled, "tabulate-data-work"])
    plain = plan_gradient(untabulated, {"S": 50_000, "V": 4, "top": 100}, CPU)
    assert costliest.variant is Variant.SIMD
    assert 4 * costliest.kernel.work < max(c.kernel.work for c in plain.configs)


def test_lanes_without_a_collective_store_their_elements(profiled_context):
    text = """data { int N, K; } parameters { vector[N] a; }
        transformed parameters {
          matrix[N, K] m;
          for (n in 1:N) { real scale = exp(a[n]); for (k in 1:K) m[n, k] = scale * k; }
        }
        model { target += m[1, K] + m[N, 1]; }"""
    with create_model(compile_text(text), {"N": 3, "K": 40}) as model:
        np.testing.assert_allclose(model.log_density_gradient(np.zeros(3))[1], [40, 0, 1])
