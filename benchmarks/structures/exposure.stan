data { int N; array[N] vector[2] site; vector[N] y; }
parameters { vector[N] source; real<lower=0> range; }
model {
  vector[N] mu = rep_vector(0, N);
  for (i in 1:N)
    for (j in 1:N) mu[i] += source[j] * exp(-squared_distance(site[i], site[j]) / range);
  source ~ std_normal();
  y ~ normal(mu, 1);
}
