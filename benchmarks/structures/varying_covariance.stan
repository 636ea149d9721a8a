data { int N; int K; array[N] vector[3] y; array[N] vector[K] x; }
parameters { matrix[3, K] B; vector[3] loading; }
model {
  for (n in 1:N)
    y[n] ~ multi_normal(zeros_vector(3), add_diag(loading * loading', exp(B * x[n])));
}
