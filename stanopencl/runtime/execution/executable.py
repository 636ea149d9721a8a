"""One of a model's programs, built for its sizes and device."""

import math
from collections.abc import Callable, Mapping
from itertools import chain, repeat

import numpy as np

from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.abi import DIAGNOSIS_PASS_COUNT, DTYPES, Flag, Status
from stanopencl.runtime.description import Failure, Program, Sizes
from stanopencl.runtime.errors import FatalError, Rejection, Unavailable
from stanopencl.runtime.execution.launch_plan import LaunchPlan
from stanopencl.runtime.execution.launches import Launches
from stanopencl.runtime.execution.segment_index import build_segment_index
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.matrix import DeviceMatrix

_CAPACITY_GROWTH = 4


class Executable:
    """It is not thread-safe: its model takes a lock."""

    def __init__(
        self,
        context: Context,
        describe: Callable[[Sizes], Program],
        sizes: Sizes,
        data: Mapping[str, DeviceMatrix],
        errors: Mapping[str, Exception],
        lengths: tuple[int, int],
        profile: DeviceProfile,
    ) -> None:
        """`errors` are those of hoisted expressions; `lengths` are the point's and the result's."""
        self.context, self._describe, self._data = context, describe, data
        self._errors, self._lengths = errors, lengths
        self.sizes, self._profile = Sizes(sizes), profile
        self.call: Launches | None = None
        self.failure_order: list[int] = []  # of the last check that was diagnosed; less is earlier
        self.setup_error: Exception | None = None  # of a check that the data alone fails
        self._run_setup()

    def run(self, points: np.ndarray, options: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each point's results, and each point's flags if any point failed."""
        if self.call is None:
            flag = Flag.REJECTED if isinstance(self.setup_error, Rejection) else Flag.FATAL
            return np.empty((len(points), self._lengths[1])), np.full(len(points), flag)
        while (flags := self.call.run(points, options)) is not None:
            previous_sizes = Sizes(self.sizes)
            if not self._grow_capacities(self.call):
                break
            try:
                self._run_setup()
                self.call.reserve_chains(len(points))
            except Unavailable:
                # After a failed check, the requested capacities may be meaningless.
                self.sizes = previous_sizes
                self._run_setup()
                overflowed = flags[flags & Flag.CAPACITY_OVERFLOW > 0]
                if not all(overflowed & (Flag.REJECTED | Flag.FATAL)):
                    raise
                self.call.run(points, options)
                break
        return self.call.results, flags

    def explain_failure(self, point: np.ndarray, options: int) -> Exception | None:
        """Return the error that Stan would raise first at this one point."""
        if self.call is None:
            return self.setup_error and type(self.setup_error)(*self.setup_error.args)
        if self.run(point, options)[1] is None:
            return None
        return self._diagnose_run(self.call, point, options)

    def release(self) -> None:
        """Free all device memory but the data."""
        if self.call:
            self._release_launches(self.call)

    def _create_launches(self, part: str, tables: Mapping[str, DeviceMatrix]) -> Launches:
        profile = self._profile if part == "call" else self.context.profile
        orders = {name: matrix.order for name, matrix in self._data.items()}
        plan = LaunchPlan(self._describe, self.sizes, part, profile, self._lengths, orders)
        arrays = plan.program.arrays
        matrices = {name: self._data[a.source] for name, a in arrays.items() if a.storage == "data"}
        for index in plan.program.segment_indices if part == "setup" else ():
            for name in (index.keys, *plan.program.find_sorted_tables(index)):
                size, dtype = math.prod(arrays[name].shape), DTYPES[arrays[name].kind]
                matrices[name] = DeviceMatrix(self.context, size, dtype=dtype)
        return Launches(self.context, plan, {**matrices, **tables})

    def _run_setup(self) -> None:
        """Fill the tables and segment indices, and create the call's launches."""
        self.release()
        point = np.zeros((1, self._lengths[0]))
        # Most of the setup's requests depend on no capacity, so the first is usually the last.
        for growth in chain([1], repeat(_CAPACITY_GROWTH)):
            setup = self._create_launches("setup", {})
            flags = setup.run(point, 0)
            if flags is None or not self._grow_capacities(setup, growth):
                break
            self._release_launches(setup)
        if flags is not None:
            self.setup_error = self._diagnose_run(setup, point, 0)
            self._release_launches(setup)
            return
        tables, program = {"tables": setup.matrices.pop("tables")}, setup.plan.program
        for names in program.segment_indices:
            segment_count = program.arrays[names.segment_starts].shape[0] - 1
            index = build_segment_index(setup.read_index_table(names.keys), segment_count)
            for name, value in zip(vars(names).values(), vars(index).values(), strict=True):
                if isinstance(value, int):
                    self.sizes[name] = value
                elif name != names.keys:
                    tables[name] = DeviceMatrix.from_host(self.context, value, dtype=np.int32)
            for name in program.find_sorted_tables(names):
                rows = setup.read_index_table(name)
                rows = rows if index.is_sorted else rows.take(index.order, axis=0)
                setup.matrices[name].release()
                tables[name] = DeviceMatrix.from_host(self.context, rows, "C")
        self._release_launches(setup)
        self.call = self._create_launches("call", tables)

    def _grow_capacities(self, launches: Launches, growth: int = _CAPACITY_GROWTH) -> bool:
        """Raise the capacities that overflowed in the last run, and return whether any did."""
        names = launches.plan.program.capacities
        requests = launches.status[:, Status.CAPACITIES :][:, : len(names)].max(axis=0)
        for name, count in zip(names, requests.tolist(), strict=True):
            if count > self.sizes[name]:
                self.sizes[name] = max(count, growth * self.sizes[name])
        return bool(requests.any())

    def _release_launches(self, launches: Launches) -> None:
        for matrix in launches.matrices.values():
            if matrix not in self._data.values():
                matrix.release()

    def _diagnose_run(
        self, launches: Launches, point: np.ndarray, options: int
    ) -> Exception | None:
        """Return the first error of the run of `point` that has just failed."""
        failures, memory = launches.plan.program.failures, launches.plan.memory
        timeout_number = launches.status[0, Status.TIMEOUT_NUMBER]
        if timeout_number and not launches.status[0, Status.FLAGS] & Flag.REJECTED:
            return self._create_error(failures[timeout_number - 1], [])
        status = np.zeros(2 * memory.header_size, np.int32)
        for number in range(DIAGNOSIS_PASS_COUNT):
            status[Status.FLAGS], status[Status.DIAGNOSIS_PASS] = 0, number
            launches.run(point, options, status)
            status = launches.status[0].copy()
        if not (failure_number := status[Status.FAILURE_NUMBER]):
            return None
        self.failure_order = (-status[Status.FAILURE_ORDER : Status.FAILURE_NUMBER]).tolist()
        values = status.view(np.float64)[memory.message_offset :].tolist()
        return self._create_error(failures[failure_number - 1], values)

    def _create_error(self, failure: Failure, values: list[float]) -> Exception:
        if failure.hoisted_key:
            return self._errors[failure.hoisted_key]
        pending = iter(values)
        texts = (
            p
            if isinstance(p, str)
            else str(int(next(pending)))
            if p is int
            else f"{next(pending):g}"
            for p in failure.fragments
        )
        message = f"{''.join(texts)} ({failure.location})\n    {failure.line}"
        return FatalError(message) if failure.fatal else Rejection(message)
