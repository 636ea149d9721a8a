import numpy as np
import pytest

from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_text
from stanopencl.passes.manager import PassOptions
from stanopencl.pipeline import PIPELINE
from tests.language import generated
from tests.schedules import compile_text, create_model

OPTIONAL_PASSES = sorted({p.name for p in PIPELINE if not p.is_required})
PROGRAM = """
data { int N, K; matrix[N, K] X; array[N] int g; }
parameters { vector[K] b; }
model {
  real total = 0;
  for (n in 1:N) total += square(X[n] * b) * exp(X[n, 1]) + b[g[n]];
  target += -0.5 * total;
}"""


@pytest.mark.parametrize("seed", generated.QUICK_SEEDS)
@pytest.mark.sampled(4)
def test_every_pass_keeps_the_invariants(seed):
    parsed = parse_text(generated.render_program([seed]))
    compilation = compile_program(parsed, "model.stan", options=PassOptions(verify=True))
    assert compilation.promotion.is_promoted


@pytest.mark.parametrize(
    "disabled_passes",
    [*([name] for name in OPTIONAL_PASSES), pytest.param(OPTIONAL_PASSES, id="all")],
    ids=",".join,
)
def test_result_does_not_depend_on_optional_passes(disabled_passes):
    rng = np.random.default_rng(0)
    X, g, b = rng.normal(size=(7, 3)), rng.integers(0, 3, 7), rng.normal(size=3)
    compilation = compile_text(PROGRAM, disabled_passes=disabled_passes)
    with create_model(compilation, {"N": 7, "K": 3, "X": X, "g": g + 1}) as model:
        value, gradient = model.log_density_gradient(b)
    weighted, counts = X @ b * np.exp(X[:, 0]), np.bincount(g, minlength=3)
    assert value == pytest.approx(-0.5 * (weighted @ X @ b + counts @ b), rel=1e-13)
    np.testing.assert_allclose(gradient, -weighted @ X - 0.5 * counts, rtol=1e-13)
