// A logistic regression with an intercept for each group. Its neighbours are the same model.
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
  y ~ bernoulli_logit(X * beta + u[group]);
}
