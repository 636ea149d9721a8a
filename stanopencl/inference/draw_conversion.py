"""Converts unconstrained draws to the output columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from stanopencl.inference.output.writer import select_columns
from stanopencl.inference.rejections import QUANTITIES, NanCounter, RejectionLog
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.model import Model

_BATCH_BYTES = 2**26
_MAX_BATCH_ROWS = 4096


def create_generators(
    seed: int, chain_ids: Sequence[int], stream_index: int
) -> list[np.random.Generator]:
    return [np.random.default_rng([seed, chain_id, stream_index]) for chain_id in chain_ids]


class DrawConverter:
    """Computes the columns of `variables`, running only the program blocks that they need."""

    def __init__(
        self, model: Model, variables: Sequence[str] | None, seed: int, chain_ids: Sequence[int]
    ) -> None:
        self._model, self._generators = model, create_generators(seed, chain_ids, 1)
        names = model.param_names(include_tp=True, include_gq=True)
        self._columns = select_columns(names, variables)
        self.names = [names[n] for n in self._columns]
        last_column = max(self._columns, default=-1)
        self._generated_start = model.param_num(include_tp=True)
        self._included_blocks = (
            last_column >= model.param_num(),
            last_column >= self._generated_start,
        )
        self._batch_size = min(max(_BATCH_BYTES // (8 * len(names) + 1), 1), _MAX_BATCH_ROWS)
        # The draws per chain for which the output of all chains fits in memory.
        self.max_batch_draws = max(
            2 * _BATCH_BYTES // (8 * len(chain_ids) * (len(self.names) + 1)), 1
        )
        self._saves_all_columns = len(self.names) == len(names)
        self._is_generated = np.array(self._columns, int) >= self._generated_start
        self._nan_counter = NanCounter(
            [names[n] for n in self._columns if n >= self._generated_start]
        )
        self._rejections = RejectionLog()

    def convert_points(self, points: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the output columns for each chain's next `points`."""
        counts = list(map(len, points))
        keys = np.concatenate(
            [generator.random(n) for generator, n in zip(self._generators, counts, strict=True)]
        )
        pooled, values = np.concatenate(points), np.empty((sum(counts), len(self.names)))
        for start in range(0, len(pooled), self._batch_size):
            batch = slice(start, start + self._batch_size)
            values[batch] = self._convert_batch(pooled[batch], keys[batch])
        self._nan_counter.add_draws(np.isnan(values)[:, self._is_generated])
        return np.split(values, np.cumsum(counts)[:-1])

    def skip_draws(self, draw_counts: Sequence[int]) -> None:
        """Advance each chain's random numbers past the draws that a resumed run already has."""
        for generator, draw_count in zip(self._generators, draw_counts, strict=True):
            generator.random(draw_count)

    def report_nans(self) -> None:
        """Print on stderr how many draws so far have NaN generated quantities, and why."""
        self._nan_counter.report_counts(self._rejections)

    def _convert_batch(self, points: np.ndarray, keys: np.ndarray) -> np.ndarray:
        model, (include_tp, include_gq) = self._model, self._included_blocks
        errors: dict[int, Rejection] = {}
        rows = model.constrain_with_keys(points, keys, include_tp, include_gq, errors)
        failed = np.isnan(rows).all(axis=1)
        if include_gq and failed.any():
            # As in Stan, a draw whose generated quantities are rejected keeps its other values.
            rows[failed, : self._generated_start] = model.param_constrain(
                points[failed], include_tp=True
            )
            for index in np.flatnonzero(failed).tolist():
                if index in errors:
                    self._rejections.add_message(QUANTITIES, str(errors[index]))
                    continue
                find_error = partial(self._find_error, points[index], keys[index])
                if self._generated_start:
                    self._rejections.explain_rejection(QUANTITIES, find_error)
                elif error := find_error():  # With no parameters, a valid row can be all NaN.
                    self._rejections.add_message(QUANTITIES, str(error))
        return rows if self._saves_all_columns else rows[:, self._columns]

    def _find_error(self, point: np.ndarray, key: np.ndarray) -> Rejection | None:
        try:
            self._model.constrain_with_keys(point, key, True, True)
        except Rejection as error:
            return error
        return None
