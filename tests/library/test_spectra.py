"""The eigendecomposition where Stan's own gradient is dominated by rounding errors."""

import numpy as np

from stanopencl.loader import load_text

PROGRAM = """
data { array[12] real x; vector[12] y; }
parameters { real scale; }
model {
  matrix[12, 12] K = add_diag(gp_exp_quad_cov(x, 1, exp(scale)), 0.1);
  tuple(matrix[12, 12], vector[12]) parts = eigendecompose_sym(K);
  target += sum(square(parts.1' * y) ./ parts.2);
}
"""


def test_gradient_is_accurate_at_nearly_repeated_eigenvalues():
    x, y = np.linspace(0, 1, 12), np.sin(np.arange(12.0) ** 2)
    squares = np.subtract.outer(x, x) ** 2
    kernel = np.exp(-0.5 * squares)
    solution = np.linalg.solve(kernel + 0.1 * np.eye(12), y)
    with load_text(PROGRAM, {"x": x, "y": y}, backend="opencl") as model:
        gradient = model.log_density_gradient([0.0])[1]
    np.testing.assert_allclose(gradient, -solution @ (kernel * squares) @ solution, rtol=1e-8)
