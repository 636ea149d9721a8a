"""`RunOutput` in both formats: uneven chains, late counts, adaptation, and saved states."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest

from stanopencl import Fit
from stanopencl.inference.nuts.state import STATISTICS
from stanopencl.inference.runs import OutputOptions, create_output, reopen_output
from stanopencl.inference.settings import Settings
from stanopencl.runtime.cmdstan.toolchain import find_cmdstan
from stanopencl.runtime.errors import DataError

pytestmark = pytest.mark.parametrize("output_format", ["csv", "zarr"])
COLUMNS = [*STATISTICS, "mu", *(f"m.{i}.{j}" for j in (1, 2, 3) for i in (1, 2))]


def create_rows(chain, start, stop):
    rows = np.sin(np.arange(start, stop)[:, None] ** 2 + np.arange(len(COLUMNS)) + 100 * chain)
    rows[:, 2:6] = 0.5, 3, 7, 0
    return rows


def append_rows(output, chain, count, is_warmup=False):
    start = output.chains[chain].warmup_rows + output.chains[chain].sampling_rows
    rows = create_rows(chain, start, start + count)
    output.append_rows(chain, rows[:, :7], rows[:, 7:], is_warmup=is_warmup)


def start_output(directory, output_format):
    return create_output(OutputOptions(directory, output_format), "model.stan", [1, 2])


def write_header(output):
    settings = Settings(chains=2, seed=1, save_warmup=True, iter_sampling=20)
    output.write_header("model.stan", [settings.build_config(n) for n in (0, 1)], COLUMNS)


def finish_warmup(output, inv_metric=(1.0, 2.0), metric_type=None):
    output.update_counts(num_warmup=5)
    for chain in (0, 1):
        append_rows(output, chain, 5 - output.chains[chain].warmup_rows, is_warmup=True)
        output.write_adaptation(chain, 0.5, np.array(inv_metric), metric_type)


def finish_sampling(output, draw_count):
    output.update_counts(num_samples=draw_count)
    output.update_metadata({"gradient_count": 7 * draw_count})
    for chain in (0, 1):
        append_rows(output, chain, draw_count - output.chains[chain].sampling_rows)
        output.update_timing(chain, 1, draw_count)


def check_finished_run(paths, draw_count):
    """Return cmdstanpy's reading of the run, which validates the counts and the comments."""
    fit = Fit(paths)
    expected = np.stack([create_rows(chain, 0, 5 + draw_count) for chain in (0, 1)], axis=1)
    np.testing.assert_array_equal(fit.draws(inc_warmup=True), expected)
    np.testing.assert_array_equal(fit.draws(), expected[5:])
    assert fit.gradient_count == 7 * draw_count and fit.settings["num_samples"] == str(draw_count)
    assert fit.csv_files[0].read_text().count("Elapsed Time") == 1
    other = cmdstanpy.from_output_files(fit.csv_files[0].parent)
    np.testing.assert_array_equal(other.draws(inc_warmup=True), expected)
    return other


@pytest.mark.parametrize(
    ("metric_type", "inv_metric"),
    [("diag_e", [1.5, 2]), ("dense_e", [[2, 0.1], [0.1, 3]]), ("unit_e", [1.0, 1.0])],
)
def test_late_counts_and_every_metric_are_read(output_format, metric_type, inv_metric, tmp_path):
    with start_output(tmp_path, output_format) as output:
        write_header(output)
        assert Fit(output.paths).gradient_count is None
        finish_warmup(output, inv_metric, "unit_e" if metric_type == "unit_e" else None)
        append_rows(output, 1, 33)
        finish_sampling(output, 50)
    other = check_finished_run(output.paths, 50)
    assert other.metric_type == Fit(output.paths).settings["metric"] == metric_type
    assert metric_type == "unit_e" or other.inv_metric.tolist() == [inv_metric] * 2
    command = [find_cmdstan() / "bin/stansummary", *other.csv_files]
    summary = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "iter=50; warmup=5" in summary and "m[2,3]" in summary


def test_reopening_discards_later_writes(output_format, tmp_path):
    with start_output(tmp_path / "run", output_format) as output:
        write_header(output)
        append_rows(output, 0, 3, is_warmup=True)
        state = json.loads(json.dumps(output.save_state()))
        finish_warmup(output, [[1.0]])
        output.append_rows(0, np.ones((70, len(COLUMNS))))
        finish_sampling(output, 70)
    (tmp_path / "run").rename(tmp_path / "moved")
    with reopen_output(tmp_path / "moved", state) as output:
        fit = Fit(output.paths)
        assert list(map(len, fit.read_chains([0], inc_warmup=True))) == [3, 0]
        assert fit.gradient_count is None and not list(tmp_path.rglob("*metric*"))
        finish_warmup(output)
        finish_sampling(output, 30)
    assert check_finished_run(output.paths, 30).metric_type == "diag_e"


def test_finished_run_is_extended(output_format, tmp_path):
    with start_output(tmp_path, output_format) as output:
        write_header(output)
        finish_warmup(output)
        finish_sampling(output, 9)
    for draw_count in (9, 100, 1100):
        with reopen_output(tmp_path, output.save_state()) as output:
            finish_sampling(output, draw_count)
        check_finished_run(output.paths, draw_count)


def test_missing_rows_are_an_error(output_format, tmp_path):
    with start_output(tmp_path, output_format) as output:
        write_header(output)
        finish_warmup(output)
        append_rows(output, 0, 9)
        state = output.save_state()
    path = next(tmp_path.glob("*_1.csv" if output_format == "csv" else "*/posterior/mu/c.*"))
    os.truncate(path, path.stat().st_size - 8)
    with pytest.raises(DataError, match=path.name), reopen_output(tmp_path, state):
        pass


def write_until_killed(directory, pipe):
    """Extend the run in `directory` repeatedly, with a checkpoint after each step."""
    checkpoint = Path(directory, "checkpoint")
    while True:
        with reopen_output(directory, json.loads(checkpoint.read_text())) as output:
            finish_sampling(output, output.chains[0].sampling_rows + 7)
            checkpoint.with_suffix(".new").write_text(json.dumps(output.save_state()))
            checkpoint.with_suffix(".new").replace(checkpoint)
            output.append_rows(0, np.ones((200, len(COLUMNS))))
        os.write(pipe, b".")


KILLER = """
import os, signal, sys, time
from tests.inference.test_output import write_until_killed
for index in range(12):
    (reader, writer), start = os.pipe(), time.perf_counter()
    if not (pid := os.fork()):
        write_until_killed(sys.argv[1], writer)
    os.close(writer)
    assert os.read(reader, 1)
    time.sleep((time.perf_counter() - start) * index / 12)  # a fraction of the next step
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
"""


def test_sigkill_at_any_moment_loses_no_saved_row(output_format, tmp_path):
    with start_output(tmp_path, output_format) as output:
        write_header(output)
        finish_warmup(output)
        (tmp_path / "checkpoint").write_text(json.dumps(output.save_state()))
    subprocess.run(
        [sys.executable, "-c", KILLER, tmp_path], check=True, cwd=Path(__file__).parents[2]
    )
    state = json.loads((tmp_path / "checkpoint").read_text())
    row_count = state["chains"][0]["sampling_rows"]
    assert row_count >= 12 * 7
    with reopen_output(tmp_path, state) as output:
        finish_sampling(output, row_count + 1)
    check_finished_run(output.paths, row_count + 1)
    assert not list(tmp_path.rglob("*.partial"))
