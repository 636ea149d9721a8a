// The prelude of every dense kernel. A work-group takes a batch of CHAINS chains, from `chain` on.
// The grid is (batches * work-groups per job, jobs), with batches varying fastest so that they
// share cached data.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef struct {
  long offset, chain_stride, row_stride, column_stride, triangle;
} MatrixView;

// The result `c` is `rows` by `columns`. Each kernel defines the meaning of `start` and `end`. A
// kernel writes to `b` only if `b` is in the workspace.
typedef struct {
  MatrixView c, a, b;
  long rows, columns, start, end, sign, accumulate;
} Job;

{% for triangle in triangles %}
#define {{ triangle.name }} {{ triangle.value }}
{% endfor %}

// A guarded operation skips the chains whose int at `guard_offset`, counted in doubles, is 0.
#if GUARDED
#define GUARD_PARAMETERS \
  , __global const int *guard, const long guard_offset, const long guard_chain_stride
#define IS_SKIPPED !guard[2 * (guard_offset + guard_chain_stride * chain)]
#else
#define GUARD_PARAMETERS
#define IS_SKIPPED 0
#endif

#define DENSE_KERNEL(name) \
  __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void name( \
      __global double *c, __global const double *a, __global double *b, \
      __global const Job *jobs, const int first_job, const int chain_count GUARD_PARAMETERS)

#define LOAD_JOB() \
  const Job job = jobs[first_job + get_group_id(1)]; \
  const int local_id = get_local_id(0), rows = job.rows, columns = job.columns; \
  const int batch_count = (chain_count + CHAINS - 1) / CHAINS; \
  const int group = get_group_id(0) / batch_count, chain = get_group_id(0) % batch_count * CHAINS; \
  if (IS_SKIPPED) return; \
  c += job.c.offset + job.c.chain_stride * chain; \
  a += job.a.offset + job.a.chain_stride * chain; \
  b += job.b.offset + job.b.chain_stride * chain

#define AT(x, i, j) x[(i) * job.x.row_stride + (j) * job.x.column_stride]
#define IN_TRIANGLE(x, i, j) \
  (job.x.triangle == LOWER ? (i) >= (j) : job.x.triangle != UPPER || (i) <= (j))
#define FOR_RANGE(i, count) for (int i = 0; i < (count); i++)

// Loop over BLOCK columns. A work-item keeps the remaining ones in registers and shifts them down
// at each iteration, because full unrolling is slow to build and overflows the instruction cache.
// `width` is an upper bound on the number of remaining columns.
#define FOR_SHIFTED_COLUMNS(j, width) \
  FOR_UNROLLED(stage, BLOCK / 16) \
    _Pragma("unroll 1") \
    for (int j = 16 * stage, width = BLOCK - 16 * stage; j < 16 * stage + 16; j++)

#if GROUP_SIZE > 1
#define FOR_UNROLLED(i, count) _Pragma("unroll") FOR_RANGE(i, count)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define FOR_UNROLLED FOR_RANGE
#define SYNC()
#endif
