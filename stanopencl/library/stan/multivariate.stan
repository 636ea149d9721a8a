// Normal and Student distributions of vectors. Each works on a matrix with one row of deviations
// for each variate, so that an array of variates shares one factorization.

void require_location(int variate, int location) {
  require_equal_sizes("Size of the random variable", variate, "size of the location", location);
}

matrix deviations(vector y, vector mu) {
  require_location(size(y), size(mu));
  check_finite("Location parameter", mu);
  check_not_nan("Random variable", y);
  return rep_matrix((y - mu)', 1);
}

matrix deviations(matrix y, vector mu) {
  require_location(cols(y), size(mu));
  check_finite("Location parameter", mu);
  check_not_nan("Random variable", y);
  return y - rep_matrix(mu', rows(y));
}

matrix deviations(vector y, matrix mu) {
  require_location(size(y), cols(mu));
  check_finite("Location parameter", mu);
  check_not_nan("Random variable", y);
  return rep_matrix(y', rows(mu)) - mu;
}

matrix deviations(matrix y, matrix mu) {
  require_equal_sizes("Number of variates", rows(y), "number of locations", rows(mu));
  require_location(cols(y), cols(mu));
  check_finite("Location parameter", mu);
  check_not_nan("Random variable", y);
  return y - mu;
}

void require_scale(string label, matrix Sigma, int K) {
  require_square(label, Sigma);
  require_equal_sizes("Size of the random variable", K, "order of the matrix", rows(Sigma));
}

matrix factor_scale(string label, matrix Sigma, int K) {
  require(rows(Sigma) > 0, label, " has no rows");
  require_scale(label, Sigma, K);
  return factor_symmetric(label, Sigma);
}

real log_normal_constant(matrix z) {
  return -0.5 * log(2 * pi()) * rows(z) * cols(z);
}

// For each row of z, its quadratic form in the inverse of L * L'.
vector whitened_squares(matrix z, matrix L) {
  vector[rows(z)] squares;
  for (n in 1:rows(z)) {
    squares[n] = dot_self(mdivide_left_tri_low(L, z[n]'));
  }
  return squares;
}

real whitened_square_sum(matrix z, matrix L) {
  return sum(whitened_squares(z, L));
}

real normal_rows(matrix z, matrix L, int with_determinant, int with_constant) {
  return (with_constant ? log_normal_constant(z) : 0)
         - (with_determinant ? rows(z) * log_diagonal_sum(L) : 0)
         - 0.5 * whitened_square_sum(z, L);
}

real centred_normal_lpdf(matrix z, matrix Sigma) {
  real lp = 0;
  if (rows(z) > 0) {
    lp = normal_rows(z, factor_scale("Covariance matrix", Sigma, cols(z)), keep(Sigma), keep());
  }
  return lp;
}

real centred_normal_cholesky_lpdf(matrix z, matrix L) {
  real lp = 0;
  if (rows(z) > 0) {
    require_scale("Cholesky factor", L, cols(z));
    require_cholesky_factor("Cholesky factor", L);
    lp = normal_rows(z, L, keep(L), keep());
  }
  return lp;
}

real centred_normal_prec_lpdf(matrix z, matrix Omega) {
  real lp = 0;
  if (rows(z) > 0) {
    real log_root = log_diagonal_sum(factor_scale("Precision matrix", Omega, cols(z)));
    lp = (keep(Omega) ? rows(z) * log_root : 0) + (keep() ? log_normal_constant(z) : 0);
    lp -= 0.5 * sum(z .* (z * Omega));
  }
  return lp;
}

real student_rows(matrix z, real nu, matrix L, int with_nu, int with_determinant,
                  int with_constant) {
  int K = cols(z);
  real each = (with_nu ? lgamma(0.5 * (nu + K)) - lgamma(0.5 * nu) - 0.5 * K * log(nu) : 0)
              - (with_determinant ? log_diagonal_sum(L) : 0)
              - (with_constant ? 0.5 * K * log(pi()) : 0);
  return rows(z) * each - 0.5 * (nu + K) * sum(log1p(whitened_squares(z, L) * inv(nu)));
}

real centred_student_t_lpdf(matrix z, real nu, matrix Sigma) {
  check_positive_finite("Degrees of freedom parameter", nu);
  real lp = 0;
  if (num_elements(z) > 0) {
    lp = student_rows(z, nu, factor_scale("Scale parameter", Sigma, cols(z)), keep(nu), keep(Sigma),
                      keep());
  }
  return lp;
}

real centred_student_t_cholesky_lpdf(matrix z, real nu, matrix L) {
  real lp = 0;
  if (num_elements(z) > 0) {
    check_positive_finite("Degrees of freedom parameter", nu);
    require_scale("Cholesky factor", L, cols(z));
    require_cholesky_factor("Cholesky factor", L);
    lp = student_rows(z, nu, L, keep(nu), keep(L), keep());
  }
  return lp;
}

real multi_normal_lpdf(vector y, vector mu, matrix Sigma) {
  return centred_normal_lupdf(deviations(y, mu) | Sigma);
}

real multi_normal_lpdf(matrix y, vector mu, matrix Sigma) {
  return centred_normal_lupdf(deviations(y, mu) | Sigma);
}

real multi_normal_lpdf(vector y, matrix mu, matrix Sigma) {
  return centred_normal_lupdf(deviations(y, mu) | Sigma);
}

real multi_normal_lpdf(matrix y, matrix mu, matrix Sigma) {
  return centred_normal_lupdf(deviations(y, mu) | Sigma);
}

// For one variate Stan does not check the factor, and ignores its strict upper triangle.
real multi_normal_cholesky_lpdf(vector y, vector mu, matrix L) {
  require_scale("Cholesky factor", L, size(y));
  return normal_rows(deviations(y, mu), L, keep(L), keep());
}

real multi_normal_cholesky_lpdf(matrix y, vector mu, matrix L) {
  return centred_normal_cholesky_lupdf(deviations(y, mu) | L);
}

real multi_normal_cholesky_lpdf(vector y, matrix mu, matrix L) {
  return centred_normal_cholesky_lupdf(deviations(y, mu) | L);
}

real multi_normal_cholesky_lpdf(matrix y, matrix mu, matrix L) {
  return centred_normal_cholesky_lupdf(deviations(y, mu) | L);
}

real multi_normal_prec_lpdf(vector y, vector mu, matrix Omega) {
  return centred_normal_prec_lupdf(deviations(y, mu) | Omega);
}

real multi_normal_prec_lpdf(matrix y, vector mu, matrix Omega) {
  return centred_normal_prec_lupdf(deviations(y, mu) | Omega);
}

real multi_normal_prec_lpdf(vector y, matrix mu, matrix Omega) {
  return centred_normal_prec_lupdf(deviations(y, mu) | Omega);
}

real multi_normal_prec_lpdf(matrix y, matrix mu, matrix Omega) {
  return centred_normal_prec_lupdf(deviations(y, mu) | Omega);
}

real multi_student_t_lpdf(vector y, real nu, vector mu, matrix Sigma) {
  return centred_student_t_lupdf(deviations(y, mu) | nu, Sigma);
}

real multi_student_t_lpdf(matrix y, real nu, vector mu, matrix Sigma) {
  return centred_student_t_lupdf(deviations(y, mu) | nu, Sigma);
}

real multi_student_t_lpdf(vector y, real nu, matrix mu, matrix Sigma) {
  return centred_student_t_lupdf(deviations(y, mu) | nu, Sigma);
}

real multi_student_t_lpdf(matrix y, real nu, matrix mu, matrix Sigma) {
  return centred_student_t_lupdf(deviations(y, mu) | nu, Sigma);
}

real multi_student_t_cholesky_lpdf(vector y, real nu, vector mu, matrix L) {
  return centred_student_t_cholesky_lupdf(deviations(y, mu) | nu, L);
}

real multi_student_t_cholesky_lpdf(matrix y, real nu, vector mu, matrix L) {
  return centred_student_t_cholesky_lupdf(deviations(y, mu) | nu, L);
}

real multi_student_t_cholesky_lpdf(vector y, real nu, matrix mu, matrix L) {
  return centred_student_t_cholesky_lupdf(deviations(y, mu) | nu, L);
}

real multi_student_t_cholesky_lpdf(matrix y, real nu, matrix mu, matrix L) {
  return centred_student_t_cholesky_lupdf(deviations(y, mu) | nu, L);
}

// Row i of y has the covariance L * L' / w[i].
real gp_rows(matrix y, matrix L, vector w, int with_determinant, int with_w, int with_constant) {
  require_equal_sizes("Rows of the random variable", rows(y), "number of kernel scales", size(w));
  check_positive_finite("Kernel scales", w);
  check_finite("Random variable", y);
  return normal_rows(diag_pre_multiply(sqrt(w), y), L, with_determinant, with_constant)
         + (with_w ? 0.5 * cols(y) * sum(log(w)) : 0);
}

real multi_gp_lpdf(matrix y, matrix Sigma, vector w) {
  check_finite("Kernel", Sigma);
  return gp_rows(y, factor_scale("Kernel", Sigma, cols(y)), w, keep(Sigma), keep(w), keep());
}

real multi_gp_cholesky_lpdf(matrix y, matrix L, vector w) {
  require_scale("Cholesky factor", L, cols(y));
  require_cholesky_factor("Cholesky factor", L);
  return gp_rows(y, L, w, keep(L), keep(w), keep());
}
