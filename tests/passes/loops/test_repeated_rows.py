"""Repeated rows of the data are evaluated once, with their counts."""

import pickle

import numpy as np
import pytest
from scipy import special

from stanopencl.loader import load_text
from stanopencl.runtime.data import repeated_rows
from stanopencl.runtime.errors import Rejection

TEMPLATE = """
data {{ int N, K, J; matrix[N, K] X; array[N] int y, g; }}
parameters {{ vector[K] b; vector[J] a; }}
model {{ {} }}"""
LIKELIHOOD = "y ~ bernoulli_logit(X * b + a[g]);"
POINT = np.linspace(-1, 1, 8)


def make_data(distinct_count, row_count=20_000):
    rng = np.random.default_rng(0)
    rows = np.arange(row_count) % distinct_count
    columns = {"X": rng.normal(size=(distinct_count, 3)), "y": rng.integers(0, 2, distinct_count)}
    columns["g"] = rng.integers(1, 6, distinct_count)
    return {"N": row_count, "K": 3, "J": 5} | {k: v[rows] for k, v in columns.items()}


def get_longest_extent(model):
    steps = model.engine.get_executable("gradient").call.plan.code.steps
    return max(step.extent for step in steps if step.enabled)


@pytest.mark.parametrize("distinct_count", [301, 20_000])
def test_only_the_distinct_rows_run(distinct_count):
    data = make_data(distinct_count)
    eta = data["X"] @ POINT[:3] + POINT[3:][data["g"] - 1]
    residuals = data["y"] - special.expit(eta)
    with load_text(TEMPLATE.format(LIKELIHOOD), data, backend="opencl") as model:
        value, gradient = model.log_density_gradient(POINT)
        assert get_longest_extent(model) == distinct_count
        with pickle.loads(pickle.dumps(model)) as copy:
            assert copy.log_density_gradient(POINT)[0] == value
    assert value == pytest.approx(special.log_expit((2 * data["y"] - 1) * eta).sum(), rel=1e-12)
    expected = np.append(residuals @ data["X"], np.bincount(data["g"] - 1, residuals))
    np.testing.assert_allclose(gradient, expected, rtol=1e-11)


def test_loop_that_uses_its_index_otherwise_keeps_every_row():
    text = TEMPLATE.format("for (n in 1:N) target += n * y[n] * b[1];")
    with load_text(text, data := make_data(301), backend="opencl") as model:
        assert model.log_density_gradient(POINT)[1][0] == np.arange(1, 20_001) @ data["y"]


def test_first_failing_row_is_reported():
    data, body = make_data(301), 'for (n in 1:N) if (X[n, 1] > 2 + b[2]) reject("row ", n);'
    first = 1 + np.argmax(data["X"][:, 0] > 2 + POINT[1])
    with (
        load_text(TEMPLATE.format(body), data, backend="opencl") as model,
        pytest.raises(Rejection, match=f"row {first}\\b"),
    ):
        model.log_density(POINT)


def test_rows_are_grouped_along_any_axis_and_bit_for_bit():
    values = {"N": 4, "m": np.array([[0.0, -0.0, 0.0, 1, 9], [np.nan] * 5])}
    repeated_rows.group_rows(values, ("first", "counts", "size"), "N", [("m", 1)])
    assert (values["first"].tolist(), values["counts"].tolist()) == ([0, 1, 3], [2, 1, 1])


def test_hash_collision_merges_nothing(monkeypatch):
    monkeypatch.setattr(repeated_rows, "_HASH_MULTIPLIER", np.uint64(0))
    values = {"N": 3, "x": np.array([1, 2, 1])}
    repeated_rows.group_rows(values, ("first", "counts", "size"), "N", [("x", 0)])
    assert values["size"] == 3
