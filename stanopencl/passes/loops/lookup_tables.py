"""Tabulates an expensive function of a count, such as `lgamma(shape + y[n])`, for small counts.

Precondition: store forwarding does not run afterward, because it would if-convert the branch that
computes the function for large counts.
Postcondition: each table is filled on every call, just before the top-level loop that reads it.
"""

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    apply_operator,
    make_index,
    make_rewriter,
    replace_arguments,
    walk_subexpressions,
)


def build_lookup_tables(block: ir.Block) -> ir.Block:
    out: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.For) and s.extent.is_static and s.extent.op != "const":
            tables = _TableBuilder(s)
            s = ir.map_blocks(s, tables.rewrite_block)
            out += tables.fills
        out.append(s)
    return out


class _TableBuilder:
    """Builds the lookup tables of one top-level loop."""

    def __init__(self, loop: ir.For) -> None:
        self.accesses = summarize_accesses(loop)
        self.length = apply_operator(
            "int_min",
            cost_model.MAX_LOOKUP_TABLE_LENGTH,
            loop.extent // cost_model.MIN_ITERATIONS_PER_TABLE_ENTRY,
        )
        self.fills: list[ir.Statement] = []

    def rewrite_block(self, block: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        rewritten: dict[Expr, Expr] = {}

        def rewrite_expression(x: Expr, user: ir.Statement) -> Expr:
            if x not in rewritten:
                if count := self._find_count_load(x):
                    rewritten[x] = self._emit_lookup(x, count, user, out)
                elif self.accesses.index in x.indices:
                    rewritten[x] = replace_arguments(
                        x, tuple(rewrite_expression(arg, user) for arg in x.args)
                    )
            return rewritten.get(x, x)

        for s in block:
            s = ir.map_operands(s, lambda x: rewrite_expression(x, s))  # noqa: B023
            out.append(ir.map_blocks(s, self.rewrite_block))
        return out

    def _find_count_load(self, x: Expr) -> Expr | None:
        """Return the int data load that is the only variant input of `x`, if `x` is expensive."""
        if (
            x.kind != "real"
            or x.indices != {self.accesses.index}
            or x.reads & self.accesses.variant_arrays
        ):
            return None
        variant_loads = [
            node
            for node in walk_subexpressions(x, within=lambda node: bool(node.indices))
            if node.op == "load"
        ]
        if (
            len(variant_loads) != 1
            or variant_loads[0].kind != "int"
            or variant_loads[0].leaf.storage != "data"
        ):
            return None
        others = walk_subexpressions(
            x, within=lambda node: bool(node.indices) and node is not variant_loads[0]
        )
        return (
            variant_loads[0]
            if self.accesses.index not in others
            and estimate_cost(x) >= cost_model.MIN_TABULATED_WORK
            else None
        )

    def _emit_lookup(
        self, x: Expr, count: Expr, user: ir.Statement, out: list[ir.Statement]
    ) -> Expr:
        table, value = Array("by_count", "real", (self.length,)), Array("looked_up", "real")
        index, position = make_index("count"), user.position
        entry = make_rewriter(lambda node: index if node is count else node)(x)
        fill = ir.Assign(table, (index,), entry, position=position)
        self.fills += [ir.Declare(table), ir.For(index, self.length, [fill], position=position)]
        lookup, fallback = (
            [ir.Assign(value, (), source, position=position)]
            for source in (table[apply_operator("safe", count, self.length)], x)
        )
        is_in_table = (count >= 0) & (count < self.length)
        out += [ir.Declare(value), ir.If(is_in_table, lookup, fallback, position=position)]
        return value[()]
