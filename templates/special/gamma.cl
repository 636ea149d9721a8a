// lgamma(x) minus Stirling's approximation, for x of at least 10.
double stan_stirling_series(double x) {
  double r = 1.0 / x, s = r * r;
  double high = 1.0 / 1188 - s * (691.0 / 360360 - s * (1.0 / 156));
  return r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * high))));
}

// lgamma(x) minus Stirling's approximation, for any positive x.
double stan_stirling_error(double x) {
  if (x >= 10.0) return stan_stirling_series(x);
  return fma(0.5 - x, log(x), lgamma(x)) + x - 0.9189385332046728;
}

// digamma(x) - log(x) from r = 1 / x, for x of at least 10.
double stan_digamma_series(double r) {
  double s = r * r;
  double high = 1.0 / 132 - s * (691.0 / 32760 - s * (1.0 / 12));
  return -0.5 * r - s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s * high))));
}

double stan_digamma(double x) {
  double reflection = 0.0;
  if (x <= 0.0) {
    reflection = x == floor(x) ? (double)NAN : M_PI * cospi(x) / sinpi(x);
    x = 1.0 - x;
  }
  // Ten steps of the recurrence, paired from both ends and put over one denominator.
  double steps = 0.0;
  if (x < 10.0) {
    double u = x * (x + 9.0);
    double numerator = (((5.0 * u + 240.0) * u + 3924.0) * u + 24352.0) * u + 40320.0;
    double denominator = ((((u + 60.0) * u + 1308.0) * u + 12176.0) * u + 40320.0) * u;
    steps = (2.0 * x + 9.0) * numerator / denominator;
    x += 10.0;
  }
  return log(x) + stan_digamma_series(1.0 / x) - steps - reflection;
}

// digamma(x) - log(x), which is small when x is large.
double stan_digamma_less_log(double x) {
  return x >= 10.0 ? stan_digamma_series(1.0 / x) : stan_digamma(x) - log(x);
}

// The trigamma function and its derivative.
double2 stan_dual_trigamma(double x) {
  if (x <= 0.0 && x == floor(x)) return (double2)(INFINITY, NAN);
  double z = x < 0.0 ? 1.0 - x : x;
  double2 sum = (double2)(0.0, 0.0);
  for (int step = 0; step < 20 && z < 20.0; step++, z += 1.0) {
    double r = 1.0 / z;
    sum += r * r * (double2)(1.0, -2.0 * r);
  }
  double r = 1.0 / z, s = r * r;
  double2 series = (double2)(5.0 / 66, 5.0 / 6) - s * (double2)(691.0 / 2730, 691.0 / 210);
  series = (double2)(1.0 / 42, 1.0 / 6) - s * ((double2)(1.0 / 30, 0.3) - s * series);
  series = (double2)(1.0 / 6, 0.5) - s * ((double2)(1.0 / 30, 1.0 / 6) - s * series);
  sum += (double2)(r, -s) * (1.0 + (double2)(0.5 * r, r) + s * series);
  if (!(x < 0.0)) return sum;
  double pole = M_PI / sinpi(x);
  return (double2)(pole * pole - sum.x, sum.y - 2.0 * pole * pole * pole * cospi(x));
}

double stan_trigamma(double x) {
  return stan_dual_trigamma(x).x;
}

double stan_trigamma_slope(double x) {
  return stan_dual_trigamma(x).y;
}

// lgamma(x + n), minus lgamma(x) if x is so large that the two would cancel.
OUT_OF_LINE double stan_lgamma_from(double x, double n) {
  if (x < 100.0) return lgamma(x + n);
  if (x + n < 10.0) return lgamma(x + n) - lgamma(x);
  double correction = stan_stirling_series(x + n) - stan_stirling_series(x);
  return (x + n - 0.5) * log1p(n / x) + n * (log(x) - 1.0) + correction;
}

// The derivative of stan_lgamma_from by x.
OUT_OF_LINE double stan_digamma_from(double x, double n) {
  if (x < 100.0) return stan_digamma(x + n);
  if (x + n < 10.0) return stan_digamma(x + n) - stan_digamma(x);
  return log1p(n / x) + (stan_digamma_series(1.0 / (x + n)) - stan_digamma_series(1.0 / x));
}

// x (x + 1) ... (x + n - 1), dual in x. Any 400 factors overflow, unless one is 0.
double2 stan_dual_rising_factorial(double x, double n) {
  double2 product = (double2)(1.0, 0.0);
  for (int k = 0; k < 400 && k < n; k++) product = stan_dual_times(product, (double2)(x + k, 1.0));
  if (isfinite(product.x) || isnan(x)) return product;
  double negatives = clamp(ceil(-x), 0.0, n);
  double overflow = fmod(negatives, 2.0) == 0.0 ? INFINITY : -INFINITY;
  return (double2)(x <= 0.0 && x == floor(x) && n > -x ? 0.0 : overflow, product.y);
}

double stan_rising_factorial(double x, double n) {
  return stan_dual_rising_factorial(x, n).x;
}

double stan_rising_factorial_slope(double x, double n) {
  return stan_dual_rising_factorial(x, n).y;
}
