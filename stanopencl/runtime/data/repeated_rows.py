"""Finds the rows of the data that repeat, so that a likelihood evaluates each once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stanopencl import cost_model

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def group_rows(
    values: dict[str, Any],
    names: tuple[str, str, str],
    extent: str,
    columns: Sequence[tuple[str, int]],
) -> None:
    """Add to `values` each distinct row's first index, its count, and the number of such rows.

    `names` are the keys for those three. A row is a slice of each array in `columns`, at one index
    below `values[extent]` on the given axis. Rows are equal if they are equal bit for bit.
    """
    size = values[extent]
    row_count = 0 if isinstance(size, Exception) else max(size, 0)
    first_rows, counts = np.arange(row_count), np.ones(row_count)
    arrays = [(values.get(name), axis) for name, axis in columns]
    if row_count and all(isinstance(a, np.ndarray) and a.shape[n] >= row_count for a, n in arrays):
        tables = [_view_bits(np.moveaxis(np.asarray(a), n, 0)[:row_count]) for a, n in arrays]
        _, firsts, groups, sizes = np.unique(_hash_rows(tables, row_count), True, True, True)
        representatives = firsts[groups]
        if all(np.array_equal(c, c[representatives]) for table in tables for c in table.T):
            order = np.argsort(firsts)
            first_rows, counts = firsts[order], sizes[order].astype(float)
    values.update(zip(names, (first_rows, counts, len(first_rows)), strict=True))


def estimate_distinct_rows(arrays: Iterable[Any], row_count: int) -> int | None:
    """Return the distinct rows in a sample of the `arrays` of that length, if most rows repeat."""
    sample_size = min(row_count, cost_model.REPEATED_ROW_SAMPLE_SIZE)
    sample = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
    tables = []
    for array in arrays:
        with suppress(TypeError, ValueError):  # a scalar, a tuple, or data that a reader rejects
            if len(array) == row_count:
                is_list = isinstance(array, list)
                rows = [array[n] for n in sample] if is_list else np.asarray(array)[sample]
                tables.append(_view_bits(np.asarray(rows)))
    count = len(np.unique(_hash_rows(tables, sample_size)))
    return count if tables and count * cost_model.MIN_ROW_REPETITIONS <= sample_size else None


def _view_bits(array: np.ndarray) -> np.ndarray:
    """Return a matrix with the bits of `array` as doubles, and a row for each first index."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers, not {array.dtype}")
    return array.astype(np.float64, copy=False).reshape(len(array), -1).view(np.uint64)


def _hash_rows(tables: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    hashes = np.zeros(row_count, np.uint64)
    for column in (column for table in tables for column in table.T):
        hashes = (hashes ^ column) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes
