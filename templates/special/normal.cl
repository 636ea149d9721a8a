// The series r for which Phi(x) = (1 - r / x^2) phi(x) / -x, for x below -30.
double stan_mills_series(double x) {
  double s = 1.0 / (x * x), sum = 1.0;
  for (int k = 17; k > 1; k -= 2) sum = 1.0 - k * s * sum;
  return sum;
}

// log(Phi(x)) + x^2 / 2, for x below -30.
double stan_log_mills(double x) {
  return log((stan_mills_series(x) / (x * x) - 1.0) / x) - 0.9189385332046728;
}

double stan_log_mills_slope(double x) {
  double series = stan_mills_series(x);
  return series / (series / x - x);
}

double stan_log_Phi(double x) {
  if (x < -30.0) return stan_log_mills(x) - 0.5 * x * x;
  double tail = 0.5 * erfc(M_SQRT1_2 * fabs(x));
  return x < 0.0 ? log(tail) : log1p(-tail);
}

// The derivative of stan_log_Phi, given its value.
double stan_log_Phi_slope(double x, double value) {
  return x < -30.0 ? stan_log_mills_slope(x) - x : exp(-0.5 * x * x - 0.9189385332046728 - value);
}

// The normal quantile below the median: Abramowitz and Stegun 26.2.22, then Halley's method.
double stan_normal_tail_quantile(double log_p) {
  if (isinf(log_p)) return log_p;
  double t = M_SQRT2 * sqrt(-log_p);
  double x = (2.30753 + 0.27061 * t) / (1.0 + t * (0.99229 + 0.04481 * t)) - t;
  for (int step = 0; step < 2; step++) {
    double value = stan_log_Phi(x), slope = stan_log_Phi_slope(x, value);
    double newton = (value - log_p) / slope;
    x -= newton / fmax(1.0 + 0.5 * newton * (x + slope), 0.5);
  }
  return x;
}

// The normal quantile of 1/2 + offset, between the quartiles.
double stan_normal_central_quantile(double offset) {
  double x = 2.5066282746310002 * offset;
  x += x * x * x * (1.0 / 6 + 0.07 * x * x);
  for (int step = 0; step < 2; step++) {
    double newton = (0.5 * erf(M_SQRT1_2 * x) - offset) * 2.5066282746310002 * exp(0.5 * x * x);
    x -= newton / (1.0 + 0.5 * newton * x);
  }
  return x;
}

double stan_inv_Phi(double p) {
  if (fabs(p - 0.5) < 0.25) return stan_normal_central_quantile(p - 0.5);
  return copysign(stan_normal_tail_quantile(log(fmin(p, 1.0 - p))), p - 0.5);
}

double stan_std_normal_log_qf(double log_p) {
  double offset = exp(log_p) - 0.5;
  if (fabs(offset) < 0.25) return stan_normal_central_quantile(offset);
  return copysign(stan_normal_tail_quantile(offset < 0.0 ? log_p : log(-expm1(log_p))), offset);
}
