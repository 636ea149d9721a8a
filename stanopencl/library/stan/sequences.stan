// Sorting, ranks and quantiles, and generated sequences.

int binary_digits(int n) {
  int digits = 0;
  for (place in 0:30) {
    digits += n >= power_of_two(place);
  }
  return digits;
}

int power_of_two(int exponent) {
  return raw_to_int(exp2(exponent) + 0.5);
}

// A stable bottom-up merge sort.
array[] int sort_indices_asc(vector x) {
  int N = size(x);
  array[N] int order;
  for (k in 1:N) {
    order[k] = k;
  }
  for (pass in 1:binary_digits(N - 1)) {
    int width = power_of_two(pass - 1);
    array[N] int runs = order;
    for (pair in 0:((N - 1) %/% width %/% 2)) {
      int first = 2 * pair * width + 1;
      int middle = min(first + width, N + 1);
      int last = min(middle + width - 1, N);
      int left = first;
      int right = middle;
      for (k in first:last) {
        int take_right = left == middle || (right <= last && x[runs[right]] < x[runs[left]]);
        order[k] = runs[take_right ? right : left];
        right += take_right;
        left += !take_right;
      }
    }
  }
  return order;
}

array[] int sort_indices_desc(vector x) {
  return sort_indices_asc(-x);
}

vector sort_asc(vector x) {
  check_not_nan("Argument", x);
  return x[sort_indices_asc(x)];
}

array[] int sort_asc(array[] int x) {
  return x[sort_indices_asc(x)];
}

vector sort_desc(vector x) {
  check_not_nan("Argument", x);
  return x[sort_indices_desc(x)];
}

array[] int sort_desc(array[] int x) {
  return x[sort_indices_desc(x)];
}

int rank(vector x, int s) {
  real value = x[s];
  int below = 0;
  for (i in 1:size(x)) {
    below += x[i] < value;
  }
  return below;
}

real quantile_of_sorted(vector x, real p) {
  real position = (size(x) - 1) * p;
  int whole = raw_to_int(position);
  real fraction = position - whole;
  return fraction == 0 ? x[whole + 1] : (1 - fraction) * x[whole + 1] + fraction * x[whole + 2];
}

real quantile(vector x, real p) {
  check_a_probability("Probability", p);
  vector[size(x)] sorted = sort_asc(x);
  return size(x) == 0 ? 0 : quantile_of_sorted(sorted, p);
}

array[] real quantile(vector x, array[] real p) {
  check_a_probability("Probabilities", p);
  vector[size(x)] sorted = sort_asc(x);
  array[size(x) == 0 ? 0 : size(p)] real quantiles;
  for (k in 1:size(quantiles)) {
    quantiles[k] = quantile_of_sorted(sorted, p[k]);
  }
  return quantiles;
}

void require_spacing(int K, real low, real high) {
  check_nonnegative("Size", K);
  check_finite("Lower end", low);
  check_finite("Upper end", high);
  require(high >= low, "Upper end is ", high, ", but must be at least the lower end, ", low);
}

vector linspaced_vector(int K, real low, real high) {
  require_spacing(K, low, high);
  vector[K] x;
  for (k in 1:K) {
    x[k] = k == K ? high : low + (k - 1) * ((high - low) / (K - 1));
  }
  return x;
}

row_vector linspaced_row_vector(int K, real low, real high) {
  return linspaced_vector(K, low, high)';
}

array[] real linspaced_array(int K, real low, real high) {
  return to_array_1d(linspaced_vector(K, low, high));
}

// The steps are equal and never pass `high`; with too few integers, each repeats equally often.
array[] int linspaced_int_array(int K, int low, int high) {
  require_spacing(K, low, high);
  int span = high - low;
  array[K] int x;
  for (k in 1:K) {
    if (K == 1) {
      x[k] = high;
    } else if (span + 1 < K) {
      x[k] = low + (k - 1) %/% ((K + span) %/% (span + 1));
    } else {
      x[k] = low + (k - 1) * (span %/% (K - 1));
    }
  }
  return x;
}

array[] int one_hot_int_array(int K, int hot) {
  check_positive("Size", K);
  require_category("Position", hot, K);
  array[K] int x;
  for (k in 1:K) {
    x[k] = k == hot;
  }
  return x;
}

vector one_hot_vector(int K, int hot) {
  return to_vector(one_hot_int_array(K, hot));
}

row_vector one_hot_row_vector(int K, int hot) {
  return one_hot_vector(K, hot)';
}

array[] real one_hot_array(int K, int hot) {
  return to_array_1d(one_hot_vector(K, hot));
}

vector uniform_simplex(int K) {
  check_positive("Size", K);
  return rep_vector(1.0 / K, K);
}

array[] row_vector to_row_vector_array(matrix A) {
  array[rows(A)] row_vector[cols(A)] result;
  for (i in 1:rows(A)) {
    result[i] = A[i];
  }
  return result;
}

array[] vector to_vector_array(matrix A) {
  array[cols(A)] vector[rows(A)] result;
  for (j in 1:cols(A)) {
    result[j] = col(A, j);
  }
  return result;
}
