"""Segmented reductions, with and without chunks, over sorted and unsorted keys."""

import numpy as np
import pytest

from stanopencl.loader import load_text
from stanopencl.runtime.execution import segment_index

PROGRAM = """
data { int N, J; array[N] int g; vector[N] y; }
parameters { vector[J] a, b, c; }
model { for (n in 1:N) target += a[g[n]] * y[n] - b[g[n]] * square(y[n]) + c[g[n]]; }"""


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("N, J, has_chunks", [(3000, 900, False), (30_000, 20, True)])
def test_index_omits_unneeded_tables(N, J, has_chunks, is_sorted, profiled_context):
    rng = np.random.default_rng(J)
    keys, y = rng.integers(0, J - 1, N), rng.normal(size=N)
    keys = np.sort(keys) if is_sorted else keys
    index = segment_index.build_segment_index(keys, J)
    assert (len(index.slots) > 0, len(index.order) == 0) == (has_chunks, is_sorted)
    with load_text(PROGRAM, {"N": N, "J": J, "g": keys + 1, "y": y}, backend="opencl") as model:
        gradient = model.log_density_gradient(np.zeros(3 * J))[1]
    expected = np.concatenate([np.bincount(keys, terms, J) for terms in (y, -(y**2), np.ones(N))])
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-10)
