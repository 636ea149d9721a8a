parameters {
  real sigma;
}
model {
  sigam ~ normal(0, 1);
}
