// Scaling and squaring, with the Pade approximant of degree 13 (Higham, 2005).
matrix matrix_exp(matrix A) {
  require_square("input matrix", A);
  int N = rows(A);
  real norm = 0;
  for (j in 1:N) {
    norm = fmax(norm, constant(sum(abs(col(A, j)))));
  }
  int squaring_count = min(64, max(0, raw_to_int(ceil(log2(norm / 5.37)))));
  real scale = norm <= ldexp(5.37, 64) ? ldexp(1.0, -squaring_count) : not_a_number();
  matrix[N, N] A1 = scale * A;
  matrix[N, N] A2 = A1 * A1;
  matrix[N, N] A4 = A2 * A2;
  matrix[N, N] A6 = A4 * A2;
  matrix[N, N] odd = A1 * add_diag(A6 * (A6 + 16380. * A4 + 40840800. * A2) + 33522128640. * A6
                                   + 10559470521600. * A4 + 1187353796428800. * A2,
                                   32382376266240000.);
  matrix[N, N] even = add_diag(A6 * (182. * A6 + 960960. * A4 + 1323241920. * A2)
                               + 670442572800. * A6 + 129060195264000. * A4
                               + 7771770303897600. * A2, 64764752532480000.);
  matrix[N, N] power = mdivide_left(even - odd, even + odd);
  for (k in 1:squaring_count) {
    // The reverse sweep then tapes this copy, and not every operand of the product.
    matrix[N, N] factor = power;
    power = factor * factor;
  }
  return power;
}

matrix matrix_exp_multiply(matrix A, matrix B) {
  require_equal_sizes("Columns of A", cols(A), "Rows of B", rows(B));
  return matrix_exp(A) * B;
}

matrix scale_matrix_exp_multiply(real t, matrix A, matrix B) {
  return matrix_exp_multiply(t * A, B);
}
