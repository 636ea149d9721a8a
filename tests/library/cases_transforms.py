"""The constraint transforms when a program calls them itself, and operators under their names."""

from tests.library.containers import COVARIANCE, FACTOR, make_case, symmetrize_matrix

V, M = "vector[3] x", "matrix[2, 3] x"


def make_round_trip_cases(name, arguments, bounds="", sizes=""):
    constrained = f"{name}_constrain(x{bounds}{sizes})"
    return make_case(
        f"mix({constrained}) + 2 * mix(sin({name}_unconstrain({constrained}{bounds})))", arguments
    )


CASES = [
    make_round_trip_cases("lower_bound", f"{V}, real a", ", a"),
    make_round_trip_cases("upper_bound", f"{V}, vector[3] b", ", b"),
    make_round_trip_cases("lower_upper_bound", f"{M}, real a", ", a, 3"),
    make_round_trip_cases("offset_multiplier", f"{V}, vector[3] b, real a", ", b, exp(a)"),
    *(
        make_round_trip_cases(name, V)
        for name in ("ordered", "positive_ordered", "simplex", "sum_to_zero")
    ),
    make_round_trip_cases("unit_vector", V),
    *(
        make_round_trip_cases(name, M)
        for name in ("stochastic_row", "stochastic_column", "sum_to_zero")
    ),
    make_round_trip_cases("cholesky_factor_corr", V, sizes=", 3"),
    make_round_trip_cases("corr_matrix", V, sizes=", 3"),
    make_case("mix(cholesky_factor_cov_constrain(x, 3, 2))", "vector[5] x"),
    make_case("mix(cholesky_factor_cov_unconstrain(L))", "data matrix[3, 3] L", L=FACTOR),
    make_case(
        f"mix(cov_matrix_unconstrain({symmetrize_matrix('S')}))", "matrix[3, 3] S", S=COVARIANCE
    ),
    make_case("mix(elt_divide(add(x, y), subtract(elt_multiply(x, y), 5)))", f"{V}, vector[3] y"),
    make_case("mix(plus(minus(divide(multiply(transpose(x), a), 3))))", f"{M}, real a"),
    make_case("mix(mdivide_right(x, A))", f"{M}, matrix[3, 3] A"),
    make_case(
        "a * (modulus(7, 4) + logical_and(a > 0, b > 0) + 2 * logical_or(a > 0, b > 0)"
        " + 4 * logical_negation(a > 0) + 8 * logical_eq(a, b) + 16 * logical_neq(a, b)"
        " + 32 * logical_lt(a, b) + 64 * logical_lte(a, b) + 128 * logical_gt(a, b)"
        " + 256 * logical_gte(a, b))",
        "real a, real b",
        {"a": -1, "b": -1},
        {"a": -1, "b": 2},
    ),
]
