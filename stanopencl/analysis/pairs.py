"""Recognizes the inner loop of a nest over all pairs of one range, or over a triangle of them."""

from stanopencl import cost_model
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.ranges import get_upper_bound, shares_sizes
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import strip_guard


def estimate_pair_extent(inner: ir.For, outer: ir.For, hints: Hints) -> int | None:
    """Return the longest extent of `inner`, or None unless it is long and of that kind."""
    if inner.extent.reads or not inner.extent.indices <= {outer.index}:
        return None
    outer_extent = strip_guard(outer.extent)  # the hints may favor the nest's other version
    bound = get_upper_bound(inner.extent, {outer.index: outer_extent})
    if bound is None or not bound.is_static:
        return None
    if not inner.extent.indices and not shares_sizes(bound, outer_extent):
        return None
    extent = estimate_size(bound, hints)
    if extent is None:
        return cost_model.ASSUMED_LONG_EXTENT
    return extent if extent >= cost_model.MIN_PAIR_EXTENT else None
