// log(1 + t), or `fallback` where t is near -1 or overflows.
double stan_log_ratio(double t, double fallback) {
  return t > -0.5 && t < 1e300 ? log1p(t) : fallback;
}

// Convert the log of a probability and three of its partials to those of its complement.
double4 stan_log_complement(double4 tail) {
  double4 complement = tail * (-1.0 / expm1(-tail.x));
  complement.x = stan_log1m_exp(tail.x);
  return complement;
}

// log P(a, x) and its partials for small a and x, accurate even where P is almost 1.
double4 stan_gamma_tail_small(double a, double x) {
  double2 sum = (double2)(0.0, 0.0);
  double power = 1.0;
  for (int k = 1; k < 30; k++) {
    double r = 1.0 / (a + k);
    power *= -x / k;
    sum += power * r * (double2)(a, k * r);
  }
  // The digamma term restores what rounding 1 + a loses.
  double rounded = 1.0 + a, psi = stan_digamma(rounded);
  double value = a * log(x) - lgamma(rounded) - (a - (rounded - 1.0)) * psi + log1p(sum.x);
  double d_a = log(x) - psi + sum.y / (1.0 + sum.x);
  return (double4)(value, d_a, a * exp(-x) / (x * (1.0 + sum.x)), 0.0);
}

// The power series of the lower incomplete gamma function over x^a exp(-x), dual in a.
double2 stan_gamma_series(double2 a, double x) {
  double2 term = stan_dual_inverse(a), sum = term;
  for (int k = 1; k < 2000000; k++) {
    term = x * stan_dual_times(term, stan_dual_inverse(stan_dual_plus(a, k)));
    sum += term;
    if (stan_dual_negligible(term, sum)) return sum;
  }
  return (double2)(NAN, NAN);
}

// Legendre's continued fraction for x^a exp(-x) over the upper function, by Steed's method.
double2 stan_gamma_fraction(double2 a, double x) {
  double2 first = stan_dual_plus(stan_dual_plus(-a, x), 1.0);
  double2 ratio = stan_dual_inverse(stan_dual_plus(first, 2.0));
  double2 term = stan_dual_times(stan_dual_plus(a, -1.0), ratio), sum = first + term;
  for (int k = 2; k < 2000000; k++) {
    double2 carried = (double)k * stan_dual_times(stan_dual_plus(a, -k), ratio);
    ratio = stan_dual_inverse(stan_dual_plus(first, 2.0 * k) + carried);
    term = -stan_dual_times(term, stan_dual_times(carried, ratio));
    sum += term;
    if (stan_dual_negligible(term, sum)) return sum;
  }
  return (double2)(NAN, NAN);
}

// The log of P(a, x), or of Q(a, x) if upper, then its partials by a (if da is 1) and by x.
double4 stan_gamma_tail(double a, double x, int upper, double da) {
  if (!(a > 0.0 && x >= 0.0)) return (double4)(NAN);
  if (x == 0.0 || isinf(x) || isinf(a)) {
    return (double4)(upper == (x < a) ? 0.0 : (double)-INFINITY, 0.0, 0.0, 0.0);
  }
  int below = x < a + 1.0;
  double4 tail;
  if (below && a < 1.0) {
    tail = stan_gamma_tail_small(a, x);
  } else {
    double2 shape = (double2)(a, da);
    double2 divisor =
        below ? stan_dual_inverse(stan_gamma_series(shape, x)) : stan_gamma_fraction(shape, x);
    double log_ratio = stan_log_ratio((x - a) / a, log(x) - log(a));
    double log_prefactor =
        fma(a, log_ratio, a - x) + 0.5 * log(a / (2.0 * M_PI)) - stan_stirling_error(a);
    double d_a = log_ratio - stan_digamma_less_log(a) - divisor.y / divisor.x;
    tail = (double4)(log_prefactor - log(divisor.x), d_a, (below ? divisor.x : -divisor.x) / x,
                     0.0);
  }
  return upper == below ? stan_log_complement(tail) : tail;
}

// The log of the regularized incomplete gamma function: the lower one, or the upper if upper is 1.
double stan_log_gamma_tail(double a, double x, double upper) {
  return stan_gamma_tail(a, x, upper != 0.0, 0.0).x;
}

double stan_log_gamma_tail_slope(double a, double x, double upper, double which) {
  double4 tail = stan_gamma_tail(a, x, upper != 0.0, which == 0.0);
  return which == 0.0 ? tail.y : tail.z;
}

// The even part of the continued fraction (DLMF 8.17.22) for x^a y^b over the incomplete beta
// function, by Steed's method. With gap = a y - b x given, nothing cancels when x is near 1.
double2 stan_beta_fraction(double2 a, double2 b, double x, double y, double2 gap) {
  double2 after = stan_dual_inverse(stan_dual_plus(a, 1.0));
  double2 sum = stan_dual_times(stan_dual_times(a, after), stan_dual_plus(gap, 1.0));
  double2 term = (double2)(-1.0, 0.0), ratio = (double2)(1.0, 0.0);
  for (int k = 1; k < 2000000; k++) {
    double2 before = x * after;
    after = stan_dual_inverse(stan_dual_plus(a, 2.0 * k + 1.0));
    double2 even = (double)k * stan_dual_times(stan_dual_plus(b, -k), before);
    double2 odd = stan_dual_times(stan_dual_plus(a + b, k - 1.0), before);
    double2 numerator = stan_dual_times(stan_dual_times(even, odd), stan_dual_plus(a, k - 1.0));
    double2 weight = stan_dual_times(stan_dual_plus(a, k), after);
    double2 remainder_sum = stan_dual_times(weight, stan_dual_plus(gap, 1.0 + k * (1.0 + y)));
    double2 denominator = stan_dual_plus(even + remainder_sum, k);
    double2 carried = stan_dual_times(numerator, ratio);
    ratio = stan_dual_inverse(k == 1 ? denominator : denominator + carried);
    term = -stan_dual_times(term, stan_dual_times(carried, ratio));
    sum += term;
    if (stan_dual_negligible(term, sum)) return sum;
  }
  return (double2)(NAN, NAN);
}

// The log of I_x(a, b), its derivative along the duals a and b, and that by the logit of x.
double4 stan_beta_tail(double2 a, double2 b, double logit) {
  if (!(a.x > 0.0 && b.x > 0.0) || isnan(logit)) return (double4)(NAN);
  if (isinf(logit)) return (double4)(fmin(logit, 0.0), 0.0, 0.0, 0.0);
  int mirrored = logit > log((a.x + 1.0) / (b.x + 1.0));
  double2 p = mirrored ? b : a, q = mirrored ? a : b;
  double s = mirrored ? -logit : logit, n = p.x + q.x;
  double x = 1.0 / (1.0 + exp(-s)), y = 1.0 / (1.0 + exp(s));
  double2 gap = fma(p, y, -q * x);
  double2 divisor = stan_beta_fraction(p, q, x, y, gap);
  // The logs of x and y over their means.
  double log_x = stan_log_ratio(-gap.x / p.x, stan_log_inv_logit(s) + log(n / p.x));
  double log_y = stan_log_ratio(gap.x / q.x, stan_log_inv_logit(-s) + log(n / q.x));
  double remainder_sum =
      stan_stirling_error(n) - stan_stirling_error(p.x) - stan_stirling_error(q.x);
  double log_prefactor =
      fma(p.x, log_x, q.x * log_y) + 0.5 * log(p.x / n * q.x / (2.0 * M_PI)) + remainder_sum;
  double derivative = p.y != 0.0 ? log_x - stan_digamma_less_log(p.x)
                            : log_y - stan_digamma_less_log(q.x);
  derivative += stan_digamma_less_log(n) - divisor.y / divisor.x;
  double4 tail = (double4)(log_prefactor - log(divisor.x), derivative,
                           mirrored ? -divisor.x : divisor.x, 0.0);
  return mirrored ? stan_log_complement(tail) : tail;
}

// The log of the regularized incomplete beta function, at the logit of x so that 1 - x is exact.
double stan_log_inc_beta(double a, double b, double logit) {
  return stan_beta_tail((double2)(a, 0.0), (double2)(b, 0.0), logit).x;
}

double stan_log_inc_beta_slope(double a, double b, double logit, double which) {
  double da = which == 0.0, db = which == 1.0;
  double4 tail = stan_beta_tail((double2)(a, da), (double2)(b, db), logit);
  return which == 2.0 ? tail.z : tail.y;
}

// The logit of the x at which I_x(a, b) is p. The log of a tail is concave in the logit, so
// Newton's method converges from anywhere, and from one side after its first step.
double stan_logit_inv_inc_beta(double a, double b, double p) {
  int mirrored = p > 0.5;
  double2 first = (double2)(mirrored ? b : a, 0.0), second = (double2)(mirrored ? a : b, 0.0);
  double target = mirrored ? log1p(-p) : log(p), logit = log(first.x / second.x);
  for (int step = 0; step < 200; step++) {
    double4 tail = stan_beta_tail(first, second, logit);
    double next = logit + (target - tail.x) / tail.z;
    if (step > 0 && next <= logit) break;
    logit = next;
    if (!isfinite(logit)) break;
  }
  return mirrored ? -logit : logit;
}
