// The QR decomposition by Householder reflections. As in Stan, R has a nonnegative diagonal, and
// the factors of a matrix without elements are 0 by 0.

// The vector u for which I - u * u' zeroes the elements of x after the kth, and leaves those before
// it. It is 0 if they are zero already. Otherwise the kth element changes its sign.
vector compute_reflector(vector x, int k) {
  int M = size(x);
  real tail = 0;
  for (i in (k + 1):M) {
    tail += square(x[i]);
  }
  vector[M] u = zeros_vector(M);
  if (!(tail <= 2.2250738585072014e-308)) {
    real length = sqrt(square(x[k]) + tail);
    real pivot = x[k] >= 0 ? x[k] + length : x[k] - length;
    real scale = inv_sqrt(length * (x[k] >= 0 ? pivot : -pivot));
    for (i in k:M) {
      u[i] = scale * (i == k ? pivot : x[i]);
    }
  }
  return u;
}

matrix apply_reflector(vector u, matrix A) {
  row_vector[cols(A)] projections = u' * A;
  return A - u * projections;
}

// The first `column_count` columns of the product of the reflections in the rows of `reflectors`.
matrix multiply_reflectors(matrix reflectors, int column_count) {
  int K = rows(reflectors);
  int M = cols(reflectors);
  matrix[M, column_count] Q;
  for (i in 1:M) {
    for (j in 1:column_count) {
      Q[i, j] = i == j;
    }
  }
  for (k in 1:K) {
    matrix[M, column_count] previous = Q;
    Q = apply_reflector(reflectors[K + 1 - k]', previous);
  }
  return Q;
}

// The first `rank` columns of Q and rows of R.
tuple(matrix, matrix) factor_qr(matrix A, int rank) {
  int K = min(rows(A), cols(A));
  int M = K > 0 ? rows(A) : 0;
  int N = K > 0 ? cols(A) : 0;
  matrix[rows(A), cols(A)] reduced = A;
  matrix[K, rows(A)] reflectors;
  for (k in 1:K) {
    matrix[rows(A), cols(A)] previous = reduced;
    vector[rows(A)] u = compute_reflector(col(previous, k), k);
    reflectors[k] = u';
    reduced = apply_reflector(u, previous);
  }
  matrix[rows(A), rank] product = multiply_reflectors(reflectors, rank);
  matrix[M, rank] Q;
  matrix[rank, N] R;
  for (k in 1:rank) {
    real sign = k <= K && reduced[k, min(k, K)] < 0 ? -1 : 1;
    for (i in 1:M) {
      Q[i, k] = sign * product[i, k];
    }
    for (j in 1:N) {
      R[k, j] = j >= k ? sign * reduced[k, j] : 0;
    }
  }
  return (Q, R);
}

tuple(matrix, matrix) qr(matrix A) {
  return factor_qr(A, cols(A) > 0 ? rows(A) : 0);
}

tuple(matrix, matrix) qr_thin(matrix A) {
  return factor_qr(A, min(rows(A), cols(A)));
}

matrix qr_Q(matrix A) {
  return qr(A).1;
}

matrix qr_R(matrix A) {
  return qr(A).2;
}

matrix qr_thin_Q(matrix A) {
  return qr_thin(A).1;
}

matrix qr_thin_R(matrix A) {
  return qr_thin(A).2;
}
