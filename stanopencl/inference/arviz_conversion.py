"""Converts draws to ArviZ's groups."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from stanopencl.inference.draws import Draws
from stanopencl.inference.output.zarr_layout import ARVIZ_NAMES
from stanopencl.inference.runs import ModelInputs
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import Unavailable, UsageError

# One name, several, or a mapping from the name in the group to the name in the program.
VariableNames = str | Sequence[str] | Mapping[str, str]


def get_arviz_major_version() -> int:
    try:
        return int(metadata.version("arviz").partition(".")[0])
    except metadata.PackageNotFoundError:
        raise Unavailable("ArviZ is not installed; run `pip install arviz`") from None


def convert_draws(
    draws: Draws,
    inputs: ModelInputs | None,
    log_likelihood: VariableNames | None,
    posterior_predictive: VariableNames | None,
    observed_data: str | Sequence[str] | Mapping[str, Any] | None,
    coords: Mapping[str, Any] | None,
    dims: Mapping[str, Sequence[str]] | None,
) -> Any:
    if log_likelihood is None:
        log_likelihood = ["log_lik"] if "log_lik" in draws.variable_spans else []
    names = {
        "sample_stats": {n: old for old, n in ARVIZ_NAMES.items() if old in draws.variable_spans},
        "log_likelihood": _map_names(log_likelihood),
        "posterior_predictive": _map_names(posterior_predictive or []),
    }
    assigned = [source for group in names.values() for source in group.values()]
    list(map(draws.get_span, assigned))  # raises `UsageError` for an unknown name
    names = {"posterior": {n: n for n in draws.variable_spans if n not in assigned}, **names}
    observed = _read_observed_data(observed_data, inputs)
    dims = dict(dims or {})
    for group in names.values():  # A renamed variable takes the dimensions of either name.
        dims |= {new: dims[old] for new, old in group.items() if old in dims and new not in dims}
    if unknown := sorted(set(dims).difference(observed, assigned, *names.values())):
        raise UsageError(f"dims names {', '.join(unknown)}, which is in no group")
    values = draws.read_variables(list(draws.variable_spans))
    if "divergent__" in values:
        values["divergent__"] = values["divergent__"] != 0
    groups = {
        group: {new: values[old] for new, old in members.items()}
        for group, members in names.items()
        if members or group == "sample_stats"
    }
    return _create_container(
        groups | ({"observed_data": observed} if observed else {}), coords, dims
    )


def _map_names(names: VariableNames) -> dict[str, str]:
    if isinstance(names, Mapping):
        return dict(names)
    return {name: name for name in ([names] if isinstance(names, str) else names)}


def _read_observed_data(observed_data: Any, inputs: ModelInputs | None) -> dict[str, np.ndarray]:
    if observed_data is None or hasattr(observed_data, "keys"):
        return {name: np.asarray(value) for name, value in dict(observed_data or {}).items()}
    if inputs is None:
        raise UsageError(
            "this fit does not have its data, so observed_data must be a dict of arrays"
        )
    data, names = Data(inputs.data), _map_names(observed_data)
    if unknown := sorted(names.keys() - data.get_names()):
        raise UsageError(f"observed_data names {', '.join(unknown)}, which is not in the data")
    return {name: np.asarray(data.get(name)) for name in names}


def _create_container(groups: dict[str, Any], coords: Any, dims: Any) -> Any:
    """Return a `DataTree`, or `InferenceData` for ArviZ 0.x, whose functions reject a tree."""
    try:
        from arviz_base import from_dict
    except ImportError:
        raise Unavailable("arviz-base is not installed; run `pip install arviz-base`") from None

    tree = from_dict(groups, coords=coords, dims=dims)
    try:
        if get_arviz_major_version():
            return tree
    except Unavailable:
        return tree
    import arviz

    container: Any = arviz.from_datatree(tree)
    container.children = tree.children  # so that `arviz.from_datatree` accepts the result too
    return container
