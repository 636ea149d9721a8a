parameters {
  real mu;
  tuple(real<lower=0>, simplex[2]) pair;
}
model {
  mu ~ normal(3, 1);
  pair.1 ~ lognormal(0, 1);
  pair.2 ~ dirichlet([2, 2]');
}
generated quantities {
  matrix[2, 2] grid = [[1, 2], [3, 4]] * mu;
}
