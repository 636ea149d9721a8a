"""The matrix exponential, and the QR, symmetric eigenvalue and singular value decompositions."""

from tests.library.containers import COVARIANCE, SKEW, make_case, symmetrize_matrix

S = symmetrize_matrix("S")

CASES = [
    make_case(
        "mix(matrix_exp(A))",
        "matrix[3, 3] A",
        {"A": [[-40, 0, 0], [40, -3, 0.5], [0, 2, -0.5]]},
        {"A": [[0, 30, 0], [-30, 0, 0], [0, 0, 8]]},
        {"A": [[0, 0, 0]] * 3},
    ),
    make_case(
        "mix(scale_matrix_exp_multiply(t, A, B)) + mix(matrix_exp_multiply(D, B))",
        "matrix[2, 2] A, matrix[2, 1] B, real t, data matrix[2, 2] D",
    ),
    make_case("mix(qr_Q(A)) + mix(qr_thin_R(A)) + mix(qr(A).2)", "matrix[4, 2] A"),
    make_case("mix(qr_thin_Q(A)) + mix(qr_R(A)) + qr_thin(A).2[1, 1]", "matrix[2, 3] A"),
    make_case(f"mix(eigenvectors_sym({S})) + mix(eigenvalues_sym({S}))", "matrix[6, 6] S"),
    make_case(
        f"mix(eigendecompose_sym({S}).1) + sum(eigenvalues_sym(S))",
        "matrix[3, 3] S",
        {"S": [[3, 0, 0], [0, 1, 0], [0, 0, 2]]},
        {"S": [[1, 0, 0], [0, 2, -4], [0, -4, 2]]},
        {"S": SKEW},
        S=COVARIANCE,
    ),
    make_case("mix(svd_U(A)) + mix(singular_values(A))", "matrix[5, 3] A", tolerance=1e-9),
    make_case("mix(svd_V(A))", "matrix[2, 4] A", tolerance=1e-9),
    make_case("mix(svd(A).1)", "matrix[4, 4] A", tolerance=1e-9),
]
