"""A model whose density covers one rank's rows, and the sum of such densities over the ranks."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_file
from stanopencl.inference.distributed.host_transforms import create_host_transform_model
from stanopencl.inference.nuts.chains import DENSITY_OPTIONS, Chains
from stanopencl.loader import PathLike, read_flags, read_size_hints
from stanopencl.runtime.abi import Status
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.description import IS_FIRST_RANK, RowShard
from stanopencl.runtime.execution.executable import Executable
from stanopencl.runtime.execution.launches import Launches
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule
from stanopencl.runtime.model import Model
from stanopencl.runtime.modules import execute_module
from stanopencl.runtime.opencl.pinned_memory import PinnedMemoryPool

SHARDED_PROGRAMS = ("gradient", "density")


def load_row_model(
    stan_file: PathLike, data: Data, rank: int, rank_count: int, **options: Any
) -> Model:
    """Take the options of `load`. Only the first rank gets the programs that are not sharded."""
    parsed = parse_file(stan_file, options.pop("include_paths", ()))
    hints, flags = read_size_hints(parsed, data), read_flags(parsed, data)
    compiled = compile_program(parsed, str(stan_file), hints, flags=flags, shards_rows=True)
    base: Any = execute_module(compiled.module).StanModel
    programs = [p for p in compiled.programs if not rank or p.name in SHARDED_PROGRAMS]
    shards = (programs[0].row_shards if programs else None) or ()
    used = {a.name for program in programs for a in program.global_arrays if a.storage == "data"}
    if whole := sorted(used & {shard.source for shard in shards}):
        print(
            f"stanopencl: the first rank holds all of {', '.join(whole)}, which the constraints or "
            f"the transformed parameters of {Path(stan_file).name} read",
            file=sys.stderr,
        )

    class RowModel(base):
        _quantities_backend = "none" if rank else base._quantities_backend

        @staticmethod
        def _prepare_data(data: Data, seed: int) -> dict[str, Any]:
            return _add_shards(base._prepare_data(data, seed), shards, rank, rank_count)

        @staticmethod
        def _get_programs() -> dict[str, Any]:
            return {program.name: base._get_programs()[program.name] for program in programs}

        def _copy_data(self, upload: Callable[..., Any]) -> None:
            # An unknown name gives an empty array.
            super()._copy_data(lambda name, *a, **k: upload(name * (name in used), *a, **k))

        def _retain_host_values(self) -> dict[str, Any]:
            """The model lasts for one run, so it needs no copy, which would load a mapped file."""
            return {} if rank else self._values

    model_type: Any = RowModel
    if compiled.omits_transformed_parameters:
        model_type = create_host_transform_model(RowModel, compiled.source)
    return model_type(data, **options | {"backend": "opencl"})


def _add_shards(
    values: dict[str, Any], shards: Sequence[RowShard], rank: int, rank_count: int
) -> dict[str, Any]:
    values[IS_FIRST_RANK] = int(not rank)
    for shard in shards:
        whole = values[shard.name] = values.get(shard.source, ())
        if isinstance(whole, np.ndarray):  # Otherwise its evaluation raised an error.
            start, stop = (whole.shape[shard.axis] * n // rank_count for n in (rank, rank + 1))
            values[shard.name] = whole[(*[slice(None)] * shard.axis, slice(start, stop))]
            values |= {shard.offset: start, shard.count: stop - start}
    return values


class SummedExecutable(Executable):
    """Stands for the sharded program of every rank."""

    def __init__(self, local: Executable, call_ranks: Callable[..., list[Any]]) -> None:
        self.sizes, self.call, self._call_ranks = local.sizes, None, call_ranks
        self._lengths = local._lengths

    def run(self, points: np.ndarray, options: int) -> tuple[np.ndarray, np.ndarray | None]:
        total = np.empty((len(points), self._lengths[1]))
        return total, self.sum_results(points, options, total)

    def sum_results(self, points: np.ndarray, options: int, total: np.ndarray) -> np.ndarray | None:
        """Add them into `total` in the order of the ranks, so that a run repeats bit for bit.

        Return each point's flags if any point failed.
        """
        results, flags = zip(*(r for r, _ in self._call_ranks("run", points, options)), strict=True)
        total[:] = results[0]
        with np.errstate(all="ignore"):
            for result in results[1:]:
                total += result
        failures = [rank_flags for rank_flags in flags if rank_flags is not None]
        return np.bitwise_or.reduce(failures) if failures else None

    def explain_failure(self, point: np.ndarray, options: int) -> Exception | None:
        failures = (f for f in self._call_ranks("explain_failure", point, options) if f[0])
        return min(failures, key=lambda failure: failure[1], default=[None])[0]


class RowChains(Chains):
    """Chains whose gradient is summed over the ranks, on the host, in every step."""

    def _choose_schedule(self) -> SamplerSchedule:
        return replace(super()._choose_schedule(), fused=False)

    @cached_property
    def _exchange_buffers(self) -> tuple[np.ndarray, np.ndarray]:
        """The points and the results. New arrays would cause page faults in every step."""
        assert self._call is not None
        memory, context = self._call.plan.memory, self._engine.context
        self._pools = [
            PinnedMemoryPool(context, self._chain_count * size)
            for size in (memory.point_size, memory.result_size)
        ]
        points, rows = (pool.reserve_array().reshape(self._chain_count, -1) for pool in self._pools)
        return points, rows

    def _enqueue_gradient(self, call: Launches) -> None:
        gradient, (points, rows) = self._engine.get_executable("gradient"), self._exchange_buffers
        assert isinstance(gradient, SummedExecutable)
        call.matrices["point"].read(points)  # It also waits for the last upload of `rows`.
        flags = gradient.sum_results(
            points, DENSITY_OPTIONS, rows[:, call.plan.memory.header_size :]
        )
        rows.view(np.int32)[:, Status.FLAGS] = 0 if flags is None else flags
        call.matrices["result"].write(rows)

    def _find_flags(self, points: np.ndarray) -> np.ndarray | None:
        return self._engine.get_executable("gradient").run(points, DENSITY_OPTIONS)[1]
