"""Transformed parameters in NumPy, for those that read data of which no device holds all rows."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stanopencl.frontend import tree
from stanopencl.host.prepare import generate_host_code
from stanopencl.runtime.abi import Option
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.host_quantities import HostQuantities
from stanopencl.runtime.modules import execute_module


def create_host_transform_model(base: Any, source: tree.Program) -> type:
    """Return a subclass of the model `base`, whose constrain program gives only the parameters."""

    class HostTransformModel(base):
        @cached_property
        def _host_transform(self) -> HostQuantities:
            block = source.transformed_parameters
            program = replace(source, transformed_parameters=(), generated_quantities=block)
            code = generate_host_code(program, quantities=True)
            module = execute_module("\n".join([*code.imports, code.text]))
            return HostQuantities(module.generate, self._host_values, *self._blocks[:2])

        def _count_constrain_results(self) -> int:
            return self.param_num()

        def _evaluate_on_device(
            self, program: str, points: np.ndarray, options: int, raise_on_rejection: bool
        ) -> np.ndarray:
            values = super()._evaluate_on_device(program, points, options, raise_on_rejection)
            if program != "constrain" or not options & Option.INCLUDE_TP:
                return values
            results = np.full((len(points), self.param_num(include_tp=True)), np.nan)
            for row, parameters in zip(results, values, strict=True):
                if not np.isnan(parameters).all():  # Otherwise the point was rejected.
                    with nullcontext() if raise_on_rejection else suppress(Rejection):
                        row[:] = np.append(parameters, self._host_transform(parameters, 0))
            return results

    return HostTransformModel
