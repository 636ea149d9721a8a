"""What test_distributed.py runs on every rank: mpi_driver.py DIRECTORY SCENARIO."""

import json
import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import stanopencl
from stanopencl.inference import checkpoint
from stanopencl.inference.distributed.cluster import run_on_cluster
from stanopencl.inference.distributed.worker import Worker
from stanopencl.inference.nuts import batches
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError, DeviceError, Rejection, Unavailable
from stanopencl.runtime.opencl.context import get_context
from tests.inference.distributed_cases import OPTIONS, WORKLOADS, create_data

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def compare_with_one_device(case, cluster):
    model = cluster.load_model(case.path, Data(case.data), None, {})
    points = np.random.default_rng(0).uniform(-1, 1, (2, model.param_unc_num()))
    with stanopencl.load(case.path, case.data) as reference:
        expected_density, expected_gradient = reference.log_density_gradient(points)
    density, gradient = model.log_density_gradient(points)
    np.testing.assert_allclose(density, expected_density, rtol=1e-12)
    assert np.abs(gradient - expected_gradient).max() <= 1e-12 * np.abs(gradient).max(), case


def compare_workloads(directory, *names):
    """Compare the named workloads, or all of them."""
    for case in (case for case in WORKLOADS if not names or case.path.stem in names):
        run_on_cluster(partial(compare_with_one_device, case), "rows", case.data)


def sample_large_data(directory):
    """Each device has less memory than the data."""
    path, file, context = directory / "large.stan", directory / "data.npz", get_context()
    data = create_data(40_001, 40)
    context.info = replace(context.info, memory=data["X"].nbytes - 1)
    with pytest.raises(Unavailable, match='distribute="rows" divides it'):
        stanopencl.load(path, file, backend="opencl")
    options = {"chains": 1, "iter_warmup": 40, "iter_sampling": 40, "variables": ["beta", "last"]}
    uploaded_bytes = context.transfers.uploaded_bytes
    run_on_cluster(
        lambda cluster: cluster.load_model(path, Data(file, True), file, {}).file, "rows"
    )
    assert context.transfers.uploaded_bytes - uploaded_bytes < 1.1 * data["X"].nbytes / SIZE
    fit = stanopencl.sample(
        path, file, distribute="rows", output_dir=directory, **OPTIONS | options
    )
    mode = stanopencl.optimize(path, file, distribute="rows", seed=1)
    expected = np.linalg.lstsq(data["X"], data["y"])[0]
    np.testing.assert_allclose(mode.stan_variable("beta"), expected, atol=1e-4)
    assert np.abs(fit.stan_variable("beta").mean(axis=0) - expected).max() < 1 / 40_001**0.5
    np.testing.assert_allclose(mode.stan_variable("mu"), data["X"] @ mode.stan_variable("beta"))
    np.testing.assert_allclose(fit.last, np.exp(fit.beta[:, 0]) * (fit.beta @ data["X"][-1]))


def check_row_errors(directory):
    path, data = directory / "model.stan", create_data(7, 2)
    data["y"][5] = np.nan

    def evaluate(cluster):
        cluster.load_model(path, Data(data), None, {}).log_density(np.zeros(3))

    # The scale, which is 0, fails on every rank, but Stan checks it later.
    with pytest.raises(Rejection, match=r"Random variable\[6\] is nan"):
        run_on_cluster(evaluate, "rows", data)
    with pytest.raises(DataError, match="has no variable y"):
        stanopencl.sample(path, {"N": 1, "K": 1, "X": [[1]]} if RANK else data, distribute="rows")


def inject_failure(patch, distribute, trigger_failure):
    """Make the last rank call `trigger_failure` a few checkpoints after the start."""
    patch.setattr(checkpoint, "_MIN_INTERVAL_SECONDS", 0)
    patch.setattr(batches, "choose_step_count", lambda *_: 50)
    method = "call_chains" if distribute == "chains" else "call_executable"
    original, calls = getattr(Worker, method), []

    def count_and_call(*arguments):
        calls.append(None)
        if RANK == SIZE - 1 and len(calls) == (50 if distribute == "chains" else 350):
            trigger_failure()
        return original(*arguments)

    patch.setattr(Worker, method, count_and_call)


def resume_and_die(directory, distribute):
    inject_failure(pytest.MonkeyPatch(), distribute, partial(os.kill, os.getpid(), signal.SIGKILL))
    stanopencl.resume(directory / "failed", show_progress=False)


def sample_and_raise(directory, distribute):
    """Every rank gets the last one's error."""

    def raise_error():
        raise DeviceError("device lost")

    expectation = pytest.raises(DeviceError, match=f"device lost\non rank {SIZE - 1}")
    with pytest.MonkeyPatch.context() as patch, expectation:
        inject_failure(patch, distribute, raise_error)
        sample_small_data(directory, distribute, "failed")


def sample_small_data(directory, distribute, name="complete"):
    path, output = directory / "model.stan", directory / name
    fit = stanopencl.sample(
        path, create_data(7, 2), distribute=distribute, output_dir=output, **OPTIONS
    )
    (directory / f"rank_{RANK}.json").write_text(json.dumps(fit.draws().shape))


if __name__ == "__main__":
    for scenario in sys.argv[2:]:
        name, *arguments = scenario.split(":")
        globals()[name](Path(sys.argv[1]), *arguments)
