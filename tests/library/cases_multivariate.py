"""Distributions over vectors, and over covariance and correlation matrices."""

from math import inf, nan

from tests.library.containers import (
    COVARIANCE,
    FACTOR,
    INDEFINITE,
    LOWER,
    SKEW,
    make_case,
    make_data_combinations,
    symmetrize_matrix,
)

S, W = symmetrize_matrix("S"), symmetrize_matrix("W")
OTHER = [[1, -0.2, 0.4], [-0.2, 3, 0.1], [0.4, 0.1, 0.9]]
CORRELATION = [[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]
UNIT_FACTOR = [[1, 0, 0], [0.6, 0.8, 0], [-0.48, 0.6, 0.64]]
NOT_A_FACTOR = [[1, 0, 0], [0, -1, 0], [0, 0, 1]]
SHAPES = [{"e": 0}, {"e": 300}, {"e": 0.01}]


def make_vector_cases(name):
    is_factor, has_nu = name.endswith("cholesky"), "student" in name
    scale, good, bad = (
        (f"S .* {LOWER}", FACTOR, NOT_A_FACTOR) if is_factor else (S, COVARIANCE, INDEFINITE)
    )
    nu, values = "n, " * has_nu, {"S": good, "n": 3.5}

    def format_call(y="y", m="m", scale=scale):
        return f"multi_{name}_lupdf({y} | {nu}{m}, {scale})"

    def format_arguments(y, m, S="matrix[3, 3]"):
        return f"{y} y, {'real n, ' * has_nu}{m} m, {S} S"

    changes = [{"S": bad}, {"m": [0, inf, 0]}, {"y": [[0, 0, 0], [0, nan, 0]]}]
    changes += [{"n": 0}, {"n": inf}] * has_nu
    several = "array[2] vector[3]"
    return [
        *make_data_combinations(
            format_call(), format_arguments(several, "vector[3]"), *changes, **values
        ),
        make_case(
            " + ".join(
                format_call(*pair, "S") for pair in (("y[1]", "m[2]"), ("y[2]'", "m"), ("y", "m"))
            ),
            format_arguments(several, "array[2] row_vector[3]", "data matrix[3, 3]"),
            {"S": SKEW},
            **values,
        ),
        # Stan's own multi_student_t crashes on this one.
        *[make_case(format_call(), format_arguments("array[0] vector[3]", "vector[3]"), **values)]
        * (name != "student_t"),
        make_case(format_call(), format_arguments(several, "vector[2]"), **values),
    ]


def make_wishart_cases(name):
    is_factor = name.endswith("cholesky")
    w, s = (f"W .* {LOWER}", f"S .* {LOWER}") if is_factor else (W, S)
    values = {"W": UNIT_FACTOR, "S": FACTOR} if is_factor else {"W": OTHER, "S": COVARIANCE}
    changes = [{"n": 2}, {"n": 2.01}, {"n": 500}, {"W": NOT_A_FACTOR}, {"S": NOT_A_FACTOR}]
    call, arguments = f"{name}_lupdf({w} | n, {s})", "matrix[3, 3] W, real n, matrix[3, 3] S"
    return make_data_combinations(call, arguments, *changes, n=5.5, **values)


GP = "matrix[2, 3] y, matrix[3, 3] S, vector[2] w"
OFF_DIAGONAL = "[[0, 1, 1], [1, 0, 1], [1, 1, 0]]"

CASES = [
    *make_vector_cases("normal"),
    *make_vector_cases("normal_cholesky"),
    *make_vector_cases("normal_prec"),
    *make_vector_cases("student_t"),
    *make_vector_cases("student_t_cholesky"),
    make_case(
        f"multi_normal_cholesky_lupdf(y | m, S .* {LOWER})",
        "vector[3] y, vector[3] m, matrix[3, 3] S",
        {"y": [1e150, 0, -40]},
        S=FACTOR,
    ),
    *(
        make_case(
            f"multi_{name}_lupdf(y | {nu}m, S)", f"vector[{k}] y, matrix[{k}, {k}] S, vector[{k}] m"
        )
        for name, nu in (("normal", ""), ("normal_cholesky", ""), ("student_t", "3, "))
        for k in (0, 1)
    ),
    *make_data_combinations(
        f"multi_gp_lupdf(y | {S}, w)",
        GP,
        {"w": [1, 0]},
        {"S": INDEFINITE},
        S=COVARIANCE,
        w=[0.5, 2],
    ),
    *make_data_combinations(
        f"multi_gp_cholesky_lupdf(y | S .* {LOWER}, w)",
        GP,
        {"S": NOT_A_FACTOR},
        S=FACTOR,
        w=[0.5, 2],
    ),
    *make_wishart_cases("wishart"),
    *make_wishart_cases("inv_wishart"),
    *make_wishart_cases("wishart_cholesky"),
    *make_wishart_cases("inv_wishart_cholesky"),
    *make_data_combinations(
        f"lkj_corr_cholesky_lupdf(L .* {LOWER} | e)",
        "matrix[3, 3] L, real e",
        *SHAPES,
        {"L": NOT_A_FACTOR},
        L=UNIT_FACTOR,
        e=2.5,
    ),
    *make_data_combinations(
        f"lkj_corr_lupdf(add_diag({S} .* {OFF_DIAGONAL}, 1) | e)",
        "matrix[3, 3] S, real e",
        *SHAPES,
        {"S": INDEFINITE},
        S=CORRELATION,
        e=2.5,
    ),
    make_case(
        "lkj_corr_lupdf(S | e)",
        "data matrix[3, 3] S, real e",
        {"S": COVARIANCE},
        S=CORRELATION,
        e=2.5,
    ),
    make_case(
        " + ".join(f"lkj_corr_cholesky_lpdf(identity_matrix({k}) | e)" for k in (1, 2, 5, 6)),
        "data real e",
        {"e": 1},
        e=0.5,
    ),
    *make_data_combinations(
        f"lkj_cov_lupdf({S} | m, s, e)",
        "matrix[3, 3] S, vector[3] m, vector[3] s, real e",
        {"e": 0},
        {"s": [1, 0, 1]},
        S=COVARIANCE,
        s=[0.5, 1, 2],
        e=2.5,
    ),
]
