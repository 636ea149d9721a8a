data { int N; vector[N] times; }
parameters { real<lower=0> base; real<lower=0> decay; vector[N] strength; }
model {
  strength ~ std_normal();
  for (i in 1:N) {
    real rate = base;
    for (j in 1:(i - 1)) rate += exp(strength[j] - decay * (times[i] - times[j]));
    target += log(rate);
  }
  target += -base * times[N] - sum(exp(strength)) / decay;
}
