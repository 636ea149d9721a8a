"""A fixed sequence of launches of the kernels in templates/dense, over a table of jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix, MatrixView, Triangle
from stanopencl.templates import render


@dataclass(frozen=True)
class Job:
    """The operands and scalars of one kernel instance. It mirrors `Job` in job.cl."""

    c: MatrixView
    a: MatrixView
    b: MatrixView
    span: tuple[int, int] = (0, 0)
    sign: int = 1
    accumulate: bool = False

    def to_integers(self) -> list[int]:
        operands = (
            (view.offset, view.chain_stride, view.row_stride, view.column_stride, view.triangle)
            for view in (self.c, self.a, self.b)
        )
        scalars = (self.c.rows, self.c.columns, *self.span, self.sign, self.accumulate)
        return [number for fields in (*operands, scalars) for number in fields]


@dataclass(frozen=True, eq=False)
class _Launch:
    template: str
    kernel: str
    macros: tuple[tuple[str, int], ...]
    group_size: int
    group_count: int
    chain_batch_size: int
    first_job: int
    job_count: int
    buffers: tuple[str, ...]


class Routine:
    """A sequence of launches. Its temporaries take `workspace_size` doubles at `workspace`."""

    def __init__(
        self, context: Context, workspace: MatrixView, guard: MatrixView | None = None
    ) -> None:
        """Create an empty routine, which skips each chain whose int at `guard` is 0."""
        self._guard, self.is_guarded = guard, guard is not None
        self.context, self.profile = context, context.profile
        self._workspace, self.workspace_size = workspace, 0
        self._jobs: list[Job] = []
        self._launches: list[_Launch] = []
        self._batched_launches: list[_Launch] = []  # for several chains
        self._kernels: dict[_Launch, Kernel] = {}

    def allocate_temporary(self, rows: int, columns: int) -> MatrixView:
        """Return a column-major matrix in the workspace. It overlaps every earlier temporary."""
        self.workspace_size = max(self.workspace_size, rows * columns)
        return replace(
            self._workspace, rows=rows, columns=columns, row_stride=1, column_stride=rows
        )

    def add_launch(
        self,
        kernel: str,
        jobs: Sequence[Job],
        group_count: int,
        group_size: int,
        chain_batch_size: int = 1,
        **macros: int,
    ) -> None:
        """Append a launch that runs `jobs` concurrently, each on `group_count` work-groups.

        `kernel` is "TEMPLATE.NAME". If `chain_batch_size` exceeds 1, a work-group takes that many
        chains, and the launch replaces the previous one whenever there are several chains.
        """
        if not (jobs and group_count):
            return
        template, _, name = kernel.partition(".")
        buffers = tuple(view.buffer for view in (jobs[0].c, jobs[0].a, jobs[0].b))
        definitions = (
            ("GROUP_SIZE", group_size),
            ("GUARDED", self.is_guarded),
            ("CHAINS", chain_batch_size),
            *macros.items(),
        )
        grid = (group_size, group_count, chain_batch_size)
        launch = _Launch(template, name, definitions, *grid, len(self._jobs), len(jobs), buffers)
        self._jobs += jobs
        if chain_batch_size > 1:
            self._batched_launches[-1] = launch
        else:
            self._launches.append(launch)
            self._batched_launches.append(launch)

    def build(self) -> DeviceMatrix:
        """Build the kernels for one chain. Return the job table, whose events the caller clears."""
        integers = np.array([n for job in self._jobs for n in job.to_integers()], np.int64)
        self._table = DeviceMatrix.from_host(self.context, integers)
        for launch in self._launches:
            _ = self._get_kernel(launch).handle
        return self._table

    def _get_kernel(self, launch: _Launch) -> Kernel:
        """Return a kernel that only `launch` uses, so that its arguments are set only once."""
        if launch not in self._kernels:
            b_access = Access.IN_OUT if launch.buffers[2] == self._workspace.buffer else Access.IN
            arguments = (Access.IN_OUT, Access.IN, b_access, Access.IN, np.int32, np.int32)
            guard = (Access.IN, np.int64, np.int64) if self._guard else ()
            source = _render_source(launch.template, launch.macros)
            self._kernels[launch] = Kernel(
                self.context, source, launch.kernel, (*arguments, *guard)
            )
        return self._kernels[launch]

    def enqueue(self, buffers: Mapping[str, DeviceMatrix], chain_count: int) -> None:
        guard = self._guard
        guard_arguments = (buffers[guard.buffer], guard.offset, guard.chain_stride) if guard else ()
        for launch in self._batched_launches if chain_count > 1 else self._launches:
            c, a, b = launch.buffers
            batch_count = -(-chain_count // launch.chain_batch_size)
            self._get_kernel(launch)(
                (batch_count * launch.group_count * launch.group_size, launch.job_count),
                (launch.group_size, 1),
                buffers[c],
                buffers[a],
                buffers[b],
                self._table,
                launch.first_job,
                chain_count,
                *guard_arguments,
            )


@cache
def _render_source(template: str, macros: tuple[tuple[str, int], ...]) -> str:
    definitions = "".join(f"#define {name} {int(value)}\n" for name, value in macros)
    return definitions + render(f"dense/{template}.cl", triangles=Triangle)
