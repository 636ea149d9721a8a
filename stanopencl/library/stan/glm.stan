// Generalized linear models. Each has one general overload, with a row of x, an outcome and an
// intercept per observation; the other overloads broadcast their shared arguments.

void require_glm_sizes(int outcomes, matrix x, int intercepts, int weights) {
  require_equal_sizes("Size of the random variable", outcomes, "rows of x", rows(x));
  require_equal_sizes("Number of weights", weights, "columns of x", cols(x));
  require_equal_sizes("Number of intercepts", intercepts, "rows of x", rows(x));
}

// Stan allows an infinite linear predictor where that makes the outcome certain.
void require_predictor(real eta, int n, int certain) {
  require(is_finite(eta) || certain, "Linear predictor[", n, "] is ", eta, ", but must be finite");
}

real bernoulli_logit_glm_lpmf(array[] int y, matrix x, vector alpha, vector beta) {
  require_glm_sizes(size(y), x, size(alpha), size(beta));
  vector[rows(x)] products = x * beta;
  real lp = 0;
  for (n in 1:rows(x)) {
    require(y[n] == 0 || y[n] == 1, "Random variable[", n, "] is ", y[n], ", but must be 0 or 1");
    real eta = products[n] + alpha[n];
    require_predictor(eta, n, y[n] ? eta > 0 : eta < 0);
    lp += bernoulli_logit_lupmf(y[n] | eta);
  }
  return lp;
}

real bernoulli_logit_glm_lpmf(array[] int y, matrix x, real alpha, vector beta) {
  return bernoulli_logit_glm_lupmf(y | x, rep_vector(alpha, rows(x)), beta);
}

real bernoulli_logit_glm_lpmf(int y, matrix x, real alpha, vector beta) {
  return bernoulli_logit_glm_lupmf(rep_array(y, rows(x)) | x, rep_vector(alpha, rows(x)), beta);
}

real bernoulli_logit_glm_lpmf(int y, matrix x, vector alpha, vector beta) {
  return bernoulli_logit_glm_lupmf(rep_array(y, rows(x)) | x, alpha, beta);
}

real bernoulli_logit_glm_lpmf(array[] int y, row_vector x, real alpha, vector beta) {
  return bernoulli_logit_glm_lupmf(y | rep_matrix(x, size(y)), rep_vector(alpha, size(y)), beta);
}

real bernoulli_logit_glm_lpmf(array[] int y, row_vector x, vector alpha, vector beta) {
  return bernoulli_logit_glm_lupmf(y | rep_matrix(x, size(y)), alpha, beta);
}

// With no predictors Stan's result is 0, regardless of the intercept.
real binomial_logit_glm_lpmf(array[] int y, array[] int trials, matrix x, vector alpha,
                             vector beta) {
  real lp = 0;
  if (num_elements(x) > 0) {
    require_glm_sizes(size(y), x, size(alpha), size(beta));
    lp = binomial_logit_lupmf(y | trials, x * beta + alpha);
  }
  return lp;
}

real binomial_logit_glm_lpmf(array[] int y, array[] int trials, matrix x, real alpha, vector beta) {
  return binomial_logit_glm_lupmf(y | trials, x, rep_vector(alpha, rows(x)), beta);
}

real binomial_logit_glm_lpmf(int y, int trials, matrix x, real alpha, vector beta) {
  return binomial_logit_glm_lupmf(rep_array(y, rows(x)) | rep_array(trials, rows(x)), x,
                                  rep_vector(alpha, rows(x)), beta);
}

real binomial_logit_glm_lpmf(int y, int trials, matrix x, vector alpha, vector beta) {
  return binomial_logit_glm_lupmf(rep_array(y, rows(x)) | rep_array(trials, rows(x)), x, alpha,
                                  beta);
}

real binomial_logit_glm_lpmf(int y, array[] int trials, matrix x, real alpha, vector beta) {
  return binomial_logit_glm_lupmf(rep_array(y, rows(x)) | trials, x, rep_vector(alpha, rows(x)),
                                  beta);
}

real binomial_logit_glm_lpmf(array[] int y, int trials, matrix x, real alpha, vector beta) {
  return binomial_logit_glm_lupmf(y | rep_array(trials, rows(x)), x, rep_vector(alpha, rows(x)),
                                  beta);
}

real binomial_logit_glm_lpmf(array[] int y, array[] int trials, row_vector x, real alpha,
                             vector beta) {
  return binomial_logit_glm_lupmf(y | trials, rep_matrix(x, size(y)), rep_vector(alpha, size(y)),
                                  beta);
}

real binomial_logit_glm_lpmf(array[] int y, array[] int trials, row_vector x, vector alpha,
                             vector beta) {
  return binomial_logit_glm_lupmf(y | trials, rep_matrix(x, size(y)), alpha, beta);
}

real poisson_log_glm_lpmf(array[] int y, matrix x, vector alpha, vector beta) {
  require_glm_sizes(size(y), x, size(alpha), size(beta));
  check_nonnegative("Random variable", y);
  vector[rows(x)] products = x * beta;
  real lp = 0;
  for (n in 1:rows(x)) {
    real eta = products[n] + alpha[n];
    require_predictor(eta, n, eta < 0);
    lp += poisson_log_lupmf(y[n] | eta);
  }
  return lp;
}

real poisson_log_glm_lpmf(array[] int y, matrix x, real alpha, vector beta) {
  return poisson_log_glm_lupmf(y | x, rep_vector(alpha, rows(x)), beta);
}

real poisson_log_glm_lpmf(int y, matrix x, real alpha, vector beta) {
  return poisson_log_glm_lupmf(y | x, rep_vector(alpha, rows(x)), beta);
}

// Stan divides by the factorial of a shared outcome once, not once for each row.
real poisson_log_glm_lpmf(int y, matrix x, vector alpha, vector beta) {
  return poisson_log_glm_lupmf(rep_array(y, rows(x)) | x, alpha, beta)
         + (keep() ? (rows(x) - 1) * lgamma(y + 1.0) : 0);
}

real poisson_log_glm_lpmf(array[] int y, row_vector x, real alpha, vector beta) {
  return poisson_log_glm_lupmf(y | rep_matrix(x, size(y)), rep_vector(alpha, size(y)), beta);
}

real poisson_log_glm_lpmf(array[] int y, row_vector x, vector alpha, vector beta) {
  return poisson_log_glm_lupmf(y | rep_matrix(x, size(y)), alpha, beta);
}

// When unnormalized, this drops different terms from neg_binomial_2_log.
real neg_binomial_2_log_glm_lpmf(array[] int y, matrix x, vector alpha, vector beta, real phi) {
  require_glm_sizes(size(y), x, size(alpha), size(beta));
  check_finite("Weight vector", beta);
  real lp = neg_binomial_2_log_lupmf(y | x * beta + alpha, phi);
  if (!keep()) {
    for (n in 1:size(y)) {
      lp += keep(phi) ? lgamma(y[n] + 1.0) : -phi * log(phi);
    }
  }
  return lp;
}

real neg_binomial_2_log_glm_lpmf(array[] int y, matrix x, real alpha, vector beta, real phi) {
  return neg_binomial_2_log_glm_lupmf(y | x, rep_vector(alpha, rows(x)), beta, phi);
}

real neg_binomial_2_log_glm_lpmf(int y, matrix x, real alpha, vector beta, real phi) {
  return neg_binomial_2_log_glm_lupmf(rep_array(y, rows(x)) | x, rep_vector(alpha, rows(x)), beta,
                                      phi);
}

real neg_binomial_2_log_glm_lpmf(int y, matrix x, vector alpha, vector beta, real phi) {
  return neg_binomial_2_log_glm_lupmf(rep_array(y, rows(x)) | x, alpha, beta, phi);
}

real neg_binomial_2_log_glm_lpmf(array[] int y, row_vector x, real alpha, vector beta, real phi) {
  return neg_binomial_2_log_glm_lupmf(y | rep_matrix(x, size(y)), rep_vector(alpha, size(y)), beta,
                                      phi);
}

real neg_binomial_2_log_glm_lpmf(array[] int y, row_vector x, vector alpha, vector beta, real phi) {
  return neg_binomial_2_log_glm_lupmf(y | rep_matrix(x, size(y)), alpha, beta, phi);
}

real normal_id_glm_lpdf(vector y, matrix x, vector alpha, vector beta, real sigma) {
  require_glm_sizes(size(y), x, size(alpha), size(beta));
  check_positive_finite("Scale parameter", sigma);
  check_finite("Random variable", y);
  return normal_lupdf(y | x * beta + alpha, sigma);
}

real normal_id_glm_lpdf(vector y, matrix x, vector alpha, vector beta, vector sigma) {
  require_glm_sizes(size(y), x, size(alpha), size(beta));
  check_positive_finite("Scale parameter", sigma);
  check_finite("Random variable", y);
  return normal_lupdf(y | x * beta + alpha, sigma);
}

real normal_id_glm_lpdf(vector y, matrix x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | x, rep_vector(alpha, rows(x)), beta, sigma);
}

real normal_id_glm_lpdf(vector y, matrix x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | x, rep_vector(alpha, rows(x)), beta, sigma);
}

real normal_id_glm_lpdf(real y, matrix x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(rep_vector(y, rows(x)) | x, rep_vector(alpha, rows(x)), beta, sigma);
}

real normal_id_glm_lpdf(real y, matrix x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(rep_vector(y, rows(x)) | x, rep_vector(alpha, rows(x)), beta, sigma);
}

real normal_id_glm_lpdf(real y, matrix x, vector alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(rep_vector(y, rows(x)) | x, alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, matrix x, vector alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(rep_vector(y, rows(x)) | x, alpha, beta, sigma);
}

real normal_id_glm_lpdf(vector y, row_vector x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | rep_matrix(x, size(y)), rep_vector(alpha, size(y)), beta, sigma);
}

real normal_id_glm_lpdf(vector y, row_vector x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | rep_matrix(x, size(y)), rep_vector(alpha, size(y)), beta, sigma);
}

real normal_id_glm_lpdf(vector y, row_vector x, vector alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | rep_matrix(x, size(y)), alpha, beta, sigma);
}

real normal_id_glm_lpdf(vector y, row_vector x, vector alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | rep_matrix(x, size(y)), alpha, beta, sigma);
}

// A vector `x` is one column, and a row vector with a scalar `y` is one observation.
real normal_id_glm_lpdf(vector y, vector x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(vector y, vector x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(vector y, vector x, vector alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(vector y, vector x, vector alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, vector x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, vector x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, vector x, vector alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, vector x, vector alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, row_vector x, real alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, row_vector x, real alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, row_vector x, vector alpha, vector beta, real sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real normal_id_glm_lpdf(real y, row_vector x, vector alpha, vector beta, vector sigma) {
  return normal_id_glm_lupdf(y | to_matrix(x), alpha, beta, sigma);
}

real ordered_logistic_glm_lpmf(array[] int y, matrix x, vector beta, vector c) {
  require_glm_sizes(size(y), x, rows(x), size(beta));
  require_cut_points(c);
  return ordered_logistic_lupmf(y | x * beta, c);
}

real ordered_logistic_glm_lpmf(int y, matrix x, vector beta, vector c) {
  return ordered_logistic_glm_lupmf(rep_array(y, rows(x)) | x, beta, c);
}

real ordered_logistic_glm_lpmf(array[] int y, row_vector x, vector beta, vector c) {
  return ordered_logistic_glm_lupmf(y | rep_matrix(x, size(y)), beta, c);
}

real ordered_logistic_glm_lpmf(int y, row_vector x, vector beta, vector c) {
  return ordered_logistic_glm_lupmf(rep_array(y, 1) | rep_matrix(x, 1), beta, c);
}

// With one category Stan's result is 0, regardless of the outcomes.
real categorical_logit_glm_lpmf(array[] int y, matrix x, vector alpha, matrix beta) {
  int K = cols(beta);
  require_glm_sizes(size(y), x, rows(x), rows(beta));
  require_equal_sizes("Number of intercepts", size(alpha), "columns of beta", K);
  if (K != 1) {
    require_category("Random variable", y, K);
  }
  real lp = 0;
  for (n in 1:(K == 1 ? 0 : rows(x))) {
    vector[K] eta = (x[n] * beta)' + alpha;
    for (k in 1:K) {
      require_predictor(eta[k], n, eta[k] < 0 && k != y[n]);
    }
    lp += log_softmax_at(eta, y[n]);
  }
  return lp;
}

real categorical_logit_glm_lpmf(int y, matrix x, vector alpha, matrix beta) {
  return categorical_logit_glm_lupmf(rep_array(y, rows(x)) | x, alpha, beta);
}

real categorical_logit_glm_lpmf(array[] int y, row_vector x, vector alpha, matrix beta) {
  return categorical_logit_glm_lupmf(y | rep_matrix(x, size(y)), alpha, beta);
}

real categorical_logit_glm_lpmf(int y, row_vector x, vector alpha, matrix beta) {
  return categorical_logit_glm_lupmf(rep_array(y, 1) | rep_matrix(x, 1), alpha, beta);
}
