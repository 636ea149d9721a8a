"""Reads the chains of a Zarr store, touching only the requested columns."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from stanopencl.inference.output import zarr_layout
from stanopencl.inference.output.reader import Adaptation, ChainReader
from stanopencl.inference.output.run_output import ChainRecord
from stanopencl.inference.output.writer import build_header, flatten_config

_BATCH_ELEMENTS = 2**22


class ZarrStore:
    """The layout and the record of a store, as of its opening."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns, self.variables = zarr_layout.read_layout(path)
        record = zarr_layout.read_json(path / zarr_layout.RECORD_FILE)
        self.model_file: str = record["model_file"]
        self.chains = [ChainRecord(**chain) for chain in record["chains"]]
        # For each column, the index of its variable and its index in that variable.
        self._locations = np.empty((2, len(self.columns)), int)
        for index, variable in enumerate(self.variables):
            self._locations[0, variable.columns] = index
            self._locations[1, variable.columns] = np.arange(len(variable.columns))

    def read_rows(
        self, chain: int, indices: Sequence[int], start: int, out: np.ndarray, is_warmup: bool
    ) -> None:
        """Fill `out`, by draw and column, with the columns at `indices` from the row `start`."""
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)  # type: ignore[assignment]
        variable_indices, elements = self._locations[:, np.asarray(indices, int)]
        for variable_index in np.flatnonzero(np.bincount(variable_indices)):
            targets = np.flatnonzero(variable_indices == variable_index)
            source, target = map(zarr_layout.convert_to_slice, (elements[targets], targets))
            array = self.variables[variable_index].get_array(is_warmup)
            for rows, values in array.read_rows(self.path, chain, start, start + len(out), source):
                out[rows, target] = values


class ZarrChainReader(ChainReader):
    def __init__(self, store: ZarrStore, chain: int) -> None:
        self.store, self.chain, self.record = store, chain, store.chains[chain]
        self.path, self.columns, self.settings = store.path, store.columns, {}
        _, comments = build_header(store.model_file, self.record.config, store.path.name, None)
        for _, name, value in flatten_config(comments):
            if value is not None:
                self.settings.setdefault(name, value)

    @property
    def identity(self) -> object:
        return self.path.resolve(), self.chain

    def read_draws(
        self, indices: Sequence[int], inc_warmup: bool, warn: Callable[[str], None]
    ) -> np.ndarray:
        warmup_rows = self.record.warmup_rows * inc_warmup
        draws = np.empty((warmup_rows + self.record.sampling_rows, len(indices)))
        if warmup_rows:
            self.store.read_rows(self.chain, indices, 0, draws[:warmup_rows], True)
        self.store.read_rows(self.chain, indices, 0, draws[warmup_rows:], False)
        return draws

    def _read_batches(self, row_count: int, is_warmup: bool) -> Iterator[np.ndarray]:
        batch_size = max(_BATCH_ELEMENTS // max(len(self.columns), 1), 1)
        for start in range(0, row_count, batch_size):
            rows = np.empty((min(batch_size, row_count - start), len(self.columns)))
            self.store.read_rows(self.chain, range(len(self.columns)), start, rows, is_warmup)
            yield rows

    def read_warmup_batches(self) -> Iterator[np.ndarray]:
        return self._read_batches(self.record.warmup_rows, True)

    def read_sampling_batches(self, warn: Callable[[str], None]) -> Iterator[np.ndarray]:
        return self._read_batches(self.record.sampling_rows, False)

    def read_adaptation(self) -> Adaptation | None:
        if not self.record.has_adaptation:
            return None
        content = zarr_layout.read_json(zarr_layout.get_metric_path(self.path, self.chain))
        inv_metric = np.array(content["inv_metric"], float)
        return Adaptation(content["stepsize"], inv_metric, content["metric_type"])

    def read_timing(self) -> Sequence[float] | None:
        return self.record.timing


def open_store(path: Path) -> list[ZarrChainReader]:
    store = ZarrStore(path)
    return [ZarrChainReader(store, chain) for chain in range(len(store.chains))]
