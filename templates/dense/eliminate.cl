// In-place Gauss-Jordan inversion of c with partial pivoting. Column 0 of b records each pivot's
// row index, and column 1 its value, negated if rows were swapped.
{% include "dense/job.cl" %}

#define RECORD(k, field) AT(b, k, field)

// Eliminate within the columns from `start` to `end`, in one work-group.
DENSE_KERNEL(eliminate_panel) {
  LOAD_JOB();
  __local double maxima[GROUP_SIZE], pivot_row[BLOCK];
  __local int maximum_rows[GROUP_SIZE];
  const int start = job.start, width = job.end - start;
  for (int k = start; k < job.end; k++) {
    double maximum = -1;
    int pivot_index = k;
    for (int i = k + local_id; i < rows; i += GROUP_SIZE) {
      if (fabs(AT(c, i, k)) > maximum) maximum = fabs(AT(c, i, k)), pivot_index = i;
    }
    maxima[local_id] = maximum, maximum_rows[local_id] = pivot_index;
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
      SYNC();
      if (local_id < stride && maxima[local_id + stride] > maxima[local_id]) {
        maxima[local_id] = maxima[local_id + stride];
        maximum_rows[local_id] = maximum_rows[local_id + stride];
      }
    }
    SYNC();
    pivot_index = maximum_rows[0];
    const double pivot = AT(c, pivot_index, k), scale = pivot == 0 ? 0 : 1 / pivot;
    if (local_id == 0) RECORD(k, 0) = pivot_index, RECORD(k, 1) = pivot_index == k ? pivot : -pivot;
    SYNC();
    for (int j = local_id; j < width; j += GROUP_SIZE) {
      pivot_row[j] = (start + j == k ? 1 : AT(c, pivot_index, start + j)) * scale;
      AT(c, pivot_index, start + j) = AT(c, k, start + j);
    }
    SYNC();
    for (int i = local_id; i < rows; i += GROUP_SIZE) {
      const double factor = i == k ? -1 : AT(c, i, k);
      double x[BLOCK];
      FOR_RANGE(j, BLOCK) x[j] = j >= width || i == k || start + j == k ? 0 : AT(c, i, start + j);
      FOR_RANGE(j, BLOCK) if (j < width) AT(c, i, start + j) = x[j] - factor * pivot_row[j];
    }
    SYNC();
  }
}

// Apply the panel's row swaps to the other columns, and move the pivot rows to b from column 2 on,
// so that a matrix product can apply the elimination.
DENSE_KERNEL(swap_rows) {
  LOAD_JOB();
  const int j = group * GROUP_SIZE + local_id;
  if (j >= columns || (j >= job.start && j < job.end)) return;
  for (int k = job.start; k < job.end; k++) {
    const int pivot_index = RECORD(k, 0);
    RECORD(j, 2 + k - job.start) = AT(c, pivot_index, j);
    AT(c, pivot_index, j) = AT(c, k, j);
    AT(c, k, j) = 0;
  }
}

// Undo the row swaps by permuting the columns of the inverse. A singular matrix gives NaN.
DENSE_KERNEL(restore_columns) {
  LOAD_JOB();
  const int i = group * GROUP_SIZE + local_id;
  if (i >= rows) return;
  int singular = 0;
  FOR_RANGE(k, rows) singular |= RECORD(k, 1) == 0;
  for (int k = rows - 1; k >= 0; k--) {
    const int pivot_index = RECORD(k, 0);
    const double x = AT(c, i, pivot_index);
    AT(c, i, pivot_index) = AT(c, i, k);
    AT(c, i, k) = x;
  }
  if (singular) FOR_RANGE(k, rows) AT(c, i, k) = NAN;
}
