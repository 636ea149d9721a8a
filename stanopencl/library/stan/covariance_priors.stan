// Distributions over covariance and correlation matrices, and over their Cholesky factors.

real lkj_log_constant(real eta, int K) {
  real total = 0;
  for (k in 1:(K - 1)) {
    total += lgamma(eta + 0.5 * (K - 1)) - lgamma(eta + 0.5 * (K - 1 - k)) - 0.5 * k * log(pi());
  }
  return total;
}

real lkj_corr_cholesky_lpdf(matrix L, real eta) {
  check_positive("Shape parameter", eta);
  require_cholesky_factor("Random variable", L);
  int K = rows(L);
  real lp = keep(eta) ? lkj_log_constant(eta, K) : 0;
  for (k in 2:K) {
    lp += (K - k + 2 * eta - 2) * log(L[k, k]);
  }
  return lp;
}

real lkj_corr_lpdf(matrix Omega, real eta) {
  check_positive("Shape parameter", eta);
  require_unit_diagonal("Random variable", Omega);
  real log_root = log_diagonal_sum(factor_symmetric("Random variable", Omega));
  return (keep(eta) ? lkj_log_constant(eta, rows(Omega)) : 0) + 2 * (eta - 1) * log_root;
}

real lkj_cov_lpdf(matrix Sigma, vector mu, vector sigma, real eta) {
  require_square("Random variable", Sigma);
  check_finite("Random variable", Sigma);
  return lognormal_lupdf(sqrt(diagonal(Sigma)) | mu, sigma)
         + lkj_corr_lupdf(quad_form_diag(Sigma, inv_sqrt(diagonal(Sigma))) | eta);
}

void require_wishart(matrix W, real nu, matrix S) {
  require_square("Random variable", W);
  require_square("Scale parameter", S);
  require_equal_sizes("Rows of the random variable", rows(W), "rows of the scale", rows(S));
  require(nu > rows(W) - 1, "Degrees of freedom parameter is ", nu, ", but must be greater than ",
          rows(W) - 1);
}

// The trace of (A * A') \ (B * B'), for lower triangular factors.
real trace_of_ratio(matrix A, matrix B) {
  real total = 0;
  for (j in 1:cols(B)) {
    total += dot_self(mdivide_left_tri_low(A, col(B, j)));
  }
  return total;
}

real wishart_lpdf(matrix W, real nu, matrix S) {
  require_wishart(W, nu, S);
  int K = rows(W);
  matrix[K, K] L_W = factor_symmetric("Random variable", W);
  matrix[K, K] L_S = factor_symmetric("Scale parameter", S);
  return (keep(W, nu) ? (nu - K - 1) * log_diagonal_sum(L_W) : 0)
         - (keep(nu, S) ? nu * log_diagonal_sum(L_S) : 0)
         - (keep(W, S) ? 0.5 * trace_of_ratio(L_S, L_W) : 0)
         - (keep(nu) ? 0.5 * nu * K * log(2) + lmgamma(K, 0.5 * nu) : 0);
}

real inv_wishart_lpdf(matrix W, real nu, matrix S) {
  require_wishart(W, nu, S);
  int K = rows(W);
  matrix[K, K] L_W = factor_symmetric("Random variable", W);
  matrix[K, K] L_S = factor_symmetric("Scale parameter", S);
  return (keep(nu, S) ? nu * (log_diagonal_sum(L_S) - 0.5 * K * log(2)) : 0)
         - (nu + K + 1) * log_diagonal_sum(L_W)
         - (keep(W, S) ? 0.5 * trace_of_ratio(L_W, L_S) : 0)
         - (keep(nu) ? lmgamma(K, 0.5 * nu) : 0);
}

// The terms common to both Cholesky variants; `power` is nu for Wishart, -nu for inverse Wishart.
real wishart_cholesky_terms(matrix L_W, real nu, matrix L_S, real power, int normalised) {
  require_wishart(L_W, nu, L_S);
  require_cholesky_factor("Random variable", L_W);
  require_cholesky_factor("Scale parameter", L_S);
  int K = rows(L_W);
  real lp = normalised ? K * log(2) * (1 - 0.5 * nu) - lmgamma(K, 0.5 * nu) : 0;
  for (k in 1:K) {
    lp += (power - k) * log(L_W[k, k]) - power * log(L_S[k, k]);
  }
  return lp;
}

real wishart_cholesky_lpdf(matrix L_W, real nu, matrix L_S) {
  real lp = wishart_cholesky_terms(L_W, nu, L_S, nu, keep(nu));
  return lp - 0.5 * trace_of_ratio(L_S, L_W);
}

real inv_wishart_cholesky_lpdf(matrix L_W, real nu, matrix L_S) {
  real lp = wishart_cholesky_terms(L_W, nu, L_S, -nu, keep(nu));
  return lp - 0.5 * trace_of_ratio(L_W, L_S);
}
