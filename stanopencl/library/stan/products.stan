// Products, traces and quadratic forms of matrices.

void require_same_shape(matrix A, matrix B) {
  require_equal_sizes("Rows of the first matrix", rows(A), "rows of the second", rows(B));
  require_equal_sizes("Columns of the first matrix", cols(A), "columns of the second", cols(B));
}

vector rows_dot_product(matrix A, matrix B) {
  require_same_shape(A, B);
  vector[rows(A)] products;
  for (i in 1:rows(A)) {
    products[i] = dot_product(A[i], B[i]);
  }
  return products;
}

vector rows_dot_product(vector x, vector y) {
  return x .* y;
}

vector rows_dot_product(row_vector x, row_vector y) {
  return rep_vector(dot_product(x, y), 1);
}

row_vector columns_dot_product(matrix A, matrix B) {
  require_same_shape(A, B);
  return rows_dot_product(A', B')';
}

row_vector columns_dot_product(vector x, vector y) {
  return rep_row_vector(dot_product(x, y), 1);
}

row_vector columns_dot_product(row_vector x, row_vector y) {
  return x .* y;
}

vector rows_dot_self(matrix A) {
  vector[rows(A)] squares;
  for (i in 1:rows(A)) {
    squares[i] = dot_self(A[i]);
  }
  return squares;
}

vector rows_dot_self(vector x) {
  return square(x);
}

vector rows_dot_self(row_vector x) {
  return rep_vector(dot_self(x), 1);
}

row_vector columns_dot_self(matrix A) {
  return rows_dot_self(A')';
}

row_vector columns_dot_self(vector x) {
  return rep_row_vector(dot_self(x), 1);
}

row_vector columns_dot_self(row_vector x) {
  return square(x);
}

matrix crossprod(matrix A) {
  return A' * A;
}

matrix tcrossprod(matrix A) {
  return A * A';
}

matrix add_diag(matrix A, vector d) {
  require_equal_sizes("Size of the vector", size(d), "length of the diagonal",
                      min(rows(A), cols(A)));
  matrix[rows(A), cols(A)] result;
  for (i in 1:rows(A)) {
    for (j in 1:cols(A)) {
      result[i, j] = A[i, j] + (i == j ? d[i] : 0);
    }
  }
  return result;
}

matrix add_diag(matrix A, real d) {
  return add_diag(A, rep_vector(d, min(rows(A), cols(A))));
}

matrix symmetrize_from_lower_tri(matrix A) {
  require_square("Matrix", A);
  matrix[rows(A), rows(A)] result;
  for (i in 1:rows(A)) {
    for (j in 1:rows(A)) {
      result[i, j] = j <= i ? A[i, j] : A[j, i];
    }
  }
  return result;
}

real trace(matrix A) {
  return sum(diagonal(A));
}

real trace_dot(matrix A, matrix B) {
  require_equal_sizes("Columns of the first matrix", cols(A), "rows of the second", rows(B));
  require_equal_sizes("Rows of the first matrix", rows(A), "columns of the second", cols(B));
  return sum(A .* B');
}

real quad_form(matrix A, vector b) {
  require_system(A, size(b));
  return dot_product(b, A * b);
}

matrix quad_form(matrix A, matrix B) {
  require_system(A, rows(B));
  matrix[rows(B), cols(B)] AB = A * B;
  return B' * AB;
}

real quad_form_sym(matrix A, vector b) {
  require_symmetric("Matrix", A);
  return quad_form(A, b);
}

// Symmetrize, because rounding errors can make the result asymmetric.
matrix quad_form_sym(matrix A, matrix B) {
  require_symmetric("Matrix", A);
  matrix[cols(B), cols(B)] form = quad_form(A, B);
  return 0.5 * (form + form');
}

matrix quad_form_diag(matrix A, vector d) {
  require_system(A, size(d));
  return diag_post_multiply(diag_pre_multiply(d, A), d);
}

real trace_quad_form(matrix A, vector b) {
  return quad_form(A, b);
}

real trace_quad_form(matrix A, matrix B) {
  require_system(A, rows(B));
  return sum(B .* (A * B));
}

real trace_gen_quad_form(matrix D, matrix A, matrix B) {
  require_system(A, rows(B));
  require_system(D, cols(B));
  return sum((B * D') .* (A * B));
}

// Left-to-right binary exponentiation.
matrix matrix_power(matrix A, int n) {
  require_square("Matrix", A);
  check_nonnegative("Exponent", n);
  check_finite("Matrix", A);
  int digits = binary_digits(n);
  matrix[rows(A), rows(A)] power = n == 0 ? identity_matrix(rows(A)) : A;
  for (digit in 2:digits) {
    power = power * power;
    if ((n %/% power_of_two(digits - digit)) % 2 == 1) {
      power = power * A;
    }
  }
  return power;
}
