// Group by group, with a running position.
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
    segment(y, pos, group_size[j])
      ~ bernoulli_logit(block(X, pos, 1, group_size[j], K) * beta + u[j]);
    pos += group_size[j];
  }
}
