// A robust additive model: S smooth terms, each a basis of K functions with random-walk weights.
data {
  int<lower=1> N, S, K;
  array[S] matrix[N, K] B;
  vector[N] y;
}
parameters {
  real intercept;
  real<lower=0> sigma;
  vector<lower=0>[S] tau;
  array[S] vector[K] steps;
}
model {
  vector[N] mu = rep_vector(intercept, N);
  for (s in 1:S) {
    mu += B[s] * (tau[s] * cumulative_sum(steps[s]));
    steps[s] ~ std_normal();
  }
  intercept ~ std_normal();
  sigma ~ std_normal();
  tau ~ std_normal();
  y ~ student_t(4, mu, sigma);
}
