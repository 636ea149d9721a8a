// With the linear predictor kept.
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
transformed parameters {
  vector[N] eta = X * beta + u[group];
}
model {
  beta ~ std_normal();
  u ~ std_normal();
  y ~ bernoulli_logit(eta);
}
