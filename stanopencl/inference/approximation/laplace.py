"""`laplace_sample`: draws from the normal approximation at a mode, on the unconstrained scale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from stanopencl.frontend import tree
from stanopencl.frontend.parser import parse_file
from stanopencl.inference.approximation.result import Approximation, write_approximation
from stanopencl.inference.draw_conversion import DrawConverter, create_generators
from stanopencl.inference.mode import OptimizerSettings, find_mode, write_optimum
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.previous_fit import PreviousFit, has_random_data
from stanopencl.inference.rounding import unconstrain_draws
from stanopencl.inference.runs import (
    OutputFactory,
    OutputOptions,
    check_options,
    create_output,
    discard_cmdstanpy_options,
    pop_fields,
    resolve_seed,
)
from stanopencl.inference.settings import build_config, check_integer
from stanopencl.loader import PathLike, load
from stanopencl.runtime.errors import DataError, FatalError, Rejection, UsageError
from stanopencl.runtime.model import Model

_METHOD_COLUMNS = ("log_p__", "log_q__")
_BATCH_ELEMENTS = 2**22
_MAX_MODE_ERROR = 0.1  # in standard deviations
_DRAW_STREAM = 2


@dataclass
class LaplaceSettings:
    seed: int
    draws: int = 1000
    jacobian: bool = True
    calculate_lp: bool = True

    def __post_init__(self) -> None:
        self.draws = check_integer("draws", self.draws, 1)
        self.jacobian, self.calculate_lp = bool(self.jacobian), bool(self.calculate_lp)


def laplace_sample(
    stan_file: PathLike,
    data: Any = None,
    mode: Any = None,
    draws: int | None = None,
    *,
    jacobian: bool = True,
    calculate_lp: bool = True,
    seed: int | None = None,
    opt_args: Mapping[str, Any] | None = None,
    variables: Sequence[str] | None = None,
    **options: Any,
) -> Approximation:
    """Draw from the Laplace approximation at `mode`: a result of `optimize`, or its CSV file.

    Without `mode`, optimize first, with the options `opt_args`. `options` are the fields of
    `OutputOptions`, and `backend`, `device` and `include_paths`.
    """
    output_options = OutputOptions(**pop_fields(options, OutputOptions))
    discard_cmdstanpy_options(options)
    check_options("laplace_sample", options)
    if mode is not None and opt_args is not None:
        raise UsageError("mode and opt_args were both given; opt_args applies only without mode")
    program = parse_file(stan_file, options.get("include_paths", ()))
    previous = None if mode is None else PreviousFit(mode)
    if previous and seed is None and has_random_data(program):
        seed = previous.seed
    settings = LaplaceSettings(
        resolve_seed(seed), 1000 if draws is None else draws, jacobian, calculate_lp
    )
    optimizer = _create_optimizer_settings(opt_args or {}, settings)
    with load(stan_file, data, seed=settings.seed, **options) as model:
        if previous:
            point = read_mode(model, program, previous, settings)
            mode_file = str(previous.paths[0]) if previous.paths else ""
        else:
            point, optimum, termination = find_mode(model, optimizer)
            mode_file = ""
            if output_dir := output_options.output_dir:  # cmdstanpy reads it with the draws
                open_mode = partial(create_output, OutputOptions(output_dir))
                mode_file = str(write_optimum(open_mode, model, optimizer, optimum, termination))
        open_output = partial(create_output, output_options)
        return Approximation(run_laplace(model, point, mode_file, settings, open_output, variables))


def _create_optimizer_settings(
    opt_args: Mapping[str, Any], settings: LaplaceSettings
) -> OptimizerSettings:
    arguments = {"seed": settings.seed, "jacobian": settings.jacobian, **opt_args}
    optimizer = OptimizerSettings(**pop_fields(arguments, OptimizerSettings))
    discard_cmdstanpy_options(arguments)
    if arguments:
        raise UsageError(f"opt_args has no option {', '.join(sorted(arguments))}")
    _check_jacobian(optimizer.jacobian, settings)
    return optimizer


def _check_jacobian(mode_jacobian: bool | None, settings: LaplaceSettings) -> None:
    if mode_jacobian not in (None, settings.jacobian):
        raise UsageError(
            f"jacobian is {settings.jacobian}, but the mode is for jacobian={mode_jacobian}; "
            "expected the same value for both"
        )


def read_mode(
    model: Model, program: tree.Program, previous: PreviousFit, settings: LaplaceSettings
) -> np.ndarray:
    """Return the unconstrained point of an optimizer's result."""
    if previous.method != "optimize":
        raise UsageError(f"mode is a result of {previous.method!r}; expected one of optimize")
    _check_jacobian(previous.jacobian, settings)
    if has_random_data(program):
        previous.warn_if_data_differs(settings.seed, model.backend)
    values = np.concatenate(previous.read_parameters(model.param_names()))
    if len(values) != 1:
        raise DataError(f"mode has {len(values)} points; expected one")
    return unconstrain_draws(model, program.parameters, values, previous.digit_count)[0]


def run_laplace(
    model: Model,
    mode: np.ndarray,
    mode_file: str,
    settings: LaplaceSettings,
    open_output: OutputFactory,
    variables: Sequence[str] | None = None,
) -> list[Path]:
    if not len(mode):
        raise DataError(f"{model.file} has no parameters, so there is nothing to approximate")
    converter = DrawConverter(model, variables, settings.seed, [1])
    factor = _factor_precision(model, mode, settings.jacobian)
    (rng,) = create_generators(settings.seed, [1], _DRAW_STREAM)

    def generate_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        batch_size = _BATCH_ELEMENTS // len(mode) + 1
        for start in range(0, settings.draws, batch_size):
            noise = rng.standard_normal((min(batch_size, settings.draws - start), len(mode)))
            points = mode + solve_triangular(factor, noise.T, check_finite=False).T
            statistics = np.full((len(points), 2), np.nan)
            if settings.calculate_lp:
                statistics[:, 0] = model.log_density(points, jacobian=settings.jacobian)
            statistics[:, 1] = -np.sum(noise**2, axis=1) / 2
            rejected_counts.append(int(np.isneginf(statistics[:, 0]).sum()))
            yield statistics, points

    rejected_counts: list[int] = []
    arguments = {"mode": mode_file, **vars(settings)}
    config = build_config("laplace", arguments, 1, arguments.pop("seed"))
    paths = write_approximation(
        open_output, model, converter, config, _METHOD_COLUMNS, generate_batches()
    )
    if rejected_count := sum(rejected_counts):
        print_warning(f"the model rejects {rejected_count} of the draws, whose log_p__ is -inf")
    return paths


def _factor_precision(model: Model, mode: np.ndarray, jacobian: bool) -> np.ndarray:
    """Return the upper Cholesky factor of the negative Hessian. Warn unless `mode` is one."""
    try:
        _, gradient, hessian = model.log_density_hessian(mode, jacobian=jacobian)
        factor = cholesky(-hessian, overwrite_a=True)
    except Rejection as error:
        raise FatalError(f"there is no Laplace approximation at the mode: {error}") from None
    except LinAlgError:
        raise FatalError(
            "there is no Laplace approximation at the mode: the Hessian is not negative definite. "
            "The point may not be a maximum, or a parameter may not be identified"
        ) from None
    distance = np.linalg.norm(solve_triangular(factor, gradient, trans="T", check_finite=False))
    if not distance <= _MAX_MODE_ERROR:
        print_warning(
            f"the given mode is not stationary: a Newton step from it is {distance:.2g} standard "
            "deviations long. It may belong to other data, or be unconverged or rounded"
        )
    return factor
