"""The functions that Stan 2.40 added, each with an equivalent that needs none of them."""

SETUP = """
vector[3] q = inv_logit(p[1:3]);
matrix[2, 3] A = to_matrix(p, 2, 3);
array[4] real mass = {prod(1 - q), prod(1 - q) * sum(q ./ (1 - q)),
                      prod(q) * sum((1 - q) ./ q), prod(q)};
"""
EQUIVALENTS = {
    "poisson_binomial_lpmf({0, 2, 3} | q)": "log(mass[1] * mass[3] * mass[4])",
    "poisson_binomial_lpmf(2 | [q[1], 1, 0])": "log(q[1])",
    "poisson_binomial_lcdf(1 | q') + poisson_binomial_cdf(2 | q)": (
        "log(mass[1] + mass[2]) + 1 - mass[4]"
    ),
    "poisson_binomial_lccdf(1 | q)": "log(mass[3] + mass[4])",
    "student_t_cdf(student_t_qf(q[1], 1 + q[2], p[4], q[3]) | 1 + q[2], p[4], q[3])": "q[1]",
    "sum(student_t_qf(append_row(q, 0.5 + p[1] - 0.3), 1, p[4], 2))": (
        "4 * p[4] + 2 * sum(tan(pi() * append_row(q - 0.5, p[1] - 0.3)))"
    ),
    "softmax(to_vector_array(A))[3, 1] + log_softmax(to_row_vector_array(A))[2, 3]": (
        "softmax(A[:, 3])[1] + log_softmax(A[2]')[3]"
    ),
    "softmax(p')[2] + to_matrix({q, 2 * q})[3, 2]": "softmax(p)[2] + 2 * q[3]",
    "normal_id_glm_lpdf(q | p[4:6], p[1], p[2:2], 2)": "normal_lpdf(q | p[1] + p[4:6] * p[2], 2)",
    "normal_id_glm_lpdf(p[1] | q', p[2], p[4:6], 2)": "normal_lpdf(p[1] | p[2] + q' * p[4:6], 2)",
}
