#include frame.stan
model {
  matrix[N, N] S = crossprod(Z) / (N + 1);
  target += sum(sin(Z * C / (N + 1))) + sum(C .* (C' * Z')) / (N + 1);
  target += sum(C .* S) + sum(C .* tcrossprod(B)) + sum(D .* (Z * B));
  target += sum(C .* quad_form(C, Z)) / (N * N + 1) + quad_form(Z, v) + sum(quad_form_sym(S, B));
  target += trace_quad_form(S, B) + trace_gen_quad_form(B' * D, S, B) / (N + 1);
  target += sum(C .* quad_form_diag(Z, v)) + sum(C .* multiply_lower_tri_self_transpose(Z));
}
