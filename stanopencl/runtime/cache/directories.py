"""The user's cache and data directories, and the creation of cache entries."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

from stanopencl.runtime.cache.eviction import evict_entries, get_process_directory, pin_entry

_CHECKSUM_FILE = "complete"
# A precompiled header is nearly a gigabyte, too large to checksum fully at each use.
_CHECKED_BYTES = 1 << 25


def get_data_directory() -> Path:
    """Return the directory that `stanopencl install` installs into."""
    return platformdirs.user_data_path("stanopencl", appauthor=False)


def get_cache_root() -> Path:
    """Return the user's cache, or a temporary one if that cannot be written or locked."""
    root = platformdirs.user_cache_path("stanopencl", appauthor=False).absolute()
    try:
        get_process_directory(root)
    except OSError:
        return get_temporary_cache()
    return root


def hash_key(key: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(key)).encode()).hexdigest()[:32]


def is_writable(directory: Path) -> bool:
    """Create `directory` if it is missing, and return whether files can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def create_temporary_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="stanopencl-"))


def remove_at_exit(directory: Path) -> None:
    """Remove `directory` when this process exits, but not when a forked child does."""
    owner_pid = os.getpid()

    @atexit.register
    def remove_directory() -> None:
        if os.getpid() == owner_pid:
            shutil.rmtree(directory, ignore_errors=True)


@functools.cache
def get_temporary_cache() -> Path:
    """Return a directory that lasts until the process ends."""
    remove_at_exit(directory := create_temporary_directory())
    return directory


def get_cache_entry(kind: str, key: Iterable[str], write_entry: Callable[[Path], None]) -> Path:
    """Return the directory for `key`, calling `write_entry` on it if it is missing or damaged.

    Concurrent processes and threads wait for one of them to write it. The entry is not evicted
    while this process runs.
    """
    root = get_cache_root()
    if not is_writable(root / kind):
        root = get_temporary_cache()
        (root / kind).mkdir(exist_ok=True)
    directory = root / kind / hash_key(key)
    pin_entry(directory)
    if _is_intact(directory):
        return directory
    from filelock import FileLock  # slow to import, and a cache hit does not need it

    with FileLock(directory.with_suffix(".lock")):
        if not _is_intact(directory):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            try:
                write_entry(directory)
            except BaseException:
                shutil.rmtree(directory, ignore_errors=True)
                raise
            (directory / _CHECKSUM_FILE).write_bytes(_compute_checksums(directory))
    evict_entries(root)
    return directory


def _is_intact(directory: Path) -> bool:
    try:
        return (directory / _CHECKSUM_FILE).read_bytes() == _compute_checksums(directory)
    except OSError:
        return False


def _compute_checksums(directory: Path) -> bytes:
    files = []
    for path in sorted(directory.iterdir()):
        if path.name != _CHECKSUM_FILE:
            with path.open("rb") as file:
                files.append(
                    (path.name, path.stat().st_size, zlib.crc32(file.read(_CHECKED_BYTES)))
                )
    return repr(files).encode()
