#include frame.stan
model {
  // Its large cells lie off the diagonal, so it takes exchanges of rows.
  matrix[N, N] A = add_diag(Z / (N + 1), 1 + 0.001 * alpha)[reverse(linspaced_int_array(N, 1, max(N, 1)))];
  target += sum(D .* (A \ B)) + dot_product(y, A \ v) + (v' / A) * y + sum(C .* (Z / A));
  target += sum(C .* inverse(A)) + log_determinant(A) + determinant(A);
}
