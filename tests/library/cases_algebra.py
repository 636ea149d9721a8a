"""Products, factorizations, solves, covariance functions and hidden Markov models."""

from math import inf, nan

from tests.library.containers import (
    COVARIANCE,
    FACTOR,
    INDEFINITE,
    LOWER,
    SKEW,
    make_case,
    symmetrize_matrix,
)

S = symmetrize_matrix("S")
DEFINITE = [{"S": INDEFINITE}, {"S": [[1, 0, 0], [0, nan, 0], [0, 0, 1]]}]
PIVOTS = [
    {"A": [[0, 1, 2], [1, 0, 3], [4, -3, 8]]},
    {"A": [[1e-14, 1, 0], [1, 1, 0], [0, 0, 1]]},
    {"A": [[0, 0, 2], [0, 3, 0], [-1, 0, 0]]},
]
KERNEL = {"s": 1.3, "l": 0.8}
BAD_KERNEL = [{"s": 0}, {"l": -1}]
CHAIN = {"G": [[0.7, 0.3], [0.1, 0.9]], "p": [0.4, 0.6]}


def make_kernel_cases(name):
    f = f"gp_{name}_cov"
    return [
        make_case(
            f"mix({f}(x, s, l)) + mix({f}(x, y, s, l))",
            "array[3] real x, data array[2] real y, real s, real l",
            *BAD_KERNEL,
            {"x": [1, nan, 2]},
            **KERNEL,
        ),
        make_case(
            f"mix({f}(x, s, l)) + mix({f}(x, y, s, l)) + mix({f}(x, s, d)) + mix({f}(x, y, s, d))",
            "data array[3] vector[2] x, data array[1] vector[2] y, real s, real l, array[2] real d",
            {"d": [1, 0]},
            d=[0.7, 1.9],
            **KERNEL,
        ),
    ]


CASES = [
    make_case(
        "mix(rows_dot_product(A, B)) + mix(columns_dot_product(A, B)) + 2 * mix(rows_dot_self(A))"
        " + 3 * mix(columns_dot_self(B))",
        "matrix[2, 3] A, matrix[2, 3] B",
    ),
    *(
        make_case(
            "mix(to_array_1d(rows_dot_product(x, y))) + 2 * sum(columns_dot_product(x, y))"
            " + 3 * sum(rows_dot_self(x)) + 4 * mix(to_array_1d(columns_dot_self(y)))",
            f"{kind}[3] x, {kind}[3] y",
        )
        for kind in ("vector", "row_vector")
    ),
    make_case("mix(rows_dot_product(A, B))", "matrix[2, 3] A, matrix[3, 2] B"),
    *(
        make_case(
            "mix(crossprod(A)) + mix(tcrossprod(A)) + 2 * mix(multiply_lower_tri_self_transpose(A))"
            " + mix(add_diag(A, s)) + mix(add_diag(A, v)) + trace(A) + trace_dot(A, A')",
            f"matrix[{m}, {n}] A, real s, vector[{min(m, n)}] v",
        )
        for m, n in ((2, 3), (3, 2), (1, 1))
    ),
    make_case("mix(add_diag(A, v))", "matrix[2, 3] A, vector[3] v"),
    make_case("mix(symmetrize_from_lower_tri(A))", "matrix[3, 3] A"),
    make_case("mix(symmetrize_from_lower_tri(A))", "matrix[2, 3] A"),
    make_case(
        "quad_form(A, v) + mix(quad_form(A, B)) + mix(quad_form_diag(A, v))"
        " + 2 * trace_quad_form(A, B) + 3 * trace_quad_form(A, v) + trace_gen_quad_form(D, A, B)",
        "matrix[3, 3] A, vector[3] v, matrix[3, 2] B, matrix[2, 2] D",
    ),
    make_case(
        f"quad_form_sym({S}, v) + mix(quad_form_sym({S}, B))",
        "matrix[3, 3] S, vector[3] v, matrix[3, 2] B",
    ),
    make_case("quad_form_sym(S, v)", "data matrix[3, 3] S, vector[3] v", {"S": SKEW}, S=COVARIANCE),
    make_case(
        "mix(matrix_power(A, n))",
        "matrix[2, 2] A, int n",
        *({"n": n} for n in (-1, 0, 1, 2, 3, 8)),
        {"A": [[inf, 0], [0, 1]]},
        n=13,
    ),
    make_case("mix(cholesky_decompose(S))", "matrix[3, 3] S", *DEFINITE, {"S": SKEW}, S=COVARIANCE),
    make_case(f"mix(inverse_spd({S}))", "matrix[3, 3] S", DEFINITE[0], S=COVARIANCE),
    make_case(f"log_determinant_spd({S})", "matrix[3, 3] S", DEFINITE[0], S=COVARIANCE),
    make_case(f"mix(chol2inv(L .* {LOWER}))", "matrix[3, 3] L", L=FACTOR),
    make_case("mix(chol2inv(L))", "data matrix[3, 3] L", {"L": COVARIANCE}, L=FACTOR),
    make_case(
        f"mix(mdivide_left_spd({S}, v)) + mix(mdivide_left_spd({S}, B))"
        f" + 2 * mix(mdivide_right_spd(v', {S})) + 2 * mix(mdivide_right_spd(B', {S}))",
        "matrix[3, 3] S, vector[3] v, matrix[3, 2] B",
        DEFINITE[0],
        S=COVARIANCE,
    ),
    make_case(
        "mix(mdivide_left_tri_low(A, v)) + mix(mdivide_left_tri_low(A, B))"
        " + 2 * mix(mdivide_right_tri_low(v', A)) + 2 * mix(mdivide_right_tri_low(B', A))",
        "matrix[3, 3] A, vector[3] v, matrix[3, 2] B",
    ),
    make_case(r"mix(A \ v) + mix(A \ B)", "matrix[3, 3] A, vector[3] v, matrix[3, 2] B", *PIVOTS),
    make_case(
        "mix(v / A) + mix(B / A)", "matrix[3, 3] A, row_vector[3] v, matrix[2, 3] B", *PIVOTS
    ),
    make_case("mix(mdivide_left(A, v))", "matrix[3, 3] A, vector[2] v"),
    make_case("mix(inverse(A))", "matrix[3, 3] A", *PIVOTS),
    make_case("mix(inverse(A))", "matrix[2, 3] A"),
    make_case(
        "determinant(A)", "matrix[3, 3] A", *PIVOTS, {"A": [[1, 2, 3], [2, 4, 6], [1, 0, 1]]}
    ),
    make_case("log_determinant(A)", "matrix[6, 6] A"),
    *(
        make_case(
            "mix(inverse(A)) + determinant(A) + log_determinant(A) + log_determinant_spd(A)"
            " + mix(cholesky_decompose(A)) + mix(inverse_spd(A)) + mix(chol2inv(A))",
            f"matrix[{k}, {k}] A",
        )
        for k in (0, 1)
    ),
    *(
        make_case("mix(generalized_inverse(A))", f"matrix[{size}] A")
        for size in ("2, 4", "4, 2", "3, 3")
    ),
    make_case("mix(generalized_inverse(v * w))", "vector[3] v, row_vector[3] w"),
    *make_kernel_cases("exp_quad"),
    *make_kernel_cases("exponential"),
    *make_kernel_cases("matern32"),
    *make_kernel_cases("matern52"),
    make_case(
        "mix(gp_matern52_cov(x, s, l)) + mix(gp_exp_quad_cov(y, s, l))",
        "array[2] vector[2] x, data array[0] real y, real s, real l",
        **KERNEL,
    ),
    *(
        make_case(
            "mix(gp_periodic_cov(x, s, l, p)) + mix(gp_periodic_cov(x, y, s, l, p))"
            " + mix(gp_dot_prod_cov(x, s)) + mix(gp_dot_prod_cov(x, y, s))",
            f"data array[3] {point} x, data array[2] {point} y, real s, real l, real p",
            *BAD_KERNEL,
            {"p": 0},
            p=2.1,
            **KERNEL,
        )
        for point in ("real", "vector[2]")
    ),
    make_case(
        "hmm_marginal(w, G, p)",
        "matrix[2, 4] w, matrix[2, 2] G, vector[2] p",
        {"G": [[1, 0], [0, 1]], "p": [0, 1]},
        {"w": [[-inf, 1, -300, 2], [0, -inf, -310, 300]]},
        {"G": [[0.7, 0.1], [0.3, 0.9]]},
        {"p": [0.5, 0.6]},
        **CHAIN,
    ),
    make_case("hmm_marginal(w, G, p)", "matrix[2, 1] w, matrix[2, 2] G, vector[2] p", **CHAIN),
    make_case(
        "mix(hmm_hidden_state_prob(w, G, p))",
        "data matrix[2, 4] w, data matrix[2, 2] G, data vector[2] p",
        **CHAIN,
    ),
]
