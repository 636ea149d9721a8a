"""Accumulates the terms of a sum directly into the target, if the sum has no other use.

After `lp += term(n)` in a loop and `target += w * lp`, each term's adjoint is known while the loop
runs, so one pass computes the value and the gradient.

Precondition: store forwarding has rewritten increments to `Accumulate` statements.
Postcondition: a real scalar sum whose only use is a linear term of a target increment is no longer
written or read. Its declaration remains for dead-code elimination.
"""

from collections import Counter
from collections.abc import Callable

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    PRODUCTS,
    Array,
    Expr,
    make_constant,
    make_rewriter,
    replace_arguments,
    walk_subexpressions,
)

_ScaleTerm = Callable[[Expr], Expr]
_ZERO = make_constant(0.0)


def accumulate_into_target(block: ir.Block) -> ir.Block:
    reader_counts = Counter(
        array
        for s in ir.walk_statements(block)
        for array in frozenset().union(*(x.reads for x in s.operands))
    )
    return _redirect_sums(block, {}, reader_counts)


def _redirect_sums(
    block: ir.Block, weights: dict[Array, _ScaleTerm], reader_counts: Counter[Array]
) -> ir.Block:
    """Rewrite `block` backward, adding each redirected sum and its scaling to `weights`."""
    out: list[ir.Statement] = []
    for index in range(len(block) - 1, -1, -1):
        s = block[index]
        if isinstance(s, ir.Write) and s.array in weights:
            s = ir.Accumulate(ir.TARGET, (), weights[s.array](s.value), position=s.position)
        if isinstance(s, ir.Accumulate) and s.array is ir.TARGET:
            value = s.value
            for accumulator in list(walk_subexpressions(value, within=lambda x: bool(x.reads))):
                if accumulator.op != "load" or accumulator.args or accumulator.kind != "real":
                    continue
                is_single_use = reader_counts[accumulator.leaf] == 1 and _is_sum(
                    accumulator.leaf, block, index
                )
                if is_single_use and (split := _split_linear_term(value, accumulator)):
                    weights[accumulator.leaf], value = (
                        _make_term_scaler(split[0], accumulator),
                        split[1],
                    )
            s = ir.Accumulate(ir.TARGET, (), value, position=s.position)
        elif ir.TARGET in s.effects.accumulates or not s.effects.writes.isdisjoint(weights):
            s = ir.map_blocks(s, lambda inner: _redirect_sums(inner, weights, reader_counts))
        out.append(s)
    return out[::-1]


def _is_sum(array: Array, block: ir.Block, end: int) -> bool:
    """Return whether `block` declares `array`, initializes it and then only increments it.

    All of these writes must precede the statement at index `end`.
    """
    writers = [(index, s) for index, s in enumerate(block) if array in s.effects.writes]
    if not writers or writers[-1][0] >= end or not isinstance(start := writers[0][1], ir.Declare):
        return False
    rest = [s for _, s in writers[1:]]
    if rest and isinstance(rest[0], ir.Assign):
        rest = rest[1:]
    elif start.fill is not _ZERO:
        return False
    return not any(array in s.effects.assigns for s in rest)


def _split_linear_term(x: Expr, accumulator: Expr) -> tuple[Expr, Expr] | None:
    """Split `x` into a multiple of `accumulator` and a remainder, or return None.

    The multiplier must not depend on a local variable or a parameter.
    """
    if x is accumulator:
        return x, _ZERO
    if accumulator.leaf not in x.reads:
        return _ZERO, x
    linear_operands = [n for n, arg in enumerate(x.args) if accumulator.leaf in arg.reads]
    if x.op in ("add", "subtract", "minus"):
        linear_operands = list(range(len(x.args)))
    elif x.op == "select" and 0 not in linear_operands:
        linear_operands = [1, 2]
    elif not (x.op in PRODUCTS and len(linear_operands) == 1) and (x.op, linear_operands) != (
        "divide",
        [0],
    ):
        return None
    factors = (arg for n, arg in enumerate(x.args) if n not in linear_operands)
    if any(array.storage == "local" or array.kind == "real" and array.storage == "point"
           for factor in factors for array in factor.reads):  # fmt: skip
        return None
    splits = {
        n: split for n in linear_operands if (split := _split_linear_term(x.args[n], accumulator))
    }
    if len(splits) < len(linear_operands):
        return None

    def rebuild_component(component: int) -> Expr:
        if all(split[component] is _ZERO for split in splits.values()):
            return _ZERO
        return replace_arguments(
            x, tuple(splits[n][component] if n in splits else a for n, a in enumerate(x.args))
        )

    return rebuild_component(0), rebuild_component(1)


def _make_term_scaler(multiple: Expr, accumulator: Expr) -> _ScaleTerm:
    """Return a function that substitutes a term for `accumulator` in `multiple`."""
    return lambda term: make_rewriter(lambda x: term if x is accumulator else x)(multiple)
