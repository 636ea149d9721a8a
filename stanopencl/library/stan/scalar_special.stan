// Special functions: their argument checks, and those derived from the primitives.

real tgamma(real x) {
  require(!at_gamma_pole(x), "x", x, ", but must not be 0 or a negative integer");
  return raw_tgamma(x);
}

// lgamma(x + n) - lgamma(x). The second term is separate because it is usually loop-invariant.
real log_rising(real x, real n) {
  return lgamma_from(x, n) - lgamma_from(x, 0);
}

real raw_lbeta(real a, real b) {
  real smaller = a < b ? a : b;
  return lgamma(smaller) - log_rising(a < b ? b : a, smaller);
}

real lbeta(real a, real b) {
  require(!(a < 0) || is_nan(b), "first argument", a, ", but must be nonnegative");
  require(!(b < 0) || is_nan(a), "second argument", b, ", but must be nonnegative");
  if (is_nan(a + b)) return not_a_number();
  if (a == 0 || b == 0) return positive_infinity();
  return is_inf(a + b) ? negative_infinity() : raw_lbeta(a, b);
}

real raw_lchoose(real n, real k) {
  real fewer = n - k < k ? n - k : k;
  return log_rising(n - fewer + 1, fewer) - lgamma(fewer + 1);
}

real lchoose(real n, real k) {
  require(!(n < -1) || is_nan(k), "first argument", n, ", but must be at least -1");
  require(!(k < -1) || is_nan(n), "second argument", k, ", but must be at least -1");
  require(!(n - k < -1), "second argument", k, ", but must be at most ", n + 1);
  return n == -1 && k == 0 ? 0 : raw_lchoose(n, k);
}

real raw_Phi(real x) {
  return 0.5 * erfc(-0.7071067811865476 * x);
}

real Phi(real x) {
  check_not_nan("x", x);
  return raw_Phi(x);
}

real Phi_approx(real x) {
  return inv_logit(x * (0.07056 * x * x + 1.5976));
}

real inv_Phi(real p) {
  check_a_probability("Probability variable", p);
  return raw_inv_Phi(p);
}

real std_normal_qf(real p) {
  return inv_Phi(p);
}

real std_normal_log_qf(real log_p) {
  require(log_p <= 0, "Log probability variable", log_p, ", but must be at most 0");
  return raw_std_normal_log_qf(log_p);
}

real inv_erfc(real x) {
  require(!(x < 0 || x > 2), "x", x, ", but must be between 0 and 2");
  if (x == 0 || x == 2) fatal_error("x is ", x, ", where the result overflows");
  return -0.7071067811865476 * raw_inv_Phi(0.5 * x);
}

real beta(real a, real b) {
  return exp(raw_lbeta(a, b));
}

real lmgamma(int k, real x) {
  real total = 0.25 * k * (k - 1) * log_pi();
  for (j in 1:k) {
    total += lgamma(x + 0.5 * (1 - j));
  }
  return total;
}

int choose(int n, int k) {
  check_nonnegative("n", n);
  check_nonnegative("k", k);
  real count = k > n ? 0 : round(exp(raw_lchoose(n, k)));
  require(count <= 2147483647, "n choose k", count, ", but must fit in an int");
  return raw_to_int(count);
}

real rising_factorial(real x, int n) {
  check_not_nan("first argument", x);
  check_nonnegative("second argument", n);
  return raw_rising_factorial(x, n);
}

int rising_factorial(int x, int n) {
  return to_int(round(rising_factorial(1.0 * x, n)));
}

real falling_factorial(real x, int n) {
  return (n % 2 == 0 ? 1 : -1) * rising_factorial(-x, n);
}

int falling_factorial(int x, int n) {
  return to_int(round(falling_factorial(1.0 * x, n)));
}

real log_rising_factorial(real x, real n) {
  require(!(x <= 0) || is_nan(n), "first argument", x, ", but must be positive");
  return log_rising(x, n);
}

real log_falling_factorial(real x, real n) {
  require(!(x <= 0) || is_nan(n), "first argument", x, ", but must be positive");
  return -log_rising(x + 1, -n);
}

real gamma_tail(real a, real z, int above) {
  require(!(a <= 0) || is_nan(z), "first argument", a, ", but must be positive");
  require(!(z < 0) || is_nan(a), "second argument", z, ", but must be nonnegative");
  return exp(log_gamma_tail(a, z, above));
}

real gamma_p(real a, real z) {
  return gamma_tail(a, z, 0);
}

real gamma_q(real a, real z) {
  return gamma_tail(a, z, 1);
}

real inc_beta(real a, real b, real x) {
  check_nonnegative("a", a);
  check_nonnegative("b", b);
  require(a > 0 || b > 0, "a and b must not both be 0");
  check_a_probability("x", x);
  if (a == 0 || b == 0) return a == 0;
  // The only shapes for which the derivative at an endpoint is finite but not 0.
  if (x == 0 && a == 1) return constant(b) * x;
  if (x == 1 && b == 1) return 1 + constant(a) * (x - 1);
  return exp(log_inc_beta(a, b, closed_logit(x)));
}

real inv_inc_beta(real a, real b, real p) {
  check_positive("a", a);
  check_positive("b", b);
  check_a_probability("p", p);
  return p == 0 || p == 1 ? constant(p) : inv_logit(logit_inv_inc_beta(a, b, p));
}

real lambert_w0(real x) {
  require(x >= -0.36787944117144233, "x", x, ", but must be at least -1/e");
  return lambert_w(x, 0);
}

real lambert_wm1(real x) {
  require(x >= -0.36787944117144233 && x <= 0, "x", x, ", but must be between -1/e and 0");
  return lambert_w(x, -1);
}

real bessel_first_kind(int v, real z) {
  check_not_nan("z", z);
  return bessel_j(v, z);
}

real modified_bessel_first_kind(int v, real z) {
  check_not_nan("z", z);
  return bessel_i(v, z);
}

void require_off_pole(real z) {
  require(!(z <= 0), "z", z, ", but must be positive");
}

real bessel_second_kind(int v, real z) {
  require_off_pole(z);
  return bessel_y(v, z);
}

real modified_bessel_second_kind(int v, real z) {
  require_off_pole(z);
  return bessel_k(v, z);
}

real log_modified_bessel_first_kind(real v, real z) {
  require(v >= -1, "first argument (order)", v, ", but must be at least -1");
  check_nonnegative("second argument (variable)", z);
  return log_bessel_i(v, z);
}

real hypergeometric_1F0(real a, real z) {
  require(fabs(z) < 1, "z", z, ", but must be strictly between -1 and 1");
  return exp(-a * raw_log1p(-z));
}

int at_gamma_pole(real x) {
  return x <= 0 && x == floor(x);
}

real gamma_sign(real x) {
  return x < 0 && fmod(floor(x), 2) != 0 ? -1 : 1;
}

// Gauss's sum, with the term in z - 1 that gives it a derivative.
real hypergeometric_2F1_at_one(real a1, real a2, real b, real z) {
  real excess = b - a1 - a2;
  real value = gamma_sign(b) * gamma_sign(b - a1) * gamma_sign(b - a2)
               * exp(lgamma(b) + lgamma(excess) - lgamma(b - a1) - lgamma(b - a2));
  return value * (1 + (z - 1) * constant(excess > 1 ? a1 * a2 / (excess - 1) : 0));
}

real hypergeometric_2F1(real a1, real a2, real b, real z) {
  check_finite("a1", a1);
  check_finite("a2", a2);
  check_finite("b", b);
  check_finite("z", z);
  int ends = at_gamma_pole(a1) || at_gamma_pole(a2);
  if (z == 1 && b > a1 + a2 && !ends) return hypergeometric_2F1_at_one(a1, a2, b, z);
  // Pfaff's transformation keeps one upper parameter. Negative ones make the terms cancel.
  int second = z > 1 ? at_gamma_pole(b - a1) : fmin(b - a1, a2) > fmin(b - a2, a1);
  real kept = second ? a2 : a1;
  real other = second ? a1 : a2;
  int pfaff = z < 0 ? !at_gamma_pole(b) : z > 1 && !ends;
  require(z < 1 || ends || (z > 1 && at_gamma_pole(b - other)), "z", z,
          ", where the series does not converge");
  real value = sum_series(kept, pfaff ? b - other : other, 1, b, 1, pfaff ? z / (z - 1) : z,
                          positive_infinity());
  require(!is_nan(value), "the series does not converge");
  return pfaff ? pow(1 - z, -kept) * value : value;
}
