real score(array[] vector y) {
  real total = 0;
  for (n in 1:size(y)) {
    for (i in 1:size(y[n])) {
      total += (1 + 0.3 * n + i) * y[n, i];
    }
  }
  return total;
}

real score(array[,] real y) {
  return sum(to_matrix(y) * [1, 3]') + y[2, 1];
}

vector predation(real t, vector y, real rate, int power) {
  return [rate * y[1] - y[1] * y[2] + 0.1 * sin(t) ^ 2, y[1] * y[2] - y[2] ^ power]';
}

vector spring(real t, vector y, real force) {
  return [y[2], force - 4 * y[1]]';
}

vector mixing(real t, vector y, matrix A, array[] vector inputs, data array[] real x_r,
              array[] int x_i) {
  tuple(real, vector[2]) state = (x_r[1], -(A * A' + diag_matrix(inputs[2])) \ y);
  for (k in 1:x_i[1]) {
    state.2[k] = state.2[k] * state.1 + inputs[1, k] * exp(normal_lpdf(t | y[3 - k], 1));
    if (k > 1) {
      state.2[1] *= t > -1 ? inv_logit(state.2[k]) : log(-y[1]);
    }
  }
  return state.2;
}

vector robertson(real t, vector y, vector k) {
  real first = k[1] * y[1] - k[2] * y[2] * y[3];
  real second = k[3] * square(y[2]);
  return [-first, first - second, second]';
}

array[] real legacy_flow(real t, array[] real y, array[] real theta, array[] real x_r,
                         array[] int x_i) {
  array[2] real rates;
  rates[1] = -theta[1] * y[1] / (theta[2] + y[1]) + x_r[2] * t;
  rates[x_i[1]] = theta[3] * y[1] - x_r[1] * y[2];
  return rates;
}

vector curves(vector x, vector a) {
  return [x[1] ^ 3 + a[1] * x[1] - x[2] - a[2], exp(x[2]) + x[1] - 3 - a[3]]';
}

vector legacy_curves(vector x, vector a, data array[] real x_r, array[] int x_i) {
  return curves(x, a) * x_r[x_i[1]];
}

vector saturating(vector x, real a) {
  return atan(x) + 0.01 * x - 0.5 * a;
}

vector implicit_flow(real t, vector y, real a) {
  return -solve_powell(saturating, [0.5]', a * y[1]);
}

real variadic_bell(real x, real xc, real mu, real sigma) {
  return exp(normal_lpdf(x | mu, sigma)) * (2 + tanh(x));
}

real bell(real x, real xc, array[] real theta, array[] real x_r, array[] int x_i) {
  return exp(-0.5 * square((x - theta[1]) / theta[2])) / (sqrt(2 * pi()) * theta[2])
         * (2 + tanh(x));
}

real beta_kernel(real x, real xc, array[] real theta, array[] real x_r, array[] int x_i) {
  return x ^ (theta[1] - 1) * (x > 0.5 ? xc : 1 - x) ^ (theta[2] - 1);
}

real mixture(real x, real xc, array[] real theta, array[] real x_r, array[] int x_i) {
  return exp(normal_lpdf(x_r[1] | x ^ 4, theta[1]) + exponential_lpdf(x | theta[2]));
}
