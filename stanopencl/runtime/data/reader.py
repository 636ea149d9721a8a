"""A model's data, from CmdStan's JSON, an `.npz` or a mapping, read one variable at a time."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stanopencl.runtime.data.arrays import NON_FINITE_WORDS, convert_array, format_element
from stanopencl.runtime.data.numpy_files import load_npy_directory, load_npz
from stanopencl.runtime.errors import DataError

Kind = Literal["int", "real", "complex"]
# A variable's type as `stanc --info` gives it: "dimensions", and as "type" either a Kind or, for
# a tuple, a list of these.
Declaration = Mapping[str, Any]

_DTYPES = {"int": np.int64, "real": np.float64, "complex": np.complex128}
_R_DUMP = re.compile(r"""\s*(#.*\n\s*)*["'`]?[\w.]+["'`]?\s*<-""")
_KEY_STRING_OR_WORD = re.compile(r'"(?:[^"\\]|\\.)*"(?:\s*:)?|-[IN]\w+|I\w+')


class Data:
    """Named values, checked for type and shape when they are read. The caller checks bounds."""

    def __init__(
        self,
        source: "Data | Mapping[str, Any] | str | os.PathLike[str] | None" = None,
        memory_map: bool = False,
    ):
        """With `memory_map`, uncompressed NumPy files are mapped instead of read."""
        # Lists parsed here may be replaced by arrays, which take a quarter of the memory.
        self._owns_values = isinstance(source, str | os.PathLike)
        self._values: dict[str, Any]
        if isinstance(source, Data):
            self._values, self._owns_values = source._values, source._owns_values
        elif source is None or (isinstance(source, str) and not source):
            self._values = {}
        elif isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("{"):
            self._values = _parse_json(source.lstrip("\ufeff"), "the data")
        elif isinstance(source, str | os.PathLike):
            self._values = _load_file(Path(source), memory_map)
        elif hasattr(source, "keys"):
            self._values = dict(source)
        else:
            raise DataError(
                "data must be a mapping, JSON text, or the path of a JSON or .npz file, "
                f"not a {type(source).__name__}"
            )

    def get(self, name: str) -> Any:
        """Return the unconverted value of `name`, or None."""
        return self._values.get(name)

    def get_names(self) -> list[str]:
        return list(self._values)

    def read(self, name: str, kind: Kind, shape: Sequence[int], depths: Sequence[int] = ()) -> Any:
        """Return a Python scalar if `shape` is empty, else an array that may alias the source.

        A tuple's leaf is named "x.1.2". Its `shape` lists the dimensions of the enclosing arrays,
        then those of the leaf; `depths` has the number of dimensions before each level of tuple.
        """
        shape = tuple(int(size) for size in shape)
        root, *members = name.split(".")
        if root not in self._values:
            if 0 in shape:
                return np.zeros(shape, _DTYPES[kind])
            raise DataError(
                f"the data has no variable {root}; expected {_describe_type(kind, shape)}"
            )
        value = self._values[root]
        if members:
            levels = list(zip(members, depths or [0] * len(members), strict=True))
            array = _read_leaf(value, root, kind, shape, levels)
        else:
            array = _read_array(value, root, kind, shape)
            if self._owns_values and isinstance(value, list):
                self._values[root] = array
        return array if shape else array.item()

    def read_declared(self, declarations: Mapping[str, Declaration]) -> dict[str, Any]:
        """Return the variables of `declarations` that are present, checked for type only.

        Each is an array, or for tuples, lists and dicts of arrays nested as in CmdStan's JSON.
        """
        return {
            name: _convert_declared(self._values[name], name, declaration)
            for name, declaration in declarations.items()
            if name in self._values
        }

    def write_json(self, path: str | os.PathLike[str]) -> None:
        """Write CmdStan's JSON to `path`, inferring the types.

        A Python tuple is a Stan tuple, and integral values are integers. Non-numeric values are
        omitted, because CmdStan rejects them even if they are unused.
        """
        Path(path).write_text(format_json(self.infer_types(self._values)), encoding="utf-8")

    def infer_types(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the numeric values among `names` as arrays, nested as in `read_declared`."""
        values = {}
        for name in filter(self._values.__contains__, names):
            with suppress(DataError):
                values[str(name)] = _infer_type(self._values[name], str(name))
        return values


def format_json(values: Mapping[str, Any]) -> str:
    """Return CmdStan's JSON for `values`: arrays, and lists and dicts of them."""

    def convert_to_lists(array: np.ndarray) -> Any:
        return (
            np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
        ).tolist()

    return json.dumps(values, default=convert_to_lists, separators=(",", ":"))


def _load_file(path: Path, memory_map: bool) -> dict[str, Any]:
    try:
        if path.suffix.lower() == ".npz":
            return load_npz(path, memory_map)
        if path.is_dir() and (values := load_npy_directory(path, memory_map)):
            return values
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"cannot read the data file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; expected a JSON or .npz file") from None
    return _parse_json(text, str(path))


def _parse_json(text: str, origin: str) -> dict[str, Any]:
    if _R_DUMP.match(text):
        raise DataError(
            f"{origin} is in R's dump format; expected JSON, as cmdstanr::write_stan_json() writes"
        )
    text = _KEY_STRING_OR_WORD.sub(_normalize_non_finite, text)

    def mark_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in pairs:
            if name in values:
                values[name] = DataError(f"{origin} gives {name} twice; expected it once")
            else:
                values[name] = value
        return values

    try:
        values = json.loads(text, object_pairs_hook=mark_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise DataError(f'{origin} must contain one JSON object, such as {{"N": 3}}')
    return values


def _normalize_non_finite(match: re.Match[str]) -> str:
    """Rewrite CmdStan's spellings of NaN and infinity, quoted or bare, for Python's parser."""
    word = match[0].strip('"').lower()
    return json.dumps(float(word)) if word in NON_FINITE_WORDS else match[0]


def _describe_type(kind: Kind, shape: tuple[int, ...]) -> str:
    if shape:
        return f"{kind} values of shape {list(shape)}"
    return {"int": "an int", "real": "a real", "complex": "a complex number"}[kind]


def _read_array(value: Any, name: str, kind: Kind, shape: tuple[int, ...]) -> np.ndarray:
    array = convert_array(value, name, kind, len(shape))
    if array.size == 0 and 0 in shape:
        # JSON has the one spelling [] for every empty shape.
        return array.reshape(shape)
    if array.shape != shape:
        actual = f"has shape {list(array.shape)}" if array.ndim else "is a single number"
        raise DataError(f"{name} {actual}; expected {_describe_type(kind, shape)}")
    return array


def _read_leaf(
    value: Any, name: str, kind: Kind, shape: tuple[int, ...], levels: list[tuple[str, int]]
) -> np.ndarray:
    if not levels:
        return _read_array(value, name, kind, shape)
    (member, depth), *inner = levels
    if depth == 0:
        members = _get_tuple_members(value, name)
        if member in members:
            return _read_leaf(members[member], f"{name}.{member}", kind, shape, inner)
        if 0 in shape:
            return np.zeros(shape, _DTYPES[kind])
        raise DataError(
            f"the tuple {name} has no element {member}; expected {_describe_type(kind, shape)}"
        )
    items = _get_array_items(value, name)
    if len(items) != shape[0] and (items or 0 not in shape[:depth]):
        raise DataError(f"{name} has length {len(items)}; expected length {shape[0]}")
    array: np.ndarray = np.empty(shape, _DTYPES[kind])
    for i, item in enumerate(items):
        array[i] = _read_leaf(
            item, format_element(name, [i]), kind, shape[1:], [(member, depth - 1), *inner]
        )
    return array


def _get_tuple_members(value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(member): item for member, item in value.items()}
    if isinstance(value, tuple):
        return {str(member): item for member, item in enumerate(value, 1)}
    if isinstance(value, DataError):
        raise value
    raise DataError(f'{name} is not a tuple; expected one, as {{"1": ..., "2": ...}}')


def _get_array_items(value: Any, name: str) -> list[Any]:
    if isinstance(value, DataError):
        raise value
    if isinstance(value, Mapping | str) or not np.iterable(value):
        raise DataError(f"{name} is not an array; expected an array of tuples")
    return list(value)


def _convert_declared(value: Any, name: str, declaration: Declaration) -> Any:
    kind, rank = declaration["type"], declaration["dimensions"]
    if isinstance(kind, str):
        return convert_array(value, name, kind, rank)
    if rank:
        element = {"type": kind, "dimensions": rank - 1}
        items = enumerate(_get_array_items(value, name))
        return [_convert_declared(item, format_element(name, [i]), element) for i, item in items]
    members = _get_tuple_members(value, name)
    return {
        str(member): _convert_declared(members[str(member)], f"{name}.{member}", element)
        for member, element in enumerate(kind, 1)
        if str(member) in members
    }


def _infer_type(value: Any, name: str) -> Any:
    if isinstance(value, Mapping | tuple):
        return {
            member: _infer_type(item, name)
            for member, item in _get_tuple_members(value, name).items()
        }
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(first, Mapping | tuple):
        return [_infer_type(item, name) for item in value]
    try:
        array = convert_array(value, name, "real", 0)
    except DataError:
        return convert_array(value, name, "complex", 0)
    with np.errstate(invalid="ignore"):
        if (array.flat[:100] % 1).any():
            return array
        integers = array.astype(np.int32)
    # Comparing bytes keeps the sign of -0.0.
    return integers if integers.astype(np.float64).tobytes() == array.tobytes() else array
