// Distributions on the whole real line, and von Mises.

// (y - mu) / sigma. An infinite y has no derivative, so that an infinite bound of a cdf gives 0.
real standardize(real y, real mu, real sigma) {
  return is_inf(y) ? constant(y) : (y - mu) * inv(sigma);
}

// The common argument checks. Normal, skew normal and Gumbel allow an infinite scale.
void require_location_scale(real y, real mu, real sigma, int finite_scale) {
  check_not_nan("Random variable", y);
  check_finite("Location parameter", mu);
  if (finite_scale) {
    check_positive_finite("Scale parameter", sigma);
  } else {
    check_positive("Scale parameter", sigma);
  }
}

real score(real y, real mu, real sigma, int finite_scale) {
  require_location_scale(y, mu, sigma, finite_scale);
  return standardize(y, mu, sigma);
}

real normal_lpdf(real y, real mu, real sigma) {
  check_not_nan("Random variable", y);
  check_finite("Location parameter", mu);
  check_positive("Scale parameter", sigma);
  real z = (y - mu) * inv(sigma);
  return -0.5 * z * z - ((keep(sigma) ? log(sigma) : 0) + (keep() ? log_sqrt_two_pi() : 0));
}

real normal_cdf(real y, real mu, real sigma) {
  return raw_Phi(score(y, mu, sigma, 0));
}

real normal_lcdf(real y, real mu, real sigma) {
  return log_Phi(score(y, mu, sigma, 0));
}

real normal_lccdf(real y, real mu, real sigma) {
  return log_Phi(-score(y, mu, sigma, 0));
}

real std_normal_lpdf(real y) {
  check_not_nan("Random variable", y);
  return -0.5 * y * y - (keep() ? log_sqrt_two_pi() : 0);
}

real std_normal_cdf(real y) {
  check_not_nan("Random variable", y);
  return raw_Phi(y);
}

real std_normal_lcdf(real y) {
  check_not_nan("Random variable", y);
  return log_Phi(y);
}

real std_normal_lccdf(real y) {
  check_not_nan("Random variable", y);
  return log_Phi(-y);
}

real skew_normal_lpdf(real y, real mu, real sigma, real alpha) {
  require_location_scale(y, mu, sigma, 0);
  check_finite("Shape parameter", alpha);
  real z = (y - mu) * inv(sigma);
  real front = log2() - (keep() ? log_sqrt_two_pi() : 0) - (keep(sigma) ? log(sigma) : 0);
  return front + log_Phi(alpha * z) - (keep(y, mu, sigma) ? 0.5 * z * z : 0);
}

// Every NAME_log_tail is the log cdf if side is 1, and the log ccdf if it is -1.
real skew_normal_log_tail(real y, real mu, real sigma, real alpha, int side) {
  real z = side * score(y, mu, sigma, 0);
  check_finite("Shape parameter", alpha);
  if (is_inf(z)) return z > 0 ? 0 : negative_infinity();
  return log_skew_Phi(z, side * alpha);
}

real skew_normal_cdf(real y, real mu, real sigma, real alpha) {
  return exp(skew_normal_log_tail(y, mu, sigma, alpha, 1));
}

real skew_normal_lcdf(real y, real mu, real sigma, real alpha) {
  return skew_normal_log_tail(y, mu, sigma, alpha, 1);
}

real skew_normal_lccdf(real y, real mu, real sigma, real alpha) {
  return skew_normal_log_tail(y, mu, sigma, alpha, -1);
}

// log(density / lambda) at the standardized value z, with v = lambda * sigma.
real exp_mod_normal_kernel(real z, real v) {
  return z - v < -30 ? log_mills(z - v) - 0.5 * z * z : log_Phi(z - v) + v * (0.5 * v - z);
}

real exp_mod_normal_lpdf(real y, real mu, real sigma, real lambda) {
  real z = score(y, mu, sigma, 1);
  check_positive_finite("Inv_scale parameter", lambda);
  real front = (keep(lambda) ? log(lambda) : 0) + (keep() ? 0 : log2());
  return front + exp_mod_normal_kernel(z, lambda * sigma);
}

real exp_mod_normal_log_tail(real y, real mu, real sigma, real lambda, int side) {
  real z = score(y, mu, sigma, 1);
  check_positive_finite("Inv_scale parameter", lambda);
  if (is_inf(z)) return side * z > 0 ? 0 : negative_infinity();
  real shifted = exp_mod_normal_kernel(z, lambda * sigma);
  return side > 0 ? log_diff_exp(log_Phi(z), shifted) : log_sum_exp(log_Phi(-z), shifted);
}

real exp_mod_normal_cdf(real y, real mu, real sigma, real lambda) {
  return exp(exp_mod_normal_log_tail(y, mu, sigma, lambda, 1));
}

real exp_mod_normal_lcdf(real y, real mu, real sigma, real lambda) {
  return exp_mod_normal_log_tail(y, mu, sigma, lambda, 1);
}

real exp_mod_normal_lccdf(real y, real mu, real sigma, real lambda) {
  return exp_mod_normal_log_tail(y, mu, sigma, lambda, -1);
}

real student_t_lpdf(real y, real nu, real mu, real sigma) {
  check_not_nan("Random variable", y);
  check_positive_finite("Degrees of freedom parameter", nu);
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  real z = (y - mu) * inv(sigma);
  real front = (keep(nu) ? log_rising(0.5 * nu, 0.5) - 0.5 * log(nu) : 0)
               - (keep(sigma) ? log(sigma) : 0) - (keep() ? 0.5 * log_pi() : 0);
  return front - (0.5 * nu + 0.5) * raw_log1p(z * z * inv(nu));
}

real student_t_log_tail(real y, real nu, real mu, real sigma, int side) {
  check_positive_finite("Degrees of freedom parameter", nu);
  real z = side * score(y, mu, sigma, 1);
  // The logit is singular at the center, where the cdf is linear to within rounding error.
  if (fabs(z) < 1e-9) {
    return log(0.5 + z * exp(log_rising(0.5 * nu, 0.5)) * inv_sqrt(pi() * nu));
  }
  real tail = log_inc_beta(0.5 * nu, 0.5, log(nu) - 2 * log(fabs(z))) - log2();
  return z < 0 ? tail : log1m_exp(tail);
}

real student_t_cdf(real y, real nu, real mu, real sigma) {
  return exp(student_t_log_tail(y, nu, mu, sigma, 1));
}

real student_t_lcdf(real y, real nu, real mu, real sigma) {
  return student_t_log_tail(y, nu, mu, sigma, 1);
}

real student_t_lccdf(real y, real nu, real mu, real sigma) {
  return student_t_log_tail(y, nu, mu, sigma, -1);
}

// Here and in both double exponentials, Stan skips the checks when it drops the whole density.
real cauchy_lpdf(real y, real mu, real sigma) {
  if (keep(y, mu, sigma)) require_location_scale(y, mu, sigma, 1);
  real z = (y - mu) * inv(sigma);
  return -raw_log1p(z * z) - ((keep(sigma) ? log(sigma) : 0) + (keep() ? log_pi() : 0));
}

real standard_cauchy_log_cdf(real z) {
  real tail = atan2(1, z > 0 ? z : -z) / pi();
  return z > 0 ? raw_log1p(-tail) : log(tail);
}

real cauchy_cdf(real y, real mu, real sigma) {
  return atan2(1, -score(y, mu, sigma, 1)) / pi();
}

real cauchy_lcdf(real y, real mu, real sigma) {
  return standard_cauchy_log_cdf(score(y, mu, sigma, 1));
}

real cauchy_lccdf(real y, real mu, real sigma) {
  return standard_cauchy_log_cdf(-score(y, mu, sigma, 1));
}

real double_exponential_lpdf(real y, real mu, real sigma) {
  if (keep(y, mu, sigma)) {
    check_finite("Random variable", y);
    check_finite("Location parameter", mu);
    check_positive_finite("Scale parameter", sigma);
  }
  return -fabs(y - mu) * inv(sigma) - ((keep(sigma) ? log(sigma) : 0) + (keep() ? log2() : 0));
}

real double_exponential_cdf(real y, real mu, real sigma) {
  return exp(skew_double_exponential_log_tail(y, mu, sigma, 0.5, 1));
}

real double_exponential_lcdf(real y, real mu, real sigma) {
  return skew_double_exponential_log_tail(y, mu, sigma, 0.5, 1);
}

real double_exponential_lccdf(real y, real mu, real sigma) {
  return skew_double_exponential_log_tail(y, mu, sigma, 0.5, -1);
}

real skew_double_exponential_lpdf(real y, real mu, real sigma, real tau) {
  if (keep(y, mu, sigma, tau)) {
    require_location_scale(y, mu, sigma, 1);
    check_a_probability("Skewness parameter", tau);
  }
  real front = (keep() ? log2() : 0) - (keep(sigma) ? log(sigma) : 0)
               + (keep(tau) ? log(tau) + raw_log1p(-tau) : 0);
  return front - 2 * (y < mu ? 1 - tau : tau) * fabs(y - mu) * inv(sigma);
}

real skew_double_exponential_log_tail(real y, real mu, real sigma, real tau, int side) {
  real z = score(y, mu, sigma, 1);
  check_a_probability("Skewness parameter", tau);
  if (is_inf(z)) return side * z > 0 ? 0 : negative_infinity();
  real outer = z > 0 ? raw_log1p(-tau) - 2 * tau * z : log(tau) + 2 * (1 - tau) * z;
  return (z > 0) == (side > 0) ? log1m_exp(outer) : outer;
}

real skew_double_exponential_cdf(real y, real mu, real sigma, real tau) {
  return exp(skew_double_exponential_log_tail(y, mu, sigma, tau, 1));
}

real skew_double_exponential_lcdf(real y, real mu, real sigma, real tau) {
  return skew_double_exponential_log_tail(y, mu, sigma, tau, 1);
}

real skew_double_exponential_lccdf(real y, real mu, real sigma, real tau) {
  return skew_double_exponential_log_tail(y, mu, sigma, tau, -1);
}

real logistic_lpdf(real y, real mu, real sigma) {
  check_finite("Random variable", y);
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  real z = (y - mu) * inv(sigma);
  return log_inv_logit(z) + log1m_inv_logit(z) - (keep(sigma) ? log(sigma) : 0);
}

real logistic_cdf(real y, real mu, real sigma) {
  return inv_logit(score(y, mu, sigma, 1));
}

real logistic_lcdf(real y, real mu, real sigma) {
  return log_inv_logit(score(y, mu, sigma, 1));
}

real logistic_lccdf(real y, real mu, real sigma) {
  return log1m_inv_logit(score(y, mu, sigma, 1));
}

real gumbel_lpdf(real y, real mu, real beta) {
  require_location_scale(y, mu, beta, 0);
  real z = (y - mu) * inv(beta);
  return -z - exp(-z) - (keep(beta) ? log(beta) : 0);
}

real gumbel_cdf(real y, real mu, real beta) {
  return inv_loglog(-score(y, mu, beta, 0));
}

real gumbel_lcdf(real y, real mu, real beta) {
  return -exp(-score(y, mu, beta, 0));
}

real gumbel_lccdf(real y, real mu, real beta) {
  return log_inv_cloglog(-score(y, mu, beta, 0));
}

real von_mises_lpdf(real y, real mu, real kappa) {
  check_finite("Random variable", y);
  check_finite("Location parameter", mu);
  check_nonnegative("Scale parameter", kappa);
  check_finite("Scale parameter", kappa);
  return kappa * cos(y - mu)
         - ((keep() ? 2 * log_sqrt_two_pi() : 0) + (keep(kappa) ? log_bessel_i(0, kappa) : 0));
}

// The cdf is integrated from -pi regardless of mu.
real von_mises_log_tail(real y, real mu, real kappa, int side) {
  require(fabs(y) <= pi(), "Random variable", y, ", but must be between -pi and pi");
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", kappa);
  if (fabs(y) == pi()) return side * y > 0 ? 0 : negative_infinity();
  return log_von_mises_arc(-pi() - side * mu, side * (y - mu), kappa)
         - (log2() + log_von_mises_arc(0, pi(), kappa));
}

real von_mises_cdf(real y, real mu, real kappa) {
  return exp(von_mises_log_tail(y, mu, kappa, 1));
}

real von_mises_lcdf(real y, real mu, real kappa) {
  return von_mises_log_tail(y, mu, kappa, 1);
}

real von_mises_lccdf(real y, real mu, real kappa) {
  return von_mises_log_tail(y, mu, kappa, -1);
}

real student_t_qf(real p, real nu, real mu, real sigma) {
  check_positive("Degrees of freedom parameter", nu);
  check_positive("Scale parameter", sigma);
  check_a_probability("Probability parameter", p);
  if (p == 0 || p == 1) {
    return p == 0 ? negative_infinity() : positive_infinity();
  }
  if (p == 0.5) {
    return mu + sigma * (p - 0.5) * sqrt(nu) * exp(lbeta(0.5 * nu, 0.5));
  }
  // The odds of the beta variate are nu / t^2.
  real logit_variate = logit_inv_inc_beta(0.5 * nu, 0.5, p < 0.5 ? 2 * p : 2 * (1 - p));
  return mu + (p < 0.5 ? -sigma : sigma) * sqrt(nu) * exp(-0.5 * logit_variate);
}
