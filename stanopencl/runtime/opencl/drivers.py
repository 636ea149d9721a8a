"""Starts the OpenCL loader, with the PoCL of `stanopencl install pocl` among its drivers."""

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stanopencl.runtime.cache.directories import get_data_directory
from stanopencl.runtime.errors import AFTER_FORK
from stanopencl.runtime.opencl import pocl_cache
from stanopencl.runtime.opencl.bindings import cl, override_environment
from stanopencl.runtime.opencl.signals import preserve_signal_handlers

POCL = "Portable Computing Language"

_loaded = False
_forked = False


def _record_fork() -> None:
    global _forked
    _forked = _loaded


os.register_at_fork(after_in_child=_record_fork)


def is_forked() -> bool:
    """Return whether this process inherited loaded drivers by `fork()`, without their threads."""
    return _forked


def check_not_forked() -> None:
    if _forked:
        raise RuntimeError(AFTER_FORK)


def get_pocl_prefix() -> Path:
    """Return the conda prefix of `stanopencl install pocl`."""
    return get_data_directory() / "pocl"


def _get_pocl_library() -> Path:
    return (
        get_pocl_prefix() / "lib" / ("libpocl.dylib" if sys.platform == "darwin" else "libpocl.so")
    )


def get_pocl_load_error() -> str:
    """Return the dynamic linker's error for the installed PoCL, which the OpenCL loader hides."""
    if _get_pocl_library().exists():
        try:
            ctypes.CDLL(str(_get_pocl_library()))
        except OSError as error:
            return str(error)
    return ""


def is_pocl(library: str) -> bool:
    return Path(library).name.startswith("libpocl")


def find_registered_drivers() -> dict[str, Path]:
    """Return the libraries that the loader finds by default, each with its ICD file."""
    override = os.environ.get("OCL_ICD_VENDORS")
    default = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    if override and not Path(override).is_dir():
        if not override.endswith(".icd"):
            return {override: Path(override)}
        files = [default / override]
    else:
        directories = (
            [Path(override)] if override else [default, Path(sys.prefix, "etc/OpenCL/vendors")]
        )
        directories.append(Path(cl.__file__).parent / ".libs")
        files = [file for directory in directories for file in sorted(directory.glob("*.icd"))]
    drivers: dict[str, Path] = {}
    for file in files:
        with contextlib.suppress(OSError):
            drivers.setdefault(os.fsdecode(file.read_bytes().strip()), file)
    return drivers


@contextlib.contextmanager
def configure_drivers() -> Iterator[None]:
    """Set the environment that the loader and PoCL read during the first device discovery."""
    global _loaded
    _loaded = True
    # Otherwise PoCL 7 inserts implicit barriers into loops, and then runs some code of a single
    # work-item twice. It reads this variable at every build, so it must stay set.
    os.environ["POCL_FORCE_PARALLEL_OUTER_LOOP"] = "0"
    with preserve_signal_handlers(), contextlib.ExitStack() as stack:
        if _get_pocl_library().exists():
            # Two PoCLs in one process load each other's plugins and crash, so the installed one
            # replaces any other. The loader accepts only a whole directory of ICD files.
            libraries = [library for library in find_registered_drivers() if not is_pocl(library)]
            vendor_directory = stack.enter_context(tempfile.TemporaryDirectory())
            for i, library in enumerate([*libraries, str(_get_pocl_library())]):
                Path(vendor_directory, f"{i}.icd").write_bytes(os.fsencode(library) + b"\n")
            stack.enter_context(override_environment("OCL_ICD_VENDORS", vendor_directory))
            stack.enter_context(override_environment("PYOPENCL_HOME", vendor_directory))
        if not os.environ.get("POCL_CACHE_DIR"):
            directory = pocl_cache.get_private_directory()
            stack.enter_context(override_environment("POCL_CACHE_DIR", str(directory)))
        yield
