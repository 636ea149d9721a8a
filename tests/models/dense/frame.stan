data {
  int<lower=0> N;
  matrix[N, N] C;
  matrix[N, 3] D;
  vector[N] y;
  array[N] real x;
  array[N] vector[2] places;
}
parameters {
  real<lower=0> rho, alpha;
  vector[N] v;
  matrix[N, 3] B;
  matrix[N, N] Z;
}
