"""Store Stan's values at three points of each posterior in a checkout of stan-dev/posteriordb.

    python scripts/posteriordb_references.py CHECKOUT OUTPUT [POSTERIOR ...]

OUTPUT/POSTERIOR.npz holds, for D unconstrained parameters:

    points       (3, D)
    values       (2, 2, 3), indexed by propto, jacobian and point
    gradients    (2, 2, 3, D), likewise
    constrained  (3, len(names)), from param_constrain(include_tp=True)
    names        param_names(include_tp=True), of which the first `param_num` are parameters
    unc_names    param_unc_names()
    stan_errors  (3,), the errors of Stan's own values, gradients and constrained values

Those errors are 0 except in two cases. For an ODE model the entries are computed at tolerances of
1e-13, and the errors are Stan's at the program's tolerances. Stan's derivative of eigenvectors
divides by the differences of eigenvalues, which may be rounding errors, so for a model with
eigenvectors the gradients are finite differences of Stan's density. Such eigenvectors are
arbitrary, so `is_arbitrary` marks the constrained values that rounding the point changes in Stan.

Posteriors that are stored already are skipped.
"""

import argparse
import contextlib
import json
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.cli.check import compute_relative_error
from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.model import Model

POINT_COUNT = 3
MAX_ATTEMPTS = 200
WITHOUT_DATA = {"mnist-nn_rbm1bJ100"}
_ODE_CALL = re.compile(r"\bintegrate_ode_\w+\(")
_ODE_ARGUMENT_COUNT = 7  # before the tolerances
RESULT_KEYS = ("values", "gradients", "constrained")
_DIFFERENCE_STEP = 0.01
_DIFFERENCE_WEIGHTS = (4 / 5, -1 / 5, 4 / 105, -1 / 280)  # a central difference of order 8


def list_posteriors(checkout: Path) -> list[str]:
    directory = Path(checkout, "posterior_database", "posteriors")
    names = sorted({path.stem for path in directory.glob("*.json")} - WITHOUT_DATA)
    return [name for name in names if get_model_path(checkout, name).exists()]  # some are PyMC's


def get_model_path(checkout: Path, posterior: str) -> Path:
    name = _read_entry(checkout, posterior)["model_name"]
    return Path(checkout, "posterior_database", "models", "stan", f"{name}.stan")


def load_data(checkout: Path, posterior: str) -> Data:
    name = f"{_read_entry(checkout, posterior)['data_name']}.json"
    with zipfile.ZipFile(Path(checkout, "posterior_database", "data", "data", f"{name}.zip")) as z:
        return Data(z.read(name).decode())


def _read_entry(checkout: Path, posterior: str) -> dict[str, Any]:
    path = Path(checkout, "posterior_database", "posteriors", f"{posterior}.json")
    return json.loads(path.read_bytes())


def draw_finite_points(model: CmdStanModel, seed: int) -> np.ndarray:
    """Draw uniform points with finite results, alternately shrinking and growing the range."""
    rng = np.random.default_rng(seed)
    points = []
    for attempt in range(MAX_ATTEMPTS):
        point = (
            rng.uniform(-1, 1, model.param_unc_num()) * (1.02 if attempt % 2 else 0.98) ** attempt
        )
        with contextlib.suppress(Rejection):
            value, gradient = model.log_density_gradient(point, propto=False)
            model.param_constrain(point, include_tp=True)
            if np.isfinite(value) and np.isfinite(gradient).all():
                points.append(point)
        if len(points) == POINT_COUNT:
            return np.array(points)
    raise RuntimeError(f"the density is finite at only {len(points)} of {MAX_ATTEMPTS} points")


def tighten_tolerances(text: str) -> str:
    """Return the program `text` with tight tolerances in each call of an `integrate_ode` solver."""
    for call in reversed(list(_ODE_CALL.finditer(text))):
        depth, separators = 0, []
        for index in range(call.end(), len(text)):
            depth += (text[index] in "([{") - (text[index] in ")]}")
            if depth < 0 or (depth == 0 and text[index] == ","):
                separators.append(index)
            if depth < 0:
                break
        end = separators[_ODE_ARGUMENT_COUNT - 1]
        text = f"{text[:end]}, 1e-13, 1e-13, 1e8{text[separators[-1] :]}"
    return text


def evaluate_points(model: CmdStanModel | Model, points: np.ndarray) -> dict[str, Any]:
    values, gradients = np.empty((2, 2, POINT_COUNT)), np.empty((2, 2, *points.shape))
    for index in np.ndindex(values.shape):
        propto, jacobian, point = index
        values[index], gradients[index] = model.log_density_gradient(
            points[point], propto=bool(propto), jacobian=bool(jacobian)
        )
    constrained = np.array([model.param_constrain(x, include_tp=True).copy() for x in points])
    return {"values": values, "gradients": gradients, "constrained": constrained}


def differentiate_numerically(model: CmdStanModel, points: np.ndarray) -> np.ndarray:
    """Return finite differences of the density, in the shape of the entry `gradients`."""
    gradients = np.zeros((2, 2, *points.shape))  # propto changes only a constant
    for jacobian, point, axis in np.ndindex(gradients.shape[1:]):
        step = _DIFFERENCE_STEP * np.eye(points.shape[1])[axis]
        for multiple, weight in enumerate(_DIFFERENCE_WEIGHTS, 1):
            after, before = (
                model.log_density(points[point] + sign * multiple * step, False, bool(jacobian))
                for sign in (1, -1)
            )
            gradients[:, jacobian, point, axis] += weight * (after - before) / _DIFFERENCE_STEP
    return gradients


def find_arbitrary_values(model: CmdStanModel, points: np.ndarray) -> np.ndarray:
    """Return whether each constrained value moves by over 1e-10 as a point is rounded."""
    roundings = 1 + np.finfo(float).eps * np.arange(-8, 9)
    values = [[model.param_constrain(r * x, include_tp=True) for x in points] for r in roundings]
    return np.ptp(values, axis=0) > 1e-10


def compute_references(checkout: Path, posterior: str, optimize: bool = False) -> dict[str, Any]:
    path = get_model_path(checkout, posterior)
    text, data = path.read_text(encoding="utf-8"), load_data(checkout, posterior)
    has_eigenvectors = "eigenvectors_sym" in text
    with CmdStanModel(text, data, optimize=optimize or has_eigenvectors, name=path.name) as model:
        points = draw_finite_points(model, zlib.crc32(posterior.encode()))
        results = evaluate_points(model, points)
        references = results | {
            "points": points,
            "names": model.param_names(include_tp=True),
            "param_num": model.param_num(),
            "unc_names": model.param_unc_names(),
        }
        if has_eigenvectors:
            references["gradients"] = differentiate_numerically(model, points)
            references["is_arbitrary"] = find_arbitrary_values(model, points)
    if (tight_text := tighten_tolerances(text)) != text:
        with CmdStanModel(tight_text, data, optimize=optimize, name=path.name) as model:
            references |= evaluate_points(model, points)
    return references | {"stan_errors": compute_result_errors(results, references)}


def compute_result_errors(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> np.ndarray:
    """Return for each of `RESULT_KEYS` the maximum relative error of a value or of a vector."""

    def list_rows(results: Mapping[str, Any], key: str) -> np.ndarray:
        return np.reshape(results[key], (-1, 1 if key == "values" else np.shape(results[key])[-1]))

    return np.array(
        [
            max(map(compute_relative_error, list_rows(actual, key), list_rows(expected, key)))
            for key in RESULT_KEYS
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("posteriors", nargs="*", help="all of them by default")
    arguments = parser.parse_args()
    known = list_posteriors(arguments.checkout)
    if not known:
        parser.error(f"{arguments.checkout} is not a checkout of posteriordb")
    if unknown := sorted(set(arguments.posteriors) - set(known)):
        parser.error(f"no such posterior: {', '.join(unknown)}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    failures = 0
    for posterior in arguments.posteriors or known:
        path = arguments.output / f"{posterior}.npz"
        if path.exists():
            continue
        try:
            arrays = compute_references(arguments.checkout, posterior)
        except RuntimeError as error:
            print(f"{posterior}: {error}", file=sys.stderr)
            failures += 1
            continue
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            np.savez_compressed(file, **arrays)
        partial.replace(path)
        print(posterior, flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
