"""Transposes draws through a temporary file, so that statistics need one pass over the CSV."""

from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

import numpy as np

_IN_MEMORY_BYTES = 2**26
_ELEMENT_BYTES = 8


class ColumnStore:
    """Accepts batches of rows, and returns ranges of columns."""

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._batches: list[list[tuple[int, int]]] = []  # by chain: byte offset and row count
        self.draw_counts: list[int] = []

    def add_chain(self, batches: Iterable[np.ndarray]) -> None:
        """Store `batches`, each by draw and column. Call it before any read."""
        self._batches.append([])
        for batch in batches:
            self._batches[-1].append((self._file.tell(), len(batch)))
            self._file.write(batch.T.tobytes())
        self.draw_counts.append(sum(row_count for _, row_count in self._batches[-1]))

    def read_columns(self, start: int, stop: int) -> list[np.ndarray]:
        """Return an array for each chain, by draw and column."""
        chains = []
        for batches in self._batches:
            blocks = [np.empty((stop - start, 0))]
            for offset, row_count in batches:
                self._file.seek(offset + start * row_count * _ELEMENT_BYTES)
                content = self._file.read((stop - start) * row_count * _ELEMENT_BYTES)
                blocks.append(np.frombuffer(content).reshape(stop - start, row_count))
            chains.append(np.concatenate(blocks, axis=1).T)
        return chains

    def close(self) -> None:
        self._file.close()
