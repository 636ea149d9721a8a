"""The container functions and operators that the compiler builds itself."""

from tests.library.containers import make_case


def make_combined_case(expressions, arguments):
    """Several container expressions in one case, each with a weight of its own."""
    terms = [f"{k}.1 * mix({x})" for k, x in enumerate(expressions.split("; "), 1)]
    return make_case(" + ".join(terms), arguments)


V, M = "vector[3] v, row_vector[2] w", "matrix[2, 3] A, matrix[2, 3] B"

CASES = [
    make_combined_case("A + B; A - B; A .* B; A ./ B; -A; A .* A; A + A", M),
    make_combined_case("s + v; v - s; s - w; s * v; w * s; v / s; s ./ v; w ./ s", f"{V}, real s"),
    make_combined_case("A * v; w * A; v * w; A * B'; A' * B", f"{V}, {M}"),
    make_case("w * A * v + v' * v", f"{V}, {M}"),
    make_combined_case("A * v; A * A'; A' * A", "matrix[2, 0] A, vector[0] v"),
    make_combined_case("A * v; v * v'; diagonal(A)", "matrix[1, 1] A, vector[1] v"),
    make_case("mix(A * v)", "matrix[2, 3] A, vector[2] v"),
    make_case(
        "s * (mix(dims(x)) + 3 * mix(dims(y)))",
        "real s, array[0] vector[2] x, array[2, 0, 3] real y",
    ),
    make_case("mix(u + v)", "vector[3] u, vector[2] v"),
    make_case(
        "v[1] * (rows(A) + 2 * cols(A) + 3 * size(A) + 4 * num_elements(x) + 5 * size(x)"
        " + mix(dims(x)) + mix(dims(w)) + 6 * rows(w) + 7 * cols(v))",
        f"{V}, matrix[2, 3] A, array[4] vector[2] x",
    ),
    make_combined_case(
        "rep_vector(s, 3); rep_row_vector(s, 2); rep_matrix(s, 2, 3); rep_matrix(v, 2);"
        " rep_matrix(w, 3); rep_array(s, 2); rep_array(v, 2); rep_array(s, 2, 3)[2]",
        f"{V}, real s",
    ),
    make_combined_case(
        "v + zeros_vector(3); v + ones_vector(3); w + ones_row_vector(2); w + zeros_row_vector(2);"
        " ones_array(2); zeros_array(2); ones_int_array(3); zeros_int_array(1);"
        " identity_matrix(3) * v",
        V,
    ),
    make_combined_case(
        "to_vector(A); to_row_vector(A); to_array_1d(A); to_array_2d(A)[2]; to_vector(w);"
        " to_matrix(v); to_matrix(w); to_matrix(A, 3, 2); to_matrix(A, 3, 2, 0)",
        f"{V}, matrix[2, 3] A",
    ),
    make_combined_case(
        "to_array_1d(x); to_matrix(x); to_vector(x[1]); to_matrix(to_array_1d(x), 3, 2);"
        " to_matrix(y); to_vector(n)",
        "array[2, 3] real x, array[3] row_vector[2] y, array[2] int n",
    ),
    make_combined_case(
        "head(v, 2); tail(v, 2); segment(v, 2, 1); head(w, 0); tail(x, 1); reverse(v); reverse(x)",
        f"{V}, array[3] vector[2] x",
    ),
    make_combined_case(
        "block(A, 1, 2, 2, 2); col(A, 3); row(A, 2); sub_col(A, 2, 3, 1); sub_row(A, 1, 2, 2);"
        " diagonal(A); diagonal(A'); diag_matrix(v)",
        f"{V}, matrix[2, 3] A",
    ),
    *(
        make_case(f"mix({outside})", "vector[3] v, matrix[2, 3] A")
        for outside in (
            "head(v, 4)",
            "tail(v, 4)",
            "segment(v, 3, 2)",
            "block(A, 2, 1, 2, 1)",
            "col(A, 4)",
            "sub_row(A, 1, 3, 2)",
        )
    ),
    make_case(
        "mix(v[i]) + mix(A[:, i]) + A[2, i[1]]",
        "vector[3] v, matrix[2, 3] A, array[4] int i",
        {"i": [1, 4, 1, 1]},
        {"i": [1, 1, 1, 0]},
        i=[3, 1, 3, 2],
    ),
    make_combined_case(
        "v[2:]; v[:2]; v[3:2]; A[2]; A[:, 2]; A[2:2, 2:3]; A[{2, 1}, {3, 3}]", f"{V}, {M}"
    ),
    make_combined_case(
        "append_row(v, v); append_row(s, v); append_row(v, s); append_col(w, s); append_col(s, w);"
        " append_col(v, v); append_row(w, w); append_col(w, w)",
        f"{V}, real s",
    ),
    make_combined_case(
        "append_row(A, B); append_col(A, B); append_row(A, v'); append_col(w', A);"
        " append_array({v}, {v, -v})",
        f"{V}, {M}",
    ),
    make_combined_case(
        "diag_pre_multiply(w, A); diag_post_multiply(A, v); diag_pre_multiply(v, A')", f"{V}, {M}"
    ),
    make_combined_case(
        "exp(A); square(v); inv_logit({v, -v}); fmax(A, B); fma(v, v, 2)", f"{V}, {M}"
    ),
]
