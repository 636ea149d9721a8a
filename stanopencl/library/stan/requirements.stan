// Checks on containers. An invalid size is a fatal error; an invalid value is a rejection.

void require_equal_sizes(string label, int given, string other, int wanted) {
  if (given != wanted) {
    fatal_error(label, " (", given, ") and ", other, " (", wanted, ") must match");
  }
}

void require_elements(string label, int count) {
  if (count == 0) {
    fatal_error(label, " has size 0, but must have a non-zero size");
  }
}

void require_square(string label, matrix A) {
  if (rows(A) != cols(A)) {
    fatal_error(label, " is ", rows(A), " by ", cols(A), ", but must be square");
  }
}

// Stan's tolerance for every equality that a constraint requires.
int nearly_equal(real a, real b) {
  return abs(a - b) <= 1e-8;
}

void require_category(string label, int y, int K) {
  require(1 <= y && y <= K, label, " is ", y, ", but must be in the interval [1, ", K, "]");
}

void require_category(string label, array[] int y, int K) {
  for (n in 1:size(y)) {
    require(1 <= y[n] && y[n] <= K, label, "[", n, "] is ", y[n],
            ", but must be in the interval [1, ", K, "]");
  }
}

void require_ordered(string label, vector x) {
  for (k in 2:size(x)) {
    require(x[k] > x[k - 1], label, "[", k, "] is ", x[k],
            ", but must be greater than the previous element, ", x[k - 1]);
  }
}

void require_simplex(string label, vector x) {
  require_elements(label, size(x));
  real total = sum(x);
  require(nearly_equal(total, 1), label, " is not a valid simplex: its sum differs from 1 by ",
          total - 1);
  for (k in 1:size(x)) {
    require(x[k] >= 0, label, " is not a valid simplex: element ", k, " is ", x[k]);
  }
}

void require_symmetric(string label, matrix A) {
  require_square(label, A);
  for (i in 1:rows(A)) {
    for (j in (i + 1):cols(A)) {
      require(nearly_equal(A[i, j], A[j, i]), label, " is not symmetric: element [", i, ", ", j,
              "] is ", A[i, j], ", but its mirror image is ", A[j, i]);
    }
  }
}

void require_lower_triangular(string label, matrix L) {
  for (i in 1:rows(L)) {
    for (j in (i + 1):cols(L)) {
      require(L[i, j] == 0, label, " is not lower triangular: element [", i, ", ", j, "] is ",
              L[i, j]);
    }
  }
}

void require_cholesky_factor(string label, matrix L) {
  require(0 < cols(L) && cols(L) <= rows(L), label, " is ", rows(L), " by ", cols(L),
          ", but a Cholesky factor has at least one column, and no more columns than rows");
  require_positive_triangle(label, L);
}

void require_positive_triangle(string label, matrix L) {
  require_lower_triangular(label, L);
  for (k in 1:min(rows(L), cols(L))) {
    require(L[k, k] > 0, label, "[", k, ", ", k, "] is ", L[k, k], ", but must be positive");
  }
}

void require_unit_diagonal(string label, matrix A) {
  require_square(label, A);
  for (k in 1:rows(A)) {
    require(nearly_equal(A[k, k], 1), label, " is not a valid correlation matrix: element [", k,
            ", ", k, "] differs from 1 by ", A[k, k] - 1);
  }
}
