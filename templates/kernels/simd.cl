// The SIMD variant's macros: a work-item runs SIMD_WIDTH iterations, one in each lane of a vector.
// A comparison gives 0 or 1 in each lane, as in Stan, and a mask has all of a lane's bits set or none.
#define PASTE(a, b) a##b
#define EXPAND_AND_PASTE(a, b) PASTE(a, b)
#define SIMD_NAME(name) EXPAND_AND_PASTE(name, SIMD_WIDTH)
typedef SIMD_NAME(double) real_vector;
typedef SIMD_NAME(long) int_vector;
#define FROM_MEMORY_int(x) SIMD_NAME(convert_long)(x)
#define FROM_MEMORY_real(x) (x)
#define TO_MEMORY_int(x) SIMD_NAME(convert_int)(x)
#define TO_MEMORY_real(x) (x)
// AVX2 has no conversion from 64-bit integers.
#define TO_REAL_VECTOR(x) SIMD_NAME(convert_double)(SIMD_NAME(convert_int)(x))

// The last vector overlaps iterations that are done, so that no load passes the end.
#define SIMD_GRID_FOR(i, count, work_item_count) \
  for (int i, first = (long)((count) / SIMD_WIDTH) * work_item / (work_item_count) * SIMD_WIDTH, \
       end = work_item + 1 == (work_item_count) ? (count) \
           : (long)((count) / SIMD_WIDTH) * (work_item + 1) / (work_item_count) * SIMD_WIDTH; \
       i = min(first, end - SIMD_WIDTH), first < end; first += SIMD_WIDTH)

// In these, `x` and `element` are scalar expressions of `simd_lane`.
#define FOR_EACH_LANE _Pragma("unroll") FOR(simd_lane, SIMD_WIDTH)
#define BUILD_VECTOR(kind, x) \
  ({ kind##_vector lanes = 0; FOR_EACH_LANE lanes[simd_lane] = x; lanes; })
#define LANE_NUMBERS BUILD_VECTOR(int, simd_lane)
#define MAX_OF_LANES(mask, x) \
  ({ int maximum__ = 0; FOR_EACH_LANE maximum__ = max(maximum__, (int)((mask) & (x))[simd_lane]); maximum__; })
#define ADDRESS(element, number) ({ const int selected = number, simd_lane = selected; &element; })
#define IS_CONTIGUOUS(element) (ADDRESS(element, 1) == ADDRESS(element, 0) + 1)
#define CONTIGUOUS_LOAD(kind, element) FROM_MEMORY_##kind(SIMD_NAME(vload)(0, ADDRESS(element, 0)))
#define STRIDED_LOAD(kind, element) \
  (IS_CONTIGUOUS(element) ? CONTIGUOUS_LOAD(kind, element) : BUILD_VECTOR(kind, element))
#define STRIDED_STORE(kind, mask, element, assignment, value) \
  if (IS_CONTIGUOUS(element) && all(mask)) { \
    kind##_vector elements = CONTIGUOUS_LOAD(kind, element); \
    elements assignment value; \
    SIMD_NAME(vstore)(TO_MEMORY_##kind(elements), 0, ADDRESS(element, 0)); \
  } else if (all(mask)) { \
    FOR_EACH_LANE element assignment value[simd_lane]; \
  } else FOR(simd_lane, SIMD_WIDTH) if (mask[simd_lane]) element assignment value[simd_lane]

// Fills `columns` from SIMD_WIDTH rows of a matrix, whose `element` uses `simd_lane` and `column`.
// Contiguous rows are transposed in square blocks. It also prefetches the next rows.
#define COLUMN_ADDRESS(element, lane_number, number) \
  ({ const int column = number; ADDRESS(element, lane_number); })
#define TRANSPOSE_ROWS(columns, count, element) \
  if ((count) >= SIMD_WIDTH && COLUMN_ADDRESS(element, 0, 1) == COLUMN_ADDRESS(element, 0, 0) + 1) { \
    const __global double *next_rows = COLUMN_ADDRESS(element, SIMD_WIDTH - 1, count); \
    for (int next = 0; next < (count); next += SIMD_WIDTH) { \
      const int start = min(next, (count) - SIMD_WIDTH); \
      real_vector block[SIMD_WIDTH]; \
      FOR_EACH_LANE block[simd_lane] = SIMD_NAME(vload)(0, COLUMN_ADDRESS(element, simd_lane, start)); \
      FOR_EACH_LANE __builtin_prefetch((void *)(size_t)(next_rows + (next + simd_lane) * SIMD_WIDTH)); \
      transpose_block(block); \
      FOR_EACH_LANE columns[start + simd_lane] = block[simd_lane]; \
    } \
  } else _Pragma("unroll 4") FOR(column, count) { \
    __builtin_prefetch((void *)(size_t)( \
        COLUMN_ADDRESS(element, 0, 0) + column * SIMD_WIDTH + SIMD_PREFETCH_DISTANCE)); \
    columns[column] = BUILD_VECTOR(real, element); \
  }

__attribute__((always_inline)) void transpose_block(real_vector *block) {
  _Pragma("unroll") for (int stage = 1; stage < SIMD_WIDTH; stage *= 2) {
    real_vector before[SIMD_WIDTH];
    FOR_EACH_LANE before[simd_lane] = block[simd_lane];
    _Pragma("unroll") FOR(pair, SIMD_WIDTH / 2) {
      block[pair] = (real_vector)(before[2 * pair].even, before[2 * pair + 1].even);
      block[pair + SIMD_WIDTH / 2] = (real_vector)(before[2 * pair].odd, before[2 * pair + 1].odd);
    }
  }
}
