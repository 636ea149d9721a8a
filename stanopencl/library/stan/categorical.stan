// Distributions over categories, category counts and category probabilities.

real categorical_lpmf(int y, vector theta) {
  require_category("Random variable", y, size(theta));
  require_simplex("Probabilities parameter", theta);
  return log(theta[y]);
}

real categorical_lpmf(array[] int y, vector theta) {
  require_category("Random variable", y, size(theta));
  require_simplex("Probabilities parameter", theta);
  vector[size(theta)] log_theta = log(theta);
  return sum(log_theta[y]);
}

real categorical_logit_lpmf(int y, vector beta) {
  require_category("Random variable", y, size(beta));
  check_finite("Log odds parameter", beta);
  return log_softmax_at(beta, y);
}

// Selecting the element by comparison instead of by index lets a short x stay in registers.
real log_softmax_at(vector x, int y) {
  real shift = exponent_shift(x);
  real chosen = 0;
  real total = 0;
  for (k in 1:size(x)) {
    chosen += k == y ? x[k] - shift : 0;
    total += exp(x[k] - shift);
  }
  return chosen - log(total);
}

real categorical_logit_lpmf(array[] int y, vector beta) {
  require_category("Random variable", y, size(beta));
  check_finite("Log odds parameter", beta);
  real shift = exponent_shift(beta);
  real log_total = size(y) == 0 ? 0 : log(sum(exp(beta - shift)));
  return sum(beta[y] - shift) - size(y) * log_total;
}

void require_counts(array[] int y, int K) {
  require_equal_sizes("Size of the random variable", size(y), "number of categories", K);
  check_nonnegative("Random variable", y);
}

real log_multinomial_coefficient(array[] int y) {
  real trials = 0;
  real total = 0;
  for (k in 1:size(y)) {
    trials += y[k];
    total -= lgamma(y[k] + 1.0);
  }
  return total + lgamma(trials + 1);
}

real multinomial_lpmf(array[] int y, vector theta) {
  require_counts(y, size(theta));
  require_simplex("Probabilities parameter", theta);
  real lp = keep() ? log_multinomial_coefficient(y) : 0;
  for (k in 1:size(y)) {
    lp += y[k] == 0 ? 0 : y[k] * log(theta[k]);
  }
  return lp;
}

real multinomial_logit_lpmf(array[] int y, vector beta) {
  require_counts(y, size(beta));
  check_finite("Log odds parameter", beta);
  real shift = exponent_shift(beta);
  real log_total = log(sum(exp(beta - shift)));
  real lp = keep() ? log_multinomial_coefficient(y) : 0;
  for (k in 1:size(y)) {
    lp += y[k] * (beta[k] - shift - log_total);
  }
  return lp;
}

// Log beta functions avoid the cancellation in differences of lgamma when alpha is large.
real dirichlet_multinomial_lpmf(array[] int y, vector alpha) {
  require_counts(y, size(alpha));
  check_positive_finite("Prior size parameter", alpha);
  int trials = sum(y);
  real lp = trials == 0 ? 0 : lbeta(sum(alpha), trials) + (keep() ? log(trials) : 0);
  for (k in 1:size(y)) {
    lp -= y[k] == 0 ? 0 : lbeta(alpha[k], y[k]) + (keep() ? log(y[k]) : 0);
  }
  return lp;
}

real dirichlet_lpdf(vector theta, vector alpha) {
  require_equal_sizes("Size of the random variable", size(theta), "number of prior sizes",
                      size(alpha));
  check_positive("Prior size parameter", alpha);
  require_simplex("Random variable", theta);
  real lp = keep(alpha) ? lgamma(sum(alpha)) - sum(lgamma(alpha)) : 0;
  return lp + dot_product(alpha - 1, log(theta));
}
