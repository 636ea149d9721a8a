// c = the inverse of the lower triangle of a, which has at most BLOCK rows, by forward
// substitution. Each work-item computes whole columns.
{% include "dense/job.cl" %}

DENSE_KERNEL(invert_triangle) {
  LOAD_JOB();
  __local double triangle[BLOCK][BLOCK] __attribute__((aligned(16)));  // columns, from the diagonal
  for (int i = local_id; i < BLOCK; i += GROUP_SIZE) {
    FOR_UNROLLED(k, BLOCK) triangle[k][i] = k + i < rows ? AT(a, k + i, k) : i == 0;
  }
  SYNC();
  for (int j = local_id; j < rows; j += GROUP_SIZE) {
    double x[BLOCK];
    FOR_UNROLLED(i, BLOCK) x[i] = i == 0;
    FOR_SHIFTED_COLUMNS(k, width) {
      double value = 0;
      if (k >= j) {
        value = x[0] / triangle[k][0];
        FOR_UNROLLED(i, BLOCK - 1) if (i + 1 < width) x[i] = x[i + 1] - triangle[k][i + 1] * value;
      }
      if (k < rows) AT(c, k, j) = value;
    }
  }
}
