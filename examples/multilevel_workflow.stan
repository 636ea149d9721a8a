// Counts with an intercept for each clinic, and optionally a slope for each clinic.
data {
  int<lower=1> N;
  int<lower=1> J;
  int<lower=0, upper=N> N_rep;  // the rows of the posterior predictive check
  int<lower=0, upper=1> varying_slopes;
  array[N] int<lower=1, upper=J> clinic;
  vector[N] dose;
  array[N] int<lower=0> y;
}
parameters {
  real intercept;
  real slope;
  real<lower=0> sd_intercept;
  vector[J] clinic_intercept;
  array[varying_slopes] real<lower=0> sd_slope;
  vector[J * varying_slopes] clinic_slope;
}
transformed parameters {
  vector[J] slopes = rep_vector(slope, J);
  if (varying_slopes) slopes = clinic_slope;
}
model {
  intercept ~ normal(0, 2);
  slope ~ std_normal();
  sd_intercept ~ exponential(1);
  sd_slope ~ exponential(1);
  clinic_intercept ~ normal(intercept, sd_intercept);
  if (varying_slopes) clinic_slope ~ normal(slope, sd_slope[1]);
  y ~ poisson_log(clinic_intercept[clinic] + slopes[clinic] .* dose);
}
generated quantities {
  vector[N] log_lik;
  array[N_rep] int y_rep;
  for (n in 1:N) {
    log_lik[n] = poisson_log_lpmf(y[n] | clinic_intercept[clinic[n]] + slopes[clinic[n]] * dose[n]);
  }
  for (n in 1:N_rep) {
    y_rep[n] = poisson_log_rng(clinic_intercept[clinic[n]] + slopes[clinic[n]] * dose[n]);
  }
}
