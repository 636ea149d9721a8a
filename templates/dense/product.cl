// c = sign * a * b over the inner indices from `start` to `end`, added to c if `accumulate`. A
// work-group computes a ROWS by COLUMNS tile, from operand slices of DEPTH inner indices.
// A_K_CONTIGUOUS and B_K_CONTIGUOUS tell whether the inner index has the smaller stride.
// If CHAINS > 1, `a` is the same for all chains, and a tile holds the CHAIN_COLUMNS columns of each
// of its chains side by side. The order of each sum is unchanged.
{% include "dense/job.cl" %}

typedef struct {
  int row, column, start, end;
} Tile;

// A tile skips the inner indices at which a triangle is zero. The longest tiles start first.
Tile get_tile(const Job job, const int group) {
  const int row_tiles = (job.rows + ROWS - 1) / ROWS;
  const int column_tiles = (job.columns + COLUMNS - 1) / COLUMNS;
  const int by_rows = job.a.triangle == LOWER || job.a.triangle == UPPER || job.b.triangle == FULL;
  const int i = by_rows ? group / column_tiles : group % row_tiles;
  const int j = by_rows ? group % column_tiles : group / row_tiles;
  Tile tile = {ROWS * (job.a.triangle == LOWER ? row_tiles - 1 - i : i),
               COLUMNS * (job.b.triangle == UPPER ? column_tiles - 1 - j : j), job.start, job.end};
  if (job.a.triangle == UPPER) tile.start = max(tile.start, tile.row);
  if (job.b.triangle == LOWER) tile.start = max(tile.start, tile.column);
  if (job.a.triangle == LOWER) tile.end = min(tile.end, tile.row + ROWS);
  if (job.b.triangle == UPPER) tile.end = min(tile.end, tile.column + COLUMNS);
  if (!IN_TRIANGLE(c, tile.row + ROWS - 1, tile.column) &&
      !IN_TRIANGLE(c, tile.row, tile.column + COLUMNS - 1))
    tile.end = tile.start;
  if (group >= row_tiles * column_tiles) tile.end = tile.start;
  // An idle tile is moved out of bounds, because PoCL miscompiles a return before a barrier.
  if (group >= row_tiles * column_tiles || (job.accumulate && tile.end <= tile.start))
    tile.row = job.rows, tile.column = 0;
  return tile;
}

#if CHAINS > 1
#define COLUMN_COUNT (min(CHAINS, chain_count - chain) * CHAIN_COLUMNS)
#define BATCH_AT(x, i, j) \
  (x + (j) / CHAIN_COLUMNS * job.x.chain_stride) \
      [(i) * job.x.row_stride + (j) % CHAIN_COLUMNS * job.x.column_stride]
#else
#define COLUMN_COUNT columns
#define BATCH_AT AT
#endif
#define IN_BOUNDS(i, j) ((i) < rows && (j) < COLUMN_COUNT)
#define LOAD_RESULT(i, j) (job.accumulate && IN_BOUNDS(i, j) ? job.sign * BATCH_AT(c, i, j) : 0.0)
#define STORE_RESULT(i, j, sum) \
  if (IN_BOUNDS(i, j)) BATCH_AT(c, i, j) = IN_TRIANGLE(c, i, j) ? job.sign * (sum) : 0.0

#if GROUP_SIZE == 1

// Without AVX-512, a call of `vload8` or `vstore8` makes the compiler warn about the ABI.
typedef double8 UnalignedVector __attribute__((aligned(8)));
#define VECTOR(address_space, first) (*(address_space UnalignedVector *)&(first))
// A stride that is a power of two would map a column of a slice to a few sets of the cache.
#define PADDED(width) ((width) + 8)
#define FOR_EIGHT(n) _Pragma("unroll") FOR_RANGE(n, 8)
// The columns of the block of sums that a CPU keeps in registers, each a vector of 8 rows.
#define BLOCK_COLUMNS (COLUMNS < 8 || SIMD_WIDTH < 8 ? 4 : 8)

// Three rounds of interleaving transpose eight vectors.
__attribute__((always_inline)) void transpose_vectors(double8 *x) {
  _Pragma("unroll") FOR_RANGE(round, 3) {
    double8 old[8];
    FOR_EIGHT(n) old[n] = x[n];
    _Pragma("unroll") FOR_RANGE(n, 4) {
      x[n] = (double8)(old[2 * n].even, old[2 * n + 1].even);
      x[n + 4] = (double8)(old[2 * n].odd, old[2 * n + 1].odd);
    }
  }
}

// Copy `x` so that its outer index is contiguous, and pad that index with zeros to a multiple of 8.
void pack_slice(double *slice, const int width, const int k_contiguous, __global const double *x,
                const long outer_stride, const long depth_stride, const int outer_count,
                const int depth) {
  FOR_RANGE(s, -outer_count & 7) FOR_RANGE(k, depth) slice[k * width + outer_count + s] = 0;
  // The last vector overlaps the one before it.
  if (outer_stride == 1 && outer_count >= 8) {
    FOR_RANGE(k, depth) for (int next = 0; next < outer_count; next += 8) {
      const int s = min(next, outer_count - 8);
      VECTOR(__private, slice[k * width + s]) = VECTOR(__global, x[s + k * depth_stride]);
    }
  } else if (depth_stride == 1 && outer_count >= 8 && depth >= 8) {
    for (int next = 0; next < outer_count; next += 8) FOR_RANGE(block, (depth + 7) / 8) {
      const int s = min(next, outer_count - 8), k = min(8 * block, depth - 8);
      double8 rows[8];
      FOR_EIGHT(n) rows[n] = VECTOR(__global, x[(s + n) * outer_stride + k]);
      transpose_vectors(rows);
      FOR_EIGHT(n) VECTOR(__private, slice[(k + n) * width + s]) = rows[n];
    }
  } else if (k_contiguous) {
    FOR_RANGE(s, outer_count) FOR_RANGE(k, depth)
      slice[k * width + s] = x[s * outer_stride + k * depth_stride];
  } else {
    FOR_RANGE(k, depth) FOR_RANGE(s, outer_count)
      slice[k * width + s] = x[s * outer_stride + k * depth_stride];
  }
}

DENSE_KERNEL(multiply_tiles) {
  LOAD_JOB();
  const Tile tile = get_tile(job, group);
  const int height = min(ROWS, rows - tile.row), width = min(COLUMNS, columns - tile.column);
  double left[DEPTH * PADDED(ROWS)] __attribute__((aligned(64))), right[DEPTH * PADDED(COLUMNS)];
  double8 sums[COLUMNS][ROWS / 8];
#define SUM(i, j) ((double *)sums[j])[i]
  FOR_RANGE(j, (width + BLOCK_COLUMNS - 1) & -BLOCK_COLUMNS) FOR_RANGE(i, (height + 7) / 8)
    sums[j][i] = 0;
  if (job.accumulate) FOR_RANGE(j, width) FOR_RANGE(i, height)
    SUM(i, j) = LOAD_RESULT(tile.row + i, tile.column + j);
  for (int start = tile.start; start < tile.end; start += DEPTH) {
    const int depth = min(DEPTH, tile.end - start);
    pack_slice(left, PADDED(ROWS), A_K_CONTIGUOUS, &AT(a, tile.row, start), job.a.row_stride,
               job.a.column_stride, height, depth);
    pack_slice(right, PADDED(COLUMNS), B_K_CONTIGUOUS, &AT(b, start, tile.column), job.b.column_stride,
               job.b.row_stride, width, depth);
    for (int j = 0; j < width; j += BLOCK_COLUMNS) FOR_RANGE(i, (height + 7) / 8) {
      double8 partial_sums[BLOCK_COLUMNS];
      _Pragma("unroll") FOR_RANGE(n, BLOCK_COLUMNS) partial_sums[n] = 0;
      FOR_RANGE(k, depth) {
        const double8 column = VECTOR(__private, left[k * PADDED(ROWS) + 8 * i]);
        _Pragma("unroll") FOR_RANGE(n, BLOCK_COLUMNS)
          partial_sums[n] += column * right[k * PADDED(COLUMNS) + j + n];
      }
      _Pragma("unroll") FOR_RANGE(n, BLOCK_COLUMNS) sums[j + n][i] += partial_sums[n];
    }
  }
  const int is_by_rows = job.c.column_stride < job.c.row_stride;
  int stored_rows = 0;
  if (job.c.triangle == FULL && job.c.column_stride == 1 && width >= 8) {
    for (; stored_rows + 8 <= height; stored_rows += 8) for (int next = 0; next < width; next += 8) {
      const int j = min(next, width - 8);
      double8 block[8];
      FOR_EIGHT(n) block[n] = (double)job.sign * sums[j + n][stored_rows / 8];
      transpose_vectors(block);
      FOR_EIGHT(n)
        VECTOR(__global, AT(c, tile.row + stored_rows + n, tile.column + j)) = block[n];
    }
  }
  if (is_by_rows) {
    for (int i = stored_rows; i < height; i++) FOR_RANGE(j, width)
      STORE_RESULT(tile.row + i, tile.column + j, SUM(i, j));
  } else {
    FOR_RANGE(j, width) FOR_RANGE(i, height) STORE_RESULT(tile.row + i, tile.column + j, SUM(i, j));
  }
}

#else

// Padding or swizzling avoids local memory bank conflicts within a sub-group.
#define SLICE_SIZE(width, k_contiguous) (DEPTH * ((width) + ((k_contiguous) ? 0 : 4)))
#define SLICE_INDEX(width, k_contiguous, s, k) \
  ((k_contiguous) ? (s) * DEPTH + ((k) ^ ((s) & 3) * DEPTH / 16 * 4) : (k) * ((width) + 4) + (s))
#define LEFT(i, k) slice[SLICE_INDEX(ROWS, A_K_CONTIGUOUS, i, k)]
#define RIGHT(k, j) \
  slice[SLICE_SIZE(ROWS, A_K_CONTIGUOUS) + SLICE_INDEX(COLUMNS, B_K_CONTIGUOUS, j, k)]
#define STAGE_SIZE (SLICE_SIZE(ROWS, A_K_CONTIGUOUS) + SLICE_SIZE(COLUMNS, B_K_CONTIGUOUS))

// A sub-group accumulates 16 by 8 fragments. A work-item's four elements follow the layout of
// NVIDIA's `mma` instruction.
#define FRAGMENT_ROWS (ROWS / SUB_GROUP_ROWS / 16)
#define FRAGMENT_COLUMNS (COLUMNS / SUB_GROUP_COLUMNS / 8)
#define ROW(m, n) (first_row + 16 * (m) + 8 * ((n) / 2) + local_id % 32 / 4)
#define COLUMN(m, n) (first_column + 8 * (m) + local_id % 4 * 2 + (n) % 2)
#define FOR_EACH_ACCUMULATOR \
  FOR_UNROLLED(i, FRAGMENT_ROWS) FOR_UNROLLED(j, FRAGMENT_COLUMNS) FOR_UNROLLED(n, 4)

#if TENSOR_CORES
#define COPY_ASYNC(target, source, in_bounds) \
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" \
               : : "r"((uint)(size_t)(target)), "l"(source), "r"((in_bounds) ? 8 : 0))
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;")
#define WAIT_FOR_OLDEST_COPY() \
  asm volatile("cp.async.wait_group %0;" : : "n"(STAGES - 2) : "memory")
#define MULTIPLY(k) \
  FOR_UNROLLED(i, FRAGMENT_ROWS) FOR_UNROLLED(j, FRAGMENT_COLUMNS) \
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 " \
        "{ %0, %1, %2, %3 }, { %4, %5 }, { %6 }, { %0, %1, %2, %3 };" \
        : "+d"(sums[i][j][0]), "+d"(sums[i][j][1]), "+d"(sums[i][j][2]), "+d"(sums[i][j][3]) \
        : "d"(LEFT(ROW(i, 0), k + local_id % 4)), "d"(LEFT(ROW(i, 2), k + local_id % 4)), \
          "d"(RIGHT(k + local_id % 4, first_column + 8 * j + local_id % 32 / 4)))
#else
#define COPY_ASYNC(target, source, in_bounds) *(target) = (in_bounds) ? *(source) : 0.0
#define COMMIT_COPIES()
#define WAIT_FOR_OLDEST_COPY()
#define MULTIPLY(k) \
  FOR_RANGE(q, 4) FOR_EACH_ACCUMULATOR \
    sums[i][j][n] += LEFT(ROW(i, n), k + q) * RIGHT(k + q, COLUMN(j, n))
#endif

// Adjacent work-items load adjacent addresses, so that the loads coalesce.
#define PREFETCH_SLICE(slice, width, k_contiguous, x, outer_stride, depth_stride, outer_count, \
                       depth) \
  { \
    const int s0 = (k_contiguous) ? local_id / DEPTH : local_id % (width); \
    const int k0 = (k_contiguous) ? local_id % DEPTH : local_id / (width); \
    __global const double *element = (x) + s0 * (outer_stride) + k0 * (depth_stride); \
    FOR_UNROLLED(p, (width) * DEPTH / GROUP_SIZE) { \
      const int s = s0 + ((k_contiguous) ? p * GROUP_SIZE / DEPTH : 0); \
      const int k = k0 + ((k_contiguous) ? 0 : p * GROUP_SIZE / (width)); \
      COPY_ASYNC((slice) + SLICE_INDEX(width, k_contiguous, s, k), element, \
                 s < (outer_count) && k < (depth)); \
      element += (k_contiguous) ? GROUP_SIZE / DEPTH * (outer_stride) : \
          GROUP_SIZE / (width) * (depth_stride); \
    } \
  }

DENSE_KERNEL(multiply_tiles) {
  LOAD_JOB();
  __local double slices[STAGES * STAGE_SIZE];
  const Tile tile = get_tile(job, group);
  const int first_row = local_id / 32 % SUB_GROUP_ROWS * 16 * FRAGMENT_ROWS;
  const int first_column = local_id / 32 / SUB_GROUP_ROWS * 8 * FRAGMENT_COLUMNS;
  const int step_count = max(tile.end - tile.start + DEPTH - 1, 0) / DEPTH;
  double sums[FRAGMENT_ROWS][FRAGMENT_COLUMNS][4];
  FOR_EACH_ACCUMULATOR
    sums[i][j][n] = LOAD_RESULT(tile.row + ROW(i, n), tile.column + COLUMN(j, n));
  for (int step = 1 - STAGES; step < step_count; step++) {
    WAIT_FOR_OLDEST_COPY();
    barrier(CLK_LOCAL_MEM_FENCE);
    const int prefetch_step = step + STAGES - 1, start = tile.start + prefetch_step * DEPTH;
    if (prefetch_step < step_count) {
      __local double *slice = slices + prefetch_step % STAGES * STAGE_SIZE;
      PREFETCH_SLICE(slice, ROWS, A_K_CONTIGUOUS, &AT(a, tile.row, start), job.a.row_stride,
                     job.a.column_stride, rows - tile.row, tile.end - start);
#if CHAINS > 1
      FOR_UNROLLED(p, (COLUMNS * DEPTH + GROUP_SIZE - 1) / GROUP_SIZE) {
        const int n = local_id + p * GROUP_SIZE;
        const int j = B_K_CONTIGUOUS ? n / DEPTH : n % COLUMNS;
        const int k = B_K_CONTIGUOUS ? n % DEPTH : n / COLUMNS;
        if (COLUMNS * DEPTH % GROUP_SIZE == 0 || n < COLUMNS * DEPTH)
          COPY_ASYNC(&RIGHT(k, j), &BATCH_AT(b, k, j) + start * job.b.row_stride,
                     j < COLUMN_COUNT && k < tile.end - start);
      }
#else
      PREFETCH_SLICE(slice + SLICE_SIZE(ROWS, A_K_CONTIGUOUS), COLUMNS, B_K_CONTIGUOUS,
                     &AT(b, start, tile.column), job.b.column_stride, job.b.row_stride,
                     columns - tile.column, tile.end - start);
#endif
    }
    COMMIT_COPIES();
    if (step >= 0) {
      __local const double *slice = slices + step % STAGES * STAGE_SIZE;
      FOR_UNROLLED(quarter, DEPTH / 4) MULTIPLY(4 * quarter);
    }
  }
  FOR_EACH_ACCUMULATOR
    STORE_RESULT(tile.row + ROW(i, n), tile.column + COLUMN(j, n), sums[i][j][n]);
}

#endif
