import numpy as np
import pytest

import stanopencl
from stanopencl.cli import check

LATENT_GP = """
    data { int N; array[N] real x; vector[N] y; }
    parameters { real<lower=0> rho; real<lower=0> alpha; vector[N] eta; }
    model {
      matrix[N, N] L = cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), 1e-9));
      eta ~ std_normal();
      y ~ normal(L * eta, 0.5);
    }"""


@pytest.fixture
def load_gp(tmp_path):
    (path := tmp_path / "gp.stan").write_text(LATENT_GP)
    x = np.linspace(0, 5, 30)
    return lambda backend, shift=0.0: stanopencl.load(
        path, {"N": len(x), "x": x, "y": np.sin(x) + shift}, backend=backend
    )


@pytest.mark.slow
def test_ill_conditioning_is_not_a_mismatch(load_gp, capsys):
    with load_gp("opencl") as model, load_gp("stan") as stan:
        assert check.compare_models(model, stan, {}, 5, 1)
    output = capsys.readouterr().out
    assert "the density is ill-conditioned" in output and "MISMATCH" not in output


@pytest.mark.slow
def test_mismatch_is_reported_despite_ill_conditioning(load_gp, capsys):
    with load_gp("opencl", shift=1e-3) as model, load_gp("stan") as stan:
        assert not check.compare_models(model, stan, {}, 5, 1)
    assert "MISMATCH" in capsys.readouterr().out


def test_points_without_significant_digits_are_not_a_match(tmp_path, capsys):
    path = tmp_path / "noise.stan"
    path.write_text("""data { real frequency; } parameters { real x; }
        model { target += sin(frequency * x); }""")
    with (
        stanopencl.load(path, {"frequency": 1e30}, backend="opencl") as model,
        stanopencl.load(path, {"frequency": 2e30}, backend="opencl") as reference,
    ):
        assert not check.compare_models(model, reference, {}, 1, 1)
    assert "too ill-conditioned to compare" in capsys.readouterr().out
