data {
  int<lower=1> N, K, H, C;
  matrix[N, K] X;
  array[N] int<lower=1, upper=C> y;
}
parameters {
  matrix[K, H] first;
  row_vector[H] first_bias;
  matrix[H, C] second;
  row_vector[C] second_bias;
}
model {
  matrix[N, H] hidden = tanh(X * first + rep_matrix(first_bias, N));
  matrix[N, C] logits = hidden * second + rep_matrix(second_bias, N);
  to_vector(first) ~ std_normal();
  to_vector(second) ~ std_normal();
  first_bias ~ std_normal();
  second_bias ~ std_normal();
  for (n in 1:N) {
    y[n] ~ categorical_logit(logits[n]');
  }
}
