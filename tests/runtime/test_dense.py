"""The device-wide matrix routines against NumPy, for two chains with different matrices."""

from dataclasses import replace
from itertools import product as combinations

import numpy as np
import pytest

from stanopencl.runtime.dense import factors
from stanopencl.runtime.dense.products import emit_product
from stanopencl.runtime.dense.routine import Routine
from stanopencl.runtime.opencl.matrix import DeviceMatrix, MatrixView, Triangle

CHAINS = 2
ORDERS = [0, 1, 2, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257, 450]
MASKS = {Triangle.FULL: lambda x: x, Triangle.LOWER: np.tril, Triangle.UPPER: np.triu}


def make_random_matrices(rows, columns):
    return np.random.default_rng([rows, columns]).normal(size=(CHAINS, rows, columns))


def run_routine(context, operation, outputs, inputs, order="F", chain_count=CHAINS):
    """Yield the results of `operation`, with NaN around every operand.

    `outputs` are shapes and `inputs` are values, each paired with a `Triangle`. All chains share an
    input that has one matrix.
    """
    nan_outputs = [(np.full((chain_count, *shape), np.nan), t) for shape, t in outputs]
    buffers, operands = {}, []
    for index, (values, triangle) in enumerate([*nan_outputs, *inputs]):
        count, rows, columns = values.shape
        elements = (values.mT if order == "F" else values).reshape(count, rows * columns)
        padded = np.pad(elements, [(0, 0), (3, 3)], constant_values=np.nan)
        buffers[str(index)] = DeviceMatrix.from_host(context, padded.ravel())
        strides = (1, rows) if order == "F" else (columns, 1)
        chain_stride = padded.shape[1] if count > 1 else 0
        operands.append(MatrixView(str(index), 3, chain_stride, rows, columns, *strides, triangle))
    workspace = MatrixView("workspace", 0, 0, 0, 0, 0, 0)
    operation(sizing_routine := Routine(context, workspace), *operands)
    operation(
        routine := Routine(context, replace(workspace, chain_stride=sizing_routine.workspace_size)),
        *operands,
    )
    buffers["workspace"] = DeviceMatrix.from_host(
        context, np.full(chain_count * sizing_routine.workspace_size, np.nan)
    )
    routine.build()
    routine.enqueue(buffers, chain_count)
    for x in operands[: len(outputs)]:
        elements = buffers[x.buffer].to_host().reshape(chain_count, -1)
        assert np.isnan(elements[:, [0, 1, 2, -3, -2, -1]]).all()
        yield np.array([c.reshape((x.rows, x.columns), order=order) for c in elements[:, 3:-3]])


def assert_close(actual, expected):
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-10 * np.abs(expected).max(initial=0)
    )


@pytest.mark.parametrize("order", "FC")
@pytest.mark.sampled(3)
def test_products_match_numpy(profiled_context, order):
    shapes = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (65, 9, 63), (31, 200, 129), (300, 70, 1)]
    shapes += [(1, 70, 300), (129, 1, 130), (5, 20_000, 3), (70, 1500, 17), (1700, 40, 2600)]
    for m, k, n in shapes:
        a, b = make_random_matrices(m, k), make_random_matrices(k, n)
        inputs = [(a, Triangle.FULL), (b, Triangle.FULL)]
        assert_close(
            *run_routine(profiled_context, emit_product, [((m, n), Triangle.FULL)], inputs, order),
            a @ b,
        )


@pytest.mark.parametrize("order", "FC")
@pytest.mark.parametrize("shape", [(130, 21, 10), (21, 1000, 15), (1, 37, 65)], ids=str)
@pytest.mark.sampled(5)
def test_product_with_shared_operand_is_independent_of_chain_count(profiled_context, shape, order):
    (m, k, n), rng = shape, np.random.default_rng(0)
    a, b = rng.normal(size=(6 if m < n else 1, m, k)), rng.normal(size=(1 if m < n else 6, k, n))

    def multiply_matrices(chains):
        inputs = [(x[chains] if len(x) > 1 else x, Triangle.FULL) for x in (a, b)]
        outputs = [((m, n), Triangle.FULL)]
        return next(
            run_routine(profiled_context, emit_product, outputs, inputs, order, len(chains))
        )

    batch = multiply_matrices(list(range(6)))
    assert_close(batch, a @ b)
    assert np.array_equal(multiply_matrices([5])[0], batch[5])


@pytest.mark.parametrize("n", [2, 65, 200])
def test_triangular_products_match_numpy(profiled_context, n):
    for triangles in combinations(MASKS, repeat=3):
        a, b = (
            MASKS[triangles[1]](make_random_matrices(n, n)),
            MASKS[triangles[2]](make_random_matrices(n, n) + 1),
        )
        (actual,) = run_routine(
            profiled_context,
            emit_product,
            [((n, n), triangles[0])],
            [(a, triangles[1]), (b, triangles[2])],
        )
        assert_close(actual, MASKS[triangles[0]](a @ b))


def make_positive_definite(n):
    return make_random_matrices(n, n) @ make_random_matrices(n, n).mT + np.eye(n)


def fill_upper_with_nan(a):
    return np.where(np.tri(a.shape[-1]), a, np.nan)


@pytest.mark.parametrize("order", "FC")
@pytest.mark.sampled(3)
def test_cholesky_and_its_inverse_read_only_the_lower_triangle(profiled_context, order):
    for n in ORDERS:
        a, outputs = make_positive_definite(n), [((n, n), Triangle.LOWER)]
        (factor,) = run_routine(
            profiled_context,
            factors.emit_cholesky,
            outputs,
            [(fill_upper_with_nan(a), Triangle.FULL)],
            order,
        )
        assert_close(factor, np.linalg.cholesky(a))
        inputs = [(fill_upper_with_nan(factor), Triangle.FULL)]
        (actual,) = run_routine(
            profiled_context, factors.emit_lower_inverse, outputs, inputs, order
        )
        assert_close(actual, np.linalg.inv(factor))


@pytest.mark.parametrize("index", [0, 63, 64, 129])
def test_indefinite_matrix_marks_only_its_own_chain(profiled_context, index):
    a = make_positive_definite(130)
    a[0, index, index] = 0
    (factor,) = run_routine(
        profiled_context,
        factors.emit_cholesky,
        [((130, 130), Triangle.LOWER)],
        [(a, Triangle.FULL)],
    )
    assert np.isnan(factor[0, index, index])
    assert_close(factor[1], np.linalg.cholesky(a[1]))


def invert_matrices(context, a, order="F"):
    n = a.shape[-1]
    outputs = [((n, n), Triangle.FULL), ((n, 1), Triangle.FULL)]
    return run_routine(context, factors.emit_inverse, outputs, [(a, Triangle.FULL)], order)


@pytest.mark.parametrize("order", "FC")
@pytest.mark.sampled(3)
def test_inverse_and_determinant_match_numpy(profiled_context, order):
    for n in ORDERS:
        a = make_random_matrices(n, n) * (
            1 - np.eye(n) * (n > 1)
        )  # a zero diagonal needs row swaps
        actual, pivots = invert_matrices(profiled_context, a, order)
        assert_close(actual, np.linalg.inv(a))
        sign, logarithm = np.linalg.slogdet(a)
        assert_close(np.sign(pivots).prod(axis=(1, 2)), sign)
        assert_close(np.log(np.abs(pivots)).sum(axis=(1, 2)), logarithm)


def test_singular_matrix_has_no_inverse_and_a_zero_determinant(profiled_context):
    a = make_random_matrices(40, 40)
    a[0, :, 20] = 0
    actual, pivots = invert_matrices(profiled_context, a)
    assert np.isnan(actual[0]).all() and pivots[0].prod() == 0
    assert_close(actual[1], np.linalg.inv(a[1]))
