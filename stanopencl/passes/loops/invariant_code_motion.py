"""Loop-invariant code motion for expensive expressions.

An expression that depends only on data becomes a table filled at load time. One that is invariant
in the outermost loop, such as `log(sigma[k])`, becomes an array filled just before that loop.
Neither is allocated or filled if an enclosing condition is false at load time.

Precondition: binding-time analysis and differentiation are complete, and the derivative markers are
removed.
Postcondition: the returned setup statements fill every new table that the per-call program reads.
"""

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    TRUE,
    ZERO,
    Array,
    Expr,
    is_data_only,
    make_index,
    make_select,
    make_substitution,
    replace_arguments,
    split_guard,
    walk_subexpressions,
)


def hoist_invariants(block: ir.Block) -> tuple[ir.Block, ir.Block]:
    """Return the statements to append to the setup program, and `block` without the invariants."""
    hoister = _Hoister()
    out: list[ir.Statement] = []
    for s in block:
        out += hoister.hoist_from_top_level(s)
    return hoister.setup, out


def hoist_inner_invariants(block: ir.Block) -> ir.Block:
    """Compute before each inner loop the expressions that vary only with the loops around it.

    Precondition: stores are not forwarded afterwards. Postcondition: no write directly in such a
    loop has an invariant that is expensive, yet cheap enough to evaluate speculatively. Nor
    does such a loop repeat a loop of invariant checks.
    """

    def hoist_from_block(body: ir.Block) -> ir.Block:
        inner_first = (ir.map_blocks(s, hoist_from_block) for s in body)
        return [t for s in inner_first for t in _hoist_from_inner_loop(s)]

    return [ir.map_blocks(s, hoist_from_block) for s in block]


def _hoist_from_inner_loop(loop: ir.Statement) -> ir.Block:
    if not isinstance(loop, ir.For):
        return [loop]
    summary = summarize_accesses(loop)
    preheader: list[ir.Statement] = []
    rewritten: dict[Expr, Expr] = {}

    def rewrite_expression(x: Expr) -> Expr:
        if x.kind != "real" or x.op == "load" or x in rewritten:
            return rewritten.get(x, x)
        if not summary.is_invariant(x):
            rewritten[x] = replace_arguments(x, tuple(map(rewrite_expression, x.args)))
        elif (
            cost_model.MIN_INNER_HOISTED_WORK <= estimate_cost(x) <= cost_model.MAX_SPECULATED_WORK
        ):
            variable = Array("invariant", "real")
            preheader.extend(
                (ir.Declare(variable), ir.Assign(variable, (), x, position=loop.position))
            )
            rewritten[x] = variable[()]
        return rewritten.setdefault(x, x)

    checks = [s for s in loop.body if _is_invariant_check_loop(s, loop)]
    if checks:
        first_iteration = ir.map_expressions(checks, make_substitution({loop.index: ZERO}))
        preheader.append(ir.If(loop.extent > 0, first_iteration, position=loop.position))
    body = [
        ir.map_operands(s, rewrite_expression) if isinstance(s, ir.Write) else s
        for s in loop.body
        if s not in checks
    ]
    return [*preheader, loop.replace_blocks([body])] if preheader else [loop]


def _is_invariant_check_loop(s: ir.Statement, loop: ir.For) -> bool:
    """Return whether `s` is a loop that makes the same checks in every iteration of `loop`."""
    return (
        isinstance(s, ir.For)
        and bool(s.body)
        and ir.STATUS not in loop.effects.reads
        and s.effects.reads.isdisjoint(summarize_accesses(loop).variant_arrays)
        and loop.index not in s.extent.indices
        and all(isinstance(t, ir.Check) and loop.index not in t.condition.indices for t in s.body)
    )


class _Hoister:
    def __init__(self) -> None:
        self.setup: list[ir.Statement] = []
        self.preheader: list[ir.Statement] = []
        self.variant_arrays: set[Array] = set()
        self.hoisted_loads: dict[tuple[Expr, Expr], Expr] = {}  # keyed by expression and guard

    def hoist_from_top_level(self, s: ir.Statement) -> ir.Block:
        self.preheader = []
        self.variant_arrays = {*s.effects.writes, *ir.get_declared_arrays([s])}
        self.hoisted_loads = {
            x: load for x, load in self.hoisted_loads.items() if load.leaf.storage == "table"
        }
        s = self._rewrite_statement(s, {}, TRUE)
        return [*self.preheader, s]

    def _rewrite_statement(
        self, s: ir.Statement, loops: dict[Expr, Expr | None], guard: Expr
    ) -> ir.Statement:
        rewritten: dict[Expr, Expr] = {}

        def rewrite_expression(x: Expr) -> Expr:
            if x not in rewritten:
                hoisted = x.depth > 0 and self._hoist_expression(x, loops, guard, s)
                rewritten[x] = hoisted or replace_arguments(
                    x, tuple(map(rewrite_expression, x.args))
                )
            return rewritten[x]

        s = ir.map_operands(s, rewrite_expression)
        if isinstance(s, ir.For | ir.While):
            loops = {**loops, s.index: s.extent if isinstance(s, ir.For) else None}
        guards = (guard & condition for condition in _get_static_conditions(s))

        def rewrite_block(block: ir.Block) -> ir.Block:
            inner_guard = next(guards)
            return [self._rewrite_statement(t, loops, inner_guard) for t in block]

        return ir.map_blocks(s, rewrite_block)

    def _hoist_expression(
        self, x: Expr, loops: dict[Expr, Expr | None], guard: Expr, user: ir.Statement
    ) -> Expr | None:
        """Hoist `x` out of `loops` and return a load of its value, or None if it is not hoisted."""
        if x.kind != "real" or x.op == "load" or not x.reads.isdisjoint(self.variant_arrays):
            return None
        if not is_data_only(x) and (not loops or next(iter(loops)) in x.indices):
            return None
        if reused := self.hoisted_loads.get((x, guard)):
            return reused
        extents = {i: n for i, n in loops.items() if i in x.indices and n and n.is_static}
        if len(extents) < len(x.indices) or estimate_cost(x) < cost_model.MIN_HOISTED_WORK:
            return None
        # Without such a load, the table could be far larger than any of its inputs.
        if len(extents) > 1 and not any(
            node.op == "load" and node.indices == x.indices for node in walk_subexpressions(x)
        ):
            return None
        extents = {i: make_select(guard, n, 0) for i, n in extents.items()}
        table = Array(
            "hoisted", "real", tuple(extents.values()), "table" if is_data_only(x) else "local"
        )
        indices = {i: make_index(i.leaf) for i in extents}
        subscripts = tuple(indices.values())
        fill: ir.Statement = ir.Assign(
            table, subscripts, make_substitution(indices)(x), position=user.position
        )
        for i in reversed(extents):
            fill = ir.For(indices[i], extents[i], [fill], position=user.position)
        if is_data_only(x):
            self.setup.append(fill)
        else:
            self.preheader += [ir.Declare(table), fill]
        self.hoisted_loads[x, guard] = table[tuple(extents)]
        return self.hoisted_loads[x, guard]


def _get_static_conditions(s: ir.Statement) -> list[Expr]:
    """Return, for each nested block of `s`, a static condition that is necessary for it to run."""
    if isinstance(s, ir.If):
        return [split_guard(condition)[0] for condition in (s.condition, ~s.condition)]
    if isinstance(s, ir.For) and s.extent.op == "select" and s.extent.args[2] is ZERO:
        return [split_guard(s.extent.args[0])[0]]
    return [TRUE]
