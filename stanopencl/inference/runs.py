"""The seed, output files and configuration that all inference methods share."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from stanopencl.inference.output.csv_output import CsvOutput
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.inference.output.writer import create_csv_files, create_store_directory
from stanopencl.inference.output.zarr_output import ZarrOutput
from stanopencl.inference.settings import check_integer, generate_seed
from stanopencl.loader import PathLike
from stanopencl.runtime.cache.directories import create_temporary_directory, remove_at_exit
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import UsageError
from stanopencl.runtime.model import Model

_OUTPUT_TYPES: dict[str, type[RunOutput]] = {"csv": CsvOutput, "zarr": ZarrOutput}
_IGNORED_OPTIONS = ("refresh", "show_console")
_UNSUPPORTED_FLAGS = {
    "save_diagnostics": "momenta, gradients and Hessians are not saved",
    "save_latent_dynamics": "momenta and gradients are not saved",
    "save_profile": "use `stanopencl check --profile` to time a model",
}

# Takes the name of a run and its chain ids.
OutputFactory = Callable[[str, Sequence[int]], AbstractContextManager[RunOutput]]


@dataclass
class OutputOptions:
    """Validated options. `output_format` defaults to Zarr only for temporary, exact output."""

    output_dir: PathLike | None = None
    output_format: str | None = None
    sig_figs: int | None = None
    time_fmt: str | None = None  # of the time in a file name

    def __post_init__(self) -> None:
        if self.sig_figs is not None:
            self.sig_figs = check_integer("sig_figs", self.sig_figs, 1, 18)
        if self.time_fmt is not None and (
            not isinstance(self.time_fmt, str) or os.sep in datetime.now().strftime(self.time_fmt)
        ):
            raise UsageError(f"time_fmt is {self.time_fmt!r}; expected a format for a file name")
        if self.output_format is None:
            self.output_format = "csv" if self.output_dir or self.sig_figs else "zarr"
        if self.output_format not in tuple(_OUTPUT_TYPES):
            raise UsageError(f'output_format is {self.output_format!r}; expected "csv" or "zarr"')
        if self.output_format == "zarr" and self.sig_figs:
            raise UsageError('sig_figs applies only to output_format="csv"; Zarr is exact')


class ModelInputs:
    """The arguments of `load` for a run, independent of the working directory."""

    def __init__(self, stan_file: PathLike, data: Any, options: Mapping[str, Any]) -> None:
        is_file = isinstance(data, os.PathLike | str) and os.path.exists(data)
        self.stan_file = Path(stan_file).absolute()
        # `Data` copies a mapping but not its arrays.
        self.data = Path(data).absolute() if is_file else Data(data)
        include_paths = [Path(path).absolute() for path in options.get("include_paths", ())]
        self.options: dict[str, Any] = {**options, "include_paths": include_paths}
        if options.get("user_header"):
            self.options["user_header"] = Path(options["user_header"]).absolute()


@contextmanager
def create_output(
    options: OutputOptions, name: str, chain_ids: Sequence[int]
) -> Iterator[RunOutput]:
    """Yield a new output, and close it also after an error. Call its `write_header` first."""
    is_temporary = not options.output_dir
    directory = Path(options.output_dir or create_temporary_directory())
    if options.output_format == "zarr":
        paths = [create_store_directory(directory, name, options.time_fmt)]
    else:
        paths = create_csv_files(directory, name, chain_ids, options.time_fmt)
    output = _OUTPUT_TYPES[str(options.output_format)](paths, options.sig_figs, is_temporary)
    with _report_paths(paths, is_temporary), closing(output):
        yield output


@contextmanager
def reopen_output(output_dir: PathLike, state: Mapping[str, Any]) -> Iterator[RunOutput]:
    """Yield the output in `output_dir` as it was when its `save_state` returned `state`."""
    output = _OUTPUT_TYPES[state["format"]].restore_state(Path(output_dir), state)
    with _report_paths([Path(output_dir, p.name) for p in output.paths], False), closing(output):
        yield output


@contextmanager
def _report_paths(paths: Sequence[Path], is_temporary: bool) -> Iterator[None]:
    """Print where the output is. Remove a temporary directory at exit, unless the run fails."""
    pattern = f"{str(paths[0]).rpartition('_')[0]}_*.csv" if len(paths) > 1 else paths[0]
    try:
        yield
    except BaseException:
        print(f"stanopencl: the draws so far are in {pattern}", file=sys.stderr)
        raise
    if is_temporary:
        remove_at_exit(paths[0].parent)
    else:
        print(f"stanopencl: wrote {pattern}", file=sys.stderr)


def describe_backend(model: Model) -> dict[str, str]:
    """Return the configuration entries that record where `model` runs."""
    return {"backend": model.backend, "device": model.device or "CPU"}


def resolve_seed(seed: int | None) -> int:
    return generate_seed() if seed is None else check_integer("seed", seed, 0, 2**32 - 1)


def pop_fields(options: dict[str, Any], settings_type: Any) -> dict[str, Any]:
    """Remove the fields of a dataclass from `options`, and return those that are not None."""
    values = {field.name: options.pop(field.name, None) for field in fields(settings_type)}
    return {name: value for name, value in values.items() if value is not None}


def discard_cmdstanpy_options(options: dict[str, Any], *names: str) -> None:
    """Remove `names`, and the options of every cmdstanpy method that change no result here."""
    for name in (*_IGNORED_OPTIONS, *names):
        options.pop(name, None)
    for name, reason in _UNSUPPORTED_FLAGS.items():
        if options.pop(name, False):
            raise UsageError(f"{name}=True is not supported: {reason}")


def check_options(function_name: str, options: Iterable[str]) -> None:
    """Raise `UsageError` if `options` has a key that is not forwarded to `load`."""
    if unknown := sorted(set(options) - {"backend", "device", "include_paths", "user_header"}):
        raise UsageError(f"{function_name} has no option {', '.join(unknown)}")
