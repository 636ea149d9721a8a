// The tests fold away when the power is a constant.
double stan_pow(double x, double power) {
  if (power == 2.0) return x * x;
  if (power == 1.0) return x;
  if (power == 0.0) return 1.0;
  if (power == 3.0) return x * x * x;
  if (power == 4.0) return (x * x) * (x * x);
  if (power == 0.5) return sqrt(x);
  if (power == -0.5) return 1.0 / sqrt(x);
  if (power == -1.0) return 1.0 / x;
  if (power == -2.0) return 1.0 / (x * x);
  return pow(x, power);
}

// The logarithm of the rounded sum, with a first-order correction. A GPU's built-in log1p has two
// long branches on which adjacent work-items diverge, and the derivative reuses this quotient.
double stan_log1p(double x) {
  const double sum = 1.0 + x, rounding_error = (x - (sum - 1.0)) * (1.0 / sum);
  const double value = log(sum) + (isnan(rounding_error) ? 0.0 : rounding_error);
  return sum == 1.0 ? x : value;
}

double stan_log1m_exp(double x) {
  return x > -M_LN2 ? log(-expm1(x)) : log1p(-exp(x));
}

double stan_log_inv_logit(double x) {
  return fmin(x, 0.0) - stan_log1p(exp(-fabs(x)));
}

// A dual number holds a value in x and its derivative in y.
double2 stan_dual_times(double2 a, double2 b) {
  return (double2)(a.x * b.x, fma(a.x, b.y, a.y * b.x));
}

double2 stan_dual_inverse(double2 a) {
  double inverse = 1.0 / a.x;
  return (double2)(inverse, -(a.y * inverse) * inverse);
}

double2 stan_dual_plus(double2 a, double b) {
  return (double2)(a.x + b, a.y);
}

// Whether `term` changes neither the value nor the derivative of `sum`. True for NaN.
int stan_dual_negligible(double2 term, double2 sum) {
  return !(fabs(term.x) > 1e-17 * fabs(sum.x) || fabs(term.y) > 1e-17 * fabs(sum.y));
}

// Lambert's W on branch 0 or -1: the series at the branch point, or a guess that Newton's method
// refines.
double stan_lambert_w(double x, double branch) {
  if (x == 0.0 || isinf(x)) return branch == 0.0 ? x : (double)-INFINITY;
  // 1 / e is split in two, because x + 1 / e cancels.
  double above = (x + 0.36787944117144233) - 1.2428753672788363e-17;
  double p = (branch == 0.0 ? 1.0 : -1.0) * sqrt(2.0 * M_E * fmax(above, 0.0)), w;
  if (x < -0.25) {
    double high = 43.0 / 540 - p * (769.0 / 17280 - p * (221.0 / 8505));
    w = p * (1.0 - p * (1.0 / 3 - p * (11.0 / 72 - p * high))) - 1.0;
    if (fabs(p) < 0.01) return w;
  } else if (branch == 0.0) {
    w = log1p(x) * (1.0 - log1p(log1p(x)) / (2.0 + log1p(x)));
  } else {
    w = log(-x) - log(-log(-x));
  }
  for (int step = 0; step < 5; step++) w *= (1.0 + log(x / w)) / (1.0 + w);
  return w;
}
