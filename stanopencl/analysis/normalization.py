"""Proves that one step of a recurrence is linear up to a normalization, as an HMM's filter is."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from stanopencl import cost_model
from stanopencl.analysis import flow
from stanopencl.analysis.dependence import overwrites_array, strip_clamp, summarize_accesses
from stanopencl.analysis.linearity import Domain, LinearRewriter, NotLinear
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    ONE,
    PRODUCTS,
    TRUE,
    Array,
    Expr,
    apply_operator,
    make_equal,
    make_rewriter,
    make_select,
    walk_subexpressions,
)


def track_normalization(step: ir.Block, state: list[Array], log_scale: Array) -> ir.Block | None:
    """Return `step` extended to add the logarithm of its divisor to the scalar `log_scale`.

    Return None unless each path through `step` either discards the state, or is linear without
    offsets but for one division of all its results by a linear function of the state.
    """
    dependent = flow.find_dependent_arrays(step, state)
    sites = dict.fromkeys(x for s in step for x in _find_quotients(s, dependent))
    divisors = {_split_quotient(x)[1] for x in sites}
    if len(divisors) != 1:
        return None
    divisor = divisors.pop()
    start = next(n for n, s in enumerate(step) if _find_quotients(s, dependent))
    head, tail = step[:start], step[start:]
    inner_indices = {s.index for s in ir.walk_statements(step) if isinstance(s, ir.For)}
    tail_writes = {a for s in tail for a in s.effects.writes}
    if divisor.indices & inner_indices or divisor.reads & {
        *tail_writes,
        *ir.get_declared_arrays(tail),
    }:
        return None
    conditions = _find_uniform_conditions(head, dependent, inner_indices)
    if len(conditions) > cost_model.MAX_SPECIALIZED_CONDITIONS:
        return None
    for values in product((FALSE, TRUE), repeat=len(conditions)):
        path = _specialize_block(head, dict(zip(conditions, values, strict=True)))
        is_reset = all(
            overwrites_array(path, a) or overwrites_array([*path, *tail], a) for a in state
        )
        if not (is_reset or _is_normalized(path, tail, state, divisor, list(sites))):
            return None
    # A column of zeros has the scale 0, and must not become NaN.
    nonzero = make_select(make_equal(divisor, 0), 1.0, divisor)
    return [
        *head,
        ir.Accumulate(log_scale, (), apply_operator("log", divisor)),
        *ir.map_expressions(
            tail,
            lambda x: _replace_nodes(x, {y: _split_quotient(y)[0] / nonzero for y in sites}),
        ),
    ]


def _split_quotient(x: Expr) -> tuple[Expr, Expr]:
    """Return the numerator and the divisor of `x`, which is 1 unless `x` is a division."""
    if x.op in PRODUCTS and x.args[1].op == "inv":
        return x.args[0], x.args[1].args[0]
    return (x.args[0], x.args[1]) if x.op == "divide" else (x, ONE)


def _find_quotients(s: ir.Statement, dependent: set[Array]) -> list[Expr]:
    """Return the divisions in `s` by a dependent value."""
    operands = (x for t in ir.walk_statements([s]) for x in t.operands)
    return [x for x in walk_subexpressions(*operands) if _split_quotient(x)[1].reads & dependent]


def _replace_nodes(x: Expr, replacements: dict[Expr, Expr]) -> Expr:
    return make_rewriter(lambda y: replacements.get(y, y))(x)


def _find_uniform_conditions(
    block: ir.Block, dependent: set[Array], inner_indices: set[Expr]
) -> list[Expr]:
    """Return the conditions that select dependent values and have one value in an iteration."""
    variant = {*ir.get_declared_arrays(block), *dependent}

    def generate_conditions() -> Iterator[Expr]:
        for s in ir.walk_statements(block):
            if isinstance(s, ir.If) and s.effects.writes & dependent:
                yield s.condition
            nodes = walk_subexpressions(*s.operands, within=lambda x: bool(x.reads & dependent))
            yield from (x.args[0] for x in nodes if x.op == "select")

    conditions = dict.fromkeys(generate_conditions())
    return [x for x in conditions if not (x.indices & inner_indices or x.reads & variant)]


def _specialize_block(block: ir.Block, values: dict[Expr, Expr]) -> ir.Block:
    """Return the path through `block` on which each condition has its entry in `values`."""

    def specialize_select(x: Expr) -> Expr:
        return x.args[1 if values[x.args[0]] is TRUE else 2] if is_decided(x) else x

    def is_decided(x: Expr) -> bool:
        return x.op == "select" and x.args[0] in values

    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.If) and s.condition in values:
            result += _specialize_block(s.blocks[values[s.condition] is FALSE], values)
        else:
            s = ir.map_operands(s, make_rewriter(specialize_select))
            result.append(ir.map_blocks(s, lambda inner: _specialize_block(inner, values)))
    return result


def _is_normalized(
    head: ir.Block, tail: ir.Block, state: list[Array], divisor: Expr, quotients: list[Expr]
) -> bool:
    """Return whether `head` is linear, and `tail` makes the state a linear map of `quotients`."""
    quotient = Array("quotient", "real")
    blanked = ir.map_expressions(
        tail, lambda x: _replace_nodes(x, dict.fromkeys(quotients, quotient[()]))
    )
    tail_writes = {a for s in tail for a in s.effects.writes} | set(ir.get_declared_arrays(tail))
    with suppress(NotLinear):
        before = LinearRewriter(head, state, Domain.LINEAR, None)
        before.rewrite_block(head)
        numerators = [_split_quotient(x)[0] for x in quotients]
        for x in (divisor, *numerators):
            if x.reads.isdisjoint(before.dependent):
                return False
            before.rewrite_expression(x)
        after = LinearRewriter(
            [*map(ir.Declare, tail_writes), *blanked], [quotient], Domain.LINEAR, None
        )
        after.rewrite_block(blanked)
        accessed = {a for s in blanked for a in s.effects.accesses}
        return (
            after.dependent.issuperset(state)
            and all(overwrites_array(blanked, a) for a in before.dependent & {*accessed, *state})
            and all(_is_read_before_tail(x, tail, tail_writes) for x in quotients)
        )
    return False


def _is_read_before_tail(quotient: Expr, tail: ir.Block, tail_writes: set[Array]) -> bool:
    """Return whether `quotient` reads only values from before `tail`, as `x[k] /= total` does."""
    if not (arrays := quotient.reads & tail_writes):
        return True
    loop, *rest = tail
    if not isinstance(loop, ir.For) or any(
        quotient in _find_quotients(s, set(quotient.reads)) for s in rest
    ):
        return False
    summary, written = summarize_accesses(loop), set[Array]()
    for s in loop.body:
        if written & arrays and quotient in _find_quotients(s, set(quotient.reads)):
            return False
        if s.blocks and s.effects.writes & arrays:
            return False
        written |= s.effects.writes
    return all(
        tuple(map(strip_clamp, at)) == (loop.index,)
        for a in arrays
        for at in summary.subscripts.get(a, ())
    )
