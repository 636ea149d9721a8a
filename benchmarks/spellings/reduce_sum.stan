// Under reduce_sum.
functions {
  real part_lpmf(array[] int y, int first, int last, matrix X, array[] int group, vector beta,
                 vector u) {
    return bernoulli_logit_lupmf(y | X[first:last] * beta + u[group[first:last]]);
  }
}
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
  target += reduce_sum(part_lupmf, y, 1, X, group, beta, u);
}
