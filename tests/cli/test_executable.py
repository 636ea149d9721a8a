import json
import subprocess
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest

import stanopencl
from stanopencl.cli.executable import dispatch
from stanopencl.cli.executable.arguments import parse_arguments
from stanopencl.cli.main import main
from stanopencl.runtime.errors import Unavailable

PROGRAM = """// '$(touch injected)' "`touch injected`"
    data { real m; real limit; }
    parameters { vector[2] x; }
    model { x[1] ~ normal(m, 1); x[2] ~ normal(x[1], 0.1); }
    generated quantities { real y = 2 * x[1]; if (x[1] > limit) reject("over the limit"); }"""
DATA = {"m": 3, "limit": 100}


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a 'directory'")
    (directory / "body.stan").write_text(PROGRAM)
    (directory / "model.stan").write_text("#include body.stan\n")
    arguments = ["-I", str(directory), "--executable", str(directory / "model")]
    assert main(["compile", str(directory / "model.stan"), *arguments]) == 0
    for path in directory.glob("*.stan"):
        path.unlink()
    assert [path.name for path in directory.iterdir()] == ["model"]
    return directory / "model"


@pytest.fixture
def run(launcher, tmp_path, monkeypatch):
    """Run a command line in this process, in a directory that has data.json."""
    monkeypatch.chdir(tmp_path)
    Path("data.json").write_text(json.dumps(DATA))
    return lambda line: dispatch.main(str(launcher), ["data", "file=data.json", *line.split()])


def test_cmdstanpy_runs_each_method(launcher, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    model = cmdstanpy.CmdStanModel(exe_file=launcher)
    fit = model.sample(DATA | {"limit": 5}, chain_ids=3, seed=1, output_dir="out")
    assert fit.draws().shape == (1000, 4, 10) and fit.inv_metric.shape == (4, 2)
    np.testing.assert_allclose(fit.x.mean(axis=0), 3, atol=0.15)
    assert "over the limit" in caplog.text
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".csv", ".json", ".txt"}
    reloaded = cmdstanpy.from_output_files(fit.csv_files + fit.config_files)
    assert reloaded.chain_ids == cmdstanpy.from_output_files("out").chain_ids == [3, 4, 5, 6]
    assert not Path("injected").exists()
    laplace = model.laplace_sample(DATA, seed=1)
    np.testing.assert_allclose(laplace.mode.x, 3, rtol=1e-6)
    np.testing.assert_allclose(model.generate_quantities(DATA, laplace).y, laplace.y, atol=1e-5)
    paths = model.pathfinder(DATA, seed=1, inits=fit.create_inits())
    np.testing.assert_allclose([laplace.x.std(axis=0), paths.x.std(axis=0)], 1, atol=0.15)
    assert model.log_prob({"x": [4, 4]}, DATA).to_numpy().tolist() == [[-0.5, -1, 0]]
    with pytest.raises(RuntimeError, match="the data has no variable m"):
        model.sample({"limit": 1})


def test_sample_prints_progress_and_overwrites_its_output(run, capsys):
    for _ in range(2):
        line = "id=2 sample num_warmup=30 num_samples=25 algorithm=hmc metric=dense_e"
        assert run(f"{line} output refresh=20") == 0
    lines = capsys.readouterr().out.splitlines()
    iterations = [line for line in lines if line.startswith("Iteration")][-5:]
    assert [int(line.split()[1]) for line in iterations] == [1, 20, 31, 50, 55]
    assert iterations[-1] == "Iteration: 55 / 55 [100%]  (Sampling)"
    assert lines[-2].endswith("seconds (Total)")
    assert sorted(path.name for path in Path().iterdir()) == ["data.json", "output.csv"]
    fit = stanopencl.Fit("output.csv")
    assert (fit.chain_ids, fit.draw_counts, fit.metric_type) == ([2], [25], "dense_e")


def test_generated_quantities_include_saved_warmup(run):
    assert run("sample num_warmup=3 num_samples=2 save_warmup=1 output file=draws.csv") == 0
    assert run("generate_quantities fitted_params=draws.csv") == 0
    expected = stanopencl.Fit("draws.csv").stan_variable("y", inc_warmup=True)
    assert len(expected) == 5 and stanopencl.Fit("output.csv").y == pytest.approx(expected)


def test_each_chain_has_its_own_files(run):
    for chain_id in (5, 6):
        Path(f"init_{chain_id}.json").write_text(json.dumps({"x": [chain_id, 0]}))
    line = "id=5 sample num_chains=2 num_samples=1 algorithm=fixed_param"
    assert run(f"{line} init=init.json output file=a.csv,b.csv") == 0
    assert stanopencl.Fit(["a.csv", "b.csv"]).y.tolist() == [10, 12]
    assert run(f"{line} init=init_6.json output file=c") == 0
    assert stanopencl.Fit(["c_5.csv", "c_6.csv"]).y.tolist() == [12, 12]
    assert run("output file=d.csv,e.csv method=sample num_samples=1 algorithm=fixed_param") == 0
    assert stanopencl.Fit(["d.csv", "e.csv"]).chain_ids == [1, 2]


def test_log_prob_reads_unconstrained_points_and_csv(run):
    Path("points.json").write_text('{"params_r": [[3, 3], [5, 5]]}')
    assert run("log_prob unconstrained_params=points.json") == 0
    assert stanopencl.Fit("output.csv").lp__.tolist() == [0, -2]
    assert run("optimize output file=mode.csv") == 0
    assert run("log_prob constrained_params=mode.csv") == 0
    assert stanopencl.Fit("output.csv").lp__ == pytest.approx([0], abs=1e-9)


def test_an_unconverged_optimizer_is_not_reported_as_converged(run, capsys):
    assert run("optimize iter=1") == 0
    assert "Not converged" in capsys.readouterr().out
    assert stanopencl.Fit("output.csv").converged__ == [40]


def test_arguments_belong_to_the_innermost_open_group():
    line = "sample algorithm=hmc engine=nuts max_depth=5 stepsize=2 adapt engaged=0 thin=3 id=4"
    assert parse_arguments(line.split()) == {
        "method": "sample",
        "algorithm": "hmc",
        "engine": "nuts",
        "max_depth": 5,
        "stepsize": 2.0,
        "engaged": False,
        "thin": 3,
        "id": 4,
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no method is given"),
        ("sample delta=0.9", "delta=0.9 is unknown, or is outside of its group"),
        ("sample thin=x", "thin is 'x'; expected an integer"),
        ("sample thin", "expected thin=VALUE"),
        ("sample algorithm=mala", "expected one of hmc, fixed_param"),
        ("sample optimize", "both sample and optimize"),
        ("sample num_chains=0", "expected at least 1"),
        ("sample num_chains=3 output file=a.csv,b.csv", "names 2 files, for 3 chains"),
        ("optimize output file=data.json", "names an input file"),
        ("optimize output file=missing/a.csv", "No such file or directory"),
        ("optimize opencl device=0", "both platform and device"),
        ("laplace", "laplace needs mode=FILE"),
        ("log_prob constrained_params=data.json", "does not exist in data.json: name=x"),
    ],
)
def test_invalid_command_lines(run, capsys, line, message):
    assert run(line) != 0
    error = capsys.readouterr().err.splitlines()[-1]
    assert error.startswith("Exception: ") and message in error


@pytest.mark.parametrize(
    "line",
    ["method=variational iter=5", "optimize algorithm=newton", "sample init=a.R", "pathfinder"],
)
def test_cmdstan_gets_what_opencl_cannot_run(run, tmp_path, monkeypatch, capfd, line):
    def raise_unavailable(self):
        raise Unavailable("there is no device")

    def run_and_exit(path, command, environment):
        raise SystemExit(subprocess.run(command, env=environment).returncode)

    monkeypatch.setattr(
        "stanopencl.cli.executable.methods.Invocation.load_model", raise_unavailable
    )
    monkeypatch.setattr(dispatch, "build_sampler", lambda text, name: Path("/bin/echo"))
    monkeypatch.setattr(dispatch.os, "execve", run_and_exit)
    with pytest.raises(SystemExit, match="0"):
        run(f"{line} num_threads=4")
    output = capfd.readouterr()
    assert output.out == f"data file=data.json {line}\n"
    assert "model.stan runs on CmdStan" in output.err
    assert ("there is no device" in output.err) == (line == "pathfinder")


def test_compile_replaces_only_a_launcher(tmp_path, capsys):
    (source := tmp_path / "model.stan").write_text(PROGRAM)
    statuses = [
        main(["compile", str(source), "--executable", str(path)])
        for path in (tmp_path / "model", tmp_path / "model", source)
    ]
    assert statuses == [0, 0, 1] and source.read_text() == PROGRAM
    assert "not replaced" in capsys.readouterr().err
