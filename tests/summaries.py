"""Summarizes a density and gradient in five numbers, so that references of any size are small."""

import json

import numpy as np

from stanopencl.compiler import compile_program
from stanopencl.runtime.modules import execute_module


def compile_module(parsed, hints=None):
    """Compile `parsed` as `stanopencl compile` does, without access to the data."""
    return execute_module(compile_program(parsed, "model.stan", hints or {}).module)


def make_points(model):
    # RandomState's stream is the same in every version of NumPy.
    return np.random.RandomState(0).uniform(-1, 1, (2, model.param_unc_num()))


def summarize_gradient(value, gradient):
    """Return the density, and the gradient's largest magnitude and three random projections."""
    weights = np.random.RandomState(1).normal(size=(3, len(gradient)))
    return [float(value), float(np.abs(gradient).max(initial=0)), *(weights @ gradient).tolist()]


def compute_error(actual, expected):
    scales = np.maximum(np.abs([expected[0], *[expected[1]] * 4]), 1)
    return np.nan_to_num(np.max(np.abs(np.subtract(actual, expected)) / scales), nan=np.inf)


def store_references(path, entries):
    """Write `entries` as JSON, one entry per line."""
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_references(path):
    return json.loads(path.read_bytes()) if path.exists() else {}
