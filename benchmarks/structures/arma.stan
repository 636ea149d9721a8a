data { int T; array[T] real y; }
parameters { real mu; real<lower=-1, upper=1> phi, theta; real<lower=0> sigma; }
model {
  vector[T] nu, err;
  nu[1] = mu;
  err[1] = y[1] - nu[1];
  for (t in 2:T) {
    nu[t] = mu + phi * y[t - 1] + theta * err[t - 1];
    err[t] = y[t] - nu[t];
  }
  err ~ student_t(4, 0, sigma);
}
