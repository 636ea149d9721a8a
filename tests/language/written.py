"""Reads the explicit test cases, and combines them into programs.

In `cases/AREA.txt` a case starts at `== name` and holds statements of the model block. Lines after
`@functions`, `@transformed data` or `@model` go to that block, and what they declare outside the
model block needs a name that no other case uses. `@alone` runs a case in a separate program.
Every case may use `DATA`, `PARAMETERS` and `score`.

A file in `programs/` is a whole program, except for the data block.
"""

import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.language.outcomes import compute_digest
from tests.summaries import load_references

DIRECTORY = Path(__file__).parent
REFERENCES = DIRECTORY / "references.json"
POINTS = range(3)
PROPTOS = (True, False)

DATA = {
    "N": ("int", 6),
    "K": ("int", 3),
    "none": ("int", 0),
    "half": ("real", 0.5),
    "y": ("vector[N]", [0.3, -1.2, 0.8, 1.9, -0.4, 0.6]),
    "w": ("vector[N]", [0.7, 1.4, 0.2, 2.1, 0.9, 1.1]),
    "X": (
        "matrix[N, K]",
        [
            [0.5, -1.0, 0.2],
            [1.5, 0.3, -0.7],
            [-0.6, 0.9, 1.1],
            [0.1, -0.4, 0.8],
            [-1.3, 0.6, 0.4],
            [0.9, 1.2, -0.2],
        ],
    ),
    "g": ("array[N] int", [2, 3, 2, 1, 2, 3]),
    "perm": ("array[N] int", [3, 1, 6, 2, 4, 5]),
    "counts": ("array[N] int", [1, 4, 2, 3, 7, 2]),
    "flags": ("array[N] int", [1, 0, 0, 1, 1, 0]),
    "sizes": ("array[K] int", [2, 0, 4]),
    "record": ("tuple(int, vector[2])", {"1": 2, "2": [0.4, -0.9]}),
    "records": (
        "array[2] tuple(real, array[2] int)",
        [{"1": 0.6, "2": [3, 1]}, {"1": -1.1, "2": [2, 2]}],
    ),
}
VALUES = {name: value for name, (_, value) in DATA.items()}

PARAMETERS = {
    "a": ("real", 1),
    "b": ("real", 1),
    "trigger": ("real", 1),  # positive at the last point only
    "x": ("vector[N]", 6),
    "u": ("vector[K]", 3),
    "r": ("row_vector[K]", 3),
    "m": ("matrix[K, 4]", 12),
    "vs": ("array[K] vector[2]", 6),
    "grid": ("array[2, K] real", 6),
    "pair": ("tuple(real, vector[2])", 3),
    "pairs": ("array[2] tuple(real, vector[2])", 6),
}
_FIXED_VALUES = {"a": (0.7, -0.6, 1.3), "b": (-0.4, 0.9, 0.2), "trigger": (-1.0, -1.0, 1.0)}
_PARAMETER = re.compile(rf'"[^"]*"|\b({"|".join(PARAMETERS)})\b')

# A score depends on every element, on its index and on the container's shape.
_SCORES = """\
real score(vector v) {
  real s = 0;
  for (i in 1:rows(v)) s += sin(i * v[i] + 1);
  return s;
}
real score(row_vector v) { return 2 * score(v'); }
real score(array[] real v) { return score(to_vector(v)); }
real score(matrix v) {
  real s = 0;
  for (i in 1:rows(v)) for (j in 1:cols(v)) s += sin(i * v[i, j] + j);
  return s;
}
real score(array[] vector v) {
  real s = 0;
  for (i in 1:size(v)) s += i * score(v[i]);
  return s;
}
"""


@dataclass(frozen=True)
class Case:
    name: str
    functions: str
    transformed_data: str
    model: str
    alone: bool

    @property
    def parameters(self):
        used = set(_PARAMETER.findall(self.model))
        return [name for name in PARAMETERS if name in used]

    @property
    def digest(self):
        frame = repr(
            [DATA, [(PARAMETERS[name], make_parameter_values(name, 0)) for name in self.parameters]]
        )
        return compute_digest(frame, _SCORES, self.functions, self.transformed_data, self.model)

    def make_point(self, point):
        return [value for name in self.parameters for value in make_parameter_values(name, point)]


def draw_values(name, point, count):
    source = random.Random(f"{name} {point}")
    return [round(3 * source.random() - 1.5, 3) for _ in range(count)]


def make_parameter_values(name, point):
    return (
        [_FIXED_VALUES[name][point]]
        if name in _FIXED_VALUES
        else draw_values(name, point, PARAMETERS[name][1])
    )


def _parse_case(area, text):
    name, _, body = text.partition("\n")
    sections = ["model", *re.split(r"^@(.*)\n", body, flags=re.MULTILINE)]
    blocks = dict.fromkeys(("functions", "transformed data", "model", "alone"), "")
    for block, lines in zip(sections[::2], sections[1::2], strict=True):
        blocks["model" if block == "alone" else block] += lines
    *texts, _ = (lines.strip() for lines in blocks.values())
    return Case(f"{area}: {name}", *texts, alone="alone" in sections[::2])


@cache
def load_areas():
    return {
        path.stem: [
            _parse_case(path.stem, text)
            for text in re.split(r"^== ", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
        ]
        for path in sorted(DIRECTORY.glob("cases/*.txt"))
    }


def _render_data_block(extra=""):
    lines = "".join(f"{type_} {name};\n" for name, (type_, _) in DATA.items())
    return f"data {{\n{lines}{extra}}}\n"


def _render_program(cases, extra_data, parameters, model):
    def render_block(name, lines):
        return f"{name} {{\n" + "".join(f"{line}\n" for line in lines if line) + "}\n"

    return (
        render_block("functions", [_SCORES, *(case.functions for case in cases)])
        + _render_data_block(extra_data)
        + render_block("transformed data", [case.transformed_data for case in cases])
        + render_block("parameters", parameters)
        + render_block("model", model)
    )


def render_combined_program(cases):
    """Return a program that runs all `cases`, each with separate parameters."""

    def rename_parameters(k, case):
        return _PARAMETER.sub(lambda word: f"{word[1]}_{k}" if word[1] else word[0], case.model)

    numbered = list(enumerate(cases))
    parameters = [f"{PARAMETERS[p][0]} {p}_{k};" for k, case in numbered for p in case.parameters]
    return _render_program(
        cases, "", parameters, [f"{{\n{rename_parameters(k, c)}\n}}" for k, c in numbered]
    )


def render_selectable_program(cases):
    """Return a program with every parameter, in which the data variable `chosen` selects a case."""
    parameters = [f"{type_} {name};" for name, (type_, _) in PARAMETERS.items()]
    model = [f"if (chosen == {k}) {{\n{case.model}\n}}" for k, case in enumerate(cases)]
    return _render_program(cases, "int chosen;\n", parameters, model)


@cache
def load_programs():
    """Return the text of each whole program, by name."""
    return {
        path.stem: path.read_text(encoding="utf-8").replace("// data\n", _render_data_block())
        for path in sorted(DIRECTORY.glob("programs/*.stan"))
    }


def compute_program_digest(text):
    return compute_digest(text, repr(DATA))


def list_program_calls(model):
    """Yield the method, point and options of each call on a whole program."""
    for point in POINTS:
        theta = draw_values("theta", point, model.param_unc_num())
        for propto, jacobian in ((True, True), (False, False)) if point else ((True, False),):
            yield model.log_density_gradient, theta, {"propto": propto, "jacobian": jacobian}
    yield model.log_density, theta, {"propto": False, "jacobian": True}
    yield model.param_constrain, theta, {"include_tp": True}


@cache
def load_stored_references():
    """Map each name to a digest and its outcomes (for a case, per point and `propto` value)."""
    return load_references(REFERENCES)
