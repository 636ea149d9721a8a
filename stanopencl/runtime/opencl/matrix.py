"""Device memory that tracks the commands that read and write it, and strided views of it.

A read waits for `write_events`, and a write for both lists. The write's event then replaces both
lists, because it completes after all of their events.
"""

import contextlib
import enum
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.drivers import check_not_forked, is_forked

# A longer `read_events` is merged into one event, so it stays bounded if nothing writes or waits.
MAX_READ_EVENTS = 32
_CACHE_BLOCK_ELEMENTS = 2**15


class Triangle(enum.IntEnum):
    """The region of a matrix that may be nonzero. Dense kernels get these values as macros."""

    LOWER = 1
    UPPER = 2
    FULL = 3

    @property
    def T(self) -> "Triangle":
        if self is Triangle.FULL:
            return self
        return Triangle.UPPER if self is Triangle.LOWER else Triangle.LOWER


@dataclass(frozen=True)
class MatrixView:
    """A strided matrix, for each chain, within the `DeviceMatrix` named `buffer`.

    Offsets and strides count doubles. The buffer is named and not referenced, because it is
    reallocated when the number of chains grows. The elements outside `triangle` are zero.
    """

    buffer: str
    offset: int
    chain_stride: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    triangle: Triangle = Triangle.FULL

    @property
    def T(self) -> "MatrixView":
        layout = (self.columns, self.rows, self.column_stride, self.row_stride)
        return MatrixView(self.buffer, self.offset, self.chain_stride, *layout, self.triangle.T)

    def __getitem__(self, slices: tuple[slice, slice]) -> "MatrixView":
        """Return a block, which keeps `triangle` only if it starts on the diagonal."""
        rows, columns = range(self.rows)[slices[0]], range(self.columns)[slices[1]]
        offset = self.offset + rows.start * self.row_stride + columns.start * self.column_stride
        triangle = self.triangle if rows.start == columns.start else Triangle.FULL
        return replace(self, offset=offset, rows=len(rows), columns=len(columns), triangle=triangle)


class DeviceMatrix:
    """`rows` by `columns` uninitialized elements, column-major unless `order` is "C"."""

    __slots__ = (
        "__weakref__",
        "_upload_event",
        "buffer",
        "columns",
        "context",
        "dtype",
        "nbytes",
        "order",
        "read_events",
        "rows",
        "shape",
        "write_events",
    )

    def __init__(
        self,
        context: Context,
        rows: int,
        columns: int = 1,
        dtype: DTypeLike = np.float64,
        order: Literal["F", "C"] = "F",
    ):
        check_not_forked()
        self.context = context
        self.rows, self.columns = operator.index(rows), operator.index(columns)
        self.dtype = np.dtype(dtype)
        if self.rows < 0 or self.columns < 0:
            raise ValueError(f"a matrix cannot have {rows} rows and {columns} columns")
        if self.dtype.kind not in "biufc" or not self.dtype.isnative:
            raise TypeError(f"dtype is {self.dtype}; expected a numeric type in native byte order")
        if order not in ("F", "C"):
            raise ValueError(f'order is {order!r}; expected "F" or "C"')
        self.order = order
        self.shape: tuple[int, ...] = (self.rows, self.columns)
        self.nbytes = self.size * self.dtype.itemsize
        self.read_events: list[cl.Event] = []
        self.write_events: list[cl.Event] = []
        self._upload_event: cl.Event | None = None
        self.buffer: cl.Buffer | None = _allocate_buffer(
            context, max(self.nbytes, self.dtype.itemsize)
        )
        with context.lock:
            context.matrices.add(self)
        if not self.nbytes:
            self.fill_zeros()

    @classmethod
    def from_host(
        cls,
        context: Context,
        array: ArrayLike,
        order: Literal["F", "C"] = "F",
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Upload `array` and wait. Its first axis gives the rows, and the others the columns.

        With `dtype`, the elements are cast as by `ndarray.astype`.
        """
        array = np.asarray(array)
        rows, columns = math.prod(array.shape[:1]), math.prod(array.shape[1:])
        dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
        matrix = cls(context, rows, columns, dtype, order)
        matrix.shape = array.shape
        if array.dtype == matrix.dtype and array.flags[order]:
            matrix.write(array.ravel(order))
        elif context.info.shares_host_memory and array.size > _CACHE_BLOCK_ELEMENTS:
            matrix._write_mapped(array)
        else:
            _copy_in_blocks(array, converted := np.empty(array.shape, dtype, order))
            matrix.write(converted.ravel(order))
        matrix.wait_for_write_events()
        return matrix

    def _write_mapped(self, array: np.ndarray) -> None:
        """Convert `array` directly into a new matrix's buffer, with no temporary copy."""
        context, access = self.context, cl.map_flags.WRITE_INVALIDATE_REGION
        with self._guard_enqueue():
            mapped: Any
            mapped, event = cl.enqueue_map_buffer(
                context.queue,
                self.get_buffer(),
                access,
                0,
                array.shape,
                self.dtype,
                self.order,
                is_blocking=False,
            )
            self.add_write_event(event)
        self.wait_for_write_events()
        _copy_in_blocks(array, mapped)
        with self._guard_enqueue():
            self.add_write_event(mapped.base.release(context.queue))
            context.transfers.uploads += 1
            context.transfers.uploaded_bytes += self.nbytes

    @contextlib.contextmanager
    def _guard_enqueue(self) -> Iterator[None]:
        """Lock the context and convert errors around an enqueue. Hot paths inline this."""
        with self.context.lock:
            try:
                yield
            except cl.Error as error:
                raise self.context.convert_error(error) from error
            except KeyboardInterrupt:
                self.context.enqueue_barrier()
                raise

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def get_buffer(self) -> cl.Buffer:
        if self.buffer is None:
            raise RuntimeError("this device memory has been released")
        return self.buffer

    def wait_for_read_events(self) -> None:
        if self.read_events:
            self._wait_for_events(self.read_events)

    def wait_for_write_events(self) -> None:
        if self.write_events:
            self._wait_for_events(self.write_events)
            self._upload_event = None

    def wait_for_read_write_events(self) -> None:
        if self.read_events:
            self._wait_for_events(self.read_events)
        if self.write_events:
            self.wait_for_write_events()

    def _wait_for_events(self, events: list[cl.Event]) -> None:
        lock = self.context.lock
        with lock:
            waited = events[:]
        failure = None
        try:
            if waited:
                cl.wait_for_events(waited)
        except cl.Error as error:
            failure = error
        # A failed event is dropped too, or every later command would fail. After an interrupt the
        # events stay. Another thread may have added to the list meanwhile.
        with lock:
            if events == waited:
                events.clear()
            else:
                events[:] = [event for event in events if event not in waited]
        if failure:
            raise self.context.convert_error(failure) from failure

    def add_read_event(self, event: cl.Event) -> None:
        """Record a command that waited for `write_events`. The caller holds the context's lock."""
        self.read_events.append(event)
        if len(self.read_events) > MAX_READ_EVENTS:
            self.merge_read_events()

    def merge_read_events(self) -> None:
        """Replace `read_events` with one marker. The caller holds the context's lock."""
        self.read_events[:] = (cl.enqueue_marker(self.context.queue, self.read_events),)

    def add_write_event(self, event: cl.Event) -> None:
        """Record a command that waited for both lists. The caller holds the context's lock."""
        self.read_events.clear()
        self.write_events[:] = (event,)

    def write(self, host_array: np.ndarray, start: int = 0) -> cl.Event | None:
        """Enqueue a copy of the contiguous `host_array` into the buffer, from element `start`.

        `host_array` must not change until this write, or a command that follows it, has completed.
        """
        nbytes, offset = host_array.nbytes, start * host_array.itemsize
        if host_array.dtype != self.dtype or offset + nbytes > self.nbytes:
            raise self._make_mismatch_error(host_array)
        if not nbytes:
            return None
        context = self.context
        with context.lock:
            dependencies = self.write_events + self.read_events
            try:
                event = cl.enqueue_copy(
                    context.queue,
                    self.get_buffer(),
                    host_array,
                    dst_offset=offset,
                    wait_for=dependencies,
                    is_blocking=False,
                )
                self.read_events.clear()
                self.write_events[:] = (event,)
            except cl.Error as error:
                raise context.convert_error(error) from error
            context.transfers.uploads += 1
            context.transfers.uploaded_bytes += nbytes
        # Dropping a transfer's event blocks until it ends, which would stall the next launch.
        self._upload_event = event
        return event

    def read(self, host_array: np.ndarray, start: int = 0) -> None:
        """Fill the contiguous `host_array` from element `start` of the buffer, and wait."""
        nbytes, offset = host_array.nbytes, start * host_array.itemsize
        if host_array.dtype != self.dtype or offset + nbytes > self.nbytes:
            raise self._make_mismatch_error(host_array)
        if not nbytes:
            return
        context = self.context
        with context.lock:
            dependencies = self.write_events[:]
            try:
                event = cl.enqueue_copy(
                    context.queue,
                    host_array,
                    self.get_buffer(),
                    src_offset=offset,
                    wait_for=dependencies,
                    is_blocking=False,
                )
            except cl.Error as error:
                raise context.convert_error(error) from error
            self.read_events.append(event)
            context.transfers.downloads += 1
            context.transfers.downloaded_bytes += nbytes
        failure = None
        try:
            event.wait()
        except cl.Error as error:
            failure = error
        with context.lock:
            if self.write_events == dependencies:
                self.write_events.clear()
            if event in self.read_events:
                self.read_events.remove(event)
        if failure:
            raise context.convert_error(failure) from failure

    def _make_mismatch_error(self, array: np.ndarray) -> ValueError:
        return ValueError(
            f"the host array has {array.size} elements of {array.dtype}; "
            f"expected at most {self.size} of {self.dtype}"
        )

    def to_host(self) -> np.ndarray:
        """Download into a new array of `shape`, which `from_host` sets to that of its input."""
        flat = np.empty(self.size, self.dtype)
        self.read(flat)
        return flat.reshape(self.shape, order=self.order)

    def copy(self) -> "DeviceMatrix":
        """Return a new matrix with the same elements, copied on the device."""
        context = self.context
        duplicate = DeviceMatrix(context, self.rows, self.columns, self.dtype, self.order)
        duplicate.shape = self.shape
        if self.nbytes:
            with self._guard_enqueue():
                event = cl.enqueue_copy(
                    context.queue,
                    duplicate.get_buffer(),
                    self.get_buffer(),
                    wait_for=self.write_events,
                )
                self.add_read_event(event)
                duplicate.add_write_event(event)
        return duplicate

    def fill_zeros(self) -> None:
        """Enqueue a command that sets every element to zero."""
        pattern = np.zeros(1, self.dtype)
        with self._guard_enqueue():
            buffer, dependencies = self.get_buffer(), self.write_events + self.read_events
            self.add_write_event(
                cl.enqueue_fill_buffer(
                    self.context.queue, buffer, pattern, 0, buffer.size, dependencies
                )
            )

    def release(self) -> None:
        """Wait for the commands that use the buffer, then free it."""
        if is_forked():
            return
        with self.context.lock:
            buffer, self.buffer = self.buffer, None
            self.context.matrices.discard(self)
        if buffer is not None:
            try:
                self.wait_for_read_write_events()
            finally:
                with self._guard_enqueue():
                    buffer.release()


def _copy_in_blocks(source: np.ndarray, target: np.ndarray) -> None:
    """Copy in cache-sized blocks: to transpose, NumPy traverses `source` once for each column."""
    if source.size <= _CACHE_BLOCK_ELEMENTS:
        target[...] = source
        return
    if len(source) < source.shape[-1]:
        source, target = source.T, target.T
    step = max(_CACHE_BLOCK_ELEMENTS // source[0].size, 64)
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step]


def _allocate_buffer(context: Context, nbytes: int) -> cl.Buffer:
    info = context.info
    # NVIDIA reports a quarter of its memory as the limit, but allows larger allocations.
    limit = info.memory if info.is_nvidia else info.max_allocation
    if nbytes > limit:
        raise Unavailable(
            f"an array needs {nbytes:,} bytes, and {info} allows {limit:,} for one; "
            "`stanopencl devices` lists the others"
        )
    try:
        return cl.Buffer(context.cl, cl.mem_flags.READ_WRITE, nbytes)
    except cl.Error as error:
        raise context.convert_error(error) from error
