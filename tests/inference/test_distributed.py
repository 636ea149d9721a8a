"""Several devices in one process, and real MPI on the loopback interface."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stanopencl
from stanopencl.inference.distributed.row_model import load_row_model
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import Rejection, Unavailable, UsageError
from stanopencl.runtime.opencl.context import get_context
from tests.inference.distributed_cases import OPTIONS, PROGRAM, TRANSFORMED_PROGRAM, create_data
from tests.models.cases import MODELS, Case


def run_ranks(rank_count, *arguments, check=True):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("mpiexec", path=search_path), "-n", str(rank_count), sys.executable]
    environment = os.environ | {"POCL_MAX_PTHREAD_COUNT": str(get_context().info.compute_units)}
    result = subprocess.run(
        [*command, "-m", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def run_scenarios(rank_count, directory, *scenarios, check=True):
    return run_ranks(rank_count, "tests.inference.mpi_driver", directory, *scenarios, check=check)


def read_draws(directory):
    return stanopencl.Fit(sorted(directory.glob("*.csv"))).draws()


@pytest.mark.parametrize("options", [{}, {"metric": "dense_e", "iter_warmup": 60}], ids=str)
def test_several_devices_give_the_draws_of_one(options, stan_file, capsys):
    path, data, device = stan_file(PROGRAM), create_data(7, 2), get_context().info.id
    expected = stanopencl.sample(path, data, device=device, **OPTIONS | options).draws()
    report = capsys.readouterr().err.partition("the model rejected")[2].splitlines()[0]
    for devices in ([device] * 3, [device] * 5, "all"):
        fit = stanopencl.sample(path, data, device=devices, **OPTIONS | options)
        np.testing.assert_array_equal(fit.draws(), expected)
        assert report in capsys.readouterr().err


@pytest.mark.parametrize("distribute, rank_count", [("chains", 3), ("rows", 2)])
def test_failed_run_resumes_to_the_same_draws(distribute, rank_count, stan_file, tmp_path):
    path = stan_file(PROGRAM)
    names = ("sample_small_data", "sample_and_raise", "resume_and_die")
    scenarios = [f"{name}:{distribute}" for name in names]
    result = run_scenarios(rank_count, tmp_path, *scenarios, check=False)
    assert result.returncode and "signal 9" in result.stdout + result.stderr, result.stderr
    assert "Scale parameter is -" in result.stderr
    assert len({file.read_text() for file in tmp_path.glob("rank_*.json")}) == 1
    run_ranks(rank_count, "stanopencl", "resume", tmp_path / "failed", "--quiet")
    draws = read_draws(tmp_path / "complete")
    np.testing.assert_array_equal(read_draws(tmp_path / "failed"), draws)
    if distribute == "chains":
        device = get_context().info.id
        expected = stanopencl.sample(path, create_data(7, 2), device=device, **OPTIONS).draws()
        np.testing.assert_array_equal(draws, expected)
    else:
        residuals = (draws[..., -1] - draws[..., 7:9] @ create_data(7, 2)["X"][-1]) / draws[..., 9]
        assert abs(residuals.mean()) < 0.2 and 0.85 < residuals.std() < 1.15


def test_rows_match_one_device(stan_file, tmp_path):
    stan_file(PROGRAM)
    (tmp_path / "large.stan").write_text(TRANSFORMED_PROGRAM)
    np.savez(tmp_path / "data.npz", **create_data(40_001, 40))
    run_scenarios(
        3,
        tmp_path,
        "compare_workloads:mixture:softmax:spatial",
        "check_row_errors",
        "sample_large_data",
    )


@pytest.mark.slow
@pytest.mark.parametrize("rank_count", [2, 3, 4])
def test_rows_match_one_device_on_every_workload(rank_count, tmp_path):
    run_scenarios(rank_count, tmp_path, "compare_workloads")


@pytest.mark.parametrize("rank", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_each_of_four_ranks_holds_a_quarter_of_the_rows(rank, stan_file):
    data, context = create_data(40_001, 40), get_context()
    gc.collect()
    initial_bytes = context.allocated_bytes
    with load_row_model(stan_file(TRANSFORMED_PROGRAM), Data(data), rank, 4) as model:
        points = np.array([[0.1], [1e4]]) * np.ones(40)  # The second violates the bound of `mu`.
        model.log_density_gradient(points)
        if not rank:
            values = model.param_constrain(points, include_tp=True)
            expected = [*points[0], *data["X"] @ points[0], np.exp(0.1)]
            np.testing.assert_allclose(values[0], expected, atol=1e-14)
            assert np.isnan(values[1]).all()
            with pytest.raises(Rejection, match=r"mu\[\d+\] is"):
                model.param_constrain(points[1], include_tp=True)
        row_bytes = data["X"].nbytes + data["y"].nbytes
        assert 0.24 < (context.allocated_bytes - initial_bytes) / row_bytes < 0.3


@pytest.mark.parametrize(
    "model, message",
    [
        ("y[2:] ~ normal(a * y[:N - 1], 1);", r"model.stan:2:.*`y` is not used one row at a time"),
        (
            "a ~ normal(log_sum_exp(a * y), 1);",
            r"`y` is used here with `\w+`, which needs all rows",
        ),
    ],
)
def test_indivisible_program_is_refused_with_its_line(model, message, stan_file):
    path = stan_file(
        f"data {{ int N; vector[N] y; }} parameters {{ real a; }}\nmodel {{ {model} }}"
    )
    with pytest.raises(Unavailable, match=message):
        load_row_model(path, Data({"N": 100, "y": np.ones(100)}), 0, 2)


def test_gaussian_process_is_refused():
    case = Case(MODELS / "gp.stan", "N=35")
    with pytest.raises(Unavailable, match=r"gp.stan:\d+.*rows cannot be distributed: `x`"):
        load_row_model(case.path, Data(case.data), 0, 2)


@pytest.mark.parametrize("layout", ["npz", "compressed", "directory"])
def test_numpy_files_are_mapped_where_possible(layout, tmp_path):
    values = {
        "N": np.array(3),
        "X": np.asfortranarray(np.arange(6.0).reshape(3, 2)),
        "e": np.ones(0),
    }
    path = tmp_path if layout == "directory" else tmp_path / "data.npz"
    if layout == "directory":
        for name, value in values.items():
            np.save(path / name, value)
    else:
        (np.savez if layout == "npz" else np.savez_compressed)(path, **values)
    data = Data(path, memory_map=True)
    assert isinstance(data.get("X"), np.memmap) == (layout != "compressed")
    for name, value in values.items():
        np.testing.assert_array_equal(data.read(name, "real", value.shape), value)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"distribute": "columns"}, 'expected "chains", "rows"'),
        ({"device": []}, "device is empty"),
        ({"device": ["0:0", "0:0"], "backend": "stan"}, "cannot use several devices"),
    ],
)
def test_invalid_options_are_refused(options, message, stan_file):
    with pytest.raises(UsageError, match=message):
        stanopencl.sample(stan_file(PROGRAM), create_data(7, 2), **options)
