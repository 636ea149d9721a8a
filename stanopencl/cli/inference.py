"""The commands that run an inference method."""

import argparse
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import stanopencl

_MAX_PRINTED_VALUES = 40
_SAMPLER_OPTIONS = {
    "--chains": (int, "(4)"),
    "--parallel-chains": (int, "concurrent CmdStan processes (one per core)"),
    "--iter-warmup": (int, "(until converged; 1000 with one of Stan's metrics)"),
    "--iter-sampling": (int, "(1000); with --target-ess, the limit"),
    "--target-ess": (float, "sample until every parameter has this ESS, and R-hat < 1.01"),
    "--thin": (int, "save every Nth draw (1)"),
    "--adapt-delta": (float, "the target acceptance rate (0.8)"),
    "--max-treedepth": (int, "(10)"),
    "--adapt-init-phase": (int, "iterations before the first metric window (75)"),
    "--adapt-metric-window": (int, "iterations in the first metric window (25)"),
    "--adapt-step-size": (int, "iterations after the last metric window (50)"),
}
_PATHFINDER_OPTIONS = {
    "--num-paths": (int, "(4)"),
    "--draws": (int, "after resampling (1000)"),
    "--num-single-draws": (int, "from each path (1000)"),
    "--num-elbo-draws": (int, "to estimate the ELBO of each iterate (25)"),
    "--max-lbfgs-iters": (int, "(1000)"),
    "--history-size": (int, "of L-BFGS (5)"),
    "--init-alpha": (float, "the first trial step, as a multiple of the gradient (0.001)"),
}
_TOLERANCE_OPTIONS = {
    "--tol-obj": "the predicted increase of the log density (1e-12)",
    "--tol-rel-obj": "that increase relative to the log density, in machine epsilons",
    "--tol-grad": "the norm of the gradient, per standard deviation",
    "--tol-rel-grad": "that norm squared, relative to the log density, in machine epsilons",
    "--tol-param": "the length of the Newton step, in standard deviations",
}


def _parse_radius_or_file(text: str) -> float | Path:
    with contextlib.suppress(ValueError):
        return float(text)
    return Path(text)


def add_inference_commands(commands: Any, model: argparse.ArgumentParser) -> None:
    common = argparse.ArgumentParser(add_help=False, parents=[model])
    common.add_argument("--data", type=Path, metavar="FILE", help="a CmdStan JSON file or an .npz")
    common.add_argument("--output-dir", default=".", metavar="DIR", help="(the current directory)")
    common.add_argument(
        "--seed", type=int, help="(random, or the previous fit's); recorded in the output"
    )
    common.add_argument("--backend", choices=("opencl", "stan"))
    _add_device_option(common)
    output_options = argparse.ArgumentParser(add_help=False, parents=[common])
    output_options.add_argument(
        "--variables", nargs="+", metavar="NAME", help="the variables to save (all)"
    )
    output_options.add_argument("--output-format", choices=("csv", "zarr"), help="(csv)")
    output_options.add_argument(
        "--sig-figs", type=int, metavar="N", help="significant digits in CSV files (exact)"
    )

    parser = commands.add_parser(
        "sample", parents=[output_options], help="draw from the posterior with NUTS"
    )
    _add_numeric_options(parser, _SAMPLER_OPTIONS)
    per_chain = parser.add_argument_group("one value for all chains, or one for each")
    per_chain.add_argument(
        "--inits", nargs="+", type=_parse_radius_or_file, metavar="RADIUS|FILE", help="(2)"
    )
    per_chain.add_argument(
        "--step-size", nargs="+", type=float, metavar="X", help="initial value (1)"
    )
    per_chain.add_argument(
        "--inv-metric", nargs="+", type=Path, metavar="FILE", help="initial value, as JSON"
    )
    per_chain.add_argument(
        "--chain-ids", nargs="+", type=int, metavar="N", help="the first, or all (1)"
    )
    parser.add_argument("--metric", choices=("auto", "diag_e", "dense_e", "unit_e"), help="(auto)")
    parser.add_argument("--distribute", choices=("chains", "rows"), help="over the ranks of MPI")
    parser.add_argument("--save-warmup", action="store_true")
    parser.add_argument("--no-adapt", dest="adapt_engaged", action="store_false")
    parser.add_argument("--fixed-param", action="store_true", help="keep the initial values")
    _add_quiet_option(parser)
    parser.set_defaults(run=_run_sample)

    parser = commands.add_parser("resume", help="finish or extend a run of sample")
    parser.add_argument("output_dir", metavar="DIR", help="its output directory or its checkpoint")
    parser.add_argument("--iter-sampling", type=int, metavar="N", help="the new total per chain")
    _add_device_option(parser)
    _add_quiet_option(parser)
    parser.set_defaults(run=_run_resume)

    parser = commands.add_parser("optimize", parents=[common], help="find the posterior's mode")
    parser.add_argument("--distribute", choices=("rows",), help="over the ranks of MPI")
    parser.add_argument("--inits", type=_parse_radius_or_file, metavar="RADIUS|FILE", help="(2)")
    parser.add_argument("--iter", type=int, metavar="N", help="the iteration limit (2000)")
    parser.add_argument(
        "--jacobian", action="store_true", help="find the mode on the unconstrained scale"
    )
    parser.add_argument(
        "--no-require-converged",
        dest="require_converged",
        action="store_false",
        help="write the last point even if it is not a mode",
    )
    tolerances = parser.add_argument_group("tolerances, of which one must be met")
    for flag, text in _TOLERANCE_OPTIONS.items():
        tolerances.add_argument(flag, type=float, metavar="X", help=text)
    parser.set_defaults(run=_run_optimize)

    _add_approximation_commands(commands, output_options)

    parser = commands.add_parser(
        "generate-quantities",
        parents=[output_options],
        help="compute generated quantities from a previous fit",
    )
    parser.add_argument("--previous-fit", nargs="+", required=True, type=Path, metavar="CSV|STORE")
    parser.set_defaults(run=_run_generate_quantities)


def _add_approximation_commands(commands: Any, output_options: argparse.ArgumentParser) -> None:
    common = argparse.ArgumentParser(add_help=False, parents=[output_options])
    common.add_argument(
        "--no-calculate-lp",
        dest="calculate_lp",
        action="store_false",
        help="do not evaluate the density of the draws",
    )
    parser = commands.add_parser(
        "pathfinder", parents=[common], help="draw from Pathfinder's approximation"
    )
    _add_numeric_options(parser, _PATHFINDER_OPTIONS)
    parser.add_argument(
        "--inits",
        nargs="+",
        type=_parse_radius_or_file,
        metavar="RADIUS|FILE",
        help="for all paths, or for each (2)",
    )
    parser.add_argument(
        "--no-psis-resample",
        dest="psis_resample",
        action="store_false",
        help="write every draw of every path",
    )
    tolerances = parser.add_argument_group("tolerances of L-BFGS, as in CmdStan")
    for flag in _TOLERANCE_OPTIONS:
        tolerances.add_argument(flag, type=float, metavar="X")
    parser.set_defaults(run=_run_pathfinder)

    parser = commands.add_parser(
        "laplace", parents=[common], help="draw from the normal approximation at the mode"
    )
    parser.add_argument(
        "--mode", type=Path, metavar="CSV", help="from optimize (by default it is found first)"
    )
    parser.add_argument("--draws", type=int, metavar="N", help="(1000)")
    parser.add_argument(
        "--no-jacobian",
        dest="jacobian",
        action="store_false",
        help="use the mode on the constrained scale",
    )
    parser.set_defaults(run=_run_laplace)


def _add_numeric_options(
    parser: argparse.ArgumentParser, options: Mapping[str, tuple[type, str]]
) -> None:
    for flag, (type_, text) in options.items():
        parser.add_argument(flag, type=type_, metavar="N" if type_ is int else "X", help=text)


def _add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        action="append",
        help="PLATFORM:DEVICE, or part of a name; sample takes it several times, or 'all'",
    )


def _add_quiet_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quiet", dest="show_progress", action="store_false", help="no progress bar or summary"
    )


def _call_with_options(function: Callable[..., Any], options: argparse.Namespace) -> Any:
    _unwrap_single_values(options, "device")
    arguments = {name: value for name, value in vars(options).items() if value is not None}
    del arguments["run"]
    return function(arguments.pop("model"), include_paths=arguments.pop("includes"), **arguments)


def _unwrap_single_values(options: argparse.Namespace, *names: str) -> None:
    for name in names:
        if len(values := getattr(options, name) or []) == 1:
            setattr(options, name, values[0])


def _run_sample(options: argparse.Namespace) -> int:
    _unwrap_single_values(options, "inits", "step_size", "inv_metric", "chain_ids")
    _call_with_options(stanopencl.sample, options)
    return 0


def _run_pathfinder(options: argparse.Namespace) -> int:
    _unwrap_single_values(options, "inits")
    print(_call_with_options(stanopencl.pathfinder, options).report())
    return 0


def _run_laplace(options: argparse.Namespace) -> int:
    print(_call_with_options(stanopencl.laplace_sample, options).report())
    return 0


def _run_resume(options: argparse.Namespace) -> int:
    _unwrap_single_values(options, "device")
    stanopencl.resume(**{name: value for name, value in vars(options).items() if name != "run"})
    return 0


def _run_optimize(options: argparse.Namespace) -> int:
    values = list(_call_with_options(stanopencl.optimize, options).optimized_params_dict.items())
    width = max(len(name) for name, _ in values[:_MAX_PRINTED_VALUES])
    for name, value in values[:_MAX_PRINTED_VALUES]:
        print(f"{name:{width}}  {value:.8g}")
    if len(values) > _MAX_PRINTED_VALUES:
        print(f"and {len(values) - _MAX_PRINTED_VALUES:,} more")
    return 0


def _run_generate_quantities(options: argparse.Namespace) -> int:
    _call_with_options(stanopencl.generate_quantities, options)
    return 0
