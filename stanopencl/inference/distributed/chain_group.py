"""The interface of `Chains`, for chains that are divided among the workers of a cluster."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from stanopencl.inference.distributed.cluster import Cluster
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.state import FIELDS, Position
from stanopencl.inference.settings import Settings
from stanopencl.runtime.errors import DeviceError
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule


class ChainGroup:
    def __init__(self, cluster: Cluster, settings: Settings, draw_capacity: int) -> None:
        self._cluster = cluster
        self._count = count = 1 if cluster.shards_rows else min(cluster.size, settings.chains)
        subsets = pairwise(-(-n * settings.chains // count) for n in range(count + 1))
        arguments = [(settings, draw_capacity, slice(*subset)) for subset in subsets]
        self.schedule: SamplerSchedule = cluster.call_workers("create_chains", arguments)[0]
        self.state = np.zeros(settings.chains, FIELDS)

    def _call_chains(self, method: str, *arguments: Any) -> list[Any]:
        replies = self._cluster.call_workers("call_chains", [(method, *arguments)] * self._count)
        self.state = np.concatenate([state for _, state in replies], dtype=FIELDS)
        return [result for result, _ in replies]

    def restart_chains(
        self, position: Position, metrics: Sequence[Metric], with_gradients: bool = False
    ) -> None:
        self._call_chains("restart_chains", position, metrics, with_gradients)

    def read_position(self) -> Position:
        positions = self._call_chains("read_position")
        state = np.concatenate([position.state for position in positions], dtype=FIELDS)
        return Position(state, np.concatenate([position.points for position in positions]))

    def enqueue_steps(self, step_count: int) -> None:
        self._call_chains("enqueue_steps", step_count)

    def collect_draws(self) -> list[np.ndarray]:
        return [rows for draws in self._call_chains("collect_draws") for rows in draws]

    def resolve_errors(self) -> None:
        self._call_chains("resolve_errors")

    def read_rejected_points(self) -> np.ndarray:
        return np.concatenate(self._call_chains("read_rejected_points"))

    def close(self) -> None:
        with suppress(DeviceError):
            self._call_chains("close")
