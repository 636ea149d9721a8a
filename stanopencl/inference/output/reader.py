"""The interface of a chain's reader, and the reader of one Stan CSV file."""

import csv
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from stanopencl.inference.output.writer import METRIC_HEADINGS
from stanopencl.runtime.errors import DataError

_SETTING = re.compile(r'"?#\s*(\w+) ?= ?(.*)')
_COMMENT_OR_BLANK = re.compile(r'\s*"?#|[\s,]*$')  # a spreadsheet adds the quote and the commas
_NEGATIVE_ZERO = re.compile(r"-0[,\s]")
_TIMING = re.compile(r"([\d.e+-]+) seconds \((?:Warm-up|Sampling)\)")
_BATCH_ELEMENTS, _FOOTER_BYTES = 2**20, 1024


class Adaptation(NamedTuple):
    step_size: float
    inv_metric: np.ndarray
    metric_type: str


class ChainReader(ABC):
    """One chain of a run. `settings` has the entries of its header comments."""

    path: Path
    settings: dict[str, str]
    columns: list[str]

    def get_integer(self, name: str, default: int) -> int:
        """Return the value of the header comment `name`."""
        try:
            return int(self.settings.get(name) or default)
        except ValueError:
            raise DataError(
                f"{self.path}: {name} is {self.settings[name]!r}; expected an integer"
            ) from None

    @property
    def is_fixed_param(self) -> bool:
        """Older CmdStan versions record `hmc` when they run a model that has no parameters."""
        method_columns = [name for name in self.columns[:3] if name.endswith("__")]
        has_no_step_size = method_columns == ["lp__", "accept_stat__"]
        return self.settings.get("algorithm") == "fixed_param" or has_no_step_size

    @property
    def identity(self) -> object:
        """A value that is equal for two readers of the same stored chain."""
        return self.path.resolve()

    @abstractmethod
    def read_draws(
        self, indices: Sequence[int], inc_warmup: bool, warn: Callable[[str], None]
    ) -> np.ndarray:
        """Return the columns at `indices`, by draw and column. `warn` reports an omitted row."""

    @abstractmethod
    def read_warmup_batches(self) -> Iterator[np.ndarray]:
        """Yield the warmup rows, in batches of bounded size."""

    @abstractmethod
    def read_sampling_batches(self, warn: Callable[[str], None]) -> Iterator[np.ndarray]:
        """Yield the rows after warmup, in batches of bounded size."""

    @abstractmethod
    def read_adaptation(self) -> Adaptation | None: ...

    @abstractmethod
    def read_timing(self) -> Sequence[float] | None:
        """Return the seconds of warmup and of sampling, if the chain has finished."""


class StanCsvReader(ChainReader):
    """`columns` is empty if the file ends before the end of its header row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = {}
        self.columns = []
        for _, line in self._iterate_lines():
            if match := _SETTING.match(line):
                value = match[2].rstrip(',"\n ').removesuffix("(Default)").strip()
                self.settings.setdefault(match[1], value)
            elif not _COMMENT_OR_BLANK.match(line):
                if line.endswith("\n"):
                    self.columns = [name.strip() for name in next(csv.reader([line]))]
                break

    def _count_warmup_rows(self) -> int:
        if self.settings.get("method") == "variational":
            return 1  # the mean of the approximation
        if self.settings.get("save_warmup") not in ("true", "1") or self.is_fixed_param:
            return 0
        return -(-self.get_integer("num_warmup", 1000) // max(self.get_integer("thin", 1), 1))

    def read_draws(
        self, indices: Sequence[int], inc_warmup: bool, warn: Callable[[str], None]
    ) -> np.ndarray:
        empty = np.empty((0, len(indices)))
        return np.concatenate([empty, *self.read_batches(indices, inc_warmup, warn)])

    def read_warmup_batches(self) -> Iterator[np.ndarray]:
        # `read_sampling_batches` reports a truncated row.
        rows = islice(self._iterate_rows(lambda message: None), self._count_warmup_rows())
        return self._parse_batches(rows, range(len(self.columns)))

    def read_sampling_batches(self, warn: Callable[[str], None]) -> Iterator[np.ndarray]:
        return self.read_batches(range(len(self.columns)), False, warn)

    def read_adaptation(self) -> Adaptation | None:
        lines = (line.lstrip('"') for _, line in self._iterate_lines())
        lines_from_step = dropwhile(lambda line: not line.startswith("# Step size"), lines)
        comments = [
            line[1:].strip(' ",\n')
            for line in takewhile(lambda line: line[0] == "#" and line[-1] == "\n", lines_from_step)
        ]
        types = {heading: name for name, heading in METRIC_HEADINGS.items()}
        if len(comments) < 2 or comments[1] not in types:
            return None
        try:
            step_size, metric_type = float(comments[0].partition("=")[2]), types[comments[1]]
            rows = np.array([row.split(",") for row in takewhile(bool, comments[2:])], float)
        except ValueError as error:
            raise DataError(f"{self.path} has a damaged adaptation comment: {error}") from None
        return Adaptation(
            step_size, rows if metric_type == "dense_e" else rows.ravel(), metric_type
        )

    def read_timing(self) -> Sequence[float] | None:
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - _FOOTER_BYTES, 0))
            seconds = _TIMING.findall(file.read().decode(errors="replace"))
        return list(map(float, seconds)) if len(seconds) == 2 else None

    def read_batches(
        self, indices: Sequence[int], inc_warmup: bool, warn: Callable[[str], None]
    ) -> Iterator[np.ndarray]:
        """Yield the columns at `indices`, by draw and column. `warn` reports a truncated row."""
        start = 0 if inc_warmup else self._count_warmup_rows()
        return self._parse_batches(islice(self._iterate_rows(warn), start, None), indices)

    def _parse_batches(
        self, rows: Iterator[tuple[int, str]], indices: Sequence[int]
    ) -> Iterator[np.ndarray]:
        batch_size = max(_BATCH_ELEMENTS // max(len(self.columns), 1), 1)
        while batch := list(islice(rows, batch_size)):
            try:
                values = _parse_rows([line for _, line in batch], indices)
            except ValueError as error:
                number = next(n for n, line in batch if not _is_numeric(line, indices))
                cause = re.sub(r" at row \d+,", " in", str(error))
                raise DataError(f"{self.path} is damaged at line {number}: {cause}") from None
            yield values

    def _iterate_lines(self) -> Iterator[tuple[int, str]]:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from enumerate(file, 1)

    def _iterate_rows(self, warn: Callable[[str], None]) -> Iterator[tuple[int, str]]:
        """Yield each complete row with its line number. Only the last may be incomplete."""
        rows = (row for row in self._iterate_lines() if not _COMMENT_OR_BLANK.match(row[1]))
        next(rows, None)  # the header row
        column_count, row = len(self.columns), next(rows, None)
        while row:
            (number, line), row = row, next(rows, None)
            value_count = line.count(",") + 1
            if not line.endswith("\n"):
                warn(
                    f"the last row of {self.path} (line {number}) is omitted: it has no line "
                    "terminator, so it may be truncated"
                )
            elif row is None and (
                value_count < column_count or not _is_numeric(line, [column_count - 1])
            ):
                warn(f"the last row of {self.path} (line {number}) is omitted: it is truncated")
            elif value_count != column_count:
                raise DataError(
                    f"{self.path} is damaged at line {number}: it has {value_count} values; "
                    f"expected {column_count}"
                )
            else:
                yield number, line


def print_warning(message: str) -> None:
    print(f"stanopencl: {message}", file=sys.stderr)


def _parse_rows(lines: Sequence[str], indices: Sequence[int]) -> np.ndarray:
    if not len(indices):
        return np.empty((len(lines), 0))
    if 4 * len(indices) > lines[0].count(",") and not any(map(_NEGATIVE_ZERO.search, lines)):
        # JSON parses whole rows several times faster, but has no `nan`, `inf` or integer -0.
        with suppress(ValueError, TypeError):
            rows = [np.fromiter(orjson.loads(f"[{line}]"), float) for line in lines]
            return np.stack(rows)[:, indices]
    return np.loadtxt(lines, delimiter=",", quotechar='"', usecols=indices, ndmin=2)


def _is_numeric(line: str, indices: Sequence[int]) -> bool:
    try:
        _parse_rows([line], indices)
    except ValueError:
        return False
    return True
