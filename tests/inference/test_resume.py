"""Checkpoints: an interrupted run continues to the draws of one that was not."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import stanopencl
from stanopencl.inference import checkpoint
from stanopencl.inference.nuts import batches
from stanopencl.runtime.errors import DataError, UsageError
from stanopencl.runtime.opencl.context import get_context
from tests.inference.sampler import assert_mean, run_sampler, split_chains

PROGRAM = """
data { int D; vector[D] y; }
transformed data { real shift = normal_rng(0, 1); }
parameters { real mu; vector[D] x; }
model { mu ~ normal(shift, 5); x ~ normal(mu, 1); y ~ normal(x, 10); }
generated quantities { real z = normal_rng(mu, 1); }
"""
DATA = {"D": 70, "y": np.linspace(-3, 3, 70)}
OPTIONS = {"chains": 2, "iter_sampling": 60, "save_warmup": True, "thin": 2}


class Crash(Exception):
    pass


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoint, "_MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_MIN_INTERVAL_PER_DURATION", 0)
    monkeypatch.setattr(checkpoint, "sync_paths", lambda paths: None)
    monkeypatch.setattr(batches, "choose_step_count", lambda *_: 150)


def intercept_snapshots(monkeypatch, action, period):
    """Call `action` before every `period`th snapshot, when the output is ahead of the last."""
    save_snapshot, stages = checkpoint.Checkpoint.save_snapshot, []

    def act_and_save(self, snapshot, **options):
        stages.append(bool(snapshot.metrics))
        if len(stages) % period == 0:
            action()
        save_snapshot(self, snapshot, **options)

    monkeypatch.setattr(checkpoint.Checkpoint, "save_snapshot", act_and_save)
    return stages


def assert_same_run(actual, expected):
    np.testing.assert_array_equal(actual.draws(inc_warmup=True), expected.draws(inc_warmup=True))
    for name in ("num_warmup", "num_samples"):
        assert actual.settings[name] == expected.settings[name]


@pytest.mark.parametrize(
    "options",
    [
        {"output_format": "zarr"},
        {"metric": "diag_e", "iter_warmup": 60, "max_treedepth": 5},
        {"metric": "dense_e", "iter_warmup": 60, "max_treedepth": 5},
        {"target_ess": 150, "iter_sampling": None},
    ],
    ids=["auto", "diag_e", "dense_e", "target_ess"],
)
def test_repeated_crashes_change_no_draw(options, stan_file, tmp_path, monkeypatch, request):
    path, options = stan_file(PROGRAM), OPTIONS | options
    expected = run_sampler(path, DATA, **options)
    request.getfixturevalue("frequent_checkpoints")

    def crash():
        raise Crash

    stages = intercept_snapshots(monkeypatch, crash, 25 if "target_ess" in options else 7)
    with pytest.raises(Crash):
        run_sampler(path, DATA, output_dir=tmp_path / "out", **options)
    for _ in range(100):
        try:
            fit = stanopencl.resume(tmp_path / "out", show_progress=False)
            break
        except Crash:
            continue
    assert stages.count(False) > 7 and stages.count(True) > 5
    assert_same_run(fit, expected)


def test_ctrl_c_writes_a_checkpoint_even_without_output_dir(stan_file, monkeypatch, capsys):
    path = stan_file(PROGRAM)
    expected, choose_step_count = run_sampler(path, DATA, **OPTIONS), batches.choose_step_count

    def interrupt(*arguments):
        monkeypatch.setattr(batches, "choose_step_count", choose_step_count)
        signal.raise_signal(signal.SIGINT)
        return 10

    monkeypatch.setattr(batches, "choose_step_count", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_sampler(path, DATA, **OPTIONS)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    directory = capsys.readouterr().err.split("stanopencl resume ")[1].splitlines()[0]
    assert_same_run(stanopencl.resume(directory, show_progress=False), expected)


def test_command_survives_sigterm_and_sigkill(stan_file, tmp_path):
    path, data_file, output = stan_file(PROGRAM), tmp_path / "data.npz", tmp_path / "out"
    np.savez(data_file, **DATA)
    expected = run_sampler(path, DATA, iter_sampling=6000, variables=["mu", "z"], device=None)
    arguments = ["sample", path, "--data", data_file, "--output-dir", output, "--seed", "1"]
    arguments += ["--iter-sampling", "6000", "--variables", "mu", "z"]
    for number, size in ((signal.SIGTERM, 50_000), (signal.SIGKILL, 300_000)):
        command = [sys.executable, "-m", "stanopencl", *arguments, "--quiet"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while not any(file.stat().st_size > size for file in output.glob("*_1.csv")):
                assert process.poll() is None
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(UsageError, match="still in progress"):
                stanopencl.resume(output)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            assert ("stanopencl resume" in process.stderr.read()) == (number == signal.SIGTERM)
        assert process.returncode == -number
        arguments = ["resume", output]
    assert_same_run(stanopencl.resume(output, show_progress=False), expected)


@pytest.mark.slow
@pytest.mark.parametrize("output_format", ["csv", "zarr"])
def test_sigkill_during_writes_changes_no_draw(output_format, stan_file, tmp_path):
    path, data_file, output = stan_file(PROGRAM), tmp_path / "data.npz", tmp_path / "out"
    np.savez(data_file, **DATA)
    options = OPTIONS | {"seed": 1, "output_format": output_format, "target_ess": 100}
    options |= {"iter_sampling": 300, "device": get_context().info.id}
    expected = run_sampler(path, DATA, **options)
    driver = Path(__file__).with_name("kill_driver.py")
    command = [sys.executable, driver, path, data_file, output, json.dumps(options)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert not result.returncode and int(result.stdout) >= 10, result.stderr
    assert_same_run(stanopencl.resume(output, show_progress=False), expected)


@pytest.mark.parametrize("options", [{}, {"output_format": "zarr"}, {"fixed_param": True}], ids=str)
def test_extension_equals_a_longer_run(options, stan_file, tmp_path):
    path = stan_file(PROGRAM)
    expected = run_sampler(path, DATA, **OPTIONS | options)
    run_sampler(path, DATA, output_dir=tmp_path, **OPTIONS | options | {"iter_sampling": 25})
    with pytest.raises(UsageError, match="already has 25 iterations"):
        stanopencl.resume(tmp_path, 24)
    assert_same_run(stanopencl.resume(tmp_path, 60, show_progress=False), expected)
    assert_same_run(stanopencl.resume(tmp_path, show_progress=False), expected)


def test_changed_inputs_are_refused_and_nothing_is_lost(stan_file, tmp_path):
    stan_file(PROGRAM, "body.stan")
    path, data_file = stan_file("#include body.stan\n"), tmp_path / "data.json"
    data = {"D": 70, "y": DATA["y"].tolist()}
    data_file.write_text(json.dumps(data))
    fit = run_sampler(path, data_file, output_dir=tmp_path / "out", **OPTIONS)
    contents = [file.read_bytes() for file in fit.csv_files]
    data_file.write_text(json.dumps(data | {"y": data["y"][::-1]}))
    with pytest.raises(DataError, match=r"data.json has changed since the run started, in y$"):
        stanopencl.resume(tmp_path / "out", 70)
    data_file.write_text(json.dumps(data | {"unused": 1}, indent=1))
    stan_file(PROGRAM.replace("10", "11"), "body.stan")
    with pytest.raises(DataError, match="model.stan, or a file that it includes, has changed"):
        stanopencl.resume(tmp_path / "out", 70)
    assert [file.read_bytes() for file in fit.csv_files] == contents
    stan_file(PROGRAM, "body.stan")
    assert len(stanopencl.resume(tmp_path / "out", 70, show_progress=False).draws()) == 35


def test_unusable_checkpoints_are_refused(stan_file, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="has no checkpoint"):
        stanopencl.resume(tmp_path)
    for _ in range(2):
        run_sampler(stan_file(PROGRAM), DATA, output_dir=tmp_path, **OPTIONS)
    with pytest.raises(UsageError, match="has several runs"):
        stanopencl.resume(tmp_path)
    first, second = tmp_path.glob("*.checkpoint")
    os.truncate(first / "snapshot.npz", 1000)
    with pytest.raises(DataError, match="snapshot.npz is damaged"):
        stanopencl.resume(first)
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(DataError, match="has format version 1"):
        stanopencl.resume(second)


@pytest.mark.parametrize("stage", ["warmup", "sampling"])
def test_stored_checkpoint_of_version_1_resumes(stage, tmp_path):
    """The samples were interrupted with 2 chains, and their manifests have relative paths."""
    shutil.copytree(Path(__file__).parent / "checkpoint_1", tmp_path / "copy")
    stored = stanopencl.Fit(sorted((tmp_path / "copy" / stage).glob("*.csv"))).stan_variable("x")
    fit = stanopencl.resume(tmp_path / "copy" / stage, 1000, show_progress=False)
    assert len(stored) == (0 if stage == "warmup" else 10)
    assert np.isin(stored, fit.stan_variable("x")).all() and fit.metric_type == "dense_e"
    assert_mean(split_chains(fit, "x").prod(axis=2), 1)
