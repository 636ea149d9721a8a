"""Page-locked host memory, which a GPU accesses directly, for points and results."""

import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.matrix import DeviceMatrix

_MIN_PINNED_ELEMENTS = 2**13  # a smaller copy has negligible cost
_MAX_STAGED_ELEMENTS = 2**17  # for more, the driver's pipelined staging is faster
_MAX_ZERO_COPY_BLOCKS = 3

_fork_count = 0


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


os.register_at_fork(before=_count_fork)


@dataclass(eq=False)
class _Block:
    memory: mmap.mmap
    array: np.ndarray  # all of `memory`; never given to the caller
    mapping: Any  # keeps the pages locked
    zero_copy_array: Callable[[], np.ndarray | None] | None = None


class PinnedMemoryPool:
    """Transfers up to `capacity` doubles at a time through page-locked blocks.

    A large download is zero-copy: the caller gets a view of a block, which is reused once no
    reference to the view remains. The process maps the blocks itself, so a view stays valid after
    the OpenCL objects are released, and after `fork()`.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        self._context, self._capacity = context, capacity
        self._blocks: list[_Block] = []
        self._fork_count = _fork_count

    def upload(self, values: np.ndarray, matrix: DeviceMatrix) -> None:
        """Enqueue a copy of `values` into `matrix`, without waiting for it."""
        if (
            _MIN_PINNED_ELEMENTS <= values.size < _MAX_STAGED_ELEMENTS
            and not self._context.info.shares_host_memory
        ):
            matrix.wait_for_write_events()
            staged = self._get_free_block().array[: values.size]
            staged[:] = values.ravel()
            values = staged
        matrix.write(values.ravel())

    def download(self, matrix: DeviceMatrix, count: int) -> np.ndarray:
        block = self._get_free_block()
        if count < _MIN_PINNED_ELEMENTS or block in self._blocks[_MAX_ZERO_COPY_BLOCKS:]:
            matrix.read(array := block.array if count == self._capacity else block.array[:count])
            return array.copy()
        matrix.read(array := np.frombuffer(block.memory, count=count))
        block.zero_copy_array = weakref.ref(array)
        return array

    def reserve_array(self) -> np.ndarray:
        """Return a block as an array, which is page-locked while the pool exists."""
        block = self._get_free_block()
        array = np.frombuffer(block.memory)
        block.zero_copy_array = weakref.ref(array)
        return array

    def _get_free_block(self) -> _Block:
        if self._fork_count != _fork_count:
            # After copy-on-write, the process's pages may differ from those that the GPU pinned.
            self._blocks, self._fork_count = [], _fork_count
        for block in self._blocks:
            if block.zero_copy_array is None or block.zero_copy_array() is None:
                return block
        memory = mmap.mmap(-1, 8 * self._capacity, access=mmap.ACCESS_COPY)
        self._blocks.append(_Block(memory, np.frombuffer(memory), self._pin_memory(memory)))
        return self._blocks[-1]

    def _pin_memory(self, memory: mmap.mmap) -> Any:
        context = self._context
        if context.info.shares_host_memory:
            return None
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        access: Any = cl.map_flags.READ
        shape, dtype = (self._capacity,), np.dtype(float)
        try:
            buffer = cl.Buffer(context.cl, flags, hostbuf=memory)
            return cl.enqueue_map_buffer(context.queue, buffer, access, 0, shape, dtype)[0]
        except cl.Error as error:
            raise context.convert_error(error) from error
