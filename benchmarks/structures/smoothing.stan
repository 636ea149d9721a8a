data { int T; vector[T] y; }
parameters { real<lower=0, upper=1> a; real<lower=0, upper=1> b; real<lower=0, upper=1> damping; real<lower=0> sigma; }
model {
  real level = y[1];
  real trend = 0;
  for (t in 2:T) {
    real forecast = level + damping * trend;
    real error = y[t] - forecast;
    error ~ normal(0, sigma);
    level = forecast + a * error;
    trend = damping * trend + a * b * error;
  }
}
