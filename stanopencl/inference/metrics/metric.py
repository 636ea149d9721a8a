"""A metric, as the linear map from whitened coordinates to the model's unconstrained ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

MAX_RANK = 256


@dataclass(frozen=True)
class Metric:
    """The map A = factor (I + basis' diag(scales - 1) basis). The inverse metric is A A'.

    `factor` is diagonal, block diagonal or dense. The rows of `basis` are orthonormal. The methods
    take and return vectors as rows.
    """

    factor: sparse.csr_array
    basis: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_factor(cls, factor: np.ndarray | sparse.sparray) -> "Metric":
        """Take a matrix, or a vector of standard deviations."""
        matrix = sparse.csr_array(sparse.diags_array(factor) if factor.ndim == 1 else factor)
        return cls(matrix, np.empty((0, matrix.shape[0])), np.empty(0))

    @classmethod
    def from_inverse_metric(cls, inv_metric: np.ndarray) -> "Metric":
        is_diagonal = inv_metric.ndim == 1
        return cls.from_factor(
            np.sqrt(inv_metric) if is_diagonal else np.linalg.cholesky(inv_metric)
        )

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    @property
    def rank(self) -> int:
        return len(self.scales)

    @property
    def row_width(self) -> int:
        return int(np.diff(self.factor.indptr).max())

    @property
    def is_diagonal(self) -> bool:
        return self.row_width == 1 and not self.rank

    @property
    def is_dense(self) -> bool:
        return self.row_width == self.dimension > 1

    @property
    def is_finite(self) -> bool:
        arrays = (self.factor.data, self.basis, self.scales, 1 / self.scales)
        return all(np.isfinite(array).all() for array in arrays)

    def describe_structure(self) -> str:
        structure = "diagonal" if self.row_width == 1 else "block diagonal"
        return "dense" if self.is_dense else structure + f" plus rank {self.rank}" * bool(self.rank)

    def scale_directions(self, basis: np.ndarray, scales: np.ndarray) -> "Metric":
        """Return the metric that first scales the orthonormal, whitened rows of `basis`."""
        if not self.rank:
            return Metric(self.factor, basis, scales)
        span = np.linalg.qr(np.vstack([self.basis, basis]).T)[0].T
        images = self._scale_subspace(Metric(self.factor, basis, scales)._scale_subspace(span))
        _, singular_values, rotation = np.linalg.svd(images @ span.T)
        return Metric(self.factor, rotation @ span, singular_values)

    def map_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return (self.factor @ self._scale_subspace(vectors).T).T

    def whiten_gradients(self, gradients: np.ndarray) -> np.ndarray:
        return self._scale_subspace((self.factor.T @ gradients.T).T)

    def whiten_points(self, points: np.ndarray) -> np.ndarray:
        if self.row_width == 1:
            return self._scale_subspace(points / self.factor.diagonal(), -1)
        return self._scale_subspace((_invert_blocks(self.factor) @ points.T).T, -1)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates of the whitened `points` along `basis`."""
        return points @ (_invert_blocks(self.factor).T @ self.basis.T) / self.scales

    def compute_variances(self) -> np.ndarray:
        """Return the diagonal of the inverse metric."""
        low_rank = (self.factor @ self.basis.T) ** 2 @ (self.scales**2 - 1)
        return self.factor.power(2).sum(axis=1) + low_rank

    def compute_covariance(self) -> np.ndarray:
        """Return the inverse metric."""
        transposed = self.map_vectors(np.eye(self.dimension))
        return transposed.T @ transposed

    def _scale_subspace(self, vectors: np.ndarray, exponent: int = 1) -> np.ndarray:
        if not self.rank:
            return vectors
        return vectors + (vectors @ self.basis.T * (self.scales**exponent - 1)) @ self.basis


def label_blocks(graph: sparse.sparray) -> np.ndarray:
    """Return the label of each index's connected component."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    return connected_components(graph, directed=False)[1]


def list_blocks(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each size of block, the indices of its members, with a row for each block."""
    sizes = np.bincount(labels)[labels]
    for size in np.unique(sizes):
        indices = np.flatnonzero(sizes == size)
        yield indices[np.argsort(labels[indices], kind="stable")].reshape(-1, size)


def get_block_coordinates(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each element of the blocks with these `members`."""
    rows, columns = np.broadcast_arrays(members[..., None], members[:, None])
    return rows.ravel(), columns.ravel()


def _invert_blocks(matrix: sparse.csr_array) -> sparse.csr_array:
    """A sparse solver is far slower for many right-hand sides."""
    inverse = sparse.csr_array(matrix.shape)
    for members in list_blocks(label_blocks(matrix)):
        coordinates, size = get_block_coordinates(members), members.shape[1]
        blocks = matrix[coordinates].reshape(-1, size, size)
        blocks = np.linalg.inv(blocks) if size > 1 else 1 / blocks
        inverse += sparse.csr_array((blocks.ravel(), coordinates), shape=matrix.shape)
    return inverse


def pack_transforms(
    metrics: Sequence[Metric], is_row_major: bool
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the columns, values, row width and padded rank for templates/sampler/transform.cl."""
    factors = [(metric.factor, metric.factor.T.tocsr()) for metric in metrics]
    width = max(int(np.diff(matrix.indptr).max()) for pair in factors for matrix in pair)
    rank = -(-max(metric.rank for metric in metrics) // 4) * 4
    order: Literal["C", "F"] = "C" if is_row_major else "F"
    columns, values = [], []
    for metric, pair in zip(metrics, factors, strict=True):
        for matrix_columns, matrix_values in (_pad_rows(matrix, width) for matrix in pair):
            columns.append(matrix_columns.ravel(order))
            values.append(matrix_values.ravel(order))
        left = (metric.factor @ metric.basis.T * (metric.scales - 1)).T
        for rows in (left, metric.basis):
            padded = np.pad(rows, ((0, rank - metric.rank), (0, 0)))
            values.append(padded.reshape(-1, 4, metric.dimension).swapaxes(1, 2).ravel())
    return np.concatenate(columns).astype(np.int32), np.concatenate(values), width, rank


def _pad_rows(matrix: sparse.csr_array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values in ELLPACK format. Full rows are in column order."""
    dimension = matrix.shape[0]
    if width == dimension:
        return np.tile(np.arange(width), (dimension, 1)), matrix.toarray()
    columns, values = np.tile(np.arange(dimension)[:, None], width), np.zeros((dimension, width))
    is_stored = np.arange(width) < np.diff(matrix.indptr)[:, None]
    columns[is_stored], values[is_stored] = matrix.indices, matrix.data
    return columns, values
