"""The sampler's state between two batches, and its conversion to named arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.state import FIELDS, Position
from stanopencl.inference.nuts.window import Window

Arrays = Mapping[str, np.ndarray]


@dataclass
class Snapshot:
    initial_position: Position
    position: Position
    window_count: int = 0  # of the completed windows of warmup, which are stored separately
    window: Window | None = None  # the one in progress
    metrics: list[Metric] = field(default_factory=list)  # empty until warmup has ended
    iteration_count: int = 0  # after warmup, at which the chains stop next
    host_gradient_count: int = 0
    seconds: np.ndarray = field(default_factory=lambda: np.zeros(2))  # of warmup and of sampling


def convert_to_arrays(value: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Flatten a snapshot or a window. Each key is the path of attributes to an array."""
    if isinstance(value, np.ndarray | Integral):
        return {prefix[:-1]: np.asarray(value)}
    if isinstance(value, sparse.csr_array):
        members: dict[Any, Any] = {
            name: getattr(value, name) for name in ("data", "indices", "indptr")
        }
    else:
        members = dict(enumerate(value)) if isinstance(value, list) else vars(value)
    return {
        key: array
        for name, member in members.items()
        if member is not None
        for key, array in convert_to_arrays(member, f"{prefix}{name}.").items()
    }


def read_snapshot(arrays: Arrays) -> Snapshot:
    return Snapshot(
        _read_position(arrays, "initial_position."),
        _read_position(arrays, "position."),
        int(arrays["window_count"]),
        read_window(arrays, "window.") if "window.origins" in arrays else None,
        _read_metrics(arrays, "metrics."),
        int(arrays["iteration_count"]),
        int(arrays["host_gradient_count"]),
        arrays["seconds"],
    )


def read_window(arrays: Arrays, prefix: str = "") -> Window:
    names = [f.name for f in fields(Window) if f.type is np.ndarray]
    return Window(
        metrics=_read_metrics(arrays, f"{prefix}metrics."),
        position=_read_position(arrays, f"{prefix}position."),
        stride=int(arrays[f"{prefix}stride"]),
        **{name: arrays[prefix + name] for name in names},
    )


def _read_position(arrays: Arrays, prefix: str) -> Position:
    state = arrays[f"{prefix}state"]
    # The stored rejected points are not in a snapshot, so their counts restart too.
    values = {name: state[name] for name in state.dtype.names or () if "rejections" not in name}
    return Position(np.zeros(len(state), FIELDS), arrays[f"{prefix}points"]).replace_fields(
        **values
    )


def _read_metrics(arrays: Arrays, prefix: str) -> list[Metric]:
    metrics: list[Metric] = []
    while f"{(path := f'{prefix}{len(metrics)}')}.basis" in arrays:
        basis = arrays[f"{path}.basis"]
        parts = tuple(arrays[f"{path}.factor.{name}"] for name in ("data", "indices", "indptr"))
        factor = sparse.csr_array(parts, shape=(basis.shape[1],) * 2)
        metrics.append(Metric(factor, basis, arrays[f"{path}.scales"]))
    return metrics
