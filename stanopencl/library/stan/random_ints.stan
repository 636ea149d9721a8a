// Random number generators for discrete distributions.

int discrete_range_rng(int low, int high) {
  require(high >= low, "Upper bound parameter", high, ", but must be at least ", low);
  return raw_to_int(low + floor(raw_uniform() * (1.0 + high - low)));
}

int bernoulli_rng(real theta) {
  check_a_probability("Probability parameter", theta);
  return raw_uniform() < theta;
}

int bernoulli_logit_rng(real alpha) {
  check_finite("Logit transformed probability parameter", alpha);
  return unit_logistic_rng() < alpha;
}

// Drawing the median of the trials' uniform variates decides half of the trials in one step.
int binomial_rng(int trials, real theta) {
  check_nonnegative("Population size parameter", trials);
  check_a_probability("Probability parameter", theta);
  int left = trials;
  int count = 0;
  real chance = theta;
  while (left > 16) {
    int place = left %/% 2;
    real median = inv_logit(beta_logit_rng(place, left - place + 1));
    int below = median < chance;
    count += below ? place : 0;
    left = below ? left - place : place - 1;
    chance = below ? (chance - median) / (1 - median) : chance / median;
  }
  for (trial in 1:left) {
    count += raw_uniform() < chance;
  }
  return count;
}

int beta_binomial_rng(int trials, real alpha, real beta) {
  return binomial_rng(trials, beta_rng(alpha, beta));
}

int hypergeometric_rng(int draws, int a, int b) {
  check_positive("Draws parameter", draws);
  check_positive("Successes in population parameter", a);
  check_positive("Failures in population parameter", b);
  require(draws <= 1.0 * a + b, "Draws parameter", draws, ", but must be at most the population");
  int count = 0;
  for (draw in 1:min(draws, a)) {
    count += raw_uniform() * (1.0 + a + b - draw) < max(draws, a) - count;
  }
  return count;
}

// Inversion for a small rate, and otherwise Hoermann's transformed rejection.
int count_rng(real rate) {
  require(rate < 1073741824, "Rate parameter", rate, ", but must be less than 2^30");
  real count = 0;
  if (!(rate >= 10)) {
    real mass = exp(-rate);
    real rest = raw_uniform() - mass;
    while (rest > 0 && mass > 0) {
      count += 1;
      mass *= rate / count;
      rest -= mass;
    }
  } else {
    real b = 0.931 + 2.53 * sqrt(rate);
    real a = 0.02483 * b - 0.059;
    int found = 0;
    while (!found) {
      real u = raw_uniform() - 0.5;
      real margin = 0.5 - abs(u);
      real height = raw_uniform() * (1.1239 + 1.1328 / (b - 3.4)) / (a / square(margin) + b);
      count = floor((2 * a / margin + b) * u + rate + 0.43);
      found = count >= 0 && !(log(height) > count * log(rate) - rate - lgamma(count + 1));
    }
  }
  return raw_to_int(count);
}

int poisson_rng(real rate) {
  check_positive("Rate parameter", rate);
  return count_rng(rate);
}

int poisson_log_rng(real alpha) {
  check_finite("Log rate parameter", alpha);
  return count_rng(exp(alpha));
}

int neg_binomial_rng(real alpha, real beta) {
  return count_rng(gamma_rng(alpha, beta));
}

int neg_binomial_2_rng(real mu, real phi) {
  check_positive_finite("Location parameter", mu);
  check_positive_finite("Precision parameter", phi);
  return count_rng(unit_gamma_rng(phi) * (mu / phi));
}

int neg_binomial_2_log_rng(real eta, real phi) {
  check_finite("Log-location parameter", eta);
  check_positive_finite("Precision parameter", phi);
  return count_rng(unit_gamma_rng(phi) * (exp(eta) / phi));
}

int beta_neg_binomial_rng(real r, real alpha, real beta) {
  check_positive_finite("Number of successes parameter", r);
  check_positive_finite("First shape parameter", alpha);
  check_positive_finite("Second shape parameter", beta);
  return count_rng(exp(log_gamma_rng(r) - beta_logit_rng(alpha, beta)));
}

int yule_simon_rng(real alpha) {
  check_positive_finite("Shape parameter", alpha);
  return 1 + count_rng(unit_exponential_rng() * expm1(unit_exponential_rng() / alpha));
}

int category_rng(vector weights) {
  real rest = raw_uniform() * sum(weights);
  int chosen = 1;
  for (k in 1:size(weights)) {
    chosen = rest > 0 && weights[k] > 0 ? k : chosen;
    rest -= weights[k];
  }
  return chosen;
}

int categorical_rng(vector theta) {
  require_simplex("Probabilities parameter", theta);
  return category_rng(theta);
}

int categorical_logit_rng(vector beta) {
  require_elements("Log odds parameter", size(beta));
  check_finite("Log odds parameter", beta);
  return category_rng(softmax(beta));
}

int category_between(real eta, real noise, vector c) {
  check_finite("Location parameter", eta);
  check_positive("Size of cut points parameter", size(c));
  require_cut_points(c);
  int chosen = 1;
  for (k in 1:size(c)) {
    chosen += c[k] < eta + noise;
  }
  return chosen;
}

int ordered_logistic_rng(real eta, vector c) {
  return category_between(eta, unit_logistic_rng(), c);
}

int ordered_probit_rng(real eta, vector c) {
  return category_between(eta, std_normal_rng(), c);
}

array[] int bernoulli_logit_glm_rng(matrix x, vector alpha, vector beta) {
  return bernoulli_logit_rng(alpha + x * beta);
}

array[] int bernoulli_logit_glm_rng(row_vector x, vector alpha, vector beta) {
  return bernoulli_logit_rng(alpha + x * beta);
}

array[] int counts_rng(vector weights, int trials) {
  require_elements("Probabilities parameter", size(weights));
  check_nonnegative("Number of trials", trials);
  int K = size(weights);
  vector[K] rest = reverse(cumulative_sum(reverse(weights)));
  array[K] int counts;
  int left = trials;
  for (k in 1:K) {
    counts[k] = binomial_rng(left, weights[k] > 0 ? weights[k] / rest[k] : 0);
    left -= counts[k];
  }
  return counts;
}

array[] int multinomial_rng(vector theta, int trials) {
  require_simplex("Probabilities parameter", theta);
  return counts_rng(theta, trials);
}

array[] int multinomial_logit_rng(vector beta, int trials) {
  check_finite("Log-probabilities parameter", beta);
  return counts_rng(softmax(beta), trials);
}

array[] int dirichlet_multinomial_rng(vector alpha, int trials) {
  return counts_rng(dirichlet_rng(alpha), trials);
}

array[] int hmm_latent_rng(matrix log_omega, matrix Gamma, vector rho) {
  int T = cols(log_omega);
  array[T] vector[size(rho)] filtered = filtered_states(log_omega, Gamma, rho);
  array[T] int states;
  vector[size(rho)] onward = rep_vector(1, size(rho));
  for (step in 1:T) {
    int t = T + 1 - step;
    check_not_nan("State probabilities", filtered[t]);
    states[t] = category_rng(filtered[t] .* onward);
    onward = col(Gamma, states[t]);
  }
  return states;
}
