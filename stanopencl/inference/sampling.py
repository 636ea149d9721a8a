"""`sample` and `resume`: from a Stan file, or a checkpoint, to posterior draws."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from stanopencl.inference import checkpoint as checkpoints
from stanopencl.inference.checkpoint import Checkpoint
from stanopencl.inference.distributed.cluster import Cluster, run_on_cluster
from stanopencl.inference.fit import Fit
from stanopencl.inference.interrupts import Interrupts
from stanopencl.inference.nuts.cmdstan_run import CmdStanRun
from stanopencl.inference.nuts.device_run import DeviceRun
from stanopencl.inference.nuts.snapshot import Snapshot
from stanopencl.inference.nuts.state import STATISTICS
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.inference.progress import Progress
from stanopencl.inference.run_inputs import RunInputs
from stanopencl.inference.runs import (
    ModelInputs,
    OutputFactory,
    OutputOptions,
    check_options,
    create_output,
    describe_backend,
    discard_cmdstanpy_options,
    pop_fields,
    reopen_output,
)
from stanopencl.inference.settings import Settings, check_integer
from stanopencl.inference.stopping import EssTarget
from stanopencl.loader import PathLike
from stanopencl.runtime.errors import UsageError
from stanopencl.runtime.model import Model


def sample(
    stan_file: PathLike,
    data: Any = None,
    *,
    output_dir: PathLike | None = None,
    output_format: str | None = None,
    sig_figs: int | None = None,
    variables: Sequence[str] | None = None,
    show_progress: bool = True,
    time_fmt: str | None = None,
    timeout: float | None = None,
    distribute: str | None = None,
    **options: Any,
) -> Fit:
    """Draw from the posterior with NUTS.

    `options` are the fields of `Settings`, and `backend`, `device` and `include_paths`. Only
    `variables` are saved, if any are named. Without `output_dir` the files last until Python exits.
    `output_format` is "csv", the default with `output_dir` or `sig_figs`, or "zarr". After
    `timeout` seconds it raises `TimeoutError`. Under MPI, `distribute` is "chains" or "rows".
    """
    settings = Settings(**pop_fields(options, Settings))
    discard_cmdstanpy_options(options, "threads_per_chain", "force_one_process_per_chain")
    check_options("sample", options)
    open_output = partial(
        create_output, OutputOptions(output_dir, output_format, sig_figs, time_fmt)
    )
    deadline = None if timeout is None else time.monotonic() + _check_timeout(timeout)

    def run_on_first_rank(cluster: Cluster) -> list[Path]:
        inputs = RunInputs(stan_file, data, options, cluster)
        inputs.load_model(settings.seed, settings.chains)
        create_progress = partial(_DeadlineProgress, show_progress, deadline)
        create_checkpoint = partial(_create_checkpoint, inputs, settings, cluster, distribute)
        return run_sampler(
            cluster, settings, open_output, create_progress, create_checkpoint, variables
        ).paths

    paths, is_first_rank = run_on_cluster(run_on_first_rank, distribute, data)
    return _create_fit(
        paths, ModelInputs(stan_file, data, options), show_progress and is_first_rank
    )


def _create_checkpoint(
    inputs: RunInputs,
    settings: Settings,
    cluster: Cluster,
    distribute: str | None,
    output: RunOutput,
    run: DeviceRun,
    stack: ExitStack,
    interrupts: Interrupts,
) -> Checkpoint:
    (directory := checkpoints.get_checkpoint_directory(output)).mkdir()
    stack.enter_context(checkpoints.lock_directory(directory))

    def describe_run() -> dict[str, Any]:
        return {
            "inputs": inputs.save_description(directory),
            "settings": settings.convert_to_json(),
            "variables": list(dict.fromkeys(map(get_variable_name, run.column_names))),
            "device": cluster.describe_devices(),
        } | ({"distribute": distribute} if distribute else {})

    return Checkpoint(directory, output, describe_run, interrupts)


def _check_timeout(timeout: Any) -> float:
    if isinstance(timeout, bool) or not (isinstance(timeout, Real) and float(timeout) > 0):
        raise UsageError(f"timeout is {timeout!r}; expected a positive number of seconds")
    return float(timeout)


class _DeadlineProgress(Progress):
    """Both backends report progress several times a second, so the deadline is checked then."""

    def __init__(self, is_visible: bool, deadline: float | None) -> None:
        super().__init__(is_visible)
        self._deadline = deadline

    def set_progress(
        self, stage: str, iterations: Iterable[int], total: int | None, divergences: int
    ) -> None:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise TimeoutError(f"the timeout expired during {stage}")
        super().set_progress(stage, iterations, total, divergences)


def run_sampler(
    cluster: Cluster,
    settings: Settings,
    open_output: OutputFactory,
    create_progress: Callable[[], Progress],
    create_checkpoint: Callable[[RunOutput, DeviceRun, ExitStack, Interrupts], Checkpoint],
    variables: Sequence[str] | None = None,
) -> RunOutput:
    """Run a new set of chains, and return their closed output."""
    model = cluster.model
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        settings.fixed_param |= not model.param_unc_num()
        settings.check_dimension(model.param_unc_num())
        if model.backend == "stan" and settings.metric == "auto":
            settings.select_stan_adaptation()
        run = (
            DeviceRun(cluster, settings, variables)
            if model.backend == "opencl"
            else CmdStanRun(model, settings, variables)
        )
        target = EssTarget(model, settings, run.column_names) if settings.target_ess else None
        output = stack.enter_context(open_output(model.file, settings.chain_ids))
        metadata = describe_backend(model) | _describe_unsaved(model, variables)
        configs = [settings.build_config(n) | metadata for n in range(settings.chains)]
        statistics = STATISTICS[:2] if settings.fixed_param else STATISTICS
        output.write_header(model.file, configs, [*statistics, *run.column_names])
        progress = stack.enter_context(create_progress())
        if isinstance(run, DeviceRun):
            checkpoint = create_checkpoint(output, run, stack, interrupts)
            stack.enter_context(run.open_run(output, progress, checkpoint))
        else:
            stack.enter_context(run.open_run(output, progress))
        _sample_draws(run, settings, target, output, progress)
    return output


def resume(
    output_dir: PathLike,
    iter_sampling: int | None = None,
    *,
    device: str | Sequence[str] | None = None,
    show_progress: bool = True,
) -> Fit:
    """Finish the run in `output_dir`, or extend each chain to `iter_sampling` iterations in all.

    On the same device, the draws are those of a run that was not interrupted.
    """
    directory = checkpoints.find_checkpoint_directory(Path(output_dir).absolute())
    (paths, inputs), is_first_rank = run_on_cluster(
        partial(_resume_run, directory, iter_sampling, device, show_progress),
        checkpoints.read_manifest(directory).get("distribute"),
    )
    return _create_fit(paths, inputs, show_progress and is_first_rank)


def _resume_run(
    directory: Path, iter_sampling: int | None, device: Any, show_progress: bool, cluster: Cluster
) -> tuple[list[Path], ModelInputs]:
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        stack.enter_context(checkpoints.lock_directory(directory))
        manifest, snapshot = (
            checkpoints.read_manifest(directory),
            checkpoints.load_snapshot(directory),
        )
        if iter_sampling is not None:
            _check_extension(check_integer("iter_sampling", iter_sampling, 0), snapshot)
            manifest["settings"] |= {"iter_sampling": int(iter_sampling), "target_ess": None}
        settings = Settings(**manifest["settings"])
        inputs = RunInputs.from_description(manifest["inputs"], directory, device, cluster)
        model = inputs.load_model(settings.seed, settings.chains)
        run = DeviceRun(cluster, settings, manifest["variables"], snapshot)
        target = EssTarget(model, settings, run.column_names) if settings.target_ess else None
        output = stack.enter_context(reopen_output(directory.parent, manifest["output"]))
        progress = stack.enter_context(Progress(show_progress))
        if cluster.describe_devices() != manifest["device"]:
            progress.print_notice(
                f"the run started on {manifest['device']}, so rounding may change its later draws"
            )
        checkpoint = Checkpoint(directory, output, lambda: manifest, interrupts)
        stack.enter_context(run.open_run(output, progress, checkpoint))
        _sample_draws(run, settings, target, output, progress)
    return output.paths, inputs.arguments


def _check_extension(iter_sampling: int, snapshot: Snapshot) -> None:
    state = snapshot.position.state
    done_count = ((state["iteration"] - state["first_iteration"]) * state["is_sampling"]).max()
    if iter_sampling < done_count:
        raise UsageError(
            f"iter_sampling is {iter_sampling}, but a chain already has {done_count} iterations; "
            "expected the total for each chain"
        )


def _sample_draws(
    run: DeviceRun | CmdStanRun,
    settings: Settings,
    target: EssTarget | None,
    output: RunOutput,
    progress: Progress,
) -> None:
    if target:
        report = target.sample_until_converged(run.sample_draws, output, run.iteration_count)
        progress.print_notice(report)
    else:
        run.sample_draws(settings.iter_sampling)


def _create_fit(paths: list[Path], inputs: ModelInputs, show_report: bool) -> Fit:
    fit = Fit(paths, inputs)
    if show_report:
        print(fit.report())
    return fit


def _describe_unsaved(model: Model, variables: Sequence[str] | None) -> dict[str, str]:
    """Return the configuration entry from which `Fit.diagnose` names unchecked parameters."""
    if variables is None:
        return {}
    saved = {variables} if isinstance(variables, str) else set(variables)
    parameters = dict.fromkeys(map(get_variable_name, model.param_names()))
    unsaved = [name for name in parameters if name not in saved]
    return {"unsaved_parameters": ", ".join(unsaved)} if unsaved else {}
