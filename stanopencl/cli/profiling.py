"""Profiles a gradient by launch."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from stanopencl.explain import format_source_lines
from stanopencl.inference.initial_points import find_initial_points
from stanopencl.runtime.abi import encode_density_options
from stanopencl.runtime.model import Model


def _repeat_briefly() -> Iterator[None]:
    """Yield at least three times, and up to 1,000 times within 0.3 s."""
    end = time.perf_counter() + 0.3
    for count in range(1000):
        if count >= 3 and time.perf_counter() > end:
            return
        yield


def measure_microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in _repeat_briefly():
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def profile_gradient(model: Model, kernels: Sequence[dict[str, Any]], seed: int) -> str:
    """`kernels` is that entry of `explain.collect_facts`."""
    (point,) = find_initial_points(model, [2.0], [np.random.default_rng(seed)])
    total = measure_microseconds(partial(model.log_density_gradient, point))
    call = model.engine.get_executable("gradient").call
    assert call is not None
    runs = [
        call.time_launches(encode_density_options(propto=True, jacobian=True))
        for _ in _repeat_briefly()
    ]
    times = 1e6 * np.median([[seconds for _, seconds in run] for run in runs], axis=0)
    lines = [f"A gradient takes {total:,.0f} us. Its launches, each timed with a wait of its own:"]
    for (steps, _), elapsed in zip(runs[0], times, strict=True):
        lines.append(
            f"{elapsed:10,.0f} us {elapsed / times.sum():4.0%}  {', '.join(s.name for s in steps)}"
        )
        names = {step.version_of or step.name for step in steps}
        lines += format_source_lines([kernel for kernel in kernels if kernel["name"] in names])
    return "\n".join(lines)
