"""PSIS-LOO, with the conventions and the result type of the installed ArviZ."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from stanopencl.inference import statistics
from stanopencl.inference.arviz_conversion import get_arviz_major_version
from stanopencl.inference.draws import Draws
from stanopencl.inference.recomputation.reductions import reduce_psis
from stanopencl.inference.recomputation.streams import DrawStream
from stanopencl.runtime.errors import DataError

_MIN_TAIL_LENGTH = 5


def estimate_relative_efficiency(draws: Draws, var_name: str) -> float:
    """Return ArviZ's default `reff`: the mean ESS per draw of the saved variables."""
    if draws.chains == 1 or min(draws.draw_counts) < statistics.MIN_DRAWS:
        return 1.0
    spans = [
        span
        for name, span in draws.variable_spans.items()
        if name not in (var_name, "log_lik") and not name.endswith("__")
    ]
    with draws.open_columns() as read:
        blocks = map(statistics.compute_mean_ess, draws.read_blocks(read, spans))
        ess = np.concatenate([np.empty(0), *blocks])
    ess = ess[np.isfinite(ess)]
    return float(ess.mean()) / (draws.chains * min(draws.draw_counts)) if len(ess) else 1.0


def choose_tail_length(draw_count: int, reff: float, arviz_major_version: int) -> int:
    limit = 3 * math.sqrt(draw_count / reff)
    if not arviz_major_version:
        return math.ceil(min(draw_count / 5, limit))
    return max(math.floor(limit if draw_count * reff > 225 else draw_count / 5), _MIN_TAIL_LENGTH)


def compute_loo(stream: DrawStream, reff: float) -> Any:
    import xarray

    version, draw_count = get_arviz_major_version(), stream.draw_count
    tail_length = choose_tail_length(draw_count, reff, version)
    if draw_count <= max(tail_length, _MIN_TAIL_LENGTH):
        raise DataError(f"LOO needs more than {_MIN_TAIL_LENGTH} draws; the fit has {draw_count}")
    elpd, log_density, pareto_k = reduce_psis(stream, tail_length, excludes_ties=not version)
    if len(invalid := np.flatnonzero(np.isnan(log_density))):
        index = np.unravel_index(invalid[0], stream.shape or (1,), order="F")
        raise DataError(
            f"{len(invalid):,} element(s) of {stream.name} are NaN or infinite in some draws; the "
            f"first is {stream.name}[{','.join(str(i + 1) for i in index)}]"
        )
    good_k = min(1 - 1 / math.log10(draw_count), 0.7)
    if high_count := int(np.count_nonzero(pareto_k > good_k)):
        warnings.warn(
            f"the Pareto k of {high_count:,} of {len(elpd):,} observation(s) is over {good_k:.2f}, "
            "so their elpd is unreliable",
            stacklevel=3,
        )

    def create_array(values: np.ndarray, name: str) -> "xarray.DataArray":
        coords = {f"{stream.name}_dim_{axis}": np.arange(n) for axis, n in enumerate(stream.shape)}
        return xarray.DataArray(values.reshape(stream.shape, order="F"), coords, list(coords), name)

    counts = {"n_samples": draw_count, "n_data_points": len(elpd), "warning": bool(high_count)}
    details = {"pareto_k": create_array(pareto_k, "pareto_k"), "scale": "log", "good_k": good_k}
    if not version:
        from arviz import ELPDData

        error = math.sqrt(len(elpd) * elpd.var())
        estimates = {"elpd_loo": elpd.sum(), "se": error, "p_loo": (log_density - elpd).sum()}
        return ELPDData({**estimates, **counts, "loo_i": create_array(elpd, "loo_i"), **details})
    from arviz_stats import utils

    # Early 1.x versions have one class for every kind of estimate.
    result_type: Any = getattr(utils, "ELPDDataLOO", partial(utils.ELPDData, kind="loo"))
    elpd_i: Any = create_array(elpd, "elpd_i")
    total, error, p, _ = elpd_i.azstats.loo_summary(create_array(log_density - elpd, "p_loo_i"))
    return result_type(elpd=total, se=error, p=p, elpd_i=elpd_i, **counts, **details)
