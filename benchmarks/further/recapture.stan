// Cormack-Jolly-Seber: survival varies with the occasion and the animal's weight.
data {
  int<lower=1> I;
  int<lower=2> T;
  array[I, T] int<lower=0, upper=1> y;
  array[I] int<lower=1, upper=T> first, last;
  vector[I] weight;
}
parameters {
  vector[T - 1] alpha;
  real beta;
  vector<lower=0, upper=1>[T] p;
}
transformed parameters {
  matrix[I, T - 1] phi;
  matrix[I, T] never_again;
  for (i in 1:I) {
    for (t in 1:T - 1) phi[i, t] = inv_logit(alpha[t] + beta * weight[i]);
    never_again[i, T] = 1;
    for (back in 1:T - 1) {
      int t = T - back;
      never_again[i, t] = 1 - phi[i, t] + phi[i, t] * (1 - p[t + 1]) * never_again[i, t + 1];
    }
  }
}
model {
  alpha ~ std_normal();
  beta ~ std_normal();
  for (i in 1:I) {
    for (t in first[i] + 1:last[i]) {
      1 ~ bernoulli(phi[i, t - 1]);
      y[i, t] ~ bernoulli(p[t]);
    }
    1 ~ bernoulli(never_again[i, last[i]]);
  }
}
