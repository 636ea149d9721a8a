"""Removes or expands the initial values in the declarations of outermost arrays."""

from stanopencl.analysis.dependence import overwrites_array, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import make_constant
from stanopencl.passes.loops.builders import build_fill_loops


def elide_zero_fills(block: ir.Block) -> ir.Block:
    """Assign to a zero-filled array whose first use adds once to each element.

    Precondition: fills are not yet expanded. Postcondition: such an array has no fill.
    """
    result = list(block)
    for index, s in enumerate(block):
        if not (isinstance(s, ir.Declare) and s.array.shape and s.fill is make_constant(0.0)):
            continue
        later = range(index + 1, len(result))
        first_use = next((n for n in later if s.array in result[n].effects.accesses), index)
        user = result[first_use]
        if not s.array.shape[1:] and (
            not isinstance(user, ir.For) or summarize_accesses(user).is_parallel
        ):
            continue  # its fill will be fused with that loop
        writes = (t for t in ir.walk_statements([user]) if isinstance(t, ir.Write))
        if isinstance(add := next((t for t in writes if t.array is s.array), s), ir.Accumulate):
            assign = ir.Assign(add.array, add.indices, add.value, position=add.position)
            rewritten = ir.replace_statements([user], {add: [assign]})
            if overwrites_array(rewritten, s.array):
                result[index], result[first_use] = ir.Declare(s.array), rewritten[0]
    return result


def expand_fills(block: ir.Block) -> ir.Block:
    """Turn fills into loops, which can be fused and scheduled.

    Precondition: none. Postcondition: no outermost declaration has a fill.
    """
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.Declare) and s.fill is not None:
            result += [ir.Declare(s.array), build_fill_loops(s.array, s.fill, (), s)]
        else:
            result.append(s)
    return result
