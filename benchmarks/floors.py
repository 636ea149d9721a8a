"""Lower bounds on the time of a gradient: a round trip plus one data read or the arithmetic."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from stanopencl.runtime.opencl.pinned_memory import PinnedMemoryPool

KERNEL_SOURCE = """
kernel void work(global const double4 *data, global double *point, long count, int chunked,
                 long rounds) {
  const long id = get_global_id(0), work_items = get_global_size(0);
  const long chunk = (count + work_items - 1) / work_items, step = chunked ? 1 : work_items;
  const long start = chunked ? id * chunk : id, end = chunked ? min(count, start + chunk) : count;
  double4 total = 0;
  for (long i = start; i < end; i += step) total += data[i];
  double8 w = (double8)(total, total) + (double8)(1, 2, 3, 4, 5, 6, 7, 8);
  double8 x = 2 * w, y = -w, z = -x;
  for (int round = 0; round < rounds; round++)
    w = 0.5 * w + 1, x = 0.5 * x + 1, y = 0.5 * y + 1, z = 0.5 * z + 1;
  w += x + y + z;
  total = w.lo + w.hi;
  if (total.x + total.y + total.z + total.w == 0) point[0] = 1;
}
"""
EXP, LOG, DIVIDE = 17, 25, 8  # in multiply-adds, to full precision
LOGISTIC = EXP + LOG + DIVIDE
# The multiply-adds of a density and gradient; `product_cost` weights those of matrix products.
ARITHMETIC = {
    "logistic_glm": lambda d, product_cost: d.N * (2 * d.K + LOGISTIC),
    "irt_2pl": lambda d, product_cost: d.N * (6 + LOGISTIC),
    "mixture": lambda d, product_cost: d.N * (d.K * (8 + EXP) + LOG + DIVIDE),
    "multilevel": lambda d, product_cost: d.N * (2 * d.K + 10 + LOGISTIC),
    "softmax": lambda d, product_cost: (
        d.N * (d.C * (2 * d.K * product_cost + 3 + EXP) + LOG + DIVIDE)
    ),
    "survival": lambda d, product_cost: d.N * (2 * d.K + 6 + EXP),
    "ordinal": lambda d, product_cost: d.N * (2 * d.K + 10 + EXP + LOGISTIC),
    "hmm_panel": lambda d, product_cost: d.S * d.T * d.K * (d.K * (4 + EXP) + 6 + LOG + DIVIDE),
    "spatial": lambda d, product_cost: d.N * (6 + EXP) + 4 * d.E,
    "gp": lambda d, product_cost: d.N**2 * (d.N * product_cost + EXP + 6) / 2,
    "latent_gp": lambda d, product_cost: d.N**2 * (d.N * product_cost + EXP + 6) / 2,
    "network": lambda d, product_cost: (
        d.N * d.H * ((2 * d.K + 3 * d.C) * product_cost + EXP + DIVIDE)
    ),
}


def count_data_bytes(data):
    return sum(v.size * (4 if v.dtype.kind == "i" else 8) for v in map(np.asarray, data.values()))


@contextmanager
def create_floor_functions(context, name, data, points):
    """Yield two functions of `points`: one only reads the data, one only does the arithmetic."""
    profile, count = context.profile, count_data_bytes(data) // 32 + 1
    work_item_count = profile.max_group_count * profile.group_size
    chains = points.size // points.shape[-1]
    product_cost = 0.5 if profile.tensor_cores else 1
    operation_count = (
        ARITHMETIC[name](SimpleNamespace(**data), product_cost) if name in ARITHMETIC else 0
    )
    device_data, point = DeviceMatrix(context, 4 * count), DeviceMatrix(context, points.size)
    pinned_memory = PinnedMemoryPool(context, points.size)
    device_data.fill_zeros()
    kernel = Kernel(
        context, KERNEL_SOURCE, "work", (Access.IN, Access.IN_OUT, np.int64, np.int32, np.int64)
    )

    def run_round_trip(count, rounds, values):
        pinned_memory.upload(values, point)
        arguments = (device_data, point, count, profile.blocked_distribution, rounds)
        kernel(work_item_count, profile.group_size, *arguments)
        device_data.read_events.clear()
        return pinned_memory.download(point, values.size)

    yield (
        partial(run_round_trip, count, 0),
        partial(run_round_trip, 0, round(chains * operation_count / 32 / work_item_count)),
    )
    device_data.release()
    point.release()
