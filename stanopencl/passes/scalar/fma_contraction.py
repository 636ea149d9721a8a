"""Contracts a multiplication and an addition to an `fma`, where the order of rounding is ours.

That is a `multiply`, which comes from a distribution, a matrix product or a derivative, and any
product that is accumulated into an array which the program did not declare.

Precondition: no later pass matches on additions. Postcondition: no such pair remains.
"""

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import PRODUCTS, Expr, apply_operator, make_rewriter
from stanopencl.ir.schedule import FusedAccumulate, get_factors


def contract_products(block: ir.Block) -> ir.Block:
    return _contract_accumulations(ir.map_expressions(block, make_rewriter(_contract_sum)))


def _contract_accumulations(block: ir.Block) -> ir.Block:
    return [
        FusedAccumulate(s.array, s.indices, s.value, position=s.position)
        if isinstance(s, ir.Accumulate)
        and get_factors(s.value, ("multiply",) if s.array.is_user_variable else PRODUCTS)
        else ir.map_blocks(s, _contract_accumulations)
        for s in block
    ]


def _contract_sum(x: Expr) -> Expr:
    if x.kind != "real" or x.op not in ("add", "subtract"):
        return x
    left, right = x.args[0], x.args[1] if x.op == "add" else -x.args[1]
    for product, addend in ((right, left), (left, right)):
        if factors := get_factors(product, ("multiply",)):
            return apply_operator("raw_fma", *factors, addend)
    return x
