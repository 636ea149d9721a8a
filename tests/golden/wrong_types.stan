parameters {
  vector[2] v;
}
model {
  target += v * v;
}
