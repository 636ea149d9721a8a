"""`optimize`: from a Stan file to a posterior mode."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stanopencl.inference.distributed.cluster import Cluster, run_on_cluster
from stanopencl.inference.draw_conversion import DrawConverter, create_generators
from stanopencl.inference.initial_points import find_initial_points
from stanopencl.inference.optimization.convergence import Termination, Tolerances
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.run_inputs import RunInputs
from stanopencl.inference.runs import (
    OutputFactory,
    OutputOptions,
    check_options,
    create_output,
    describe_backend,
    discard_cmdstanpy_options,
    pop_fields,
    resolve_seed,
)
from stanopencl.inference.settings import build_config, check_init, check_integer
from stanopencl.loader import PathLike
from stanopencl.runtime.errors import FatalError, UsageError
from stanopencl.runtime.model import Model

if TYPE_CHECKING:
    from stanopencl.inference.optimization.search import Optimum


@dataclass
class OptimizerSettings(Tolerances):
    """Validated options, with cmdstanpy's names."""

    jacobian: bool = False
    seed: Any = None
    inits: Any = 2.0
    iter: int = 2000
    require_converged: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.jacobian, self.seed = bool(self.jacobian), resolve_seed(self.seed)
        self.inits, self.iter = check_init(self.inits), check_integer("iter", self.iter, 1)


def optimize(
    stan_file: PathLike,
    data: Any = None,
    *,
    output_dir: PathLike | None = None,
    sig_figs: int | None = None,
    time_fmt: str | None = None,
    distribute: str | None = None,
    **options: Any,
) -> "Optimum":
    """Find the posterior mode, or with `jacobian` the mode on the unconstrained scale.

    `options` are the fields of `OptimizerSettings`, and `backend`, `device` and `include_paths`.
    """
    settings = OptimizerSettings(**pop_fields(options, OptimizerSettings))
    open_output = partial(create_output, OutputOptions(output_dir, "csv", sig_figs, time_fmt))
    discard_cmdstanpy_options(options)
    check_options("optimize", options)
    if distribute == "chains":
        raise UsageError('optimize has no chains; expected distribute="rows"')

    def run_on_first_rank(cluster: Cluster) -> "Optimum":
        model = RunInputs(stan_file, data, options, cluster).load_model(settings.seed, 1)
        _, optimum, termination = find_mode(model, settings)
        if output_dir is not None:
            write_optimum(open_output, model, settings, optimum, termination)
        return optimum

    return run_on_cluster(run_on_first_rank, distribute, data)[0]


def find_mode(
    model: Model, settings: OptimizerSettings
) -> tuple[np.ndarray, "Optimum", Termination]:
    """Return the unconstrained point, its constrained values, and why the search ended."""
    from stanopencl.inference.optimization.search import Optimum, maximize_density

    seed, jacobian = settings.seed, settings.jacobian
    converter = DrawConverter(model, None, seed, [1])
    (start,) = find_initial_points(model, [settings.inits], create_generators(seed, [1], 0))
    mode, termination, message = maximize_density(model, start, jacobian, settings.iter, settings)
    if not termination.converged:
        failure = f"the optimizer did not converge: {message}"
        if settings.require_converged:
            raise FatalError(failure)
        print_warning(failure)
    row = np.append(mode.density, converter.convert_points([mode.point[None]])[0])
    converter.report_nans()
    columns = ("lp__", *converter.names)
    optimum = Optimum(columns, row, termination.converged, message, seed, model.backend, jacobian)
    return mode.point, optimum, termination


def write_optimum(
    open_output: OutputFactory,
    model: Model,
    settings: OptimizerSettings,
    optimum: "Optimum",
    termination: Termination,
) -> Path:
    tolerances = {field.name: getattr(settings, field.name) for field in fields(Tolerances)}
    method = {
        "algorithm": {"value": "lbfgs", "lbfgs": tolerances},
        "jacobian": settings.jacobian,
        "iter": settings.iter,
        "save_iterations": False,
    }
    config = build_config("optimize", method, 1, settings.seed) | describe_backend(model)
    with open_output(f"{Path(model.file).stem}-mode", [1]) as output:
        output.write_header(model.file, [config], ("lp__", "converged__", *optimum.columns[1:]))
        output.append_rows(0, np.insert(optimum.optimized_params_np, 1, termination)[None])
    return output.paths[0]
