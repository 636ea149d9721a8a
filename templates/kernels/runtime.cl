// The loops of the schedule IR. The linker defines the constants of the device profile and the cost
// model before this.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// A program's arithmetic rounds as Stan's does. The compiler writes `fma` where it may contract.
#pragma OPENCL FP_CONTRACT OFF

#if INLINE_PTX
// A required work-group size would override the build's limit on registers.
#define KERNEL_ATTRIBUTES
// NVIDIA's compiler moves other loads across a warp barrier, and across a fence too.
#define SHARED_BY_LANES volatile
#else
#define KERNEL_ATTRIBUTES __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define SHARED_BY_LANES
#endif

// The sizes, strides and offsets that are not constants of the build.
#define SIZES_PARAMETER __global const int *restrict sizes
#define CONSTANT_OR(x, otherwise) (__builtin_constant_p(x) ? (x) : (otherwise))
#define KERNEL_PARAMETERS \
  const int group, __global int *status, __global char *scratch, __local double *shared, \
  const int options, SIZES_PARAMETER
#define HAS_OPTION(option) ((options & (option)) != 0)
// Only the first `active_count` work-items of a group take iterations.
#define BEGIN_KERNEL(lane_count, active_count) \
  const int local_id = get_local_id(0), lane = local_id % (lane_count); \
  const int work_item = (active_count) == GROUP_SIZE || local_id < (active_count) \
                        ? group * (active_count) + local_id : INT_MAX; \
  int flags = 0
#define END_KERNEL() if (flags) atomic_or(status + STATUS_FLAGS, flags)
#define OUT_OF_LINE __attribute__((noinline))
#define PRAGMA(text) _Pragma(#text)

#define FOR(i, count) for (int i = 0; i < (count); i++)
#define WHILE(i, flag) for (int i = 0; (flag) && !flags && !status[STATUS_FLAGS]; i += i < INT_MAX)
// A loop that another work-item's failure cuts short may fail a check that the program passes.
#if DIAGNOSE
#define BOUNDED_WHILE(i, flag) for (int i = 0; (flag) && !flags; i += i < INT_MAX)
#else
#define BOUNDED_WHILE WHILE
#endif

#if BLOCKED_DISTRIBUTION
#define GRID_FOR(i, count, work_item_count, lane_count) \
  for (int i = (long)(count) * work_item / (work_item_count), \
       end = (long)(count) * (work_item + 1) / (work_item_count); i < end; i++)
#else
#define GRID_FOR(i, count, work_item_count, lane_count) \
  for (int i = work_item < (work_item_count) ? work_item / (lane_count) : (count); i < (count); \
       i += (work_item_count) / (lane_count))
#endif
#define PADDED_GRID_FOR(i, count, work_item_count, lane_count) \
  for (int first = group * GROUP_SIZE / (lane_count), i = work_item / (lane_count); first < (count); \
       first += (work_item_count) / (lane_count), i += (work_item_count) / (lane_count))

// Prefetches the elements of the work-item's next iteration. `element` uses `next` and `column`.
#if INLINE_PTX
#define PREFETCH(enabled, work_item_count, i, count, width, element) \
  if ((enabled) && i < (count) - (work_item_count)) { \
    const int next = i + (work_item_count); \
    _Pragma("unroll") FOR(column, (width) <= MAX_PREFETCHED_COLUMNS ? (width) : 0) \
      asm volatile("prefetch.global.L2 [%0];" : : "l"(&element)); \
  }
#else
#define PREFETCH(enabled, work_item_count, i, count, width, element)
#endif

#define LANE_INDEX(lane_count) (lane % (lane_count))
#define SLOT_COUNT(count, lane_count) (((count) + (lane_count) - 1) / (lane_count))
#define DYNAMIC_LANE_FOR(i, count, lane_count, slot, accumulator) \
  for (int accumulator = 0, slot = 0, i = LANE_INDEX(lane_count); i < (count); \
       slot++, i += (lane_count))
#define BOUNDED_LANE_FOR(i, count, slot_count, lane_count, slot, accumulator) \
  for (int accumulator = 0, slot = 0, i = LANE_INDEX(lane_count); slot < (slot_count); \
       slot++, i += (lane_count)) \
    if (i >= (count)) break; else
#define LANE_FOR(i, count, lane_count, slot, accumulator) \
  for (int accumulator = 0, slot = 0, i = LANE_INDEX(lane_count); \
       slot < SLOT_COUNT(count, lane_count); slot++, i += (lane_count)) \
    if (i < (count))

#if BLOCKED_DISTRIBUTION
// A single lane keeps eight accumulators for a long sum, so that no addition waits for the last.
// PoCL unrolls only on request.
#define ACCUMULATOR_COUNT(count) CONSTANT_OR((count) >= MIN_SPLIT_SUM_EXTENT ? 8 : 1, 8)
#define SPLIT_LANE_FOR(i, count, lane_count, slot, accumulator) \
  PRAGMA(unroll(CONSTANT_OR( \
      (count) >= MIN_SPLIT_SUM_EXTENT && (count) <= MAX_UNROLLED_SPLIT_SUM_EXTENT ? 8 : 1, 1))) \
  for (int base = 0; base < (count); base += ACCUMULATOR_COUNT(count)) \
    _Pragma("unroll") \
    for (int accumulator = 0, i = base, slot = base; accumulator < ACCUMULATOR_COUNT(count); \
         accumulator++, i++, slot++) \
      if (i < (count))
#else
#define ACCUMULATOR_COUNT(count) 1
#define SPLIT_LANE_FOR LANE_FOR
#endif
#define SUM_ACCUMULATORS(x, count) \
  ((count) == 1 ? x[0] : ((x[0] + x[4 % (count)]) + (x[2 % (count)] + x[6 % (count)])) + \
                         ((x[1 % (count)] + x[5 % (count)]) + (x[3 % (count)] + x[7 % (count)])))

#if MAX_UNROLL
#define UNROLL(count, body_count) \
  PRAGMA(unroll(CONSTANT_OR((count) > 0 && (body_count) <= MAX_UNROLL ? (count) \
      : (body_count) == (count) ? PARTIAL_UNROLL_FACTOR : NESTED_UNROLL_FACTOR, NESTED_UNROLL_FACTOR)))
#else
#define UNROLL(count, body_count)
#endif
