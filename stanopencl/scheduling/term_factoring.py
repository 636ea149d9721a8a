"""Decides which parts of a scatter's term its segmented reduction recomputes instead of loading.

Reading stored terms in the sorted order takes a random access for each. A part that depends only on
data is instead copied into that order at load, and a product such as `adjoint * U[user[n], r]`
needs only its scalar factor stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import PRODUCTS, Array, Expr, is_data_only


@dataclass
class Factoring:
    stored: list[Expr] = field(default_factory=list)  # at most one; invariant in the column loops
    tabulated: list[Expr] = field(default_factory=list)


def factor_term(
    term: Expr, key_loops: Sequence[ir.For | ir.While], column_loops: Sequence[ir.For | ir.While]
) -> Factoring | None:
    """Return None unless recomputing `term` takes fewer random accesses than loading it.

    `key_loops` select the segment, and enclose `column_loops`.
    """
    key_indices = {loop.index for loop in key_loops}
    column_indices = {loop.index for loop in column_loops}
    written = _find_written_arrays(key_loops[0].body)
    written_by_columns = _find_written_arrays(column_loops[:1])
    factoring, gathers = Factoring(), set[Expr]()

    @cache
    def visit_operand(x: Expr) -> bool:
        if x.op == "load" and x.indices.isdisjoint(key_indices) and x.reads.isdisjoint(written):
            return True
        if is_data_only(x):
            if x.kind == "int" and x.op != "load" and not x.indices.isdisjoint(column_indices):
                return all(map(visit_operand, x.args))  # a subscript needs no table for each column
            if x.reads and not x.indices.isdisjoint(key_indices):
                factoring.tabulated.append(x)
            return True
        is_shared = x.indices.isdisjoint(column_indices) and x.reads.isdisjoint(written_by_columns)
        if column_loops and is_shared:
            factoring.stored.append(x)
            return True
        if x.op == "load" and x.leaf not in written and all(map(is_data_only, x.args)):
            gathers.add(x)
            return all(map(visit_operand, x.args))
        return x.op in (*PRODUCTS, "minus") and all(map(visit_operand, x.args))

    is_possible = visit_operand(term) and len(factoring.stored) <= 1
    return factoring if is_possible and len(gathers) <= 1 + bool(column_loops) else None


def _find_written_arrays(block: ir.Block) -> set[Array]:
    """Include those that `block` declares."""
    return {array for s in ir.walk_statements(block) for array in s.effects.writes}
