"""Compares a model's value and gradient on its device with Stan's, at random points."""

from functools import partial
from typing import Any

import numpy as np

from stanopencl.cli.profiling import measure_microseconds
from stanopencl.frontend import tree
from stanopencl.frontend.walk import walk_tree
from stanopencl.library.special import APPROXIMATE_IN_STAN, SOLVER_DIFFERENCES
from stanopencl.runtime.errors import FatalError, Rejection
from stanopencl.runtime.model import Model

TOLERANCE = 1e-9
_ATTEMPTS_PER_POINT = 20  # Stan may reject most points
_PERTURBATION_COUNT = 8
_PERTURBATION_SIZE = 4 * np.finfo(float).eps
_SENSITIVITY_FACTOR = 10
_MAX_ALLOWED_ERROR = 1e-2  # Beyond it, agreement with Stan is no evidence of a match.


def compute_relative_error(actual: Any, expected: Any) -> float:
    """Return the maximum error relative to the largest finite magnitude in `expected`.

    The error is infinite if the shapes or the non-finite elements differ.
    """
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    finite = np.isfinite(expected)
    if actual.shape != expected.shape or not np.isfinite(actual[finite]).all():
        return np.inf
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(
        difference and difference / max(np.abs(expected[finite]).max(), np.finfo(float).tiny)
    )


def find_approximate_functions(program: tree.Program) -> dict[str, float]:
    """Map each function in `program` whose derivative Stan approximates to its error bound."""
    names = set()
    for node in walk_tree(program):
        if isinstance(node, tree.Call) and node.definition is None:
            names.add(node.name)
        elif isinstance(node, tree.Tilde) and node.truncation:
            family = node.density.name[: -len("lpdf")]
            names.add(family + ("lcdf" if node.truncation.upper else "lccdf"))
    errors = {name: _get_solver_difference(name) or APPROXIMATE_IN_STAN.get(name) for name in names}
    return {name: error for name, error in sorted(errors.items()) if error}


def _get_solver_difference(name: str) -> float:
    """Return the difference to allow in the value as well, or 0 if `name` is not a solver."""
    return next((e for prefix, e in SOLVER_DIFFERENCES.items() if name.startswith(prefix)), 0.0)


def _try_gradient(model: Model, point: np.ndarray) -> Any:
    try:
        return model.log_density_gradient(point)
    except (Rejection, FatalError) as error:
        return error


def measure_sensitivity(stan: Model, point: np.ndarray, expected: Any) -> np.ndarray:
    """Return how far Stan's value and gradient move from `expected` as `point` is rounded.

    It is the median of the relative changes, so that one jump at a discontinuity does not count.
    """
    offsets = np.random.default_rng(0).uniform(-1, 1, (_PERTURBATION_COUNT, len(point)))
    points = point + _PERTURBATION_SIZE * offsets * np.maximum(np.abs(point), 1)
    results = zip(*stan.log_density_gradient(points), strict=True)  # type: ignore[arg-type]
    changes = np.array([list(map(compute_relative_error, result, expected)) for result in results])
    finite = np.isfinite(changes).all(axis=1)
    return np.median(changes[finite], axis=0) if finite.any() else np.zeros(2)


def _format_errors(errors: np.ndarray) -> str:
    return f"{errors[0]:.1e} in the value, {errors[1]:.1e} in the gradient"


def compare_models(
    model: Model, stan: Model, approximate: dict[str, float], point_count: int, seed: int
) -> bool:
    """Print the comparison, and return whether `model` agrees with `stan`."""
    value_tolerance = max((TOLERANCE, *map(_get_solver_difference, approximate)))
    tolerances = np.array([value_tolerance, max((TOLERANCE, *approximate.values()))])
    rng = np.random.default_rng(seed)
    compared: list[np.ndarray] = []
    agree, ill_conditioned, skipped_count = True, False, 0
    for attempt in range(_ATTEMPTS_PER_POINT * point_count):
        point = rng.uniform(-2, 2, model.param_unc_num()) * 0.9 ** (attempt - len(compared))
        actual, expected = _try_gradient(model, point), _try_gradient(stan, point)
        if isinstance(actual, Exception) != isinstance(expected, Exception):
            backend, error = (
                ("Stan", expected) if isinstance(expected, Exception) else ("stanopencl", actual)
            )
            print(f"only {backend} fails at a point: {error}")
            agree = False
            break
        # Where Stan's own result has overflowed, there is nothing to compare with.
        if isinstance(expected, Exception) or not np.isfinite(np.append(*expected)).all():
            continue
        errors = np.array(list(map(compute_relative_error, actual, expected)))
        allowed, note = tolerances, ""
        if (errors > tolerances).any():
            sensitivity = measure_sensitivity(stan, point, expected)
            allowed = np.maximum(tolerances, _SENSITIVITY_FACTOR * sensitivity)
            note = f"; rounding the point moves Stan's by {_format_errors(sensitivity)}"
            if (errors <= allowed).all():
                if (errors > np.maximum(tolerances, _MAX_ALLOWED_ERROR)).any():
                    skipped_count += 1
                    continue
                ill_conditioned = True
        compared.append(point)
        print(f"point {len(compared)}: relative error {_format_errors(errors)}{note}")
        agree &= bool((errors <= allowed).all())
        if len(compared) == point_count:
            break
    if skipped_count:
        print(f"{skipped_count} points were too ill-conditioned to compare")
    if not compared:
        if agree and not skipped_count:
            print(
                f"nothing was compared: Stan has no finite result at any point tried ({expected})"
            )
        return False
    for name, error in approximate.items():
        subject = "result" if _get_solver_difference(name) else "derivative"
        print(f"Stan's own {subject} of {name} is approximate: {error:.0e} is allowed")
    if ill_conditioned:
        print(
            "the density is ill-conditioned: an error is allowed up to "
            f"{_SENSITIVITY_FACTOR} times the change that rounding makes in Stan's own result"
        )
    for label, timed_model in ((model.device or "stanopencl on CmdStan", model), ("Stan", stan)):
        microseconds = measure_microseconds(partial(timed_model.log_density_gradient, compared[0]))
        print(f"{microseconds:12,.0f} us for a gradient: {label}")
    print("match" if agree else "MISMATCH")
    return agree
