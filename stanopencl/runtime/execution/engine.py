"""A promoted model on its device: its data, and its programs, each built when first needed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stanopencl.cost_model import DeviceProfile
from stanopencl.runtime.abi import Flag
from stanopencl.runtime.description import Program, Sizes
from stanopencl.runtime.errors import InternalError, Rejection, Unavailable
from stanopencl.runtime.execution.batching import Batcher
from stanopencl.runtime.execution.executable import Executable
from stanopencl.runtime.execution.launch_config import choose_array_order
from stanopencl.runtime.execution.memory_plan import count_bytes
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule, choose_sampler_schedule
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.matrix import DeviceMatrix

_PERTURBATION_SCALES = (1e-15, 1e-14, 1e-13, 1e-12) * 8


class Engine:
    def __init__(
        self,
        context: Context,
        programs: Mapping[str, Callable[[Sizes], Program]],
        lengths: Mapping[str, tuple[int, int]],
        sizes: Sizes,
        values: dict[str, Any],
    ) -> None:
        self.context = context
        self._programs, self._lengths, self._sizes = programs, lengths, sizes
        self._errors = {k: v for k, v in values.items() if isinstance(v, Exception)}
        self._data: dict[str, DeviceMatrix] = {}
        self.executables: dict[str, Executable] = {}
        self._batchers = {"constrain": Batcher(), "generate": Batcher()}  # these run on many draws
        arrays = (
            a for describe in programs.values() for a in describe(Sizes(sizes)).arrays.values()
        )
        data_bytes = {
            array.source: count_bytes(array) for array in arrays if array.storage == "data"
        }
        try:
            context.require_memory(sum(data_bytes.values()), "the data")
        except Unavailable as error:
            raise Unavailable(
                f'{error}; under mpiexec, distribute="rows" divides it among several devices'
            ) from None

    def upload(
        self, values: Mapping[str, Any], name: str, kind: str, row_major: bool = False
    ) -> DeviceMatrix:
        value = values.get(name, ())
        array = np.asarray(() if name in self._errors else value)
        dtype = np.int32 if kind == "int" else np.float64
        order = choose_array_order(array.shape, row_major, self.context.profile)
        self._data[name] = DeviceMatrix.from_host(self.context, array, order, dtype=dtype)
        return self._data[name]

    def download_data(self) -> dict[str, Any]:
        """Return values from which another engine can be created."""
        return {name: matrix.to_host() for name, matrix in self._data.items()} | self._errors

    def get_executable(self, name: str) -> Executable:
        if name not in self.executables:
            executable = self.create_executable(name, self.context.profile)
            if executable.call:
                executable.call.build()
            self.executables[name] = executable
        return self.executables[name]

    def create_executable(self, name: str, profile: DeviceProfile) -> Executable:
        """Return a program with its own buffers, which the caller releases."""
        shared = (self._sizes, self._data, self._errors)
        return Executable(self.context, self._programs[name], *shared, self._lengths[name], profile)

    def choose_sampler_schedule(self, chain_count: int) -> SamplerSchedule:
        gradient, dimension = self._programs["gradient"], self._lengths["gradient"][0]
        sizes = self.get_executable("gradient").sizes
        return choose_sampler_schedule(
            gradient, sizes, self.context.profile, dimension, chain_count
        )

    def evaluate(
        self, name: str, points: np.ndarray, options: int, raise_on_rejection: bool
    ) -> np.ndarray:
        if name not in self._batchers or len(points) <= 1:
            return self._evaluate_batch(name, points, options, raise_on_rejection)
        self.get_executable(name)
        return self._batchers[name].map_rows(
            lambda batch: self._evaluate_batch(name, batch, options, raise_on_rejection), points
        )

    def _evaluate_batch(
        self, name: str, points: np.ndarray, options: int, raise_on_rejection: bool
    ) -> np.ndarray:
        executable = self.get_executable(name)
        if not len(points):
            return np.empty((0, self._lengths[name][1]))
        results, flags = executable.run(points, options)
        if flags is None:
            return results
        for row in np.flatnonzero(flags):
            # A fatal error that follows a rejection would never have been reached.
            if raise_on_rejection or flags[row] & Flag.FATAL:
                error = self.explain_failure(name, points[row], options)
                if raise_on_rejection or not isinstance(error, Rejection):
                    raise error
            results[row] = np.nan
            if name in ("gradient", "density"):
                results[row, 0] = -np.inf
        return results

    def explain_failure(self, name: str, point: np.ndarray, options: int) -> Exception:
        """Return the error of the program `name` at a point where it recorded a failed check.

        The kernels that identify the check sum in another order, so one that fails only within
        rounding error is searched for at the neighboring points.
        """
        explainer = self.get_executable("density" if name == "gradient" else name)
        noise = np.random.default_rng(0)
        for scale in (0, *_PERTURBATION_SCALES):
            neighbor = point * (1 + scale * noise.uniform(-1, 1, point.shape))
            if error := explainer.explain_failure(neighbor[None], options):
                return error
        raise InternalError(
            f"the {name} kernels report a failed check, which the diagnostic kernels do not find"
        )

    def close(self) -> None:
        for executable in self.executables.values():
            executable.release()
        for matrix in self._data.values():
            matrix.release()
        self.executables.clear()
