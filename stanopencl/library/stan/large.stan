// Implementations for large matrices outside loops. The device factors and inverts them as
// constants, and `with_derivative` attaches a linear expression with the correct derivative. That
// expression is never evaluated: only its reverse sweep runs, and only if it is needed.

// Attaches the matrix, its factor and the factor's inverse, for closed-form derivatives.
// @large_matrix_implementation_of factor_lower_triangle
matrix large_factor_lower_triangle(string label, matrix given) {
  int N = rows(given);
  matrix[N, N] A = given;
  matrix[N, N] L = raw_cholesky(A);
  for (j in 1:N) {
    require(L[j, j] > 0, label, " is not positive definite");
  }
  matrix[N, N] W = raw_lower_inverse(L);
  matrix[N, N] change = L * lower_part(scale_diagonal(lower_product(W * A, W'), 0.5));
  return with_origin(lower_part(with_derivative(L, change)), A, L, W);
}

matrix scale_diagonal(matrix A, real factor) {
  matrix[rows(A), cols(A)] scaled;
  for (i in 1:rows(A)) {
    for (j in 1:cols(A)) {
      scaled[i, j] = (i == j ? factor : 1) * A[i, j];
    }
  }
  return scaled;
}

// The result has no derivative.
matrix inverse_of_lower(matrix L) {
  return has_origin(L) ? origin(L, 3) : raw_lower_inverse(L);
}

// @large_matrix_implementation_of log_diagonal_sum
real large_log_diagonal_sum(matrix L) {
  if (has_origin(L)) {
    matrix[rows(L), rows(L)] precision = lower_product(origin(L, 3)', origin(L, 3));
    return with_derivative(sum(log(diagonal(origin(L, 2)))),
                           sum_of_products(scale_diagonal(precision, 0.5), origin(L, 1)));
  }
  return sum(log(diagonal(L)));
}

// sum(A .* B), without materializing the product.
real sum_of_products(matrix A, matrix B) {
  real total = 0;
  for (i in 1:rows(A)) {
    for (j in 1:cols(A)) {
      total += A[i, j] * B[i, j];
    }
  }
  return total;
}

// @large_matrix_implementation_of whitened_squares
vector large_whitened_squares(matrix z, matrix L) {
  if (has_origin(L)) {
    matrix[cols(z), rows(z)] white = constant(origin(L, 3) * z');
    matrix[cols(z), rows(z)] solved = origin(L, 3)' * white;
    matrix[cols(z), rows(z)] change = solved .* (2 * z' - origin(L, 1) * solved);
    return with_derivative(columns_dot_self(white), rep_row_vector(1, cols(z)) * change)';
  }
  return columns_dot_self(mdivide_left_tri_low(L, z'))';
}

// Many rows enter only through their Gram matrix. Its rounding error is of the order of that of the
// factorization, so a factor that is given directly does not take this path.
// @large_matrix_implementation_of whitened_square_sum
real large_whitened_square_sum(matrix z, matrix L) {
  if (has_origin(L) && is_tall(z)) {
    matrix[rows(z), cols(z)] fixed = constant(z);
    matrix[rows(L), rows(L)] gram = fixed' * fixed;
    matrix[rows(L), rows(L)] precision = origin(L, 3)' * origin(L, 3);
    real change = 2 * sum_of_products(fixed * precision, z)
                  - sum_of_products(precision * gram * precision, origin(L, 1));
    return with_derivative(sum_of_products(precision, gram), change);
  }
  return sum(whitened_squares(z, L));
}

// @large_matrix_implementation_of mdivide_left_tri_low
matrix large_mdivide_left_tri_low(matrix L, matrix B) {
  require_system(L, rows(B));
  matrix[rows(L), rows(L)] W = inverse_of_lower(L);
  matrix[rows(B), cols(B)] X = constant(W * B);
  return with_derivative(X, W * (B - lower_part(L) * X));
}

vector large_mdivide_left_tri_low(matrix L, vector b) {
  return col(large_mdivide_left_tri_low(L, to_matrix(b)), 1);
}

// @large_matrix_implementation_of mdivide_right_tri_low
matrix large_mdivide_right_tri_low(matrix B, matrix L) {
  require_system(L, cols(B));
  matrix[rows(L), rows(L)] W = inverse_of_lower(L);
  matrix[rows(B), cols(B)] X = constant(B * W);
  return with_derivative(X, (B - X * lower_part(L)) * W);
}

row_vector large_mdivide_right_tri_low(row_vector b, matrix L) {
  return row(large_mdivide_right_tri_low(to_matrix(b), L), 1);
}

// @large_matrix_implementation_of mdivide_left_spd
matrix large_mdivide_left_spd(matrix A, matrix B) {
  require_system(A, rows(B));
  require_symmetric("Matrix", A);
  matrix[rows(A), rows(A)] W = origin(large_factor_lower_triangle("Matrix", A), 3);
  matrix[rows(B), cols(B)] X = constant(W' * (W * B));
  return with_derivative(X, W' * (W * (B - A * X)));
}

vector large_mdivide_left_spd(matrix A, vector b) {
  return col(large_mdivide_left_spd(A, to_matrix(b)), 1);
}

// @large_matrix_implementation_of inverse_from_factor
matrix large_inverse_from_factor(matrix L) {
  matrix[rows(L), rows(L)] W = inverse_of_lower(L);
  matrix[rows(L), rows(L)] X = W' * W;
  if (has_origin(L)) {
    return with_derivative(X, -(X * origin(L, 1) * X));
  }
  matrix[rows(L), rows(L)] half = X * lower_part(L) * W;
  return with_derivative(X, -(half + half'));
}

// @large_matrix_implementation_of multiply_lower_tri_self_transpose
matrix large_multiply_lower_tri_self_transpose(matrix L) {
  matrix[rows(L), cols(L)] lower_L = lower_part(L);
  return lower_L * lower_L';
}

// One step of iterative refinement improves the solution and provides its exact derivative.
// @large_matrix_implementation_of mdivide_left
matrix large_mdivide_left(matrix A, matrix B) {
  require_system(A, rows(B));
  matrix[rows(A), rows(A)] W = raw_inverse(A).1;
  matrix[rows(B), cols(B)] X = constant(W * B);
  return X + W * (B - A * X);
}

// @large_matrix_implementation_of inverse
matrix large_inverse(matrix A) {
  require_square("Matrix", A);
  matrix[rows(A), rows(A)] W = raw_inverse(A).1;
  return with_derivative(W, -(W * A * W));
}

// @large_matrix_implementation_of log_determinant
real large_log_determinant(matrix A) {
  require_square("Matrix", A);
  tuple(matrix[rows(A), rows(A)], vector[rows(A)]) parts = raw_inverse(A);
  return with_derivative(sum(log(abs(parts.2))), sum_of_products(parts.1', A));
}

// @large_matrix_implementation_of determinant
real large_determinant(matrix A) {
  require_square("Matrix", A);
  tuple(matrix[rows(A), rows(A)], vector[rows(A)]) parts = raw_inverse(A);
  real value = prod(parts.2);
  return with_derivative(value, value == 0 ? 0 : value * sum_of_products(parts.1', A));
}
