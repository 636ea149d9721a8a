// Compressed sparse rows: values w, column indices v and row offsets u.

void require_sparse(int m, int n, vector w, array[] int v, array[] int u) {
  check_positive("Number of rows", m);
  check_positive("Number of columns", n);
  require_equal_sizes("Number of values", size(w), "number of column indices", size(v));
  require_equal_sizes("Number of rows", m, "number of row starts, less one", size(u) - 1);
  require_equal_sizes("Number of values", size(w), "the end of the last row", u[m + 1] - 1);
}

vector csr_matrix_times_vector(int m, int n, vector w, array[] int v, array[] int u, vector b) {
  require_sparse(m, n, w, v, u);
  require_equal_sizes("Number of columns", n, "size of the vector", size(b));
  vector[m] product;
  for (i in 1:m) {
    real total = 0;
    for (k in u[i]:(u[i + 1] - 1)) {
      total += w[k] * b[v[k]];
    }
    product[i] = total;
  }
  return product;
}

matrix csr_to_dense_matrix(int m, int n, vector w, array[] int v, array[] int u) {
  require_sparse(m, n, w, v, u);
  matrix[m, n] A = rep_matrix(0, m, n);
  for (i in 1:m) {
    for (k in u[i]:(u[i + 1] - 1)) {
      A[i, v[k]] = w[k];
    }
  }
  return A;
}

array[] int csr_extract_u(matrix A) {
  array[rows(A) + 1] int counts;
  counts[1] = 1;
  for (i in 1:rows(A)) {
    int count = 0;
    for (j in 1:cols(A)) {
      count += A[i, j] != 0;
    }
    counts[i + 1] = count;
  }
  return cumulative_sum(counts);
}

tuple(vector, array[] int, array[] int) csr_extract(matrix A) {
  array[rows(A) + 1] int u = csr_extract_u(A);
  int count = u[rows(A) + 1] - 1;
  vector[count] w;
  array[count] int v;
  for (i in 1:rows(A)) {
    int k = u[i];
    for (j in 1:cols(A)) {
      if (A[i, j] != 0) {
        w[k] = A[i, j];
        v[k] = j;
        k += 1;
      }
    }
  }
  return (w, v, u);
}

vector csr_extract_w(matrix A) {
  return csr_extract(A).1;
}

array[] int csr_extract_v(matrix A) {
  return csr_extract(A).2;
}
