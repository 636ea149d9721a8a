"""Imports pyopencl, and wraps the calls that would warn or depend on its disk caches.

Other modules import `cl` from here, because pyopencl reads PYOPENCL_NO_CACHE at its first import.
"""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from stanopencl.runtime.cache.directories import get_temporary_cache

__all__ = ["build_program", "cl", "create_kernel", "declare_arguments", "override_environment"]


@contextlib.contextmanager
def override_environment(name: str, value: str) -> Iterator[None]:
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous is None:
            del os.environ[name]
        else:
            os.environ[name] = previous


# pyopencl keeps a database of generated Python wrappers that we never call, and cannot create a
# kernel when that database is corrupt or read-only.
_wrapper_cache_enabled = "pyopencl" in sys.modules
with override_environment("PYOPENCL_NO_CACHE", "1"):
    import pyopencl as cl

_warnings_lock = threading.RLock()  # `catch_warnings` changes process-wide state


@contextlib.contextmanager
def _suppress_warnings() -> Iterator[None]:
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=cl.CompilerWarning)
        warnings.filterwarnings("ignore", "Pre-build attribute access")
        warnings.filterwarnings("ignore", "Kernel .* arguments")  # an estimate of their size
        yield


def build_program(program: cl.Program, options: str) -> None:
    """Build `program` without pyopencl's binary cache. It keeps its log, also after a failure."""
    with _suppress_warnings():
        # A query creates the driver's program object, which `build` then compiles in place.
        program.get_info(cl.program_info.NUM_DEVICES)
        program.build(options)


def create_kernel(program: cl.Program, name: str) -> cl.Kernel:
    global _wrapper_cache_enabled
    with _suppress_warnings(), contextlib.ExitStack() as stack:
        if _wrapper_cache_enabled:
            # The application imported pyopencl first. Its first kernel opens the database.
            stack.enter_context(override_environment("XDG_CACHE_HOME", str(get_temporary_cache())))
        kernel = cl.Kernel(program, name)
        _wrapper_cache_enabled = False
    return kernel


def declare_arguments(kernel: cl.Kernel, scalar_types: Sequence[Any]) -> None:
    """Prepare `kernel.set_args`. `scalar_types` has None for each buffer."""
    with _suppress_warnings():
        kernel.set_scalar_arg_dtypes(scalar_types)
