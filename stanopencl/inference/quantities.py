"""`generate_quantities`: the generated quantities block on the draws of an earlier run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from stanopencl.frontend import tree
from stanopencl.frontend.parser import parse_file
from stanopencl.inference.draw_conversion import DrawConverter
from stanopencl.inference.fit import Fit
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.inference.previous_fit import PreviousFit, has_random_data
from stanopencl.inference.rounding import unconstrain_draws
from stanopencl.inference.runs import (
    OutputFactory,
    OutputOptions,
    check_options,
    create_output,
    describe_backend,
    discard_cmdstanpy_options,
    resolve_seed,
)
from stanopencl.inference.settings import build_config
from stanopencl.loader import PathLike, load
from stanopencl.runtime.errors import DataError
from stanopencl.runtime.model import Model


def generate_quantities(
    stan_file: PathLike,
    data: Any = None,
    previous_fit: Any = (),
    *,
    output_dir: PathLike | None = None,
    output_format: str | None = None,
    sig_figs: int | None = None,
    time_fmt: str | None = None,
    variables: Sequence[str] | None = None,
    seed: int | None = None,
    **options: Any,
) -> Fit:
    """Run the generated quantities block at each draw of `previous_fit`.

    `previous_fit` is a result of stanopencl or cmdstanpy, a Zarr store, a Stan CSV file, or a list
    of files. If `transformed data` draws random numbers, `seed` defaults to the earlier run's.
    """
    discard_cmdstanpy_options(options)
    check_options("generate_quantities", options)
    open_output = partial(
        create_output, OutputOptions(output_dir, output_format, sig_figs, time_fmt)
    )
    previous = PreviousFit(previous_fit)
    program = parse_file(stan_file, options.get("include_paths", ()))
    seed = resolve_seed(previous.seed if seed is None and has_random_data(program) else seed)
    with load(stan_file, data, seed=seed, **options) as model:
        return Fit(
            write_quantities(
                model, program, previous, previous.chain_ids, seed, open_output, variables
            )
        )


def write_quantities(
    model: Model,
    program: tree.Program,
    previous: PreviousFit,
    chain_ids: Sequence[int],
    seed: int,
    open_output: OutputFactory,
    variables: Sequence[str] | None = None,
) -> list[Path]:
    generated = model.param_names(include_gq=True)[model.param_num() :]
    if not generated:
        raise DataError(f"{model.file} has no generated quantities")
    if has_random_data(program):
        previous.warn_if_data_differs(seed, model.backend)
    generated_variables = list(dict.fromkeys(map(get_variable_name, generated)))
    converter = DrawConverter(model, variables or generated_variables, seed, chain_ids)
    points = [
        unconstrain_draws(model, program.parameters, chain, previous.digit_count)
        for chain in previous.read_parameters(model.param_names())
    ]
    configs = [
        build_config("generate_quantities", {"fitted_params": source, "num_chains": 1}, n, seed)
        | describe_backend(model)
        for n, source in zip(chain_ids, previous.file_names, strict=True)
    ]
    with open_output(f"{Path(model.file).stem}-gq", chain_ids) as output:
        output.write_header(model.file, configs, converter.names)
        for start in range(0, max(map(len, points)), converter.max_batch_draws):
            batch = [chain[start : start + converter.max_batch_draws] for chain in points]
            for chain, rows in enumerate(converter.convert_points(batch)):
                output.append_rows(chain, rows)
        converter.report_nans()
    return output.paths
