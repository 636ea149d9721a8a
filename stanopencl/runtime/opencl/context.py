"""One device with its queue, its built programs and a count of its transfers."""

import gc
import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from stanopencl.cost_model import create_device_profile
from stanopencl.runtime.cache.directories import get_cache_entry
from stanopencl.runtime.errors import DeviceError, KernelBuildError, Unavailable
from stanopencl.runtime.opencl import pocl_cache
from stanopencl.runtime.opencl.bindings import build_program, cl
from stanopencl.runtime.opencl.devices import (
    INSTALL_HINT,
    OUT_OF_ORDER,
    DeviceInfo,
    choose_device,
    describe_devices,
    list_devices,
)
from stanopencl.runtime.opencl.drivers import POCL, check_not_forked

__all__ = [
    "Context",
    "DeviceInfo",
    "Program",
    "TransferCounts",
    "describe_devices",
    "get_context",
    "list_devices",
]

_PROGRAM_CACHE_SIZE = 64  # beyond those that kernels still use
_EMPTY_KERNEL = "kernel void empty(void) {}"
_build_lock = threading.Lock()  # one for all contexts, since they share PoCL's cache directory


@dataclass(slots=True)
class TransferCounts:
    """Cumulative counts of the copies between the host and the device."""

    uploads: int = 0
    uploaded_bytes: int = 0
    downloads: int = 0
    downloaded_bytes: int = 0


@dataclass(frozen=True)
class Program:
    """A built OpenCL program and its build log."""

    handle: cl.Program
    log: str


class _ForkedLock:
    """Replaces every context's lock after `fork()` and raises, so that hot paths need no check."""

    def __enter__(self) -> None:
        check_not_forked()

    def __exit__(self, *exception: object) -> None:
        pass


class Context:
    """A device's OpenCL context, queue and program cache. `get_context` returns a shared one."""

    def __init__(self, info: DeviceInfo, out_of_order: bool):
        self.info = info
        self.out_of_order = out_of_order
        properties: Any = OUT_OF_ORDER if out_of_order else 0
        try:
            self.profile = create_device_profile(info)
            self.cl = cl.Context([info.handle])
            self.queue = cl.CommandQueue(self.cl, properties=properties)
        except cl.Error as error:
            raise Unavailable(
                f"the driver cannot open {info}: {error}; `stanopencl devices` lists the others"
            ) from None
        self.transfers = TransferCounts()
        self.matrices: WeakSet[Any] = WeakSet()  # those that are not released
        # Held while enqueueing, never while waiting. It guards `transfers`, the event lists of
        # every matrix and the arguments of every kernel. Re-entrant, since the garbage collector
        # may release a matrix at any moment.
        self.lock: threading.RLock | _ForkedLock = threading.RLock()
        if info.platform == POCL:
            build = self._build_on_pocl
        else:
            build = self._build_source if info.is_nvidia else self._build_with_disk_cache
        self._build_cached = lru_cache(_PROGRAM_CACHE_SIZE)(build)

    @property
    def allocated_bytes(self) -> int:
        """The total size of the matrices that are not released."""
        with self.lock:
            return sum(matrix.nbytes for matrix in list(self.matrices))

    def require_memory(self, nbytes: int, purpose: str) -> None:
        """Raise `Unavailable`, naming `purpose`, unless the device has `nbytes` more bytes."""
        if nbytes + self.allocated_bytes > self.info.memory:
            gc.collect()
        if nbytes + (used_bytes := self.allocated_bytes) > self.info.memory:
            raise Unavailable(
                f"{purpose} needs {nbytes:,} bytes, and {self.info} has {self.info.memory:,}"
                + (f", of which {used_bytes:,} are in use" if used_bytes else "")
            )

    def convert_error(self, error: cl.Error) -> Unavailable | DeviceError:
        """Return the exception to raise for a failed OpenCL call.

        Callers use it in an `except` clause, which unlike a wrapper costs nothing on success.
        """
        # A driver may allocate only at first use, so any call can run out of memory.
        if _is_out_of_memory(error):
            return Unavailable(
                f"{self.info} is out of memory: this process holds {self.allocated_bytes:,} of its "
                f"{self.info.memory:,} bytes, and other programs may be using the rest"
            )
        return DeviceError(f"an OpenCL call failed on {self.info}: {error}")

    def flush(self) -> None:
        """Submit the enqueued commands to the device."""
        try:
            self.queue.flush()
        except cl.Error as error:
            raise self.convert_error(error) from error

    def finish(self) -> None:
        """Wait for all enqueued commands."""
        try:
            self.queue.finish()
        except cl.Error as error:
            raise self.convert_error(error) from error

    def enqueue_barrier(self) -> None:
        """Order later commands after all earlier ones, even those whose events were lost."""
        try:
            cl.enqueue_barrier(self.queue)
        except cl.Error as error:
            raise self.convert_error(error) from error

    def build(self, source: str, options: str = "") -> Program:
        """Return the program for `source`, from the in-memory or on-disk cache if possible."""
        check_not_forked()
        with _build_lock:
            try:
                return self._build_cached(source, options)
            except cl.Error as error:
                raise self.convert_error(error) from error

    def _build_source(self, source: str, options: str) -> Program:
        handle = cl.Program(self.cl, source)
        try:
            build_program(handle, options)
        except cl.Error as error:
            if _is_out_of_memory(error):
                raise
            if source == _EMPTY_KERNEL:
                raise Unavailable(
                    f"the driver of {self.info} cannot build even an empty kernel; {INSTALL_HINT}\n"
                    f"{self._get_build_log(handle)}"
                ) from None
            self._build_source(_EMPTY_KERNEL, "")
            # pyopencl's message contains the build log and the options.
            raise KernelBuildError(
                f"the driver of {self.info} could not build the OpenCL C: {error}"
            ) from None
        return Program(handle, self._get_build_log(handle))

    def _get_build_log(self, handle: cl.Program) -> str:
        return str(handle.get_build_info(self.info.handle, cl.program_build_info.LOG)).strip()

    def _get_cache_key(self, source: str, options: str) -> list[str]:
        return [self.info.platform, self.info.name, self.info.driver, options, source]

    def _build_on_pocl(self, source: str, options: str) -> Program:
        with pocl_cache.link_entry(self._get_cache_key(source, options)):
            return self._build_source(source, options)

    def _build_with_disk_cache(self, source: str, options: str) -> Program:
        built = []

        def write_entry(directory: Path) -> None:
            built.append(self._build_source(source, options))
            binaries: Any = built[0].handle.get_info(cl.program_info.BINARIES)
            (directory / "binary").write_bytes(binaries[0])
            (directory / "log").write_text(built[0].log, encoding="utf-8")

        directory = get_cache_entry("opencl", self._get_cache_key(source, options), write_entry)
        if built:
            return built[0]
        try:
            handle = cl.Program(self.cl, [self.info.handle], [(directory / "binary").read_bytes()])
            build_program(handle, options)
        except cl.Error:
            return self._build_source(source, options)
        return Program(handle, (directory / "log").read_text(encoding="utf-8"))


def _is_out_of_memory(error: cl.Error) -> bool:
    """Exclude OUT_OF_RESOURCES, which NVIDIA also returns after a kernel has crashed."""
    codes = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY
    return isinstance(error, cl.MemoryError) or getattr(error, "code", None) in codes


_contexts: dict[tuple[str, bool], Context] = {}
_contexts_lock = threading.Lock()


def get_context(device: str | None = None, out_of_order: bool | None = None) -> Context:
    """Return the shared context for `device`, which is "PLATFORM:DEVICE" or part of a name.

    Its queue is out-of-order if the device supports that, unless `out_of_order` is False.
    """
    info = choose_device(list_devices(), device)
    is_out_of_order = out_of_order is not False and info.has_out_of_order_queue
    with _contexts_lock:
        if (info.id, is_out_of_order) not in _contexts:
            _contexts[info.id, is_out_of_order] = Context(info, is_out_of_order)
        return _contexts[info.id, is_out_of_order]


def _replace_locks_after_fork() -> None:
    for context in _contexts.values():
        context.lock = _ForkedLock()


os.register_at_fork(after_in_child=_replace_locks_after_fork)
