// Covariance functions of Gaussian processes. All but the dot product are functions of a matrix
// of squared distances.

matrix squared_distances(array[] real x1, array[] real x2) {
  return squared_distances(rep_matrix(to_vector(x1), 1), rep_matrix(to_vector(x2), 1));
}

matrix squared_distances(matrix x1, matrix x2) {
  return squared_distances(x1, x2, rep_array(1.0, cols(x1)));
}

// Each dimension has a separate length scale.
matrix squared_distances(matrix x1, matrix x2, array[] real length) {
  if (rows(x1) > 0 && rows(x2) > 0) {
    check_not_nan("x1", x1);
    check_not_nan("x2", x2);
    check_positive_finite("Length scale", length);
    require_equal_sizes("Dimensions of x1", cols(x1), "dimensions of x2", cols(x2));
    require_equal_sizes("Dimensions of x", cols(x1), "number of length scales", size(length));
  }
  matrix[rows(x1), rows(x2)] squares;
  for (i in 1:rows(x1)) {
    for (j in 1:rows(x2)) {
      real total = 0;
      for (d in 1:cols(x1)) {
        total += square((x1[i, d] - x2[j, d]) * inv(length[d]));
      }
      squares[i, j] = total;
    }
  }
  return squares;
}

// The distance from a point to itself has no derivative.
real distance_from_square(real squared) {
  return squared == 0 ? 0 : sqrt(squared);
}

matrix exp_quad_kernel(matrix squares, real sigma, real length) {
  check_positive("Magnitude", sigma);
  check_positive("Length scale", length);
  return square(sigma) * exp(squares * (-0.5 * inv_square(length)));
}

// The Matern kernel of smoothness order / 2, for an order of 1, 3 or 5.
matrix matern_kernel(matrix squares, real sigma, real length, int order) {
  if (num_elements(squares) > 0) {
    check_positive_finite("Magnitude", sigma);
    check_positive_finite("Length scale", length);
  }
  matrix[rows(squares), cols(squares)] covariance;
  for (i in 1:rows(squares)) {
    for (j in 1:cols(squares)) {
      real r = distance_from_square(squares[i, j]) * (sqrt(order) / length);
      real polynomial = order == 1 ? 1 : order == 3 ? 1 + r : 1 + r + square(r) * (1.0 / 3);
      covariance[i, j] = square(sigma) * polynomial * exp(-r);
    }
  }
  return covariance;
}

matrix periodic_kernel(matrix squares, real sigma, real length, real period) {
  check_positive("Magnitude", sigma);
  check_positive("Length scale", length);
  check_positive("Period", period);
  matrix[rows(squares), cols(squares)] covariance;
  for (i in 1:rows(squares)) {
    for (j in 1:cols(squares)) {
      real wave = sin(distance_from_square(squares[i, j]) * (pi() / period));
      covariance[i, j] = square(sigma) * exp(square(wave) * (-2 * inv_square(length)));
    }
  }
  return covariance;
}

matrix gp_exp_quad_cov(array[] real x, real sigma, real length) {
  return exp_quad_kernel(squared_distances(x, x), sigma, length);
}

matrix gp_exp_quad_cov(array[] real x1, array[] real x2, real sigma, real length) {
  return exp_quad_kernel(squared_distances(x1, x2), sigma, length);
}

matrix gp_exp_quad_cov(matrix x, real sigma, real length) {
  return exp_quad_kernel(squared_distances(x, x), sigma, length);
}

matrix gp_exp_quad_cov(matrix x1, matrix x2, real sigma, real length) {
  return exp_quad_kernel(squared_distances(x1, x2), sigma, length);
}

matrix gp_exp_quad_cov(matrix x, real sigma, array[] real length) {
  return exp_quad_kernel(squared_distances(x, x, length), sigma, 1);
}

matrix gp_exp_quad_cov(matrix x1, matrix x2, real sigma, array[] real length) {
  return exp_quad_kernel(squared_distances(x1, x2, length), sigma, 1);
}

matrix gp_exponential_cov(array[] real x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 1);
}

matrix gp_exponential_cov(array[] real x1, array[] real x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 1);
}

matrix gp_exponential_cov(matrix x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 1);
}

matrix gp_exponential_cov(matrix x1, matrix x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 1);
}

matrix gp_exponential_cov(matrix x, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x, x, length), sigma, 1, 1);
}

matrix gp_exponential_cov(matrix x1, matrix x2, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x1, x2, length), sigma, 1, 1);
}

matrix gp_matern32_cov(array[] real x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 3);
}

matrix gp_matern32_cov(array[] real x1, array[] real x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 3);
}

matrix gp_matern32_cov(matrix x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 3);
}

matrix gp_matern32_cov(matrix x1, matrix x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 3);
}

matrix gp_matern32_cov(matrix x, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x, x, length), sigma, 1, 3);
}

matrix gp_matern32_cov(matrix x1, matrix x2, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x1, x2, length), sigma, 1, 3);
}

matrix gp_matern52_cov(array[] real x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 5);
}

matrix gp_matern52_cov(array[] real x1, array[] real x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 5);
}

matrix gp_matern52_cov(matrix x, real sigma, real length) {
  return matern_kernel(squared_distances(x, x), sigma, length, 5);
}

matrix gp_matern52_cov(matrix x1, matrix x2, real sigma, real length) {
  return matern_kernel(squared_distances(x1, x2), sigma, length, 5);
}

matrix gp_matern52_cov(matrix x, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x, x, length), sigma, 1, 5);
}

matrix gp_matern52_cov(matrix x1, matrix x2, real sigma, array[] real length) {
  return matern_kernel(squared_distances(x1, x2, length), sigma, 1, 5);
}

matrix gp_periodic_cov(array[] real x, real sigma, real length, real period) {
  return periodic_kernel(squared_distances(x, x), sigma, length, period);
}

matrix gp_periodic_cov(array[] real x1, array[] real x2, real sigma, real length, real period) {
  return periodic_kernel(squared_distances(x1, x2), sigma, length, period);
}

matrix gp_periodic_cov(matrix x, real sigma, real length, real period) {
  return periodic_kernel(squared_distances(x, x), sigma, length, period);
}

matrix gp_periodic_cov(matrix x1, matrix x2, real sigma, real length, real period) {
  return periodic_kernel(squared_distances(x1, x2), sigma, length, period);
}

matrix dot_product_kernel(matrix x1, matrix x2, real sigma) {
  check_nonnegative("sigma", sigma);
  check_finite("sigma", sigma);
  check_finite("x1", x1);
  check_finite("x2", x2);
  return square(sigma) + x1 * x2';
}

matrix gp_dot_prod_cov(matrix x1, matrix x2, real sigma) {
  return dot_product_kernel(x1, x2, sigma);
}

matrix gp_dot_prod_cov(matrix x, real sigma) {
  return dot_product_kernel(x, x, sigma);
}

matrix gp_dot_prod_cov(array[] real x1, array[] real x2, real sigma) {
  return dot_product_kernel(rep_matrix(to_vector(x1), 1), rep_matrix(to_vector(x2), 1), sigma);
}

matrix gp_dot_prod_cov(array[] real x, real sigma) {
  return gp_dot_prod_cov(x, x, sigma);
}
