// As a loop over the rows.
data {
  int<lower=1> N, K, J;
  matrix[N, K] X;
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
  for (n in 1:N) {
    y[n] ~ bernoulli_logit(X[n] * beta + u[group[n]]);
  }
}
