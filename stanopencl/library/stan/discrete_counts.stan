// Distributions on all the nonnegative or positive integers. NAME_log_tail is the log cdf if side
// is 1, and the log ccdf if it is -1.

// Whether a count is below the support, or is the largest int, which Stan treats as infinity.
int beyond_counts(int n, int least) {
  return n < least || n == 2147483647;
}

real poisson_lpmf(int n, real lambda) {
  check_nonnegative("Random variable", n);
  check_nonnegative("Rate parameter", lambda);
  real log_rate = log(lambda == 0 || is_inf(lambda) ? 1 : lambda);
  real lp = n * log_rate - lambda - (keep() ? lgamma(n + 1.0) : 0);
  return lambda == 0 && n != 0 ? negative_infinity() : lp;
}

real poisson_log_tail(int n, real lambda, int side) {
  check_nonnegative("Rate parameter", lambda);
  if (n < 0) return certain_log_tail(0, side);
  return side > 0 && n == 0 ? -lambda : log_gamma_tail(n + 1.0, lambda, side > 0);
}

real poisson_cdf(int n, real lambda) {
  return exp(poisson_log_tail(n, lambda, 1));
}

real poisson_lcdf(int n, real lambda) {
  return poisson_log_tail(n, lambda, 1);
}

real poisson_lccdf(int n, real lambda) {
  return poisson_log_tail(n, lambda, -1);
}

real poisson_log_lpmf(int n, real alpha) {
  check_nonnegative("Random variable", n);
  check_not_nan("Log rate parameter", alpha);
  real lp = n * (is_inf(alpha) ? 0 : alpha) - exp(alpha) - (keep() ? lgamma(n + 1.0) : 0);
  return is_inf(alpha) && n != 0 ? negative_infinity() : lp;
}

real neg_binomial_lpmf(int n, real alpha, real beta) {
  check_nonnegative("Failures variable", n);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Inverse scale parameter", beta);
  return (keep(alpha) ? log_rising(alpha, n) - lgamma(n + 1.0) : 0) - alpha * raw_log1p(inv(beta))
         - n * raw_log1p(beta);
}

real neg_binomial_log_tail(int n, real alpha, real beta, int side) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Inverse scale parameter", beta);
  if (beyond_counts(n, 0)) return certain_log_tail(n >= 0, side);
  return log_beta_tail(alpha, n + 1.0, log(beta), side);
}

real neg_binomial_cdf(int n, real alpha, real beta) {
  return exp(neg_binomial_log_tail(n, alpha, beta, 1));
}

real neg_binomial_lcdf(int n, real alpha, real beta) {
  return neg_binomial_log_tail(n, alpha, beta, 1);
}

real neg_binomial_lccdf(int n, real alpha, real beta) {
  return neg_binomial_log_tail(n, alpha, beta, -1);
}

real neg_binomial_2_lpmf(int n, real mu, real phi) {
  check_nonnegative("Failures variable", n);
  check_positive_finite("Location parameter", mu);
  check_positive_finite("Precision parameter", phi);
  return (keep(phi) ? log_rising(phi, n) - lgamma(n + 1.0) : 0)
         + n * ((keep(mu) ? log(mu) : 0) - log(phi)) - (n + phi) * raw_log1p(mu * inv(phi));
}

real neg_binomial_2_log_tail(int n, real mu, real phi, int side) {
  check_positive_finite("Location parameter", mu);
  check_positive_finite("Precision parameter", phi);
  return neg_binomial_log_tail(n, phi, phi / mu, side);
}

real neg_binomial_2_cdf(int n, real mu, real phi) {
  return exp(neg_binomial_2_log_tail(n, mu, phi, 1));
}

real neg_binomial_2_lcdf(int n, real mu, real phi) {
  return neg_binomial_2_log_tail(n, mu, phi, 1);
}

real neg_binomial_2_lccdf(int n, real mu, real phi) {
  return neg_binomial_2_log_tail(n, mu, phi, -1);
}

real neg_binomial_2_log_lpmf(int n, real eta, real phi) {
  check_nonnegative("Failures variable", n);
  check_finite("Log location parameter", eta);
  check_positive_finite("Precision parameter", phi);
  return (keep(phi) ? log_rising(phi, n) - lgamma(n + 1.0) : 0)
         + n * ((keep(eta) ? eta : 0) - log(phi)) - (n + phi) * log1p_exp(eta - log(phi));
}

void require_beta_neg_binomial(real r, real alpha, real beta) {
  check_positive_finite("Number of successes parameter", r);
  check_positive_finite("Prior success parameter", alpha);
  check_positive_finite("Prior failure parameter", beta);
}

// The log of n! times the probability of n.
real beta_neg_binomial_kernel(real n, real r, real alpha, real beta) {
  return log_rising(alpha, r) - log_rising(alpha + beta, r) + log_rising(r, n)
         + log_rising(beta, n) - log_rising(r + alpha + beta, n);
}

real beta_neg_binomial_lpmf(int n, real r, real alpha, real beta) {
  check_nonnegative("Failures variable", n);
  require_beta_neg_binomial(r, alpha, beta);
  return beta_neg_binomial_kernel(n, r, alpha, beta) - (keep() ? lgamma(n + 1.0) : 0);
}

real beta_neg_binomial_log_tail(int n, real r, real alpha, real beta, int side) {
  require_beta_neg_binomial(r, alpha, beta);
  if (beyond_counts(n, 0)) return certain_log_tail(n >= 0, side);
  real total = r + alpha + beta;
  real below = log_rising(alpha, r) - log_rising(alpha + beta, r)
               + sum_log_series(r, beta, 1, total, 1, 1, n);
  if (side > 0) return below;
  real m = n + 1.0;
  if (below < -1e-3 || fmax(m, alpha) < 6) return log1m_exp(below);
  // Sum a small upper tail directly. Its terms decay with exponent alpha + 1, and those of its
  // Kummer transformation with exponent m + 1.
  int direct = alpha > m;
  return beta_neg_binomial_kernel(m, r, alpha, beta) - lgamma(m + 1) + (direct ? 0 : log(m / alpha))
         + sum_log_series(r + (direct ? m : alpha), beta + (direct ? m : alpha), 1, total + m,
                          1 + (direct ? m : alpha), 1, positive_infinity());
}

real beta_neg_binomial_cdf(int n, real r, real alpha, real beta) {
  return exp(beta_neg_binomial_log_tail(n, r, alpha, beta, 1));
}

real beta_neg_binomial_lcdf(int n, real r, real alpha, real beta) {
  return beta_neg_binomial_log_tail(n, r, alpha, beta, 1);
}

real beta_neg_binomial_lccdf(int n, real r, real alpha, real beta) {
  return beta_neg_binomial_log_tail(n, r, alpha, beta, -1);
}

real yule_simon_lpmf(int n, real alpha) {
  check_positive("Outcome variable", n);
  check_positive_finite("Shape parameter", alpha);
  return log(alpha) + raw_lbeta(n, alpha + 1) - (keep() ? 0 : lgamma(n));
}

real yule_simon_cdf(int n, real alpha) {
  return -expm1(yule_simon_lccdf(n | alpha));
}

real yule_simon_lcdf(int n, real alpha) {
  return closed_log1m_exp(yule_simon_lccdf(n | alpha));
}

real yule_simon_lccdf(int n, real alpha) {
  check_positive_finite("Shape parameter", alpha);
  return beyond_counts(n, 1) ? certain_log_tail(n >= 1, -1) : log(n) + raw_lbeta(n, alpha + 1);
}
