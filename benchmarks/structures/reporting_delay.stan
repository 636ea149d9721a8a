data { int T; int L; array[T] int cases; }
parameters { vector[T + L - 1] log_infections; vector[L] delay_logits; }
model {
  vector[T + L - 1] infections = exp(log_infections);
  vector[L] delay = softmax(delay_logits);
  log_infections[2:] ~ normal(log_infections[:T + L - 2], 0.5);
  for (t in 1:T) cases[t] ~ poisson(dot_product(segment(infections, t, L), delay));
}
