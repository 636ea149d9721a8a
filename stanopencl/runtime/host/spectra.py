"""QR, eigenvalue and singular value decompositions, with Stan's sign conventions.

Flipping a basis vector changes the meaning of a model's parameters, and the sign of an eigenvector
or singular vector depends only on the sequence of rotations that computed it. These functions
therefore use the same algorithms as Stan (Golub and Van Loan, sections 8.3 and 8.6), not LAPACK's.
"""

import math
import sys

import numpy as np

from stanopencl.runtime.host import rules
from stanopencl.runtime.host.errors import StanException
from stanopencl.runtime.host.rules import Array

_EPSILON = sys.float_info.epsilon
_TINY = sys.float_info.min
_STEPS_PER_EIGENVALUE = 30


def _make_diagonal_positive(q: Array, r: Array) -> tuple[Array, Array]:
    signs = np.ones(len(r))
    signs[: min(r.shape)][r.diagonal() < 0] = -1
    q *= signs
    return q, np.triu(signs[:, None] * r)


def qr(m: Array) -> tuple[Array, Array]:
    if not m.size:
        return np.empty((0, 0)), np.empty((0, 0))
    return _make_diagonal_positive(*np.linalg.qr(m, "complete"))


def qr_thin(m: Array) -> tuple[Array, Array]:
    return _make_diagonal_positive(*np.linalg.qr(m)) if m.size else qr(m)


def qr_Q(m: Array) -> Array:
    return qr(m)[0]


def qr_thin_Q(m: Array) -> Array:
    return qr_thin(m)[0]


def qr_thin_R(m: Array) -> Array:
    if not m.size:
        return np.empty((0, 0))
    r = np.asarray(np.linalg.qr(m, "r"))
    return _make_diagonal_positive(np.empty((0, len(r))), r)[1]


def qr_R(m: Array) -> Array:
    r = qr_thin_R(m)
    return np.pad(r, ((0, len(m) - len(r)), (0, 0))) if m.size else r


def eigenvalues_sym(m: Array) -> Array:
    rules.check_symmetric("eigenvalues_sym", m)
    if not np.isfinite(m).all():
        return np.full(len(m), np.nan, m.dtype)
    return np.linalg.eigvalsh(m).astype(m.dtype)


def eigenvectors_sym(m: Array) -> Array:
    rules.check_symmetric("eigenvectors_sym", m)
    return eigendecompose_sym(m)[0]


def eigendecompose_sym(m: Array) -> tuple[Array, Array]:
    rules.check_symmetric("eigendecompose_sym", m)
    if len(m) < 2:
        return np.eye(len(m)), m.diagonal()
    if not np.isfinite(m).all():
        return np.full(m.shape, np.nan), np.full(len(m), np.nan)
    from scipy.linalg import lapack

    n, scale = len(m), float(abs(np.tril(m)).max()) or 1.0
    reflectors, diagonal, band, weights, _ = lapack.dsytrd(m / scale, lower=1)
    basis = np.eye(n)
    basis[1:, 1:] = lapack.dorgqr(reflectors[1:, :-1], weights)[0].T
    values = np.array(_diagonalize_tridiagonal(diagonal.tolist(), band.tolist(), basis))
    order = _argsort_by_selection(values)
    return basis[order].T, scale * values[order]


def _diagonalize_tridiagonal(d: list[float], e: list[float], basis: Array) -> list[float]:
    """Return the eigenvalues of the tridiagonal matrix (`d`, `e`), rotating the rows of `basis`."""
    for _ in range(_STEPS_PER_EIGENVALUE * len(d)):
        for k, value in enumerate(e):
            if abs(value) <= _EPSILON * math.sqrt(abs(d[k]) + abs(d[k + 1])) or abs(value) < _TINY:
                e[k] = 0.0
        while e and not e[-1]:
            e.pop()
        if not e:
            return d
        first = next((k for k in range(len(e), 0, -1) if not e[k - 1]), 0)
        _chase_bulge(d, e, first, basis)
    raise StanException("eigenvectors_sym", "the iteration did not converge")


def _chase_bulge(d: list[float], e: list[float], first: int, basis: Array) -> None:
    """Run one implicit QR step with Wilkinson's shift, from index `first` to the end of `e`."""
    from scipy.linalg.blas import drot

    last = len(e)
    gap = (d[last - 1] - d[last]) / 2
    discriminant_root = math.copysign(math.hypot(gap, e[-1]), gap or 1.0)
    x, bulge = d[first] - (d[last] - e[-1] * e[-1] / (gap + discriminant_root)), e[first]
    for k in range(first, last):
        if not bulge:
            return
        radius = math.hypot(x, bulge)
        c, s = x / radius, bulge / radius
        if k > first:
            e[k - 1] = radius
        upper = (c * d[k] + s * e[k], c * e[k] + s * d[k + 1])
        lower = (c * e[k] - s * d[k], c * d[k + 1] - s * e[k])
        d[k] = c * upper[0] + s * upper[1]
        x = e[k] = c * lower[0] + s * lower[1]
        d[k + 1] = c * lower[1] - s * lower[0]
        if k + 1 < last:
            bulge, e[k + 1] = s * e[k + 1], c * e[k + 1]
        drot(basis[k], basis[k + 1], c, s, overwrite_x=True, overwrite_y=True)


def _argsort_by_selection(values: Array) -> Array:
    """Return the ascending order of `values`, with ties ordered as by a selection sort."""
    order = np.arange(len(values))
    for i in range(len(values)):
        minimum_index = i + int(values[order[i:]].argmin())
        order[[i, minimum_index]] = order[[minimum_index, i]]
    return order


def singular_values(m: Array) -> Array:
    if not np.isfinite(m).all():
        return np.full(min(m.shape), np.nan)
    return np.linalg.svd(m, compute_uv=False)


def svd_U(m: Array) -> Array:
    return svd(m)[0]


def svd_V(m: Array) -> Array:
    return svd(m)[2]


def svd(m: Array) -> tuple[Array, Array, Array]:
    if not m.size:
        return np.empty((0, 0)), np.empty(0), np.empty((0, 0))
    rules.check_finite("svd", "matrix", m)
    from scipy.linalg import qr as pivoted_qr

    n, scale = min(m.shape), float(abs(m).max()) or 1.0
    left, core, right = np.eye(n), m / scale, np.eye(n)
    if len(m) > n:
        left, core, pivots = pivoted_qr(core, mode="economic", pivoting=True)
        right = right[:, pivots]
    elif m.shape[1] > n:
        right, core, pivots = pivoted_qr(core.T, mode="economic", pivoting=True)
        left, core = left[:, pivots], core.T
    u, values, v = _compute_jacobi_svd(core.copy())
    order = _argsort_by_selection(-abs(values))
    u = np.where(values < 0, -u, u)
    return left @ u[:, order], scale * abs(values[order]), right @ v[:, order]


def _compute_jacobi_svd(a: Array) -> tuple[Array, Array, Array]:
    """Return the SVD of the square matrix `a` by two-sided Jacobi sweeps, overwriting `a`."""
    n = len(a)
    u, v = np.eye(n), np.eye(n)
    largest = abs(a.diagonal()).max()
    rotated = True
    while rotated:
        rotated = False
        for p, q in zip(*np.tril_indices(n, -1), strict=True):
            if max(abs(a[p, q]), abs(a[q, p])) > max(_TINY, 2 * _EPSILON * largest):
                pair = [p, q]
                left, right = _diagonalize_2x2(a[pair][:, pair])
                a[pair] = left.T @ a[pair]
                a[:, pair] = a[:, pair] @ right
                u[:, pair] = u[:, pair] @ left
                v[:, pair] = v[:, pair] @ right
                largest = max(largest, abs(a[p, p]), abs(a[q, q]))
                rotated = True
    return u, a.diagonal(), v


def _make_rotation(c: float, s: float) -> Array:
    return np.array([[c, s], [-s, c]]) / math.hypot(c, s)


def _diagonalize_2x2(b: Array) -> tuple[Array, Array]:
    """Return the rotations that make `left.T @ b @ right` diagonal.

    One rotation makes `b` symmetric, and a Jacobi rotation then diagonalizes it.
    """
    skew = b[1, 0] - b[0, 1]
    symmetrizer = np.eye(2)
    if abs(skew) >= _TINY:
        symmetrizer = math.copysign(1, skew) * _make_rotation(b.trace(), skew)
    (x, y), (_, z) = symmetrizer @ b
    right = np.eye(2)
    if 2 * abs(y) >= _TINY:
        ratio = (x - z) / (2 * abs(y))
        tangent = 1 / (abs(ratio) + math.hypot(ratio, 1))
        right = _make_rotation(1, math.copysign(tangent, -y if ratio > 0 else y))
    return symmetrizer.T @ right, right
