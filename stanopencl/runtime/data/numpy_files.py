"""Reads data from an .npz file, or from a directory with an .npy file for each variable."""

import struct
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.runtime.errors import DataError

_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member, ending with two lengths that follow it


def load_npy_directory(path: Path, memory_map: bool) -> dict[str, Any]:
    mode: Any = "r" if memory_map else None
    return {
        file.stem: _defer_error(partial(np.load, file, mode), file.stem, path)
        for file in sorted(path.glob("*.npy"))
    }


def load_npz(path: Path, memory_map: bool) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            read = partial(_map_member, path, archive) if memory_map else archive.__getitem__
            return {name: _defer_error(partial(read, name), name, path) for name in archive}
    except zipfile.BadZipFile as error:
        raise DataError(f"{path} is not a valid .npz file: {error}") from None


def _defer_error(read: Callable[[], Any], name: str, path: Path) -> Any:
    """A pickled object, for example, is an error only if the program reads it."""
    try:
        return read()
    except (ValueError, EOFError) as error:
        return DataError(f"cannot read {name} from {path}: {error}")


def _map_member(path: Path, archive: Any, name: str) -> Any:
    """NumPy maps no member of an archive, though an uncompressed one is a plain .npy file."""
    member = archive.zip.NameToInfo.get(f"{name}.npy")
    if member and member.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            if np.lib.format.read_magic(file) == (1, 0):
                shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(file)
                if shape and all(shape) and not dtype.hasobject:
                    order: Any = "F" if is_column_major else "C"
                    return np.memmap(path, dtype, "r", file.tell(), shape, order)
    return archive[name]
