"""Compares generated modules with Stan's stored values, for single points and batches."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

import stanopencl
from stanopencl.frontend.parser import parse_file
from tests import summaries
from tests.models import cases

WIDEST = cases.Case(cases.MODELS / "logistic_glm.stan", "N=100 K=10000")


@cache
def compile_generic_module(path):
    return summaries.compile_module(parse_file(path))


def assert_matches_stan(model, case, tolerance):
    digest, *expected = summaries.load_references(cases.REFERENCES)[str(case)]
    assert digest == case.digest, "run scripts/model_references.py"
    with model:
        points = summaries.make_points(model)
        unbatched = [
            summaries.summarize_gradient(*model.log_density_gradient(point)) for point in points
        ]
        batch = list(map(summaries.summarize_gradient, *model.log_density_gradient(points)))
    assert batch == unbatched
    # With so many columns most logits pass 20, where Stan's derivative is approximate.
    assert max(map(summaries.compute_error, unbatched, expected)) < (
        1e-7 if case == WIDEST else tolerance
    )


def test_widest_regression_matches_its_formula():
    X, y, point = WIDEST.data["X"], WIDEST.data["y"], np.linspace(-1, 1, 10_001)
    residuals = y - expit(point[0] + X @ point[1:])
    expected = np.append(residuals.sum() - point[0] / 4, X.T @ residuals - point[1:])
    with stanopencl.load(WIDEST.path, WIDEST.data, backend="opencl") as model:
        np.testing.assert_allclose(
            model.log_density_gradient(point)[1], expected, atol=1e-11, rtol=0
        )


@pytest.mark.parametrize("case", cases.WORKLOADS, ids=str)
@pytest.mark.sampled(3)
def test_workload_matches_stan(case):
    assert_matches_stan(
        compile_generic_module(case.path).StanModel(case.data, backend="opencl"), case, 1e-9
    )


@pytest.mark.parametrize("case", [c for c in cases.WORKLOADS if len(c.sizes) > 12], ids=str)
@pytest.mark.sampled(3)
def test_specialized_workload_matches_stan(case, profiled_context):
    assert_matches_stan(stanopencl.load(case.path, case.data, backend="opencl"), case, 1e-9)


@pytest.mark.parametrize("case", cases.DENSE, ids=str)
@pytest.mark.sampled(11)
def test_dense_model_matches_stan(case):
    model = compile_generic_module(case.path).StanModel(case.data, backend="opencl")
    assert_matches_stan(model, case, 1e-8)
