"""The directory from which a run is resumed. docs/sampling.md describes its format."""

import fcntl
import json
import shlex
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.inference.interrupts import Interrupts
from stanopencl.inference.nuts.snapshot import (
    Snapshot,
    convert_to_arrays,
    read_snapshot,
    read_window,
)
from stanopencl.inference.nuts.window import Window
from stanopencl.inference.output.files import replace_file, sync_paths
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.runtime.errors import DataError, FatalError, UsageError

FORMAT_VERSION = 1
SUFFIX = ".checkpoint"
_SNAPSHOT_FILE = "snapshot.npz"
_MIN_INTERVAL_SECONDS = 2.0
_MIN_INTERVAL_PER_DURATION = 20  # so that checkpoints take at most 5% of a run


def get_checkpoint_directory(output: RunOutput) -> Path:
    path = output.paths[0]
    stem = path.stem.rpartition("_")[0] if output.format_name == "csv" else path.stem
    return path.with_name(stem + SUFFIX)


def find_checkpoint_directory(path: Path) -> Path:
    """Return `path` if it is a checkpoint, or else its only one, or its only unfinished one."""
    if not path.is_dir():
        raise UsageError(f"cannot resume: {path} is not a directory")
    candidates = [path] if path.suffix == SUFFIX else sorted(path.glob(f"*{SUFFIX}"))
    directories = [directory for directory in candidates if (directory / _SNAPSHOT_FILE).exists()]
    if not directories:
        raise UsageError(
            f"cannot resume: {path} has no checkpoint. A run has none if it is on CmdStan, or "
            "until its chains have started"
        )
    if len(directories) == 1:
        return directories[0]
    if len(unfinished := [d for d in directories if not read_manifest(d)["is_finished"]]) == 1:
        return unfinished[0]
    names = ", ".join(map(str, unfinished or directories))
    raise UsageError(f"{path} has several runs; pass the checkpoint to resume: {names}")


@contextmanager
def _open_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot resume: the checkpoint file {path} is damaged: {error}") from None


def read_manifest(directory: Path) -> dict[str, Any]:
    with _open_arrays(directory / _SNAPSHOT_FILE) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes())
        version = manifest["format_version"]
    if version != FORMAT_VERSION:
        raise DataError(
            f"cannot resume: {directory} has format version {version}, and this version of "
            f"stanopencl reads version {FORMAT_VERSION}"
        )
    return manifest


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keep a second process from resuming a run that is in progress."""
    with (directory / "lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"cannot resume: the run of {directory} is still in progress"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield


def load_snapshot(directory: Path) -> Snapshot:
    with _open_arrays(directory / _SNAPSHOT_FILE) as arrays:
        return read_snapshot(arrays)


class Checkpoint:
    """The snapshot file is replaced atomically, after everything that it refers to is durable."""

    def __init__(
        self,
        directory: Path,
        output: RunOutput,
        describe_run: Callable[[], dict[str, Any]],
        interrupts: Interrupts,
    ) -> None:
        """`describe_run` returns the inputs and options, and is called at the first snapshot."""
        self.directory, self.interrupts = directory, interrupts
        self._output, self._describe_run = output, describe_run
        self._description: dict[str, Any] | None = None
        self._is_durable = not output.is_temporary
        self._due_time = time.perf_counter() + _MIN_INTERVAL_SECONDS

    def is_due(self) -> bool:
        return bool(self.interrupts.pending) or time.perf_counter() >= self._due_time

    def start_run(self, snapshot: Snapshot) -> None:
        if self._is_durable:
            self.save_snapshot(snapshot)

    def finish_run(self, snapshot: Snapshot) -> None:
        if self._is_durable:
            self.save_snapshot(snapshot, is_finished=True)
        else:
            shutil.rmtree(self.directory)

    def save_snapshot(self, snapshot: Snapshot, is_finished: bool = False) -> None:
        """Then raise the exception of a deferred signal."""
        self._description = self._description or self._describe_run()
        start_time = time.perf_counter()
        manifest = self._description | {
            "format_version": FORMAT_VERSION,
            "is_finished": is_finished,
            "output": self._output.save_state(),
        }
        arrays = convert_to_arrays(snapshot)
        arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        if self._is_durable:
            sync_paths([*self.directory.iterdir(), self.directory])
        self._write_arrays(self.directory / _SNAPSHOT_FILE, arrays, self._is_durable)
        if snapshot.metrics:
            for path in self.directory.glob("window-*"):
                path.unlink()
        end_time = time.perf_counter()
        interval = _MIN_INTERVAL_PER_DURATION * (end_time - start_time)
        self._due_time = end_time + max(interval, _MIN_INTERVAL_SECONDS)
        self.interrupts.raise_pending()

    def report_interruption(self, error_type: type[BaseException] | None, *_: object) -> None:
        """An exit callback. A model's fatal error would recur, so it gets no advice to resume."""
        has_snapshot = (self.directory / _SNAPSHOT_FILE).exists()
        if error_type and not issubclass(error_type, FatalError) and has_snapshot:
            command = f"stanopencl resume {shlex.quote(str(self.directory))}"
            print(f"stanopencl: to continue the run: {command}", file=sys.stderr)

    def save_window(self, index: int, window: Window) -> None:
        self._write_arrays(self.directory / f"window-{index}.npz", convert_to_arrays(window), False)

    def load_window(self, index: int) -> Window:
        with _open_arrays(self.directory / f"window-{index}.npz") as arrays:
            return read_window(arrays)

    @staticmethod
    def _write_arrays(path: Path, arrays: dict[str, Any], is_durable: bool) -> None:
        with replace_file(path, is_durable) as file:
            np.savez(file, **arrays)
