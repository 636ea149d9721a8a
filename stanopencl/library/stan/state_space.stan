// The Gaussian dynamic linear model, by the Kalman filter.

real gaussian_dlm_obs_lpdf(matrix y, matrix F, matrix G, matrix V, matrix W, vector m0, matrix C0) {
  require_dlm_arguments(y, F, G, rows(V), W, m0, C0);
  require_semidefinite("V", V);
  int R = rows(y);
  int N = rows(G);
  vector[N] state = m0;
  matrix[N, N] covariance = C0;
  real lp = keep() ? -0.9189385332046728 * R * cols(y) : 0;
  for (t in 1:cols(y)) {
    // The reverse sweep then tapes these copies, and not every operand of the products.
    vector[N] m = state;
    matrix[N, N] C = covariance;
    vector[N] a = G * m;
    matrix[N, N] P = quad_form(C, G') + W;
    matrix[R, N] cross = F' * P;
    matrix[R, R] Q = cross * F + V;
    matrix[R, R] L = cholesky_decompose(0.5 * (Q + Q'));
    vector[R] z = mdivide_left_tri_low(L, col(y, t) - F' * a);
    matrix[R, N] gain = mdivide_left_tri_low(L, cross);
    state = a + gain' * z;
    covariance = 0.5 * (P + P') - crossprod(gain);
    lp -= sum(log(diagonal(L))) + 0.5 * dot_self(z);
  }
  return lp;
}

real gaussian_dlm_obs_lpdf(matrix y, matrix F, matrix G, vector V, matrix W, vector m0, matrix C0) {
  require_dlm_arguments(y, F, G, size(V), W, m0, C0);
  check_nonnegative("V", V);
  check_finite("V", V);
  int N = rows(G);
  vector[N] state = m0;
  matrix[N, N] covariance = C0;
  real lp = keep() ? -0.9189385332046728 * rows(y) * cols(y) : 0;
  for (t in 1:cols(y)) {
    vector[N] previous_state = state;
    matrix[N, N] previous_covariance = covariance;
    matrix[N, N] P = quad_form(previous_covariance, G');
    state = G * previous_state;
    covariance = 0.5 * (P + P') + W;
    // The observations are independent, so they update the state one at a time.
    for (r in 1:rows(y)) {
      vector[N] m = state;
      matrix[N, N] C = covariance;
      vector[N] cross = C * col(F, r);
      real Q = dot_product(col(F, r), cross) + V[r];
      require(Q > 0, "Q0", Q, ", but must be positive");
      real error = y[r, t] - dot_product(col(F, r), m);
      state = m + error / Q * cross;
      covariance = 0.5 * (C + C') - cross * cross' / Q;
      lp -= 0.5 * (log(Q) + square(error) / Q);
    }
  }
  return lp;
}

void require_dlm_arguments(matrix y, matrix F, matrix G, int noise_size, matrix W, vector m0,
                           matrix C0) {
  require_equal_sizes("columns of F", cols(F), "rows of y", rows(y));
  require_equal_sizes("rows of F", rows(F), "rows of G", rows(G));
  require_equal_sizes("rows of V", noise_size, "rows of y", rows(y));
  require_equal_sizes("rows of W", rows(W), "rows of G", rows(G));
  require_equal_sizes("size of m0", size(m0), "rows of G", rows(G));
  require_equal_sizes("rows of C0", rows(C0), "rows of G", rows(G));
  require_square("G", G);
  check_finite("y", y);
  check_finite("F", F);
  check_finite("G", G);
  require_semidefinite("W", W);
  check_finite("m0", m0);
  require_semidefinite("C0", C0);
}

void require_semidefinite(string label, matrix A) {
  check_finite(label, A);
  require_symmetric(label, A);
  require(without_derivative(is_semidefinite(A)), label, " is not positive semi-definite");
}

// Whether elimination finds only positive pivots, after a shift by the rounding error.
int is_semidefinite(matrix A) {
  int N = rows(A);
  matrix[N, N] rest = add_diag(A, 1e-14 * diagonal(A) + 1e-300);
  int holds = 1;
  for (k in 1:N) {
    holds = holds && rest[k, k] > 0;
    for (i in (k + 1):N) {
      for (j in (k + 1):i) {
        rest[i, j] -= rest[i, k] / rest[k, k] * rest[j, k];
      }
    }
  }
  return holds;
}
