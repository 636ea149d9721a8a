// Records failures in a chain's status, whose layout is that of runtime/abi.py.
#define MESSAGE_VALUE(n) ((__global double *)status)[MESSAGE_OFFSET + (n)]
#define CHECK(condition, flag) flags |= (condition) ? 0 : (flag)
#define RESERVE(number, capacity, count) \
  if ((count) > (capacity)) { \
    atomic_max(status + STATUS_CAPACITIES + (number), count); \
    flags |= CAPACITY_OVERFLOW; \
  }
// Ends the chain's loops once one has done LOOP_BUDGET work, since the host cannot stop a kernel.
#define CHARGE(budget, work, number) \
  if ((budget -= (work)) < 0) { \
    atomic_max(status + STATUS_TIMEOUT_NUMBER, (number) + 1); \
    atomic_or(status + STATUS_FLAGS, flags |= FATAL); \
  }

#if DIAGNOSE
// Each pass but the last determines one more component of the minimum order among the failed checks.
// In the last pass, one check with that order stores its values.
OUT_OF_LINE int is_first_failure(__global int *status, const int number, const int4 order) {
  const int key[ORDER_LENGTH] = {order.x, order.y, order.z, order.w};
  const int pass = status[STATUS_DIAGNOSIS_PASS];
  FOR(n, pass) if (status[STATUS_FAILURE_ORDER + n] != INT_MAX - key[n]) return 0;
  if (pass == ORDER_LENGTH)
    return atomic_cmpxchg(status + STATUS_FAILURE_NUMBER, 0, number + 1) == 0;
  atomic_max(status + STATUS_FAILURE_ORDER + pass, INT_MAX - key[pass]);
  return 0;
}

#define DIAGNOSED_CHECK(condition, flag, number, order, store_values) \
  if (!(condition)) { \
    flags |= (flag); \
    if (is_first_failure(status, number, order)) store_values; \
  }
#else
#define DIAGNOSED_CHECK(condition, flag, number, order, store_values) CHECK(condition, flag)
#endif
