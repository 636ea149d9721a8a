// The predicates that check_WORDS tests. All are false for NaN.

int is_not_nan(real x) {
  return !is_nan(x);
}

int is_finite(real x) {
  return fabs(x) < positive_infinity();
}

int is_finite(int n) {
  return 1;
}

int is_positive(real x) {
  return x > 0;
}

int is_positive(int n) {
  return n > 0;
}

int is_positive_finite(real x) {
  return x > 0 && x < positive_infinity();
}

int is_nonnegative(real x) {
  return x >= 0;
}

int is_nonnegative(int n) {
  return n >= 0;
}

int is_a_probability(real x) {
  return x >= 0 && x <= 1;
}

int is_0_or_1(int n) {
  return n >= 0 && n <= 1;
}
