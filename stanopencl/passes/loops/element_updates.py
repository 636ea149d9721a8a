"""Turns an update of one element into a loop over the vector, so that the loops around it fuse.

A time series often treats its first element apart, as in `h = z * s; h[1] /= c; h += mu;`, which
would otherwise take three kernels and their adjoints three more.

Precondition: stores are forwarded, and fusion follows.
Postcondition: a cheap update between two parallel loops that write its vector is such a loop too.
"""

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, make_equal, make_rewriter, make_select
from stanopencl.passes.loops.builders import build_loop


def widen_element_updates(block: ir.Block) -> ir.Block:
    users: dict[Array, list[ir.Statement]] = {}
    for s in block:
        for array in s.effects.accesses:
            users.setdefault(array, []).append(s)
    changes: dict[ir.Statement, ir.Statement] = {}
    for array, statements in users.items():
        for before, s, after in zip(statements, statements[1:], statements[2:], strict=False):
            if isinstance(s, ir.Assign) and s.array is array and len(array.shape) == 1:
                is_between_maps = _is_map(before, array) and _is_map(after, array)
                if is_between_maps and (loop := _widen_update(s, before.operands[0])):
                    changes[s] = loop
    return [changes.get(s, s) for s in block]


def _is_map(s: ir.Statement, vector: Array) -> bool:
    """Return whether `s` is a parallel loop in which each iteration writes its own element."""
    if not (isinstance(s, ir.For) and s.extent is vector.shape[0] and vector in s.effects.writes):
        return False
    summary = summarize_accesses(s)
    subscripts = summary.subscripts[vector]
    return summary.is_parallel and all(strip_clamp(x) is s.index for [x] in subscripts)


def _widen_update(s: ir.Assign, extent: Expr) -> ir.For | None:
    placeholder = Array("element", s.array.kind)[()]
    value = make_rewriter(lambda x: placeholder if x is s.element else x)(s.value)
    invariants = (x for x in value.args if placeholder.leaf not in x.reads)
    work = estimate_cost(value) - estimate_cost(*invariants)
    if s.array in value.reads | s.indices[0].reads or work > cost_model.MAX_WIDENED_UPDATE_WORK:
        return None

    def build_body(index: Expr) -> ir.Block:
        updated = make_rewriter(lambda x: s.array[index] if x is placeholder else x)(value)
        selected = make_select(make_equal(index, s.indices[0]), updated, s.array[index])
        return [ir.Assign(s.array, (index,), selected, position=s.position)]

    return build_loop("i", extent, build_body, s.position)
