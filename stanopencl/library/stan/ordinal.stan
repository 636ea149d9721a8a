// Ordinal distributions: a latent variable with location lambda, and the cut points c.

void require_cut_points(vector c) {
  require_ordered("Cut-points", c);
  check_finite("Cut-points", c);
}

// The cut point above category k, which is infinite beyond either end.
real cut_point(vector c, int k) {
  return k < 1 ? negative_infinity() : k > size(c) ? positive_infinity() : c[k];
}

// The probability that a logistic variable centered at lambda lies between two cut points is
// (1 - exp(low - high)) / ((1 + exp(lambda - high)) (1 + exp(low - lambda))), with no cancellation.
// This is the log of the numerator, which does not depend on lambda.
real log_interval_width(vector c, int y) {
  return 1 < y && y <= size(c) ? log1m_exp(c[y - 1] - c[y]) : 0;
}

// The log of the denominator of that probability, with one logarithm for both factors.
real log_interval_tails(real lambda, real low, real high) {
  real above = lambda - high;
  real below = low - lambda;
  real a = exp(above > 0 ? -above : above);
  real b = exp(below > 0 ? -below : below);
  return (above > 0 ? above : below > 0 ? below : 0) + log1p(a + b + a * b);
}

real ordered_logistic_lpmf(int y, real lambda, vector c) {
  check_finite("Location parameter", lambda);
  require_category("Random variable", y, size(c) + 1);
  require_cut_points(c);
  return log_interval_width(c, y)
         - log_interval_tails(lambda, cut_point(c, y - 1), cut_point(c, y));
}

real ordered_logistic_lpmf(array[] int y, vector lambda, vector c) {
  int K = size(c) + 1;
  require_ordinal_sizes(size(y), size(lambda), 0);
  require_category("Random variable", y, K);
  if (size(y) > 0) {
    require_cut_points(c);
  }
  vector[K] low;
  vector[K] high;
  vector[K] log_width;
  for (k in 1:K) {
    low[k] = cut_point(c, k - 1);
    high[k] = cut_point(c, k);
    log_width[k] = size(y) > 0 ? log_interval_width(c, k) : 0;
  }
  real lp = 0;
  for (n in 1:size(y)) {
    real location = lambda[n];
    require(is_finite(location), "Location parameter[", n, "] is ", location,
            ", but must be finite");
    lp += log_width[y[n]] - log_interval_tails(location, low[y[n]], high[y[n]]);
  }
  return lp;
}

// `cuts` is the size of an array of cut-point vectors, or 0 if there is none.
void require_ordinal_sizes(int outcomes, int locations, int cuts) {
  require_equal_sizes("Size of the random variable", outcomes, "number of locations", locations);
  if (cuts > 0) {
    require_equal_sizes("Number of locations", locations, "number of cut-point vectors", cuts);
  }
}

real ordered_logistic_lpmf(array[] int y, vector lambda, array[] vector c) {
  require_ordinal_sizes(size(y), size(lambda), size(c));
  check_finite("Location parameter", lambda);
  real lp = 0;
  if (size(c) > 0) {
    require_category("Random variable", y, size(c[1]) + 1);
    for (n in 1:size(y)) {
      lp += ordered_logistic_lupmf(y[n] | lambda[n], c[n]);
    }
  }
  return lp;
}

// An interval above the mean is reflected below it, where the log cdf is accurate.
real log_normal_interval(real lambda, vector c, int y) {
  real low = cut_point(c, y - 1) - lambda;
  real high = cut_point(c, y) - lambda;
  int mirror = low + high > 0;
  real lp = std_normal_lcdf(mirror ? -low : high);
  if (1 < y && y <= size(c)) {
    lp += log1m_exp(std_normal_lcdf(mirror ? -high : low) - lp);
  }
  return lp;
}

real ordered_probit_lpmf(int y, real lambda, vector c) {
  require_elements("Cut-points", size(c));
  require_category("Random variable", y, size(c) + 1);
  require_cut_points(c);
  check_finite("Location parameter", lambda);
  return log_normal_interval(lambda, c, y);
}

real ordered_probit_lpmf(array[] int y, vector lambda, vector c) {
  require_elements("Cut-points", size(c));
  require_ordinal_sizes(size(y), size(lambda), 0);
  require_category("Random variable", y, size(c) + 1);
  require_cut_points(c);
  check_finite("Location parameter", lambda);
  real lp = 0;
  for (n in 1:size(y)) {
    lp += log_normal_interval(lambda[n], c, y[n]);
  }
  return lp;
}

real ordered_probit_lpmf(array[] int y, vector lambda, array[] vector c) {
  require_elements("Cut-points", size(c));
  require_ordinal_sizes(size(y), size(lambda), size(c));
  require_category("Random variable", y, size(c[1]) + 1);
  check_finite("Location parameter", lambda);
  real lp = 0;
  for (n in 1:size(y)) {
    lp += ordered_probit_lupmf(y[n] | lambda[n], c[n]);
  }
  return lp;
}

// Stan counts the terms by the locations, so with one location only the first outcome has a term.
real ordered_probit_lpmf(array[] int y, real lambda, vector c) {
  require_category("Random variable", y, size(c) + 1);
  return size(y) == 0 ? 0 : ordered_probit_lupmf(y[1] | lambda, c);
}

real ordered_probit_lpmf(array[] int y, real lambda, array[] vector c) {
  require_elements("Cut-points", size(c));
  require_ordinal_sizes(1, 1, size(c));
  return ordered_probit_lupmf(y | lambda, c[1]);
}
