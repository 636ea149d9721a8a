data { int N; int P; int K; array[N] vector[P] y; array[N] vector[K] x; }
parameters { matrix[P, K] B; vector[P] loading; vector<lower=0>[P] psi; }
model {
  matrix[P, P] Sigma = loading * loading' + diag_matrix(psi);
  for (n in 1:N) y[n] ~ multi_normal(B * x[n], Sigma);
}
