"""Tabulation of a data-only expression over the loop variables that it depends on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stanopencl.runtime.host.errors import EVALUATION_ERRORS
from stanopencl.runtime.host.variables import export_value


def build_table(
    values: dict[str, Any], key: str, function: Callable[..., Any], *bounds: tuple[int, int]
) -> None:
    """Evaluate `function` at each index within `bounds`, and store the table in `values`.

    Store the entries padded to one shape, their sizes, and a mask of those that were computed. The
    model may never reach an entry that throws, so the first error is raised only at the end.
    """
    is_computed = np.zeros([max(last - first + 1, 0) for first, last in bounds], int)
    entries: dict[tuple[int, ...], dict[str, Any]] = {}
    errors: list[Exception] = []
    for index in np.ndindex(is_computed.shape):
        try:
            value = function(*(first + i for i, (first, _) in zip(index, bounds, strict=True)))
            export_value(leaves := dict[str, Any](), key, value)
            entries[index], is_computed[index] = leaves, 1
        except EVALUATION_ERRORS as error:
            errors = errors or [error]
    values[f"{key}_computed"] = is_computed
    for name, first in next(iter(entries.values()), {}).items():
        sizes = np.zeros((*is_computed.shape, np.ndim(first)), int)
        for index, leaves in entries.items():
            sizes[index] = np.shape(leaves[name])
        padded_shape = sizes.max(axis=tuple(range(is_computed.ndim)))
        table = np.zeros((*is_computed.shape, *padded_shape), np.asarray(first).dtype)
        for index, leaves in entries.items():
            region: Any = (*index, *map(slice, sizes[index]))
            table[region] = leaves[name]
        values[name], values[f"{name}_sizes"] = table, sizes
    if errors:
        raise errors[0]
