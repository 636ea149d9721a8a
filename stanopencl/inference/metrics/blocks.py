"""Finds small groups of correlated parameters, such as an item's slope and intercept."""

import numpy as np
from scipy import sparse

from stanopencl.inference.metrics.curvature import Hessian
from stanopencl.inference.metrics.fisher import compute_power
from stanopencl.inference.metrics.metric import (
    Metric,
    get_block_coordinates,
    label_blocks,
    list_blocks,
)

_MIN_CORRELATION = 0.4
_MIN_CORRELATION_Z_SCORE = 4
_PROBE_REPEATS = 2
_MAX_BLOCK_SIZE = 6


def find_correlated_pairs(hessian: Hessian, base: Metric, rng: np.random.Generator) -> np.ndarray:
    """Return pairs of parameters that may dominate each other's rows of the Hessian.

    `base` is diagonal, and scales the Hessian's diagonal to about 1. A probe has random signs, and
    one more for each bit of an index flips those whose index has that bit. So whether a row's
    product changes its sign gives that bit of its dominant column.
    """
    indices = np.arange(base.dimension)
    codes = rng.permutation(base.dimension)
    bits = codes >> np.arange(int(base.dimension - 1).bit_length())[:, None] & 1
    flips = np.vstack([np.ones(base.dimension), 1 - 2 * bits])
    probes = rng.choice([-1.0, 1.0], (_PROBE_REPEATS, 1, base.dimension)) * flips
    products = np.array([[hessian.multiply_vector(base, x) for x in group] for group in probes])
    # The diagonal is known only roughly, and its error would pass for the dominant column.
    diagonal = (products * probes).mean(axis=(0, 1))
    products -= diagonal * probes
    agreement = (products[:, :1] * products[:, 1:]).sum(axis=0)
    decoded = (agreement < 0).T @ (1 << np.arange(len(bits)))
    partners = np.argsort(codes)[np.minimum(decoded, base.dimension - 1)]
    # If two codes share most bits, `diagonal` absorbs much of their element, so this is lenient.
    threshold = (_MIN_CORRELATION / 2) ** 2 * np.abs(diagonal * diagonal[partners])
    is_strong = (products**2).mean(axis=(0, 1)) > threshold
    pairs = np.column_stack([indices, partners])[is_strong & (partners != indices)]
    return np.unique(np.sort(pairs), axis=0)


def list_joined_pairs(metric: Metric) -> np.ndarray:
    return np.column_stack(sparse.triu(metric.factor, 1).nonzero())


def add_blocks(base: Metric, pairs: np.ndarray, gradients: np.ndarray) -> Metric:
    """Join those `pairs` whose centered `gradients` are correlated, and whiten each block."""
    scales = base.factor.diagonal()
    first, second = (g / np.linalg.norm(g, axis=0) for g in (gradients[:, i] for i in pairs.T))
    threshold = max(_MIN_CORRELATION, _MIN_CORRELATION_Z_SCORE / np.sqrt(len(gradients)))
    pairs = pairs[np.abs((first * second).sum(axis=0)) > threshold]
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=base.factor.shape)
    labels = label_blocks(graph)
    sizes = np.bincount(labels)[labels]
    is_joined = (sizes > 1) & (sizes <= _MAX_BLOCK_SIZE)
    factor = sparse.diags_array(scales * ~is_joined).tocsr()
    for members in list_blocks(labels):
        if not is_joined[members[0, 0]]:
            continue
        forces = (gradients[:, members] * scales[members]).swapaxes(0, 1)
        precisions = forces.swapaxes(1, 2) @ forces / len(gradients)
        blocks = scales[members][..., None] * compute_power(precisions, -0.5)
        coordinates = get_block_coordinates(members)
        factor = factor + sparse.csr_array((blocks.ravel(), coordinates), shape=factor.shape)
    return Metric.from_factor(factor)
