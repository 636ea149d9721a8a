"""Hessians and their products with vectors, from central differences of batched gradients."""

from collections.abc import Callable

import numpy as np

from stanopencl.runtime.errors import Rejection

GradientFunction = Callable[[np.ndarray], np.ndarray]  # by point; NaN for a rejected one

_RELATIVE_STEP = np.finfo(float).eps ** (1 / 3)
_MAX_STEP_IN_DEVIATIONS = 1e-3
_SHRINK_FACTOR, _MAX_SHRINKS = 8, 6
_BLOCK_ELEMENTS = 2**21


def compute_hessian(compute_gradients: GradientFunction, point: np.ndarray) -> np.ndarray:
    dimension = len(point)
    hessian, block_size = np.empty((dimension, dimension)), _BLOCK_ELEMENTS // (dimension + 1) + 1
    for start in range(0, dimension, block_size):
        axes = np.eye(min(block_size, dimension - start), dimension, start)
        hessian[start : start + block_size] = multiply_hessian(compute_gradients, point, axes)
    return (hessian + hessian.T) / 2


def multiply_hessian(
    compute_gradients: GradientFunction, point: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Return the product of the Hessian at `point` with each row of `vectors`.

    A step shrinks while it ends at a rejected point, or is long for the curvature that it measures.
    """
    lengths = np.max(np.abs(vectors) / np.maximum(np.abs(point), 1), axis=1, initial=0)
    products, pending = np.zeros(vectors.shape), np.flatnonzero(lengths)
    relative_step = _RELATIVE_STEP
    for _ in range(1 + _MAX_SHRINKS):
        if not len(pending):
            break
        factors = relative_step / lengths[pending, None]
        steps = factors * vectors[pending]
        forward, backward = np.split(compute_gradients(point + np.vstack([steps, -steps])), 2)
        with np.errstate(all="ignore"):
            changes = (forward - backward) / 2
            products[pending] = changes / factors
            is_short = np.abs(np.sum(steps * changes, axis=1)) <= _MAX_STEP_IN_DEVIATIONS**2
        pending, relative_step = pending[~is_short], relative_step / _SHRINK_FACTOR
    if not np.isfinite(products).all():
        raise Rejection(
            "the Hessian cannot be computed: points next to this one are rejected, or their "
            "gradient is not finite"
        )
    return products
