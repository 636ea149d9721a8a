"""Translates each of CmdStan's methods to the inference function that our own commands call."""

import re
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.cli.executable.arguments import Arguments, expand_file_names, find_input_files
from stanopencl.cli.executable.console import IterationPrinter, print_arguments
from stanopencl.cli.executable.launcher import Source
from stanopencl.cli.executable.output import DisabledCheckpoint, open_named_output
from stanopencl.frontend.parser import parse_text
from stanopencl.inference.distributed.cluster import Cluster
from stanopencl.inference.initial_points import read_initial_values
from stanopencl.inference.mode import OptimizerSettings, find_mode, write_optimum
from stanopencl.inference.optimization.convergence import Termination
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.output.writer import format_timing, get_variable_name
from stanopencl.inference.previous_fit import PreviousFit
from stanopencl.inference.quantities import write_quantities
from stanopencl.inference.rounding import unconstrain_draws
from stanopencl.inference.runs import describe_backend, resolve_seed
from stanopencl.inference.sampling import run_sampler
from stanopencl.inference.settings import Settings, build_config
from stanopencl.loader import load_program
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError, UsageError
from stanopencl.runtime.model import Model

_DEFAULT_WARMUP, _DEFAULT_REFRESH = 1000, 100
_OPTIMIZER_FAILED = 70  # CmdStan's exit status
# cmdstanpy's names, where they differ from CmdStan's.
_OPTION_NAMES = {
    "num_samples": "iter_sampling",
    "num_warmup": "iter_warmup",
    "engaged": "adapt_engaged",
    "delta": "adapt_delta",
    "init_buffer": "adapt_init_phase",
    "window": "adapt_metric_window",
    "term_buffer": "adapt_step_size",
    "max_depth": "max_treedepth",
    "stepsize": "step_size",
    "num_psis_draws": "draws",
    "num_draws": "num_single_draws",
}


class Invocation:
    def __init__(self, source: Source, arguments: Arguments) -> None:
        seed = arguments.get("seed", -1)
        self._seed = resolve_seed(None if seed == -1 else seed)
        self._arguments = {"refresh": _DEFAULT_REFRESH, **arguments, "seed": self._seed}
        self._file_name, self._program = source.file_name, parse_text(source.text, source.file_name)
        self._first_id = arguments.get("id", 1)
        self._chain_ids = self._list_ids(arguments.get("num_chains", 1))
        self._open_output = partial(open_named_output, self._arguments)
        ids = [arguments.get(name, -1) for name in ("platform", "device")]
        if (ids[0] < 0) != (ids[1] < 0):
            raise UsageError("opencl needs both platform and device")
        self.device = None if ids[0] < 0 else "{}:{}".format(*ids)

    def load_model(self) -> Model:
        """Raise `Unavailable` if the model does not run on OpenCL."""
        data_file = self._arguments.get("data_file")
        is_sequential = self._arguments["method"] in ("sample", "optimize")
        return load_program(
            self._program,
            self._file_name,
            Path(data_file) if data_file else None,
            seed=self._seed,
            backend="opencl",
            device=self.device,
            chains=len(self._chain_ids) if is_sequential else None,
        )

    def run_method(self, model: Model) -> int:
        """Return the exit status."""
        print_arguments(self._arguments)
        if self._arguments.get("profile_file") and re.search(r"\bprofile\s*\(", model.text):
            print_warning("profile_file is not written; use `stanopencl check --profile`")
        methods = {
            "sample": self._run_sample,
            "optimize": self._run_optimize,
            "generate_quantities": self._run_generate_quantities,
            "pathfinder": self._run_pathfinder,
            "laplace": self._run_laplace,
            "log_prob": self._run_log_prob,
        }
        return methods[self._arguments["method"]](model)

    def _list_ids(self, count: int) -> list[int]:
        return list(range(self._first_id, self._first_id + count))

    def _select_options(self, settings_type: Any) -> dict[str, Any]:
        """Return the given arguments that are fields of a dataclass."""
        options = {_OPTION_NAMES.get(name, name): value for name, value in self._arguments.items()}
        return {f.name: options[f.name] for f in fields(settings_type) if f.name in options}

    def _get_required(self, name: str) -> str:
        if not self._arguments.get(name):
            raise UsageError(f"{self._arguments['method']} needs {name}=FILE")
        return self._arguments[name]

    def _list_inits(self, count: int) -> list[Any]:
        text = self._arguments.get("init", "2")
        with suppress(ValueError):
            return [float(text)] * count
        return find_input_files(text, self._list_ids(count))

    def _run_sample(self, model: Model) -> int:
        arguments, chain_ids = self._arguments, self._chain_ids
        options = self._select_options(Settings)
        # Clients require one length of warmup from separate processes, and to find saved warmup.
        if len(chain_ids) == 1 or arguments.get("save_warmup"):
            options.setdefault("iter_warmup", _DEFAULT_WARMUP)
        if metric_file := arguments.get("metric_file"):
            options["inv_metric"] = find_input_files(metric_file, chain_ids)
        settings = Settings(
            chain_ids=chain_ids,
            inits=self._list_inits(len(chain_ids)),
            fixed_param=arguments.get("algorithm") == "fixed_param" or not model.param_unc_num(),
            **options,
        )
        warmup_count = 0 if settings.fixed_param else options.get("iter_warmup", _DEFAULT_WARMUP)
        output = run_sampler(
            Cluster.from_model(model),
            settings,
            self._open_output,
            partial(
                IterationPrinter,
                chain_ids,
                warmup_count,
                settings.iter_sampling,
                arguments["refresh"],
            ),
            lambda output, run, stack, interrupts: DisabledCheckpoint(
                output.directory, output, dict, interrupts
            ),
        )
        print(*format_timing(*output.chains[0].timing or ()), sep="\n")
        return 0

    def _run_optimize(self, model: Model) -> int:
        settings = OptimizerSettings(
            inits=self._list_inits(1)[0],
            require_converged=False,
            **self._select_options(OptimizerSettings),
        )
        _, optimum, termination = find_mode(model, settings)
        write_optimum(self._open_output, model, settings, optimum, termination)
        # Clients match the start of these lines, and CmdStan counts the limit as a normal end.
        if termination == Termination.FAILED:
            print(f"Optimization terminated with error:\n  Line search failed: {optimum.message}")
            return _OPTIMIZER_FAILED
        verdict = "Convergence detected" if optimum.converged else "Not converged"
        print(f"Optimization terminated normally:\n  {verdict}: {optimum.message}")
        return 0

    def _run_generate_quantities(self, model: Model) -> int:
        files = expand_file_names(self._get_required("fitted_params"), self._chain_ids)
        previous = PreviousFit(files, reads_all_rows=True)
        write_quantities(
            model, self._program, previous, self._chain_ids, self._seed, self._open_output
        )
        return 0

    def _run_pathfinder(self, model: Model) -> int:
        from stanopencl.inference.approximation.pathfinder import PathfinderSettings, run_pathfinder

        options = self._select_options(PathfinderSettings)
        path_count = options.get("num_paths", PathfinderSettings.num_paths)
        if path_count == 1:
            options.pop("draws", None)
        settings = PathfinderSettings(inits=self._list_inits(path_count), **options)
        run_pathfinder(model, settings, self._open_output, first_id=self._first_id)
        return 0

    def _run_laplace(self, model: Model) -> int:
        from stanopencl.inference.approximation import laplace

        settings = laplace.LaplaceSettings(**self._select_options(laplace.LaplaceSettings))
        if (file := self._get_required("mode")).endswith(".json"):
            mode = _read_parameter_file(model, Path(file))
        else:
            mode = laplace.read_mode(model, self._program, PreviousFit(file), settings)
        laplace.run_laplace(model, mode, file, settings, self._open_output)
        return 0

    def _run_log_prob(self, model: Model) -> int:
        jacobian = self._arguments.get("jacobian", True)
        files = {
            name: self._arguments.get(name, "")
            for name in ("unconstrained_params", "constrained_params")
        }
        points = self._read_points(model, *files.values())
        densities, gradients = model.log_density_gradient(points, jacobian=jacobian)
        for point in points[np.isneginf(densities)]:
            model.log_density_gradient(point, jacobian=jacobian)  # raises if it is rejected
        config = build_config(
            "log_prob", {**files, "jacobian": jacobian}, self._first_id, self._seed
        )
        columns = ["lp__", *(f"g_{name}" for name in model.param_unc_names())]
        with self._open_output(model.file, self._chain_ids) as output:
            output.write_header(model.file, [config | describe_backend(model)], columns)
            output.append_rows(0, np.column_stack([densities, gradients]))
        return 0

    def _read_points(self, model: Model, unconstrained: str, constrained: str) -> np.ndarray:
        if bool(unconstrained) == bool(constrained):
            raise UsageError("log_prob needs either constrained_params or unconstrained_params")
        if unconstrained:
            data, dimension = Data(Path(unconstrained)), model.param_unc_num()
            rows = data.get("params_r")
            is_table = isinstance(rows, list) and any(isinstance(row, list) for row in rows)
            shape = (len(rows), dimension) if is_table else (dimension,)
            return np.atleast_2d(data.read("params_r", "real", shape))
        if not constrained.endswith(".csv"):
            return _read_parameter_file(model, Path(constrained))[None]
        previous = PreviousFit(constrained, reads_all_rows=True)
        draws = np.concatenate(previous.read_parameters(model.param_names()))
        return unconstrain_draws(model, self._program.parameters, draws, previous.digit_count)


def _read_parameter_file(model: Model, path: Path) -> np.ndarray:
    """Return the unconstrained point for a JSON file that has a value for every parameter."""
    values = read_initial_values(model, Data(path))
    if len(missing := np.flatnonzero(np.isnan(values))):
        name = get_variable_name(model.param_names()[missing[0]])
        raise DataError(f"a variable does not exist in {path}: name={name}")
    return model.param_unconstrain(values)
