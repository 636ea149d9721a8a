// The first-passage time of a diffusion, at its upper boundary (Navarro and Fuss, 2009).

// Stan's values depend on where it truncates each series, so these are its numbers of terms.
real wiener_lpdf(real y, real alpha, real tau, real beta, real delta) {
  check_positive("Random variable", y);
  check_positive_finite("Boundary separation", alpha);
  check_positive_finite("Nondecision time", tau);
  check_a_probability("A-priori bias", beta);
  check_finite("Drift rate", delta);
  require(y > tau, "Random variable", y, ", but must be greater than nondecision time = ", tau);
  real distance = 1 - beta;
  real x = (y - tau) / square(alpha);
  real time = constant(x);
  real large_terms = sqrt(time) / pi();
  if (1e-6 * pi() * time < 1) {
    large_terms = fmax(large_terms, sqrt(-2 * sqrt(pi()) * log(1e-6 * pi() * time) / time));
  }
  real bound = 2e-6 * sqrt(2 * pi() * time);
  real small_terms = bound < 1 ? fmax(2 + sqrt(-2 * time * log(bound)), sqrt(time) + 1) : 2;
  int is_small = small_terms < large_terms;
  // Any term after the eighth is below the rounding error.
  int count = min(8, raw_to_int(ceil(fmin(small_terms, large_terms))));
  real series = 0;
  if (is_small) {
    for (k in 1:count) {
      real image = distance + 2 * (k - 1 - (count - 1) %/% 2);
      series += image * exp(0.5 * (square(distance) - square(image)) / x);
    }
  } else {
    for (k in 1:count) {
      series += k * exp(0.5 * square(pi()) * (1 - k * k) * x) * sin(k * pi() * distance);
    }
  }
  return delta * alpha * distance - 0.5 * square(delta) * (y - tau) - 2 * log(alpha) + log(series)
         + log_leading_passage_term(x, distance, is_small);
}

// The factor that is taken out of the series for small or for large times, so that none underflows.
real log_leading_passage_term(real x, real distance, int is_small) {
  return is_small ? -0.5 * square(distance) / x - 1.5 * log(x) - 0.5 * log(2 * pi())
                  : log(pi()) - 0.5 * square(pi()) * x;
}

// With a normally distributed drift rate, whose standard deviation is `sv`.
real wiener_lpdf(real y, real alpha, real tau, real beta, real delta, real sv) {
  require_passage_arguments(y, alpha, tau, beta, delta, sv, 0.0, 0.0);
  return log_passage_density(y - tau, alpha, 1 - beta, delta, sv);
}

// The bias and the nondecision time are uniform too, over intervals of the lengths `sw` and `st0`.
real wiener_lpdf(real y, real alpha, real tau, real beta, real delta, real sv, real sw, real st0) {
  require_passage_arguments(y, alpha, tau, beta, delta, sv, sw, st0);
  real t = y - tau;
  return log_mean_passage_density(get_shortest_decision_time(t, st0), t, 1.0, 1.0, alpha, beta,
                                  delta, sv, sw)
         + log(get_nondecision_probability(t, st0));
}

real wiener_lcdf_unnorm(real y, real alpha, real tau, real beta, real delta, real sv, real sw,
                        real st0) {
  return log_passage_tail(y, alpha, tau, beta, delta, sv, sw, st0, 0);
}

real wiener_lccdf_unnorm(real y, real alpha, real tau, real beta, real delta, real sv, real sw,
                         real st0) {
  return log_passage_tail(y, alpha, tau, beta, delta, sv, sw, st0, 1);
}

real wiener_lcdf_unnorm(real y, real alpha, real tau, real beta, real delta) {
  return wiener_lcdf_unnorm(y, alpha, tau, beta, delta, 0.0, 0.0, 0.0);
}

real wiener_lccdf_unnorm(real y, real alpha, real tau, real beta, real delta) {
  return wiener_lccdf_unnorm(y, alpha, tau, beta, delta, 0.0, 0.0, 0.0);
}

// The derivatives here are as accurate as the values, so `precision` has no effect.
real wiener_lpdf(real y, real alpha, real tau, real beta, real delta, real sv, real precision) {
  return wiener_lupdf(y | alpha, tau, beta, delta, sv);
}

real wiener_lpdf(real y, real alpha, real tau, real beta, real delta, real sv, real sw, real st0,
                 real precision) {
  return wiener_lupdf(y | alpha, tau, beta, delta, sv, sw, st0);
}

real wiener_lcdf_unnorm(real y, real alpha, real tau, real beta, real delta, real precision) {
  return wiener_lcdf_unnorm(y, alpha, tau, beta, delta);
}

real wiener_lccdf_unnorm(real y, real alpha, real tau, real beta, real delta, real precision) {
  return wiener_lccdf_unnorm(y, alpha, tau, beta, delta);
}

real wiener_lcdf_unnorm(real y, real alpha, real tau, real beta, real delta, real sv, real sw,
                        real st0, real precision) {
  return wiener_lcdf_unnorm(y, alpha, tau, beta, delta, sv, sw, st0);
}

real wiener_lccdf_unnorm(real y, real alpha, real tau, real beta, real delta, real sv, real sw,
                         real st0, real precision) {
  return wiener_lccdf_unnorm(y, alpha, tau, beta, delta, sv, sw, st0);
}

void require_passage_arguments(real y, real alpha, real tau, real beta, real delta, real sv,
                               real sw, real st0) {
  check_positive_finite("Random variable", y);
  check_positive_finite("Boundary separation", alpha);
  check_finite("Drift rate", delta);
  require(0 < beta && beta < 1, "A-priori bias", beta, ", but must be between 0 and 1");
  check_nonnegative("Nondecision time", tau);
  check_finite("Nondecision time", tau);
  check_nonnegative("Inter-trial variability in drift rate", sv);
  check_finite("Inter-trial variability in drift rate", sv);
  check_a_probability("Inter-trial variability in A-priori bias", sw);
  check_nonnegative("Inter-trial variability in Nondecision time", st0);
  check_finite("Inter-trial variability in Nondecision time", st0);
  require(y > tau, "Random variable", y, ", but must be greater than nondecision time = ", tau);
  require(beta - 0.5 * sw > 0, "Inter-trial variability in A-priori bias", sw,
          ", but must be smaller than 2*(A-priori bias) = ", 2 * beta);
  require(beta + 0.5 * sw < 1, "Inter-trial variability in A-priori bias", sw,
          ", but must be smaller than 2*(1-A-priori bias) = ", 2 * (1 - beta));
}

// The density of the decision time `t`, from `distance` times `alpha` below the boundary.
real log_passage_density(real t, real alpha, real distance, real delta, real sv) {
  real x = t / square(alpha);
  real series = 0;
  if (x < 0.5) {
    for (k in -3:3) {
      real image = distance + 2 * k;
      series += image * exp(0.5 * (square(distance) - square(image)) / x);
    }
  } else {
    for (k in 1:3) {
      series += k * exp(0.5 * square(pi()) * (1 - k * k) * x) * sin(k * pi() * distance);
    }
  }
  real spread = 1 + square(sv) * t;
  return (square(sv * alpha * distance) + 2 * alpha * delta * distance - square(delta) * t)
         / (2 * spread) - 0.5 * log(spread) - 2 * log(alpha) + log(series)
         + log_leading_passage_term(x, distance, x < 0.5);
}

// Stan's derivative by `st0` is 0 where it is 0.
real get_shortest_decision_time(real t, real st0) {
  return st0 == 0 ? t : st0 < t ? t - st0 : 0;
}

// The probability that the nondecision time leaves part of `t` for the decision.
real get_nondecision_probability(real t, real st0) {
  return st0 > t ? t / st0 : 1;
}

// A tail is the integral of the decision time's density, times the probability of the nondecision
// times that put it in the tail. That weight is constant in piece 1, and linear in piece 2. As in
// Stan, neither tail counts a nondecision time above `y`.
real log_passage_tail(real y, real alpha, real tau, real beta, real delta, real sv, real sw,
                      real st0, int is_upper) {
  require_passage_arguments(y, alpha, tau, beta, delta, sv, sw, st0);
  real t = y - tau;
  real shortest = get_shortest_decision_time(t, st0);
  vector[2] log_masses;
  for (piece in 1:2) {
    real start = piece == 2 ? shortest : is_upper ? t : 0;
    real end = piece == 2 ? t : is_upper ? t + 16 * square(alpha) : shortest;
    if (start < end) {
      log_masses[piece] = log(end - start)
                          + log_mean_passage_density(start, end, piece == 1 || !is_upper,
                                                     piece == 1 || is_upper, alpha, beta, delta,
                                                     sv, sw);
    } else {
      log_masses[piece] = negative_infinity();
    }
  }
  return log_sum_exp(log_masses) + log(get_nondecision_probability(t, st0));
}

// The mean density over decision times from `start` to `end` and over the bias, with a weight that
// is linear in the time. The rule is composite Gauss-Legendre in the logarithm of the time.
real log_mean_passage_density(real start, real end, real start_weight, real end_weight, real alpha,
                              real beta, real delta, real sv, real sw) {
  // The log density is about -barrier / t - decay * t. The limits omit what is 35 below its peak.
  real a = constant(alpha);
  real v = constant(delta);
  real variance = square(constant(sv));
  real nearest = a * constant(1 - beta - 0.5 * sw);
  real farthest = a * constant(1 - beta + 0.5 * sw);
  real barrier = 0.5 * square(nearest);
  real diffusion_decay = 0.5 * square(pi() / a);
  real max_decay = diffusion_decay + 0.5 * square(fabs(v) + variance * farthest);
  real peak = constant(fmin(fmax(sqrt(barrier / max_decay), start), end));
  real level = barrier / peak + max_decay * peak + 35;
  real earliest = 2 * barrier / (level + sqrt(square(level) - 4 * barrier * max_decay));
  real drop = 35 + 0.5 * square(farthest) / peak;
  real min_drift = fmax(0, fmax(v + variance * nearest, -v - variance * farthest));
  real drift_decay = 0.5 * square(min_drift) / (1 + variance * peak)
                     / (1 + variance * constant(end));
  real latest = peak + drop / (diffusion_decay + drift_decay);
  real low = start < earliest ? earliest : start;
  real high = end > latest ? latest : end;
  real log_ratio = log1p((high - low) / low);
  int node_count = start < end ? count_passage_nodes(
    constant(6 * log_ratio + (high - low) * (barrier / (low * high) + max_decay))) : 1;
  real log_scale = log_passage_density(peak, a, fmin(fmax(v * peak, nearest), farthest) / a, v,
                                       constant(sv));
  real total = 0;
  for (n in 1:node_count) {
    tuple(real, real) node = get_legendre_node(n, node_count);
    real t = start < end ? low * exp(log_ratio * node.1) : end;
    real weight = start < end
                  ? (start_weight + (end_weight - start_weight) * (t - start) / (end - start))
                    * t * log_ratio / (end - start)
                  : 1;
    total += node.2 * weight * average_over_bias(t, alpha, beta, delta, sv, sw, log_scale);
  }
  return log(total) + log_scale;
}

// The mean density over the bias, divided by the exponential of `log_scale`.
real average_over_bias(real t, real alpha, real beta, real delta, real sv, real sw,
                       real log_scale) {
  // It is about normal in the position within the bias's interval, which runs from 0 to 1.
  real center = constant(0.5 + (delta * t / alpha - 1 + beta) / sw);
  real variance = constant(t * (1 + square(sv) * t) / square(alpha * sw));
  real radius = sqrt(square(fmin(fmax(center, 0), 1) - center) + 70 * variance);
  int is_varying = sw > 1e-8;
  real low = is_varying ? fmax(0, center - radius) : 0;
  real high = is_varying ? fmin(1, center + radius) : 1;
  real width = high - low;
  int node_count = is_varying ? count_passage_nodes(
    width * fmax(high - center, center - low) / variance + 3 * width / sqrt(variance)) : 1;
  real total = 0;
  for (n in 1:node_count) {
    tuple(real, real) node = get_legendre_node(n, node_count);
    real distance = 1 - beta + sw * (low + width * node.1 - 0.5);
    total += node.2 * exp(log_passage_density(t, alpha, distance, delta, sv) - log_scale);
  }
  return width * total;
}

// For an integrand whose logarithm changes by `variation`. Eight nodes resolve a change of 6.
int count_passage_nodes(real variation) {
  return 8 * (1 + raw_to_int(fmax(0, fmin(variation / 6, 63))));
}

// The position in [0, 1] and the weight of node `n`. `node_count` is 1, or a multiple of 8.
tuple(real, real) get_legendre_node(int n, int node_count) {
  int k = (n - 1) % 4;
  real radius = k == 0 ? 0.091717321247824902 : k == 1 ? 0.26276620495816449
                : k == 2 ? 0.39833323870681337 : 0.48014492824876812;
  real weight = k == 0 ? 0.18134189168918099 : k == 1 ? 0.15685332293894364
                : k == 2 ? 0.11119051722668724 : 0.050614268145188130;
  real position = (n - 1) %/% 8 + 0.5 + ((n - 1) % 8 < 4 ? -radius : radius);
  return (node_count == 1 ? 0.5 : position * 8 / node_count,
          node_count == 1 ? 1 : weight * 8 / node_count);
}
