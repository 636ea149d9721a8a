"""Finds a model's mode with SciPy, and its standard errors from a batch of gradients."""

from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import stanopencl

MODELS = Path(__file__).parents[1] / "models"
model = stanopencl.load(MODELS / "eight_schools.stan", MODELS / "eight_schools.json")


def compute_loss(point):
    value, gradient = model.log_density_gradient(point)
    return -value, -gradient


mode = minimize(compute_loss, np.zeros(model.param_unc_num()), jac=True, method="BFGS").x

steps = 1e-5 * np.eye(len(mode))
_, above = model.log_density_gradient(mode + steps)
_, below = model.log_density_gradient(mode - steps)
errors = np.sqrt(np.linalg.inv((below - above) / 2e-5).diagonal())

for name, value, error in zip(model.param_unc_names(), mode, errors, strict=True):
    print(f"{name:<5}{value:8.3f} +- {error:.3f}")
