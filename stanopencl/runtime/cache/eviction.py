"""Keeps the cache under its size limit, by evicting the least recently used entries.

An entry is a directory `ROOT/KIND/KEY`. Each process has a directory in `ROOT/processes`, with a
lock file that it holds until it ends and a marker file that pins each entry it has used. Pinning
and eviction exclude each other through `ROOT/lock`.
"""

import contextlib
import fcntl
import functools
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from stanopencl.runtime.errors import UsageError

LIMIT_VARIABLE = "STANOPENCL_CACHE_MAX_MB"
_DEFAULT_LIMIT_MB = 2000
_PROCESSES = "processes"
_LAST_SCAN = "last-scan.json"
# The minimum interval between scans grows with their cost, so they take about 1% of the time.
_SCAN_INTERVAL_PER_ENTRY = 0.01  # seconds


def get_size_limit() -> float:
    """Return the limit in bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e6
    raise UsageError(f"${LIMIT_VARIABLE} is {text!r}; expected a non-negative number of megabytes")


def get_process_directory(root: Path) -> Path:
    """Return this process's directory, which a later process removes after this one has ended."""
    directory = root / _PROCESSES / _get_process_token(os.getpid())
    if not directory.exists():
        size_limit = get_size_limit()
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _lock_cache(root):
            if not directory.exists():
                _remove_ended_processes(root)
                directory.mkdir()
                # The descriptor stays open: the kernel releases the lock however the process ends.
                fcntl.flock(os.open(directory / "lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
        if _read_last_scan(root)[0] > size_limit:
            evict_entries(root)
    return directory


def pin_entry(entry: Path) -> None:
    """Mark `entry`, which need not exist yet, as just used. Protect it until the process ends."""
    root = entry.parents[1]
    marker = get_process_directory(root) / _get_marker_name(entry)
    with _lock_cache(root):
        marker.touch()
        with contextlib.suppress(OSError):
            os.utime(entry)


def evict_entries(root: Path) -> None:
    """Remove unpinned entries, oldest first, until the cache is within its limit.

    Call it after adding an entry. It does nothing if the cache fitted at a very recent scan.
    """
    size_limit = get_size_limit()
    total_size, scan_time, entry_count = _read_last_scan(root)
    is_recent = 0 <= time.time() - scan_time < entry_count * _SCAN_INTERVAL_PER_ENTRY
    if is_recent and total_size <= size_limit:
        return
    entries = sorted(_scan_entries(root))
    total_size = sum(size for _, size, _ in entries)
    # A failure to clean up, such as a full disk, must not fail the model.
    with contextlib.suppress(OSError), _lock_cache(root):
        _remove_ended_processes(root)
        pinned = {marker.name for marker in root.glob(f"{_PROCESSES}/*/*")}
        for _, size, entry in entries:
            if total_size > size_limit and _get_marker_name(entry) not in pinned:
                if entry.is_dir():
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    entry.unlink(missing_ok=True)
                entry.with_suffix(".lock").unlink(missing_ok=True)
                total_size -= size
        (root / _LAST_SCAN).write_text(json.dumps([total_size, time.time(), len(entries)]))


@functools.cache
def _get_process_token(process_id: int) -> str:
    """Return a unique name. Process ids repeat across hosts and containers that share a cache."""
    return f"{process_id}-{secrets.token_hex(4)}"


def _get_marker_name(entry: Path) -> str:
    return f"{entry.parent.name}.{entry.name}"


@contextlib.contextmanager
def _lock_cache(root: Path) -> Iterator[None]:
    with (root / "lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing leaves it locked if another thread forked


def _remove_ended_processes(root: Path) -> None:
    for directory in (root / _PROCESSES).iterdir():
        with contextlib.suppress(OSError):
            with (directory / "lock").open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)


def _read_last_scan(root: Path) -> tuple[float, float, float]:
    """Return the total size, the time and the entry count, or zeros if they are unknown."""
    try:
        total_size, scan_time, entry_count = map(float, json.loads((root / _LAST_SCAN).read_text()))
    except (OSError, ValueError, TypeError):
        return 0, 0, 0
    return total_size, scan_time, entry_count


def _scan_entries(root: Path) -> Iterator[tuple[float, int, Path]]:
    """Yield each entry's time of last use, size and path, without opening any file."""
    for path in root.glob("parser-*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            yield max(status.st_atime, status.st_mtime), status.st_size, path
    for entry in root.glob("*/*"):
        if entry.parent.name != _PROCESSES and entry.is_dir():
            with contextlib.suppress(OSError):
                size = sum(path.lstat().st_size for path in entry.rglob("*") if path.is_file())
                yield entry.stat().st_mtime, size, entry
