"""Generated quantities in NumPy, one draw at a time, for a block that cannot run on OpenCL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stanopencl.runtime.variables import Variable


class HostQuantities:
    def __init__(
        self,
        generate: Callable[[dict[str, Any], Any], dict[str, Any]],
        data: Mapping[str, Any],
        inputs: Sequence[Variable],
        generated: Sequence[Variable],
    ) -> None:
        self._generate, self._data = generate, dict(data)
        self._input_indices, self._output_indices = (
            _compute_indices(inputs),
            _compute_indices(generated),
        )
        self._output_count = sum(indices.size for indices in self._output_indices.values())

    def __call__(self, values: np.ndarray, key: float) -> np.ndarray:
        """Return the quantities, given the `values` of parameters and transformed parameters."""
        arguments = {
            name: values[indices] if indices.ndim else float(values[indices])
            for name, indices in self._input_indices.items()
        }
        outputs = self._generate(self._data | arguments, float(key))
        if "" in outputs:
            raise outputs[""]
        row = np.empty(self._output_count)
        for name, indices in self._output_indices.items():
            row[indices] = outputs[name]
        return row


def _compute_indices(variables: Sequence[Variable]) -> dict[str, np.ndarray]:
    starts = np.cumsum([0, *(variable.count_elements(free=False) for variable in variables)])
    return {
        name: indices
        for variable, start in zip(variables, starts, strict=False)
        for name, indices in variable.get_offsets(start)
    }
