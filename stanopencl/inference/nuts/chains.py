"""The host side of the NUTS kernel in templates/sampler: enqueues steps and collects draws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stanopencl.inference.metrics.metric import MAX_RANK, Metric, pack_transforms
from stanopencl.inference.nuts.state import FIELDS, MAX_STEP_SIZE, STATISTICS, Mode, Position
from stanopencl.inference.settings import Settings
from stanopencl.runtime.abi import encode_density_options
from stanopencl.runtime.errors import FatalError
from stanopencl.runtime.execution.engine import Engine
from stanopencl.runtime.execution.launches import Launches
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule
from stanopencl.runtime.execution.size_classes import get_class_members
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from stanopencl.templates import render

DENSITY_OPTIONS = encode_density_options(propto=True, jacobian=True)
_STAGES = {"PROJECT_GRADIENT": 1, "FINISH_STEP": 2, "START_STEP": 4, "UPDATE_POSITION": 8}
_VECTORS = """
    METRIC RESTART_POINT MOMENTUM FORCE PREVIOUS_POINT OPPOSITE_POINT OPPOSITE_FORCE
    PROPOSED_POINT PROPOSED_FORCE PROPOSED_GRADIENT SELECTED_POINT SELECTED_FORCE SELECTED_GRADIENT
""".split()  # noqa: SIM905
_DRAW_BYTES = 2**26  # buffered on the device, for all chains
_MAX_BUFFERED_DRAWS = 256  # for each chain
_REJECTION_BYTES = 2**24  # of stored points, for all chains in warmup or in sampling
_MAX_REJECTED_POINTS = 8192  # for all chains in warmup or in sampling
_FAILURE_MESSAGES = {
    Mode.IMPROPER: "the step size grows without limit, so the posterior is improper",
    Mode.COLLAPSED: "no step is small enough; the density may not be continuous",
}


class Chains:
    """The chains on the device. `state` is a copy of their scalars as of `collect_draws`."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        dimension: int,
        draw_capacity: int,
        subset: slice = slice(None),
    ) -> None:
        """Allocate the buffers. Call `restart_chains` next.

        A chain pauses when it has buffered `draw_capacity` draws. Only the chains in `subset` are
        here, and their draws do not depend on which those are.
        """
        self._engine, self._settings, self._subset = engine, settings, subset
        chain_count = len(settings.chain_ids[subset])
        self._chain_count, self._dimension = chain_count, dimension
        self.schedule = self._choose_schedule()
        self._gradient = engine.create_executable("gradient", self.schedule.profile)
        self._has_transform = settings.metric in ("auto", "dense_e")
        draw_width = len(STATISTICS) + dimension * (1 + (settings.metric == "auto"))
        self._draw_capacity = min(
            draw_capacity,
            max(_DRAW_BYTES // (8 * chain_count * draw_width), 2),
            _MAX_BUFFERED_DRAWS,
        )
        self._vector_count = len(_VECTORS) + 3 * (settings.max_treedepth + 1)
        self._sum_count = max(2 + 6 * (settings.max_treedepth + 1), MAX_RANK)
        point_count = min(
            _REJECTION_BYTES // (8 * get_class_members(dimension)[0]), _MAX_REJECTED_POINTS
        )
        self._rejection_capacity = max(point_count // settings.chains, 1)
        sizes = (
            3 * chain_count * FIELDS.itemsize // 8,
            chain_count * self._vector_count * dimension,
            chain_count * 2 * self._sum_count * self.schedule.group_count,
            self._draw_capacity * chain_count * draw_width,
            chain_count * 2 * self._rejection_capacity * dimension,
        )
        chain_bytes = self._gradient.call.chain_bytes if self._gradient.call else 0
        engine.context.require_memory(
            8 * sum(sizes) + chain_count * chain_bytes, f"sampling {chain_count} chain(s)"
        )
        self._buffers = [DeviceMatrix(engine.context, size) for size in sizes]
        self._states, self._vectors, _, self._draws, self._rejected_points = self._buffers
        for matrix in self._buffers:
            matrix.fill_zeros()
        self._transform: list[DeviceMatrix] = []
        self._call: Launches | None = None
        self.state = np.zeros(chain_count, FIELDS)

    def _choose_schedule(self) -> SamplerSchedule:
        return self._engine.choose_sampler_schedule(self._settings.chains)

    def restart_chains(
        self, position: Position, metrics: Sequence[Metric], with_gradients: bool = False
    ) -> None:
        """Start a trajectory of each chain, under one of `metrics` each or under the only one.

        `with_gradients` appends the gradient to each draw.
        """
        self.state = state = position.state[self._subset].copy()
        state["needs_gradient"], state["draw_count"] = 1, 0
        state["draw_capacity"] = self._draw_capacity
        state["draw_width"] = len(STATISTICS) + self._dimension * (1 + with_gradients)
        diagonals, points = self._upload_transforms(metrics), position.points[self._subset]
        for chain, vectors in enumerate(np.stack([diagonals, points], axis=1)):
            self._vectors.write(vectors, chain * self._vector_count * self._dimension)
            self._vectors.wait_for_write_events()
        self._states.write(np.tile(state, 3).view(np.float64))
        self._states.wait_for_write_events()
        self._set_points(points)

    def read_position(self) -> Position:
        """Return the start of each chain's current trajectory. No steps may be in progress."""
        state = np.empty(self._chain_count, FIELDS)
        self._states.read(state.view(np.float64), 2 * state.nbytes // 8)
        points = [
            self.read_vector(chain, _VECTORS.index("RESTART_POINT")) for chain in range(len(state))
        ]
        return Position(state, np.array(points))

    def read_vector(self, chain: int, index: int) -> np.ndarray:
        vector = np.empty(self._dimension)
        self._vectors.read(vector, (chain * self._vector_count + index) * self._dimension)
        return vector

    def _upload_transforms(self, metrics: Sequence[Metric]) -> np.ndarray:
        """Return each chain's diagonal inverse metric, which is the identity after a transform."""
        context, shape = self._engine.context, (self._chain_count, self._dimension)
        for matrix in self._transform:
            matrix.release()
        subset = self._subset if len(metrics) > 1 else slice(None)
        if all(metric.is_diagonal for metric in metrics):
            diagonals = np.array([metric.compute_variances() for metric in metrics[subset]])
            columns, values, row_width, rank = np.zeros(1, np.int32), np.zeros(1), 0, 0
        else:
            diagonals = np.ones(shape)
            is_row_major = self.schedule.profile.blocked_distribution
            columns, values, row_width, rank = pack_transforms(metrics, is_row_major)
            columns = columns.reshape(len(metrics), -1)[subset].ravel()
            values = values.reshape(len(metrics), -1)[subset].ravel()
            context.require_memory(columns.nbytes + values.nbytes, "the metric")
        self._transform = [
            DeviceMatrix.from_host(context, x, dtype=x.dtype) for x in (columns, values)
        ]
        self.state["row_width"], self.state["column_group_count"] = row_width, rank // 4
        self.state["transform_stride"] = len(metrics) > 1
        return np.broadcast_to(diagonals, shape)

    def _set_points(self, points: np.ndarray) -> None:
        """Set each chain's point, and bind the kernel for the gradient's current capacities."""
        call = self._gradient.call
        assert call is not None
        point, result, scratch = call.prepare_buffers(points)
        if call is not self._call:
            self._call, self._kernels = call, self._create_kernels(call)
        group_size, group_count = self.schedule.profile.group_size, self.schedule.group_count
        matrices = (
            point,
            result,
            scratch,
            call.matrices["tables"],
            *self._buffers,
            *self._transform,
        )
        data = [call.matrices[name] for name in ("sizes", *self._get_data_names(call))]

        def create_launcher(kernel: Kernel, stages: int) -> Callable[[int], object]:
            phase_count = stages.bit_count() if group_count > 1 else 1
            sizes = (self._chain_count * group_size, phase_count * group_count), (group_size, 1)
            return lambda step_count: kernel(*sizes, *matrices, step_count, stages, *data)

        stages = dict(_STAGES)
        if group_count > 1 and not self.state["column_group_count"].any():
            del stages["PROJECT_GRADIENT"]
        if group_count > 1 and not self.state["row_width"].any():
            del stages["UPDATE_POSITION"]
        is_one_launch = group_count == 1 or self.schedule.profile.max_merged_work
        masks = [sum(stages.values())] if is_one_launch else stages.values()
        self._launchers = list(map(create_launcher, self._kernels, masks))

    def _get_data_names(self, call: Launches) -> list[str]:
        return list(call.plan.entry_points[0].buffers) if self.schedule.fused else []

    def _create_kernels(self, call: Launches) -> list[Kernel]:
        """Return a kernel for each stage, so that its arguments are set only once."""
        constants = {
            **{mode.name: mode.value for mode in Mode},
            **_STAGES,
            "OPTIONS": DENSITY_OPTIONS,
            "FUSED": int(self.schedule.fused),
            "HAS_TRANSFORM": int(self._has_transform),
            "GROUPS_PER_CHAIN": self.schedule.group_count,
            "RESULT_HEADER_SIZE": call.plan.memory.header_size,
            "STATISTIC_COUNT": len(STATISTICS),
            "VECTOR_COUNT": self._vector_count,
            "FIRST_LEVEL_VECTOR": len(_VECTORS),
            "SUM_COUNT": self._sum_count,
            "REJECTION_CAPACITY": self._rejection_capacity,
            "MAX_DEPTH": self._settings.max_treedepth,
            "MAX_STEP_SIZE": MAX_STEP_SIZE,
        }
        c_types = {"float64": "double", "int64": "long", "int32": "int"}
        fields = [(c_types[FIELDS[name].name], name) for name in FIELDS.names or ()]
        source = call.render_prelude(self.schedule.fused) + render(
            "sampler/nuts.cl.jinja", constants=constants, fields=fields, vectors=_VECTORS
        )
        accesses: tuple[Any, ...] = (
            *[Access.IN_OUT] * 3,
            Access.IN,
            *[Access.IN_OUT] * len(self._buffers),
            *(Access.IN, Access.IN, np.int32, np.int32, Access.IN),
            *[Access.IN] * len(self._get_data_names(call)),
        )
        options = self.schedule.profile.build_options * (self.schedule.group_count > 1)
        return [Kernel(self._engine.context, source, "nuts", accesses, options) for _ in _STAGES]

    def enqueue_steps(self, step_count: int) -> None:
        """Enqueue `step_count` leapfrog steps for each chain, without waiting."""
        assert self._call is not None
        self._states.write(self.state.view(np.float64))
        if self.schedule.fused:
            self._launchers[0](step_count)
        else:
            for _ in range(step_count):
                self._enqueue_gradient(self._call)
                for launcher in self._launchers:
                    launcher(1)
        self._engine.context.flush()

    def _enqueue_gradient(self, call: Launches) -> None:
        for launch in call.build():
            launch(self._chain_count, DENSITY_OPTIONS)

    def _read_points(self, call: Launches) -> np.ndarray:
        points = np.empty((self._chain_count, self._dimension))
        call.matrices["point"].read(points)
        return points

    def _find_flags(self, points: np.ndarray) -> np.ndarray | None:
        """Evaluate the gradient, which grows any capacity that overflows."""
        return self._gradient.run(points, DENSITY_OPTIONS)[1]

    def collect_draws(self) -> list[np.ndarray]:
        """Wait, and return each chain's new draws: the statistics, then the point."""
        assert self._call is not None
        try:
            self._states.read(self.state.view(np.float64))
            draw_count = self.state["draw_count"].copy()
            rows = np.empty((draw_count.max(), self._chain_count, self.state["draw_width"][0]))
            self._draws.read(rows)
        finally:
            for matrix in (*self._call.matrices.values(), *self._buffers, *self._transform):
                matrix.wait_for_read_write_events()
        self.state["draw_count"] = 0
        return [rows[:count, chain] for chain, count in enumerate(draw_count)]

    def resolve_errors(self) -> None:
        """Raise `FatalError` if a chain has failed, and resume the chains that await the host."""
        assert self._call is not None
        for state in self.state:
            if state["mode"] in _FAILURE_MESSAGES:
                raise FatalError(f"chain {state['id']}: {_FAILURE_MESSAGES[state['mode']]}")
        awaiting_host = self.state["awaiting_host"] != 0
        if not awaiting_host.any():
            return
        points = self._read_points(self._call)
        # This raises a fatal error.
        self._engine.evaluate("density", points[awaiting_host], DENSITY_OPTIONS, False)
        if (flags := self._find_flags(points)) is not None:
            self.state["error_acknowledged"] = flags != 0
        self.state["awaiting_host"] = 0
        self._set_points(points)

    def read_rejected_points(self) -> np.ndarray:
        """Return the first ones by chain, stage and index. `state` says how many there are."""
        points = np.empty((self._chain_count, 2, self._rejection_capacity, self._dimension))
        self._rejected_points.read(points)
        return points

    def close(self) -> None:
        for matrix in (*self._buffers, *self._transform):
            matrix.release()
        self._gradient.release()
