"""Gives a static extent to a recurrence over one row of a padded array.

In `for (s in 1:S) for (t in 1:length[s])`, the check of `y[s, t]` fails once `t` passes the row's
end. The loop can therefore run to that iteration, with its body under the condition
`t <= length[s]`. It then has tapes of a known size, and can be vectorized or scanned.

Precondition: checks of data have not moved to the setup.
Postcondition: such a loop has a static extent, and every subscript that uses its index is clamped.
"""

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import apply_operator
from stanopencl.passes.loops.builders import clamp_subscripts


def pad_series(block: ir.Block) -> ir.Block:
    return [
        ir.map_blocks(s, lambda body, panel=s: [_pad_loop(t, panel) for t in body])  # type: ignore[misc]
        if isinstance(s, ir.For)
        else s
        for s in block
    ]


def _pad_loop(loop: ir.Statement, panel: ir.For) -> ir.Statement:
    if not isinstance(loop, ir.For) or {a.storage for a in loop.extent.reads} != {"data"}:
        return loop
    summary = summarize_accesses(loop)
    rows = ({*map(strip_clamp, at)} for accesses in summary.subscripts.values() for at in accesses)
    is_padded = any(
        panel.index in row and any(loop.index in x.indices for x in row) for row in rows
    )
    conditions = (s.condition for s in loop.body if isinstance(s, ir.Check))
    slacks = (x.args[1] - x.args[0] for x in conditions if x.op == "logical_lte")
    bounds = (x + loop.index for x in slacks if x.kind == "int")
    last_valid = next((x for x in bounds if x.is_static and x.op != "const"), None)
    if summary.is_parallel or not is_padded or last_valid is None:
        return loop
    body = clamp_subscripts(loop.body, loop.index)
    guarded = ir.If(loop.index < loop.extent, body, position=loop.position)
    extent = apply_operator("int_max", 1, last_valid + 2)
    return ir.For(loop.index, extent, [guarded], position=loop.position)
