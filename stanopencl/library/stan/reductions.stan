// Functions that reduce a container to a number, and the scans and normalizers built on them.

// Zero, with the derivative of x. A function with a closed-form derivative computes on constants,
// which need no tape, and adds that derivative times this value.
real change(real x) {
  return x - constant(x);
}

real sum(vector x) {
  real total = 0;
  for (i in 1:size(x)) {
    total += x[i];
  }
  return total;
}

int sum(array[] int x) {
  int total = 0;
  for (i in 1:size(x)) {
    total += x[i];
  }
  return total;
}

real sum(matrix x) {
  real total = 0;
  for (i in 1:rows(x)) {
    for (j in 1:cols(x)) {
      total += x[i, j];
    }
  }
  return total;
}

real prod(vector x) {
  real total = 1;
  for (i in 1:size(x)) {
    total *= x[i];
  }
  return total;
}

int prod(array[] int x) {
  int total = 1;
  for (i in 1:size(x)) {
    total *= x[i];
  }
  return total;
}

real prod(matrix x) {
  return prod(to_vector(x));
}

// On a tie, the derivative goes to the first element.
real max(vector x) {
  real best = negative_infinity();
  for (i in 1:size(x)) {
    best = i == 1 || x[i] > best ? x[i] : best;
  }
  return best;
}

int max(array[] int x) {
  require_elements("Array", size(x));
  int best = -2147483647 - 1;
  for (i in 1:size(x)) {
    best = max(best, x[i]);
  }
  return best;
}

real max(matrix x) {
  return max(to_vector(x));
}

real min(vector x) {
  return -max(-x);
}

int min(array[] int x) {
  require_elements("Array", size(x));
  int best = 2147483647;
  for (i in 1:size(x)) {
    best = min(best, x[i]);
  }
  return best;
}

real min(matrix x) {
  return min(to_vector(x));
}

real mean(vector x) {
  require_elements("Argument", size(x));
  return sum(x) / size(x);
}

real mean(matrix x) {
  require_elements("Argument", num_elements(x));
  return sum(x) / num_elements(x);
}

// The deviations sum to zero, so the mean's own derivative drops out.
real variance(vector x) {
  real centre = constant(mean(x));
  return size(x) == 1 ? 0 : dot_self(x - centre) / (size(x) - 1);
}

real variance(matrix x) {
  return variance(to_vector(x));
}

// At the kink where all elements are equal, Stan gives each the derivative 1 / sqrt(N).
real sd(vector x) {
  int N = size(x);
  real spread = variance(x);
  real result = sqrt(constant(spread));
  if (!((N - 1) * spread < 1e-20)) {
    result = sqrt(spread);
  } else if (N > 1) {
    result += change(sum(x)) / sqrt(N);
  }
  return result;
}

real sd(matrix x) {
  return sd(to_vector(x));
}

real dot_product(vector x, vector y) {
  require_equal_sizes("Size of the first vector", size(x), "size of the second", size(y));
  real total = 0;
  for (i in 1:size(x)) {
    total += x[i] * y[i];
  }
  return total;
}

real dot_self(vector x) {
  real total = 0;
  for (i in 1:size(x)) {
    total += square(x[i]);
  }
  return total;
}

real norm1(vector x) {
  return sum(abs(x));
}

real norm2(vector x) {
  return sqrt(dot_self(x));
}

real squared_distance(vector x, vector y) {
  require_equal_sizes("Size of the first vector", size(x), "size of the second", size(y));
  return dot_self(x - y);
}

real distance(vector x, vector y) {
  return sqrt(squared_distance(x, y));
}

vector cumulative_sum(vector x) {
  vector[size(x)] totals;
  real total = 0;
  for (i in 1:size(x)) {
    total += x[i];
    totals[i] = total;
  }
  return totals;
}

array[] int cumulative_sum(array[] int x) {
  array[size(x)] int totals;
  int total = 0;
  for (i in 1:size(x)) {
    total += x[i];
    totals[i] = total;
  }
  return totals;
}

// The shift to subtract from x so that exp cannot overflow. An infinite maximum needs no shift: the
// sum of the exponentials is then exactly 0 or infinite.
real exponent_shift(vector x) {
  real largest = negative_infinity();
  for (i in 1:size(x)) {
    largest = fmax(largest, constant(x[i]));
  }
  return is_inf(largest) ? 0 : largest;
}

real log_sum_exp(vector x) {
  real shift = exponent_shift(x);
  return shift + log(sum(exp(x - shift)));
}

real log_sum_exp(matrix x) {
  return log_sum_exp(to_vector(x));
}

vector softmax(vector x) {
  real shift = exponent_shift(x);
  vector[size(x)] weights = exp(x - shift);
  return weights / sum(weights);
}

vector log_softmax(vector x) {
  require_elements("Argument", size(x));
  real shift = exponent_shift(x);
  real log_total = log(sum(exp(x - shift)));
  return x - shift - log_total;
}

// The weights are outside the exponent, so that the derivative is correct at a weight of 0.
real log_mix(vector theta, vector lambda) {
  require_equal_sizes("Number of weights", size(theta), "number of log densities", size(lambda));
  check_a_probability("Weights", theta);
  check_finite("Log densities", lambda);
  real shift = exponent_shift(log(theta) + lambda);
  real total = 0;
  for (k in 1:size(theta)) {
    real gap = lambda[k] - shift;
    total += theta[k] * exp(gap > 709 ? 709 : gap);
  }
  return shift + log(total);
}

real log_mix(vector theta, array[] vector lambda) {
  check_a_probability("Weights", theta);
  real total = 0;
  for (n in 1:size(lambda)) {
    total += log_mix(theta, lambda[n]);
  }
  return total;
}

array[] vector softmax(array[] vector x) {
  array[size(x)] vector[rows(to_matrix(x))] y;
  for (n in 1:size(x)) {
    y[n] = softmax(x[n]);
  }
  return y;
}

array[] vector log_softmax(array[] vector x) {
  array[size(x)] vector[rows(to_matrix(x))] y;
  for (n in 1:size(x)) {
    y[n] = log_softmax(x[n]);
  }
  return y;
}
