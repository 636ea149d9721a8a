"""Passes the values of random transformed data to CmdStan, as data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.host.variables import restore_value

# The number of array dimensions, and the layouts of the members if the element is a tuple.
Layout = tuple[int, tuple["Layout", ...]]


@dataclass(frozen=True)
class FixedData:
    text: str  # the program, with the variables of transformed data declared in the data block
    sizes_name: str  # an int array that has the shapes of all their leaves
    layouts: Mapping[str, Layout]

    def extend_data(self, data: Data, values: dict[str, Any]) -> Data:
        """Return the data for `text`. `values` is the result of the module's `prepare`."""
        variables = {name: restore_value(values, name) for name in self.layouts}
        sizes = np.fromiter(_get_sizes(tuple(variables.values())), int)
        return Data(
            {name: data.get(name) for name in data.get_names()}
            | {
                name: _convert_to_nested_lists(variables[name], layout)
                for name, layout in self.layouts.items()
            }
            | {self.sizes_name: sizes}
        )


def _get_sizes(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for member in value:
            yield from _get_sizes(member)
    else:
        yield from np.shape(value)


def _get_element(value: Any, index: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_get_element(member, index) for member in value)
    return value[index]


def _convert_to_nested_lists(value: Any, layout: Layout) -> Any:
    """Convert a tuple of arrays, the host's representation of an array of tuples, to lists."""
    dimension_count, members = layout
    if not members:
        return value
    if not dimension_count:
        return tuple(map(_convert_to_nested_lists, value, members))
    element_layout, length = (dimension_count - 1, members), next(_get_sizes(value))
    return [
        _convert_to_nested_lists(_get_element(value, index), element_layout)
        for index in range(length)
    ]
