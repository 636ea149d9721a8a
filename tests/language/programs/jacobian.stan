functions {
  real above_jacobian(real z, real low) {
    jacobian += z;
    return low + exp(z);
  }
  vector rising_jacobian(vector z) {
    vector[rows(z)] out = z;
    for (i in 2:rows(z)) out[i] = above_jacobian(z[i], out[i - 1]);
    return out;
  }
  real shrunk_lp(real z) {
    z ~ normal(0, 3);
    return z / 2;
  }
}
// data
parameters {
  real<lower=0> scale;
  real free;
  vector[K] steps;
  tuple(real<lower=0>, array[2] real<lower=-1, upper=scale>) bounded;
  array[2] tuple(real<upper=1>, simplex[K]) mixed;
}
transformed parameters {
  real<lower=scale> high = above_jacobian(free, scale);
  vector[K] cuts = rising_jacobian(steps);
  real centre = shrunk_lp(free);
  real fixed = 2;
  tuple(real, vector[K]) both = (mixed[1].1 * bounded.1, mixed[2].2 .* cuts);
  // This one is out of bounds at some points.
  real<upper=1> limited = steps[1];
  jacobian += -square(steps);
  if (free > 0) jacobian += log(scale);
}
model {
  // Any Jacobian so far is part of target().
  target += sin(target());
  y ~ normal(both.2[g] + centre, high);
  both.1 ~ normal(bounded.2, fixed);
  target += mixed[1].2[2] * mixed[2].1 + 0.1 * target();
}
