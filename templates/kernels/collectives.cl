// Reductions and barriers among the lanes that share an iteration. These are a whole work-group, or
// lie within a sub-group. `shared` has an element for each work-item of the group.
//
// DEFINE_LANE_REDUCTION(name, combination) defines a function that gives every lane the reduction
// of `x`, where `combination` combines `x` and `other`.
//
// group_sum adds, for each of `lane_count` lanes, the values of that lane in the whole work-group.
// The first `lane_count` work-items receive the sums.
#if INLINE_PTX

#define REDUCE_LANES(name, x, lane_count) name(x, lane_count, shared)

uint get_lane_mask(const int lane_count) {
  const int first_lane = get_local_id(0) % SUB_GROUP_SIZE / lane_count * lane_count;
  return (0xffffffffu >> (SUB_GROUP_SIZE - lane_count)) << first_lane;
}

double shuffle_xor(double x, const int distance, const uint mask) {
  int2 halves = as_int2(x);
  int low = halves.x, high = halves.y;
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, %2;" : "+r"(low) : "r"(distance), "r"(mask));
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, %2;" : "+r"(high) : "r"(distance), "r"(mask));
  return as_double((int2)(low, high));
}

double broadcast_lane(double x, const int source, const int lane_count) {
  int2 halves = as_int2(x);
  int low = halves.x, high = halves.y;
  const int index = get_local_id(0) % SUB_GROUP_SIZE / lane_count * lane_count + source;
  const uint mask = get_lane_mask(lane_count);
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(low) : "r"(index), "r"(mask));
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(high) : "r"(index), "r"(mask));
  return as_double((int2)(low, high));
}

#define DEFINE_LANE_REDUCTION(name, combination) \
  double name(double x, const int lane_count, __local double *shared) { \
    const int width = lane_count < SUB_GROUP_SIZE ? lane_count : SUB_GROUP_SIZE; \
    const uint mask = get_lane_mask(width); \
    for (int distance = width / 2; distance > 0; distance /= 2) { \
      const double other = shuffle_xor(x, distance, mask); \
      x = combination; \
    } \
    if (lane_count > SUB_GROUP_SIZE) { \
      barrier(CLK_LOCAL_MEM_FENCE); \
      if (get_local_id(0) % SUB_GROUP_SIZE == 0) shared[get_local_id(0) / SUB_GROUP_SIZE] = x; \
      barrier(CLK_LOCAL_MEM_FENCE); \
      x = shared[0]; \
      for (int sub_group = 1; sub_group < GROUP_SIZE / SUB_GROUP_SIZE; sub_group++) { \
        const double other = shared[sub_group]; \
        x = combination; \
      } \
    } \
    return x; \
  }

void sync_lanes(const int lane_count) {
  if (lane_count > SUB_GROUP_SIZE) barrier(CLK_GLOBAL_MEM_FENCE);
  else if (lane_count > 1)
    asm volatile("bar.warp.sync %0;" : : "r"(get_lane_mask(lane_count)) : "memory");
}

double group_sum(double x, const int lane_count, __local double *shared) {
  const int id = get_local_id(0);
  if (lane_count > SUB_GROUP_SIZE) return x;
  for (int distance = SUB_GROUP_SIZE / 2; distance >= lane_count; distance /= 2)
    x += shuffle_xor(x, distance, ~0u);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (id % SUB_GROUP_SIZE < lane_count)
    shared[id / SUB_GROUP_SIZE * lane_count + id % SUB_GROUP_SIZE] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (id < lane_count) {
    x = 0;
    FOR(sub_group, GROUP_SIZE / SUB_GROUP_SIZE) x += shared[sub_group * lane_count + id];
  }
  return x;
}

#else
// Lanes communicate through local memory, so with more than one lane, every work-item of the group
// must make the same calls. The kernels' uniform variants do.

// A constant condition removes the barriers of a single lane before the driver inspects them.
#define REDUCE_LANES(name, x, lane_count) ((lane_count) > 1 ? name(x, lane_count, shared) : (x))

// Waits until the last reduction's values have been read, and makes each `x` visible to the group.
void publish_value(const double x, __local double *shared) {
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[get_local_id(0)] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
}

#define DEFINE_LANE_REDUCTION(name, combination) \
  double name(double x, const int lane_count, __local double *shared) { \
    publish_value(x, shared); \
    const int first = get_local_id(0) / lane_count * lane_count; \
    x = shared[first]; \
    for (int offset = 1; offset < lane_count; offset++) { \
      const double other = shared[first + offset]; \
      x = combination; \
    } \
    return x; \
  }

#define sync_lanes(lane_count) if ((lane_count) > 1) barrier(CLK_GLOBAL_MEM_FENCE)

double group_sum(double x, const int lane_count, __local double *shared) {
#if GROUP_SIZE > 1
  const int id = get_local_id(0);
  publish_value(x, shared);
  if (id < lane_count) {
    x = 0;
    for (int other = id; other < GROUP_SIZE; other += lane_count) x += shared[other];
  }
#endif
  return x;
}

#endif
