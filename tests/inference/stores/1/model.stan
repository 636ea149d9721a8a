parameters {
  real mu;
}
model {
  mu ~ std_normal();
}
generated quantities {
  matrix[2, 3] grid = [[1, 2, 3], [4, 5, 6]] * mu;
}
