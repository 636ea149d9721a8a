// Mixed logit: each of R respondents makes T choices among C offers with K attributes.
data {
  int<lower=1> R, T, C, K;
  array[R, T] matrix[C, K] X;
  array[R, T] int<lower=1, upper=C> y;
}
parameters {
  vector[K] mu;
  vector<lower=0>[K] tau;
  array[R] vector[K] z;
}
model {
  mu ~ std_normal();
  tau ~ std_normal();
  for (r in 1:R) {
    vector[K] taste = mu + tau .* z[r];
    z[r] ~ std_normal();
    for (t in 1:T) y[r, t] ~ categorical_logit(X[r, t] * taste);
  }
}
