// Hidden Markov models: log_omega has a row for each state and a column for each time, row i of
// Gamma holds the transitions from state i, and rho is the distribution of the first state.

void require_markov(matrix log_omega, matrix Gamma, vector rho) {
  require_equal_sizes("Number of states", rows(log_omega), "size of rho", size(rho));
  require_square("Gamma", Gamma);
  require_equal_sizes("Number of states", rows(log_omega), "rows of Gamma", rows(Gamma));
  require_simplex("rho", rho);
  require_simplexes("Gamma", "row", Gamma);
}

// The scale factors only prevent underflow and overflow. They cancel, so they need no derivative.
real hmm_marginal(matrix log_omega, matrix Gamma, vector rho) {
  require_markov(log_omega, Gamma, rho);
  int K = size(rho);
  vector[K] weights = rho;
  real log_scale = 0;
  for (t in 1:cols(log_omega)) {
    vector[K] prior = t == 1 ? rho : Gamma' * weights;
    real shift = exponent_shift(col(log_omega, t));
    vector[K] joint = prior .* exp(col(log_omega, t) - shift);
    real scale = constant(sum(joint));
    weights = joint / scale;
    log_scale += shift + log(scale);
  }
  return log_scale + log(sum(weights));
}

// The filtered state probabilities: at each time, conditional on the observations up to it.
array[] vector filtered_states(matrix log_omega, matrix Gamma, vector rho) {
  require_markov(log_omega, Gamma, rho);
  array[cols(log_omega)] vector[size(rho)] filtered;
  for (t in 1:cols(log_omega)) {
    vector[size(rho)] prior = t == 1 ? rho : Gamma' * filtered[t - 1];
    vector[size(rho)] joint = softmax(col(log_omega, t)) .* prior;
    filtered[t] = joint / sum(joint);
  }
  return filtered;
}

// Stan gives the result no derivative.
matrix hmm_hidden_state_prob(matrix log_omega, matrix Gamma, vector rho) {
  int K = size(rho);
  int T = cols(log_omega);
  array[T] vector[K] filtered = filtered_states(log_omega, Gamma, rho);
  matrix[T, K] smoothed;
  vector[K] future = rep_vector(1, K);
  for (step in 1:T) {
    int t = T + 1 - step;
    smoothed[t] = (filtered[t] .* future)' / dot_product(filtered[t], future);
    vector[K] earlier = Gamma * (softmax(col(log_omega, t)) .* future);
    future = earlier / sum(earlier);
  }
  return constant_matrix(smoothed');
}
