// A metric that is not diagonal, as the linear map A = S + W V' from whitened coordinates to the
// model's. The momentum is whitened, so the force is A' times the gradient and the velocity is A
// times the momentum. S and S' are sparse, with `row_width` elements in each row; 0 means no
// transform. W and V have four columns for each of `column_group_count`.
//
// A product takes two stages, with the chain's work-items synchronized between them: `project_vector`
// and then `multiply_row`.
#if HAS_TRANSFORM

#if BLOCKED_DISTRIBUTION
#define SPARSE_OFFSET(i, k) ((long)(i) * state->row_width + (k))
#else
#define SPARSE_OFFSET(i, k) ((long)(k) * POINT_SIZE + (i))
#endif

typedef struct {
  __global const int *columns;
  __global const double *sparse;
  __global const double *left, *right;  // of the low-rank term
} Transform;

// `values` holds S, S', W and V. If `transform_stride` is 0, the chains share them.
Transform get_transform(SIZES_PARAMETER, const ChainState *state, const long chain,
                        __global const int *columns, __global const double *values,
                        const int is_transposed) {
  const long sparse_size = (long)state->row_width * POINT_SIZE;
  const long factor_size = 4L * state->column_group_count * POINT_SIZE;
  const long copy = chain * state->transform_stride;
  values += copy * 2 * (sparse_size + factor_size);
  __global const double *factors = values + 2 * sparse_size;
  const Transform transform = {columns + (2 * copy + is_transposed) * sparse_size,
                               values + is_transposed * sparse_size,
                               factors + is_transposed * factor_size,
                               factors + !is_transposed * factor_size};
  return transform;
}

// Compute this work-group's partial sums of the product of `x` with the right factor.
void project_vector(SIZES_PARAMETER, const ChainState *state, const int group,
                    const Transform *transform, __global const double *x,
                    __global double *partial_sums, __local double *shared) {
  const int work_item = group * GROUP_SIZE + get_local_id(0);
  FOR(n, state->column_group_count) {
    double4 sums = 0;
    FOR_EACH_ELEMENT(i) sums += vload4((long)n * POINT_SIZE + i, transform->right) * x[i];
    const double values[4] = {sums.x, sums.y, sums.z, sums.w};
    FOR(k, 4) STORE_PARTIAL_SUM(4 * n + k, values[k]);
  }
}

double multiply_row(SIZES_PARAMETER, const ChainState *state, const Transform *transform,
                    const int i, __global const double *x, __local const double *projection) {
  double4 sums = 0;
  FOR(n, state->column_group_count)
    sums += vload4((long)n * POINT_SIZE + i, transform->left) * vload4(n, projection);
  int k = 0;
  if (state->row_width == POINT_SIZE) {
    for (; k < POINT_SIZE - 3; k += 4) {
      __global const double *row = transform->sparse;
      sums += (double4)(row[SPARSE_OFFSET(i, k)], row[SPARSE_OFFSET(i, k + 1)],
                        row[SPARSE_OFFSET(i, k + 2)], row[SPARSE_OFFSET(i, k + 3)]) * vload4(0, x + k);
    }
  }
  for (; k < state->row_width; k++)
    sums.x += transform->sparse[SPARSE_OFFSET(i, k)] * x[transform->columns[SPARSE_OFFSET(i, k)]];
  return (sums.x + sums.y) + (sums.z + sums.w);
}

void compute_force(SIZES_PARAMETER, const ChainState *state, const int group,
                   const Transform *transposed, __global const double *gradient,
                   __global double *vectors, __global const double *partial_sums,
                   __local double *sums) {
  const int work_item = group * GROUP_SIZE + get_local_id(0);
  add_partial_sums(partial_sums, 4 * state->column_group_count, sums);
  FOR_EACH_ELEMENT(i) FORCE[i] = multiply_row(sizes, state, transposed, i, gradient, sums);
}

// It is idempotent, so a paused chain may repeat it.
void update_position(SIZES_PARAMETER, const ChainState *state, const int group,
                     const Transform *transform, __global double *point, __global double *vectors,
                     __global const double *partial_sums, __local double *sums) {
  const int work_item = group * GROUP_SIZE + get_local_id(0);
  add_partial_sums(partial_sums, 4 * state->column_group_count, sums);
  const double step = state->direction * state->step;
  FOR_EACH_ELEMENT(i)
    point[i] = PREVIOUS_POINT[i] + step * multiply_row(sizes, state, transform, i, MOMENTUM, sums);
}

#endif
