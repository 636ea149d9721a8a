// Distributions on an interval, or on a half-line that a parameter sets. NAME_log_tail is the log
// cdf if side is 1, and the log ccdf if it is -1.

int outside_uniform(real y, real alpha, real beta) {
  check_not_nan("Random variable", y);
  check_finite("Lower bound parameter", alpha);
  check_finite("Upper bound parameter", beta);
  require(beta > alpha, "Upper bound parameter", beta, ", but must be greater than ", alpha);
  return y < alpha || y > beta;
}

real uniform_lpdf(real y, real alpha, real beta) {
  int outside = outside_uniform(y, alpha, beta);
  return outside ? negative_infinity() : (keep(alpha, beta) ? -log(beta - alpha) : 0);
}

// In Stan, these three functions return the same value above the support as below it.
real uniform_cdf(real y, real alpha, real beta) {
  int outside = outside_uniform(y, alpha, beta);
  return outside ? 0 : (y - alpha) / (beta - alpha);
}

real uniform_lcdf(real y, real alpha, real beta) {
  int outside = outside_uniform(y, alpha, beta);
  return outside ? negative_infinity() : log((y - alpha) / (beta - alpha));
}

real uniform_lccdf(real y, real alpha, real beta) {
  int outside = outside_uniform(y, alpha, beta);
  return outside ? 0 : log((beta - y) / (beta - alpha));
}

void require_beta(real y, real alpha, real beta) {
  check_positive_finite("First shape parameter", alpha);
  check_positive_finite("Second shape parameter", beta);
  check_a_probability("Random variable", y);
}

real beta_lpdf(real y, real alpha, real beta) {
  require_beta(y, alpha, beta);
  return (keep(alpha, beta) ? lgamma(alpha + beta) : 0) - (keep(alpha) ? lgamma(alpha) : 0)
         - (keep(beta) ? lgamma(beta) : 0) + (keep(y, alpha) ? (alpha - 1) * log(y) : 0)
         + (keep(y, beta) ? (beta - 1) * raw_log1p(-y) : 0);
}

// Either tail of a beta distribution, at the logit of y.
real log_beta_tail(real alpha, real beta, real logit_y, int side) {
  return log_inc_beta(side > 0 ? alpha : beta, side > 0 ? beta : alpha, side * logit_y);
}

real beta_log_tail(real y, real alpha, real beta, int side) {
  require_beta(y, alpha, beta);
  return log_beta_tail(alpha, beta, closed_logit(y), side);
}

real beta_cdf(real y, real alpha, real beta) {
  return exp(beta_log_tail(y, alpha, beta, 1));
}

real beta_lcdf(real y, real alpha, real beta) {
  return beta_log_tail(y, alpha, beta, 1);
}

real beta_lccdf(real y, real alpha, real beta) {
  return beta_log_tail(y, alpha, beta, -1);
}

void require_beta_proportion(real y, real mu, real kappa) {
  require(mu > 0 && mu < 1, "Location parameter", mu, ", but must be strictly between 0 and 1");
  check_positive_finite("Precision parameter", kappa);
  check_a_probability("Random variable", y);
}

real beta_proportion_lpdf(real y, real mu, real kappa) {
  require_beta_proportion(y, mu, kappa);
  real alpha = mu * kappa;
  real beta = (1 - mu) * kappa;
  return (keep(kappa) ? lgamma(kappa) : 0) - (keep(mu, kappa) ? lgamma(alpha) + lgamma(beta) : 0)
         + (alpha - 1) * log(y) + (beta - 1) * raw_log1p(-y);
}

real beta_proportion_log_tail(real y, real mu, real kappa, int side) {
  require_beta_proportion(y, mu, kappa);
  return log_beta_tail(mu * kappa, (1 - mu) * kappa, closed_logit(y), side);
}

real beta_proportion_lcdf(real y, real mu, real kappa) {
  return beta_proportion_log_tail(y, mu, kappa, 1);
}

real beta_proportion_lccdf(real y, real mu, real kappa) {
  return beta_proportion_log_tail(y, mu, kappa, -1);
}

real pareto_lpdf(real y, real y_min, real alpha) {
  check_not_nan("Random variable", y);
  check_positive_finite("Scale parameter", y_min);
  check_positive_finite("Shape parameter", alpha);
  real lp = (keep(alpha) ? log(alpha) : 0) + (keep(y_min, alpha) ? alpha * log(y_min) : 0)
            - (keep(y, alpha) ? (alpha + 1) * log(y > 0 ? y : 1) : 0);
  return y < y_min ? negative_infinity() : lp;
}

real pareto_cdf(real y, real y_min, real alpha) {
  return -expm1(pareto_lccdf(y | y_min, alpha));
}

real pareto_lcdf(real y, real y_min, real alpha) {
  return closed_log1m_exp(pareto_lccdf(y | y_min, alpha));
}

real pareto_lccdf(real y, real y_min, real alpha) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Scale parameter", y_min);
  check_positive_finite("Shape parameter", alpha);
  return y < y_min ? 0 : -stretch(raw_log1p(standardize(y, y_min, y_min)), alpha);
}

// The log of y standardized to a Pareto variable with minimum 1.
real pareto_type_2_level(real y, real mu, real lambda, real alpha) {
  require(y >= mu, "Random variable", y, ", but must be at least ", mu);
  check_positive_finite("Scale parameter", lambda);
  check_positive_finite("Shape parameter", alpha);
  return raw_log1p(standardize(y, mu, lambda));
}

real pareto_type_2_lpdf(real y, real mu, real lambda, real alpha) {
  return (keep(alpha) ? log(alpha) : 0) - (keep(lambda) ? log(lambda) : 0)
         - (alpha + 1) * pareto_type_2_level(y, mu, lambda, alpha);
}

real pareto_type_2_cdf(real y, real mu, real lambda, real alpha) {
  return -expm1(pareto_type_2_lccdf(y | mu, lambda, alpha));
}

real pareto_type_2_lcdf(real y, real mu, real lambda, real alpha) {
  return closed_log1m_exp(pareto_type_2_lccdf(y | mu, lambda, alpha));
}

real pareto_type_2_lccdf(real y, real mu, real lambda, real alpha) {
  check_nonnegative("Random variable", y);
  return -stretch(pareto_type_2_level(y, mu, lambda, alpha), alpha);
}
