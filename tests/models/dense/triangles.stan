#include frame.stan
model {
  matrix[N, N] A = add_diag(tcrossprod(Z) / (N + 1), rho);
  matrix[N, N] L = cholesky_decompose(A);
  matrix[N, N] T = add_diag(Z / (N + 1), 1 + alpha);
  target += sum(C .* L) + dot_product(y, L * v) + log_determinant_spd(A);
  target += sum(D .* mdivide_left_tri_low(L, B)) + dot_product(y, mdivide_left_tri_low(T, v));
  target += sum(D' .* mdivide_right_tri_low(B', T)) + mdivide_right_tri_low(v', L) * y;
  target += sum(D .* mdivide_left_spd(A, B)) + mdivide_right_spd(v', A) * y;
  target += sum(C .* inverse_spd(A)) + sum(C .* chol2inv(L));
}
