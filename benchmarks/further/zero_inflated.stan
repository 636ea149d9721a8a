// Counts with extra zeros, each part with its own regression, and an effect for each site.
data {
  int<lower=1> N, K, J;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> site;
  array[N] int<lower=0> y;
}
parameters {
  vector[K] beta, gamma;
  real<lower=0> tau;
  vector[J] z;
}
model {
  vector[N] rate = X * beta + tau * z[site];
  vector[N] absent = X * gamma;
  for (n in 1:N) {
    if (y[n] == 0) {
      target += log_sum_exp(bernoulli_logit_lpmf(1 | absent[n]),
                            bernoulli_logit_lpmf(0 | absent[n]) + poisson_log_lpmf(0 | rate[n]));
    } else {
      target += bernoulli_logit_lpmf(0 | absent[n]) + poisson_log_lpmf(y[n] | rate[n]);
    }
  }
  beta ~ std_normal();
  gamma ~ std_normal();
  tau ~ std_normal();
  z ~ std_normal();
}
