"""Builds the index of a segmented reduction, such as the gradient of `effect[group[n]]`."""

import numpy as np

from stanopencl import cost_model
from stanopencl.runtime.description import SegmentIndex


def build_segment_index(keys: np.ndarray, segment_count: int) -> SegmentIndex[np.ndarray, int]:
    """`keys` holds the segment of each term."""
    count, is_sorted = len(keys), bool((keys[:-1] <= keys[1:]).all())
    tile_length = max(
        cost_model.MIN_SEGMENT_TILE_LENGTH,
        cost_model.MIN_TILE_TERMS_PER_SEGMENT * segment_count,
        count * is_sorted,
    )
    order, sorted_keys = np.empty(0, np.int32), keys
    if not is_sorted:
        narrow = keys.astype(np.min_scalar_type(segment_count))  # sorted in linear time if short
        order = np.empty(count, np.int32)
        for start in range(0, count, tile_length):
            tile = slice(start, start + tile_length)
            order[tile] = np.argsort(narrow[tile], kind="stable") + start
        sorted_keys = narrow[order]
    lengths = np.bincount(keys, minlength=segment_count)
    chunk_starts, slots = np.zeros(1, int), np.empty(0, int)
    if count > tile_length or lengths.max(initial=0) > cost_model.MAX_UNSPLIT_SEGMENT_LENGTH:
        starts = _find_chunk_starts(sorted_keys, tile_length)
        chunk_keys, slots = sorted_keys[starts], np.empty(len(starts), int)
        slots[np.argsort(chunk_keys, kind="stable")] = np.arange(len(starts))
        chunk_starts, lengths = (
            np.append(starts, count),
            np.bincount(chunk_keys, minlength=segment_count),
        )
    segment_starts = np.append(0, lengths.cumsum())
    return SegmentIndex(
        keys,
        order,
        chunk_starts,
        slots,
        segment_starts,
        chunk_count=len(slots),
        chunk_length=_estimate_length(chunk_starts),
        segment_length=_estimate_length(segment_starts),
        is_sorted=int(is_sorted),
    )


def _find_chunk_starts(sorted_keys: np.ndarray, tile_length: int) -> np.ndarray:
    """Split each tile's runs of equal keys into chunks of bounded length."""
    starts_run = np.append(True, sorted_keys[1:] != sorted_keys[:-1])
    starts_run[::tile_length] = True
    runs = np.flatnonzero(starts_run)
    counts = -(-np.diff(runs, append=len(sorted_keys)) // cost_model.SEGMENT_CHUNK_LENGTH)
    index_in_run = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(runs, counts) + cost_model.SEGMENT_CHUNK_LENGTH * index_in_run


def _estimate_length(starts: np.ndarray) -> int:
    """Return the length to choose lanes for: the mean, or more if one range would dominate."""
    if not len(lengths := np.diff(starts)):
        return 1
    return int(max(lengths.mean(), lengths.max() / cost_model.MAX_SEGMENT_IMBALANCE, 1))
