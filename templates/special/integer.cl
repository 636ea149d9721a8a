// Return i if it is in range, else 0, so that a failed or skipped check cannot corrupt memory.
int stan_safe(int i, int n) {
  return i >= 0 && i < n ? i : 0;
}

// A CPU traps on division by 0, and on INT_MIN / -1.
int stan_quotient(int a, int b) {
  return b == 0 ? 0 : b == -1 ? -a : a / b;
}

int stan_remainder(int a, int b) {
  return b == 0 || b == -1 ? 0 : a % b;
}
