import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl.context import Context, get_context
from stanopencl.runtime.opencl.matrix import DeviceMatrix, MatrixView, Triangle

CUBE = np.arange(1.0, 25).reshape(2, 3, 4)


@pytest.fixture(params=[False, True], ids=["in-order", "out-of-order"])
def context(request):
    return get_context(out_of_order=request.param)


@pytest.mark.parametrize("order", ["F", "C"])
@pytest.mark.parametrize(
    ("array", "rows", "columns"),
    [
        (CUBE, 2, 12),
        (CUBE[0].T, 4, 3),
        (CUBE[:, 1, ::-2], 2, 2),
        (np.broadcast_to(np.int32(7), (3, 2)), 3, 2),
        (CUBE[0, 0].astype(">f8"), 4, 1),
        (np.array(5.0), 1, 1),
        (np.zeros((3, 0)), 3, 0),
    ],
)
def test_upload_has_the_layout_and_round_trips(context, array, rows, columns, order):
    matrix = DeviceMatrix.from_host(context, array, order)
    assert (matrix.rows, matrix.columns) == (rows, columns)
    memory = np.empty(array.size, matrix.dtype)
    matrix.read(memory)
    assert memory.tolist() == array.flatten(order).tolist()
    assert matrix.copy().to_host().tolist() == array.tolist()


def test_source_may_be_overwritten_at_once(context):
    array = np.ones(1 << 21)
    matrix = DeviceMatrix.from_host(context, array)
    array[::-1] = 0
    assert matrix.to_host().all()


def test_transfers_touch_the_start_of_the_buffer_and_are_counted(context):
    matrix = DeviceMatrix.from_host(context, np.zeros(4))
    counts = context.transfers
    counts.uploads = counts.uploaded_bytes = counts.downloads = counts.downloaded_bytes = 0
    matrix.write(np.array([1.0, 2]))
    matrix.read(first := np.empty(3))
    assert first.tolist() == [1, 2, 0]
    assert (counts.uploads, counts.uploaded_bytes) == (1, 16)
    assert (counts.downloads, counts.downloaded_bytes) == (1, 24)
    assert matrix.read_events == matrix.write_events == []


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros(2, np.int64), np.zeros(4)[::2]])
def test_host_array_that_does_not_fit_is_refused(context, array):
    matrix = DeviceMatrix(context, 4)
    for transfer in (matrix.read, matrix.write):
        with pytest.raises(ValueError, match="expected at most 4 of float64|contiguous"):
            transfer(array)


@pytest.mark.parametrize("order", ["F", "C"])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_fill_zeros_clears_only_its_matrix(context, order, dtype):
    array = CUBE[0].astype(dtype)
    matrix = DeviceMatrix.from_host(context, array, order)
    zeros = matrix.copy()
    zeros.fill_zeros()
    assert (matrix.to_host() == array).all()
    assert not zeros.to_host().any()


def test_view_tracks_its_layout_and_triangle():
    view = MatrixView("x", 5, 100, 4, 3, 1, 4, Triangle.LOWER)
    assert MatrixView("x", 5, 100, 3, 4, 4, 1, Triangle.UPPER) == view.T and view == view.T.T
    assert view[1:, 1:] == MatrixView("x", 10, 100, 3, 2, 1, 4, Triangle.LOWER)
    assert MatrixView("x", 7, 100, 1, 2, 4, 1, Triangle.FULL) == view[2:, :1].T


def test_release_is_idempotent_and_final(context):
    matrix = DeviceMatrix(context, 8)
    matrix.fill_zeros()
    matrix.release()
    matrix.release()
    assert matrix.write_events == []
    with pytest.raises(RuntimeError, match="released"):
        matrix.to_host()


def test_too_large_a_matrix_gives_both_sizes(context):
    with pytest.raises(Unavailable, match=r"needs 8,000,000,000,000,000 bytes.*allows [\d,]+"):
        DeviceMatrix(context, 10**9, 10**6)


@pytest.mark.parametrize("shape", [(9001, 7), (7, 9001), (301, 5, 70)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_array_arrives_whole_in_either_order(context, shape, order):
    array = np.random.default_rng(0).normal(size=shape)
    for source in (array, np.asfortranarray(array), array[::2]):
        actual = DeviceMatrix.from_host(context, source, order).to_host()
        np.testing.assert_array_equal(actual, source)


@pytest.mark.parametrize("shape", [(600, 500), (3, 100_000), (100_000, 3), (50, 60, 100)])
@pytest.mark.parametrize("shares_host_memory", [True, False])
def test_upload_to_unified_memory_makes_no_temporary_copy(shape, shares_host_memory):
    context = Context(replace(get_context().info, shares_host_memory=shares_host_memory), False)
    array = np.random.default_rng(0).integers(0, 1000, shape)
    expected = array.copy()
    tracemalloc.start()
    try:
        matrix = DeviceMatrix.from_host(context, array, "F", dtype=np.int32)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    array[...] = 0
    assert (peak_bytes < matrix.nbytes / 4) == shares_host_memory
    assert context.transfers.uploaded_bytes == 4 * array.size
    np.testing.assert_array_equal(matrix.to_host(), expected)
