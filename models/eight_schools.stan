// The effect of coaching on test scores in eight schools (Rubin, 1981), partially pooled.
data {
  int<lower=0> J;
  vector[J] y;              // each school's estimated effect
  vector<lower=0>[J] sigma; // and its standard error
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
}
transformed parameters {
  vector[J] effect = mu + tau * z;
}
model {
  mu ~ normal(0, 10);
  tau ~ normal(0, 10);
  z ~ std_normal();
  y ~ normal(effect, sigma);
}
