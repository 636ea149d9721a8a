"""Accumulates in a private variable what a loop adds to loop-invariant elements.

The sum is added to the elements once, after the loop. At `Level.SERIAL` this is scalar replacement.
At `Level.SUB_GROUP` the variable is a small array, which lets lanes share a long inner loop such as
that over the observations in `for (j in 1:J) y[j] ~ normal(X[j] * beta[j], sigma);`.

Precondition: stores are not forwarded afterwards.
Postcondition: those loops write only private variables in place of such elements.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints
from stanopencl.analysis.lanes import is_worth_reducing
from stanopencl.analysis.pairs import estimate_pair_extent
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import TRUE, Array, Expr, walk_subexpressions
from stanopencl.ir.reduction_operators import SUM
from stanopencl.ir.schedule import Level
from stanopencl.passes.loops.builders import build_loop_nest


@dataclass(frozen=True)
class _Site:
    update: ir.Accumulate
    axes: tuple[ir.For, ...]  # the enclosing inner loops whose indices are subscripts
    is_nested: bool  # in any other statement of the loop
    is_conditional: bool  # in an `If` or a `While`


def privatize_reductions(block: ir.Block, hints: Hints, level: Level) -> ir.Block:
    if level is Level.SERIAL:
        return _replace_scalars(block)
    return [
        _privatize_arrays(s, hints)
        if isinstance(s, ir.For) and summarize_accesses(s).is_parallel
        else s
        for s in block
    ]


def _replace_scalars(block: ir.Block) -> ir.Block:
    def is_candidate(site: _Site) -> bool:
        return not site.axes and not (site.is_nested and _is_clamped(site.update.element))

    inner_first = (ir.map_blocks(s, _replace_scalars) for s in block)
    return [t for s in inner_first for t in _privatize_sites(s, is_candidate)]


def _privatize_arrays(grid_loop: ir.For, hints: Hints) -> ir.Statement:
    def privatize(loop: ir.Statement) -> ir.Block:
        def is_candidate(site: _Site) -> bool:
            assert isinstance(loop, ir.For)
            array, shape = site.update.array, [axis.extent for axis in site.axes]
            is_pair_loop = bool(estimate_pair_extent(loop, grid_loop, hints))
            return (
                bool(shape)
                and (is_pair_loop or (loop.extent.is_static and not site.is_conditional))
                and array in grid_loop.effects.accumulates
                and array.kind == "real"
                and all(n.is_static for n in shape)
                and all(x.op != "safe" for x in walk_subexpressions(*site.update.indices))
                and is_worth_reducing(shape, loop, grid_loop, hints)
            )

        return _privatize_sites(loop, is_candidate)

    return ir.map_blocks(grid_loop, lambda body: [t for s in body for t in privatize(s)])


def _privatize_sites(loop: ir.Statement, is_candidate: Callable[[_Site], bool]) -> ir.Block:
    if not isinstance(loop, ir.For) or not any(array.shape for array in loop.effects.accumulates):
        return [loop]
    summary = summarize_accesses(loop)
    sums: dict[Expr, Array] = {}
    replacements: dict[ir.Statement, ir.Block] = {}
    epilogue: list[ir.Statement] = []
    for site in _find_sites(loop.body, (), is_nested=False, is_conditional=False):
        update, indices = site.update, tuple(axis.index for axis in site.axes)
        if not (
            update.indices
            and update.array in loop.effects.accumulates
            and summary.is_only_accumulated(update.array)
            and all(x in indices or summary.is_invariant(x) for x in update.indices)
            and is_candidate(site)
        ):
            continue
        if update.element not in sums:
            shape = tuple(axis.extent for axis in site.axes)
            total = Array(f"{update.array.name}_sum", update.array.kind, shape)
            sums[update.element] = total
            add = ir.Accumulate(
                update.array, update.indices, total[indices], position=loop.position
            )
            has_run = loop.extent > 0 if _is_clamped(update.element) else TRUE
            guarded = add if has_run is TRUE else ir.If(has_run, [add], position=loop.position)
            epilogue += build_loop_nest(site.axes, [guarded])
        total = sums[update.element]
        replacements[update] = [
            type(update)(total, indices, update.value, position=update.position)
        ]
    if not sums:
        return [loop]
    declarations = [ir.Declare(total, SUM.get_identity(total.kind)) for total in sums.values()]
    return [*declarations, *ir.replace_statements([loop], replacements), *epilogue]


def _find_sites(
    block: ir.Block, loops: tuple[ir.For, ...], is_nested: bool, is_conditional: bool
) -> Iterator[_Site]:
    for s in block:
        if isinstance(s, ir.Accumulate):
            axes = tuple(loop for loop in loops if loop.index in s.indices)
            yield _Site(s, axes, is_nested, is_conditional)
        for inner in s.blocks:
            if isinstance(s, ir.For):
                yield from _find_sites(inner, (*loops, s), True, is_conditional)
            else:
                yield from _find_sites(inner, loops, True, True)


def _is_clamped(element: Expr) -> bool:
    """Return whether a speculative access to `element` could race with another iteration."""
    return any(x.op == "safe" and x.indices for x in element.args)
