"""The files of a store, and the mapping from Stan's columns to ArviZ's groups and arrays."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stanopencl.inference.output.writer import get_variable_name
from stanopencl.inference.output.zarr_array import DrawArray
from stanopencl.runtime.errors import DataError

FORMAT_VERSION = 1
LAYOUT_FILE, RECORD_FILE = "stanopencl_layout.json", "stanopencl_run.json"
ARVIZ_NAMES = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}
_CHUNK_BYTES, _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 2**25, 16, 1024
_INDEX = re.compile(r"\.(\d+)")


@dataclass(frozen=True)
class StoredVariable:
    """A variable, a tuple member, or a real or imaginary part, with its indices in a row."""

    array: DrawArray
    columns: np.ndarray

    def get_array(self, is_warmup: bool) -> DrawArray:
        return replace(self.array, group=f"warmup_{self.array.group}") if is_warmup else self.array


def get_metric_path(store: Path, chain: int) -> Path:
    return store / f"stanopencl_metric_{chain}.json"


def find_variable_spans(columns: Sequence[str]) -> dict[str, range]:
    """Return the indices of each variable's columns, which are consecutive."""
    spans, start = {}, 0
    while start < len(columns):
        name = get_variable_name(columns[start])
        stop = bisect_left(columns, True, start, key=lambda c: get_variable_name(c) != name)  # noqa: B023
        spans[name], start = range(start, stop), stop
    return spans


def convert_to_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Return a slice if `indices` are consecutive, so that indexing makes no copy."""
    is_range = len(indices) and (np.diff(indices) == 1).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_range else indices


def plan_variables(
    columns: Sequence[str], chain_count: int, expected_rows: int
) -> list[StoredVariable]:
    """Return the arrays for `columns`. `expected_rows` of a chain only limits the chunk size."""
    variables = []
    for name, indices in _group_columns(columns):
        shape: list[int] = []
        axis_order: list[int] = []
        # The first index varies fastest, and a tuple member's indices faster than the tuple's.
        for segment in columns[indices[-1]].split(":"):
            lengths = list(map(int, _INDEX.findall(segment)))
            axis_order += reversed(range(len(shape), len(shape) + len(lengths)))
            shape += lengths
        assert math.prod(shape) == len(indices), name
        group = "log_likelihood" if name == "log_lik" else "posterior"
        max_rows = max(_CHUNK_BYTES // (8 * len(indices)), 1)
        chunk_rows = min(max_rows, max(expected_rows, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
        array = DrawArray(
            "sample_stats" if name.endswith("__") else group,
            ARVIZ_NAMES.get(name, name.replace(":", ".")),
            "bool" if name == "divergent__" else "float64",
            shape,
            axis_order,
            min(max_rows // chunk_rows, chain_count),
            chunk_rows,
        )
        variables.append(StoredVariable(array, np.asarray(indices)))
    coordinates = {"chain", "draw", *(n for v in variables for n in v.array.dimension_names)}
    return [  # No Stan name ends in `__`.
        replace(v, array=replace(v.array, name=f"{v.array.name}__"))
        if v.array.name in coordinates
        else v
        for v in variables
    ]


def _group_columns(columns: Sequence[str]) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield the name without indices, and the column indices, of each rectangular real array."""
    for name, span in find_variable_spans(columns).items():
        if _INDEX.sub("", columns[span[-1]]) == name:
            yield name, span
        else:
            members: dict[str, list[int]] = {}
            for index in span:
                members.setdefault(_INDEX.sub("", columns[index]), []).append(index)
            yield from members.items()


def format_layout(columns: Sequence[str], variables: Sequence[StoredVariable]) -> bytes:
    layout = {"format_version": FORMAT_VERSION, "columns": list(columns), "variables": variables}
    return orjson.dumps(layout, option=orjson.OPT_SERIALIZE_NUMPY)


def read_layout(store: Path) -> tuple[list[str], list[StoredVariable]]:
    """Return the columns and the variables of `store`."""
    layout = read_json(store / LAYOUT_FILE)
    if (version := layout.get("format_version")) != FORMAT_VERSION:
        raise DataError(
            f"{store} has format version {version}; this version of stanopencl reads version "
            f"{FORMAT_VERSION}"
        )
    return layout["columns"], [
        StoredVariable(DrawArray(**entry["array"]), np.array(entry["columns"]))
        for entry in layout["variables"]
    ]


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(path.read_bytes())
    except FileNotFoundError:
        raise DataError(
            f"{path.parent} is not a Zarr store that stanopencl wrote: it has no {path.name}"
        ) from None
    except orjson.JSONDecodeError as error:
        raise DataError(f"{path} is damaged: {error}") from None
