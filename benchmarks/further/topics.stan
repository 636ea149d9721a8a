// Latent Dirichlet allocation, with each word's topic summed out.
data {
  int<lower=2> K, V;
  int<lower=1> M, N;
  array[N] int<lower=1, upper=V> word;
  array[N] int<lower=1, upper=M> document;
}
parameters {
  array[M] simplex[K] theta;
  array[K] simplex[V] phi;
}
model {
  for (m in 1:M) theta[m] ~ dirichlet(rep_vector(2, K));
  for (k in 1:K) phi[k] ~ dirichlet(rep_vector(2, V));
  for (n in 1:N) {
    array[K] real joint;
    for (k in 1:K) joint[k] = log(theta[document[n], k]) + log(phi[k, word[n]]);
    target += log_sum_exp(joint);
  }
}
