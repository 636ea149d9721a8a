"""Compiles, caches and constructs a model in one call."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from stanopencl.analysis.hints import get_repetition_key
from stanopencl.cost_model import MIN_MERGED_ROW_COUNT
from stanopencl.frontend import tree
from stanopencl.frontend.flags import Flags, find_flag_names, get_flag_interval, list_scalar_ints
from stanopencl.frontend.parser import parse_file, parse_text
from stanopencl.runtime.cache.directories import get_cache_entry
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.data.repeated_rows import estimate_distinct_rows
from stanopencl.runtime.model import Model
from stanopencl.runtime.modules import execute_module, get_version

PathLike = str | os.PathLike[str]


def load(
    stan_file: PathLike, data: Any = None, *, include_paths: Sequence[PathLike] = (), **options: Any
) -> Model:
    """Compile a Stan file, cache the module, and return its `StanModel` for `data`.

    `options` are those of `StanModel`: `seed`, `backend`, `device` and `user_header`.
    """
    data = Data(data)
    return load_program(parse_file(stan_file, include_paths), os.fspath(stan_file), data, **options)


def load_text(text: str, data: Any = None, **options: Any) -> Model:
    """Like `load`, for a program given as a string."""
    return load_program(parse_text(text), "model.stan", data, **options)


def load_program(parsed: tree.Program, file: str, data: Any, **options: Any) -> Model:
    """Like `load`, for a parsed program. `file` is its name in messages."""
    data, parsed = Data(data), replace(parsed, allows_undefined=bool(options.get("user_header")))
    return load_module(parsed, file, data).StanModel(data, **options)


def read_size_hints(parsed: tree.Program, data: Data) -> dict[str, int]:
    """Return the scalar ints of `data`, rounded up so that similar sizes share a module.

    If the rows of the arrays of some length repeat, a further hint counts the distinct ones.
    """
    exact = _read_scalar_ints(parsed, data)
    for name, size in list(exact.items()):
        arrays = [data.get(d.name) for d in parsed.data]
        if size >= MIN_MERGED_ROW_COUNT and (count := estimate_distinct_rows(arrays, size)):
            exact[get_repetition_key(name)] = count
    return {k: n if n <= 0 else 1 << (n - 1).bit_length() for k, n in exact.items()}


def read_flags(parsed: tree.Program, data: Data) -> Flags:
    """Return an interval for each scalar int of `data` that may select a branch."""
    names = find_flag_names(parsed)
    exact = _read_scalar_ints(parsed, data)
    return {name: get_flag_interval(value) for name, value in exact.items() if name in names}


def _read_scalar_ints(parsed: tree.Program, data: Data) -> dict[str, int]:
    return {name: data.read(name, "int", ()) for name in list_scalar_ints(parsed)}


def load_module(parsed: tree.Program, file: str, data: Data) -> ModuleType:
    """Return the module for the flags and the approximate sizes of `data`, and cache it."""
    hints, flags = read_size_hints(parsed, data), read_flags(parsed, data)

    def write_module(directory: Path) -> None:
        from stanopencl.compiler import compile_program  # slow to import, and seldom needed

        module = compile_program(parsed, file, hints, flags=flags).module
        (directory / "model.py").write_text(module, encoding="utf-8")

    # Messages contain file names and line numbers, which the preprocessed text does not determine.
    locations = [(Path(line.file).name, line.number) for line in parsed.lines]
    key = [
        get_version(),
        Path(file).name,
        parsed.text,
        repr(locations),
        repr((hints, flags, parsed.allows_undefined)),
    ]
    path = get_cache_entry("modules", key, write_module) / "model.py"
    return execute_module(path.read_text(encoding="utf-8"), str(path))
