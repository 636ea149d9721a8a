// The generalized hypergeometric series.

// The product of the elements of a + k, excluding element `skipped`.
real shifted_product(vector a, int k, int skipped) {
  real product = 1;
  for (i in 1:size(a)) {
    product *= i == skipped ? 1 : constant(a[i]) + k;
  }
  return product;
}

// Derivatives by a, b and z are computed in forward mode, so a long series needs no tape.
real hypergeometric_pFq(vector a, vector b, real z) {
  check_finite("a", a);
  check_finite("b", b);
  check_finite("z", z);
  int p = size(a);
  int q = size(b);
  real x = constant(z);
  int inside = p <= q || x == 0 || (p == q + 1 && abs(x) < 1);
  int on_the_edge = p == q + 1 && abs(x) == 1;
  require(inside || on_the_edge, "z is ", z, ", where the series does not converge");
  // Small terms can be followed by large ones until every b + k is positive.
  real last_pole = exponent_shift(-b);
  real term = 1;
  real total = 1;
  real magnitude = 1;
  vector[p + q + 1] term_slopes = rep_vector(0, p + q + 1);
  vector[p + q + 1] slopes = rep_vector(0, p + q + 1);
  int k = 0;
  int done = !inside && !on_the_edge;
  while (!done && k < 1000000 && is_finite(total)) {
    real above = shifted_product(a, k, 0);
    real below = shifted_product(b, k, 0) * (k + 1);
    if (below == 0 && term == 0) {
      done = 1;
    } else {
      real ratio = above * x / below;
      for (i in 1:(p + q + 1)) {
        real ratio_slope = i <= p ? shifted_product(a, k, i) * x / below
                           : i <= p + q ? -ratio / (constant(b[i - p]) + k) : above / below;
        term_slopes[i] = term_slopes[i] * ratio + term * ratio_slope;
        slopes[i] += term_slopes[i];
      }
      term *= ratio;
      total += term;
      magnitude += abs(term);
      k += 1;
      real size_now = abs(term) + (inside ? norm1(term_slopes) : 0);
      done = size_now == 0 || (size_now < 1e-17 * magnitude && abs(ratio) < 1 && k > last_pole);
    }
  }
  require(done && is_finite(total), "The series does not converge for z = ", z);
  require(term == 0 || abs(total) > 1e-8 * magnitude,
          "The series loses most of its digits to cancellation for z = ", z);
  real result = total + slopes[p + q + 1] * change(z);
  for (i in 1:(p + q)) {
    result += slopes[i] * change(i <= p ? a[i] : b[i - p]);
  }
  return result;
}

real hypergeometric_3F2(vector a, vector b, real z) {
  require_equal_sizes("Size of a", size(a), "the size needed", 3);
  require_equal_sizes("Size of b", size(b), "the size needed", 2);
  return hypergeometric_pFq(a, b, z);
}
