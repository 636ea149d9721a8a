data { int S; int T; array[S, T] int choice; array[S, T] real reward; }
parameters { vector[S] rate_logit; vector[S] temperature; }
model {
  rate_logit ~ std_normal();
  temperature ~ std_normal();
  for (s in 1:S) {
    vector[2] value = rep_vector(0, 2);
    real rate = inv_logit(rate_logit[s]);
    for (t in 1:T) {
      choice[s, t] ~ categorical_logit(temperature[s] * value);
      value[choice[s, t]] += rate * (reward[s, t] - value[choice[s, t]]);
    }
  }
}
