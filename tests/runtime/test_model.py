"""The interface of a generated model, and what it promises about transfers, events and errors."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import stanopencl
from stanopencl.loader import load_text
from stanopencl.runtime.errors import Rejection, Unavailable, UsageError
from stanopencl.runtime.opencl import context as contexts
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from tests.processes import run_python

PROGRAM = """\
data {
  int N, K;
  matrix[N, K] X;
  vector[N] y;
  array[N] int group;
}
transformed data {
  matrix[N, K] Q = qr_thin_Q(X);
  vector[N] unused = 2 * y;
}
parameters {
  vector[K] beta;
  vector[40] scale;
}
transformed parameters {
  real<upper=100> total = sum(beta);
}
model {
  y ~ normal(Q * beta, scale[group]);
}
"""
N, K = 3000, 3
RNG = np.random.default_rng(0)
DATA = {"N": N, "K": K, "X": RNG.normal(size=(N, K)), "y": RNG.normal(size=N)}
DATA["group"] = 1 + np.arange(N) % 40
POINTS = RNG.uniform(0.5, 2, (8, K + 40))
REJECTED_POINT = np.where(np.arange(K + 40) == K + 16, -1.5, POINTS[0])


def load_model(data=DATA):
    return load_text(PROGRAM, data, backend="opencl")


@pytest.fixture(scope="module")
def model():
    with load_model() as model:
        yield model


def flatten_result(result):
    return np.append(*result).tolist()


def list_live_matrices():
    return [x for x in gc.get_objects() if isinstance(x, DeviceMatrix) and x.buffer]


def test_data_is_uploaded_once():
    transfers = get_context().transfers
    before = transfers.uploaded_bytes
    model = load_model()
    copied = {name: x.nbytes for name, x in vars(model).items() if name.endswith("_opencl__")}
    assert copied == {"Q_opencl__": 8 * N * K, "y_opencl__": 8 * N, "group_opencl__": 4 * N}
    # The rest is the order in which to sum each group's rows.
    assert transfers.uploaded_bytes - before < sum(copied.values()) + 5 * N
    uploads, size, downloads = transfers.uploads, transfers.uploaded_bytes, transfers.downloads
    for point in POINTS:
        model.log_density_gradient(point)
    assert transfers.uploads - uploads == transfers.downloads - downloads == len(POINTS)
    assert transfers.uploaded_bytes - size == POINTS.nbytes


def test_no_event_outlives_a_call(model):
    def count_events():
        matrices = [x for name, x in vars(model).items() if name.endswith("_opencl__")]
        matrices += [
            x for e in model._engine.executables.values() for x in e.call.matrices.values()
        ]
        return sum(len(x.read_events) + len(x.write_events) for x in matrices)

    for call in (model.log_density, model.log_density_gradient, model.param_constrain):
        call(POINTS)
        assert count_events() == 0
    with pytest.raises(Rejection):
        model.log_density_gradient(REJECTED_POINT)
    assert count_events() == 0


def measure_memory_growth():
    """Return the growth in bytes of host and device memory over 100,000 calls."""
    model = load_model(DATA | {"N": 40} | {name: DATA[name][:40] for name in ("X", "y", "group")})

    def measure_after_calls(count):
        for number in range(count):
            try:
                model.log_density_gradient(POINTS[0] if number % 500 else REJECTED_POINT)
            except Rejection:
                assert number % 500 == 0
        device = sum(x.nbytes for x in list_live_matrices())
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        return np.array([pages * os.sysconf("SC_PAGE_SIZE"), device])

    before = measure_after_calls(5000)
    return measure_after_calls(100_000) - before


@pytest.mark.slow
def test_memory_stays_flat_over_100_000_calls():
    # A subprocess, because the heap left by other tests could hide or mimic a leak.
    call = f"print(*__import__('runpy').run_path({__file__!r})['measure_memory_growth']())"
    host, device = map(int, run_python("-c", call).stdout.split())
    assert device <= 0 and host < 2_000_000


def test_error_names_function_argument_element_and_line(model):
    before = flatten_result(model.log_density_gradient(POINTS[0]))
    with pytest.raises(RuntimeError) as caught:
        model.log_density_gradient(REJECTED_POINT)
    for fragment in (
        "normal_lpdf",
        "Scale parameter[17] is -1.5",
        "line 19",
        "y ~ normal(Q * beta",
    ):
        assert fragment in str(caught.value)
    assert flatten_result(model.log_density_gradient(POINTS[0])) == before
    with pytest.raises(Rejection, match="total is 150"):
        model.param_constrain(np.full(K + 40, 50), include_tp=True)


@pytest.mark.parametrize("command", ["matrix.cl.enqueue_copy", "kernel.enqueue_nd_range_kernel"])
def test_out_of_memory_is_reported_and_the_model_recovers(model, command, monkeypatch):
    def raise_memory_error(*arguments, **keywords):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    before = flatten_result(model.log_density_gradient(POINTS[0]))
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="other programs"):
        patch.setattr(f"stanopencl.runtime.opencl.{command}", raise_memory_error)
        model.log_density_gradient(POINTS[1])
    assert flatten_result(model.log_density_gradient(POINTS[0])) == before


def test_rejected_point_does_not_affect_its_batch(model):
    values, gradients = model.log_density_gradient([POINTS[0], REJECTED_POINT, POINTS[1]])
    assert values[1] == -np.inf and np.isnan(gradients[1]).all()
    for row, point in ((0, POINTS[0]), (2, POINTS[1])):
        assert flatten_result((values[row], gradients[row])) == flatten_result(
            model.log_density_gradient(point)
        )
    assert model.log_density(np.empty((0, K + 40))).shape == (0,)


@pytest.mark.parametrize("out_of_order", [False, True])
def test_threads_get_the_same_bits(out_of_order, model, monkeypatch):
    expected = [flatten_result(model.log_density_gradient(point)) for point in POINTS]
    monkeypatch.setattr(contexts, "get_context", partial(get_context, out_of_order=out_of_order))
    with ThreadPoolExecutor(4) as pool:
        actual = pool.map(load_model().log_density_gradient, [*POINTS] * 25)
        assert list(map(flatten_result, actual)) == expected * 25


def test_storage_order_does_not_matter_and_arrays_may_be_reused():
    text = """
    data { matrix[5, 3] X; array[2] matrix[3, 4] W; }
    parameters { vector[3] b; }
    model { target += dot_self(X * b) + sum(sin(b' * W[2])); }
    """
    X, W, b = RNG.normal(size=(5, 3)), RNG.normal(size=(2, 3, 4)), RNG.normal(size=3)
    expected = 2 * X.T @ X @ b + W[1] @ np.cos(b @ W[1])

    def make_read_only(x):
        return np.broadcast_to(x, x.shape)

    def make_strided(x):
        return np.repeat(x, 2, axis=-1)[..., ::2]

    def make_reversed_view(x):
        return x[::-1].copy()[::-1]

    for convert in (np.array, np.asfortranarray, make_read_only, make_strided, make_reversed_view):
        inputs = [convert(x.copy()) for x in (X, W, b)]
        model = load_text(text, {"X": inputs[0], "W": inputs[1]}, backend="opencl")
        for array in (x for x in inputs[:2] if x.flags.writeable):
            array[...] = np.nan
        gradient = model.log_density_gradient(inputs[2])[1]
        model.log_density_gradient(b + 1)
        np.testing.assert_allclose(gradient, expected, rtol=1e-12)


def test_out_and_point_shapes_are_checked(model):
    out = np.empty(K + 40)
    assert model.log_density_gradient(POINTS[0], out=out)[1] is out
    with pytest.raises(ValueError, match="out must be"):
        model.log_density_gradient(POINTS[0], out=out[1:])
    with pytest.raises(ValueError, match=r"expected \(43,\)"):
        model.log_density(POINTS[0][1:])


@pytest.mark.parametrize(("name", "value"), [("sede", 1), ("backend", "cuda")])
def test_bad_option_is_a_usage_error(name, value):
    with pytest.raises(UsageError, match=name):
        load_text(PROGRAM, DATA, **{name: value})


def test_wrong_device_lists_the_others():
    with pytest.raises(Unavailable, match=get_context().info.id):
        load_text(PROGRAM, DATA, device="9:9")


def test_fallback_has_the_same_interface(capsys, tmp_path):
    path = tmp_path / "complex.stan"
    path.write_text("parameters { real a; } model { target += -norm(to_complex(a * a, 0)); }")
    with pytest.raises(Unavailable, match="complex numbers"):
        stanopencl.load(path, backend="opencl")
    with stanopencl.load(path) as model:
        assert model.backend == "stan" and "complex numbers" in capsys.readouterr().err
        assert flatten_result(model.log_density_gradient([2.0])) == [-16, -32]
        assert model.log_density([[1.0], [2.0]]).tolist() == [-1, -16]
        assert model.param_names() == model.param_unc_names() == ["a"]
        assert model.param_unconstrain(model.param_constrain([3.0])) == [3]
