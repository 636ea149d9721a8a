"""Output to the files that the command line names, which CmdStan overwrites."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.cli.executable.arguments import Arguments, expand_file_names
from stanopencl.inference.checkpoint import Checkpoint
from stanopencl.inference.output.csv_output import CsvOutput
from stanopencl.inference.output.writer import get_sidecar_path, replace_config
from stanopencl.runtime.errors import UsageError

_DEFAULT_SIG_FIGS = 8
_SIDECAR_ARGUMENTS = {"config": "save_cmdstan_config", "metric": "save_metric"}
_INPUT_ARGUMENTS = ("data_file", "fitted_params", "mode", "constrained_params")


class _NamedOutput(CsvOutput):
    def __init__(self, paths: Sequence[Path], arguments: Arguments) -> None:
        digit_count = arguments.get("sig_figs", -1)
        super().__init__(paths, _DEFAULT_SIG_FIGS if digit_count < 0 else max(digit_count, 1), True)
        self._arguments = arguments

    def write_header(
        self, model_file: str, configs: Sequence[Mapping[str, Any]], columns: Sequence[str]
    ) -> None:
        arguments = self._arguments
        entries = {
            "data": {"file": arguments.get("data_file", "")},
            "init": arguments.get("init", "2"),
            "output": {"refresh": arguments["refresh"]},
            "num_threads": arguments.get("num_threads", 1),
        }
        super().write_header(model_file, [{**config, **entries} for config in configs], columns)

    def write_adaptation(
        self, chain: int, step_size: float, inv_metric: np.ndarray, metric_type: str | None = None
    ) -> None:
        """Record the default metric by its diagonal: clients expect one type from all processes."""
        if metric_type is None and inv_metric.ndim == 2:
            inv_metric = np.diag(inv_metric)
        super().write_adaptation(chain, step_size, inv_metric, metric_type)

    def close(self) -> None:
        """Leave one config JSON for all chains, as one CmdStan process does."""
        super().close()
        if len(self.chains) > 1:
            config = json.loads(get_sidecar_path(self.paths[0], "config").read_bytes())
            config["method"][config["method"]["value"]]["num_chains"] = len(self.paths)
            config["output"]["file"] = ",".join(map(str, self.paths))
            replace_config(self.paths[0], config)
            _remove_sidecars(self.paths[1:], ["config"])


@contextmanager
def open_named_output(
    arguments: Arguments, name: str, chain_ids: Sequence[int]
) -> Iterator[CsvOutput]:
    """An `OutputFactory`, once `arguments` is bound."""
    names = expand_file_names(arguments.get("output_file") or "output.csv", chain_ids)
    paths = [path if path.suffix else path.with_name(f"{path.name}.csv") for path in names]
    inputs = {
        Path(n).resolve() for key in _INPUT_ARGUMENTS for n in arguments.get(key, "").split(",")
    }
    if len({path.resolve() for path in paths} - inputs) < len(paths):
        raise UsageError("output file names an input file, or the same file for two chains")
    for path in paths:
        if path.exists() and not path.is_file():
            raise UsageError(f"output file is {path}; expected a regular file")
        path.write_bytes(b"")
    _remove_sidecars(paths, list(_SIDECAR_ARGUMENTS))
    try:
        with closing(_NamedOutput(paths, arguments)) as output:
            yield output
    finally:
        _remove_sidecars(
            paths, [k for k, key in _SIDECAR_ARGUMENTS.items() if not arguments.get(key)]
        )


def _remove_sidecars(paths: Sequence[Path], kinds: Sequence[str]) -> None:
    for path in paths:
        for kind in kinds:
            get_sidecar_path(path, kind).unlink(missing_ok=True)


class DisabledCheckpoint(Checkpoint):
    """Writes nothing, because CmdStan's clients cannot resume a run. It still delivers signals."""

    def is_due(self) -> bool:
        return bool(self.interrupts.pending)

    def save_snapshot(self, *arguments: Any, **options: Any) -> None:
        self.interrupts.raise_pending()

    def _ignore_call(self, *arguments: Any, **options: Any) -> None:
        return None

    start_run = finish_run = save_window = report_interruption = _ignore_call
