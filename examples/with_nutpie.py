"""Samples a model with nutpie, which asks the device for one gradient at a time."""

from pathlib import Path

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

import stanopencl

MODELS = Path(__file__).parents[1] / "models"
model = stanopencl.load(MODELS / "eight_schools.stan", MODELS / "eight_schools.json")


def compute_density(point):
    # In a batch, a rejected point gives -inf and raises nothing.
    values, gradients = model.log_density_gradient(point[None])
    return values[0], gradients[0]


def expand_draw(point):
    return {"values": model.param_constrain(point, include_tp=True)}


names = model.param_names(include_tp=True)
compiled = from_pyfunc(
    model.param_unc_num(),
    lambda: compute_density,
    lambda *seeds: expand_draw,
    [np.dtype("float64")],
    [(len(names),)],
    ["values"],
)
trace = nutpie.sample(compiled, chains=2, seed=1, progress_bar=False)

for name, mean in zip(names, trace.posterior["values"].values.mean((0, 1)), strict=True):
    print(f"{name:<10}{mean:8.3f}")
