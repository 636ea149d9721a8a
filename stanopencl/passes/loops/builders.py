"""Builds the loop nests and index expressions that several passes need."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stanopencl.analysis.regions import Region
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ZERO,
    Array,
    Expr,
    apply_operator,
    make_index,
    make_substitution,
)

_Indices = tuple[Expr, ...]


def build_element_loops(
    array: Array, body: Callable[[_Indices], ir.Statement], prefix: _Indices, origin: ir.Statement
) -> ir.Statement:
    """Return loops that run `body` for each element of `array` with leading indices `prefix`."""
    if len(prefix) == len(array.shape):
        return body(prefix)
    index = make_index("i")
    inner = build_element_loops(array, body, (*prefix, index), origin)
    return ir.For(index, array.shape[len(prefix)], [inner], position=origin.position)


def build_loop(
    name: str, extent: Expr, body: Callable[[Expr], ir.Block], position: Position | None = None
) -> ir.For:
    """Return a loop with a new index, from which `body` builds the loop's body."""
    index = make_index(name)
    return ir.For(index, extent, body(index), position=position)


def build_fill_loops(
    array: Array, value: Expr, prefix: _Indices, origin: ir.Statement
) -> ir.Statement:
    def assign_element(indices: _Indices) -> ir.Statement:
        return ir.Assign(array, indices, value, position=origin.position)

    return build_element_loops(array, assign_element, prefix, origin)


def copy_into_local(region: Region, origin: ir.Statement) -> ir.Block:
    """Return statements that declare the local variable of `region` and fill it from the array."""

    def copy_element(at: tuple[Expr, ...]) -> ir.Statement:
        return ir.Assign(region.local, at, region.array[region.insert_fixed_axes(at)])

    return [ir.Declare(region.local), build_element_loops(region.local, copy_element, (), origin)]


def rebuild_loop(loop: ir.For, body: ir.Block) -> ir.For:
    """Return a loop over the range of `loop`, with a new index substituted in `body`."""
    index = make_index(loop.index.leaf)
    body = ir.map_expressions(body, make_substitution({loop.index: index}))
    return ir.For(index, loop.extent, body, position=loop.position)


def build_loop_nest(loops: Sequence[ir.For | ir.While], body: ir.Block) -> ir.Block:
    """Return `body` inside new loops over the ranges of `loops`, outermost first."""
    for loop in reversed(loops):
        assert isinstance(loop, ir.For)
        body = [rebuild_loop(loop, body)]
    return body


def clone_block(block: ir.Block) -> ir.Block:
    """Return `block` with a new array for each that it declares."""
    return ir.rename_arrays(block, {a: replace(a) for a in ir.get_declared_arrays(block)})


def clamp_subscripts(block: ir.Block, index: Expr) -> ir.Block:
    """Clamp each subscript that uses `index`, so that `block` may be evaluated for any value."""

    def clamp_access(array: Array, indices: _Indices) -> _Indices:
        return tuple(
            apply_operator("safe", x, length) if index in x.indices and x.op != "safe" else x
            for x, length in zip(indices, array.shape, strict=True)
        )

    arrays = {a: a for s in ir.walk_statements(block) for a in s.effects.accesses}
    return ir.rename_arrays(block, arrays, clamp_access)


def expand_arrays(
    declarations: Sequence[ir.Declare], loop: ir.For
) -> tuple[list[ir.Declare], Callable[[ir.Block], ir.Block]]:
    """Give the variables of `loop` in `declarations` a first axis for its iterations.

    Return their declarations, and a function that rewrites statements of the body to use them.
    """
    expanded = {
        d.array: replace(d.array, shape=(loop.extent, *d.array.shape)) for d in declarations
    }
    return (
        [replace(d, array=expanded[d.array]) for d in declarations],
        lambda block: ir.rename_arrays(block, expanded, lambda _, at: (loop.index, *at)),
    )


def linearize_indices(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """Return the column-major offset of `indices`."""
    offset = ZERO
    for index, length in zip(reversed(indices), reversed(shape), strict=True):
        offset = offset * length + index
    return offset


def delinearize_index(offset: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """Return the indices at the column-major `offset`."""
    if len(shape) <= 1:
        return [offset][: len(shape)]
    return [offset % shape[0], *delinearize_index(offset // shape[0], shape[1:])]
