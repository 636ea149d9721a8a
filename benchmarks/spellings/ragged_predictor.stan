// Group by group into a linear predictor, with a running position.
data {
  int<lower=1> N, K, J;
  matrix[N, K] X;
  array[J] int<lower=0> group_size;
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
  int pos = 1;
  for (j in 1:J) {
    int last = pos + group_size[j] - 1;
    eta[pos:last] = X[pos:last] * beta + u[j];
    pos += group_size[j];
  }
  y ~ bernoulli_logit(eta);
}
