"""Uncompressed Zarr 3 arrays by chain and draw, whose rows are written and read in place.

zarr-python replaces a whole chunk to add a row to it, and reads a whole chunk for one column. In
these chunks a row has a fixed offset, with its values in the order of a Stan CSV row.
"""

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.runtime.errors import DataError

_LONG_ROW_BYTES = 2**16


def describe_array(
    shape: Sequence[int],
    chunk_shape: Sequence[int],
    data_type: str,
    dimension_names: Sequence[str],
    axis_order: Sequence[int] = (),
) -> dict[str, Any]:
    """Return an array's `zarr.json`. In `axis_order` the last axis varies fastest."""
    codecs: list[dict[str, Any]] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    if list(axis_order) != sorted(axis_order):
        codecs.insert(0, {"name": "transpose", "configuration": {"order": list(axis_order)}})
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"float64": "NaN", "int64": 0, "bool": False}[data_type],
        "codecs": codecs,
        "dimension_names": list(dimension_names),
        "attributes": {},
    }


@dataclass(frozen=True)
class DrawArray:
    """The draws of one variable. A chunk has every element, for some chains and some draws."""

    group: str
    name: str
    data_type: str
    shape: Sequence[int]  # of one draw
    axis_order: Sequence[int]  # of `shape`, from the slowest axis to the fastest
    chunk_chains: int
    chunk_rows: int

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.data_type).newbyteorder("<")

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    @property
    def _chunk_bytes(self) -> int:
        return self.chunk_chains * self.chunk_rows * self._row_bytes

    @property
    def dimension_names(self) -> list[str]:
        return [f"{self.name}_dim_{axis}" for axis in range(len(self.shape))]

    def build_metadata(self, chain_count: int, row_count: int) -> dict[str, Any]:
        return describe_array(
            (chain_count, row_count, *self.shape),
            (self.chunk_chains, self.chunk_rows, *self.shape),
            self.data_type,
            ("chain", "draw", *self.dimension_names),
            (0, 1, *(axis + 2 for axis in self.axis_order)),
        )

    def _locate_rows(
        self, store: Path, chain: int, start: int, stop: int
    ) -> Iterator[tuple[str, int, slice]]:
        """Yield each chunk's file, the byte offset in it, and its rows counted from `start`."""
        chain_chunk, chain_offset = divmod(chain, self.chunk_chains)
        prefix = f"{store}/{self.group}/{self.name}/c.{chain_chunk}"
        row = start
        while row < stop:
            row_chunk, row_offset = divmod(row, self.chunk_rows)
            end = min(stop, (row_chunk + 1) * self.chunk_rows)
            offset = (chain_offset * self.chunk_rows + row_offset) * self._row_bytes
            path = f"{prefix}.{row_chunk}{'.0' * len(self.shape)}"
            yield path, offset, slice(row - start, end - start)
            row = end

    def write_rows(self, store: Path, chain: int, start: int, rows: np.ndarray) -> list[str]:
        """Write `rows` from the row `start`, and return the files that changed."""
        paths = []
        for path, offset, span in self._locate_rows(store, chain, start, start + len(rows)):
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                if os.fstat(descriptor).st_size != self._chunk_bytes:
                    os.ftruncate(descriptor, self._chunk_bytes)
                # A long row is contiguous by itself, so writing it separately saves a copy.
                for block in rows[span] if self._row_bytes >= _LONG_ROW_BYTES else [rows[span]]:
                    content = np.ascontiguousarray(block, self._dtype).data.cast("B")
                    while content:
                        count = os.pwrite(descriptor, content, offset)
                        content, offset = content[count:], offset + count
            except OSError as error:
                error.filename = path
                raise
            finally:
                os.close(descriptor)
            paths.append(path)
        return paths

    def check_rows(self, store: Path, chain: int, stop: int) -> None:
        """Raise `DataError` unless the chunks of the first `stop` rows exist."""
        for path, _, _ in self._locate_rows(store, chain, 0, stop):
            self._check_chunk(path)

    def _check_chunk(self, path: str) -> None:
        try:
            size = os.stat(path).st_size
        except FileNotFoundError:
            raise DataError(f"the store is damaged: the chunk {path} is missing") from None
        if size != self._chunk_bytes:
            raise DataError(
                f"the store is damaged: the chunk {path} has {size} bytes; "
                f"expected {self._chunk_bytes}"
            )

    def read_rows(
        self, store: Path, chain: int, start: int, stop: int, elements: slice | np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield for each chunk its rows, counted from `start`, and a view of their `elements`."""
        for path, offset, span in self._locate_rows(store, chain, start, stop):
            self._check_chunk(path)
            with open(path, "rb", buffering=0) as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            shape = span.stop - span.start, math.prod(self.shape)
            yield span, np.ndarray(shape, self._dtype, content, offset)[:, elements]
