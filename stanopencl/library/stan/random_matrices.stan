// Random vectors and matrices.

vector dirichlet_rng(vector alpha) {
  check_positive_finite("Prior sample sizes", alpha);
  vector[size(alpha)] logs;
  for (k in 1:size(alpha)) {
    logs[k] = log_gamma_rng(alpha[k]);
  }
  return softmax(logs);
}

vector correlated_rng(vector mu, matrix L, real scale) {
  check_positive("Rows of the matrix", rows(L));
  require_equal_sizes("Size of location parameter", size(mu), "rows of the matrix", rows(L));
  check_finite("Location parameter", mu);
  vector[rows(L)] z;
  for (k in 1:rows(L)) {
    z[k] = scale * std_normal_rng();
  }
  return mu + L * z;
}

matrix checked_factor(matrix L) {
  require_square("Cholesky factor", L);
  require_cholesky_factor("Cholesky factor", L);
  return L;
}

real student_scale_rng(real nu) {
  return nu == positive_infinity() ? 1 : sqrt(nu / chi_square_rng(nu));
}

vector multi_normal_rng(vector mu, matrix Sigma) {
  return correlated_rng(mu, factor_symmetric("Covariance matrix", Sigma), 1);
}

vector multi_normal_cholesky_rng(vector mu, matrix L) {
  return correlated_rng(mu, checked_factor(L), 1);
}

vector multi_student_t_rng(real nu, vector mu, matrix Sigma) {
  return correlated_rng(mu, factor_symmetric("Scale matrix", Sigma), student_scale_rng(nu));
}

vector multi_student_t_cholesky_rng(real nu, vector mu, matrix L) {
  return correlated_rng(mu, checked_factor(L), student_scale_rng(nu));
}

// The Cholesky factor of a standard Wishart matrix or, if `rising`, the analogous W for W'W.
matrix bartlett_rng(real nu, int K, int rising) {
  require(nu > K - 1, "Degrees of freedom parameter", nu, ", but must be greater than ", K - 1);
  matrix[K, K] B = rep_matrix(0, K, K);
  for (i in 1:K) {
    B[i, i] = sqrt(chi_square_rng(nu - (rising ? K - i : i - 1)));
    for (j in 1:i - 1) {
      B[i, j] = std_normal_rng();
    }
  }
  return B;
}

matrix wishart_cholesky_rng(real nu, matrix L) {
  return checked_factor(L) * bartlett_rng(nu, rows(L), 0);
}

matrix wishart_rng(real nu, matrix Sigma) {
  return tcrossprod(wishart_cholesky_rng(nu, factor_symmetric("Scale matrix", Sigma)));
}

matrix inv_wishart_cholesky_rng(real nu, matrix L) {
  return mdivide_right_tri_low(checked_factor(L), bartlett_rng(nu, rows(L), 1));
}

matrix inv_wishart_rng(real nu, matrix Sigma) {
  return tcrossprod(inv_wishart_cholesky_rng(nu, factor_symmetric("Scale matrix", Sigma)));
}

// Builds the factor from independent partial correlations.
matrix lkj_corr_cholesky_rng(int K, real eta) {
  check_positive("Shape parameter", eta);
  matrix[K, K] L = rep_matrix(0, K, K);
  for (i in 1:K) {
    real rest = 1;
    for (j in 1:i - 1) {
      real shape = eta + 0.5 * (K - 1 - j);
      real partial = tanh(0.5 * beta_logit_rng(shape, shape));
      L[i, j] = partial * sqrt(rest);
      rest *= 1 - partial * partial;
    }
    L[i, i] = sqrt(rest);
  }
  return L;
}

matrix lkj_corr_rng(int K, real eta) {
  return tcrossprod(lkj_corr_cholesky_rng(K, eta));
}
