data { int S; int T; array[S] vector[T] y; }
parameters { vector<lower=0>[2] q; vector<lower=0>[S] r; }
model {
  matrix[2, 2] F = [[1, 1], [0, 0.9]];
  for (s in 1:S) {
    vector[2] m = rep_vector(0, 2);
    matrix[2, 2] P = identity_matrix(2);
    for (t in 1:T) {
      m = F * m;
      P = add_diag(F * P * F', q);
      real v = P[1, 1] + r[s];
      vector[2] gain = P[, 1] / v;
      y[s, t] ~ normal(m[1], sqrt(v));
      m += gain * (y[s, t] - m[1]);
      P -= v * gain * gain';
    }
  }
}
