data { int N, J; array[N] int<lower=1, upper=J> group; vector[N] x, y; }
parameters { real alpha, beta; real<lower=0> tau, sigma; vector[J] z; }
model {
  alpha ~ normal(0, 2);
  beta ~ std_normal();
  tau ~ std_normal();
  sigma ~ lognormal(0, 0.3);
  z ~ std_normal();
  y ~ normal(alpha + beta * x + tau * z[group], sigma);
}
generated quantities {
  real log_likelihood = normal_lpdf(y | alpha + beta * x + tau * z[group], sigma);
}
