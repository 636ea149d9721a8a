// Orders the phases of a merged launch, each of which is a range of a chain's work-groups.
//
// A work-group takes its number when it starts, and waits only for lower numbers. Those have all
// started, so there is no deadlock, however few work-groups are resident.
#if INLINE_PTX
#define DEVICE_FENCE() asm volatile("membar.gl;" : : : "memory")
#else
#define DEVICE_FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

int start_group(__global int *status, __local int *number) {
  if (get_local_id(0) == 0) *number = atomic_inc(status + STATUS_STARTED_GROUPS);
  barrier(CLK_LOCAL_MEM_FENCE);
  return *number;
}

void wait_for_groups(volatile __global int *status, const int count) {
  if (count && get_local_id(0) == 0) {
    while (status[STATUS_FINISHED_GROUPS] < count) {}
    DEVICE_FENCE();
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
}

void finish_group(__global int *status) {
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    DEVICE_FENCE();
    if (atomic_inc(status + STATUS_FINISHED_GROUPS) == get_num_groups(1) - 1)
      status[STATUS_STARTED_GROUPS] = status[STATUS_FINISHED_GROUPS] = 0;
  }
}
