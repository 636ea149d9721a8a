// In-place Cholesky factorization of a panel of c, whose first `columns` rows are a diagonal block.
// Every work-group factors that block redundantly, with BLOCK more rows that only it writes. To
// avoid a race, the diagonal block is written only by a job that has no rows below it.
{% include "dense/job.cl" %}

#define PRIVATE_ROWS (2 * BLOCK / GROUP_SIZE)

DENSE_KERNEL(factor_panel) {
  LOAD_JOB();
  __local double column_buffers[2][2 * BLOCK] __attribute__((aligned(16)));
  double x[BLOCK][PRIVATE_ROWS];
  int row[PRIVATE_ROWS];
  FOR_UNROLLED(r, PRIVATE_ROWS) {
    const int n = local_id * PRIVATE_ROWS + r;
    row[r] = n < BLOCK ? n : n + group * BLOCK;
  }
  // The identity pads a short block.
  FOR_UNROLLED(j, BLOCK) FOR_UNROLLED(r, PRIVATE_ROWS)
    x[j][r] = row[r] < rows && j < columns ? AT(c, row[r], j) : row[r] == j;
  FOR_SHIFTED_COLUMNS(j, width) {
    __local double *column = column_buffers[j % 2];
    FOR_UNROLLED(r, PRIVATE_ROWS)
      column[(local_id * PRIVATE_ROWS + r - j) & (2 * BLOCK - 1)] = x[0][r];
    SYNC();
    const double scale = rsqrt(column[0]);
    double weight[PRIVATE_ROWS];
    FOR_UNROLLED(r, PRIVATE_ROWS) {
      const double value = x[0][r] * scale;
      weight[r] = value * scale;
      if (row[r] < rows && row[r] >= (rows > columns ? BLOCK : j) && j < columns)
        AT(c, row[r], j) = value;
    }
    FOR_UNROLLED(k, BLOCK - 1) if (k + 1 < width)
      FOR_UNROLLED(r, PRIVATE_ROWS) x[k][r] = x[k + 1][r] - weight[r] * column[k + 1];
  }
}
