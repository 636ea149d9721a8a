"""A kernel's SIMD variant gives the results of its scalar variant."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from stanopencl.templates import render

from stanopencl.codegen.helpers import collect_helpers
from stanopencl.library.catalogue import PRIMITIVES
from stanopencl.loader import load_text
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.errors import FatalError, Rejection
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix

EDGES = [0.0, 5e-324, 1e-300, 1e-17, 1e-8, 0.3, 0.5, 1.0, 1.5, 2.5, 20, 40, 171.5, 709.5, 710, 745]
EDGES += [750, 1e9, 1e22, 1e300, np.inf, np.nan]
EDGES += [-x for x in EDGES]
SIMD_PRIMITIVES = [p for p in PRIMITIVES.values() if p.simd and p.name not in ("select", "to_real")]

PROGRAM = """
data {
  int N, K;
  matrix[N, K] X;
  array[N] int c, g;
}
parameters {
  vector[K] b;
  vector[4] u;
  vector[N] x;
  real shape;
}
model {
  for (n in 1:N) {
    vector[4] terms = u;
    real eta = X[n] * b;
    terms[g[n]] *= eta;
    if (x[n] > 0) {
      for (k in 1:K) {
        if (X[n, k] > x[n]) terms[1 + (c[n] + k) % 4] += erfc(b[k]); else eta -= x[n] / K;
      }
    } else if (x[n] < -50) {
      reject("row ", n);
    } else {
      terms[2] = u[x[n] < -20 ? 5 : g[n]];
    }
    target += log_sum_exp(terms);
    c[n] ~ neg_binomial_2_log(eta, exp(shape));
  }
}
"""


@pytest.fixture
def context():
    context = get_context("Portable Computing Language")
    assert context.profile.simd_width > 1
    return context


def test_simd_primitives_match_scalar_ones_at_edge_values(context):
    pairs = np.array(list(product(EDGES, repeat=2))).T
    lines, scalars = [], ("a[simd_lane]", "b[simd_lane]", "a[simd_lane]")
    for number, p in enumerate(SIMD_PRIMITIVES):
        simd = f"SIMD_NAME(convert_double)({p.simd.format('a', 'b', 'a')})"
        lines += [
            f"SIMD_NAME(vstore)({simd}, 0, out + {2 * number} * N);",
            f"FOR_EACH_LANE out[{2 * number + 1} * N + simd_lane] = {p.opencl.format(*scalars)};",
        ]
    source = f"""
    #define SIMD_WIDTH {context.profile.simd_width}
    #define N {pairs.shape[1]}
    #define FOR(i, count) for (int i = 0; i < (count); i++)
    {render("kernels/simd.cl")}
    {" ".join(collect_helpers(" ".join(lines)))}
    kernel void evaluate_primitives(global const double *in, global double *out) {{
      in += SIMD_WIDTH * get_global_id(0), out += SIMD_WIDTH * get_global_id(0);
      const real_vector a = SIMD_NAME(vload)(0, in), b = SIMD_NAME(vload)(0, in + N);
      {" ".join(lines)}
    }}"""
    out = DeviceMatrix(context, 2 * len(SIMD_PRIMITIVES), pairs.shape[1], order="C")
    kernel = Kernel(context, source, "evaluate_primitives", (Access.IN, Access.OUT))
    kernel(
        pairs.shape[1] // context.profile.simd_width,
        1,
        DeviceMatrix.from_host(context, pairs, "C"),
        out,
    )
    for p, (simd, scalar) in zip(
        SIMD_PRIMITIVES, out.to_host().reshape(len(SIMD_PRIMITIVES), 2, -1), strict=True
    ):
        np.testing.assert_allclose(simd, scalar, rtol=1e-14, atol=1e-322, err_msg=p.name)


def create_model(context, monkeypatch, width, N, K):
    rng = np.random.default_rng(N)
    counts = (400 * rng.random(N) ** 6).astype(int)
    data = {"N": N, "K": K, "X": rng.normal(size=(N, K)), "c": counts, "g": rng.integers(1, 5, N)}
    profile = replace(context.profile, simd_width=width, min_simd_work=0, launch_work=0)
    with monkeypatch.context() as patch:
        patch.setattr(context, "profile", profile)
        model = load_text(PROGRAM, data, device=context.info.id)
    configs = model.engine.executables["gradient"].call.plan.configs
    assert any(config.variant is Variant.SIMD for config in configs) == (width > 1)
    return model


@pytest.mark.parametrize(("N", "K"), [(8, 0), (9, 1), (23, 8), (1001, 19)])
@pytest.mark.sampled(4)
def test_any_number_of_rows_and_columns(context, monkeypatch, N, K):
    point = np.random.default_rng(0).normal(0, 0.5, K + 5 + N)
    scalar, *simd = (
        np.append(*create_model(context, monkeypatch, width, N, K).log_density_gradient(point))
        for width in (1, 2, context.profile.simd_width)
    )
    np.testing.assert_allclose(simd, [scalar, scalar], rtol=1e-11, atol=1e-12)


def test_check_fails_only_in_active_lanes(context, monkeypatch):
    model = create_model(context, monkeypatch, context.profile.simd_width, 21, 2)
    for row in range(21):
        point = np.full(28, 0.1)
        point[6 + row] = -60
        with pytest.raises(Rejection, match=rf"row {row + 1}\b"):
            model.log_density_gradient(point)
        point[6 + row] = -30
        with pytest.raises(FatalError, match="5"):
            model.log_density_gradient(point)
        point[6 + row] = -10
        assert np.isfinite(np.append(*model.log_density_gradient(point))).all()
