#include frame.stan
model {
  matrix[N, N] K = add_diag(gp_exp_quad_cov(x, alpha, rho) + gp_matern32_cov(places, rho, alpha), 0.1);
  matrix[N, N] P = add_diag(gp_matern52_cov(x, alpha, rho) + gp_periodic_cov(x, 0.5, rho, alpha), 1);
  matrix[N, N] L = cholesky_decompose(K + gp_exponential_cov(x, rho, alpha) + gp_dot_prod_cov(x, alpha));
  if (N > 0) {
    y ~ multi_normal(v, K);
    {y, col(B, 1)} ~ multi_normal_cholesky(v, L);
    v ~ multi_normal_prec(y, P);
    y ~ multi_student_t(3 + rho, v, P);
    col(B, 2) ~ multi_student_t_cholesky(2 + alpha, v, diag_pre_multiply(exp(0.1 * v), L));
  }
}
