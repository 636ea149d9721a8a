"""Installs PoCL and CmdStan from conda-forge into the user's data directory, without root."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rattler
from filelock import FileLock

from stanopencl.runtime.cache.directories import get_data_directory, is_writable
from stanopencl.runtime.cmdstan import toolchain
from stanopencl.runtime.errors import BuildError, DeviceError, Unavailable
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.devices import choose_device, list_devices
from stanopencl.runtime.opencl.drivers import (
    POCL,
    find_registered_drivers,
    get_pocl_prefix,
    is_pocl,
)
from stanopencl.runtime.opencl.kernel import Access, Kernel
from stanopencl.runtime.opencl.matrix import DeviceMatrix

_TEST_SOURCE = "kernel void probe(global double* x) { x[0] = exp(x[0]); }"


def install_pocl() -> Path:
    """Install PoCL unless one can already run a kernel on the CPU. Return its directory.

    A process that has already listed its devices does not see the new driver.
    """
    prefix = get_pocl_prefix()
    with _lock_prefix(prefix):
        if _check_pocl() is None:
            others = (
                file.parent for name, file in find_registered_drivers().items() if is_pocl(name)
            )
            directory = prefix if prefix.exists() else next(others, prefix)
            _print_status(f"PoCL already works, from {directory}; nothing to install")
            return directory
        # PoCL links each kernel, and finds this linker beside itself on a system that has none.
        linker = [f"ld_impl_{rattler.Subdir.current()}"] if sys.platform == "linux" else []
        _create_prefix(prefix, ["pocl-cpu 7.*", *linker])
        if (error_message := _check_pocl()) is not None:
            shutil.rmtree(prefix)
            raise Unavailable(
                "conda-forge's PoCL does not work on this machine, and was removed; "
                f"install your system's package, such as Debian's pocl-opencl-icd\n{error_message}"
            )
    _print_status(f"installed PoCL in {prefix}")
    return prefix


def install_cmdstan() -> Path:
    """Install CmdStan unless there is one with a working compiler. Return its directory."""
    prefix = toolchain.get_cmdstan_prefix()
    with _lock_prefix(prefix):
        try:
            directory = toolchain.find_cmdstan()
            toolchain.check_tools(directory)
        except (Unavailable, BuildError):
            if os.environ.get("CMDSTAN"):
                raise  # $CMDSTAN would take precedence over a new installation
        else:
            _print_status(f"CmdStan is already in {directory}; nothing to install")
            return directory
        _create_prefix(prefix, ["cmdstan {}.{}.*".format(*toolchain.VERSION)])
        directory = toolchain.find_cmdstan()
    _print_status(f"installed CmdStan in {directory}")
    return directory


def _print_status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _lock_prefix(prefix: Path) -> FileLock:
    if not is_writable(get_data_directory()):
        raise Unavailable(
            f"cannot write in {get_data_directory()}; set XDG_DATA_HOME to another directory"
        )
    return FileLock(prefix.with_suffix(".lock"))


def _create_prefix(prefix: Path, specs: Sequence[str]) -> None:
    """Install `specs` in a staging directory, then rename it, so that `prefix` is never partial."""
    _print_status(f"installing {specs[0]} from conda-forge")
    staging = prefix.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        try:
            # In a notebook, this thread already runs an event loop.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(asyncio.run, _install_packages(specs, staging, prefix)).result()
        except Exception as error:  # rattler's exceptions have no common base class
            raise Unavailable(f"could not install {specs[0]} from conda-forge: {error}") from error
        if prefix.exists():
            prefix.rename(staging / "replaced")
        (staging / "prefix").rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


async def _install_packages(specs: Sequence[str], staging: Path, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=staging / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    _print_status(
        f"downloading {len(records)} packages, {sum(r.size or 0 for r in records) / 1e6:.0f} MB"
    )
    await rattler.install(
        records,
        staging / "prefix",
        cache_dir=staging / "packages",
        alternative_target_prefix=prefix,
        show_progress=sys.stderr.isatty(),
    )
    # GCC splits the prefix at its spaces when it reads it back from this file.
    for specs_file in staging.glob("prefix/lib/gcc/*/*/specs"):
        path = os.fsencode(prefix)
        specs_file.write_bytes(specs_file.read_bytes().replace(path, path.replace(b" ", b"\\ ")))


def _check_pocl() -> str | None:
    """Return the reason why PoCL cannot run a kernel, or None if it can.

    The test runs in a subprocess, because drivers load only once and a broken one may crash.
    """
    command = [sys.executable, "-c", f"import {__name__} as install; install._run_test_kernel()"]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    return process.stderr.strip() if process.returncode else None


def _run_test_kernel() -> None:
    try:
        devices = [d for d in list_devices() if d.platform == POCL and d.kind == "cpu"]
        context = Context(choose_device(devices), out_of_order=False)
        x = DeviceMatrix.from_host(context, [1.0])
        Kernel(context, _TEST_SOURCE, "probe", [Access.IN_OUT])(1, None, x)
        if not np.allclose(x.to_host(), np.e):
            sys.exit("a kernel gave the wrong result")
    except (Unavailable, BuildError, DeviceError) as error:
        sys.exit(str(error))
