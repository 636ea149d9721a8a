"""Counts a run's rejections by message, and reports them on stderr."""

import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from textwrap import indent

import numpy as np

from stanopencl.inference.output.writer import get_variable_name

WARMUP, SAMPLING, QUANTITIES = "during warmup", "after warmup", "in generated quantities"
_EXPLAIN_SECONDS = 10.0
_INTERRUPTED_EXPLAIN_SECONDS = 1.0
_MAX_NAME_COUNT = 5
# A number that is neither part of an identifier nor of a source location.
_NUMBER = r"""(?: [-+]? (?: \d+\.\d+ | \b(?<!,\ line\ )(?<!,\ column\ )\d+ ) (?:e[-+]?\d+)?
                | [-+]? \b(?:nan|inf)\b )"""
_VALUES = re.compile(rf"{_NUMBER} (?: ,\ ? {_NUMBER} )*", re.VERBOSE)


def mask_values(message: str) -> str:
    """Return a key that is equal for all failures of one check on one line."""
    return _VALUES.sub("#", message)


class RejectionLog:
    """Rejection counts by message and stage. `totals` also counts those with no message."""

    def __init__(self, is_interrupted: bool = False) -> None:
        self._time_limit = _INTERRUPTED_EXPLAIN_SECONDS if is_interrupted else _EXPLAIN_SECONDS
        self.totals = Counter[str]()
        self._counts = defaultdict[str, Counter[str]](Counter)
        self._examples: dict[str, str] = {}
        self._explain_seconds: float | None = None

    def add_message(self, stage: str, message: str) -> None:
        key = mask_values(message)
        self._examples.setdefault(key, message)
        self._counts[key][stage] += 1
        self.totals[stage] += 1

    def explain_rejection(self, stage: str, explain: Callable[[], Exception | None]) -> None:
        """Count one rejection, with the message of `explain()` until the time limit is reached.

        The first call builds kernels, so its time does not count towards the limit.
        """
        error, start_time = None, time.perf_counter()
        if self._explain_seconds is None:
            error, self._explain_seconds = explain(), 0.0
        elif self._explain_seconds < self._time_limit:
            error = explain()
            self._explain_seconds += time.perf_counter() - start_time
        if error is None:
            self.totals[stage] += 1
        else:
            self.add_message(stage, str(error))

    def format_messages(self, stages: Sequence[str]) -> list[str]:
        """Return an entry for each message, sorted by its count in the last of `stages`."""
        unexplained = self.totals - sum(self._counts.values(), Counter[str]())

        def format_counts(counts: Counter[str], are_exact: bool) -> str:
            return ", ".join(
                f"{'' if are_exact or not unexplained[stage] else 'at least '}"
                f"{counts[stage]} {stage}"
                for stage in stages
            )

        entries = [
            f"  {format_counts(counts, False)}:\n{indent(self._examples[key], '    ')}"
            for key, counts in sorted(self._counts.items(), key=lambda item: -item[1][stages[-1]])
            if any(counts[stage] for stage in stages)
        ]
        if any(unexplained[stage] for stage in stages):
            entries.append(f"  {format_counts(unexplained, True)}: message not determined")
        return entries

    def report_proposals(self) -> None:
        warmup_count, sampling_count = self.totals[WARMUP], self.totals[SAMPLING]
        if not warmup_count + sampling_count:
            return
        summary = (
            f"stanopencl: the model rejected {warmup_count} proposal(s) {WARMUP} "
            f"and {sampling_count} {SAMPLING}"
        )
        advice = (
            "  A rejection after warmup counts as a divergence. It usually means that the "
            "declarations allow\n  values that the model does not, as with a missing <lower=0>. "
            "Raising adapt_delta does not fix that."
            if sampling_count
            else "  A few rejections during warmup are normal while the step size adapts."
        )
        print(summary, *self.format_messages((WARMUP, SAMPLING)), advice, sep="\n", file=sys.stderr)


class NanCounter:
    """Counts the saved draws that have a NaN among the generated quantities `column_names`."""

    def __init__(self, column_names: Sequence[str]) -> None:
        self._column_names = column_names
        self._has_nan = np.zeros(len(column_names), bool)
        self._draw_count = self._nan_count = 0

    def add_draws(self, is_nan: np.ndarray) -> None:
        """Count `is_nan`, which has a row for each draw and a column for each of `column_names`."""
        self._draw_count += len(is_nan)
        self._nan_count += int(is_nan.any(axis=1).sum())
        self._has_nan |= is_nan.any(axis=0)

    def report_counts(self, rejections: RejectionLog) -> None:
        if not self._nan_count:
            return
        names = [self._column_names[index] for index in np.flatnonzero(self._has_nan).tolist()]
        variables = list(dict.fromkeys(map(get_variable_name, names)))
        variables[_MAX_NAME_COUNT:] = ["..."] * (len(variables) > _MAX_NAME_COUNT)
        summary = (
            f"stanopencl: generated quantities are NaN in {self._nan_count} of "
            f"{self._draw_count} draws ({', '.join(variables)})"
        )
        if rejection_count := rejections.totals[QUANTITIES]:
            summary += f"; the block was rejected in {rejection_count}"
        print(summary, *rejections.format_messages((QUANTITIES,)), sep="\n", file=sys.stderr)
