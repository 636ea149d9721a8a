"""`target_ess`: extends a run until its parameters have converged."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stanopencl.inference.draws import Draws
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.inference.settings import Settings
from stanopencl.inference.statistics import compute_convergence, select_slowest_columns
from stanopencl.runtime.errors import UsageError
from stanopencl.runtime.model import Model

MAX_R_HAT = 1.01
_MIN_DRAWS = 100  # for each chain; ESS and R-hat are unreliable with fewer
_MIN_SCREENED_COLUMNS = 1000
_MARGIN = 1.1
_GROWTH_RANGE = (1.2, 3.0)


class EssTarget:
    def __init__(self, model: Model, settings: Settings, column_names: Sequence[str]) -> None:
        """Raise `UsageError` unless the run samples, and saves, every parameter."""
        assert settings.target_ess is not None
        self._settings, self._target = settings, settings.target_ess
        if settings.fixed_param:
            raise UsageError("target_ess needs parameters that are sampled, but they are fixed")
        self._dimension = model.param_unc_num()
        self._parameters = list(dict.fromkeys(map(get_variable_name, model.param_names())))
        saved = set(map(get_variable_name, column_names))
        if unsaved := [name for name in self._parameters if name not in saved]:
            raise UsageError(
                f"target_ess checks every parameter, but variables omits {', '.join(unsaved)}"
            )
        self._parameter_count = model.param_num()
        names = dict.fromkeys(map(get_variable_name, model.param_names(include_tp=True)))
        self._variables = [name for name in names if name in saved]

    def sample_until_converged(
        self, sample_draws: Callable[[int], None], output: RunOutput, iteration_count: int
    ) -> str:
        """Return a report. `iteration_count` is where a resumed run stops first, or 0."""
        settings, limit = self._settings, self._settings.iter_sampling
        draw_count = max(math.ceil(_MARGIN * self._target / settings.chains), _MIN_DRAWS)
        iteration_count = min(iteration_count or draw_count * settings.thin, limit)
        while True:
            sample_draws(iteration_count)
            output.flush()
            is_last = iteration_count == limit
            min_ess, max_r_hat = self._compute_convergence(Draws(output.paths), is_last)
            is_reached = self._is_reached(min_ess, max_r_hat)
            if is_reached or is_last:
                break
            # ESS and 1 / (R-hat - 1) both grow in proportion to the number of draws.
            ratios = self._target / max(min_ess, 1e-3), (max_r_hat - 1) / (MAX_R_HAT - 1)
            growth = float(np.clip(_MARGIN * max(ratios), *_GROWTH_RANGE))
            iteration_count = min(math.ceil(growth * iteration_count), limit)
        output.update_metadata({"target_ess": self._target, "target_ess_reached": int(is_reached)})
        outcome = "was reached after" if is_reached else "was NOT reached within the limit of"
        return (
            f"target_ess={self._target:g} {outcome} {iteration_count:,} iterations for each chain: "
            f"the minimum bulk or tail ESS is {min_ess:.0f}, and the maximum R-hat {max_r_hat:.4f}"
        ) + "; iter_sampling sets the limit" * (not is_reached)

    def _compute_convergence(self, draws: Draws, is_last: bool) -> tuple[float, float]:
        """Return the minimum ESS and the maximum R-hat, or those of some columns that fail.

        Constant elements, as in a Cholesky factor, have neither. But a parameter has as many
        varying elements as degrees of freedom, or more.
        """
        spans = list(map(draws.get_span, self._variables))
        with draws.open_columns() as read:
            if not is_last and sum(map(len, spans)) > _MIN_SCREENED_COLUMNS:
                # Moments find the likely failures at a small part of the cost of rank statistics.
                blocks = map(select_slowest_columns, draws.read_blocks(read, spans))
                extremes = _find_extremes(compute_convergence(np.concatenate(list(blocks))))
                if not self._is_reached(*extremes):
                    return extremes
            tables = list(map(compute_convergence, draws.read_blocks(read, spans)))
        table = {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
        parameters = slice(self._parameter_count)
        defined_count = np.count_nonzero(~np.isnan(table["R_hat"][parameters]))
        if not table["is_finite"][parameters].all() or defined_count < self._dimension:
            return 0.0, math.inf
        return _find_extremes(table)

    def _is_reached(self, min_ess: float, max_r_hat: float) -> bool:
        return min_ess >= self._target and max_r_hat < MAX_R_HAT


def _find_extremes(table: dict[str, np.ndarray]) -> tuple[float, float]:
    """Return the minimum ESS and the maximum R-hat of the columns that have them."""
    ess = np.minimum(table["ESS_bulk"], table["ESS_tail"])
    return float(np.nanmin(ess, initial=math.inf)), float(np.nanmax(table["R_hat"], initial=1))
