"""Loops over ragged groups become one loop over the rows, with the same results."""

import numpy as np
import pytest

from tests.schedules import compile_text, evaluate_gradient, find_readers

TEMPLATE = """
data {{
  int N, J;
  array[J] int{} sizes;
  array[J] int first;
  matrix[N, 9] X;
  vector[N] y;
}}
parameters {{ vector[9] b; vector[J] u; }}
model {{ int pos = 1; {} }}
"""
READS = {
    "segments": """for (j in 1:J) {
        segment(y, pos, sizes[j]) ~ normal(block(X, pos, 1, sizes[j], 9) * b, exp(u[j]));
        pos += sizes[j];
    }""",
    "rows": """for (j in 1:J) for (i in 1:sizes[j]) {
        y[pos] ~ normal(X[pos] * b + i * u[j], 1);
        pos += 1;
    }
    target += pos * b[1];""",
    "a sum for each group": """for (j in 1:J) {
        real scale = exp(u[j]), total = 1;
        for (n in pos:pos + sizes[j] - 1) total += scale * exp(X[n] * b);
        target += log(total) * scale;
        pos += sizes[j];
    }""",
    "groups that overlap": """for (j in 1:J) for (i in 1:sizes[j]) for (n in 1:1)
        y[first[j] + i] ~ normal(u[j], 1);
    for (j in 1:J) for (n in first[j] + 1:N) y[n] ~ normal(X[n] * b * u[j], 3);""",
}
WRITES = {
    "slices": """vector[N] mu = y;
    for (j in 1:J) {
        mu[pos:pos + sizes[j] - 1] = X[pos:pos + sizes[j] - 1] * b + u[j];
        pos += sizes[j];
    }
    mu ~ student_t(3, 1, 2);""",
    "elements": """vector[N] mu = y;
    for (j in 1:J) for (i in 1:sizes[j]) {
        mu[pos] = X[pos] * b * u[j];
        pos += 1;
    }
    mu ~ student_t(3, 1, 2);""",
}
BODIES = READS | WRITES


def make_data(sizes, row_count):
    rng = np.random.default_rng(0)
    arrays = {"X": rng.normal(size=(row_count, 9)), "y": rng.normal(size=row_count), "sizes": sizes}
    return {"N": row_count, "J": len(sizes), "first": np.arange(len(sizes)) % 2} | arrays


def compile_body(body, bound="<lower=0>", disabled_passes=()):
    return compile_text(TEMPLATE.format(bound, body), disabled_passes=disabled_passes)


def compile_nested(body, bound="<lower=0>"):
    return compile_body(body, bound, ["flatten-ragged-loops", "substitute-induction-variables"])


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.sampled(3)
def test_grid_runs_over_rows_and_not_groups(name):
    flat, nested = compile_body(BODIES[name]), compile_nested(BODIES[name])
    readers = find_readers(flat, "X")
    assert readers and all("N" in repr(k.loop.extent) and k.is_parallel for k in readers)
    # Empty groups at each end, rows that no group reaches, and no groups at all.
    for data in (make_data([0, 150, 0, 0, 1, 37, 0], 195), make_data([], 3)):
        np.testing.assert_allclose(
            evaluate_gradient(flat, data), evaluate_gradient(nested, data), rtol=1e-11
        )


@pytest.mark.parametrize("name", WRITES)
def test_negative_size_decrements_the_position(name):
    data = make_data([9, -4, 7], 20)
    actual, expected = compile_body(WRITES[name], ""), compile_nested(WRITES[name], "")
    np.testing.assert_allclose(
        evaluate_gradient(actual, data), evaluate_gradient(expected, data), rtol=1e-11
    )


@pytest.mark.parametrize("name", ["segments", "rows", *WRITES])
def test_groups_that_pass_the_end_are_an_error(name):
    with pytest.raises(RuntimeError, match="index|segment|block"):
        evaluate_gradient(compile_body(BODIES[name]), make_data([90, 11], 100))
