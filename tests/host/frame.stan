functions {
  vector flat(real x) {
    return [x]';
  }
  vector flat(int x) {
    return [-1, x]';
  }
  vector flat(complex z) {
    return [get_real(z), get_imag(z)]';
  }
  vector flat(vector x) {
    return append_row(size(x), x);
  }
  vector flat(row_vector x) {
    return append_row(-2, flat(x'));
  }
  vector flat(array[] real x) {
    return append_row(-3, flat(to_vector(x)));
  }
  vector flat(array[] int x) {
    return append_row(-4, flat(to_vector(x)));
  }
  vector flat(matrix x) {
    vector[2 + rows(x) * cols(x)] y;
    y[1] = rows(x);
    y[2] = cols(x);
    for (i in 1:rows(x)) {
      for (j in 1:cols(x)) {
        y[2 + (i - 1) * cols(x) + j] = x[i, j];
      }
    }
    return y;
  }
  vector flat(array[,] real x) {
    return size(x) ? append_row(flat(x[1]), flat(x[2:])) : [-5]';
  }
  vector flat(array[,] int x) {
    return size(x) ? append_row(flat(x[1]), flat(x[2:])) : [-6]';
  }
  vector flat(array[] vector x) {
    return size(x) ? append_row(flat(x[1]), flat(x[2:])) : [-7]';
  }
  vector flat(array[] matrix x) {
    return size(x) ? append_row(flat(x[1]), flat(x[2:])) : [-8]';
  }
  vector flat(complex_vector x) {
    return append_row(flat(get_real(x)), flat(get_imag(x)));
  }
  vector flat(complex_row_vector x) {
    return append_row(flat(get_real(x)), flat(get_imag(x)));
  }
  vector flat(complex_matrix x) {
    return append_row(flat(get_real(x)), flat(get_imag(x)));
  }
  vector padded(vector x, int width) {
    return append_row(append_row(size(x), x), zeros_vector(width - 1 - size(x)));
  }

  // A deterministic matrix with no special structure.
  matrix scatter(int M, int N, int seed) {
    matrix[M, N] x;
    int state = seed;
    for (i in 1:M) {
      for (j in 1:N) {
        state = (75 * state + 74) % 65537;
        x[i, j] = state / 16384.0 - 2;
      }
    }
    return x;
  }
  matrix mirrored(int N, int seed) {
    return symmetrize_from_lower_tri(scatter(N, N, seed));
  }
  int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
  }
  int depth(int n) {
    if (n == 0) {
      return 0;
    }
    return 1 + depth(n - 1);
  }
  int refuse(int n) {
    reject("refused ", n);
    return 0;
  }
  vector same(vector x) {
    return x;
  }
  tuple(vector, vector) twice(vector x) {
    return (x, x);
  }
  real first(tuple(real, array[] real) t) {
    return t.1 / 2 + t.2[1] / 2;
  }
  real mine_lpdf(real y, real mu) {
    return normal_lupdf(y | mu, 2);
  }
  real part(array[] real x, int start, int end, vector w, real shift) {
    return dot_product(to_vector(x), w[start:end]) + shift * size(x);
  }
  vector job(vector shared, vector own, data array[] real x, data array[] int n) {
    return rep_vector(sum(shared) * own[1] + x[1], n[1]);
  }
  real shifted_rng(real mu) {
    return mu + std_normal_rng();
  }
}
data {
  int which;
  int repeats;
}
transformed data {
  int zero = 0;
  real nought = 0;
  real inf = positive_infinity();
  real nan = not_a_number();
  vector[0] none;
  vector[4] v = [1.5, -2, 0.25, 3]';
  vector[3] u = [0.2, 0.5, 0.3]';
  row_vector[3] r = [2, -1, 0.5];
  vector[12] many = linspaced_vector(12, 0.05, 0.95);
  array[4] int ns = {3, 1, 2, 3};
  array[4] real xs = {0.5, 2.5, -1, 2};
  array[2, 3] int grid = {{1, 2, 3}, {4, 5, 6}};
  array[3] vector[2] vs = {[1, 2]', [3, 5]', [-1, 0.5]'};
  matrix[3, 4] m = [[1, 2, 3, 4], [5, 6.5, 7, 8], [-9, 10, 11, 12.5]];
  matrix[3, 3] A = [[2, -1, 0.5], [0.3, 1, 4], [-2, 0.7, 1]];
  matrix[3, 3] S = [[4, 1, -0.5], [1, 3, 0.2], [-0.5, 0.2, 2]];
  matrix[3, 3] L = [[2, 0, 0], [0.5, 1.5, 0], [-1, 0.3, 0.8]];
  matrix[3, 3] P = [[0.8, 0.1, 0.1], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]];
  array[2] matrix[3, 4] ms = {m, 2 * m + 1};
  complex z = 1.5 - 2i;
  complex_vector[3] zs = [1 + 2i, -0.5i, 3]';
  complex_matrix[3, 3] Z = to_complex(A, S);
  vector[repeats] out;
  // CASES
}
transformed parameters {
  vector[repeats] shown = out;
}
