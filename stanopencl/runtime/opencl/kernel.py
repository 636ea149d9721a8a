"""An OpenCL kernel whose launches wait for the commands that access their matrices."""

import enum
import struct
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from stanopencl.runtime.errors import KernelBuildError
from stanopencl.runtime.opencl.bindings import cl, create_kernel, declare_arguments
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.matrix import MAX_READ_EVENTS

Size = int | tuple[int, ...]

_UNSET = object()
enqueue_nd_range_kernel = cl.enqueue_nd_range_kernel


class Access(enum.Enum):
    """How a kernel accesses a matrix argument."""

    IN = "in"
    OUT = "out"
    IN_OUT = "in-out"


class Kernel:
    """The function `name` of `source`, built on first use. Threads may share it.

    `arguments` has an Access for each matrix, and a NumPy type for each scalar.
    """

    def __init__(
        self,
        context: Context,
        source: str,
        name: str,
        arguments: Sequence[Access | type[np.generic]],
        options: str = "",
    ):
        self.context = context
        self.source = source
        self.name = name
        self.options = options
        self.arguments = tuple(arguments)
        indexed = list(enumerate(self.arguments))
        self._reads = [i for i, a in indexed if a is Access.IN]
        self._writes = [i for i, a in indexed if a in (Access.OUT, Access.IN_OUT)]
        self._scalars = [
            (i, _create_packer(a).pack) for i, a in indexed if not isinstance(a, Access)
        ]
        # The buffer or the scalar's bytes last set for each argument.
        self._bound: list[object] = [_UNSET] * len(indexed)
        self._handle: cl.Kernel | None = None

    @property
    def handle(self) -> cl.Kernel:
        if self._handle is None:
            program = self.context.build(self.source, self.options)
            try:
                handle = create_kernel(program.handle, self.name)
                count = handle.num_args
            except cl.Error as error:
                codes = cl.status_code.INVALID_KERNEL_NAME, cl.status_code.INVALID_KERNEL
                if getattr(error, "code", None) not in codes:
                    raise self.context.convert_error(error) from error
                raise KernelBuildError(f"the OpenCL C has no kernel named {self.name}") from None
            if count != len(self.arguments):
                raise KernelBuildError(
                    f"kernel {self.name} has {count} arguments, but {len(self.arguments)} "
                    "were declared"
                )
            types = [None if isinstance(a, Access) else a for a in self.arguments]
            try:
                declare_arguments(handle, types)
            except cl.Error as error:
                raise self.context.convert_error(error) from error
            with self.context.lock:
                self._handle = self._handle or handle
        return self._handle

    @property
    def max_work_group_size(self) -> int:
        """The device's limit for this kernel, which its use of registers may lower."""
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        try:
            return cast(int, self.handle.get_work_group_info(query, self.context.info.handle))
        except cl.Error as error:
            raise self.context.convert_error(error) from error

    def __call__(self, global_size: Size, local_size: Size | None, *args: Any) -> cl.Event | None:
        """Enqueue the kernel and return its event, or None if there are no work-items.

        This runs several times for each gradient, so it inlines `DeviceMatrix.add_read_event` and
        `add_write_event`.
        """
        bound = self._bound
        if len(args) != len(bound):
            raise TypeError(f"kernel {self.name} takes {len(bound)} arguments, not {len(args)}")
        if not isinstance(global_size, tuple):
            global_size = (global_size,)
        if local_size is not None and not isinstance(local_size, tuple):
            local_size = (local_size,)
        if 0 in global_size:
            return None
        handle = self._handle or self.handle
        context, reads, writes = self.context, self._reads, self._writes
        with context.lock:
            dependencies, stale = [], False
            try:
                for i in reads:
                    matrix = args[i]
                    if matrix.buffer is not bound[i]:
                        stale = True
                    if matrix.write_events:
                        dependencies += matrix.write_events
                for i in writes:
                    matrix = args[i]
                    if matrix.buffer is not bound[i]:
                        stale = True
                    dependencies += matrix.write_events
                    dependencies += matrix.read_events
                for i, pack in self._scalars:
                    if pack(args[i]) != bound[i]:
                        stale = True
                if stale:
                    self._bind_arguments(args)
                event = enqueue_nd_range_kernel(
                    context.queue,
                    handle,
                    global_size,
                    local_size,
                    None,
                    dependencies if context.out_of_order else None,
                )
                for i in reads:
                    events = args[i].read_events
                    events.append(event)
                    if len(events) > MAX_READ_EVENTS:
                        args[i].merge_read_events()
                for i in writes:
                    matrix = args[i]
                    matrix.read_events.clear()
                    matrix.write_events[:] = (event,)
            except (AttributeError, struct.error):
                raise self._make_type_error(i, args[i]) from None
            except cl.Error as error:
                raise context.convert_error(error) from error
            except KeyboardInterrupt:
                # The kernel may have been enqueued without its event being recorded.
                context.enqueue_barrier()
                raise
        return event

    def _bind_arguments(self, args: Sequence[Any]) -> None:
        """Set all arguments: `set_args` takes under 1 us, and `set_arg` 10 us for one scalar."""
        values = list(args)
        for i in self._reads + self._writes:
            if args[i].context is not self.context:
                raise ValueError(
                    f"argument {i + 1} of kernel {self.name} belongs to another context"
                )
            values[i] = args[i].get_buffer()
        self._bound[:] = [_UNSET] * len(values)  # in case `set_args` fails or is interrupted
        self.handle.set_args(*values)
        for i, pack in self._scalars:
            values[i] = pack(values[i])
        self._bound[:] = values

    def _make_type_error(self, index: int, value: object) -> TypeError:
        declared = self.arguments[index]
        expected = "a DeviceMatrix" if isinstance(declared, Access) else np.dtype(declared).name
        return TypeError(
            f"argument {index + 1} of kernel {self.name} is {value!r}; expected {expected}"
        )


def _create_packer(scalar: type[np.generic]) -> struct.Struct:
    dtype = np.dtype(scalar)
    if dtype.kind not in "iuf":
        raise TypeError(f"a kernel cannot take a scalar of dtype {dtype}")
    return struct.Struct(dtype.char)
