"""Writes Stan CSV files and CmdStan's JSON sidecar files, without overwriting earlier runs."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import orjson

from stanopencl.inference.output.files import replace_file
from stanopencl.runtime.cmdstan.toolchain import VERSION
from stanopencl.runtime.errors import UsageError

METRIC_HEADINGS = {
    "diag_e": "Diagonal elements of inverse mass matrix:",
    "dense_e": "Elements of inverse mass matrix:",
    "unit_e": "No free parameters for unit metric",
}
_EXACT_DIGITS = 17
_TIME_FORMAT = "%Y%m%d%H%M%S"


def _generate_stems(directory: Path, model_file: str, time_format: str | None) -> Iterator[str]:
    """Yield names with cmdstanpy's pattern that no run in `directory` has."""
    directory.mkdir(parents=True, exist_ok=True)
    prefix = f"{get_model_name(model_file)}-{datetime.now():{time_format or _TIME_FORMAT}}"
    for number in count():
        stem = f"{prefix}.{number}" if number else prefix
        names = (path.name for path in directory.iterdir())
        if not any(name.startswith((f"{stem}_", f"{stem}.zarr")) for name in names):
            yield stem


def create_csv_files(
    directory: Path, model_file: str, chain_ids: Sequence[int], time_format: str | None = None
) -> list[Path]:
    """Create an empty CSV file for each of `chain_ids`."""
    for stem in _generate_stems(directory, model_file, time_format):
        paths = [directory / f"{stem}_{chain_id}.csv" for chain_id in chain_ids]
        with suppress(FileExistsError):  # a concurrent run created this name
            for path in paths:
                path.touch(exist_ok=False)
            return paths
    raise AssertionError


def create_store_directory(
    directory: Path, model_file: str, time_format: str | None = None
) -> Path:
    """Create an empty directory for a Zarr store."""
    for stem in _generate_stems(directory, model_file, time_format):
        with suppress(FileExistsError):  # a concurrent run created this name
            (path := directory / f"{stem}.zarr").mkdir()
            return path
    raise AssertionError


def get_model_name(file: str) -> str:
    return re.sub(r"[^\w-]", "_", Path(file).stem)


def get_sidecar_path(path: Path, kind: str) -> Path:
    return path.with_name(f"{path.stem}_{kind}.json")


def get_variable_name(column: str) -> str:
    return column.partition(".")[0].partition(":")[0]


def select_columns(names: Sequence[str], variables: Sequence[str] | None) -> list[int]:
    """Return the indices in `names` of the columns of `variables` and of the sampler."""
    if variables is None:
        return list(range(len(names)))
    column_variables = list(map(get_variable_name, names))
    selected = {variables} if isinstance(variables, str) else set(variables)
    if unknown := sorted(selected - set(column_variables)):
        known = ", ".join(
            name for name in dict.fromkeys(column_variables) if not name.endswith("__")
        )
        raise UsageError(f"there is no variable {', '.join(unknown)}; there are: {known}")
    return [
        n
        for n, variable in enumerate(column_variables)
        if variable in selected or variable.endswith("__")
    ]


def flatten_config(
    config: Mapping[str, Any], depth: int = 0
) -> Iterator[tuple[int, str, str | None]]:
    """Yield the depth, name and optional value of each CmdStan argument in `config`, in order."""
    for name, node in config.items():
        if not isinstance(node, Mapping):
            yield depth, name, str(node).lower() if isinstance(node, bool) else str(node)
        else:
            yield depth, name, node.get("value")
            yield from flatten_config({k: v for k, v in node.items() if k != "value"}, depth + 1)


def format_rows(*blocks: np.ndarray, sig_figs: int | None = None) -> bytes:
    """Format `blocks`, joined by column, by default with the shortest digits that round-trip."""
    lines = zip(*(_format_lines(b, sig_figs) for b in blocks if b.shape[1]), strict=True)
    return b"\n".join([*map(b",".join, lines), b""])


def _format_lines(rows: np.ndarray, sig_figs: int | None) -> list[bytes]:
    rows = np.ascontiguousarray(rows, np.float64)
    if sig_figs is not None and sig_figs < _EXACT_DIGITS:
        template = b",".join([b"%%.%dg" % sig_figs] * rows.shape[1])
        return [template % tuple(row.tolist()) for row in rows]
    lines = [orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] for row in rows]
    for n in np.flatnonzero(~np.isfinite(rows).all(axis=1)):
        lines[n] = ",".join(map(repr, rows[n].tolist())).encode()
    for n in np.flatnonzero((rows == np.floor(rows)).any(axis=1)):
        lines[n] = lines[n].replace(b".0,", b",").removesuffix(b".0")
    return lines


def _format_comments(lines: Sequence[str]) -> bytes:
    """Escape control characters, so that a file or device name cannot end its comment."""
    escaped = (line if line.isprintable() else ascii(line)[1:-1] for line in lines)
    return "".join(f"# {line}\n" for line in escaped).encode()


def format_current_time() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_timing(warmup_seconds: float, sampling_seconds: float) -> list[str]:
    return [
        "",
        f" Elapsed Time: {warmup_seconds:.3f} seconds (Warm-up)",
        f"               {sampling_seconds:.3f} seconds (Sampling)",
        f"               {warmup_seconds + sampling_seconds:.3f} seconds (Total)",
        "",
    ]


def build_header(
    model_file: str, config: Mapping[str, Any], file_name: str, sig_figs: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the content of the config JSON, and the nested entries of the header comments."""
    version = dict(zip(("major", "minor", "patch"), map(str, (*VERSION, 0)), strict=True))
    name = f"{get_model_name(model_file)}_model"
    output = {"file": file_name, "sig_figs": sig_figs or _EXACT_DIGITS, "save_cmdstan_config": True}
    output |= config.get("output", {})
    config = {"start_datetime": format_current_time(), **config, "output": output}
    versions = {f"stan_{component}_version": number for component, number in version.items()}
    heading = {f"stan_version_{component}": number for component, number in version.items()}
    return {**versions, "model_name": name, **config}, {**heading, "model": name, **config}


def _format_config(config: Mapping[str, Any]) -> bytes:
    return _format_comments(
        [
            "  " * depth + key + ("" if value is None else f" = {value}")
            for depth, key, value in flatten_config(config)
        ]
    )


def describe_adaptation(
    step_size: float, inv_metric: np.ndarray, metric_type: str
) -> dict[str, Any]:
    """Return the content of CmdStan's metric JSON."""
    return {"stepsize": step_size, "metric_type": metric_type, "inv_metric": inv_metric.tolist()}


def _read_comments(file: BinaryIO) -> bytes:
    """Read the leading comments, and leave `file` at the header row."""
    lines = list(takewhile(lambda line: line.startswith(b"#"), file))
    comments = b"".join(lines)
    file.seek(len(comments))
    return comments


def _replace_comments(path: Path, comments: bytes, is_durable: bool) -> None:
    with path.open("rb") as source:
        if _read_comments(source) != comments:
            with replace_file(path, is_durable) as target:
                target.write(comments)
                shutil.copyfileobj(source, target, 2**20)


def replace_config(path: Path, config: Mapping[str, Any]) -> None:
    with replace_file(get_sidecar_path(path, "config")) as file:
        file.write(json.dumps(config, indent=2).encode())


def add_metadata(path: Path, metadata: Mapping[str, Any]) -> None:
    """Add the entries that a finished run lacks to its header comments and its config JSON."""
    config = json.loads(get_sidecar_path(path, "config").read_bytes())
    if entries := {key: value for key, value in metadata.items() if key not in config}:
        with path.open("rb") as file:
            comments = _read_comments(file)
        _replace_comments(path, comments + _format_config(entries), False)
        replace_config(path, config | entries)


class CsvFile:
    """A Stan CSV file that contains only complete lines, even after a failed write."""

    def __init__(
        self,
        path: Path,
        model_file: str,
        config: Mapping[str, Any],
        columns: Sequence[str],
        sig_figs: int | None = None,
    ) -> None:
        self.path, self._sig_figs = path, sig_figs
        content, comments = build_header(model_file, config, path.name, sig_figs)
        self.write_sidecar("config", content)
        self._append_lines(_format_config(comments) + f"{','.join(columns)}\n".encode())

    @classmethod
    def reopen(cls, path: Path, sig_figs: int | None) -> Self:
        """Return a file that already has its header."""
        file = cls.__new__(cls)
        file.path, file._sig_figs = path, sig_figs
        return file

    def replace_header(self, model_file: str, config: Mapping[str, Any], is_durable: bool) -> None:
        """Replace the header comments and the config JSON, each atomically."""
        content, comments = build_header(model_file, config, self.path.name, self._sig_figs)
        _replace_comments(self.path, _format_config(comments), is_durable)
        replace_config(self.path, content)

    def _find_body(self) -> int:
        """Return the offset of the first byte after the header row."""
        with self.path.open("rb") as file:
            return len(_read_comments(file)) + len(file.readline())

    def count_body_bytes(self) -> int:
        return self.path.stat().st_size - self._find_body()

    def truncate_body(self, size: int) -> None:
        os.truncate(self.path, self._find_body() + size)

    def write_sidecar(self, kind: str, content: Mapping[str, Any]) -> None:
        with get_sidecar_path(self.path, kind).open("x", encoding="utf-8") as file:
            json.dump(content, file, indent=2)

    def write_comments(self, *lines: str) -> None:
        self._append_lines(_format_comments(lines))

    def write_rows(self, *blocks: np.ndarray) -> None:
        if len(blocks[0]):
            self._append_lines(format_rows(*blocks, sig_figs=self._sig_figs))

    def write_adaptation(
        self, step_size: float, inv_metric: np.ndarray, metric_type: str = "diag_e"
    ) -> None:
        lines = [METRIC_HEADINGS[metric_type]]
        if metric_type != "unit_e":
            lines += format_rows(np.atleast_2d(inv_metric)).decode().replace(",", ", ").splitlines()
        self.write_comments("Adaptation terminated", f"Step size = {step_size!r}", *lines)
        self.write_sidecar("metric", describe_adaptation(step_size, inv_metric, metric_type))

    def write_timing(self, warmup_seconds: float, sampling_seconds: float) -> None:
        self.write_comments(*format_timing(warmup_seconds, sampling_seconds))

    def _append_lines(self, lines: bytes) -> None:
        with self.path.open("ab", buffering=0) as file:
            end, remaining = file.tell(), memoryview(lines)
            try:
                while remaining:
                    remaining = remaining[file.write(remaining) :]
            except BaseException as error:
                file.truncate(end + lines.rfind(b"\n", 0, file.tell() - end) + 1)
                if isinstance(error, OSError):
                    error.filename = str(self.path)
                raise
