"""Large results are zero-copy, so each must stay unchanged while anything refers to it."""

import gc
import os

import numpy as np
import pytest

from stanopencl.loader import load_text
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.matrix import DeviceMatrix
from stanopencl.runtime.opencl.pinned_memory import PinnedMemoryPool

D = 20_000


@pytest.fixture
def model():
    text = f"parameters {{ vector[{D}] x; }} model {{ x ~ std_normal(); }}"
    with load_text(text, backend="opencl") as model:
        yield model


def compute_gradient(model, value):
    return model.log_density_gradient(np.full(D, -value))[1]


def test_block_is_reused_only_when_no_view_remains():
    pool, matrix = PinnedMemoryPool(get_context(), D), DeviceMatrix(get_context(), D)
    matrix.fill_zeros()
    view = pool.download(matrix, D).reshape(2, -1)[:, 3:].T
    address = view.ctypes.data - 3 * 8
    assert pool.download(matrix, D).ctypes.data != address
    del view
    assert pool.download(matrix, D).ctypes.data == address


def test_kept_results_outlive_later_calls_and_the_model(model):
    results = []
    for value in range(12):
        results.append(compute_gradient(model, value)[5:])
        compute_gradient(model, 99)[:] = 0
    model.close()
    gc.collect()
    assert [set(result) for result in results] == [{value} for value in range(12)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_has_its_own_copy_of_a_result(model):
    result = compute_gradient(model, 1)
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        os.read(read_end, 1)
        intact = set(result) == {1}
        result[:] = 7
        os._exit(not intact)
    result[:] = 2
    del result
    later = compute_gradient(model, 3)
    os.write(write_end, b"!")
    assert os.waitpid(child, 0)[1] == 0 and set(later) == {3}


def test_values_round_trip_on_a_discrete_device(monkeypatch):
    context = get_context()
    monkeypatch.setattr(type(context.info), "shares_host_memory", property(lambda _: False), False)
    pool, matrix = PinnedMemoryPool(context, 3 * D), DeviceMatrix(context, 3 * D)
    for rows in (3, 1, 2):
        values = np.random.default_rng(rows).normal(size=(D, rows)).T
        pool.upload(values, matrix)
        np.testing.assert_array_equal(pool.download(matrix, values.size), values.ravel())
