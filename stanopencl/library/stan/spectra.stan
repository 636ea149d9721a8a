// The symmetric eigendecomposition and the singular value decomposition. The sign of a vector
// depends on the rotations that computed it, so these are Stan's algorithms (Golub and Van Loan,
// sections 8.3 and 8.6). The derivatives are in closed form, and not finite at a repeated value.

vector eigenvalues_sym(matrix A) {
  return eigendecompose_sym(A).2;
}

matrix eigenvectors_sym(matrix A) {
  return eigendecompose_sym(A).1;
}

tuple(matrix, vector) eigendecompose_sym(matrix A) {
  require_symmetric("m", A);
  int N = rows(A);
  tuple(matrix[N, N], vector[N]) parts = without_derivative(diagonalize_symmetric(A));
  matrix[N, N] rotated = parts.1' * A * parts.1;
  matrix[N, N] turn;
  for (i in 1:N) {
    for (j in 1:N) {
      // For nearly equal values the adjoints of [i, j] and [j, i] are huge and opposite. Averaging
      // cancels them here, before the rotation back spreads their rounding errors.
      turn[i, j] = i == j ? 0 : 0.5 * (rotated[i, j] + rotated[j, i]) / (parts.2[j] - parts.2[i]);
    }
  }
  return (with_derivative(parts.1, parts.1 * turn), with_derivative(parts.2, diagonal(rotated)));
}

// The largest magnitude in A, or 1 if A is zero. It is NaN if an element is not finite.
real compute_matrix_scale(matrix A) {
  real largest = 0;
  real poison = 0;
  for (i in 1:rows(A)) {
    for (j in 1:cols(A)) {
      largest = fmax(largest, fabs(A[i, j]));
      poison += A[i, j] - A[i, j];
    }
  }
  return (largest > 0 ? largest : 1) + poison;
}

// The ascending order of `keys`, with ties ordered as by a selection sort.
array[] int sort_indices_by_selection(vector keys) {
  int N = size(keys);
  array[N] int order;
  for (i in 1:N) {
    order[i] = i;
  }
  for (i in 1:N) {
    int best = i;
    for (j in (i + 1):N) {
      best = keys[order[j]] < keys[order[best]] ? j : best;
    }
    int held = order[i];
    order[i] = order[best];
    order[best] = held;
  }
  return order;
}

// Householder tridiagonalization, then implicit QR steps with Wilkinson's shift.
tuple(matrix, vector) diagonalize_symmetric(matrix A) {
  int N = rows(A);
  real scale = compute_matrix_scale(A);
  matrix[N, N] T = symmetrize_from_lower_tri(A) / scale;
  matrix[N, N] reflectors = rep_matrix(0, N, N);
  vector[N] band = zeros_vector(N);  // element k is below the diagonal in column k
  for (k in 1:(N - 1)) {
    vector[N] u = compute_reflector(col(T, k), k + 1);
    vector[N] image = T * u;
    vector[N] w = image - 0.5 * dot_product(u, image) * u;
    for (i in k:N) {
      for (j in k:N) {
        T[i, j] -= u[i] * w[j] + w[i] * u[j];
      }
    }
    reflectors[k] = u';
    band[k] = T[k + 1, k];
  }
  vector[N] values = diagonal(T);
  matrix[N, N] basis = multiply_reflectors(reflectors, N)';  // one vector in each row
  int last = 0;
  for (iteration in 0:(30 * N)) {
    // The last block whose band has no zero is from `first` to `last`.
    int first = 1;
    last = 0;
    for (k in 1:(N - 1)) {
      if (!(fabs(band[k]) > machine_precision() * sqrt(fabs(values[k]) + fabs(values[k + 1])))) {
        band[k] = 0;
      } else {
        first = last == k ? first : k;
        last = k + 1;
      }
    }
    if (last == 0) {
      break;
    }
    real gap = 0.5 * (values[last - 1] - values[last]);
    real root = (gap >= 0 ? 1 : -1) * hypot(gap, band[last - 1]);
    real x = values[first] - (values[last] - square(band[last - 1]) / (gap + root));
    real bulge = band[first];
    for (k in first:(last - 1)) {
      if (bulge != 0) {
        real radius = hypot(x, bulge);
        real c = x / radius;
        real s = bulge / radius;
        if (k > first) {
          band[k - 1] = radius;
        }
        real top = c * (c * values[k] + s * band[k]) + s * (c * band[k] + s * values[k + 1]);
        real left = c * band[k] - s * values[k];
        real right = c * values[k + 1] - s * band[k];
        x = c * left + s * right;
        values[k] = top;
        values[k + 1] = c * right - s * left;
        band[k] = x;
        bulge = s * band[k + 1];
        band[k + 1] *= c;
        for (j in 1:N) {
          real held = basis[k, j];
          basis[k, j] = c * held + s * basis[k + 1, j];
          basis[k + 1, j] = c * basis[k + 1, j] - s * held;
        }
      }
    }
  }
  require(last == 0, "the iteration did not converge");
  array[N] int order = sort_indices_by_selection(values);
  return (basis[order]' + (scale - scale), scale * values[order]);
}

vector singular_values(matrix A) {
  return svd(A).2;
}

matrix svd_U(matrix A) {
  return svd(A).1;
}

matrix svd_V(matrix A) {
  return svd(A).3;
}

tuple(matrix, vector, matrix) svd(matrix A) {
  int M = rows(A);
  int N = cols(A);
  int K = min(M, N);
  tuple(matrix[M, K], vector[K], matrix[N, K]) parts = without_derivative(diagonalize_general(A));
  vector[K] values = parts.2;
  matrix[M, K] image = A * parts.3;
  matrix[N, K] coimage = A' * parts.1;
  matrix[K, K] core = parts.1' * image;
  matrix[K, K] left_turn;
  matrix[K, K] right_turn;
  for (i in 1:K) {
    for (j in 1:K) {
      real weight = i == j ? 0 : inv((values[j] - values[i]) * (values[j] + values[i]));
      left_turn[i, j] = weight * (core[i, j] * values[j] + core[j, i] * values[i]);
      right_turn[i, j] = weight * (core[i, j] * values[i] + core[j, i] * values[j]);
    }
  }
  // Only the vectors of the longer side can leave their span.
  matrix[M, K] U = with_derivative(parts.1, parts.1 * left_turn + diag_post_multiply(
    image - parts.1 * core, M > N ? inv(values) : zeros_vector(K)));
  matrix[N, K] V = with_derivative(parts.3, parts.3 * right_turn + diag_post_multiply(
    coimage - parts.3 * core', N > M ? inv(values) : zeros_vector(K)));
  return (U[1:(K > 0 ? M : 0)], with_derivative(values, diagonal(core)), V[1:(K > 0 ? N : 0)]);
}

// Factors A, which has no more columns than rows, as Q * R * P'. R is square, and is A if A is.
// Otherwise this is the QR decomposition with column pivoting.
tuple(matrix, matrix, matrix) reduce_to_square(matrix A) {
  int M = rows(A);
  int K = cols(A);
  matrix[M, K] R = A;
  matrix[K, K] P = identity_matrix(K);
  matrix[K, M] reflectors = rep_matrix(0, K, M);
  for (k in 1:(M > K ? K : 0)) {
    int best = k;
    real longest = -1;
    for (j in k:K) {
      real length = dot_self(R[k:M, j]);
      best = length > longest ? j : best;
      longest = fmax(longest, length);
    }
    R[:, {k, best}] = R[:, {best, k}];
    P[:, {k, best}] = P[:, {best, k}];
    vector[M] u = compute_reflector(col(R, k), k);
    reflectors[k] = u';
    R = apply_reflector(u, R);
    for (i in (k + 1):M) {
      R[i, k] = 0;
    }
  }
  return (multiply_reflectors(reflectors, K), R[1:K], P);
}

// The cosines and sines of the left and right rotations that diagonalize [[a, b], [c, d]]. One
// rotation makes the matrix symmetric, and a Jacobi rotation then diagonalizes it.
tuple(real, real, real, real) diagonalize_2x2(real a, real b, real c, real d) {
  real skew = c - b;
  real length = (skew > 0 ? 1 : -1) * hypot(a + d, skew);
  real c1 = fabs(skew) >= 2.2250738585072014e-308 ? (a + d) / length : 1;
  real s1 = fabs(skew) >= 2.2250738585072014e-308 ? skew / length : 0;
  real y = c1 * b + s1 * d;
  real ratio = (c1 * a + s1 * c - (c1 * d - s1 * b)) / (2 * fabs(y));
  real tangent = 2 * fabs(y) < 2.2250738585072014e-308 ? 0
                 : ((ratio > 0) == (y > 0) ? -1 : 1) / (fabs(ratio) + hypot(ratio, 1));
  real c2 = inv(hypot(1, tangent));
  real s2 = tangent * c2;
  return (c1 * c2 + s1 * s2, c1 * s2 - s1 * c2, c2, s2);
}

// Two-sided Jacobi sweeps over the square factor of A or of its transpose.
tuple(matrix, vector, matrix) diagonalize_general(matrix A) {
  int M = rows(A);
  int N = cols(A);
  int K = min(M, N);
  int L = max(M, N);
  real scale = compute_matrix_scale(A);
  matrix[L, K] tall;
  for (i in 1:L) {
    for (j in 1:K) {
      tall[i, j] = A[N > M ? j : i, N > M ? i : j] / scale;
    }
  }
  tuple(matrix[L, K], matrix[K, K], matrix[K, K]) factors = reduce_to_square(tall);
  matrix[K, K] W = N > M ? factors.2' : factors.2;
  matrix[M, K] U = N > M ? factors.3 : factors.1;
  matrix[N, K] V = N > M ? factors.1 : factors.3;
  real largest = max(abs(diagonal(W)));
  int has_rotated = 1;
  for (sweep in 1:100) {
    if (!has_rotated) {
      break;
    }
    has_rotated = 0;
    for (p in 2:K) {
      for (q in 1:(p - 1)) {
        if (fmax(fabs(W[p, q]), fabs(W[q, p]))
            > fmax(2.2250738585072014e-308, 2 * machine_precision() * largest)) {
          tuple(real, real, real, real) r = diagonalize_2x2(W[p, p], W[p, q], W[q, p], W[q, q]);
          matrix[2, 2] left = [[r.1, r.2], [-r.2, r.1]];
          matrix[2, 2] right = [[r.3, r.4], [-r.4, r.3]];
          array[2] int pair = {p, q};
          W[pair] = left' * W[pair];
          W[:, pair] = W[:, pair] * right;
          U[:, pair] = U[:, pair] * left;
          V[:, pair] = V[:, pair] * right;
          largest = fmax(largest, fmax(fabs(W[p, p]), fabs(W[q, q])));
          has_rotated = 1;
        }
      }
    }
  }
  require(!has_rotated, "the iteration did not converge");
  for (k in 1:K) {
    U[:, k] *= W[k, k] < 0 ? -1 : 1;
  }
  vector[K] values = abs(diagonal(W));
  array[K] int order = sort_indices_by_selection(-values);
  return (U[:, order] + (scale - scale), scale * values[order], V[:, order] + (scale - scale));
}
