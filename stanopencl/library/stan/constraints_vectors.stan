// Ordered, unit, simplex and sum-to-zero vectors, and the corresponding matrix types.

vector ordered_jacobian(vector x) {
  vector[size(x)] steps;
  for (k in 1:size(x)) {
    steps[k] = k == 1 ? x[k] : exp(x[k]);
    jacobian += k == 1 ? 0 : x[k];
  }
  return cumulative_sum(steps);
}

vector ordered_unconstrain(vector y) {
  require_ordered("Ordered variable", y);
  vector[size(y)] x;
  for (k in 1:size(y)) {
    x[k] = k == 1 ? y[k] : log(y[k] - y[k - 1]);
  }
  return x;
}

void validate_ordered(vector y) {
  require_ordered("", y);
}

vector positive_ordered_jacobian(vector x) {
  jacobian += sum(x);
  return cumulative_sum(exp(x));
}

vector positive_ordered_unconstrain(vector y) {
  require_positive_ordered("Positive ordered variable", y);
  vector[size(y)] x;
  for (k in 1:size(y)) {
    x[k] = log(k == 1 ? y[k] : y[k] - y[k - 1]);
  }
  return x;
}

void validate_positive_ordered(vector y) {
  require_positive_ordered("", y);
}

void require_positive_ordered(string label, vector y) {
  if (size(y) > 0) {
    require(!(y[1] < 0), label, "[1] is ", y[1], ", but must not be negative");
  }
  require_ordered(label, y);
}

vector unit_vector_jacobian(vector x) {
  require_elements("Unit vector", size(x));
  real squared_length = dot_self(x);
  check_positive_finite("Squared length", squared_length);
  jacobian += -0.5 * squared_length;
  return x / sqrt(squared_length);
}

vector unit_vector_unconstrain(vector y) {
  require_unit_vector("Unit vector variable", y);
  return y;
}

void validate_unit_vector(vector y) {
  require_unit_vector("", y);
}

void require_unit_vector(string label, vector y) {
  require_elements(label, size(y));
  real squared_length = dot_self(y);
  require(nearly_equal(squared_length, 1), label,
          " is not a valid unit vector: its squared length differs from 1 by ", squared_length - 1);
}

// The vector with coordinates x in Helmert's orthonormal basis of the vectors that sum to zero.
// Basis vector k is k ones followed by -k, normalized.
vector from_helmert(vector x) {
  int N = size(x);
  vector[N] weights;
  for (k in 1:N) {
    weights[k] = x[k] / sqrt(k * (k + 1.0));
  }
  vector[N] from_the_end = cumulative_sum(reverse(weights));
  vector[N + 1] y;
  for (k in 1:(N + 1)) {
    y[k] = (k <= N ? from_the_end[N + 1 - k] : 0) - (k > 1 ? (k - 1) * weights[k - 1] : 0);
  }
  return y;
}

// The coordinates of y in Helmert's basis. They are invariant to adding a constant to y.
vector to_helmert(vector y) {
  vector[size(y)] totals = cumulative_sum(y);
  vector[size(y) - 1] x;
  for (k in 1:(size(y) - 1)) {
    x[k] = (totals[k] - k * y[k + 1]) / sqrt(k * (k + 1.0));
  }
  return x;
}

vector sum_to_zero_jacobian(vector x) {
  return from_helmert(x);
}

vector sum_to_zero_unconstrain(vector y) {
  require_zero_sum("Zero-sum variable", y);
  return to_helmert(y);
}

void validate_sum_to_zero(vector y) {
  require_zero_sum("", y);
}

// For a matrix, Stan's basis is Helmert's with the first element moved to the end.
vector from_turned_helmert(vector x) {
  vector[size(x) + 1] y = from_helmert(x);
  return append_row(tail(y, size(x)), y[1]);
}

vector to_turned_helmert(vector y) {
  return to_helmert(append_row(y[size(y)], head(y, size(y) - 1)));
}

matrix sum_to_zero_jacobian(matrix x) {
  matrix[rows(x), cols(x) + 1] wide;
  for (i in 1:rows(x)) {
    wide[i] = from_turned_helmert(x[i]')';
  }
  matrix[cols(x) + 1, rows(x) + 1] columns;
  for (j in 1:(cols(x) + 1)) {
    columns[j] = from_turned_helmert(col(wide, j))';
  }
  return columns';
}

matrix sum_to_zero_unconstrain(matrix y) {
  require_zero_sum("Zero-sum variable", to_vector(y));
  matrix[rows(y), cols(y) - 1] narrow;
  for (i in 1:rows(y)) {
    narrow[i] = to_turned_helmert(y[i]')';
  }
  matrix[cols(y) - 1, rows(y) - 1] columns;
  for (j in 1:(cols(y) - 1)) {
    columns[j] = to_turned_helmert(col(narrow, j))';
  }
  return columns';
}

// Stan checks only the sum of the whole matrix.
void validate_sum_to_zero(matrix y) {
  require_zero_sum("", to_vector(y));
}

void require_zero_sum(string label, vector y) {
  require_elements(label, size(y));
  real total = sum(y);
  require(nearly_equal(total, 0), label, " does not sum to zero, but to ", total);
}

vector simplex_jacobian(vector x) {
  int K = size(x) + 1;
  vector[K] logits = from_helmert(x);
  real log_total = log_sum_exp(logits);
  jacobian += 0.5 * log(K) - K * log_total;
  return exp(logits - log_total);
}

vector simplex_unconstrain(vector y) {
  require_simplex("Simplex variable", y);
  return to_helmert(log(y));
}

void validate_simplex(vector y) {
  require_simplex("", y);
}

matrix stochastic_row_jacobian(matrix x) {
  matrix[rows(x), cols(x) + 1] y;
  for (i in 1:rows(x)) {
    y[i] = simplex_jacobian(x[i]')';
  }
  return y;
}

matrix stochastic_row_unconstrain(matrix y) {
  matrix[rows(y), cols(y) - 1] x;
  for (i in 1:rows(y)) {
    x[i] = simplex_unconstrain(y[i]')';
  }
  return x;
}

void validate_stochastic_row(matrix y) {
  require_simplexes("", "row", y);
}

matrix stochastic_column_jacobian(matrix x) {
  return stochastic_row_jacobian(x')';
}

matrix stochastic_column_unconstrain(matrix y) {
  return stochastic_row_unconstrain(y')';
}

void validate_stochastic_column(matrix y) {
  require_simplexes("", "column", y');
}

// Checks that each row of y is a simplex. `line` names a row in the error message.
void require_simplexes(string label, string line, matrix y) {
  require_elements(label, num_elements(y));
  for (i in 1:rows(y)) {
    for (j in 1:cols(y)) {
      require(y[i, j] >= 0, label, " is not a valid stochastic matrix: element ", j, " of ", line,
              " ", i, " is ", y[i, j]);
    }
    real total = sum(y[i]);
    require(nearly_equal(total, 1), label, " is not a valid stochastic matrix: the sum of ", line,
            " ", i, " differs from 1 by ", total - 1);
  }
}
