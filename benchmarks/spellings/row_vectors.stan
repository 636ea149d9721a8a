// With an array of row vectors.
data {
  int<lower=1> N, K, J;
  array[N] row_vector[K] X;
  array[N] int<lower=1, upper=J> group;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  vector[K] beta;
  vector[J] u;
}
model {
  beta ~ std_normal();
  u ~ std_normal();
  vector[N] eta;
  for (n in 1:N) {
    eta[n] = X[n] * beta + u[group[n]];
  }
  y ~ bernoulli_logit(eta);
}
