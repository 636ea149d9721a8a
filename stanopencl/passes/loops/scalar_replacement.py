"""Scalar replacement in long recurrences, which leaves a small variable as their only state.

A read of `h[t - 1]` becomes a read of a variable that each iteration sets to `h[t]`, and reads of
several earlier elements become reads of a shift register. A temporary that is declared outside the
loop moves to the innermost loop that overwrites it.

Precondition: stores are forwarded.
Postcondition: an array that such a loop accesses in these ways carries no dependence.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from stanopencl import cost_model
from stanopencl.analysis.dependence import overwrites_array, summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.lags import find_lags
from stanopencl.analysis.ranges import Extents, get_upper_bound, is_nonnegative
from stanopencl.analysis.regions import (
    Region,
    find_parameter_sizes,
    find_region,
    is_long_series,
    is_small_state,
)
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    make_index,
    make_product,
    make_rewriter,
    make_select,
)
from stanopencl.passes.loops.builders import build_element_loops

_Indices = tuple[Expr, ...]


def replace_carried_elements(block: ir.Block, hints: Hints) -> ir.Block:
    """Rewrite the long outermost loops, and the long loops directly inside outermost ones."""
    parameter_sizes = find_parameter_sizes(block)

    def rewrite_loops(body: ir.Block, is_long: Callable[[ir.For], bool]) -> ir.Block:
        for loop in [s for s in body if isinstance(s, ir.For) and is_long(s)]:
            body = _rewrite_loop(body, loop, hints)
        return body

    def is_long_loop(loop: ir.For) -> bool:
        extent = estimate_size(loop.extent, hints)
        return loop.extent.is_static and (
            extent is None or extent > cost_model.MAX_SERIAL_SCAN_EXTENT
        )

    def rewrite_series(body: ir.Block) -> ir.Block:
        return rewrite_loops(body, lambda loop: is_long_series(loop, hints, parameter_sizes))

    outer = rewrite_loops(block, is_long_loop)
    return [ir.map_blocks(s, rewrite_series) if isinstance(s, ir.For) else s for s in outer]


def _rewrite_loop(block: ir.Block, loop: ir.For, hints: Hints) -> ir.Block:
    summary = summarize_accesses(loop)
    carried = [a for a in summary.subscripts if a in loop.effects.writes and a.shape]
    if not any(map(summary.carries_dependence, carried)):
        return block
    others = [s for s in block if s is not loop and not isinstance(s, ir.Declare)]
    declarations = {s.array: s for s in block if isinstance(s, ir.Declare)}
    changes: dict[ir.Statement, ir.Block] = {}
    prologue: list[ir.Statement] = []
    current = loop
    for array in filter(summary.carries_dependence, carried):
        is_temporary = array.storage == "local" and array in declarations
        is_temporary &= not any(array in s.effects.accesses for s in others)
        if is_temporary and (sunk := _sink_declaration(current, array)):
            changes[declarations[array]], current = [], sunk
        elif replaced := _build_shift_register(current, array, hints):
            prologue, current = [*prologue, *replaced[0]], replaced[1]
    changes[loop] = [*prologue, current]
    return [t for s in block for t in changes.get(s, [s])]


def _sink_declaration(loop: ir.For, array: Array) -> ir.For | None:
    """Declare `array` in the innermost loop that holds all its accesses and overwrites it."""
    if array in loop.extent.reads:
        return None
    first, *others = (s for s in loop.body if array in s.effects.accesses)
    if not others and isinstance(first, ir.For) and (inner := _sink_declaration(first, array)):
        return replace(loop, body=[inner if s is first else s for s in loop.body])
    if overwrites_array(loop.body, array):
        return replace(loop, body=[ir.Declare(array), *loop.body])
    return None


def _build_shift_register(
    loop: ir.For, array: Array, hints: Hints
) -> tuple[ir.Block, ir.For] | None:
    """Return the statements that fill the register and the loop that uses it, or None."""
    summary = summarize_accesses(loop)
    writes = [s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Write)]
    if not (analysis := find_lags(loop, array)):
        return None
    proof, lags = analysis.proof, analysis.by_subscripts
    axis, step = proof.axis, proof.step
    written = step * loop.index + proof.offset
    depth = _find_maximum_lag(list(lags.values()), summary.inner_extents)
    if depth is None:
        return None
    fixed = find_region(summary, array, is_per_iteration=False).fixed
    row = Region(array, {**fixed, axis: written})
    register = array.derive_array(
        "previous", shape=(depth,) * (depth is not ONE) + row.local.shape, storage="local"
    )
    if not is_small_state(make_product(register.shape), loop, hints):
        return None

    def get_slot(lag: Expr, at: _Indices) -> _Indices:
        return at if depth is ONE else (lag - 1, *at)

    def load_element(subscript: Expr, at: _Indices) -> Expr:
        length = array.shape[axis]
        known = (s.indices[axis] for s in writes if s.array is array)
        clamped = next(known) if subscript is written else apply_operator("safe", subscript, length)
        return array[Region(array, {**fixed, axis: clamped}).insert_fixed_axes(at)]

    def fill_slot(slot: _Indices) -> ir.Statement:
        lag, at = (ONE, slot) if depth is ONE else (slot[0] + 1, slot[1:])
        subscript = proof.offset - step * lag
        exists = (subscript >= 0) & (subscript < array.shape[axis])
        value = make_select(exists, load_element(subscript, at), 0)
        return ir.Assign(register, slot, value, position=loop.position)

    def shift_slot(at: _Indices) -> ir.Statement:
        source = register[get_slot(depth - 1 - shift_index, at)]
        return ir.Assign(
            register, get_slot(depth - shift_index, at), source, position=loop.position
        )

    def store_slot(at: _Indices) -> ir.Statement:
        value = load_element(written, at)
        return ir.Assign(register, get_slot(ONE, at), value, position=loop.position)

    def replace_load(x: Expr) -> Expr:
        if x.op != "load" or x.leaf is not array or lags[x.args] is ZERO:
            return x
        return register[get_slot(lags[x.args], row.drop_fixed_axes(x.args))]

    if any(array in x.reads for at in lags for x in at):
        return None
    shift_index = make_index("lag")
    shift = ir.For(shift_index, depth - 1, [build_element_loops(row.local, shift_slot, (), loop)])
    body = ir.map_expressions(loop.body, make_rewriter(replace_load, lambda x: array in x.reads))
    update = [*[shift] * (depth is not ONE), build_element_loops(row.local, store_slot, (), loop)]
    if padding := _find_padding_guard(replace(loop, body=body)):
        body = [replace(padding, then=[*padding.then, *update])]
    else:
        body = [*body, *update]
    prologue = [ir.Declare(register), build_element_loops(register, fill_slot, (), loop)]
    return prologue, replace(loop, body=body)


def _find_padding_guard(loop: ir.For) -> ir.If | None:
    """Return the branch that is the whole body, if it skips every iteration from some index on."""
    match loop.body:
        case [ir.If(condition, _, []) as guard] if condition.op == "logical_lt":
            index, bound = condition.args
            if index is loop.index and summarize_accesses(loop).is_invariant(bound):
                return guard
    return None


def _find_maximum_lag(lags: list[Expr], inner_extents: Extents) -> Expr | None:
    """Return a static bound of `lags`, or None unless each is either 0 or provably positive."""
    bounds = [ONE]
    for lag in (lag for lag in lags if lag is not ZERO):
        bound = get_upper_bound(lag, inner_extents)
        if not (bound and bound.is_static and is_nonnegative(lag - 1, inner_extents, {})):
            return None
        bounds.append(bound)
    return reduce(lambda a, b: apply_operator("int_max", a, b), dict.fromkeys(bounds))
