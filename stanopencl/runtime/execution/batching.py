"""Splits many independent rows into batches whose launches end before a display watchdog fires."""

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np

_TARGET_SECONDS = 0.25
_INITIAL_ROW_COUNT = 4
_MAX_GROWTH = 8


class Batcher:
    """Adapts the batch size to the measured duration of the batches so far."""

    def __init__(self) -> None:
        self._row_count = _INITIAL_ROW_COUNT
        self._min_seconds = math.inf

    def map_rows(
        self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        results = []
        while len(rows):
            batch, rows = np.split(rows, [self._row_count])
            start = perf_counter()
            results.append(function(batch))
            self._resize_batch(len(batch), perf_counter() - start)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _resize_batch(self, row_count: int, seconds: float) -> None:
        # Rows run concurrently, so a smaller batch is no shorter than the latency of one row.
        self._min_seconds = min(self._min_seconds, seconds)
        target = max(_TARGET_SECONDS, 1.5 * self._min_seconds)
        fitting = max(int(row_count * min(target / max(seconds, 1e-9), _MAX_GROWTH)), 1)
        self._row_count = fitting if seconds > target else max(fitting, self._row_count)
