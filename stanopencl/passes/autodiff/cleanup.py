"""Removes what only one of the value and the gradient needs."""

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import make_rewriter


def strip_check_details(block: ir.Block) -> ir.Block:
    """Make checks record only that they failed. The density program then finds out which.

    Precondition: none. Postcondition: no check has an order or message values.
    """
    return [
        ir.Check(s.condition, s.failure, position=s.position)
        if isinstance(s, ir.Check)
        else ir.map_blocks(s, strip_check_details)
        for s in block
    ]


def strip_derivative_markers(block: ir.Block) -> ir.Block:
    """Replace `with_derivative` and `constant` by their values.

    Precondition: any differentiation is done. Postcondition: neither operator remains.
    """
    rewrite = make_rewriter(lambda x: x.args[0] if x.op in ("with_derivative", "constant") else x)
    return ir.map_expressions(block, rewrite)
