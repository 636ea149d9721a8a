"""Estimates the trip counts and the work of a kernel's loops, as static expressions."""

from collections.abc import Mapping

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.ranges import get_upper_bound
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, ZERO, Expr, apply_operator, make_constant, make_select


def get_loop_extents(loop: ir.For) -> dict[Expr, Expr | None]:
    """Return the extent for the index of `loop` and of each loop in it; None for a `While`."""
    loops = (s for s in ir.walk_statements([loop]) if isinstance(s, ir.For | ir.While))
    return {s.index: s.extent if isinstance(s, ir.For) else None for s in loops}


class WorkEstimator:
    def __init__(self, grid_loop: ir.For, trip_estimates: Mapping[Expr, Expr]) -> None:
        self._grid_loop, self._trip_estimates = grid_loop, trip_estimates
        self._extents = get_loop_extents(grid_loop)
        reservations = (s for s in grid_loop.body if isinstance(s, ir.Reserve))
        self._capacities = {s.required_size: s.capacity for s in reservations}

    def estimate_trip_count(self, loop: ir.For | ir.While) -> Expr:
        """Return the trip count, which is exact if the extent is static."""
        extent = loop.extent if isinstance(loop, ir.For) else None
        if extent and extent.is_static:
            return apply_operator("int_max", 0, extent)
        bound = extent and get_upper_bound(extent, self._extents)
        if extent and not (bound and bound.is_static):
            bound = self._capacities.get(apply_operator("int_max", 0, extent))
        if bound and bound.is_static:
            return apply_operator("int_max", 1, bound // 2)
        is_grid = loop is self._grid_loop
        assumed = cost_model.ASSUMED_GRID_EXTENT if is_grid else cost_model.ASSUMED_TRIP_COUNT
        return self._trip_estimates.get(loop.index, make_constant(assumed))

    def estimate_work(self, block: ir.Block) -> Expr:
        total = make_constant(estimate_cost(*(x for s in block for x in s.operands)) + len(block))
        for s in block:
            if isinstance(s, ir.If) and s.condition.is_static:
                total = total + make_select(s.condition, *map(self.estimate_work, s.blocks))
                continue
            trip_count = self.estimate_trip_count(s) if isinstance(s, ir.For | ir.While) else ONE
            total = total + trip_count * sum(map(self.estimate_work, s.blocks), ZERO)
        return total
