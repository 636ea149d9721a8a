// Constants, arithmetic and the functions on the log and logit scales.

real pi() {
  return 3.141592653589793;
}

real e() {
  return 2.718281828459045;
}

real sqrt2() {
  return 1.4142135623730951;
}

real log2() {
  return 0.6931471805599453;
}

real log10() {
  return 2.302585092994046;
}

real log_pi() {
  return 1.1447298858494002;
}

real log_sqrt_two_pi() {
  return 0.9189385332046728;
}

real machine_precision() {
  return 2.220446049250313e-16;
}

// Stan has no literal for these three, and the compiler folds the products.
real positive_infinity() {
  return 1e308 * 10;
}

real negative_infinity() {
  return -1e308 * 10;
}

real not_a_number() {
  return 1e308 * 10 * 0;
}

int abs(int n) {
  return n < 0 ? -n : n;
}

real abs(real x) {
  return fabs(x);
}

int min(int a, int b) {
  return int_min(a, b);
}

int max(int a, int b) {
  return int_max(a, b);
}

int int_step(int n) {
  return n > 0;
}

int int_step(real x) {
  return x > 0;
}

real step(real x) {
  return x < 0 ? 0.0 : 1.0;
}

int to_int(int n) {
  return n;
}

int to_int(real x) {
  require(x >= -2147483648.0 && x <= 2147483647.0, "x", x, ", but must fit in an int");
  return raw_to_int(x);
}

real fdim(real x, real y) {
  return x <= y ? 0 : x - y;
}

real fma(real x, real y, real z) {
  return raw_fma(x, y, z);
}

real square(real x) {
  return x * x;
}

real inv_square(real x) {
  return square(inv(x));
}

real inv_sqrt(real x) {
  return inv(sqrt(x));
}

real squared_distance(real x1, real x2) {
  check_finite("x1", x1);
  check_finite("x2", x2);
  return square(x1 - x2);
}

real acosh(real x) {
  require(!(x < 1), "x", x, ", but must be at least 1");
  return raw_acosh(x);
}

real atanh(real x) {
  require(!(fabs(x) > 1), "x", x, ", but must be between -1 and 1");
  return raw_atanh(x);
}

real log1p(real x) {
  require(!(x < -1), "x", x, ", but must be at least -1");
  return raw_log1p(x);
}

real log1m(real x) {
  require(!(x > 1), "x", x, ", but must be at most 1");
  return raw_log1p(-x);
}

real lmultiply(real a, real b) {
  return a == 0 && b == 0 ? 0 : a * log(b);
}

real logit(real p) {
  return log(p) - raw_log1p(-p);
}

// exp(-abs(x)), the exponential shared by all logistic functions and their derivatives. Like them,
// it treats 0 as negative, which makes their derivatives correct at 0.
real decay(real x) {
  return exp(x > 0 ? -x : x);
}

real inv_logit(real x) {
  real small = decay(x);
  return (x > 0 ? 1 : small) * inv(1 + small);
}

real log1p_exp(real x) {
  return (x > 0 ? x : 0) + raw_log1p(decay(x));
}

real log_inv_logit(real x) {
  return (x > 0 ? 0 : x) - raw_log1p(decay(x));
}

real log1m_inv_logit(real x) {
  return -log1p_exp(x);
}

real log_inv_logit_diff(real x, real y) {
  real gap = x == positive_infinity() ? negative_infinity() : y - x;
  return log_inv_logit(x) + log1m_inv_logit(y) + log1m_exp(gap);
}

real inv_cloglog(real x) {
  return x > 7 ? 1 : -expm1(-exp(x));
}

// a - b, but 0 for equal infinities.
real log_gap(real a, real b) {
  return a == b && is_inf(a) ? 0 : a - b;
}

real log_sum_exp(real a, real b) {
  real gap = log_gap(a, b);
  return (gap > 0 ? a : b) + raw_log1p(decay(gap));
}

real log_diff_exp(real a, real b) {
  return a + log1m_exp(b == negative_infinity() ? negative_infinity() : b - a);
}

real log_mix(real theta, real lambda1, real lambda2) {
  check_not_nan("lambda1", lambda1);
  check_not_nan("lambda2", lambda2);
  check_a_probability("theta", theta);
  real gap = log_gap(lambda1, lambda2);
  real small = decay(gap);
  real total = gap > 0 ? theta + (1 - theta) * small : (1 - theta) + theta * small;
  // The larger component has no weight, and the smaller would underflow relative to it.
  int alone = total < 1e-300 && (theta == 0 || theta == 1);
  return ((gap > 0) != alone ? lambda1 : lambda2) + log(alone ? 1 : total);
}

real binary_log_loss(int y, real p) {
  return y != 0 ? -log(p) : -log1m(p);
}

// log(inv_cloglog(x)), which is x itself where exp(x) would lose precision or underflow.
real log_inv_cloglog(real x) {
  return x < -40 ? x : log1m_exp(-exp(x > 7 ? 7 : x));
}

// exp(-exp(x)), whose derivative stays 0 where exp(x) overflows.
real inv_loglog(real x) {
  return exp(-exp(x > 7 ? 7 : x));
}

// logit(p), with no derivative where it is infinite.
real closed_logit(real p) {
  return p == 0 || p == 1 ? constant(logit(p)) : logit(p);
}

// log(x), with no derivative at 0.
real closed_log(real x) {
  return x == 0 ? negative_infinity() : log(x);
}

// log1m_exp(x), with no derivative at 0.
real closed_log1m_exp(real x) {
  return x == 0 ? negative_infinity() : log1m_exp(x);
}
