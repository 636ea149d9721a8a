"""What warmup keeps of a window: a run of iterations under one metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.state import STATISTICS, Position

_STORED_BYTES = 2**26


@dataclass
class Window:
    """Arrays are by chain, then by draw. Their values do not depend on how draws are batched."""

    metrics: list[Metric]  # one for each chain, or one for all
    position: Position  # the latest one that the window has reached
    origins: np.ndarray  # the first point of each chain
    latest_points: np.ndarray
    draw_counts: np.ndarray
    statistics: np.ndarray
    # The sums of: the displacement from the origin, its square, the squared jump between draws,
    # and, if they are recorded, the gradient and its square.
    sums: np.ndarray
    # Evenly spaced draws, ending with the last: each point, and its gradient if that is recorded.
    samples: np.ndarray
    stride: int

    @classmethod
    def create(
        cls,
        metrics: list[Metric],
        position: Position,
        length: int,
        with_gradients: bool,
        stores_points: bool,
    ) -> "Window":
        """`samples` gets all draws with `stores_points`, and some with `with_gradients`."""
        chain_count, dimension = position.points.shape
        width = dimension * (1 + with_gradients)
        capacity = max(_STORED_BYTES // (8 * chain_count * width), 1)
        stride = max(-(-length // capacity), 1) if with_gradients else 1
        sample_count = -(-length // stride) if with_gradients or stores_points else 0
        return cls(
            metrics,
            position,
            position.points,
            position.points.copy(),
            np.zeros(chain_count, int),
            np.zeros((chain_count, length, len(STATISTICS))),
            np.zeros((chain_count, 3 + 2 * with_gradients, dimension)),
            np.zeros((chain_count, sample_count, width)),
            stride,
        )

    @property
    def length(self) -> int:
        return self.statistics.shape[1]

    @property
    def has_gradients(self) -> bool:
        return self.sums.shape[1] > 3

    @property
    def points(self) -> np.ndarray:
        return self.samples[..., : self.origins.shape[1]]

    @property
    def gradients(self) -> np.ndarray:
        return self.samples[..., self.origins.shape[1] :]

    def get_statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]

    def get_metric(self, chain: int) -> Metric:
        return self.metrics[chain % len(self.metrics)]

    def add_draws(self, chain: int, rows: np.ndarray) -> None:
        """Take the next rows of `Chains.collect_draws`."""
        if not len(rows):
            return
        indices = self.draw_counts[chain] + np.arange(len(rows))
        self.statistics[chain, indices], samples = np.hsplit(rows, [len(STATISTICS)])
        points, gradients = np.hsplit(samples, [self.origins.shape[1]])
        displacements = points - self.origins[chain]
        jumps = np.diff(points, axis=0, prepend=self.latest_points[chain, None])
        with np.errstate(all="ignore"):
            terms = [displacements, displacements**2, jumps**2, gradients, gradients**2]
            stacked = np.stack(terms[: self.sums.shape[1]], axis=1)
            stacked[0] += self.sums[chain]
            self.sums[chain] = stacked.sum(axis=0)  # NumPy adds the rows in order
        age, remainder = divmod(self.length - 1 - indices, self.stride)
        is_stored = (remainder == 0) & (age < self.samples.shape[1])
        self.samples[chain, -1 - age[is_stored]] = samples[is_stored]
        self.latest_points[chain] = points[-1]
        self.draw_counts[chain] += len(rows)


class RunWindow(Protocol):
    """Runs `length` iterations from `position`, or returns the window from a checkpoint.

    In that case it does not call `estimate_metrics`. So warmup, which depends only on the windows,
    is resumed by running it again.
    """

    def __call__(
        self,
        position: Position,
        length: int,
        estimate_metrics: Callable[[], list[Metric]],
        *,
        with_gradients: bool = False,
        stores_points: bool = False,
    ) -> Window: ...


@dataclass(frozen=True)
class Moments:
    """Estimates from some windows, by chain and parameter. Variances are within each chain."""

    count: int  # of each chain's draws
    mean: np.ndarray
    variance: np.ndarray
    squared_jump: np.ndarray
    gradient_variance: np.ndarray

    @property
    def total_variance(self) -> np.ndarray:
        return self.variance.mean(axis=0) + self.mean.var(axis=0)


def compute_moments(windows: Sequence[Window], chains: Sequence[int]) -> Moments:
    lengths = [window.length for window in windows]
    averages = np.array([window.sums[chains] / window.length for window in windows])
    origins = np.array([window.origins[chains] for window in windows])

    def pool_windows(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.average(means, 0, lengths)
        return mean, np.average(np.maximum(variances, 0) + (means - mean) ** 2, 0, lengths)

    first, second, squared_jump, *gradient = np.moveaxis(averages, 2, 0)
    mean, variance = pool_windows(origins + first, second - first**2)
    gradient_variance = np.empty(0)
    if gradient:
        gradient_mean, gradient_variance = pool_windows(gradient[0], gradient[1] - gradient[0] ** 2)
        # The mean is 0 in the long run. It counts a little, in case the gradient has been constant.
        gradient_variance += 0.01 * gradient_mean**2
    squared_jump = np.average(squared_jump, 0, lengths)
    return Moments(sum(lengths), mean, variance, squared_jump, gradient_variance)
