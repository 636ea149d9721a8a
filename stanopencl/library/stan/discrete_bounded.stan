// Distributions on a finite range of integers. NAME_log_tail is the log cdf if side is 1, and the
// log ccdf if it is -1.

// The log tail outside the support, where the cdf is exactly 0 or 1.
real certain_log_tail(int cdf_is_one, int side) {
  return cdf_is_one == (side > 0) ? 0 : negative_infinity();
}

real bernoulli_lpmf(int n, real theta) {
  check_0_or_1("n", n);
  check_a_probability("Probability parameter", theta);
  return n == 1 ? log(theta) : raw_log1p(-theta);
}

real bernoulli_cdf(int n, real theta) {
  check_a_probability("Probability parameter", theta);
  return n == 0 ? 1 - theta : n > 0;
}

real bernoulli_lcdf(int n, real theta) {
  check_a_probability("Probability parameter", theta);
  return n == 0 ? raw_log1p(-theta) : certain_log_tail(n > 0, 1);
}

real bernoulli_lccdf(int n, real theta) {
  check_a_probability("Probability parameter", theta);
  return n == 0 ? log(theta) : certain_log_tail(n > 0, -1);
}

real bernoulli_logit_lpmf(int n, real theta) {
  check_0_or_1("n", n);
  check_not_nan("Logit transformed probability parameter", theta);
  return log_inv_logit(n == 1 ? theta : -theta);
}

void require_successes(int n, int N) {
  require(n >= 0 && n <= N, "Successes variable", n, ", but must be between 0 and ", N);
}

real binomial_lpmf(int n, int N, real theta) {
  require_successes(n, N);
  check_a_probability("Probability parameter", theta);
  return (keep() ? raw_lchoose(N, n) : 0) + (n == 0 ? 0 : n * log(theta))
         + (n == N ? 0 : (N - n) * raw_log1p(-theta));
}

real binomial_log_tail(int n, int N, real theta, int side) {
  check_nonnegative("Population size parameter", N);
  check_a_probability("Probability parameter", theta);
  if (n < 0 || n >= N) return certain_log_tail(n >= 0, side);
  // A tail of one term has a derivative even where theta is 0 or 1.
  if (side > 0 && n == 0) return N * raw_log1p(-theta);
  if (side < 0 && n == N - 1) return N * log(theta);
  return log_beta_tail(n + 1.0, N - n, closed_logit(theta), -side);
}

real binomial_cdf(int n, int N, real theta) {
  return exp(binomial_log_tail(n, N, theta, 1));
}

real binomial_lcdf(int n, int N, real theta) {
  return binomial_log_tail(n, N, theta, 1);
}

real binomial_lccdf(int n, int N, real theta) {
  return binomial_log_tail(n, N, theta, -1);
}

real binomial_logit_lpmf(int n, int N, real alpha) {
  require_successes(n, N);
  check_finite("Probability parameter", alpha);
  return (keep() ? raw_lchoose(N, n) : 0) + (alpha > 0 ? n - N : n) * alpha
         - N * raw_log1p(decay(alpha));
}

void require_beta_binomial(int N, real alpha, real beta) {
  check_nonnegative("Population size parameter", N);
  check_positive_finite("First prior sample size parameter", alpha);
  check_positive_finite("Second prior sample size parameter", beta);
}

real beta_binomial_lpmf(int n, int N, real alpha, real beta) {
  require_beta_binomial(N, alpha, beta);
  int k = min(max(n, 0), N);
  real lp = (keep() ? raw_lchoose(N, k) : 0) + log_rising(alpha, k) + log_rising(beta, N - k)
            - log_rising(alpha + beta, N);
  return k == n ? lp : negative_infinity();
}

// Sums the tail that excludes the mean. The upper tail is the lower tail of the failures.
real beta_binomial_log_tail(int n, int N, real alpha, real beta, int side) {
  require_beta_binomial(N, alpha, beta);
  if (n < 0 || n >= N) return certain_log_tail(n >= 0, side);
  int is_lower = (n + 0.5) * (alpha + beta) <= N * alpha;
  real a = is_lower ? alpha : beta;
  real b = is_lower ? beta : alpha;
  real summed = log_rising(b, N) - log_rising(a + b, N)
                + sum_log_series(-N, a, 1, 1 - N - b, 1, 1, is_lower ? n : N - n - 1);
  return is_lower == (side > 0) ? summed : log1m_exp(fmin(summed, 0));
}

real beta_binomial_cdf(int n, int N, real alpha, real beta) {
  return exp(beta_binomial_log_tail(n, N, alpha, beta, 1));
}

real beta_binomial_lcdf(int n, int N, real alpha, real beta) {
  return beta_binomial_log_tail(n, N, alpha, beta, 1);
}

real beta_binomial_lccdf(int n, int N, real alpha, real beta) {
  return beta_binomial_log_tail(n, N, alpha, beta, -1);
}

real hypergeometric_lpmf(int n, int N, int a, int b) {
  require_successes(n, a);
  require(N >= n, "Draws parameter", N, ", but must be at least ", n);
  require(N - n <= b, "Draws parameter", N, ", but must be at most ", n + b);
  return raw_lchoose(a, n) + raw_lchoose(b, N - n) - raw_lchoose(1.0 * a + b, N);
}

real discrete_range_width(int low, int high) {
  require(high >= low, "Upper bound parameter", high, ", but must be at least ", low);
  return 1.0 * high - low + 1;
}

real discrete_range_lpmf(int y, int low, int high) {
  real width = discrete_range_width(low, high);
  return y < low || y > high ? negative_infinity() : -log(width);
}

real discrete_range_cdf(int y, int low, int high) {
  return fmin(fmax((1.0 * y - low + 1) / discrete_range_width(low, high), 0), 1);
}

real discrete_range_lcdf(int y, int low, int high) {
  return log(discrete_range_cdf(y | low, high));
}

real discrete_range_lccdf(int y, int low, int high) {
  return log(fmin(fmax((1.0 * high - y) / discrete_range_width(low, high), 0), 1));
}
