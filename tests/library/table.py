"""The library's test table: its cases, the Stan programs that run them, and their references.

An area is a file `cases_AREA.py` with a list `CASES`. `scripts/library_references.py AREA` writes
its references, and `test_table.py` compares the device and the host with them.
"""

import importlib
import json
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from stanopencl.runtime.errors import FatalError, Rejection

DIRECTORY = Path(__file__).parent
AREAS = sorted(path.stem.removeprefix("cases_") for path in DIRECTORY.glob("cases_*.py"))

_ARGUMENT = re.compile(r"\s*(data )?((?:array\[.*?\] )?\w+(?:\[.*?\])?) (\w+)\s*(?:,|$)")
_LOOP = "{ real total = 0; for (i in 1:%s) total += %s; return total; }"
_FUNCTIONS = "\n".join(
    [
        *(
            f"real mix({kind} x) " + _LOOP % ("size(x)", "(0.75 + 0.5 * i) * x[i]")
            for kind in ("vector", "row_vector", "array[] real", "array[] int")
        ),
        "real mix(matrix x) " + _LOOP % ("rows(x)", "(0.3 + i * i) * mix(x[i])"),
        "real mix(array[] vector x) " + _LOOP % ("size(x)", "(0.3 + i * i) * mix(x[i])"),
    ]
)


@dataclass(frozen=True)
class Argument:
    position: int
    type: str
    name: str
    is_data: bool

    @property
    def shape(self):
        return tuple(map(int, re.findall(r"\d+", self.type)))

    @property
    def slot(self):
        """The variable that holds it, which arguments of one type and position share."""
        kind = "_".join(re.findall(r"\w+", self.type))
        return f"{'d' if self.is_data else 'p'}{self.position}_{kind}"

    def flatten_value(self, value):
        """Flatten `value` in the order of Stan's unconstrained parameters."""
        array = np.reshape(np.array(value, dtype=float), self.shape)
        return (array.swapaxes(-1, -2) if "matrix" in self.type else array).ravel()


@dataclass(frozen=True, eq=False)
class Case:
    """A real expression, the arguments that it reads, and values for them.

        Case("normal_lupdf(y | mu, s)", "data vector[2] y, real mu, real s", [([1, 2], 0.5, 3)])

    Sizes are literals. An argument is a parameter unless it is `data` or holds ints. `mix(x)` makes
    a real of a container, with a different weight for each element. An expression with `_lupdf` or
    `_lupmf` is tried with and without `propto`.

    At `points`, `exact` (the same function over mpmath, of scalars) overrides Stan. At `edges` it
    only refines Stan, which may also reject. A partial that Stan leaves infinite or NaN is not
    compared. Nor is any gradient where the value is not finite.
    """

    expression: str
    arguments: str
    points: Sequence[Sequence]
    edges: Sequence[Sequence] = ()
    exact: Callable | None = None
    tolerance: float = 1e-10  # relative to the value, or to the largest partial
    floor: float = 1e-300  # the absolute error that is allowed as well
    labels: bool = False  # whether a rejection must name the argument as Stan does

    def __str__(self):
        return f"{self.expression} for {self.arguments}"

    @cached_property
    def declared(self):
        matches = enumerate(_ARGUMENT.findall(self.arguments))
        return [
            Argument(k, kind, name, bool(data) or kind.endswith("int"))
            for k, (data, kind, name) in matches
        ]

    @property
    def rows(self):
        return [*self.points, *self.edges]

    @property
    def proptos(self):
        return (False, True) if "_lup" in self.expression else (False,)

    @property
    def digest(self):
        return zlib.crc32(json.dumps(self.rows, default=np.ndarray.tolist).encode())

    def get_parameters(self, row):
        pairs = zip(self.declared, row, strict=True)
        return [
            (argument, argument.flatten_value(value))
            for argument, value in pairs
            if not argument.is_data
        ]


class Program:
    """Many cases in one Stan program, since builds are slow. The parameter `pick` chooses a row.

    With `on_host`, `pick` and every argument are data, and `value` is transformed data.
    """

    def __init__(self, cases, on_host=False):
        self.cases, self.on_host = cases, on_host
        self.first_rows, self.count = {}, 0
        for case in cases:
            self.first_rows[case] = self.count
            self.count += len(case.rows)
        self.slots = {argument.slot: argument for case in cases for argument in case.declared}
        self.data_slots = {slot: a for slot, a in self.slots.items() if a.is_data or on_host}
        self.offsets, self.size = {}, 1
        for slot, argument in self.slots.items():
            if slot not in self.data_slots:
                self.offsets[slot] = self.size
                self.size += int(np.prod(argument.shape))

    @property
    def text(self):
        data = [
            re.sub(
                r"^(array\[(.*?)\] )?", self._add_row_dimension, f"{argument.type} {slot};", count=1
            )
            for slot, argument in self.data_slots.items()
        ]
        branches = [self._render_branch(case) for case in self.cases]
        if self.on_host:
            blocks = {"data": ["int r;", *data], "transformed data": ["real value;", *branches]}
        else:
            # Stan cannot convert a parameter to an int, so this finds the row bit by bit.
            bits = [2**bit for bit in reversed(range(self.count.bit_length()))]
            search = [f"r += {bit} * (pick >= r + {bit});" for bit in bits]
            parameters = [f"{self.slots[slot].type} {slot};" for slot in self.offsets]
            blocks = {
                "data": data,
                "parameters": ["real pick;", *parameters],
                "model": ["int r = 0;", *search, *branches],
            }
        blocks = {"functions": [_FUNCTIONS], **blocks}
        return "".join("\n".join([f"{name} {{", *lines, "}\n"]) for name, lines in blocks.items())

    def _add_row_dimension(self, array):
        return f"array[{self.count}, {array[2]}] " if array[2] else f"array[{self.count}] "

    def _render_branch(self, case):
        names = {a.name: a.slot + "[r]" * (a.slot in self.data_slots) for a in case.declared}
        value = re.sub(r"\b\w+\b(?!\()", lambda word: names.get(word[0], word[0]), case.expression)
        statement = (
            f"value = {value.replace('_lup', '_lp')}" if self.on_host else f"target += {value}"
        )
        first = self.first_rows[case]
        return f"if (r > {first} && r <= {first + len(case.rows)}) {statement};"

    @cached_property
    def data(self):
        data = {
            slot: np.zeros((self.count, *a.shape), int if a.type.endswith("int") else float)
            for slot, a in self.data_slots.items()
        }
        for case in self.cases:
            for r, row in enumerate(case.rows, self.first_rows[case]):
                for argument, value in zip(case.declared, row, strict=True):
                    if argument.slot in data:
                        data[argument.slot][r] = np.reshape(value, argument.shape)
        return data

    def evaluate_row(self, model, case, row_index, propto):
        """Return the value followed by its partials, or the error as text."""
        point, indices = np.zeros(self.size), []
        point[0] = self.first_rows[case] + row_index + 1
        for argument, values in case.get_parameters(case.rows[row_index]):
            start = self.offsets[argument.slot]
            point[start : start + len(values)] = values
            indices += range(start, start + len(values))
        try:
            value, gradient = model.log_density_gradient(point, propto=propto)
        except (Rejection, FatalError) as error:
            return describe_error(error)
        return [float(value), *gradient[indices].tolist()]


def describe_error(error):
    return f"{'Rejection' if isinstance(error, Rejection) else 'FatalError'}: {error}"


def load_cases(area):
    return importlib.import_module(f"tests.library.cases_{area}").CASES


def build_programs(area, max_case_count, on_host=False):
    """Split the cases of `area` evenly into programs of at most `max_case_count` cases."""
    cases = load_cases(area)
    count = -(-len(cases) // max_case_count)
    ends = [len(cases) * k // count for k in range(count + 1)]
    return [Program(cases[a:b], on_host) for a, b in zip(ends, ends[1:], strict=False)]


def get_references_path(area):
    """Return the file that maps a case to its digest and, per `propto`, its rows' outcomes.

    An outcome that mpmath supplied is {"exact": outcome}, and is null under `propto`.
    """
    return DIRECTORY / "references" / f"{area}.json"


def compute_error(case, row, actual, expected):
    """Return the relative error of a value and its gradient, beyond the case's floor."""
    if not np.isfinite(expected[0]):
        return 0.0 if np.array_equal(actual[0], expected[0], equal_nan=True) else np.inf
    with np.errstate(all="ignore"):
        differences = np.nan_to_num(
            np.abs(np.subtract(actual, expected)), nan=np.inf, posinf=np.inf
        )
        differences = np.where(np.isfinite(expected), np.maximum(differences - case.floor, 0), 0)
        sizes = np.abs(np.nan_to_num(expected, nan=0, posinf=0, neginf=0))
        errors = [differences[0] and differences[0] / sizes[0]]
        if differences[1:].any():
            # Partials are also compared by the log of each argument, or one near 0 hides the rest.
            scale = np.abs(np.concatenate([values for _, values in case.get_parameters(row)]))
            scale = np.where(np.isfinite(scale) & (scale > 0), scale, 1)
            errors += [np.max(differences[1:] * s) / np.max(sizes[1:] * s) for s in (1, scale)]
        return float(np.max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf)))
