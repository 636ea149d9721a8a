"""Runs a launch plan on a device, with buffers for as many chains as have been run."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from stanopencl.runtime.abi import DTYPES, Status
from stanopencl.runtime.dense.routine import Routine
from stanopencl.runtime.dense.steps import create_routine
from stanopencl.runtime.description import DenseStep, Step
from stanopencl.runtime.execution.launch_config import choose_batch_build_options
from stanopencl.runtime.execution.launch_plan import LaunchPlan, get_stages
from stanopencl.runtime.execution.linker import EntryPoint
from stanopencl.runtime.execution.memory_plan import PACKED, align_bytes
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix, MatrixView
from stanopencl.runtime.opencl.pinned_memory import PinnedMemoryPool

_Enqueue = Callable[[int, int], object]  # takes the chain count and the options
_EMPTY = np.empty((0, 0))
_FLAGS = int(Status.FLAGS)


class Launches:
    def __init__(
        self, context: Context, plan: LaunchPlan, matrices: Mapping[str, DeviceMatrix]
    ) -> None:
        """`matrices` holds the data, the segment indices and, after the setup, the tables."""
        self.context, self.plan, self.matrices = context, plan, dict(matrices)
        memory = plan.memory
        if memory.packed_arrays:
            self._pack_arrays()
        if "tables" not in matrices:
            context.require_memory(memory.table_bytes, "what is computed from the data")
            self.matrices["tables"] = DeviceMatrix(context, memory.table_bytes // 8)
        # The size of a routine's workspace does not depend on the addresses of its operands.
        self.scratch_bytes = plan.linker.scratch_bytes
        routines = [self._create_routine(x) for x in plan.launches if isinstance(x, DenseStep)]
        self.scratch_bytes += align_bytes(8 * max((r.workspace_size for r in routines), default=0))
        sizes = [min(self.scratch_bytes, 2**31 - 1), *plan.linker.arguments[1:]]
        self.matrices["sizes"] = DeviceMatrix.from_host(context, sizes, dtype=np.int32)
        self.chain_bytes = 8 * (memory.point_size + memory.result_size) + self.scratch_bytes
        self._enqueues: dict[bool, list[_Enqueue]] = {}
        self._chain_capacity = self._chain_count = 0
        self._buffers: list[DeviceMatrix] = []
        self._is_status_dirty = True
        self.results = self.status = _EMPTY  # of the last run, with a row for each chain

    def read_index_table(self, name: str) -> np.ndarray:
        location, array = self.plan.memory.locations[name], self.plan.program.arrays[name]
        values, matrix = np.empty(array.shape, DTYPES[array.kind]), self.matrices[location.buffer]
        matrix.read(values.reshape(-1).view(matrix.dtype), location.offset // matrix.dtype.itemsize)
        return values

    def render_source(self, diagnose: bool = False) -> str:
        return self.plan.linker.render_source(self.plan.code.source, self.scratch_bytes, diagnose)

    def render_prelude(self, with_code: bool) -> str:
        """Return the source for a kernel that shares these buffers and may call the launches."""
        kernels = self.plan.code.source if with_code else None
        return self.plan.linker.render_source(
            kernels, self.scratch_bytes, diagnose=False, with_entry_points=False
        )

    def prepare_buffers(self, points: np.ndarray) -> list[DeviceMatrix]:
        """Return the point, result and scratch buffers, for a caller that enqueues for itself."""
        self.reserve_chains(len(points))
        self._upload_points(points.copy())
        self.matrices["result"].fill_zeros()
        return self._buffers

    def build(self, diagnose: bool = False) -> list[_Enqueue]:
        """Build the kernels once, and return a function that enqueues each launch, in order."""
        if diagnose not in self._enqueues:
            entry_points = iter(self.plan.entry_points)
            source = self.render_source(diagnose) if self.plan.entry_points else ""
            enqueues = [
                self._build_routine(launch)
                if isinstance(launch, DenseStep)
                else self._build_kernel(source, next(entry_points), diagnose)
                for launch in self.plan.launches
            ]
            self._enqueues[diagnose] = [enqueues[index] for index in self.plan.sequence]
        return self._enqueues[diagnose]

    def reserve_chains(self, chain_count: int) -> None:
        memory, context = self.plan.memory, self.context
        if chain_count > self._chain_capacity:
            sizes = (memory.point_size, memory.result_size, self.scratch_bytes // 8)
            for buffer in self._buffers:
                buffer.release()
            self._chain_capacity = self._chain_count = 0
            context.require_memory(
                self.chain_bytes * chain_count, f"running {chain_count} chain(s)"
            )
            self._buffers = [DeviceMatrix(context, size, chain_count) for size in sizes]
            self.matrices.update(zip(("point", "result", "scratch"), self._buffers, strict=True))
            self._upload_pool, self._download_pool = (
                PinnedMemoryPool(context, size * chain_count) for size in sizes[:2]
            )
            self._chain_capacity, self._is_status_dirty = chain_count, True
        self._chain_count = chain_count

    def time_launches(self, options: int) -> list[tuple[list[Step], float]]:
        """Repeat the last run one launch at a time, and return each one's steps and seconds."""
        seconds = [0.0] * len(self.plan.launches)
        for index, enqueue in zip(self.plan.sequence, self.build(), strict=True):
            start = time.perf_counter()
            enqueue(self._chain_count, options)
            self.context.finish()
            seconds[index] += time.perf_counter() - start
        self._is_status_dirty = True
        steps = ([s for stage in get_stages(x) for s in stage] for x in self.plan.launches)
        return list(zip(steps, seconds, strict=True))

    def run(
        self, points: np.ndarray, options: int, status: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Return the flags, or None if no point failed. With `status`, run a diagnosis pass."""
        chain_count, memory = len(points), self.plan.memory
        if chain_count != self._chain_count:
            self.reserve_chains(chain_count)
        enqueues = self.build(status is not None)
        result = self._buffers[1]
        # Only a failure sets the status, so it needs clearing only after one.
        if self._is_status_dirty:
            result.fill_zeros()
        if status is not None:
            result.write(status.view(np.float64))
        self._upload_points(points)
        for enqueue in enqueues:
            enqueue(chain_count, options)
        self.results = self.status = _EMPTY  # so that their memory can be reused
        rows = self._download_pool.download(result, chain_count * memory.result_size)
        rows = rows.reshape(chain_count, -1)
        self.status = rows[:, : memory.header_size].view(np.int32)
        self.results = rows[:, memory.header_size :]
        self._clear_events()
        if self.status[0, _FLAGS] if chain_count == 1 else self.status[:, _FLAGS].any():
            return self.status[:, _FLAGS].copy()
        self._is_status_dirty = status is not None
        return None

    def _pack_arrays(self) -> None:
        """Copy the packed arrays into the one buffer that kernels take in place of them."""
        memory = self.plan.memory
        self.context.require_memory(memory.packed_bytes, "the packed copy of the data")
        buffer = DeviceMatrix(self.context, memory.packed_bytes // 4, dtype=np.int32)
        for name in memory.packed_arrays:
            matrix = self.matrices[name]
            words = matrix.to_host().ravel(matrix.order).view(np.int32)
            buffer.write(words, memory.locations[name].offset // 4)
            buffer.wait_for_write_events()
        self.matrices[PACKED] = buffer

    def _get_view(self, name: str) -> MatrixView:
        memory = self.plan.memory
        location, shape = memory.locations[name], self.plan.program.arrays[name].shape
        chain_stride = {
            "point": memory.point_size,
            "result": memory.result_size,
            "scratch": self.scratch_bytes // 8,
        }.get(location.buffer, 0)
        rows, columns = (max(n, 0) for n in (*shape, 1, 1)[:2])
        strides = (*location.strides, rows, rows)
        offset = location.offset // 8
        return MatrixView(
            location.buffer, offset, chain_stride, rows, columns, strides[0], strides[1]
        )

    def _create_routine(self, step: DenseStep) -> Routine:
        offset, chain_stride = self.plan.linker.scratch_bytes // 8, self.scratch_bytes // 8
        workspace = MatrixView("scratch", offset, chain_stride, 0, 0, 0, 0)
        return create_routine(self.context, step, self._get_view, workspace)

    def _build_routine(self, step: DenseStep) -> _Enqueue:
        routine = self._create_routine(step)
        self.matrices[f"jobs {len(self.matrices)}"] = routine.build()
        return lambda chain_count, options: routine.enqueue(self.matrices, chain_count)

    def _build_kernel(self, source: str, entry_point: EntryPoint, diagnose: bool) -> _Enqueue:
        program = self.plan.program
        table_access = Access.IN_OUT if self.plan.code is program.setup else Access.IN
        data = {name for name, array in program.arrays.items() if array.storage == "data"}
        arguments: tuple[Access | type[np.generic], ...] = (
            *(Access.IN, Access.IN_OUT, Access.IN_OUT, table_access, np.int32, Access.IN),
            *(Access.IN if name in data else table_access for name in entry_point.buffers),
        )
        kernel = Kernel(self.context, source, entry_point.name, arguments, self.plan.build_options)
        _ = kernel.handle  # builds it now
        buffers = [self.matrices[name] for name in ("sizes", *entry_point.buffers)]
        tables, group_count = self.matrices["tables"], entry_point.group_count
        enqueue = partial(self._enqueue_kernel, kernel, group_count, tables, buffers)
        if diagnose or not (batch := entry_point.batch):
            return enqueue
        plan = self.plan
        source = plan.linker.render_source(plan.code.source, self.scratch_bytes, False, batch=batch)
        build_options = choose_batch_build_options(batch.config, plan.profile)
        batched = Kernel(self.context, source, entry_point.name, arguments, build_options)

        def enqueue_batches(chain_count: int, options: int) -> None:
            if chain_count % batch.size:
                enqueue(chain_count, options)
            else:
                batch_count = chain_count // batch.size
                self._enqueue_kernel(batched, group_count, tables, buffers, batch_count, options)

        return enqueue_batches

    def _enqueue_kernel(
        self,
        kernel: Kernel,
        group_count: int,
        tables: DeviceMatrix,
        buffers: list[DeviceMatrix],
        chain_count: int,
        options: int,
    ) -> None:
        group_size = self.plan.profile.group_size
        grid = (chain_count * group_size, group_count)
        kernel(grid, (group_size, 1), *self._buffers, tables, options, *buffers)

    def _upload_points(self, points: np.ndarray) -> None:
        self._is_status_dirty = True
        self._upload_pool.upload(points, self._buffers[0])

    def _clear_events(self) -> None:
        """Call after reading the result, which waits for a final kernel and all before it."""
        launches = self.plan.launches
        if not launches or isinstance(launches[-1], DenseStep):
            for matrix in self.matrices.values():
                matrix.wait_for_read_write_events()
        with self.context.lock:
            for matrix in self.matrices.values():
                matrix.read_events.clear()
                matrix.write_events.clear()
