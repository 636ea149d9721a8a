"""Common variations of program and data files are accepted, and invalid input is reported."""

import json

import numpy as np
import pandas as pd
import pytest

import stanopencl
from stanopencl.cli.main import main

PROGRAM = """data {
  int<lower=0> N;
  array[N] int<lower=0, upper=1> y;
  vector[N] x;
  real cap;
  array[0] vector[2] none;
  tuple(int, real) pair;
}
parameters { real a; }
model {
#include "the prior é.stan"
  y ~ bernoulli_logit(a * fmin(x, cap) + pair.1 * pair.2);
}
"""
DATA = {
    "N": 3,
    "y": [1, 0, 1],
    "x": [2, -1, 4],
    "cap": np.inf,
    "none": [],
    "pair": {"1": 2, "2": 0},
}
EXPECTED_GRADIENT = 0.5 * (2 + 1 + 4)


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "my módels").mkdir()
    (directory / "the prior é.stan").write_text("a ~ std_normal(); // α", encoding="utf-8-sig")
    (directory / "a model.stan").write_text(PROGRAM, encoding="utf-8")
    return directory


def compute_gradient(directory, data):
    with stanopencl.load(directory / "a model.stan", data, backend="opencl") as model:
        return model.log_density_gradient([0.0])[1][0]


@pytest.mark.parametrize("infinity", ['"Inf"', '"+inf"', '"Infinity"', "Inf", "Infinity"])
def test_accepts_bom_and_crlf(directory, infinity):
    def write_file(name, text):
        text = text.replace("  ", "\t").strip()
        (directory / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    unused = {"nan": "Inf", "note": "-NaN, Inf: 成", "missing": None, "ragged": [[1], []]}
    write_file("a model.stan", f"// größe 成\n{PROGRAM}")
    text = json.dumps(DATA | unused, indent=2, ensure_ascii=False)
    write_file("the dätä.json", text.replace("Infinity", infinity))
    assert compute_gradient(directory, directory / "the dätä.json") == EXPECTED_GRADIENT


def test_accepts_pandas_columns_booleans_and_narrow_types(directory):
    frame = pd.DataFrame({"y": [True, False, True], "x": [2, -1, 4]}, index=[7, 3, 5])
    for columns in (
        frame,
        frame.convert_dtypes(),
        frame.astype("float16"),
        frame.astype("category"),
    ):
        assert (
            compute_gradient(
                directory, DATA | dict(columns) | {"N": np.uint8(3), "pair": (True, 0)}
            )
            == EXPECTED_GRADIENT
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": ...}, "no variable x; expected real values of shape [3]"),
        ({"x": [[1, 2, 3]]}, "x has shape [1, 3]; expected real values of shape [3]"),
        ({"y": [1, 2, 0]}, "y[2] is 2, but must be at most 1"),
        ({"y": [1, 0.5, 0]}, "y[2] is 0.5; expected an int"),
        ({"N": 2**31}, "N is 2147483648; expected an int of 32 bits"),
        ({"x": [1, None, 0]}, "x[2] is null; expected a number"),
        ({"pair": {"1": 2}}, "pair has no element 2"),
        ("N <- 3\n", "R's dump format; expected JSON"),
    ],
)
def test_invalid_data_is_reported_and_nothing_is_written(directory, change, message, capsys):
    if isinstance(change, dict):
        change = json.dumps({k: v for k, v in (DATA | change).items() if v is not ...})
    (path := directory / "data.json").write_text(change)
    arguments = [directory / "a model.stan", "--data", path, "--output-dir", directory / "draws"]
    assert main(["sample", *map(str, arguments)]) == 1
    assert message in capsys.readouterr().err and not (directory / "draws").exists()


def test_removed_syntax_error_suggests_replacement(directory, capsys):
    (path := directory / "old.stan").write_text("data { int N; real<lower=0> y[N]; }")
    assert main(["compile", str(path)]) == 1
    assert "array[N] real<lower=0> y" in capsys.readouterr().err
