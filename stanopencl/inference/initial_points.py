"""Finds initial points with Stan's algorithm."""

import re
import sys
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import stanio

from stanopencl.inference.output.writer import get_variable_name
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError, FatalError, Rejection
from stanopencl.runtime.model import Model

_MAX_ATTEMPTS = 100
_DEFAULT_RADIUS = 2.0


def find_initial_points(
    model: Model, inits: Sequence[float | Data], generators: Sequence[np.random.Generator]
) -> np.ndarray:
    """Return a point for each chain at which the density and its gradient are finite."""
    check_initial_values(model, inits)
    dimension = model.param_unc_num()
    initial_values = [
        read_initial_values(model, init) if isinstance(init, Data) else None for init in inits
    ]

    def draw_candidate(chain: int) -> np.ndarray:
        init, constrained = inits[chain], initial_values[chain]
        point = generators[chain].uniform(-1, 1, dimension) * (
            _DEFAULT_RADIUS if isinstance(init, Data) else init
        )
        if constrained is None:
            return point
        try:
            if (missing := np.isnan(constrained)).any():
                return model.param_unconstrain(
                    np.where(missing, model.param_constrain(point), constrained)
                )
            return model.param_unconstrain(constrained)
        except Rejection as error:
            if not np.isnan(constrained).any():
                raise DataError(f"the initial values are not valid: {error}") from None
            reasons[chain] = str(error)
            return np.full(dimension, np.nan)

    points, reasons = np.full((len(inits), dimension), np.nan), dict[int, str]()
    pending = np.arange(len(inits))
    for _ in range(_MAX_ATTEMPTS):
        reasons.clear()
        points[pending] = np.reshape(
            [draw_candidate(chain) for chain in pending.tolist()], (len(pending), dimension)
        )
        values, gradients = model.log_density_gradient(points[pending])
        finite = np.isfinite(np.column_stack([values, gradients, points[pending]])).all(axis=1)
        if not len(pending := pending[~finite]):
            return points
    reason = reasons.get(pending[0]) or _explain_failure(model, points[pending[0]])
    raise FatalError(
        f"no initial point was found in {_MAX_ATTEMPTS} attempts. At the last, {reason}"
    )


def check_initial_values(model: Model, inits: Sequence[float | Data]) -> None:
    """Warn on stderr of each unused value. Raise `DataError` for a value on its bound."""
    value_sets = [init for init in inits if isinstance(init, Data)]
    for warning in dict.fromkeys(
        text for init in value_sets for text in _describe_unused(model, init)
    ):
        print(f"stanopencl: {warning}", file=sys.stderr)
    for init in value_sets:
        _check_bounds(model, init)


def _describe_unused(model: Model, init: Data) -> Iterator[str]:
    parameters = set(map(get_variable_name, model.param_names()))
    keys = [key for key in init.get_names() if key not in parameters]
    if not keys:
        return
    # An earlier draw has other variables beside the parameters, and these are expected.
    is_draw = len(keys) < len(init.get_names())
    outputs = set(map(get_variable_name, model.param_names(include_tp=True, include_gq=True)))
    for key in keys:
        variable = get_variable_name(str(key).partition("[")[0])
        if variable.endswith("__") or _is_empty(init.get(key)):
            continue
        if variable in parameters:
            reason = f"give the whole of {variable} under the key {variable!r}"
        elif variable in outputs:
            if is_draw:
                continue
            reason = f"{variable} is not declared in the parameters block"
        else:
            matches = get_close_matches(variable, parameters, 1)
            reason = "no parameter has that name" + "".join(f"; did you mean {m}?" for m in matches)
        yield f"the initial value {key!r} is unused: {reason}"


def _is_empty(value: Any) -> bool:
    """Return whether `value` has size 0. Such a variable has no column in `param_names`."""
    if isinstance(value, list):
        return all(map(_is_empty, value))
    return isinstance(value, np.ndarray) and not value.size


def _check_bounds(model: Model, init: Data) -> None:
    constrained = read_initial_values(model, init)
    try:
        if (missing := np.isnan(constrained)).any():
            # A bound may depend on a missing parameter, so a round value could hit it by chance.
            random_point = np.random.default_rng(0).uniform(-1, 1, model.param_unc_num())
            constrained = np.where(missing, model.param_constrain(random_point), constrained)
        point = model.param_unconstrain(constrained)
    except Rejection:
        return  # `find_initial_points` reports it if it occurs at every random point.
    unconstrained_names, names = model.param_unc_names(), model.param_names()
    for index in np.flatnonzero(~np.isfinite(point)):
        variable = get_variable_name(unconstrained_names[index])
        if init.get(variable) is None:
            continue
        columns, unconstrained_columns = (
            [name for name in all_names if get_variable_name(name) == variable]
            for all_names in (names, unconstrained_names)
        )
        subject = variable
        if columns == unconstrained_columns and ":" not in (column := unconstrained_names[index]):
            indices = ",".join(column.split(".")[1:])
            subject += f"{indices and f'[{indices}]'}, {constrained[names.index(column)]:g},"
        raise DataError(
            f"the initial value of {subject} lies on its bound, where the unconstrained value is "
            "not finite; expected a value strictly inside its constraint"
        )


def _explain_failure(model: Model, point: np.ndarray) -> str:
    try:
        value = model.log_density_gradient(point)[0]
    except Rejection as error:
        return str(error)
    return "the gradient is not finite" if np.isfinite(value) else f"the log density is {value}"


def read_initial_values(model: Model, init: Data) -> np.ndarray:
    """Return the constrained values, with NaN where `init` has none."""
    names = model.param_names()
    constrained = np.full(len(names), np.nan)
    for name, variable in stanio.parse_header(",".join(names)).items() if names else ():
        if (value := init.get(name)) is None:
            continue
        columns = slice(variable.start_idx, variable.end_idx)
        if variable.type == stanio.reshape.VariableType.SCALAR:
            constrained[columns] = np.ravel(init.read(name, "real", variable.dimensions), "F")
        else:
            constrained[columns] = [_read_element(value, column) for column in names[columns]]
        if np.isnan(constrained[columns]).any():
            raise DataError(f"the initial value of {name} is NaN")
    return constrained


def _read_element(value: Any, column: str) -> float:
    """Return the number in a tuple or complex `value` that `column`, like "x.2:1.real", names."""
    try:
        for separator, key in re.findall(r"([.:])(\w+)", column):
            if not key.isdigit():
                value = getattr(value, key) if np.ndim(value) == 0 else value[int(key == "imag")]
            else:
                value = value[key if separator == ":" and isinstance(value, dict) else int(key) - 1]
        return float(value)
    except (LookupError, TypeError, ValueError):
        raise DataError(f"the initial values have no number for {column}") from None
