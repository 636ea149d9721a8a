"""Sampling as users call it: options, files, and the tools that read them."""

import json
import re
import resource
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import arviz
import cmdstanpy
import numpy as np
import pytest

import stanopencl
from stanopencl.cli.main import main
from stanopencl.inference.output.writer import format_rows
from stanopencl.runtime.cmdstan.toolchain import find_cmdstan
from stanopencl.runtime.errors import DataError, FatalError, UsageError

ROOT = Path(__file__).parents[2]
PROGRAM = """
data { int N; vector[N] y; }
parameters { real mu; real<lower=0> sigma; tuple(real, simplex[2]) pair; }
transformed parameters { matrix[2, 3] grid = [[1, 2, 3], [4, 5, 6]] * mu; }
model { y ~ normal(mu, sigma); pair.1 ~ std_normal(); }
generated quantities { array[N] int above; for (n in 1:N) above[n] = normal_rng(mu, sigma) > y[n]; }
"""
DATA = {"N": 8, "y": [1.2, 0.4, 2.9, 1.7, 2.2, 0.8, 1.5, 3.1]}
BACKENDS = pytest.mark.parametrize("backend", ["opencl", "stan"])


@pytest.fixture
def path(stan_file):
    return stan_file(PROGRAM)


def run_sampler(path, **options):
    defaults = {"seed": 1, "show_progress": False, "backend": "opencl", "iter_warmup": 200}
    return stanopencl.sample(path, DATA, **defaults | {"iter_sampling": 100} | options)


@BACKENDS
def test_other_tools_read_the_files(backend, path, tmp_path):
    fit = run_sampler(path, backend=backend, output_dir=tmp_path / "a b", save_warmup=True, thin=3)
    assert fit.draws().shape == (34, 4, 7 + 5 + 6 + 8) and len(fit.draws(inc_warmup=True)) == 101
    cmdstanpy_fit = cmdstanpy.from_output_files(tmp_path / "a b")
    assert cmdstanpy_fit.column_names == fit.column_names
    np.testing.assert_array_equal(cmdstanpy_fit.draws(inc_warmup=True), fit.draws(inc_warmup=True))
    np.testing.assert_array_equal(cmdstanpy_fit.stan_variable("grid"), fit.stan_variable("grid"))
    np.testing.assert_allclose(cmdstanpy_fit.step_size, fit.method_variables()["stepsize__"][0])
    assert cmdstanpy_fit.inv_metric.shape == (4, 4)
    assert fit.settings["backend"] == cmdstanpy_fit.config.backend == backend
    assert fit.settings["device"] == cmdstanpy_fit.config.device
    assert re.fullmatch("CPU" if backend == "stan" else r"\d+:\d+ \(.+\)", fit.settings["device"])
    grid = fit.to_arviz().posterior["grid"].values
    assert np.array_equal(grid[..., 1, 0], 4 * fit.to_arviz().posterior["mu"].values)
    assert fit.stan_variable("pair").shape == fit.stan_variables()["pair"].shape == (136,)

    subset_fit = run_sampler(path, backend=backend, variables=["mu", "grid"])
    assert [name for name in subset_fit.columns if name[-2:] != "__"][:2] == ["mu", "grid.1.1"]
    assert subset_fit.settings["unsaved_parameters"] == "sigma, pair"
    inference_data = arviz.from_cmdstan(list(map(str, subset_fit.csv_files)))
    assert np.array_equal(
        inference_data.posterior["mu"].values.ravel(), subset_fit.stan_variable("mu")
    )
    command = [find_cmdstan() / "bin/stansummary", "-s", "8", "-c", tmp_path / "summary.csv"]
    subprocess.run([*command, *subset_fit.csv_files], check=True, capture_output=True)
    lines = (tmp_path / "summary.csv").read_text().splitlines()
    row = dict(
        zip(lines[0].split(","), next(x for x in lines if '"mu"' in x).split(","), strict=True)
    )
    for name in ("Mean", "StdDev", "ESS_bulk", "R_hat"):
        assert subset_fit.summary().loc["mu", name] == pytest.approx(
            float(row[name]), rel=0.1 if "ESS" in name else 1e-6
        )


@BACKENDS
def test_inits_step_size_and_metric_are_used(backend, path):
    inits = [{"mu": 50, "pair": {"1": 3, "2": [0.9, 0.1]}}, {"mu": -50, "sigma": 7}]
    options = {"iter_warmup": 0, "step_size": [1e-7, 2e-7], "max_treedepth": 2, "chains": 2}
    fit = run_sampler(path, backend=backend, inits=inits, inv_metric=[1, 2, 3, 4], **options)
    first = dict(zip(fit.columns, fit.draws()[0].T, strict=True))
    np.testing.assert_allclose(first["mu"], [50, -50], rtol=1e-4)
    np.testing.assert_allclose([first["pair:2.1"][0], first["sigma"][1]], [0.9, 7], rtol=1e-4)
    assert first["stepsize__"].tolist() == [1e-7, 2e-7] and first["treedepth__"].max() == 2
    assert "\n# 1, 2, 3, 4\n" in fit.csv_files[1].read_text()
    assert "maximum depth" in fit.diagnose() and "not mixed" in fit.diagnose()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "dense_e"}, "no option metrics"),
        ({"chains": 0}, "chains is 0"),
        ({"iter_sampling": 1.5}, "iter_sampling is 1.5"),
        ({"adapt_delta": 1}, "adapt_delta is 1"),
        ({"chain_ids": [1, 1]}, "distinct ids"),
        ({"step_size": [1, 2]}, "2 entries, for 4"),
        ({"inv_metric": [1, 2]}, "expected 4"),
        ({"inv_metric": np.eye(4)[0]}, "positive"),
        ({"variables": ["nu"]}, "no variable nu; there are: mu"),
        ({"inits": {"mu": [1, 2]}}, "mu"),
        ({"inits": {"mu": 0, "sigma": -1, "pair": (0, [0.5, 0.5])}}, "not valid"),
    ],
)
def test_bad_options_write_nothing(options, message, path, tmp_path):
    with pytest.raises((UsageError, DataError), match=message):
        run_sampler(path, output_dir=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_no_run_replaces_another(path, tmp_path):
    fits = [run_sampler(path, output_dir=tmp_path / "out", seed=seed) for seed in range(3)]
    assert len(list(tmp_path.glob("out/*"))) == 3 * (4 * 3 + 1)
    (tmp_path / fits[0].csv_files[3].name).write_text("mine")
    with pytest.raises(FileExistsError):
        fits[0].save_csvfiles(tmp_path)
    assert len(list(tmp_path.glob("out/*"))) == 3 * (4 * 3 + 1)
    draws = fits[1].draws()
    fits[1].save_csvfiles(tmp_path / "kept")
    assert len(list(tmp_path.glob("kept/*"))) == 12 and np.array_equal(fits[1].draws(), draws)


def test_numbers_are_written_exactly():
    rows = np.array([[10.0, 0.1, -0.0, 1e300, 100.05], [np.nan, np.inf, -np.inf, 5e-324, 3.0]])
    text = format_rows(rows).decode()
    assert text.startswith("10,0.1,-0,") and text.endswith(",3\n")
    np.testing.assert_array_equal(np.loadtxt(text.splitlines(), delimiter=","), rows)


@pytest.fixture
def start_endless_run(tmp_path, path):
    """Return a function that starts a run that only a signal or a full disk ends."""
    np.savez(tmp_path / "data.npz", **DATA)
    command = [sys.executable, "-m", "stanopencl", "sample", path, "--data", "data.npz"]
    command += ["--iter-sampling", "100000000", "--chains", "2"]
    processes = []

    def start_process(backend, max_file_bytes=2 * 10**9):
        def configure_child():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

        options = {
            "cwd": tmp_path,
            "stderr": subprocess.PIPE,
            "text": True,
            "preexec_fn": configure_child,
        }
        processes.append(subprocess.Popen([*command, "--backend", backend], **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def wait_for_bytes(process, directory, count):
    while min((f.stat().st_size for f in directory.glob("*.csv")), default=0) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


@BACKENDS
def test_ctrl_c_leaves_readable_draws(backend, start_endless_run, tmp_path):
    process = start_endless_run(backend)
    wait_for_bytes(process, tmp_path, 10**6)
    process.send_signal(signal.SIGINT)
    assert "the draws so far are in" in process.communicate()[1] and process.returncode == 130
    fit = stanopencl.Fit(sorted(tmp_path.glob("*.csv")))
    assert abs(fit.stan_variable("mu").mean() - np.mean(DATA["y"])) < 0.1


@pytest.mark.slow
def test_memory_does_not_grow_with_the_draws(start_endless_run, tmp_path):
    process, sizes = start_endless_run("opencl"), []
    for count in (5 * 10**6, 10**8):
        wait_for_bytes(process, tmp_path, count)
        sizes.append(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]))
    assert (sizes[1] - sizes[0]) * resource.getpagesize() < 5 * 10**6


def test_full_disk_leaves_readable_draws(start_endless_run, tmp_path):
    process = start_endless_run("opencl", max_file_bytes=3 * 10**6)
    assert re.search(r"\.csv: File too large", process.communicate()[1]) and process.returncode == 1
    assert len(stanopencl.Fit(sorted(tmp_path.glob("*.csv"))).draws()) > 5000


def test_inference_commands_run(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data.json").write_text(json.dumps(DATA))
    common = [str(path), "--data", "data.json", "--seed", "3"]
    assert main(["sample", *common, "--chain-ids", "5", "--variables", "mu", "sigma", "pair"]) == 0
    out, err = capsys.readouterr()
    assert "R_hat" in out and re.search("No divergences|Warning: ", out) and " divergences" in err
    files = sorted(map(str, tmp_path.glob("*.csv")))
    assert [name[-6:] for name in files] == ["_5.csv", "_6.csv", "_7.csv", "_8.csv"]
    assert main(["generate-quantities", *common, "--previous-fit", *files]) == 0
    above = stanopencl.Fit(sorted(tmp_path.glob("*-gq-*.csv"))).stan_variable("above")
    assert above.shape == (4000, 8) and above[:, 1].mean() > 0.8 > 0.2 > above[:, 7].mean()
    assert main(["optimize", *common]) == 0
    assert re.search(r"mu +1\.72[45]", capsys.readouterr().out)
    assert main(["sample", *common, "--thin", "0"]) == 2


def test_model_with_no_parameters_is_sampled(stan_file):
    path = stan_file("generated quantities { int k = poisson_rng(3); }")
    fit = stanopencl.sample(path, seed=1, backend="opencl")
    assert abs(fit.stan_variable("k").mean() - 3) < 0.15 and fit.draws().shape == (1000, 4, 3)


def test_rejection_in_generated_quantities_keeps_the_draw(stan_file, capsys):
    text = "parameters { real x; } model { x ~ std_normal(); }"
    fit = run_sampler(stan_file(text + "generated quantities { real<lower=0> y = x; }"))
    x, y = fit.stan_variable("x"), fit.stan_variable("y")
    np.testing.assert_array_equal(y, np.where(x < 0, np.nan, x))
    assert capsys.readouterr().err.count("y is -") == 1


@BACKENDS
def test_optimize_finds_the_mode(backend, path):
    mode = stanopencl.optimize(path, DATA, seed=1, backend=backend)
    assert mode.stan_variable("mu") == pytest.approx(np.mean(DATA["y"]), abs=1e-6)
    assert mode.stan_variable("sigma") == pytest.approx(np.std(DATA["y"]), abs=1e-6)
    shifted = stanopencl.optimize(path, DATA, seed=1, backend=backend, jacobian=True)
    assert shifted.stan_variable("sigma") == pytest.approx(np.std(DATA["y"], ddof=1), abs=1e-6)
    with pytest.raises(FatalError, match="limit of 1 iterations"):
        stanopencl.optimize(path, DATA, seed=1, backend=backend, iter=1)


def test_optimize_steps_back_from_a_rejection(stan_file):
    path = stan_file("parameters { real x; } model { 0.01 ~ normal(0, x); }")
    mode = stanopencl.optimize(path, inits={"x": 0.5}, backend="opencl")
    assert mode.stan_variable("x") == pytest.approx(0.01, rel=1e-5)


def test_examples_run(capsys):
    scipy = runpy.run_path(str(ROOT / "examples/with_scipy.py"))
    assert (
        np.abs(scipy["compute_loss"](scipy["mode"])[1]).max() < 1e-4 and (scipy["errors"] > 0).all()
    )
    runpy.run_path(str(ROOT / "examples/with_nutpie.py"))
    assert float(re.findall(r"^mu +(\S+)$", capsys.readouterr().out, re.M)[0]) == pytest.approx(
        6.5, abs=0.6
    )
