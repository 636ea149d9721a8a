"""Matrix products, solves and determinants. SciPy is imported lazily, because that is slow."""

from typing import Any

import numpy as np

from stanopencl.runtime.host import rules
from stanopencl.runtime.host.rules import Array


def crossprod(m: Array) -> Array:
    return m.T @ m


def tcrossprod(m: Array) -> Array:
    return m @ m.T


def multiply_lower_tri_self_transpose(m: Array) -> Array:
    return tcrossprod(np.tril(m))


def add_diag(m: Array, x: Any) -> Array:
    indices = np.arange(min(m.shape))
    if np.ndim(x):
        rules.check_same_size(
            "add_diag", "size of the diagonal", len(indices), "size added", len(x)
        )
    result = m.astype(np.result_type(m, x))
    result[indices, indices] += x
    return result


def diag_pre_multiply(v: Array, m: Array) -> Array:
    rules.check_multiplicable("diag_pre_multiply", v, m)
    return v[:, None] * m


def diag_post_multiply(m: Array, v: Array) -> Array:
    rules.check_multiplicable("diag_post_multiply", m, v)
    return m * v


def quad_form_diag(m: Array, v: Array) -> Array:
    rules.check_square("quad_form_diag", m)
    rules.check_multiplicable("quad_form_diag", m, v)
    return v[:, None] * m * v


def _compute_quad_form(function: str, a: Array, b: Array) -> Any:
    rules.check_square(function, a)
    rules.check_multiplicable(function, a, b)
    return b.T @ a @ b


def quad_form(a: Array, b: Array) -> Any:
    return _compute_quad_form("quad_form", a, b)


def quad_form_sym(a: Array, b: Array) -> Any:
    product = _compute_quad_form("quad_form_sym", a, b)
    rules.check_symmetric("quad_form_sym", a)
    return 0.5 * (product + product.T)


def trace(m: Array) -> Any:
    return m.trace()


def trace_dot(a: Array, b: Array) -> Any:
    rules.check_same_shape("trace_dot", a.shape, b.T.shape)
    return np.einsum("ij,ji->", a, b)


def trace_quad_form(a: Array, b: Array) -> Any:
    return np.atleast_2d(_compute_quad_form("trace_quad_form", a, b)).trace()


def trace_gen_quad_form(d: Array, a: Array, b: Array) -> Any:
    product = _compute_quad_form("trace_gen_quad_form", a, b)
    rules.check_same_shape("trace_gen_quad_form", d.shape, product.shape)
    return trace_dot(d, product)


def cholesky_decompose(m: Array) -> Array:
    return rules.factorize_cholesky("cholesky_decompose", m)


def determinant(m: Array) -> Any:
    rules.check_square("determinant", m)
    return np.linalg.det(m)


def log_determinant(m: Array) -> Any:
    rules.check_square("log_determinant", m)
    return np.linalg.slogdet(m).logabsdet


def log_determinant_spd(m: Array) -> Any:
    return 2 * np.log(rules.factorize_cholesky("log_determinant_spd", m).diagonal()).sum()


def _solve_general(function: str, a: Array, b: Array) -> Array:
    rules.check_square(function, a)
    rules.check_multiplicable(function, a, b)
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        # Stan divides by the zero pivot instead of throwing.
        from scipy.linalg import get_lapack_funcs

        factor, solve = get_lapack_funcs(("getrf", "getrs"), (a, b))
        return solve(*factor(a)[:2], b)[0]


def _solve_lower(function: str, a: Array, b: Array, transposed: bool = False) -> Array:
    from scipy.linalg.blas import dtrsm

    rules.check_square(function, a)
    rules.check_multiplicable(function, a, b)
    if not b.size:
        return np.empty(b.shape)
    return dtrsm(1.0, a, b.reshape(len(b), -1), lower=1, trans_a=transposed).reshape(b.shape)


def _solve_spd(function: str, a: Array, b: Array) -> Array:
    rules.check_multiplicable(function, a, b)
    factor = rules.factorize_cholesky(function, a)
    return _solve_lower(function, factor, _solve_lower(function, factor, b), transposed=True)


def mdivide_left(a: Array, b: Array) -> Array:
    return _solve_general("mdivide_left", a, b)


def mdivide_right(b: Array, a: Array) -> Array:
    return _solve_general("mdivide_right", a.T, b.T).T


def mdivide_left_tri_low(a: Array, b: Array) -> Array:
    return _solve_lower("mdivide_left_tri_low", a, b)


def mdivide_right_tri_low(b: Array, a: Array) -> Array:
    return _solve_lower("mdivide_right_tri_low", a, b.T, transposed=True).T


def mdivide_left_spd(a: Array, b: Array) -> Array:
    return _solve_spd("mdivide_left_spd", a, b)


def mdivide_right_spd(b: Array, a: Array) -> Array:
    return _solve_spd("mdivide_right_spd", a.T, b.T).T


def inverse(m: Array) -> Array:
    return _solve_general("inverse", m, np.eye(len(m)))


def inverse_spd(m: Array) -> Array:
    rules.check_square("inverse_spd", m)
    return _solve_spd("inverse_spd", m, np.eye(len(m)))


def chol2inv(factor: Array) -> Array:
    rules.check_square("chol2inv", factor)
    rules.check_lower_triangular("chol2inv", factor)
    return crossprod(_solve_lower("chol2inv", factor, np.eye(len(factor))))


def generalized_inverse(m: Array) -> Array:
    if not np.isfinite(m).all():
        return np.full(m.T.shape, np.nan)
    return np.linalg.pinv(m)


def matrix_power(m: Array, n: int) -> Array:
    rules.check_square("matrix_power", m)
    rules.check_nonnegative("matrix_power", "n", n)
    rules.check_finite("matrix_power", "M", m)
    return np.linalg.matrix_power(m, n)


def _compute_matrix_exp(function: str, m: Array) -> Array:
    from scipy.linalg import expm

    rules.check_square(function, m)
    return expm(m) if np.isfinite(m).all() else np.full(m.shape, np.nan)


def matrix_exp(m: Array) -> Array:
    return _compute_matrix_exp("matrix_exp", m)


def matrix_exp_multiply(a: Array, b: Array) -> Array:
    rules.check_multiplicable("matrix_exp_multiply", a, b)
    return _compute_matrix_exp("matrix_exp_multiply", a) @ b


def scale_matrix_exp_multiply(t: float, a: Array, b: Array) -> Array:
    rules.check_multiplicable("scale_matrix_exp_multiply", a, b)
    return _compute_matrix_exp("scale_matrix_exp_multiply", t * a) @ b
