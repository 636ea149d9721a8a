"""Matrix products."""

from collections.abc import Sequence
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.cost_model import DeviceProfile, Tile
from stanopencl.runtime.dense.routine import Job, Routine
from stanopencl.runtime.opencl.matrix import MatrixView, Triangle


def count_blocks(count: int, size: int) -> int:
    return -(-count // size)


def make_product_job(
    c: MatrixView, a: MatrixView, b: MatrixView, sign: int = 1, accumulate: bool = False
) -> Job:
    return Job(c, a, b, (0, a.columns), sign, accumulate)


def emit_product(routine: Routine, c: MatrixView, a: MatrixView, b: MatrixView) -> None:
    """Compute `c = a * b`. A small `c` with a long inner dimension uses a deterministic split-K."""
    if c.rows < c.columns:
        c, a, b = c.T, b.T, a.T
    profile, depth = routine.profile, a.columns
    if not c.columns:
        return
    tile = _choose_tile(profile, c, depth // cost_model.MIN_SPLIT_DEPTH)
    # More splits would not run concurrently, and would lengthen the final reduction.
    split_count = min(
        profile.max_group_count // max(_count_tiles(c, tile), 2),
        depth // cost_model.MIN_SPLIT_DEPTH,
    )
    if split_count < cost_model.MIN_SPLIT_COUNT:
        emit_product_jobs(routine, [make_product_job(c, a, b)])
        return
    length = count_blocks(depth, split_count * tile.depth) * tile.depth
    starts = range(0, depth, length)
    partial = routine.allocate_temporary(c.rows, c.columns * len(starts))
    jobs = [
        Job(
            replace(partial[:, n * c.columns : (n + 1) * c.columns], triangle=c.triangle),
            a,
            b,
            span,
        )
        for n, span in enumerate((start, min(start + length, depth)) for start in starts)
    ]
    emit_product_jobs(routine, jobs)
    emit_gather(routine, c, partial)


def emit_product_jobs(routine: Routine, jobs: Sequence[Job]) -> None:
    """Launch independent `jobs` with equal strides. One must have the most rows and columns."""
    jobs = [job for job in jobs if job.c.rows and job.c.columns]
    if not jobs:
        return
    largest = max(jobs, key=lambda job: job.c.rows * job.c.columns)
    tile = _choose_tile(routine.profile, largest.c, len(jobs))
    _add_product_launch(routine, jobs, largest, tile)
    if _can_share_operand(routine, jobs):
        chain_count = cost_model.PRODUCT_CHAIN_BATCH_SIZE
        tile = _widen_tile(tile, chain_count * largest.c.columns)
        _add_product_launch(routine, jobs, largest, tile, chain_count)


def _can_share_operand(routine: Routine, jobs: Sequence[Job]) -> bool:
    """Return whether `a` is the same for all chains, and several chains' columns fit in a tile."""
    narrow = routine.profile.tiles[-1]
    return (
        narrow.work_item_count > 1
        and not routine.is_guarded
        and all(
            job.a.chain_stride == 0
            and job.c.columns == jobs[0].c.columns <= narrow.columns
            and job.b.triangle == job.c.triangle == Triangle.FULL
            for job in jobs
        )
    )


def _widen_tile(tile: Tile, columns: int) -> Tile:
    """Return `tile` with at least `columns` columns, and shallower if local memory requires it."""
    tile = replace(tile, columns=count_blocks(columns, 8) * 8)
    fits = tile.local_bytes <= cost_model.MAX_BATCHED_TILE_BYTES
    return tile if fits else replace(tile, depth=8)


def _add_product_launch(
    routine: Routine, jobs: Sequence[Job], largest: Job, tile: Tile, chain_batch_size: int = 1
) -> None:
    routine.add_launch(
        "product.multiply_tiles",
        jobs,
        _count_tiles(largest.c, tile),
        tile.work_item_count,
        chain_batch_size,
        CHAIN_COLUMNS=largest.c.columns if chain_batch_size > 1 else 0,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        DEPTH=tile.depth,
        SUB_GROUP_ROWS=tile.sub_groups[0],
        SUB_GROUP_COLUMNS=tile.sub_groups[1],
        STAGES=tile.stages,
        SIMD_WIDTH=routine.profile.simd_width,
        TENSOR_CORES=routine.profile.tensor_cores,
        A_K_CONTIGUOUS=largest.a.column_stride < largest.a.row_stride,
        B_K_CONTIGUOUS=largest.b.row_stride < largest.b.column_stride,
    )


def emit_gather(routine: Routine, c: MatrixView, a: MatrixView) -> None:
    """Set `c` to the sum of the column blocks of `a` that have its shape, within `c.triangle`."""
    term_count, group_size = a.columns // max(c.columns, 1), routine.profile.group_size
    lane_count = (
        min(cost_model.GATHER_LANE_COUNT, group_size)
        if term_count >= cost_model.GATHER_LANE_COUNT
        else 1
    )
    group_elements = (
        group_size // lane_count
        if lane_count > 1
        else cost_model.GATHER_ELEMENTS_PER_WORK_ITEM
        * max(group_size, cost_model.MIN_GATHER_GROUP_SIZE)
    )
    group_count = count_blocks(c.rows * c.columns, group_elements)
    routine.add_launch(
        "gather.sum_blocks",
        [Job(c, a, a, (0, term_count))],
        group_count,
        group_size,
        GROUP_ELEMENTS=group_elements,
        LANE_COUNT=lane_count,
    )


def _count_tiles(c: MatrixView, tile: Tile) -> int:
    return count_blocks(c.rows, tile.rows) * count_blocks(c.columns, tile.columns)


def _choose_tile(profile: DeviceProfile, c: MatrixView, job_count: int) -> Tile:
    """Return the largest tile that gives every compute unit several work-groups."""
    *wide, narrow = profile.tiles
    if c.columns <= narrow.columns:
        return narrow
    candidates = (
        t for t in wide if _count_tiles(c, t) * max(job_count, 1) >= profile.max_group_count // 2
    )
    return next(candidates, wide[-1])
