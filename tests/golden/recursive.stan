functions {
  void add_powers_lp(real x, int n) {
    target += -(x ^ n);
    if (n > 1) add_powers_lp(x, n - 1);
  }
}
parameters {
  real a;
}
model {
  add_powers_lp(a, 4);
}
