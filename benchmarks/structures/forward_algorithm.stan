data { int T; int K; vector[T] y; }
parameters { array[K] vector[K] logits; vector[K] mu; }
model {
  array[K] vector[K] log_theta;
  array[K] real paths;
  array[T, K] real gamma;
  for (k in 1:K) log_theta[k] = log_softmax(logits[k]);
  for (k in 1:K) gamma[1, k] = normal_lpdf(y[1] | mu[k], 1);
  for (t in 2:T) {
    for (k in 1:K) {
      for (j in 1:K) paths[j] = gamma[t - 1, j] + log_theta[j, k] + normal_lpdf(y[t] | mu[k], 1);
      gamma[t, k] = log_sum_exp(paths);
    }
  }
  target += log_sum_exp(gamma[T]);
}
