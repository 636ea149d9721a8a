"""The densities of a diffusion's first-passage time and of a dynamic linear model."""

from tests.library.containers import make_case, symmetrize_matrix
from tests.library.table import Case

_PASSAGES = [
    (1.1, 1.5, 0.3, 0.4, 0.7),
    (0.31, 2.0, 0.3, 0.6, -1.0),
    (1.3, 1.0, 0.3, 0.5, 0.2),
    (9.0, 1.2, 0.1, 0.8, 2.0),
]
_ARGUMENTS = "real y, real a, real t, real w, real v"
# Drift, bias and nondecision time vary; at the second point the last may exceed the response time.
_VARIABILITIES = [(0.6, 0.3, 0.2), (0.5, 0.2, 0.1), (0, 0.4, 0), (0, 0, 0.5)]
_FULL_PASSAGES = [
    (*row, *variability)
    for row, variability in zip(
        [_PASSAGES[0], (0.38, 1.0, 0.3, 0.6, -1.0), _PASSAGES[2], _PASSAGES[0]],
        _VARIABILITIES,
        strict=True,
    )
]
_FULL_ARGUMENTS = f"{_ARGUMENTS}, real sv, real sw, real st"
_FULL_EDGES = [
    (1, 1, 0.3, 0.2, 0, 0, 0.5, 0),
    (1, 1, 0.3, 0.8, 0, 0, 0.5, 0),
    (1, 1, 0.3, 0.5, 0, 0, 0, -1),
]
_DLM = "matrix[2, 3] y, matrix[2, 2] F, matrix[2, 2] G, {}, matrix[2, 2] W, vector[2] m, real c"
_STATE = f"{symmetrize_matrix('W')}, m, c * identity_matrix(2)"

CASES = [
    Case(
        "wiener_lupdf(y | a, t, w, v)",
        _ARGUMENTS,
        _PASSAGES,
        [(0.2, 1, 0.3, 0.5, 0), (1, 0, 0.3, 0.5, 0), (1, 1, 0.3, 1.5, 0)],
    ),
    make_case(
        "wiener_lpdf(y | a, 0.2, 0.4, v)", "data vector[2] y, real a, vector[2] v", y=[1, 2], a=1.3
    ),
    Case(
        "wiener_lpdf(y | a, t, w, v, s, 1e-12)",
        f"{_ARGUMENTS}, real s",
        [(*row, 0.6) for row in _PASSAGES],
        [(1, 1, 0.3, 0.5, 0, -1)],
        tolerance=1e-9,
    ),
    Case(
        "wiener_lupdf(y | a, t, w, v, sv, sw, st, 1e-10)",
        _FULL_ARGUMENTS,
        _FULL_PASSAGES,
        _FULL_EDGES,
        tolerance=1e-7,  # the error of Stan's derivative by w; test_wiener.py is stricter
    ),
    # Stan's cubature stops at 6,000 points, which in three dimensions leaves an error.
    *(
        Case(
            f"wiener_{tail}_unnorm(y, a, t, w, v, sv, sw, st)",
            _FULL_ARGUMENTS,
            # Stan's lccdf has a wrong derivative by y where st exceeds y - t.
            [row for row in _FULL_PASSAGES if tail == "lcdf" or row[7] < row[0] - row[2]],
            tolerance=1e-5,
        )
        for tail in ("lcdf", "lccdf")
    ),
    make_case(
        "wiener_lcdf_unnorm(y, a, t, w, v, 1e-12) + 2 * wiener_lccdf_unnorm(y, a, t, w, v, 1e-12)",
        "vector[2] y, vector[2] a, vector[2] t, vector[2] w, vector[2] v",
        y=[1.1, 0.45],
        a=[1.5, 2],
        t=[0.3, 0.2],
        w=[0.4, 0.6],
        v=[0.7, -1],
        tolerance=1e-8,  # the error of Stan's derivatives by a and w
    ),
    make_case(
        f"gaussian_dlm_obs_lupdf(y | F, G, {symmetrize_matrix('V')}, {_STATE})",
        _DLM.format("matrix[2, 2] V"),
        {"W": [[1, 2], [2, 1]]},
        {"W": [[1, 0], [0, 0]]},
        V=[[1, 0.3], [0.3, 2]],
        W=[[0.5, 0.1], [0.1, 0.4]],
        c=2,
    ),
    make_case(
        f"gaussian_dlm_obs_lupdf(y | F, G, V, {_STATE})",
        _DLM.format("vector[2] V"),
        {"V": [1, -1]},
        V=[1, 2],
        W=[[0.5, 0.1], [0.1, 0.4]],
        c=2,
    ),
]
