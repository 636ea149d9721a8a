"""The result of Pathfinder or of the Laplace approximation, and the writing of its draws."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stanopencl.inference.draw_conversion import DrawConverter
from stanopencl.inference.fit import Fit
from stanopencl.inference.runs import OutputFactory, describe_backend
from stanopencl.runtime.model import Model

if TYPE_CHECKING:
    import pandas


class Approximation(Fit):
    """Draws from an approximation of the posterior. As in cmdstanpy, there is no chain axis."""

    @property
    def is_resampled(self) -> bool:
        """Whether these are Pathfinder's draws after importance resampling."""
        return "pareto_k" in self.settings

    @property
    def pareto_k(self) -> float | None:
        """The diagnostic of the importance ratios, which is good below 0.7, if `is_resampled`."""
        return float(self.settings["pareto_k"]) if self.is_resampled else None

    def draws(self, *, inc_warmup: bool = False, concat_chains: bool = True) -> np.ndarray:
        return super().draws(inc_warmup=inc_warmup, concat_chains=concat_chains)

    def method_variables(self) -> dict[str, np.ndarray]:
        return {name: values[:, 0] for name, values in super().method_variables().items()}

    def _build_table(
        self, blocks: Iterable[dict[str, np.ndarray]], spans: Iterable[range]
    ) -> "pandas.DataFrame":
        """Omit the statistics that would suggest that the draws had converged to the posterior."""
        table = super()._build_table(blocks, spans)
        return table.drop(columns=["MCSE", "ESS_bulk", "ESS_tail", "R_hat"], errors="ignore")


def write_approximation(
    open_output: OutputFactory,
    model: Model,
    converter: DrawConverter,
    config: Mapping[str, Any],
    method_columns: Sequence[str],
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> list[Path]:
    """Write `batches`: the values of `method_columns`, and the unconstrained points, by draw."""
    name = f"{Path(model.file).stem}-{config['method']['value']}"
    with open_output(name, [config["id"]]) as output:
        columns = [*method_columns, *converter.names]
        output.write_header(model.file, [{**config, **describe_backend(model)}], columns)
        for statistics, points in batches:
            for start in range(0, len(points), converter.max_batch_draws):
                rows = slice(start, start + converter.max_batch_draws)
                output.append_rows(0, statistics[rows], *converter.convert_points([points[rows]]))
        converter.report_nans()
    return output.paths
