"""The layout of a model's variables in its vectors of constrained and unconstrained values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Variable:
    """An output variable. A tuple has `members`, and only its array dimensions as its shape."""

    name: str
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    members: tuple["Variable", ...] = ()

    def count_elements(self, free: bool) -> int:
        element_size = (
            sum(member.count_elements(free) for member in self.members) if self.members else 1
        )
        return element_size * math.prod(self.free_shape if free else self.shape)

    def get_column_names(self, free: bool, prefix: str = "") -> list[str]:
        """Return the names in Stan's order, in which the first index varies fastest."""
        suffixes = [""]
        for length in self.free_shape if free else self.shape:
            suffixes = [f"{suffix}.{i}" for i in range(1, length + 1) for suffix in suffixes]
        names = [prefix + self.name + suffix for suffix in suffixes]
        if not self.members:
            return names
        return [
            name for w in names for m in self.members for name in m.get_column_names(free, f"{w}:")
        ]

    def get_offsets(self, start: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
        """Yield each leaf's name, with the offsets of its elements among the constrained values."""
        element_size = (
            sum(member.count_elements(free=False) for member in self.members) if self.members else 1
        )
        indices = np.arange(math.prod(self.shape)).reshape(self.shape, order="F")
        offsets = np.add.outer(start, element_size * indices)
        if not self.members:
            yield prefix + self.name, offsets
        for member in self.members:
            yield from member.get_offsets(offsets, f"{prefix}{self.name}.")
            offsets = offsets + member.count_elements(free=False)

    def get_min_size(self) -> int:
        inner = (member.get_min_size() for member in self.members)
        return min((0, *self.shape, *self.free_shape, *inner))
