"""Sampling with CmdStan's executable, in one process for each chain."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import stanio

from stanopencl.inference.initial_points import check_initial_values
from stanopencl.inference.nuts.cmdstan_console import Console
from stanopencl.inference.output.reader import StanCsvReader, print_warning
from stanopencl.inference.output.run_output import RunOutput
from stanopencl.inference.output.writer import (
    create_csv_files,
    flatten_config,
    get_variable_name,
    select_columns,
)
from stanopencl.inference.progress import Progress
from stanopencl.inference.rejections import NanCounter, RejectionLog
from stanopencl.inference.settings import Settings
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import FatalError
from stanopencl.runtime.model import Model

# CmdStan's seed also determines the transformed data, so an extension changes only the chain id.
_CHAIN_ID_STRIDE = 10_000


class CmdStanRun:
    def __init__(self, model: Model, settings: Settings, variables: Sequence[str] | None) -> None:
        self._model, self._settings, self._variables = model, settings, variables
        names = model.param_names(include_tp=True, include_gq=True)
        first_generated = model.param_num(include_tp=True)
        selected = select_columns(names, variables)
        self.column_names = [names[n] for n in selected]
        generated = [n for n in selected if n >= first_generated]
        self._nan_counter = NanCounter([names[n] for n in generated])
        # Negative indices, because the sampler's columns come first.
        self._generated_columns = [n - len(names) for n in generated]
        check_initial_values(model, settings.inits)
        self._executable = model.stan.build_sampler()
        self._lock, self._stopping = threading.Lock(), False
        self._processes: list[subprocess.Popen[str]] = []
        self._consoles: list[Console] = []
        self._extension: Settings | None = None
        self.iteration_count = 0

    @contextmanager
    def open_run(self, output: RunOutput, progress: Progress) -> Iterator[None]:
        self._output, self._progress = output, progress
        try:
            yield
        finally:
            progress.close()
            self._report_rejections()

    def sample_draws(self, iteration_count: int) -> None:
        """Continue until each chain has run `iteration_count` iterations after warmup."""
        settings = self._settings.replace_fields(iter_sampling=iteration_count)
        self._output.update_counts(num_samples=iteration_count)
        if settings.target_ess:
            self._run_round(self._extension or settings, iteration_count)
        else:
            with self._output.receive_csv_files() as paths:
                self._run_chains(settings, paths)
        self.iteration_count = iteration_count

    def _run_round(self, settings: Settings, iteration_count: int) -> None:
        """Append the draws of new processes, and prepare those that would continue from them."""
        output = self._output
        row_count = settings.count_saved_draws(iteration_count) - output.chains[0].sampling_rows
        settings = settings.replace_fields(iter_sampling=row_count * settings.thin)
        with tempfile.TemporaryDirectory(dir=output.directory) as directory:
            paths = create_csv_files(Path(directory), self._model.file, settings.chain_ids)
            try:
                self._run_chains(settings, paths)
            finally:
                readers = list(map(StanCsvReader, paths))
                for chain, reader in enumerate(readers):
                    (self._append_draws if self._extension else output.copy_chain)(chain, reader)
            if not row_count:
                return
            self._extension = settings.replace_fields(
                iter_warmup=0,
                adapt_engaged=False,
                chain_ids=[chain_id + _CHAIN_ID_STRIDE for chain_id in settings.chain_ids],
                inits=list(map(self._read_last_draw, readers)),
            )
            adaptations = [a for reader in readers if (a := reader.read_adaptation())]
            if settings.adapt_engaged:
                self._extension.step_size, self._extension.inv_metric, _ = zip(
                    *adaptations, strict=True
                )

    def _append_draws(self, chain: int, reader: StanCsvReader) -> None:
        for rows in reader.read_sampling_batches(print_warning):
            self._output.append_rows(chain, rows)
        timings = (self._output.chains[chain].timing, reader.read_timing())
        self._output.update_timing(chain, *np.sum([t for t in timings if t], axis=0))

    def _read_last_draw(self, reader: StanCsvReader) -> Data:
        [rows] = deque(filter(len, reader.read_sampling_batches(print_warning)), 1)
        names = set(map(get_variable_name, self._model.param_names()))
        variables = stanio.parse_header(",".join(reader.columns))
        return Data({name: variables[name].extract_reshape(rows[-1]).tolist() for name in names})

    def _run_chains(self, settings: Settings, paths: Sequence[Path]) -> None:
        process_count = settings.parallel_chains or os.cpu_count()
        consoles, self._stopping = [Console() for _ in paths], False
        self._consoles += consoles
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(process_count) as pool:
            self._model.stan.write_data(Path(name, "data.json"))
            jobs = [
                pool.submit(self._run_chain, settings, n, path, Path(name), consoles[n])
                for n, path in enumerate(paths)
            ]
            counters = list(map(_DivergenceCounter, paths))
            try:
                while True:
                    done, running = wait(jobs, 0.2)
                    for job in done:
                        job.result()
                    divergences = sum(counter.update_count() for counter in counters)
                    self._show_progress(settings, consoles, divergences)
                    if not running:
                        break
            finally:
                with self._lock:
                    self._stopping = True
                    for process in self._processes:
                        process.kill()
                wait(jobs)
                for path in paths:
                    self._finalize_csv(path)

    def _show_progress(self, settings: Settings, consoles: list[Console], divergences: int) -> None:
        """Show the mean iteration, since some chains may be waiting for a core."""
        iteration = sum(console.iteration for console in consoles) // len(consoles)
        stage, total = "warmup", settings.max_warmup
        if iteration >= total:
            stage, iteration = "sampling", self.iteration_count + iteration - total
            total = self.iteration_count + settings.iter_sampling
        self._progress.set_progress(stage, [iteration], total, divergences)

    def _report_rejections(self) -> None:
        log = RejectionLog()
        for console in self._consoles:
            for stage, message in console.rejections:
                log.add_message(stage, message)
        log.report_proposals()
        self._nan_counter.report_counts(log)

    def _run_chain(
        self, settings: Settings, chain: int, path: Path, directory: Path, console: Console
    ) -> None:
        config, init = settings.build_config(chain), settings.inits[chain]
        if isinstance(init, Data):
            init.write_json(file := directory / f"init_{chain}.json")
            init = file
        if (
            (metric := settings.inv_metric[chain]) is not None
            and settings.metric != "unit_e"
            and not settings.fixed_param
        ):
            file = directory / f"metric_{chain}.json"
            file.write_text(json.dumps({"inv_metric": metric.tolist()}))
            config["method"]["sample"]["algorithm"]["hmc"]["metric_file"] = file
        output = {
            "file": path.name,
            "refresh": 10,
            "sig_figs": 17 if settings.target_ess else self._output.sig_figs or 17,
            "save_cmdstan_config": True,
        }
        config |= {"data": {"file": directory / "data.json"}, "init": init, "output": output}
        arguments, previous_value = [], None
        for _, name, value in flatten_config(config):
            if (
                value is not None or name != previous_value
            ):  # "method=sample" already opens "sample"
                arguments.append(name if value is None else f"{name}={value}")
            previous_value = value
        with self._lock:
            if self._stopping:
                return
            process = subprocess.Popen(
                [self._executable, *arguments],
                cwd=path.parent,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            self._processes.append(process)
        has_print = re.search(r"\bprint\s*\(", self._model.text)
        with process:
            assert process.stdout is not None
            for line in filter(str.strip, process.stdout):
                if console.parse_line(line) and has_print:
                    sys.stdout.write(line)
        if process.returncode and not self._stopping:
            console.discard_fatal_error()
            lines = "".join(console.last_lines)
            cause = f" by signal {-process.returncode}" * (process.returncode < 0)
            raise FatalError(f"CmdStan's chain {settings.chain_ids[chain]} failed{cause}:\n{lines}")

    def _count_nans(self, path: Path) -> None:
        no_nans = np.zeros((1, len(self._generated_columns)), bool)
        with path.open("rb") as file:
            rows = (line.lower() for line in file if not line.startswith(b"#"))
            for row in islice(rows, 1, None):
                if b"nan" in row:
                    fields = row.split(b",")
                    self._nan_counter.add_draws(
                        np.array([[b"nan" in fields[n] for n in self._generated_columns]])
                    )
                else:
                    self._nan_counter.add_draws(no_nans)

    def _finalize_csv(self, path: Path) -> None:
        """Remove a truncated last line, count NaN draws, and keep only the selected columns."""
        with path.open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        if self._generated_columns:
            self._count_nans(path)
        if self._variables is None:
            return
        temporary_path, columns = path.with_suffix(".partial"), None
        with (
            path.open(encoding="utf-8") as source,
            temporary_path.open("w", encoding="utf-8") as target,
        ):
            for line in source:
                if not line.startswith("#"):
                    fields = line.rstrip().split(",")
                    columns = columns or select_columns(fields, self._variables)
                    line = ",".join(fields[n] for n in columns) + "\n"
                target.write(line)
        temporary_path.replace(path)


class _DivergenceCounter:
    """Counts the divergences after warmup in a CSV file that is still being written."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._count, self._is_sampling = path, 0, 0, False

    def update_count(self) -> int:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                self._is_sampling |= line.startswith(b"# Adaptation terminated")
                if self._is_sampling and not line.startswith(b"#"):
                    self._count += line.split(b",", 6)[5] == b"1"
        return self._count
