"""Blocked factorizations and inverses, which do nearly all their work in matrix products."""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.runtime.dense.products import (
    count_blocks,
    emit_gather,
    emit_product_jobs,
    make_product_job,
)
from stanopencl.runtime.dense.routine import Job, Routine
from stanopencl.runtime.opencl.matrix import MatrixView, Triangle


def emit_cholesky(routine: Routine, factor: MatrixView, a: MatrixView) -> None:
    """Factor the lower triangle of `a`. The diagonal has a NaN unless `a` is positive definite."""
    n, block = a.rows, _choose_block_size(routine, a)
    group_size = 2 * block if routine.profile.group_size >= 2 * block else 1
    emit_gather(routine, factor, a)
    for column in range(block, n, block):
        panel = factor[column - block :, column - block : column]
        group_count = count_blocks(n - column, block)
        routine.add_launch(
            "factor.factor_panel", [Job(panel, panel, panel)], group_count, group_size, BLOCK=block
        )
        # The order of a recursive factorization: each completed left half updates its right half.
        width = block * (column // block & -(column // block))
        factored = factor[column:, column - width : column]
        trailing = factor[column:, column : column + width]
        emit_product_jobs(
            routine,
            [make_product_job(trailing, factored, factored[:width, :].T, -1, accumulate=True)],
        )
    blocks = _get_diagonal_blocks(factor, block)
    routine.add_launch(
        "factor.factor_panel", [Job(x, x, x) for x in blocks], 1, group_size, BLOCK=block
    )


def emit_lower_inverse(routine: Routine, inverse: MatrixView, a: MatrixView) -> None:
    """Invert the lower triangle of `a`: first its diagonal blocks, then blocks of doubling size."""
    n, size = a.rows, _choose_block_size(routine, a)
    group_size = min(routine.profile.group_size, size)
    emit_gather(routine, inverse, a[:, :0])
    blocks = zip(_get_diagonal_blocks(inverse, size), _get_diagonal_blocks(a, size), strict=True)
    jobs = [Job(x, y, y) for x, y in blocks]
    routine.add_launch("substitute.invert_triangle", jobs, 1, group_size, BLOCK=size)
    while size < n:
        starts = range(0, n - size, 2 * size)
        temporary = routine.allocate_temporary(min(size, n - size), size * len(starts))
        first, second = [], []
        for start in starts:
            top, bottom = slice(start, start + size), slice(start + size, start + 2 * size)
            corner = inverse[bottom, top]
            partial = temporary[: corner.rows, start // 2 : start // 2 + size]
            first.append(make_product_job(partial, a[bottom, top], inverse[top, top]))
            second.append(make_product_job(corner, inverse[bottom, bottom], partial, -1))
        emit_product_jobs(routine, first)
        emit_product_jobs(routine, second)
        size *= 2


def emit_inverse(routine: Routine, inverse: MatrixView, pivots: MatrixView, a: MatrixView) -> None:
    """Invert `a` by Gauss-Jordan elimination. The product of `pivots` is its determinant."""
    n, block, group_size = a.rows, routine.profile.pivot_block_size, routine.profile.group_size
    records = routine.allocate_temporary(n, 2 + block)
    emit_gather(routine, inverse, replace(a, triangle=Triangle.FULL))

    def add_elimination_launch(name: str, group_count: int, span: tuple[int, int]) -> None:
        routine.add_launch(
            f"eliminate.{name}",
            [Job(inverse, inverse, records, span)],
            group_count,
            group_size,
            BLOCK=block,
        )

    for start in range(0, n, block):
        end = min(start + block, n)
        add_elimination_launch("eliminate_panel", 1, (start, end))
        add_elimination_launch("swap_rows", count_blocks(n, group_size), (start, end))
        panel, rows = inverse[:, start:end], records[:, 2 : 2 + end - start].T
        sides = (slice(start), slice(end, n))
        emit_product_jobs(
            routine,
            [
                make_product_job(inverse[:, side], panel, rows[:, side], accumulate=True)
                for side in sides
            ],
        )
    add_elimination_launch("restore_columns", count_blocks(n, group_size), (0, 0))
    emit_gather(routine, pivots, records[:, 1:2])


def _choose_block_size(routine: Routine, a: MatrixView) -> int:
    """A block's kernel takes time for its padding too, so a small matrix gets a small one."""
    is_small = a.rows <= cost_model.MIN_DENSE_ORDER
    return cost_model.MIN_DENSE_ORDER if is_small else routine.profile.block_size


def _get_diagonal_blocks(x: MatrixView, size: int) -> list[MatrixView]:
    return [x[start : start + size, start : start + size] for start in range(0, x.rows, size)]
