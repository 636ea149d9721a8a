"""Stores PoCL's built kernels as one cache entry for each program.

PoCL trusts its cache directory: a damaged or vanishing file there ends the process. So each process
gives PoCL a private directory, and links a program's entry into it, checked and pinned, just before
the build. The kernels that PoCL compiles at their first launch reach the entry through the link.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from stanopencl.runtime.cache.directories import get_cache_root, hash_key
from stanopencl.runtime.cache.eviction import evict_entries, get_process_directory, pin_entry

_MAGIC_NUMBERS = {
    ".bc": (b"BC\xc0\xde", b"\xde\xc0\x17\x0b"),
    ".so": (b"\x7fELF", b"\xcf\xfa\xed\xfe"),
}
_PROGRAM_PATTERN = "??/*"  # PoCL names a program's directory by its hash, split in two
_get_root = functools.cache(get_cache_root)  # PoCL reads POCL_CACHE_DIR only once


def get_private_directory() -> Path:
    """Return the value for POCL_CACHE_DIR."""
    directory = get_process_directory(_get_root()) / "pocl"
    directory.mkdir(exist_ok=True)
    return directory


@contextlib.contextmanager
def link_entry(key: Iterable[str]) -> Iterator[None]:
    """Link the cache entry for `key` around a build, then store the build. Not re-entrant."""
    private, entry = get_private_directory(), _get_root() / "pocl" / hash_key(key)
    pin_entry(entry)
    _remove_damaged_files(entry)
    for stored in entry.glob(_PROGRAM_PATTERN):
        link = private / stored.relative_to(entry)
        link.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):  # sources may differ only in their comments
            link.symlink_to(stored)
    existing = set(private.glob(_PROGRAM_PATTERN))
    yield
    for built in set(private.glob(_PROGRAM_PATTERN)) - existing:
        stored = entry / built.relative_to(private)
        # On failure, such as when another process stored it first, the private copy stays in use.
        with contextlib.suppress(OSError):
            stored.parent.mkdir(parents=True, exist_ok=True)
            built.rename(stored)
        if not built.exists():
            built.symlink_to(stored)
            evict_entries(_get_root())


def _remove_damaged_files(entry: Path) -> None:
    """Remove the damaged files of `entry`, so that PoCL rebuilds them."""
    for path in entry.rglob("*"):
        with contextlib.suppress(OSError):
            if path.suffix in _MAGIC_NUMBERS and _is_damaged(path):
                path.unlink()


def _is_damaged(path: Path) -> bool:
    # PoCL finishes a file elsewhere and then renames it, which updates the directory's time.
    changed_in_place = path.stat().st_mtime_ns > path.parent.stat().st_mtime_ns
    with path.open("rb") as file:
        return changed_in_place or file.read(4) not in _MAGIC_NUMBERS[path.suffix]
