"""Answers `info`, and runs any other command line here or on CmdStan."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import NoReturn, TextIO, cast

from stanopencl import __version__
from stanopencl.cli.errors import report_errors
from stanopencl.cli.executable.arguments import (
    add_chain_count,
    find_cmdstan_method,
    find_unsupported,
    parse_arguments,
    remove_parallel_arguments,
)
from stanopencl.cli.executable.launcher import Source, read_launcher
from stanopencl.runtime.cmdstan.toolchain import VERSION, build_sampler
from stanopencl.runtime.errors import Unavailable

# With STAN_THREADS, cmdstanpy starts one process for all chains, which then share the device.
_INFO = f"""\
stan_version_major = {VERSION[0]}
stan_version_minor = {VERSION[1]}
stan_version_patch = 0
STAN_THREADS=true
STAN_MPI=false
STAN_OPENCL=true
STAN_NO_RANGE_CHECKS=false
stanopencl_version = {__version__}"""


def main(launcher: str, words: Sequence[str]) -> int:
    # cmdstanpy shows the lines that start with "Er" or "Ex".
    return report_errors(lambda: _run_command(Path(launcher), words), "Exception: ", "Error: ")


def _run_command(launcher: Path, words: Sequence[str]) -> int:
    if list(words) == ["info"]:
        print(_INFO)
        return 0
    source, words = read_launcher(launcher), add_chain_count(words)
    arguments = {} if (unsupported := find_cmdstan_method(words)) else parse_arguments(words)
    if unsupported := unsupported or find_unsupported(arguments):
        _execute_cmdstan(source, words, f"only CmdStan implements {unsupported}")
    # Imported here so that `info` answers quickly.
    from stanopencl.cli.executable.console import RejectionMarker
    from stanopencl.cli.executable.methods import Invocation

    invocation = Invocation(source, arguments)
    try:
        model = invocation.load_model()
    except Unavailable as error:
        if invocation.device is not None:
            raise
        _execute_cmdstan(source, words, str(error))
    with model, redirect_stderr(cast(TextIO, RejectionMarker(sys.stderr))):
        return invocation.run_method(model)


def _execute_cmdstan(source: Source, words: Sequence[str], reason: str) -> NoReturn:
    message = f"stanopencl: {source.file_name} runs on CmdStan, on the CPU, because {reason}"
    print(message, file=sys.stderr, flush=True)
    executable = build_sampler(source.text, source.file_name)
    command = [str(executable), *remove_parallel_arguments(words)]
    os.execve(executable, command, {**os.environ, "STAN_NUM_THREADS": "1"})
