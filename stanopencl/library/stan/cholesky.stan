// Positive definite matrices, through their Cholesky factors, and triangular systems.

// Reads only the lower triangle of A.
matrix factor_lower_triangle(string label, matrix A) {
  int K = rows(A);
  matrix[K, K] L;
  for (j in 1:K) {
    real pivot = A[j, j];
    for (k in 1:(j - 1)) {
      pivot -= square(L[j, k]);
    }
    require(pivot > 0, label, " is not positive definite: conditional variance ", j, " is ", pivot);
    real root = sqrt(pivot);
    for (i in 1:j) {
      L[i, j] = i == j ? root : 0;
    }
    for (i in (j + 1):K) {
      real rest = A[i, j];
      for (k in 1:(j - 1)) {
        rest -= L[i, k] * L[j, k];
      }
      L[i, j] = rest / root;
    }
  }
  return L;
}

matrix factor_symmetric(string label, matrix A) {
  require_symmetric(label, A);
  return factor_lower_triangle(label, A);
}

matrix cholesky_decompose(matrix A) {
  return factor_symmetric("Matrix", A);
}

matrix multiply_lower_tri_self_transpose(matrix L) {
  matrix[rows(L), rows(L)] product;
  for (i in 1:rows(L)) {
    for (j in 1:rows(L)) {
      real total = 0;
      for (k in 1:min(min(i, j), cols(L))) {
        total += L[i, k] * L[j, k];
      }
      product[i, j] = total;
    }
  }
  return product;
}

// Half the log determinant of L * L'.
real log_diagonal_sum(matrix L) {
  return sum(log(diagonal(L)));
}

real log_determinant_spd(matrix A) {
  return 2 * log_diagonal_sum(cholesky_decompose(A));
}

void require_system(matrix A, int equations) {
  require_square("Matrix", A);
  require_equal_sizes("Order of the matrix", rows(A), "that of the other operand", equations);
}

vector mdivide_left_tri_low(matrix L, vector b) {
  require_system(L, size(b));
  vector[size(b)] x;
  for (i in 1:size(b)) {
    real rest = b[i];
    for (k in 1:(i - 1)) {
      rest -= L[i, k] * x[k];
    }
    x[i] = rest * inv(L[i, i]);
  }
  return x;
}

row_vector mdivide_right_tri_low(row_vector b, matrix L) {
  int K = size(b);
  require_system(L, K);
  row_vector[K] x;
  for (step in 1:K) {
    int j = K + 1 - step;
    real rest = b[j];
    for (k in (j + 1):K) {
      rest -= x[k] * L[k, j];
    }
    x[j] = rest * inv(L[j, j]);
  }
  return x;
}

matrix mdivide_left_tri_low(matrix L, matrix B) {
  require_system(L, rows(B));
  matrix[cols(B), rows(B)] columns;
  for (j in 1:cols(B)) {
    columns[j] = mdivide_left_tri_low(L, col(B, j))';
  }
  return columns';
}

matrix mdivide_right_tri_low(matrix B, matrix L) {
  require_system(L, cols(B));
  matrix[rows(B), cols(B)] X;
  for (i in 1:rows(B)) {
    X[i] = mdivide_right_tri_low(B[i], L);
  }
  return X;
}

vector mdivide_left_spd(matrix A, vector b) {
  require_system(A, size(b));
  matrix[rows(A), rows(A)] L = cholesky_decompose(A);
  return mdivide_right_tri_low(mdivide_left_tri_low(L, b)', L)';
}

matrix mdivide_left_spd(matrix A, matrix B) {
  require_system(A, rows(B));
  matrix[rows(A), rows(A)] L = cholesky_decompose(A);
  return mdivide_right_tri_low(mdivide_left_tri_low(L, B)', L)';
}

row_vector mdivide_right_spd(row_vector b, matrix A) {
  return mdivide_left_spd(A, b')';
}

matrix mdivide_right_spd(matrix B, matrix A) {
  return mdivide_left_spd(A, B')';
}

matrix inverse_from_factor(matrix L) {
  return crossprod(mdivide_left_tri_low(L, identity_matrix(rows(L))));
}

matrix chol2inv(matrix L) {
  require_square("Cholesky factor", L);
  require_lower_triangular("Cholesky factor", L);
  return inverse_from_factor(L);
}

matrix inverse_spd(matrix A) {
  return inverse_from_factor(cholesky_decompose(A));
}
