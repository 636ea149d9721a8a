data {
  int<lower=0> N, J;
  array[N] int<lower=1, upper=J> group;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  vector[J] effect;
}
model {
  print("effects: ", effect);
  for (n in 1:N) y[n] ~ bernoulli_logit(effect[group[n]]);
}
