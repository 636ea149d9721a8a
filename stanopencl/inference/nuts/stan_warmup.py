"""Stan's adaptation of a diagonal or dense metric and of the step size, for each chain alone."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.state import MAX_STEP_SIZE, Mode, Position
from stanopencl.inference.nuts.window import RunWindow, Window, compute_moments
from stanopencl.inference.settings import Settings


def run_stan_warmup(
    run_window: RunWindow, position: Position, settings: Settings
) -> tuple[Position, list[Metric]]:
    identity = np.ones(position.points.shape[1])
    metrics = [
        Metric.from_inverse_metric(identity if m is None else m) for m in settings.inv_metric
    ]
    if not settings.adapt_engaged:
        return run_window(position, settings.iter_warmup, lambda: metrics).position, metrics
    centers = [math.log(10 * step) for step in settings.step_size]
    position = restart_dual_averaging(position.replace_fields(log_step_center=centers))
    if not settings.adapts_metric:
        window = run_window(position, settings.iter_warmup, lambda: metrics)
        return fix_step_sizes(window.position), metrics
    window = run_window(position, settings.adapt_init_phase, lambda: metrics)
    total = settings.iter_warmup - settings.adapt_init_phase - settings.adapt_step_size
    lengths = [*get_window_lengths(settings.adapt_metric_window, total), settings.adapt_step_size]
    is_dense = settings.metric == "dense_e"
    window = run_window(window.position, lengths[0], lambda: metrics, stores_points=is_dense)
    window = run_stan_windows(run_window, window, lengths[1:], is_dense)
    return fix_step_sizes(window.position), window.metrics


def run_stan_windows(
    run_window: RunWindow, window: Window, lengths: Sequence[int], is_dense: bool = False
) -> Window:
    """Run each window under the metrics that the one before it gives, and return the last."""
    for length in lengths:
        estimate = partial(_estimate_metrics, window, is_dense)
        position = restart_dual_averaging(window.position)
        window = run_window(position, length, estimate, stores_points=is_dense)
    return window


def restart_dual_averaging(position: Position) -> Position:
    fields = {"gamma": 0.05, "step_center_ratio": 10.0, "adapts_step_size": 1}
    return request_step_search(position.replace_fields(**fields))


def get_window_lengths(first_length: int, total: int) -> Iterator[int]:
    """Yield doubling lengths that add up to `total`. The last is extended instead of truncated."""
    length = first_length
    while total:
        yield length
        total, length = total - length, 2 * length
        length = total if 3 * length > total else length


def request_step_search(position: Position) -> Position:
    is_valid = (position.state["step"] > 0) & (position.state["step"] <= MAX_STEP_SIZE)
    return position.replace_fields(
        mode=np.where(is_valid, Mode.SEARCHING_STEP_SIZE, Mode.BUILDING_TREE)
    )


def fix_step_sizes(position: Position) -> Position:
    return position.replace_fields(step=np.exp(position.state["mean_log_step"]), adapts_step_size=0)


def regularize_variances(variances: np.ndarray, count: int) -> np.ndarray:
    """Shrink a vector of variances, or a covariance matrix, toward a small identity."""
    identity = np.eye(len(variances)) if variances.ndim == 2 else 1
    return (count * variances + 5e-3 * identity) / (count + 5)


def _estimate_metrics(window: Window, is_dense: bool) -> list[Metric]:
    def estimate_metric(chain: int) -> Metric:
        count, previous = window.length, window.get_metric(chain)
        if count == 1:
            variances = previous.compute_covariance() if is_dense else previous.compute_variances()
        elif is_dense:
            variances = np.atleast_2d(np.cov(window.points[chain], rowvar=False))
        else:
            variances = compute_moments([window], [chain]).variance[0] * count / (count - 1)
        return Metric.from_inverse_metric(regularize_variances(variances, count))

    return list(map(estimate_metric, range(len(window.origins))))
