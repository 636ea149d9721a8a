// c = the sum of the first `end` column blocks of a, and zero outside c's triangle. A work-group
// computes GROUP_ELEMENTS elements, each with LANE_COUNT work-items to shorten a long sum.
{% include "dense/job.cl" %}

DENSE_KERNEL(sum_blocks) {
  LOAD_JOB();
  __local double partial_sums[GROUP_SIZE];
  const int is_column_major = job.c.row_stride <= job.c.column_stride,
      stride = GROUP_SIZE / LANE_COUNT;
  const int length = is_column_major ? rows : columns;
  int major = ((long)group * GROUP_ELEMENTS + local_id % stride) / length;
  int minor = ((long)group * GROUP_ELEMENTS + local_id % stride) % length;
  FOR_RANGE(pass, GROUP_ELEMENTS / stride) {
    const int i = is_column_major ? minor : major, j = is_column_major ? major : minor;
    const int inside = i < rows && j < columns;
    double sum = 0;
    if (inside && IN_TRIANGLE(c, i, j))
      for (int n = local_id / stride; n < job.end; n += LANE_COUNT)
        sum += AT(a, i, j + (long)n * columns);
#if LANE_COUNT > 1
    SYNC();
    partial_sums[local_id] = sum;
    SYNC();
    if (local_id < stride) for (int n = 1; n < LANE_COUNT; n++)
      sum += partial_sums[local_id + n * stride];
#endif
    if (inside && local_id < stride) AT(c, i, j) = sum;
    for (minor += stride; minor >= length; minor -= length) major++;
  }
}
