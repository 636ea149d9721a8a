// Random number generators for continuous distributions. `raw_uniform()` is in (0, 1).

real std_normal_rng() {
  real radius = sqrt(2 * unit_exponential_rng());
  return radius * cos(2 * pi() * raw_uniform());
}

real unit_exponential_rng() {
  return -log(raw_uniform());
}

real unit_logistic_rng() {
  return logit(raw_uniform());
}

// Marsaglia and Tsang's method, on the log scale because a small shape gives values that underflow.
real log_gamma_rng(real alpha) {
  real d = alpha + (alpha < 1) - 1.0 / 3;
  real cube = 0;
  int found = 0;
  while (!found) {
    real z = std_normal_rng();
    real root = 1 + z / sqrt(9 * d);
    cube = root * root * root;
    found = cube > 0 && !(log(raw_uniform()) > 0.5 * z * z + d * (1 - cube + log(cube)));
    found = found || is_nan(cube);
  }
  return log(d * cube) - (alpha < 1 ? unit_exponential_rng() / alpha : 0);
}

real unit_gamma_rng(real alpha) {
  return exp(log_gamma_rng(alpha));
}

real beta_logit_rng(real alpha, real beta) {
  return log_gamma_rng(alpha) - log_gamma_rng(beta);
}

real normal_rng(real mu, real sigma) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  return mu + sigma * std_normal_rng();
}

real lognormal_rng(real mu, real sigma) {
  return exp(normal_rng(mu, sigma));
}

real exp_mod_normal_rng(real mu, real sigma, real lambda) {
  return normal_rng(mu, sigma) + exponential_rng(lambda);
}

real skew_normal_rng(real mu, real sigma, real alpha) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  check_finite("Shape parameter", alpha);
  return mu + sigma * (alpha * abs(std_normal_rng()) + std_normal_rng()) / hypot(1, alpha);
}

real student_t_rng(real nu, real mu, real sigma) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  return mu + sigma * std_normal_rng() * sqrt(nu / chi_square_rng(nu));
}

real cauchy_rng(real mu, real sigma) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  return mu + sigma * tan(pi() * (raw_uniform() - 0.5));
}

real double_exponential_rng(real mu, real sigma) {
  return skew_double_exponential_rng(mu, sigma, 0.5);
}

real skew_double_exponential_rng(real mu, real sigma, real tau) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  check_a_probability("Skewness parameter", tau);
  return mu + 0.5 * sigma * (unit_exponential_rng() / tau - unit_exponential_rng() / (1 - tau));
}

real logistic_rng(real mu, real sigma) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  return mu + sigma * unit_logistic_rng();
}

real loglogistic_rng(real alpha, real beta) {
  check_positive_finite("Scale parameter", alpha);
  check_positive_finite("Shape parameter", beta);
  return alpha * exp(unit_logistic_rng() / beta);
}

real gumbel_rng(real mu, real sigma) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  return mu - sigma * log(unit_exponential_rng());
}

real chi_square_rng(real nu) {
  check_positive_finite("Degrees of freedom parameter", nu);
  return 2 * unit_gamma_rng(0.5 * nu);
}

real inv_chi_square_rng(real nu) {
  return 1 / chi_square_rng(nu);
}

real scaled_inv_chi_square_rng(real nu, real sigma) {
  check_positive_finite("Scale parameter", sigma);
  return nu * sigma * sigma / chi_square_rng(nu);
}

real exponential_rng(real beta) {
  check_positive_finite("Inverse scale parameter", beta);
  return unit_exponential_rng() / beta;
}

real gamma_rng(real alpha, real beta) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Inverse scale parameter", beta);
  return unit_gamma_rng(alpha) / beta;
}

real inv_gamma_rng(real alpha, real sigma) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  return sigma / unit_gamma_rng(alpha);
}

real weibull_rng(real alpha, real sigma) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  return sigma * pow(unit_exponential_rng(), 1 / alpha);
}

real frechet_rng(real alpha, real sigma) {
  check_positive_finite("Shape parameter", alpha);
  check_positive_finite("Scale parameter", sigma);
  return sigma * pow(unit_exponential_rng(), -1 / alpha);
}

real rayleigh_rng(real sigma) {
  check_positive_finite("Scale parameter", sigma);
  return sigma * sqrt(2 * unit_exponential_rng());
}

real pareto_rng(real least, real alpha) {
  check_positive_finite("Scale parameter", least);
  check_positive_finite("Shape parameter", alpha);
  return least * exp(unit_exponential_rng() / alpha);
}

real pareto_type_2_rng(real mu, real sigma, real alpha) {
  check_finite("Location parameter", mu);
  check_positive_finite("Scale parameter", sigma);
  check_positive_finite("Shape parameter", alpha);
  return mu + sigma * expm1(unit_exponential_rng() / alpha);
}

real beta_rng(real alpha, real beta) {
  check_positive_finite("First shape parameter", alpha);
  check_positive_finite("Second shape parameter", beta);
  return inv_logit(beta_logit_rng(alpha, beta));
}

real beta_proportion_rng(real mu, real kappa) {
  require(mu > 0 && mu < 1, "Location parameter", mu, ", but must be between 0 and 1");
  check_positive_finite("Precision parameter", kappa);
  return inv_logit(beta_logit_rng(mu * kappa, (1 - mu) * kappa));
}

real uniform_rng(real low, real high) {
  check_finite("Lower bound parameter", low);
  check_finite("Upper bound parameter", high);
  require(high > low, "Upper bound parameter", high, ", but must be above ", low);
  real weight = raw_uniform();
  return low * (1 - weight) + high * weight;
}

// Best and Fisher's method, except at extreme concentrations, where it is inaccurate.
real von_mises_rng(real mu, real kappa) {
  check_finite("Location parameter", mu);
  check_finite("Scale parameter", kappa);
  check_nonnegative("Scale parameter", kappa);
  real angle = kappa > 1e7 ? std_normal_rng() / sqrt(kappa) : pi() * raw_uniform();
  real tau = 1 + hypot(1, 2 * kappa);
  real rho = 2 * kappa / (tau + sqrt(2 * tau));
  real r = (1 + rho * rho) / (2 * rho);
  int found = !(kappa > 1e-8 && kappa <= 1e7);
  while (!found) {
    real z = cos(pi() * raw_uniform());
    real f = (1 + r * z) / (r + z);
    real c = kappa * (r - f);
    angle = acos(fmax(fmin(f, 1), -1));
    found = log(c / raw_uniform()) + 1 >= c;
  }
  return mu - 2 * pi() * floor(mu / (2 * pi())) + (raw_uniform() < 0.5 ? angle : -angle);
}
