// Covariance and correlation matrices, and their Cholesky factors.

// The index of element [i, j] in a lower trapezoid with N columns, packed by row.
int packed_by_row(int i, int j, int N) {
  int short_rows = min(i - 1, N);
  return (short_rows * (short_rows + 1)) %/% 2 + (i - 1 - short_rows) * N + j;
}

// The index of element [i, j] in a packed strict lower triangle of order K, by row or by column.
int packed_below_diagonal(int i, int j, int K, int by_column) {
  return by_column ? (j - 1) * K - (j * (j + 1)) %/% 2 + i : ((i - 1) * (i - 2)) %/% 2 + j;
}

matrix cholesky_factor_cov_jacobian(vector x, int M, int N) {
  require(M >= N, "Number of rows", M, ", but must be at least the number of columns, ", N);
  require_equal_sizes("Number of free values", size(x), "size of the lower triangle",
                      packed_by_row(M + 1, 0, N));
  matrix[M, N] L;
  for (i in 1:M) {
    for (j in 1:N) {
      real free = j <= i ? x[packed_by_row(i, j, N)] : 0;
      L[i, j] = i == j ? exp(free) : free;
      jacobian += i == j ? free : 0;
    }
  }
  return L;
}

vector cholesky_factor_cov_unconstrain(matrix L) {
  require_cholesky_factor("Cholesky factor", L);
  vector[packed_by_row(rows(L) + 1, 0, cols(L))] x;
  for (i in 1:rows(L)) {
    for (j in 1:min(i, cols(L))) {
      x[packed_by_row(i, j, cols(L))] = i == j ? log(L[i, j]) : L[i, j];
    }
  }
  return x;
}

void validate_cholesky_factor_cov(matrix L) {
  require_cholesky_factor("", L);
}

matrix cov_matrix_jacobian(vector x, int K) {
  matrix[K, K] L = cholesky_factor_cov_jacobian(x, K, K);
  for (k in 1:K) {
    jacobian += log(2) + (K - k + 1) * x[packed_by_row(k, k, K)];
  }
  return multiply_lower_tri_self_transpose(L);
}

vector cov_matrix_unconstrain(matrix Sigma) {
  require_square("Covariance matrix", Sigma);
  require_elements("Covariance matrix", rows(Sigma));
  return cholesky_factor_cov_unconstrain(factor_lower_triangle("Covariance matrix", Sigma));
}

void validate_cov_matrix(matrix Sigma) {
  require_elements("", num_elements(Sigma));
  matrix[rows(Sigma), rows(Sigma)] L = factor_symmetric("", Sigma);
  require(rows(Sigma) > 1 || !nearly_equal(Sigma[1, 1], 0), "", " is not positive definite");
}

// tanh(x) are partial correlations: each element is that fraction of its row's remaining length.
// The remaining length is a product of sech(x), which avoids the cancellation in 1 - tanh(x)^2. A
// correlation matrix packs x by column, and its Jacobian has more terms than its factor's.
matrix correlation_factor_jacobian(vector x, int K, int whole_matrix) {
  require_equal_sizes("Number of free values", size(x), "number of correlations",
                      (K * (K - 1)) %/% 2);
  matrix[K, K] L;
  for (i in 1:K) {
    real log_left = 0;
    for (j in 1:K) {
      real share = i == j;
      real log_sech = 0;
      if (j < i) {
        real free = x[packed_below_diagonal(i, j, K, whole_matrix)];
        real far = free < 0 ? free : -free;
        share = tanh(free);
        log_sech = log(2) + far - log1p(exp(2 * far));
      }
      L[i, j] = share * exp(log_left);
      log_left += log_sech;
      jacobian += ((whole_matrix ? K : i) - j + 1) * log_sech;
    }
  }
  return L;
}

vector free_correlations(matrix L, int whole_matrix) {
  int K = rows(L);
  vector[(K * (K - 1)) %/% 2] x;
  for (i in 2:K) {
    real left = 1;
    for (j in 1:(i - 1)) {
      real share = L[i, j] / sqrt(left);
      require(abs(share) <= 1, "Partial correlation [", i, ", ", j, "] is ", share,
              ", but must be in the interval [-1, 1]");
      x[packed_below_diagonal(i, j, K, whole_matrix)] = atanh(share);
      left -= square(L[i, j]);
    }
  }
  return x;
}

matrix cholesky_factor_corr_jacobian(vector x, int K) {
  return correlation_factor_jacobian(x, K, 0);
}

vector cholesky_factor_corr_unconstrain(matrix L) {
  require_square("Cholesky factor", L);
  return free_correlations(L, 0);
}

void validate_cholesky_factor_corr(matrix L) {
  require_square("", L);
  require_positive_triangle("", L);
  for (i in 1:rows(L)) {
    real squared_length = dot_self(L[i]);
    require(nearly_equal(squared_length, 1), "",
            " is not the Cholesky factor of a correlation matrix: the squared length of row ", i,
            " differs from 1 by ", squared_length - 1);
  }
}

matrix corr_matrix_jacobian(vector x, int K) {
  matrix[K, K] L = correlation_factor_jacobian(x, K, 1);
  return multiply_lower_tri_self_transpose(L);
}

vector corr_matrix_unconstrain(matrix Omega) {
  require_unit_diagonal("Correlation matrix", Omega);
  require_elements("Correlation matrix", rows(Omega));
  return free_correlations(factor_lower_triangle("Correlation matrix", Omega), 1);
}

void validate_corr_matrix(matrix Omega) {
  require_unit_diagonal("", Omega);
  matrix[rows(Omega), rows(Omega)] L = factor_symmetric("", Omega);
}
