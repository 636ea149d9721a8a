// General linear systems, inverses and determinants. Elimination runs on constants, so pivoting and
// in-place updates need no tape; derivatives are computed from the resulting inverse.

// Gauss-Jordan elimination with partial pivoting of [A, I] into [D, D / A], with D diagonal. A
// row swap negates one of its rows, so D has the determinant of A.
matrix eliminate(matrix A) {
  require_square("Matrix", A);
  int K = rows(A);
  matrix[K, 2 * K] work;
  for (i in 1:K) {
    for (j in 1:(2 * K)) {
      work[i, j] = j <= K ? constant(A[i, j]) : j - K == i;
    }
  }
  for (k in 1:K) {
    int best = k;
    for (i in (k + 1):K) {
      best = abs(work[i, k]) > abs(work[best, k]) ? i : best;
    }
    if (best != k) {
      for (j in k:(2 * K)) {
        real held = work[k, j];
        work[k, j] = work[best, j];
        work[best, j] = -held;
      }
    }
    for (i in 1:K) {
      if (i != k && work[k, k] != 0) {
        real multiple = work[i, k] / work[k, k];
        for (j in k:(2 * K)) {
          work[i, j] -= multiple * work[k, j];
        }
      }
    }
  }
  return work;
}

matrix inverse_from_elimination(matrix work) {
  int K = rows(work);
  matrix[K, K] X;
  for (i in 1:K) {
    for (j in 1:K) {
      X[i, j] = work[i, K + j] / work[i, i];
    }
  }
  return X;
}

matrix constant_matrix(matrix A) {
  matrix[rows(A), cols(A)] values;
  for (i in 1:rows(A)) {
    for (j in 1:cols(A)) {
      values[i, j] = constant(A[i, j]);
    }
  }
  return values;
}

// One step of iterative refinement improves the solution and provides its exact derivative.
matrix mdivide_left(matrix A, matrix B) {
  require_system(A, rows(B));
  matrix[rows(A), rows(A)] inverse_A = inverse_from_elimination(eliminate(A));
  matrix[rows(B), cols(B)] X = inverse_A * constant_matrix(B);
  matrix[rows(B), cols(B)] residual = B - A * X;
  return X + inverse_A * residual;
}

vector mdivide_left(matrix A, vector b) {
  return col(mdivide_left(A, rep_matrix(b, 1)), 1);
}

matrix mdivide_right(matrix B, matrix A) {
  return mdivide_left(A', B')';
}

row_vector mdivide_right(row_vector b, matrix A) {
  return mdivide_left(A', b')';
}

matrix inverse(matrix A) {
  return mdivide_left(A, identity_matrix(rows(A)));
}

// Zero, with the derivative of the log of the determinant's magnitude where that is finite.
real log_determinant_change(matrix A, matrix work) {
  int K = rows(A);
  real total = 0;
  for (i in 1:K) {
    for (j in 1:K) {
      real slope = work[i, K + j] / work[i, i];
      total += is_finite(slope) ? slope * change(A[j, i]) : 0;
    }
  }
  return total;
}

real determinant(matrix A) {
  matrix[rows(A), 2 * rows(A)] work = eliminate(A);
  return prod(diagonal(work)) * (1 + log_determinant_change(A, work));
}

real log_determinant(matrix A) {
  matrix[rows(A), 2 * rows(A)] work = eliminate(A);
  return sum(log(abs(diagonal(work)))) + log_determinant_change(A, work);
}

// Gram-Schmidt on the longest remaining column gives G = Q * R, where the columns of Q and rows
// of R beyond the rank are zero. Ones on the diagonal of R * R' replace them.
matrix generalized_inverse(matrix G) {
  int M = rows(G);
  int N = cols(G);
  int S = min(M, N);
  matrix[M, N] rest = G;
  matrix[S, M] Qt;
  matrix[S, N] R;
  vector[S] beyond_rank;
  real noise = 0;
  for (s in 1:S) {
    int best = 1;
    real longest = 0;
    for (j in 1:N) {
      real length = constant(norm2(col(rest, j)));
      best = length > longest ? j : best;
      longest = fmax(longest, length);
    }
    noise = fmax(noise, 4 * S * machine_precision() * longest);
    beyond_rank[s] = longest <= noise;
    vector[M] direction = rep_vector(0, M);
    if (longest > noise) {
      direction = col(rest, best) / norm2(col(rest, best));
    }
    row_vector[N] along = direction' * rest;
    rest -= direction * along;
    Qt[s] = direction';
    R[s] = along;
  }
  matrix[S, S] gram = add_diag(tcrossprod(R), beyond_rank);
  return R' * mdivide_left_spd(gram, Qt);
}

// A \ B by Gaussian elimination with partial pivoting, for use inside `without_derivative`. The
// result is not finite if A is singular.
matrix solve_by_elimination(matrix A, matrix B) {
  int K = rows(B);
  int C = cols(B);
  matrix[K, K] U = A;
  matrix[K, C] X = B;
  for (k in 1:K) {
    int distance = 0;
    real largest = 0;
    for (i in k:K) {
      distance = fabs(U[i, k]) > largest ? i - k : distance;
      largest = fabs(U[i, k]) > largest ? fabs(U[i, k]) : largest;
    }
    for (i in (k + 1):K) {
      if (i == k + distance) {
        for (j in k:K) {
          real held = U[k, j];
          U[k, j] = U[i, j];
          U[i, j] = held;
        }
        for (c in 1:C) {
          real held = X[k, c];
          X[k, c] = X[i, c];
          X[i, c] = held;
        }
      }
    }
    U[k, k] = inv(U[k, k]);
    for (i in (k + 1):K) {
      real multiple = -U[i, k] * U[k, k];
      if (multiple != 0) {
        for (j in (k + 1):K) {
          U[i, j] += multiple * U[k, j];
        }
        for (c in 1:C) {
          X[i, c] += multiple * X[k, c];
        }
      }
    }
  }
  for (step in 1:K) {
    int k = K + 1 - step;
    for (c in 1:C) {
      X[k, c] *= U[k, k];
    }
    for (i in 1:(k - 1)) {
      for (c in 1:C) {
        X[i, c] -= U[i, k] * X[k, c];
      }
    }
  }
  return X;
}
