"""The output of a run as one Stan CSV file for each chain."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.inference.output.files import get_partial_path, sync_paths
from stanopencl.inference.output.run_output import ChainRecord, RunOutput
from stanopencl.inference.output.writer import CsvFile, add_metadata, get_sidecar_path
from stanopencl.runtime.errors import DataError


class CsvOutput(RunOutput):
    """A position is the size of each file after its header row, because the header can change.

    Only `close` writes the timing, so that no position includes it and a run can be extended.
    """

    format_name = "csv"

    def __init__(self, paths: Sequence[Path], sig_figs: int | None, is_temporary: bool) -> None:
        super().__init__(paths, sig_figs, is_temporary)
        self._files: list[CsvFile] = []
        self._written_configs: list[dict[str, Any] | None] = []
        self._changed_paths: set[Path] = set()
        self._is_received = False
        self._final_sizes: list[int] | None = None

    def _create_files(self, chains: Sequence[ChainRecord], columns: Sequence[str]) -> None:
        self._files = [
            CsvFile(path, self.model_file, record.config, columns, self.sig_figs)
            for path, record in zip(self.paths, chains, strict=True)
        ]
        self._written_configs = [deepcopy(record.config) for record in chains]
        self._changed_paths = {*self.paths, self.directory}

    def _write_rows(self, chain: int, blocks: Sequence[np.ndarray], is_warmup: bool) -> None:
        self._files[chain].write_rows(*blocks)
        self._changed_paths.add(self.paths[chain])

    def _write_adaptation(
        self, chain: int, step_size: float, inv_metric: np.ndarray, metric_type: str
    ) -> None:
        self._update_header(chain)  # Readers separate the warmup rows by `num_warmup`.
        self._files[chain].write_adaptation(step_size, inv_metric, metric_type)
        path = self.paths[chain]
        self._changed_paths |= {path, get_sidecar_path(path, "metric"), self.directory}

    def _update_header(self, chain: int) -> None:
        if (config := self.chains[chain].config) != self._written_configs[chain]:
            self._files[chain].replace_header(self.model_file, config, not self.is_temporary)
            self._written_configs[chain] = deepcopy(config)
            self._changed_paths.add(self.directory)

    @contextmanager
    def receive_csv_files(self) -> Iterator[list[Path]]:
        self._files = []  # CmdStan's header replaces ours, and records more.
        for path in self.paths:
            os.truncate(path, 0)
        yield self.paths
        self._is_received = True

    def flush(self) -> None:
        for chain in range(len(self._files)):
            self._update_header(chain)
        if self._is_received:
            for path, record in zip(self.paths, self.chains, strict=True):
                add_metadata(path, record.config)

    def close(self) -> None:
        if self._final_sizes is not None:
            return
        self._final_sizes = [file.count_body_bytes() for file in self._files]
        super().close()
        for file, record in zip(self._files, self.chains, strict=False):
            if record.timing:
                file.write_timing(*record.timing)

    def _sync_files(self) -> list[int]:
        if not self.is_temporary:
            sync_paths(self._changed_paths)
        self._changed_paths.clear()
        return self._final_sizes or [file.count_body_bytes() for file in self._files]

    def _roll_back(self, position: list[int]) -> None:
        self._files = [CsvFile.reopen(path, self.sig_figs) for path in self.paths]
        for file, size in zip(self._files, position, strict=True):
            if (actual := file.count_body_bytes()) < size:
                raise DataError(
                    f"{file.path} has {max(actual, 0)} bytes of draws; the checkpoint expects "
                    f"at least {size}"
                )
        for file, size, record in zip(self._files, position, self.chains, strict=True):
            file.truncate_body(size)
            get_partial_path(file.path).unlink(missing_ok=True)
            if not record.has_adaptation:
                get_sidecar_path(file.path, "metric").unlink(missing_ok=True)
        self._written_configs = [None] * len(self.paths)
        self.flush()
