"""Work behind a condition that does not hold has no effect, takes no memory and cannot hang."""

import numpy as np
import pytest

from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_text
from stanopencl.loader import load_text
from stanopencl.runtime import host
from stanopencl.runtime.dense.routine import Routine
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.opencl.context import get_context
from tests.summaries import compile_module

ORDER = 40
MATRIX_PROGRAM = """
data {{ int N, enabled; real weight; array[N] real x; }}
parameters {{ real s; vector[N] z; }}
model {{ target += -0.5 * (square(s) + dot_self(z)); {} }}"""
COVARIANCE = "add_diag(gp_exp_quad_cov(x, 1, exp(s)), 0.5)"
TERMS = {
    "cholesky": f"sum(cholesky_decompose({COVARIANCE}) * z)",
    "inverse": f"sum(inverse({COVARIANCE}) * z)",
    "product": f"sum({COVARIANCE} * diag_matrix(z) * {COVARIANCE})",
    "density": f"multi_normal_lpdf(z | rep_vector(s, N), {COVARIANCE})",
}
GUARDS = {
    "int": "if (enabled) target += {};",
    "real": "target += weight > 0 ? {} : 0;",
    "parameter": "if (s < 0 || N < 0) target += 0; else target += {};",
    "mixed": "if (N > 0 && s > 0) target += {};",
}


def create_matrix_data(enabled, order=ORDER):
    return {"N": order, "enabled": enabled, "weight": enabled, "x": np.linspace(0, 9, order)}


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.sampled(3)
def test_matrix_operation_respects_its_guard(guard, term):
    points = np.random.default_rng(0).uniform(0.1, 1, (2, ORDER + 1))
    points[1, 0] *= -1
    unguarded = MATRIX_PROGRAM.format(f"target += {TERMS[term]};")
    with load_text(unguarded, create_matrix_data(1), backend="opencl") as model:
        with_term = model.log_density_gradient(points)[1]
    module = compile_module(parse_text(MATRIX_PROGRAM.format(GUARDS[guard].format(TERMS[term]))))
    for enabled in (0, 1):
        runs = points[:, :1] > 0 if guard in ("parameter", "mixed") else enabled
        with module.StanModel(create_matrix_data(enabled), backend="opencl") as model:
            actual = model.log_density_gradient(points)[1]
        np.testing.assert_allclose(actual, np.where(runs, with_term, -points), 1e-10, 1e-10)


def test_branch_excluded_by_data_takes_no_memory_and_no_dense_launch(monkeypatch):
    monkeypatch.setattr(Routine, "enqueue", lambda *_: pytest.fail("a dense routine ran"))
    order, context = 100_000, get_context()
    allocated = context.allocated_bytes
    text = MATRIX_PROGRAM.format(GUARDS["int"].format(TERMS["cholesky"]))
    with load_text(text, create_matrix_data(0, order), backend="opencl") as model:
        np.testing.assert_array_equal(model.log_density_gradient(np.ones(order + 1))[1], -1)
        assert context.allocated_bytes - allocated < 200 * order


CALL_PROGRAM = """
functions {{
  int count_steps(int n) {{
    int left = n;
    int count = 0;
    while (left != 1) {{ left = left %/% 2; count += 1; print("step"); }}
    return count;
  }}
  int count_recursively(int n) {{ return n < 0 ? count_recursively(-n) : count_steps(n); }}
  real return_early(real a, int n) {{ if (n == 0) return 0; return a * count_steps(n); }}
  void require_positive(int n) {{ if (n < 1) reject("n is ", n); }}
}}
data {{ int K; array[2] int counts; }}
parameters {{ real a; }}
model {{ {} }}"""


@pytest.fixture
def bounded_host_loop(monkeypatch):
    """Fail instead of hanging if the host calls `count_steps(0)`."""
    steps = iter(range(100))
    monkeypatch.setattr(host, "print_values", lambda *_: next(steps))


@pytest.mark.usefixtures("bounded_host_loop")
@pytest.mark.parametrize(
    "statement",
    [
        "if (K > 0) target += a * count_steps(K);",
        "if (K == 0) target += 0; else target += a * count_recursively(K);",
        "target += K > 0 ? a * count_steps(K) : 0;",
        "if (K > 0 && count_steps(K) == 3) target += 3 * a;",
        "if (K == 0 || count_steps(K) != 3) target += 0; else target += 3 * a;",
        "for (k in 8:K) target += a * count_steps(K);",
        "target += return_early(a, K);",
        "int flag = 0; if (K > 0) flag = 1; if (flag) target += a * count_steps(K);",
        "if (a * K > 0) target += a * count_steps(K);",
        "for (n in 1:2) if (counts[n] > 0) target += a * count_recursively(counts[n]);",
        "for (n in 1:2) { if (counts[n] == 0) break; target += a * count_steps(K); }",
        "int n = K; while (n > 0) { target += a * count_steps(K); n = 0; }",
    ],
)
def test_call_on_data_respects_its_guard(statement):
    for count, expected in ((0, 0), (8, 3)):
        data = {"K": count, "counts": [count, 0]}
        with load_text(CALL_PROGRAM.format(statement), data, backend="opencl") as model:
            assert model.log_density_gradient([1.0]) == (expected, [expected])


@pytest.mark.usefixtures("bounded_host_loop")
def test_call_after_a_rejection_is_not_evaluated():
    text = CALL_PROGRAM.format("require_positive(K); target += a * count_steps(K);")
    model = load_text(text, {"K": 0, "counts": [0, 0]}, backend="opencl")
    with model, pytest.raises(Rejection, match="n is 0"):
        model.log_density([1.0])


def test_host_only_call_that_might_hang_behind_a_parameter_is_not_promoted():
    text = CALL_PROGRAM.format("if (a > 0) target += get_real(to_complex(count_steps(K), 1));")
    assert not compile_program(parse_text(text), "model.stan").promotion.is_promoted


@pytest.mark.parametrize("assignment", ["m[1] = m[1] - 1;", "m[1] += 1;", "m[i] = 0;"])
def test_loop_bound_is_read_once_though_the_body_changes_its_source(assignment):
    text = f"""
    parameters {{ real a; }}
    model {{
      array[4] int m;
      for (k in 1:4) m[k] = 3 + (a > k);
      int n = m[1];
      for (i in 1:n) {{ {assignment} target += a; }}
      target += 0 * sum(m);
    }}"""
    with load_text(text, backend="opencl") as model:
        assert model.log_density_gradient([2.0]) == (8, [4])
