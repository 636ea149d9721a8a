"""The command `loo`."""

import argparse
from pathlib import Path
from typing import Any

import stanopencl


def add_loo_command(commands: Any, model: argparse.ArgumentParser) -> None:
    parser = commands.add_parser(
        "loo", parents=[model], help="estimate a fit's predictive accuracy by PSIS-LOO"
    )
    parser.add_argument("--data", type=Path, metavar="FILE", help="a CmdStan JSON file or an .npz")
    parser.add_argument("--previous-fit", nargs="+", required=True, type=Path, metavar="CSV|STORE")
    parser.add_argument(
        "--var-name", default="log_lik", metavar="NAME", help="the log likelihood (log_lik)"
    )
    parser.add_argument(
        "--reff", type=float, metavar="X", help="the ESS per draw (that of the saved variables)"
    )
    parser.add_argument(
        "--pointwise", type=Path, metavar="CSV", help="write each observation's elpd and Pareto k"
    )
    parser.add_argument("--backend", choices=("opencl", "stan"))
    parser.add_argument("--device", help="PLATFORM:DEVICE, or part of a name")
    parser.set_defaults(run=_run_loo)


def _run_loo(options: argparse.Namespace) -> int:
    if options.pointwise and options.pointwise.exists():
        raise FileExistsError(0, "the file exists and was not overwritten", options.pointwise)
    result = stanopencl.Fit(options.previous_fit).loo(
        options.var_name,
        stan_file=options.model,
        data=options.data,
        reff=options.reff,
        include_paths=options.includes,
        backend=options.backend,
        device=options.device,
    )
    print(result)
    if options.pointwise:
        _write_pointwise(result, options.pointwise)
    return 0


def _write_pointwise(result: Any, path: Path) -> None:
    """Write a row for each element, in the order of Stan's columns."""
    import pandas

    elpd = result.elpd_i if hasattr(result, "elpd_i") else result.loo_i  # ArviZ 1 or 0.x
    columns = {"elpd": elpd.values.ravel("F"), "pareto_k": result.pareto_k.values.ravel("F")}
    pandas.DataFrame(columns).to_csv(path, index=False, na_rep="nan", mode="x")
