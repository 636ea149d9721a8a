"""Moves out of a loop the statements that give the same result in every iteration.

`for (n in 1:N) y[n] ~ multi_normal(mu[n], S);` then factors `S` once. The checks among them move
too, with the order of the first iteration, and an addition to the target is multiplied by the
extent. They run only if the loop does, and never leave a branch that varies between iterations.

Precondition: stores are forwarded. It runs before differentiation, so their adjoints run once too.
Postcondition: a loop computes no invariant variable that needs a nest or an expensive loop.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis import flow
from stanopencl.analysis.cost import estimate_cost
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ZERO, Array, make_substitution
from stanopencl.passes.scalar.dead_code_elimination import eliminate_dead_code


def hoist_invariant_statements(block: ir.Block) -> ir.Block:
    inner_first = (ir.map_blocks(s, hoist_invariant_statements) for s in block)
    return [t for s in inner_first for t in (_hoist_from_loop(s) if isinstance(s, ir.For) else [s])]


def _hoist_from_loop(loop: ir.For) -> ir.Block:
    candidates = [s.array for s in loop.body if isinstance(s, ir.Declare)]
    if not candidates or not any(s.blocks for s in loop.body) or ir.STATUS in loop.effects.reads:
        return [loop]
    varying = _find_varying_arrays(loop)
    invariant = _find_invariant_statements(loop.body, loop, varying)
    moved = {array for array in candidates if array not in varying}
    while moved:
        removed = {
            s
            for s in invariant
            if s.effects.writes <= {*moved, ir.STATUS, ir.TARGET} and not isinstance(s, ir.Reserve)
        }
        body = [ir.replace_statements([s], dict.fromkeys(removed, ())) for s in loop.body]
        if not (unfinished := _find_unfinished_arrays(loop, body, moved)):
            break
        moved -= unfinished
    if not moved:
        return [loop]
    preheader = _keep_statements(loop.body, set(invariant))
    if not _is_expensive(eliminate_dead_code(preheader, moved), 0):
        return [loop]
    scaled = {
        s: [replace(s, value=s.value * loop.extent)]
        for s in ir.walk_statements(preheader)
        if isinstance(s, ir.Accumulate) and s.array is ir.TARGET
    }
    preheader = ir.replace_statements(preheader, scaled)  # type: ignore[arg-type]
    declarations = [s for s in preheader if isinstance(s, ir.Declare) and s.array in moved]
    copies = {a: replace(a) for a in ir.get_declared_arrays(preheader) if a not in moved}
    preheader = ir.rename_arrays([s for s in preheader if s not in declarations], copies)
    return [
        *declarations,
        ir.If(
            loop.extent > 0,
            ir.map_expressions(preheader, make_substitution({loop.index: ZERO})),
            position=loop.position,
        ),
        loop.replace_blocks([[s for statements in body for s in statements]]),
    ]


def _is_indexed(s: ir.Statement, loop: ir.For) -> bool:
    """Return whether `s` itself uses the index of `loop`, other than to order a check."""
    operands = s.operands[:1] if isinstance(s, ir.Check) else s.operands
    return any(loop.index in x.indices for x in operands)


def _find_varying_arrays(loop: ir.For) -> set[Array]:
    sources = set(loop.effects.writes)
    for s in ir.walk_statements(loop.body):
        if _is_indexed(s, loop):
            sources |= s.effects.writes
    return flow.find_dependent_arrays(loop.body, sources) - {ir.STATUS, ir.TARGET}


def _find_invariant_statements(
    block: ir.Block, loop: ir.For, varying: set[Array]
) -> list[ir.Statement]:
    """Return the simple statements of `block` that do the same in every iteration of `loop`."""
    result: list[ir.Statement] = []
    for s in block:
        accessed = flow.get_control_arrays(s) if s.blocks else s.effects.accesses
        if varying.isdisjoint(accessed) and not _is_indexed(s, loop):
            inner = [t for b in s.blocks for t in _find_invariant_statements(b, loop, varying)]
            result += inner if s.blocks else [s]
    return result


def _keep_statements(block: ir.Block, kept: set[ir.Statement]) -> ir.Block:
    filtered = (ir.map_blocks(s, lambda inner: _keep_statements(inner, kept)) for s in block)
    return [s for s in filtered if s in kept or any(s.blocks)]


def _find_unfinished_arrays(loop: ir.For, body: list[ir.Block], moved: set[Array]) -> set[Array]:
    """Return the arrays in `moved` that `body` needs before their last write in `loop`.

    `body` holds what remains of each statement of `loop`.
    """
    statements = [s for remaining in body for s in remaining]
    needed = flow.find_needed_arrays(statements, loop.effects.writes)
    unfinished: set[Array] = set()
    read: set[Array] = set()
    for original, remaining in zip(loop.body, body, strict=True):
        edges = flow.get_flow_edges(remaining)
        read.update(source for source, _, sink in edges if sink in needed)
        unfinished |= moved & read & original.effects.writes
    return unfinished


def _is_expensive(block: ir.Block, depth: int) -> bool:
    """Return whether `block`, inside `depth` loops, has a write that is worth moving."""
    for s in block:
        if isinstance(s, ir.Write) and depth:
            if depth > 1 or estimate_cost(s.value) >= cost_model.MIN_INNER_HOISTED_WORK:
                return True
        elif any(_is_expensive(inner, depth + isinstance(s, ir.For)) for inner in s.blocks):
            return True
    return False
