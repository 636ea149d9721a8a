"""The format-independent output of a run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from stanopencl.inference.output.reader import ChainReader, print_warning
from stanopencl.inference.output.writer import format_current_time


@dataclass
class ChainRecord:
    """What an output records of one chain, besides its rows and its adaptation."""

    config: dict[str, Any]
    warmup_rows: int = 0
    sampling_rows: int = 0
    has_adaptation: bool = False
    timing: list[float] | None = None  # the seconds of warmup and of sampling


class RunOutput(ABC):
    """Receives the draws of a run. Create it with `runs.create_output` or `runs.reopen_output`.

    Call `write_header` first. Each `chain` (an index from 0) then takes its warmup rows, its
    adaptation and its sampling rows, in that order, independently of the other chains. The
    `update_` methods only change memory, and can be called at any time.
    """

    format_name: ClassVar[str]

    def __init__(self, paths: Sequence[Path], sig_figs: int | None, is_temporary: bool) -> None:
        self.paths = [path.absolute() for path in paths]  # the argument of `Fit`
        self.directory = self.paths[0].parent
        self.sig_figs, self.is_temporary = sig_figs, is_temporary
        self.model_file = ""
        self.chains: list[ChainRecord] = []

    @classmethod
    def restore_state(cls, directory: Path, state: Mapping[str, Any]) -> Self:
        """Open the output in `directory`, and discard everything that was written after `state`."""
        output = cls([directory / name for name in state["names"]], state["sig_figs"], False)
        output.model_file = state["model_file"]
        output.chains = [ChainRecord(**deepcopy(chain)) for chain in state["chains"]]
        output._roll_back(state["position"])
        return output

    def write_header(
        self, model_file: str, configs: Sequence[Mapping[str, Any]], columns: Sequence[str]
    ) -> None:
        """Start the output. `configs` has CmdStan's nested configuration for each chain.

        If the length of warmup is not known, `num_warmup` must be an upper bound until it is.
        """
        start_time = {"start_datetime": format_current_time()}
        self.model_file = model_file
        chains = [ChainRecord(start_time | deepcopy(dict(config))) for config in configs]
        self._create_files(chains, columns)
        self.chains = chains
        self.flush()

    def append_rows(self, chain: int, *blocks: np.ndarray, is_warmup: bool = False) -> None:
        """Append `blocks`, each by draw and column, joined by column."""
        if row_count := len(blocks[0]):
            self._write_rows(chain, blocks, is_warmup)
            if is_warmup:
                self.chains[chain].warmup_rows += row_count
            else:
                self.chains[chain].sampling_rows += row_count

    def write_adaptation(
        self, chain: int, step_size: float, inv_metric: np.ndarray, metric_type: str | None = None
    ) -> None:
        """End the warmup of `chain`. Call it once, after `update_counts` has set `num_warmup`.

        `metric_type` defaults to `diag_e` for a vector and to `dense_e` for a matrix. For `unit_e`,
        `inv_metric` is a vector of ones.
        """
        record = self.chains[chain]
        metric_type = metric_type or ("dense_e" if inv_metric.ndim == 2 else "diag_e")
        record.config["method"]["sample"]["algorithm"]["hmc"]["metric"]["value"] = metric_type
        self._write_adaptation(chain, float(step_size), inv_metric, metric_type)
        record.has_adaptation = True

    def update_counts(
        self,
        *,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        chain: int | None = None,
    ) -> None:
        """Set the recorded numbers of iterations, before thinning, of `chain` or of all chains."""
        counts = {"num_warmup": num_warmup, "num_samples": num_samples}
        for record in self.chains if chain is None else [self.chains[chain]]:
            record.config["method"]["sample"] |= {
                name: int(count) for name, count in counts.items() if count is not None
            }

    def update_metadata(self, entries: Mapping[str, str | int | float]) -> None:
        """Add or replace entries that describe the whole run, such as `gradient_count`."""
        for record in self.chains:
            record.config |= entries

    def update_timing(self, chain: int, warmup_seconds: float, sampling_seconds: float) -> None:
        """Set the elapsed time of `chain`. cmdstanpy reads no CSV file that lacks it."""
        self.chains[chain].timing = [float(warmup_seconds), float(sampling_seconds)]

    def copy_chain(self, chain: int, reader: ChainReader) -> None:
        """Append the rows, the adaptation and the timing in `reader` to `chain`."""
        for rows in reader.read_warmup_batches():
            self.append_rows(chain, rows, is_warmup=True)
        if adaptation := reader.read_adaptation():
            self.write_adaptation(chain, *adaptation)
        for rows in reader.read_sampling_batches(print_warning):
            self.append_rows(chain, rows)
        if timing := reader.read_timing():
            self.update_timing(chain, *timing)

    def save_state(self) -> dict[str, Any]:
        """Make the rows so far durable, and return the JSON values that `restore_state` takes.

        It costs one `fsync` for each file that has changed, and none in a temporary directory.
        Do not call it after another method has raised: the earlier state remains valid.
        """
        return {
            "format": self.format_name,
            "names": [path.name for path in self.paths],
            "sig_figs": self.sig_figs,
            "model_file": self.model_file,
            "chains": list(map(asdict, self.chains)),
            "position": self._sync_files(),
        }

    @abstractmethod
    def receive_csv_files(self) -> AbstractContextManager[list[Path]]:
        """Yield a path for each chain, where CmdStan writes the CSV file that becomes its draws."""

    @abstractmethod
    def flush(self) -> None:
        """Make `Fit(paths)` return the rows and the configuration so far.

        It copies each CSV file whose configuration has changed since it was last written.
        """

    def close(self) -> None:
        if self.chains:
            self.flush()

    @abstractmethod
    def _create_files(self, chains: Sequence[ChainRecord], columns: Sequence[str]) -> None: ...

    @abstractmethod
    def _write_rows(self, chain: int, blocks: Sequence[np.ndarray], is_warmup: bool) -> None: ...

    @abstractmethod
    def _write_adaptation(
        self, chain: int, step_size: float, inv_metric: np.ndarray, metric_type: str
    ) -> None: ...

    @abstractmethod
    def _sync_files(self) -> Any:
        """Make the rows durable, and return what `_roll_back` needs besides `chains`."""

    @abstractmethod
    def _roll_back(self, position: Any) -> None:
        """Make the files agree with `chains`. Raise `DataError` if they lack any of its rows."""
