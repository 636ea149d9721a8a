"""Loop versioning: adds a second kernel in case a grid of unknown size is small, with long loops.

The first version suits many short iterations. The runtime selects one of the two by the sizes.

Precondition: kernels are extracted, and lane loops not yet selected.
Postcondition: the conditions of a loop's versions are complementary.
"""

from dataclasses import replace
from functools import reduce
from operator import and_, or_

from stanopencl import cost_model
from stanopencl.analysis.hints import assume_sizes, estimate_size
from stanopencl.analysis.lanes import analyze_lanes, find_reduced_arrays
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import FALSE
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.schedule import Kernel, Level
from stanopencl.passes.loops.builders import clone_block
from stanopencl.scheduling.privatization import privatize_reductions
from stanopencl.scheduling.scans import lower_scans, recognize_scans


def version_small_grids(block: ir.Block, names: NameGenerator) -> ir.Block:
    return [t for s in block for t in (_version_kernel(s, names) if isinstance(s, Kernel) else [s])]


def _version_kernel(kernel: Kernel, names: NameGenerator) -> ir.Block:
    grid_loop = kernel.loop
    if not grid_loop.extent.is_static or estimate_size(grid_loop.extent, kernel.hints) is not None:
        return [kernel]
    loops = [s for s in grid_loop.body if isinstance(s, ir.For) and s.extent.is_static]
    nested = (t for s in loops for t in ir.walk_statements(s.body) if isinstance(t, ir.For))
    short_extents = dict.fromkeys(t.extent for t in nested if t.extent.is_static)
    hints = assume_sizes(cost_model.ASSUMED_SHORT_EXTENT, grid_loop.extent, *short_extents)
    hints |= kernel.hints
    long_extents = dict.fromkeys(s.extent for s in loops if estimate_size(s.extent, hints) is None)
    if not long_extents:
        return [kernel]
    hints = assume_sizes(cost_model.ASSUMED_LONG_EXTENT, *long_extents) | hints
    scanned = lower_scans(recognize_scans(clone_block([grid_loop]), hints, Level.SUB_GROUP), names)
    *declarations, loop = privatize_reductions(scanned, hints, Level.SUB_GROUP)
    assert isinstance(loop, ir.For)
    lane_loops = analyze_lanes(loop, hints).loops
    if not declarations and not any(find_reduced_arrays(s, loop, hints) for s in lane_loops):
        return [kernel]
    is_small = reduce(
        and_,
        (n <= cost_model.MAX_SHORT_LOOP_EXTENT for n in short_extents),
        grid_loop.extent <= cost_model.MAX_SMALL_GRID_EXTENT,
    )
    is_long = reduce(or_, (n >= cost_model.MIN_LONG_LOOP_EXTENT for n in long_extents), FALSE)
    condition = is_small & is_long
    version = Kernel(f"{kernel.name}_small_grid", loop, hints, condition, kernel.name)
    return [replace(kernel, condition=~condition), *declarations, version]
