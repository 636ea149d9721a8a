"""The part of an array that one iteration of a loop accesses, and a local copy of that part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from stanopencl import cost_model
from stanopencl.analysis.dependence import AccessSummary, strip_clamp
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.ranges import find_sizes, shares_sizes
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, apply_operator, make_product

_Indices = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Region:
    """The elements of `array` that have the subscript `fixed[axis]` on each axis in `fixed`."""

    array: Array
    fixed: Mapping[int, Expr]

    @cached_property
    def local(self) -> Array:
        """A variable with the other axes."""
        shape = self.drop_fixed_axes(self.array.shape)
        return replace(self.array, shape=shape, storage="local", layout=())

    def drop_fixed_axes(self, items: _Indices) -> _Indices:
        return tuple(item for axis, item in enumerate(items) if axis not in self.fixed)

    def insert_fixed_axes(self, indices: _Indices) -> _Indices:
        """Return the subscripts in `array` of the element `indices` of `local`."""
        free = iter(indices)
        return tuple(self.fixed.get(axis) or next(free) for axis in range(len(self.array.shape)))


def find_region(summary: AccessSummary, array: Array, is_per_iteration: bool) -> Region:
    """Fix each axis whose subscript is the same throughout the loop, or throughout an iteration."""
    fixed = {}
    for axis, subscripts in enumerate(zip(*summary.subscripts[array], strict=True)):
        x = max(subscripts, key=lambda subscript: subscript.op == "safe")
        if (
            len(set(map(strip_clamp, subscripts))) == 1
            and x.indices.isdisjoint(summary.inner_extents)
            and x.reads.isdisjoint(summary.variant_arrays)
            and (is_per_iteration or summary.index not in x.indices)
        ):
            fixed[axis] = x
    return Region(array, fixed)


def localize_regions(block: ir.Block, regions: Iterable[Region]) -> ir.Block:
    """Make `block` access the local variable of each of `regions` in place of its array."""
    by_array = {region.array: region for region in regions}
    renamed = {array: region.local for array, region in by_array.items()}
    return ir.rename_arrays(block, renamed, lambda array, at: by_array[array].drop_fixed_axes(at))


def count_elements(array: Array) -> Expr:
    return make_product(apply_operator("int_max", 0, length) for length in array.shape)


def is_small_state(size: Expr, loop: ir.For, hints: Hints) -> bool:
    """Return whether `size` elements may be few enough for a scan of `loop` to carry."""
    if (estimate := estimate_size(size, hints)) is not None:
        return estimate <= cost_model.MAX_SCAN_STATE_SIZE
    return not shares_sizes(size, loop.extent)


def find_parameter_sizes(block: ir.Block) -> set[Expr]:
    parameters = {array for s in block for array in s.effects.reads if array.storage == "point"}
    return {size for array in parameters for length in array.shape for size in find_sizes(length)}


def is_long_series(loop: ir.For, hints: Hints, parameter_sizes: set[Expr]) -> bool:
    """Return whether the inner `loop` may be worth a scan.

    Without a hint, it is assumed to be long if its extent is the size of no parameter.
    """
    if not loop.extent.is_static:
        return False
    if (extent := estimate_size(loop.extent, hints)) is None:
        return parameter_sizes.isdisjoint(find_sizes(loop.extent))
    return extent >= cost_model.MIN_PANEL_SCAN_EXTENT
