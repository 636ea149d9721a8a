// Distributions on the positive numbers. NAME_log_tail is the log cdf if side is 1, and the log
// ccdf if it is -1.

// y times a factor, with no derivative if y is infinite.
real stretch(real y, real factor) {
  return is_inf(y) ? constant(y) : y * factor;
}

// log((y / scale)^shape) from log(y), with no derivative if y is 0 or infinite.
real log_power_ratio(real log_y, real scale, real shape) {
  return is_inf(log_y) ? constant(log_y) : shape * (log_y - log(scale));
}

void require_lognormal(real y, real mu, real sigma) {
  check_nonnegative("Random variable", y);
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
}

real lognormal_lpdf(real y, real mu, real sigma) {
  require_lognormal(y, mu, sigma);
  real log_y = log(y == 0 ? 1 : y);
  real z = (log_y - mu) * inv(sigma);
  // Stan keeps this constant even when it drops others.
  real front = log_sqrt_two_pi() + (keep(sigma) ? log(sigma) : 0);
  return y == 0 ? negative_infinity() : -0.5 * z * z - front - (keep(y) ? log_y : 0);
}

real lognormal_score(real y, real mu, real sigma) {
  require_lognormal(y, mu, sigma);
  return standardize(closed_log(y), mu, sigma);
}

real lognormal_cdf(real y, real mu, real sigma) {
  return raw_Phi(lognormal_score(y, mu, sigma));
}

real lognormal_lcdf(real y, real mu, real sigma) {
  return log_Phi(lognormal_score(y, mu, sigma));
}

real lognormal_lccdf(real y, real mu, real sigma) {
  return log_Phi(-lognormal_score(y, mu, sigma));
}

real exponential_lpdf(real y, real beta) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Inverse scale parameter", beta);
  return (keep(beta) ? log(beta) : 0) - beta * y;
}

real exponential_cdf(real y, real beta) {
  return -expm1(exponential_lccdf(y | beta));
}

real exponential_lcdf(real y, real beta) {
  return closed_log1m_exp(exponential_lccdf(y | beta));
}

real exponential_lccdf(real y, real beta) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Inverse scale parameter", beta);
  return -stretch(y, beta);
}

real gamma_lpdf(real y, real alpha, real beta) {
  check_positive_finite("Random variable", y);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Inverse scale parameter", beta);
  return (keep(alpha, beta) ? alpha * log(beta) : 0) - (keep(alpha) ? lgamma(alpha) : 0)
         + (keep(y, alpha) ? (alpha - 1) * log(y) : 0) - (keep(y, beta) ? beta * y : 0);
}

real gamma_log_tail(real y, real alpha, real beta, int side) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Inverse scale parameter", beta);
  check_nonnegative("Random variable", y);
  return log_gamma_tail(alpha, stretch(y, beta), side < 0);
}

real gamma_cdf(real y, real alpha, real beta) {
  return exp(gamma_log_tail(y, alpha, beta, 1));
}

real gamma_lcdf(real y, real alpha, real beta) {
  return gamma_log_tail(y, alpha, beta, 1);
}

real gamma_lccdf(real y, real alpha, real beta) {
  return gamma_log_tail(y, alpha, beta, -1);
}

real inv_gamma_lpdf(real y, real alpha, real beta) {
  check_not_nan("Random variable", y);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", beta);
  real x = y > 0 ? y : 1;
  real lp = (keep(alpha, beta) ? alpha * log(beta) : 0) - (keep(alpha) ? lgamma(alpha) : 0)
            - (keep(y, alpha) ? (alpha + 1) * log(x) : 0) - (keep(y, beta) ? beta * inv(x) : 0);
  return y > 0 ? lp : negative_infinity();
}

real inv_gamma_log_tail(real y, real alpha, real beta, int side) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", beta);
  check_nonnegative("Random variable", y);
  return log_gamma_tail(alpha, y == 0 ? positive_infinity() : beta * inv(y), side > 0);
}

real inv_gamma_cdf(real y, real alpha, real beta) {
  return exp(inv_gamma_log_tail(y, alpha, beta, 1));
}

real inv_gamma_lcdf(real y, real alpha, real beta) {
  return inv_gamma_log_tail(y, alpha, beta, 1);
}

real inv_gamma_lccdf(real y, real alpha, real beta) {
  return inv_gamma_log_tail(y, alpha, beta, -1);
}

real chi_square_lpdf(real y, real nu) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Degrees of freedom parameter", nu);
  return (0.5 * nu - 1) * log(y) - (keep(y) ? 0.5 * y : 0)
         - (keep(nu) ? 0.5 * log2() * nu + lgamma(0.5 * nu) : 0);
}

real chi_square_log_tail(real y, real nu, int side) {
  check_positive_finite("Degrees of freedom parameter", nu);
  return gamma_log_tail(y, 0.5 * nu, 0.5, side);
}

real chi_square_cdf(real y, real nu) {
  return exp(chi_square_log_tail(y, nu, 1));
}

real chi_square_lcdf(real y, real nu) {
  return chi_square_log_tail(y, nu, 1);
}

real chi_square_lccdf(real y, real nu) {
  return chi_square_log_tail(y, nu, -1);
}

real inv_chi_square_lpdf(real y, real nu) {
  check_positive_finite("Degrees of freedom parameter", nu);
  check_not_nan("Random variable", y);
  real x = y > 0 ? y : 1;
  real lp = -(0.5 * nu + 1) * log(x) - (keep(y) ? 0.5 * inv(x) : 0)
            - (keep(nu) ? 0.5 * log2() * nu + lgamma(0.5 * nu) : 0);
  return y > 0 ? lp : negative_infinity();
}

real inv_chi_square_log_tail(real y, real nu, int side) {
  check_positive_finite("Degrees of freedom parameter", nu);
  return inv_gamma_log_tail(y, 0.5 * nu, 0.5, side);
}

real inv_chi_square_cdf(real y, real nu) {
  return exp(inv_chi_square_log_tail(y, nu, 1));
}

real inv_chi_square_lcdf(real y, real nu) {
  return inv_chi_square_log_tail(y, nu, 1);
}

real inv_chi_square_lccdf(real y, real nu) {
  return inv_chi_square_log_tail(y, nu, -1);
}

real scaled_inv_chi_square_lpdf(real y, real nu, real s) {
  check_not_nan("Random variable", y);
  check_positive_finite("Degrees of freedom parameter", nu);
  check_positive_finite("Scale parameter", s);
  real x = y > 0 ? y : 1;
  real shape = 0.5 * nu;
  real lp = (keep(nu) ? shape * log(shape) - lgamma(shape) : 0) + (keep(nu, s) ? nu * log(s) : 0)
            - (keep(y, nu) ? (shape + 1) * log(x) : 0) - shape * s * s * inv(x);
  return y > 0 ? lp : negative_infinity();
}

real scaled_inv_chi_square_log_tail(real y, real nu, real s, int side) {
  check_positive_finite("Degrees of freedom parameter", nu);
  check_positive_finite("Scale parameter", s);
  return inv_gamma_log_tail(y, 0.5 * nu, 0.5 * nu * s * s, side);
}

real scaled_inv_chi_square_cdf(real y, real nu, real s) {
  return exp(scaled_inv_chi_square_log_tail(y, nu, s, 1));
}

real scaled_inv_chi_square_lcdf(real y, real nu, real s) {
  return scaled_inv_chi_square_log_tail(y, nu, s, 1);
}

real scaled_inv_chi_square_lccdf(real y, real nu, real s) {
  return scaled_inv_chi_square_log_tail(y, nu, s, -1);
}

real weibull_lpdf(real y, real alpha, real sigma) {
  check_finite("Random variable", y);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  real log_y = closed_log(y);
  // Testing the log saves a load of y per iteration. The hazard is a common subexpression with the
  // ccdf.
  return is_nan(log_y) ? negative_infinity()
         : (keep(alpha) ? log(alpha) : 0) + (keep(y, alpha) ? (alpha - 1) * log_y : 0)
           - (keep(alpha, sigma) ? alpha * log(sigma) : 0)
           - exp(log_power_ratio(log_y, sigma, alpha));
}

real weibull_log_hazard(real y, real alpha, real sigma) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  return log_power_ratio(closed_log(y), sigma, alpha);
}

real weibull_cdf(real y, real alpha, real sigma) {
  return inv_cloglog(weibull_log_hazard(y, alpha, sigma));
}

real weibull_lcdf(real y, real alpha, real sigma) {
  return log_inv_cloglog(weibull_log_hazard(y, alpha, sigma));
}

real weibull_lccdf(real y, real alpha, real sigma) {
  return -exp(weibull_log_hazard(y, alpha, sigma));
}

// log(-log(cdf)).
real frechet_exponent(real y, real alpha, real sigma) {
  check_positive("Random variable", y);
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  return -log_power_ratio(log(y), sigma, alpha);
}

real frechet_lpdf(real y, real alpha, real sigma) {
  return -exp(frechet_exponent(y, alpha, sigma)) + (keep(alpha) ? log(alpha) : 0)
         - (keep(y, alpha) ? (alpha + 1) * log(y) : 0)
         + (keep(alpha, sigma) ? alpha * log(sigma) : 0);
}

real frechet_cdf(real y, real alpha, real sigma) {
  return inv_loglog(frechet_exponent(y, alpha, sigma));
}

real frechet_lcdf(real y, real alpha, real sigma) {
  return -exp(frechet_exponent(y, alpha, sigma));
}

real frechet_lccdf(real y, real alpha, real sigma) {
  return log_inv_cloglog(frechet_exponent(y, alpha, sigma));
}

real loglogistic_lpdf(real y, real alpha, real beta) {
  check_positive_finite("Random variable", y);
  check_positive_finite("Scale parameter", alpha);
  check_positive_finite("Shape parameter", beta);
  return (beta - 1) * log(y) - 2 * log1p_exp(beta * (log(y) - log(alpha)))
         + (keep(alpha, beta) ? log(beta) - beta * log(alpha) : 0);
}

real loglogistic_cdf(real y, real alpha, real beta) {
  check_nonnegative("Random variable", y);
  check_positive_finite("Scale parameter", alpha);
  check_positive_finite("Shape parameter", beta);
  return inv_logit(log_power_ratio(closed_log(y), alpha, beta));
}

real rayleigh_lpdf(real y, real sigma) {
  check_positive("Scale parameter", sigma);
  check_positive("Random variable", y);
  return -0.5 * square(y * inv(sigma)) - (keep(sigma) ? 2 * log(sigma) : 0)
         + (keep(y) ? log(y) : 0);
}

real rayleigh_log_hazard(real y, real sigma) {
  check_nonnegative("Random variable", y);
  check_positive("Scale parameter", sigma);
  return log_power_ratio(closed_log(y), sigma, 2) - log2();
}

real rayleigh_cdf(real y, real sigma) {
  return inv_cloglog(rayleigh_log_hazard(y, sigma));
}

real rayleigh_lcdf(real y, real sigma) {
  return log_inv_cloglog(rayleigh_log_hazard(y, sigma));
}

real rayleigh_lccdf(real y, real sigma) {
  return -exp(rayleigh_log_hazard(y, sigma));
}
