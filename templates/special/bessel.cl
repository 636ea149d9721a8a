// J and Y of order 0 or 1, by Hankel's expansion, for x of at least 25.
double2 stan_bessel_far(int order, double x) {
  double p = 1.0, q = 0.0, term = 1.0;
  for (int k = 1; k < 24; k += 2) {
    term *= (4.0 * order - (2 * k - 1) * (2 * k - 1)) / (8.0 * k * x);
    q += term;
    term *= ((2 * k + 1) * (2 * k + 1) - 4.0 * order) / (8.0 * (k + 1) * x);
    p += term;
  }
  double sum = sin(x) + cos(x), difference = sin(x) - cos(x);
  double cosine = order ? difference : sum, sine = order ? -sum : difference;
  return (double2)(p * cosine - q * sine, p * sine + q * cosine) / sqrt(M_PI * x);
}

// J_n, Y_0 and Y_1, by Miller's backward recurrence on ratios and Neumann's series for Y.
double4 stan_bessel_near(double n, double x) {
  double limit = fmax(n, x), ratio = 0.0, product = 1.0;
  double norm = 0.0, even = 0.0, odd = 0.0;
  for (int k = (int)(limit + 12.0 * cbrt(limit)) + 12; k > 0; k--) {
    double j = (double)((k + 1) / 2), sign = (k + 1) / 2 % 2 ? -1.0 : 1.0;
    double denominator = 2.0 * k - x * ratio;
    ratio = x / (denominator == 0.0 ? 1e-30 : denominator);
    norm = ratio * (norm + (k % 2 ? 0.0 : 2.0));
    even = ratio * (even + (k % 2 ? 0.0 : sign / j));
    odd = ratio * (odd + (k % 2 ? sign / j + (k > 1 ? sign / (j - 1.0) : 0.0) : 0.0));
    if (k <= n) product *= ratio;
  }
  double log_term = log(0.5 * x) + 0.5772156649015329;
  double y0 = M_2_PI * (log_term - 2.0 * even), y1 = M_2_PI * (log_term * ratio - 1.0 / x + odd);
  return (double4)(product, y0, y1, 0.0) / (1.0 + norm);
}

// Order n of f(k + 1) = 2 k / x f(k) + sign f(k - 1), from orders 0 and 1.
double stan_bessel_climb(double n, double x, double sign, double zeroth, double first) {
  for (int k = 1; k < n && isfinite(first); k++) {
    if (k > 2000000) return NAN;
    double next = 2.0 * k / x * first + sign * zeroth;
    zeroth = first;
    first = next;
  }
  return n == 0.0 ? zeroth : first;
}

// -1 if the integer n is odd and `flip` holds, else 1.
double stan_parity(double n, int flip) {
  return flip && fmod(n, 2.0) != 0.0 ? -1.0 : 1.0;
}

double stan_bessel_j(double order, double z) {
  double n = fabs(order), x = fabs(z), sign = stan_parity(n, (order < 0.0) != (z < 0.0));
  if (isnan(x + n)) return NAN;
  if (isinf(x) || (n > 0.0 && n * log(0.5 * M_E * x / n) < -750.0)) return 0.0;
  if (n > 2000000.0) return NAN;
  if (x < 25.0 || n >= x) return sign * stan_bessel_near(n, x).x;
  return sign * stan_bessel_climb(n, x, -1.0, stan_bessel_far(0, x).x, stan_bessel_far(1, x).x);
}

double stan_bessel_y(double order, double x) {
  if (!(x > 0.0) || isinf(x)) return x > 0.0 ? 0.0 : (double)NAN;
  double2 y = x < 25.0 ? stan_bessel_near(0.0, x).yz
                       : (double2)(stan_bessel_far(0, x).y, stan_bessel_far(1, x).y);
  return stan_parity(order, order < 0.0) * stan_bessel_climb(fabs(order), x, -1.0, y.x, y.y);
}

// K_0 and K_1 are integrals of exp(-x cosh t) cosh(n t), on which the trapezoid rule is exact to
// rounding.
double stan_bessel_k(double order, double x) {
  if (!(x > 0.0) || isinf(x)) return x > 0.0 ? 0.0 : (double)NAN;
  double step = 0.6 / sqrt(x + 8.0), zeroth = 0.5, first = 0.5;
  for (int k = 1; k < 4000; k++) {
    double sine = sinh(0.5 * k * step), exponent = 2.0 * (x * sine) * sine, weight = exp(-exponent);
    zeroth += weight;
    first += weight + 2.0 * (weight * sine) * sine;
    if (exponent > 45.0) break;
  }
  // Half of the factor exp(-x) is applied last, so that a high order does not underflow.
  double root = exp(-0.5 * x), scale = step * root;
  if (root == 0.0 && fabs(order) < x) return 0.0;
  return root * stan_bessel_climb(fabs(order), x, 1.0, scale * zeroth, scale * first);
}

// log I_v(x) and its partials by v and x, by Hankel's expansion, for x above v^2 + 25.
double4 stan_log_bessel_i_far(double v, double x) {
  double2 term = (double2)(1.0, 0.0), sum = term;
  double moment = 0.0;
  for (int k = 1; k < 40 && !stan_dual_negligible(term, sum); k++) {
    double2 factor = (double2)((k - 0.5 - v) * (k - 0.5 + v), -2.0 * v) / (2.0 * k * x);
    term = stan_dual_times(term, factor);
    sum += term;
    moment += k * term.x;
  }
  double value = x - 0.5 * log(x) - 0.9189385332046728 + log(sum.x);
  return (double4)(value, sum.y / sum.x, 1.0 - (0.5 + moment / sum.x) / x, 0.0);
}

// log I_v(x) and its partials by v and x, by the power series, outward from its largest term.
double4 stan_log_bessel_i_partials(double v, double x) {
  if (!(v >= -1.0 && x >= 0.0)) return (double4)(NAN);
  if (x == 0.0) return (double4)(v == 0.0 ? 0.0 : -v * INFINITY, 0.0, 0.0, 0.0);
  if (isinf(x)) return (double4)(x, 0.0, 1.0, 0.0);
  if (isinf(v)) return (double4)(-v, 0.0, 0.0, 0.0);
  if (x > v * v + 25.0) return stan_log_bessel_i_far(v, x);
  double peak = floor(0.5 * (hypot(v, x) - v)), quarter = 0.25 * x * x, moment = peak;
  double2 one = (double2)(1.0, 0.0), remainder_sum = (double2)(0.0, 0.0), up = one, down = one;
  for (int step = 1; step < 2000000; step++) {
    double above = peak + step, below = fmax(peak - step + 1.0, 0.0);
    up = stan_dual_times(up, quarter / above * stan_dual_inverse((double2)(v + above, 1.0)));
    double down_factor = below > 0.0 ? below / fmax(quarter, DBL_MIN) : 0.0;
    down = stan_dual_times(down, down_factor * (double2)(v + below, 1.0));
    remainder_sum += up + down;
    moment += above * up.x + (below - 1.0) * down.x;
    if (stan_dual_negligible(fabs(up) + fabs(down), remainder_sum)) {
      double log_term = log(0.5 * x), sum = 1.0 + remainder_sum.x;
      double log_peak_term =
          (2.0 * peak + v) * log_term - lgamma(peak + 1.0) - lgamma(peak + v + 1.0);
      double d_v = log_term - stan_digamma(peak + v + 1.0) + remainder_sum.y / sum;
      return (double4)(log_peak_term + log1p(remainder_sum.x), d_v, (v + 2.0 * moment / sum) / x,
                       0.0);
    }
  }
  return (double4)(NAN);
}

double stan_log_bessel_i(double v, double x) {
  return stan_log_bessel_i_partials(v, x).x;
}

double stan_log_bessel_i_slope(double v, double x, double which) {
  double4 partials = stan_log_bessel_i_partials(v, x);
  return which == 0.0 ? partials.y : partials.z;
}

double stan_bessel_i(double order, double z) {
  return stan_parity(order, z < 0.0) * exp(stan_log_bessel_i(fabs(order), fabs(z)));
}
