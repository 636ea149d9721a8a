"""Launches the kernels in templates/reductions on a stream of draws."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stanopencl.inference.recomputation.streams import Batch, DrawStream
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from stanopencl.templates import render

_HOST_STATE_BYTES = 2**30
_SCRATCH_BYTES = 2**26
_SUM_COUNT = 3  # `HEAP` in psis.cl
_GROUP_SIZE = 64


def reduce_moments(stream: DrawStream) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each element."""
    results = np.empty((stream.element_count, 2))
    with _allocate_matrix(stream.context, results.size) as state:
        elements = range(stream.element_count)
        _accumulate_draws(stream, render("reductions/moments.cl"), elements, state)
        state.read(results)
    with np.errstate(invalid="ignore"):
        return results[:, 0].copy(), np.sqrt(results[:, 1] / (stream.draw_count - 1))


def reduce_psis(stream: DrawStream, tail_length: int, excludes_ties: bool) -> np.ndarray:
    """Return three rows: the elpd, the log predictive density and the Pareto k of each element.

    Each block of elements whose tails fit in the device's memory takes one pass over the draws.
    """
    context, info, source = stream.context, stream.context.info, render("reductions/psis.cl")
    heap_size, limit = tail_length + 1, min(info.memory // 4, info.max_allocation)
    limit = min(limit, _HOST_STATE_BYTES) if info.shares_host_memory else limit
    block_count = -(-stream.element_count // max(limit // (8 * (_SUM_COUNT + heap_size)), 1))
    block_size = -(-stream.element_count // block_count)
    launch_size = min(max(_SCRATCH_BYTES // (8 * heap_size), 1), block_size)
    finish = Kernel(
        context, source, "finish", (Access.IN_OUT, *[np.int32] * 5, Access.OUT, Access.IN_OUT)
    )
    results = np.empty((stream.element_count, 3))
    with (
        _allocate_matrix(context, block_size * (_SUM_COUNT + heap_size)) as state,
        _allocate_matrix(context, launch_size * heap_size) as scratch,
        _allocate_matrix(context, block_size * 3) as block_results,
    ):
        for first in range(0, stream.element_count, block_size):
            elements = range(stream.element_count)[first : first + block_size]
            _accumulate_draws(stream, source, elements, state, heap_size)
            for start in range(0, len(elements), launch_size):
                count = min(launch_size, len(elements) - start)
                scalars = start, count, heap_size, stream.draw_count, excludes_ties
                _launch_kernel(finish, count, state, *scalars, scratch, block_results)
            block_results.read(results[first : elements.stop])
    return results.T


@contextmanager
def _allocate_matrix(context: Context, size: int) -> Iterator[DeviceMatrix]:
    context.require_memory(8 * size, "the reduction over the draws")
    matrix = DeviceMatrix(context, size)
    try:
        yield matrix
    finally:
        matrix.release()


def _launch_kernel(kernel: Kernel, work_item_count: int, *arguments: object) -> None:
    group_size = min(_GROUP_SIZE, kernel.max_work_group_size)
    kernel(-(-work_item_count // group_size) * group_size, group_size, *arguments)


def _accumulate_draws(
    stream: DrawStream, source: str, elements: range, state: DeviceMatrix, *options: int
) -> None:
    """Run the kernel `accumulate` of `source` on `elements` of every draw."""
    types = (Access.IN, np.int64, np.int64, np.int32, np.int32, np.int32, Access.IN_OUT)
    kernel = Kernel(stream.context, source, "accumulate", [*types, *[np.int32] * len(options)])
    previous_count = 0

    def accumulate_batch(batch: Batch) -> None:
        nonlocal previous_count
        layout = batch.offset + elements.start, batch.stride, batch.row_count
        counts = previous_count, len(elements)
        _launch_kernel(kernel, len(elements), batch.matrix, *layout, *counts, state, *options)
        previous_count += batch.row_count

    stream.process_batches(accumulate_batch)
