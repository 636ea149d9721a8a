"""Tabulates the work on data alone that remains inside a loop nest, whatever its extents.

An expensive expression, or an inner loop that computes scalars, becomes a table with an axis for
each enclosing loop. The setup fills it under the same loops and branches. A sum whose terms mix
such work with work on parameters is split first. If a table would be too large, a static branch
keeps the computation.

Precondition: invariants are hoisted. Stores are not forwarded afterwards, which would evaluate both
sides of that branch.
Postcondition: the returned setup statements fill every new table.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

from stanopencl import cost_model
from stanopencl.analysis import flow
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.ranges import get_upper_bound
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    TRUE,
    Array,
    Expr,
    apply_operator,
    find_terms,
    make_constant,
    make_select,
    replace_arguments,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.passes.loops.builders import clone_block, rebuild_loop
from stanopencl.passes.scalar.binding_time import filter_statements


def tabulate_data_work(block: ir.Block, names: NameGenerator) -> tuple[ir.Block, ir.Block]:
    """Return the statements to append to the setup, and `block` with its tables."""
    setup: list[ir.Statement] = []
    call: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.For) and s.extent.is_static and any(t.blocks for t in s.body):
            fill, s = _Tabulator(s, names).tabulate_nest()
            setup += fill
        call.append(s)
    return setup, call


@dataclass(frozen=True)
class _Table:
    element: Expr
    fits: Expr  # static; otherwise the table is empty


class _Tabulator:
    def __init__(self, nest: ir.For, names: NameGenerator) -> None:
        self._nest, self._names = nest, names
        inputs = {a for a in nest.effects.accesses if a.storage not in ("data", "table")}
        unbounded = (s for s in ir.walk_statements([nest]) if isinstance(s, ir.While) and s.timeout)
        inputs.update(s.flag for s in unbounded)
        self._varying = flow.find_dependent_arrays([nest], inputs - {ir.STATUS}) - {ir.STATUS}
        self._locals = set(ir.get_declared_arrays([nest]))
        self._capacities: dict[Expr, Expr] = {}  # by the index of a loop
        # What the setup and the call run in place of each placeholder in the rewritten nest.
        self._fills: dict[ir.Statement, ir.Block] = {}
        self._lookups: dict[ir.Statement, ir.Block] = {}

    def tabulate_nest(self) -> tuple[ir.Block, ir.Statement]:
        def runs_at_setup(s: ir.Statement) -> bool:
            return not isinstance(s, ir.Check) and self._varying.isdisjoint(s.effects.accesses)

        nest = self._nest
        marked = [nest.replace_blocks([self._rewrite_block(nest.body, (nest,))])]
        if not self._fills:
            return [], nest
        fill = ir.replace_statements(marked, self._fills)
        [rewritten] = ir.replace_statements(marked, self._lookups)
        return clone_block(filter_statements(fill, self._varying, runs_at_setup, False)), rewritten

    def _is_data_only(self, x: Expr) -> bool:
        return all(
            array.storage in ("data", "table")
            or array in self._locals
            and array not in self._varying
            for array in x.reads
        )

    def _add_placeholder(self, fill: ir.Block, lookup: ir.Block) -> ir.Statement:
        placeholder = ir.Statement()
        self._fills[placeholder], self._lookups[placeholder] = fill, lookup
        return placeholder

    def _rewrite_block(self, block: ir.Block, loops: tuple[ir.For, ...]) -> ir.Block:
        result: list[ir.Statement] = []
        for s in (t for original in block for t in self._split_sums(original)):
            if self._is_worth_tabulating(s, loops):
                result.append(self._tabulate_loop(s, loops))
            elif isinstance(s, ir.Write):
                result.append(replace(s, value=self._rewrite_value(s, loops, result)))
            elif isinstance(s, ir.For | ir.If) and all(map(self._is_data_only, s.operands)):
                inner = (*loops, s) if isinstance(s, ir.For) else loops
                rewritten = ir.map_blocks(s, lambda b: self._rewrite_block(b, inner))  # noqa: B023
                if isinstance(s, ir.For) and (capacity := self._capacities.get(s.index)):
                    result.append(self._add_placeholder([ir.Reserve(capacity, s.extent)], []))
                result.append(rewritten)
            else:
                result.append(s)
        return result

    def _is_worth_tabulating(self, s: ir.Statement, loops: tuple[ir.For, ...]) -> bool:
        """Return whether `s` is a loop that computes only scalars, from data alone."""
        writes = s.effects.writes
        if not (isinstance(s, ir.For | ir.While) and writes):
            return False
        if any(a.shape or not self._is_data_only(a[()]) for a in writes):
            return False
        operands = (x for t in ir.walk_statements([s]) for x in t.operands)
        return len(loops) == 1 or estimate_cost(*operands) >= cost_model.MIN_TABULATED_WORK

    def _split_sums(self, loop: ir.Statement) -> ir.Block:
        """Move the expensive data-only terms of the sums in `loop` to a loop of their own."""
        if not (isinstance(loop, ir.For) and self._is_data_only(loop.extent)):
            return [loop]
        summary = summarize_accesses(loop)
        body: list[ir.Statement] = []
        after: list[ir.Statement] = []
        for s in loop.body:
            if (
                isinstance(s, ir.Accumulate)
                and s.array.kind == "real"
                and s.array in loop.effects.writes & self._varying
                and summary.is_only_accumulated(s.array)
                and all(map(summary.is_invariant, s.indices))
                and not any(x.op == "safe" for x in s.indices)
            ):
                terms = list(find_terms(s.value))
                is_fixed = [
                    self._is_data_only(x) and x.reads.isdisjoint(summary.variant_arrays)
                    for x in terms
                ]
                fixed = [x for x, flag in zip(terms, is_fixed, strict=True) if flag]
                if estimate_cost(*fixed) >= cost_model.MIN_TABULATED_WORK:
                    total = Array("data_terms", "real")
                    self._locals.add(total)
                    addition = ir.Accumulate(total, (), reduce(add, fixed), position=s.position)
                    after += [ir.Declare(total, make_constant(0.0)), rebuild_loop(loop, [addition])]
                    after.append(replace(s, value=total[()]))
                    rest = [x for x, flag in zip(terms, is_fixed, strict=True) if not flag]
                    body += [replace(s, value=reduce(add, rest))] if rest else []
                    continue
            body.append(s)
        return [loop.replace_blocks([body]), *after] if after else [loop]

    def _create_table(self, name: str, variable: Array, loops: tuple[ir.For, ...]) -> _Table:
        extents = {loop.index: loop.extent for loop in loops}
        shape, indices = [], []
        for loop in loops:
            bound = get_upper_bound(loop.extent, extents)
            if bound and bound.is_static:
                shape.append(apply_operator("int_max", 0, bound))
                indices.append(loop.index)
            else:
                if loop.index not in self._capacities:
                    self._capacities[loop.index] = self._names.make_capacity()
                shape.append(self._capacities[loop.index])
                indices.append(apply_operator("safe", loop.index, shape[-1]))
        limit = make_constant(cost_model.MAX_TABLE_ELEMENTS)
        for length in shape[1:]:
            limit = limit // apply_operator("int_max", length, ONE)
        fits = shape[0] <= limit if shape[1:] else TRUE
        shape = [make_select(fits, length, 0) for length in shape]
        return _Table(Array(name, variable.kind, tuple(shape), "table")[indices], fits)

    def _tabulate_statement(
        self, s: ir.Statement, variables: list[Array], loops: tuple[ir.For, ...]
    ) -> ir.Statement:
        """Return a placeholder for `s`, whose only effect is on the scalars `variables`."""
        tables = {v: self._create_table(f"{v.name}_table", v, loops) for v in variables}
        fits = tables[variables[0]].fits
        stores, loads = [], []
        for variable, table in tables.items():
            element = table.element
            stores.append(ir.Assign(element.leaf, element.args, variable[()], position=s.position))
            loads.append(ir.Assign(variable, (), element, position=s.position))
        if fits is TRUE:
            return self._add_placeholder([s, *stores], loads)
        return self._add_placeholder([s, ir.If(fits, stores)], [ir.If(fits, loads, [s])])

    def _tabulate_loop(self, loop: ir.Statement, loops: tuple[ir.For, ...]) -> ir.Statement:
        writes = (s.array for s in ir.walk_statements([loop]) if isinstance(s, ir.Write))
        variables = [array for array in dict.fromkeys(writes) if array in loop.effects.writes]
        return self._tabulate_statement(loop, variables, loops)

    def _rewrite_value(
        self, user: ir.Write, loops: tuple[ir.For, ...], out: list[ir.Statement]
    ) -> Expr:
        """Return the value of `user`, whose expensive parts on data alone `out` looks up."""
        rewritten: dict[Expr, Expr] = {}

        def rewrite_expression(x: Expr) -> Expr:
            if x in rewritten or x.kind != "real" or x.op == "load":
                return rewritten.get(x, x)
            if not self._is_data_only(x):
                rewritten[x] = replace_arguments(x, tuple(map(rewrite_expression, x.args)))
            elif loops[-1].index in x.indices and estimate_cost(x) >= cost_model.MIN_TABULATED_WORK:
                variable = Array("data_term", "real")
                self._locals.add(variable)
                assignment = ir.Assign(variable, (), x, position=user.position)
                out.append(ir.Declare(variable))
                out.append(self._tabulate_statement(assignment, [variable], loops))
                rewritten[x] = variable[()]
            return rewritten.setdefault(x, x)

        return rewrite_expression(user.value)
