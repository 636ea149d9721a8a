"""Induction-variable substitution: computes a counter such as `pos += 1` from the loop index.

Precondition: store forwarding has rewritten `i = i + n` to an `Accumulate`.
Postcondition: an int scalar whose only write in a `For` is an unconditional static increment is
updated once, after the loop, and so carries no dependence.
"""

from collections import Counter

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Expr, apply_operator, make_rewriter


def substitute_induction_variables(block: ir.Block) -> ir.Block:
    out: list[ir.Statement] = []
    for s in block:
        s = ir.map_blocks(s, substitute_induction_variables)
        final_updates: list[ir.Statement] = []
        while isinstance(s, ir.For) and (increment := _find_induction_increment(s)):
            index, stride = s.body.index(increment), increment.value
            prefix = _offset_loads(s.body[:index], increment.element, stride * s.index)
            suffix = _offset_loads(s.body[index + 1 :], increment.element, stride * (s.index + 1))
            final_updates.append(
                increment.replace_operands([stride * apply_operator("int_max", 0, s.extent)])
            )
            s = s.replace_blocks([[*prefix, *suffix]])
        out += [s, *final_updates]
    return out


def _find_induction_increment(loop: ir.For) -> ir.Accumulate | None:
    candidates = loop.effects.accumulates & loop.effects.reads
    increments = [
        s
        for s in loop.body
        if isinstance(s, ir.Accumulate)
        and s.array in candidates
        and not s.indices
        and s.value.is_static
    ]
    if not increments:
        return None
    write_counts = Counter(array for s in loop.body for array in s.effects.writes)
    return next((s for s in increments if write_counts[s.array] == 1), None)


def _offset_loads(block: ir.Block, variable: Expr, offset: Expr) -> ir.Block:
    """Add `offset` to every load of `variable` in `block`."""
    rule = make_rewriter(
        lambda x: x + offset if x is variable else x, lambda x: variable.leaf in x.reads
    )
    return ir.map_expressions(block, rule)
