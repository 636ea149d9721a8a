parameters {
  real<lower=0> rate;
  matrix[2, 2] A;
  real innocent;
}
transformed parameters {
  matrix[2, 2] scaled = rate * A;
}
model {
  innocent ~ std_normal();
  target += sum(get_real(fft2(scaled)));
  target += sum(get_real(eigenvalues(A * A')));
}
