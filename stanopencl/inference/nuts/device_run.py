"""Sampling on a device: warmup, then draws, with checkpoints throughout."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from stanopencl.inference.checkpoint import Checkpoint
from stanopencl.inference.distributed.chain_group import ChainGroup
from stanopencl.inference.distributed.cluster import Cluster
from stanopencl.inference.draw_conversion import DrawConverter, create_generators
from stanopencl.inference.initial_points import find_initial_points
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.auto_warmup import AutoWarmup
from stanopencl.inference.nuts.batches import BatchRunner
from stanopencl.inference.nuts.chains import DENSITY_OPTIONS
from stanopencl.inference.nuts.snapshot import Snapshot
from stanopencl.inference.nuts.stan_warmup import run_stan_warmup
from stanopencl.inference.nuts.state import STATISTICS, Position, create_initial_position
from stanopencl.inference.nuts.window import Window
from stanopencl.inference.optimization.objective import Objective
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.inference.progress import Progress
from stanopencl.inference.rejections import SAMPLING, WARMUP, RejectionLog
from stanopencl.inference.settings import Settings
from stanopencl.runtime.errors import DataError, DeviceError, Unavailable
from stanopencl.runtime.execution.engine import Engine


class DeviceRun:
    """A sampling run. Its constructor validates the inputs, before any output file exists."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        variables: Sequence[str] | None,
        snapshot: Snapshot | None = None,
    ) -> None:
        self._model, self._settings = model, settings = cluster.model, settings
        self._converter = DrawConverter(model, variables, settings.seed, settings.chain_ids)
        self.column_names = self._converter.names
        if not settings.fixed_param:
            draw_capacity = self._converter.max_batch_draws
            self._chains = ChainGroup(cluster, settings, draw_capacity)
            self._batches = BatchRunner(self._chains)
        if snapshot is None:
            generators = create_generators(settings.seed, settings.chain_ids, 0)
            points = find_initial_points(model, settings.inits, generators)
            position = create_initial_position(settings, points).replace_fields(gradient_count=1)
            snapshot = Snapshot(position, position)
        self._snapshot, self._window_index = snapshot, 0
        self._objective = Objective(model, jacobian=True, remaining_iterations=0)

    @contextmanager
    def open_run(
        self, output: RunOutput, progress: Progress, checkpoint: Checkpoint
    ) -> Iterator[None]:
        """Run warmup, for `sample_draws` to be called in the context."""
        self._output, self._progress, self._checkpoint = output, progress, checkpoint
        self._converter.skip_draws([c.warmup_rows + c.sampling_rows for c in output.chains])
        self._time = time.perf_counter()
        with ExitStack() as cleanup:  # The callbacks run in reverse order, also after an error.
            cleanup.push(checkpoint.report_interruption)
            cleanup.callback(self._converter.report_nans)
            if not self._settings.fixed_param:
                cleanup.callback(self._chains.close)
                cleanup.callback(_report_rejections, self._chains, self._model.engine)
            cleanup.callback(progress.close)
            cleanup.enter_context(checkpoint.interrupts.defer_signals())
            checkpoint.start_run(self._snapshot)
            if not (self._settings.fixed_param or self._snapshot.metrics):
                self._run_warmup()
            yield
            checkpoint.finish_run(self._snapshot)

    @property
    def iteration_count(self) -> int:
        """The argument of the latest `sample_draws`, also of one before the run was resumed."""
        return self._snapshot.iteration_count

    def sample_draws(self, iteration_count: int) -> None:
        """Continue until each chain has run `iteration_count` iterations after warmup."""
        snapshot = self._snapshot
        snapshot.iteration_count = iteration_count
        if self._settings.fixed_param:
            self._run_fixed_param(iteration_count)
        else:
            last_iteration = snapshot.position.state["first_iteration"] + iteration_count
            position = snapshot.position.replace_fields(last_iteration=last_iteration)
            self._chains.restart_chains(position, snapshot.metrics)
            self._batches.run_to_last_iteration(self._handle_draws)
            snapshot.position = self._chains.read_position()
        self._output.update_counts(num_samples=iteration_count)
        self._update_totals()

    def _run_fixed_param(self, iteration_count: int) -> None:
        total = self._settings.count_saved_draws(iteration_count)
        done_count, batch_size = (
            self._output.chains[0].sampling_rows,
            self._converter.max_batch_draws,
        )
        for start in range(done_count, total, batch_size):
            count = min(batch_size, total - start)
            points = [np.tile(point, (count, 1)) for point in self._snapshot.position.points]
            for chain, rows in enumerate(self._converter.convert_points(points)):
                self._output.append_rows(chain, np.zeros((count, 2)), rows)
            iteration = min((start + count) * self._settings.thin, iteration_count)
            self._snapshot.position = self._snapshot.position.replace_fields(
                iteration=iteration, is_sampling=1
            )
            self._progress.set_progress("sampling", [iteration], iteration_count, 0)
            if self._checkpoint.is_due():
                self._save_checkpoint()

    def _run_warmup(self) -> None:
        settings, snapshot, output = self._settings, self._snapshot, self._output
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            if settings.metric == "auto":
                warmup = AutoWarmup(
                    self._run_window, self._objective, settings, self._chains.schedule
                )
                position, metrics, summary = warmup.run_stages(snapshot.initial_position)
                self._progress.print_notice(summary)
                output.update_metadata({"adaptation": summary})
            else:
                position, metrics = run_stan_warmup(
                    self._run_window, snapshot.initial_position, settings
                )
        iteration = position.state["iteration"]
        output.update_counts(num_warmup=iteration[0])
        is_dense = settings.metric == "dense_e" or all(metric.is_dense for metric in metrics)
        for chain, step_size in enumerate(position.state["step"]):
            metric, given = metrics[chain % len(metrics)], settings.inv_metric[chain]
            inv_metric = metric.compute_covariance() if is_dense else metric.compute_variances()
            inv_metric = inv_metric if given is None or settings.adapts_metric else given
            name = None if settings.metric == "auto" else settings.metric
            output.write_adaptation(chain, step_size, inv_metric, name)
        self._update_totals()
        snapshot.metrics = metrics
        snapshot.position = position.replace_fields(
            is_sampling=1,
            first_iteration=iteration,
            thin=settings.thin,
            divergences=0,
            max_depth=settings.max_treedepth,
        )

    def _run_window(
        self,
        position: Position,
        length: int,
        estimate_metrics: Callable[[], list[Metric]],
        *,
        with_gradients: bool = False,
        stores_points: bool = False,
    ) -> Window:
        snapshot, index = self._snapshot, self._window_index
        self._window_index += 1
        is_stored = index < snapshot.window_count
        window = self._checkpoint.load_window(index) if is_stored else snapshot.window
        if window is None:
            position = position.replace_fields(last_iteration=position.state["iteration"] + length)
            metrics = estimate_metrics()
            window = Window.create(metrics, position, length, with_gradients, stores_points)
        elif (window.length, window.has_gradients) != (length, with_gradients):
            raise DataError(
                f"cannot resume: window {index + 1} of warmup in {self._checkpoint.directory} is "
                "not the one that this installation would run"
            )
        if not is_stored:
            snapshot.window = window
            self._chains.restart_chains(window.position, window.metrics, with_gradients)
            self._batches.run_to_last_iteration(lambda draws: self._handle_draws(draws, window))
            window.position = snapshot.position = self._chains.read_position()
            self._checkpoint.save_window(index, window)
            snapshot.window, snapshot.window_count = None, index + 1
        return window

    def _handle_draws(
        self, draws: list[np.ndarray], window: Window | None = None
    ) -> Callable[[], None]:
        state, settings, saved = self._chains.state.copy(), self._settings, draws
        if window:
            starts = state["iteration"] - list(map(len, draws))
            saved = [
                rows[-start % settings.thin :: settings.thin] if settings.save_warmup else rows[:0]
                for rows, start in zip(draws, starts, strict=True)
            ]
        points = slice(len(STATISTICS), len(STATISTICS) + self._snapshot.position.points.shape[1])
        values = self._converter.convert_points([rows[:, points] for rows in saved])
        position = self._chains.read_position() if self._checkpoint.is_due() else None

        def write_draws() -> None:
            for chain, rows in enumerate(saved):
                statistics = rows[:, : len(STATISTICS)]
                self._output.append_rows(chain, statistics, values[chain], is_warmup=bool(window))
                if window:
                    window.add_draws(chain, draws[chain])
            total = settings.iter_warmup if window else self._snapshot.iteration_count
            self._progress.set_progress(
                "warmup" if window else "sampling",
                state["iteration"] - state["first_iteration"],
                total,
                int(state["divergences"].sum()),
            )
            if position:
                self._snapshot.position = position
                if window:
                    window.position = position
                self._save_checkpoint()

        return write_draws

    def _save_checkpoint(self) -> None:
        self._update_totals()
        self._checkpoint.save_snapshot(self._snapshot)

    def _update_totals(self) -> None:
        snapshot, previous_time, self._time = self._snapshot, self._time, time.perf_counter()
        is_sampling = bool(snapshot.metrics) or self._settings.fixed_param
        snapshot.seconds[int(is_sampling)] += self._time - previous_time
        for chain in range(self._settings.chains):
            self._output.update_timing(chain, *snapshot.seconds)
        snapshot.host_gradient_count += self._objective.evaluation_count
        self._objective.evaluation_count = 0
        count = snapshot.position.state["gradient_count"].sum() + snapshot.host_gradient_count
        self._output.update_metadata({"gradient_count": int(count)})


def _report_rejections(chains: ChainGroup, engine: Engine) -> None:
    log = RejectionLog(is_interrupted=isinstance(sys.exception(), KeyboardInterrupt))
    stages = (WARMUP, SAMPLING)
    counts = np.column_stack([chains.state[f"{n}_rejections"] for n in ("warmup", "sampling")])
    if not counts.any():
        return
    try:
        # The counts are known without the device, whose failure may be what ended the run.
        with suppress(DeviceError, Unavailable):
            points, density = chains.read_rejected_points(), engine.get_executable("density")
            # Chains and stages alternate, so that the log's time limit excludes none of them.
            indices = np.arange(points.shape[2])[:, None, None]
            for index, chain, stage in np.argwhere(indices < counts):
                point = points[chain, stage, index][None]
                explain = partial(density.explain_failure, point, DENSITY_OPTIONS)
                log.explain_rejection(stages[stage], explain)
    finally:
        for name, total in zip(stages, counts.sum(axis=0).tolist(), strict=True):
            log.totals[name] = total
        log.report_proposals()
