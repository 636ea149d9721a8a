"""`pathfinder`: importance-resampled draws from normal approximations along L-BFGS paths."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from stanopencl.inference.approximation.importance_weights import compute_smoothed_weights
from stanopencl.inference.approximation.result import Approximation, write_approximation
from stanopencl.inference.approximation.single_path import (
    PathOptions,
    evaluate_densities,
    follow_path,
)
from stanopencl.inference.draw_conversion import DrawConverter, create_generators
from stanopencl.inference.initial_points import find_initial_points
from stanopencl.inference.optimization.convergence import Tolerances
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.runs import (
    OutputFactory,
    OutputOptions,
    check_options,
    create_output,
    discard_cmdstanpy_options,
    pop_fields,
    resolve_seed,
)
from stanopencl.inference.settings import build_config, check_init, check_integer
from stanopencl.loader import PathLike, load
from stanopencl.runtime.errors import DataError, FatalError, UsageError
from stanopencl.runtime.model import Model

_METHOD_COLUMNS = ("lp_approx__", "lp__", "path__")
_DEFAULT_DRAW_COUNT = 1000
_MAX_PARETO_K = 0.7
_PATH_STREAM, _RESAMPLING_STREAM = 2, 3


@dataclass
class PathfinderSettings:
    """Validated options, with cmdstanpy's names and CmdStan's defaults. `inits` becomes a list."""

    seed: Any = None
    inits: Any = 2.0
    num_paths: int = 4
    draws: Any = None
    num_single_draws: Any = None
    num_elbo_draws: int = 25
    max_lbfgs_iters: int = 1000
    history_size: int = 5
    psis_resample: bool = True
    calculate_lp: bool = True
    init_alpha: float = 1e-3
    tol_obj: float = 1e-12
    tol_rel_obj: float = 1e4
    tol_grad: float = 1e-8
    tol_rel_grad: float = 1e7
    tol_param: float = 1e-8

    def __post_init__(self) -> None:
        self.seed = resolve_seed(self.seed)
        if self.num_paths == 1 and self.draws is not None:
            if self.num_single_draws not in (None, self.draws):
                raise UsageError("draws and num_single_draws differ, but num_paths is 1")
            self.num_single_draws = self.draws
        for name in ("draws", "num_single_draws"):
            value = getattr(self, name)
            setattr(self, name, _DEFAULT_DRAW_COUNT if value is None else value)
        counts = ("num_paths", "draws", "num_single_draws", "num_elbo_draws", "max_lbfgs_iters")
        for name in (*counts, "history_size"):
            setattr(self, name, check_integer(name, getattr(self, name), 1))
        if not (isinstance(self.init_alpha, Real) and 0 < self.init_alpha < math.inf):
            raise UsageError(f"init_alpha is {self.init_alpha!r}; expected a positive number")
        inits = self.inits if isinstance(self.inits, list | tuple) else None
        if inits is not None and len(inits) != self.num_paths:
            raise UsageError(f"inits has {len(inits)} entries, for {self.num_paths} path(s)")
        self.inits = list(map(check_init, inits or [self.inits] * self.num_paths))
        self.path_options: PathOptions = PathOptions(
            float(self.init_alpha),
            Tolerances(**{field.name: getattr(self, field.name) for field in fields(Tolerances)}),
            self.history_size,
            self.max_lbfgs_iters,
            self.num_elbo_draws,
        )

    def build_config(self, first_id: int) -> dict[str, Any]:
        arguments = asdict(self.path_options)
        arguments |= arguments.pop("tolerances") | {
            "num_psis_draws": self.draws,
            "num_paths": self.num_paths,
            "psis_resample": bool(self.psis_resample),
            "calculate_lp": bool(self.calculate_lp),
            "num_draws": self.num_single_draws,
        }
        return build_config("pathfinder", arguments, first_id, self.seed)


def pathfinder(
    stan_file: PathLike,
    data: Any = None,
    *,
    variables: Sequence[str] | None = None,
    **options: Any,
) -> Approximation:
    """Draw from Pathfinder's approximation of the posterior.

    `options` are the fields of `PathfinderSettings` and `OutputOptions`, and `backend`, `device`
    and `include_paths`.
    """
    settings = PathfinderSettings(**pop_fields(options, PathfinderSettings))
    open_output = partial(create_output, OutputOptions(**pop_fields(options, OutputOptions)))
    discard_cmdstanpy_options(options, "num_threads")
    check_options("pathfinder", options)
    with load(stan_file, data, seed=settings.seed, **options) as model:
        return Approximation(run_pathfinder(model, settings, open_output, variables))


def run_pathfinder(
    model: Model,
    settings: PathfinderSettings,
    open_output: OutputFactory,
    variables: Sequence[str] | None = None,
    first_id: int = 1,
) -> list[Path]:
    if not model.param_unc_num():
        raise DataError(f"{model.file} has no parameters, so there is nothing to approximate")
    converter = DrawConverter(model, variables, settings.seed, [first_id])
    config = settings.build_config(first_id)
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        batches = _draw_from_paths(model, settings, range(first_id, first_id + settings.num_paths))
        if settings.num_paths > 1 and settings.psis_resample and settings.calculate_lp:
            (rng,) = create_generators(settings.seed, [first_id], _RESAMPLING_STREAM)
            statistics, points = map(np.concatenate, zip(*batches, strict=True))
            indices, pareto_k = _resample_draws(statistics, settings.draws, rng)
            config["pareto_k"] = str(float(pareto_k))  # JSON has no NaN or infinity
            batches = [(statistics[indices], points[indices])]
    return write_approximation(open_output, model, converter, config, _METHOD_COLUMNS, batches)


def _draw_from_paths(
    model: Model, settings: PathfinderSettings, path_ids: Sequence[int]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the method's columns and the points of each path that has an approximation."""
    starts = find_initial_points(
        model, settings.inits, create_generators(settings.seed, path_ids, 0)
    )
    generators, batches = create_generators(settings.seed, path_ids, _PATH_STREAM), []
    for path_id, start, rng in zip(path_ids, starts, generators, strict=True):
        result = follow_path(model, start, settings.path_options, rng)
        if result.normal is None:
            print_warning(f"path {path_id} is omitted: none of its iterates has a finite ELBO")
            continue
        if result.iteration_count == settings.max_lbfgs_iters:
            print_warning(
                f"path {path_id} stopped at max_lbfgs_iters={settings.max_lbfgs_iters}, so its "
                "approximation may be far from the posterior"
            )
        points, approximate = result.normal.draw_points(rng, settings.num_single_draws)
        statistics = np.full((len(points), 3), [np.nan, np.nan, path_id])
        statistics[:, 0] = approximate
        if settings.calculate_lp:
            statistics[:, 1] = evaluate_densities(model, points)
        batches.append((statistics, points))
    if not batches:
        raise FatalError(
            "every path of Pathfinder failed: the model rejects draws of each approximation, or "
            "the density has no curvature. Declare the parameters' constraints, or change inits"
        )
    return batches


def _resample_draws(
    statistics: np.ndarray, draw_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return `draw_count` row indices, drawn with replacement, and Pareto k."""
    log_ratios = statistics[:, 1] - statistics[:, 0]
    if not np.isfinite(log_ratios).any():
        raise FatalError("the model rejects every draw of Pathfinder; increase num_single_draws")
    weights, pareto_k = compute_smoothed_weights(log_ratios)
    if pareto_k > _MAX_PARETO_K:
        print_warning(
            f"Pareto k is {pareto_k:.2f}, above {_MAX_PARETO_K}: Pathfinder's approximation is "
            "poor, so use its draws only as initial values"
        )
    return rng.choice(len(weights), draw_count, p=weights), pareto_k
