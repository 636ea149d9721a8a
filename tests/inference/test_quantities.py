"""Generated quantities on the device, in NumPy and on CmdStan."""

import json
from functools import cache

import numpy as np
import pytest
from scipy import stats

from stanopencl.loader import load_text
from stanopencl.runtime.errors import Rejection
from tests.host import cases

DRAWS = 20_000
STAN = json.loads((cases.HERE / "draws.json").read_text())
VALID = [case for case in cases.cases("draws") if STAN[case]]
GROUPS = [tuple(VALID[start : start + 20]) for start in range(0, len(VALID), 20)]


@cache
def generate_draws(group):
    frame = (cases.HERE / "frame.stan").read_text().partition("transformed parameters")[0]
    parts = (case.rpartition(" => ") for case in group)
    lines = [
        f"{{ {before} drawn[{n}] = {value}; }}" for n, (before, _, value) in enumerate(parts, 1)
    ]
    text = f"{frame}generated quantities {{ vector[{len(group)}] drawn; {' '.join(lines)} }}"
    with load_text(text, {"which": 0, "repeats": 0}, backend="opencl") as model:
        assert model._quantities_backend == "device"
        return model.param_constrain(np.empty((DRAWS, 0)), include_gq=True, rng=model.new_rng(1))


@pytest.mark.parametrize(
    ("group", "case"), [pytest.param(group, case, id=case) for group in GROUPS for case in group]
)
@pytest.mark.sampled(2)
def test_device_distribution_matches_stan(group, case):
    draws = generate_draws(group)[:, group.index(case)]
    for point, probability in STAN[case]:
        assert abs(np.mean(draws <= point) - probability) <= 4.2 * np.sqrt(
            2 * probability * (1 - probability) / DRAWS
        )


def test_hypergeometric_draws_follow_the_mass_function():
    """Stan's implementation swaps the last two arguments."""
    model = load_text("generated quantities { int k = hypergeometric_rng(30, 8, 40); }")
    draws = model.param_constrain(np.empty((DRAWS, 0)), include_gq=True, rng=model.new_rng(1))
    frequencies = np.bincount(draws.ravel().astype(int), minlength=9) / DRAWS
    np.testing.assert_allclose(frequencies, stats.hypergeom(48, 8, 30).pmf(range(9)), atol=0.012)


def test_calls_iterations_and_draws_are_independent():
    text = """
    functions { real twice_rng() { return std_normal_rng() - std_normal_rng(); } }
    generated quantities {
      matrix[3, 4] grid;
      for (i in 1:3) for (j in 1:4) grid[i, j] = twice_rng();
      array[5] real row = normal_rng(zeros_vector(5), sqrt2());
      vector[3] later;
      { int n = 0; while (n < 3) { n += 1; later[n] = twice_rng(); } }
    }"""
    model = load_text(text, backend="opencl")
    draws = model.param_constrain(np.empty((DRAWS, 0)), include_gq=True, rng=model.new_rng(1))
    lagged_pairs = np.column_stack([draws[1:], draws[:-1]])
    assert np.abs(np.cov(lagged_pairs.T) / 2 - np.eye(40)).max() < 5 * np.sqrt(2 / DRAWS)


FRAME = """
functions {{ real power(real x, int n) {{ return n ? x * power(x, n - 1) : 1; }} }}
data {{ vector[2] d; }}
parameters {{ real a; array[2] tuple(real, vector[2]) t; }}
transformed parameters {{ matrix[2, 2] M = diag_matrix(t[2].2); }}
generated quantities {{
  real<upper=100> cube = {};
  tuple(int, array[2] real) both = (7, {{t[1].2[2] * d[2], M[2, 2]}});
  real noise = normal_rng(a, 1);
}}
"""


@pytest.mark.parametrize(
    ("location", "cube"),
    [
        ("device", "a ^ 3"),
        ("host", "get_real(to_complex(power(a, 3), 1))"),
        pytest.param("stan", "get_real(eigenvalues([[a ^ 3]])[1])", marks=pytest.mark.slow),
    ],
)
def test_every_location_gives_the_same_values(location, cube):
    with load_text(FRAME.format(cube), {"d": [1, 10]}, backend="opencl") as model:
        assert model._quantities_backend == location
        point = np.arange(2.0, 9.0)

        def constrain_points(points, seed=1, **options):
            return model.param_constrain(
                points, include_gq=True, rng=model.new_rng(seed), **options
            )

        names = model.param_names(include_gq=True)
        assert names[7:] == ["cube", "both:1", "both:2.1", "both:2.2", "noise"]
        assert constrain_points(point)[:-1].tolist() == [*point, 8, 7, 50, 8]
        assert (
            constrain_points(point)[-1]
            == constrain_points(point)[-1]
            != constrain_points(point, seed=2)[-1]
        )
        assert constrain_points(point, include_tp=True)[7:12].tolist() == [7, 0, 0, 8, 8]
        with pytest.raises(Rejection, match="cube is 125"):
            constrain_points(point + 3)
        batch = constrain_points([point + 3, point])
        assert np.isnan(batch[0]).all() and batch[1, 7] == 8
        with pytest.raises(ValueError, match="new_rng"):
            model.param_constrain(point, include_gq=True)
