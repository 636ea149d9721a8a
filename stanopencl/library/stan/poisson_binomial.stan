// The number of successes in independent trials with the probabilities `theta`.

// The logs of the probabilities of 0 to `count` - 1 successes, and then of any more than that.
vector log_success_probabilities(int y, vector theta, int count) {
  require(0 <= y && y <= size(theta), "Successes variable", y,
          ", but must be in the interval [0, ", size(theta), "]");
  check_a_probability("Probability parameters", theta);
  int K = max(1, min(count, size(theta) + 1));
  vector[K + 1] current = rep_vector(negative_infinity(), K + 1);
  current[1] = 0;
  for (n in 1:size(theta)) {
    vector[K + 1] previous = current;
    real p = theta[n];
    for (k in 1:min(n + 1, K + 1)) {
      real success = k > 1 && p > 0 ? previous[max(k - 1, 1)] + log(p) : negative_infinity();
      real stay = k > K ? previous[k] : p < 1 ? previous[k] + log1m(p) : negative_infinity();
      current[k] = is_inf(success) ? stay : is_inf(stay) ? success : log_sum_exp(success, stay);
    }
  }
  return current;
}

real poisson_binomial_lpmf(int y, vector theta) {
  return log_success_probabilities(y, theta, y + 1)[max(1, min(y, size(theta)) + 1)];
}

real poisson_binomial_lcdf(int y, vector theta) {
  return log_sum_exp(head(log_success_probabilities(y, theta, y + 1),
                          max(1, min(y, size(theta)) + 1)));
}

real poisson_binomial_cdf(int y, vector theta) {
  return exp(poisson_binomial_lcdf(y | theta));
}

real poisson_binomial_lccdf(int y, vector theta) {
  return reverse(log_success_probabilities(y, theta, y + 1))[1];
}

int poisson_binomial_rng(vector theta) {
  check_a_probability("Probability parameters", theta);
  int count = 0;
  for (n in 1:size(theta)) {
    count += raw_uniform() < theta[n];
  }
  return count;
}
