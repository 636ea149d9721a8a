// Group by group and row by row, with a running position.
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
  int pos = 1;
  for (j in 1:J) {
    for (i in 1:group_size[j]) {
      y[pos] ~ bernoulli_logit(X[pos] * beta + u[j]);
      pos += 1;
    }
  }
}
