parameters {
  real mu
}
