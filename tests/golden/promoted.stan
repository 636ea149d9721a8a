data {
  int<lower=0> N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real slope;
}
model {
  y ~ normal(slope * x, 1);
}
