"""File operations that leave a valid file if the process is killed."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_SYNC_THREADS = 16


@contextmanager
def replace_file(path: Path, is_durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that atomically replaces `path`, after an `fsync` if `is_durable`."""
    temporary_path = get_partial_path(path)
    try:
        with temporary_path.open("wb") as file:
            yield file
        if is_durable:
            _sync_path(temporary_path)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def get_partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def sync_paths(paths: Iterable[Path]) -> None:
    """Call `fsync` on each file or directory, concurrently, so that they share journal commits."""
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        list(pool.map(_sync_path, paths))


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
