"""Unconstrains draws whose decimal rounding has moved them slightly outside their constraints."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from stanopencl.frontend import tree
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.runtime.errors import DataError, Rejection
from stanopencl.runtime.model import Model

_MIN_PROBABILITY = 1e-300  # the simplex transform takes logarithms
_MIN_EIGENVALUE = 1e-12  # of a correlation matrix


def _normalize_sum(values: np.ndarray, axis: int = -1) -> np.ndarray:
    values = np.where(values == 0, _MIN_PROBABILITY, values)
    return values / values.sum(axis, keepdims=True)


def _normalize_length(values: np.ndarray) -> np.ndarray:
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def _center_vector(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return values - values.mean(axis, keepdims=True)


def _center_matrix(values: np.ndarray) -> np.ndarray:
    return _center_vector(_center_vector(values), -2)


def _separate_ties(values: np.ndarray) -> np.ndarray:
    result = values.copy()
    for k in range(1, values.shape[-1]):
        is_tied = values[..., k] == values[..., k - 1]
        result[is_tied, k] = np.nextafter(result[is_tied, k - 1], np.inf)
    return result


def _normalize_cholesky_rows(values: np.ndarray) -> np.ndarray:
    """Normalize the rows, with a minimum diagonal that survives the inverse transform."""
    minimum = np.where(np.eye(values.shape[-1]), 1e-7, -np.inf)
    return _normalize_length(np.maximum(np.tril(values), minimum))


def _make_positive_definite(values: np.ndarray) -> np.ndarray:
    """Symmetrize, and shrink the correlations by the least amount that is needed."""
    values = (values + values.mT) / 2
    scale = np.sqrt(np.diagonal(values, axis1=-2, axis2=-1))
    correlation = values / (scale[..., None] * scale[..., None, :])
    correlation[~np.isfinite(correlation)] = 0
    shift = np.maximum(_MIN_EIGENVALUE - np.linalg.eigvalsh(correlation)[..., :1, None], 0)
    return np.where(np.eye(values.shape[-1]), values, values / (1 + shift))


def _normalize_correlations(values: np.ndarray) -> np.ndarray:
    return _make_positive_definite(np.where(np.eye(values.shape[-1]), 1, values))


# For each constrained type that rounding can violate: its rank, and the projection onto it.
_PROJECTIONS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "simplex": (1, _normalize_sum),
    "unit_vector": (1, _normalize_length),
    "sum_to_zero_vector": (1, _center_vector),
    "ordered": (1, _separate_ties),
    "positive_ordered": (1, _separate_ties),
    "sum_to_zero_matrix": (2, _center_matrix),
    "row_stochastic_matrix": (2, _normalize_sum),
    "column_stochastic_matrix": (2, partial(_normalize_sum, axis=-2)),
    "cholesky_factor_corr": (2, _normalize_cholesky_rows),
    "corr_matrix": (2, _normalize_correlations),
    "cov_matrix": (2, _make_positive_definite),
}


def unconstrain_draws(
    model: Model, parameters: Sequence[tree.Declaration], draws: np.ndarray, digit_count: int
) -> np.ndarray:
    """Unconstrain `draws`, by draw and parameter, which have `digit_count` significant digits.

    Raise `DataError` if rounding does not explain the violation of a constraint.
    """
    if not draws.size:
        return np.empty((len(draws), model.param_unc_num()))
    tolerance = 10.0 ** (1 - digit_count)  # twice the largest relative rounding error
    names, draws, bounded = model.param_names(), draws.copy(), []
    for declared, indices in _group_columns(parameters, names):
        if declared.lower or declared.upper:
            bounded.append(indices)
        elif declared.name in _PROJECTIONS:
            _project_columns(draws, declared.name, indices, names, tolerance)
    points = model.param_unconstrain(draws)
    failed = np.flatnonzero(np.isnan(points).any(axis=1))
    if len(failed) and bounded:
        for candidates in _perturb_bounded(model, draws[failed], bounded, tolerance):
            if not (is_pending := np.isnan(points[failed]).any(axis=1)).any():
                break
            points[failed[is_pending]] = model.param_unconstrain(candidates[is_pending])
    for index in np.flatnonzero(np.isnan(points).any(axis=1)):
        try:
            model.param_unconstrain(draws[index])
        except Rejection as error:
            raise _make_error(int(index), str(error)) from None
    return points


def _make_error(draw_index: int, cause: str) -> DataError:
    return DataError(f"draw {draw_index + 1} of the earlier run does not fit this model: {cause}")


def _group_columns(
    parameters: Sequence[tree.Declaration], names: Sequence[str]
) -> list[tuple[tree.SizedType, list[int]]]:
    """Return the type and the column indices of each parameter or tuple member."""
    types = {parameter.name: parameter.declared for parameter in parameters}
    groups: dict[int, tuple[tree.SizedType, list[int]]] = {}
    for index, name in enumerate(names):
        declared = types[get_variable_name(name)]
        for member in name.split(":")[1:]:
            declared = declared.members[int(member.partition(".")[0]) - 1]
        groups.setdefault(id(declared), (declared, []))[1].append(index)
    return list(groups.values())


def _project_columns(
    draws: np.ndarray, type_name: str, indices: list[int], names: Sequence[str], tolerance: float
) -> None:
    """Project in place each vector or matrix in the columns at `indices`."""
    rank, project = _PROJECTIONS[type_name]
    elements: dict[str, list[int]] = {}
    for index in indices:
        elements.setdefault(names[index].rsplit(".", rank)[0], []).append(index)
    by_shape: dict[tuple[int, ...], list[str]] = {}
    for name, columns in elements.items():
        shape = tuple(map(int, names[columns[-1]].split(".")[-rank:]))
        by_shape.setdefault(shape, []).append(name)
    for shape, element_names in by_shape.items():
        layout = np.stack([np.reshape(elements[n], shape, order="F") for n in element_names])
        values, axes = draws[:, layout], tuple(range(-rank, 0))
        with np.errstate(all="ignore"):
            projected = project(values)
            # The error of a matrix's eigenvalue or double centering grows with its size.
            limit = tolerance * np.abs(values).max(axes) * (max(shape) if rank == 2 else 1)
            distance = np.abs(projected - values).max(axes)
        for draw_index, element_index in np.argwhere(~(distance <= limit))[:1]:
            raise _make_error(
                draw_index,
                f"{element_names[element_index]} is not a valid {type_name}, even allowing for "
                "rounding",
            )
        draws[:, layout] = projected


def _perturb_bounded(
    model: Model, draws: np.ndarray, groups: Sequence[list[int]], tolerance: float
) -> Iterator[np.ndarray]:
    """Yield copies of `draws` whose bounded columns differ by no more than rounding.

    A model does not expose its bounds, which may depend on other parameters. A step toward an
    interior point enters any convex support; a step in a single variable covers the other cases.
    """
    limit = np.zeros_like(draws)
    for indices in groups:
        limit[:, indices] = tolerance * np.abs(draws[:, indices])
    (interior,) = model.param_constrain(np.full((1, model.param_unc_num()), 0.1))
    direction = np.nan_to_num(interior - draws)
    for step in (0.01 * limit, limit):  # two more digits first, as recent CmdStan versions write
        for fraction in np.logspace(-12, 0, 13):
            yield draws + np.clip(fraction * direction, -step, step)
        for indices, sign in product(groups, (1, -1)):
            candidates = draws.copy()
            candidates[:, indices] += sign * step[:, indices]
            yield candidates
