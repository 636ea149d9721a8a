data { int N; int I; int R; array[N] int a, b, c, y; }
parameters { matrix[I, R] A, B, C; }
model {
  to_vector(A) ~ std_normal();
  to_vector(B) ~ std_normal();
  to_vector(C) ~ std_normal();
  y ~ poisson_log(rows_dot_product(A[a] .* B[b], C[c]));
}
