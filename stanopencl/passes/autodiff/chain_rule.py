"""Adjoint propagation through one expression."""

from collections.abc import Mapping
from functools import reduce
from operator import add, or_

from stanopencl.analysis.flow import carries_derivative
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    TRUE,
    Array,
    Expr,
    make_constant,
    make_select,
    to_boolean,
    walk_subexpressions,
)
from stanopencl.library.catalogue import PRIMITIVES

# Adjoint contributions by guard. Multiplying by zero instead of guarding would propagate a NaN
# derivative from the unselected operand of a `select`.
_GuardedTerms = dict[Expr, Expr]


def propagate_adjoint(
    value: Expr, seed: Expr, adjoints: Mapping[Array, Array], position: Position | None
) -> ir.Block:
    """Return statements that add `seed` times the partials of `value` to its loads' adjoints.

    `adjoints` maps each active array to its adjoint array.
    """

    def is_active(x: Expr) -> bool:
        return carries_derivative(x) and not x.reads.isdisjoint(adjoints)

    incoming: dict[Expr, _GuardedTerms] = {value: {TRUE: seed}}
    out: list[ir.Statement] = []
    for x in reversed(list(walk_subexpressions(value, within=is_active))):
        if x not in incoming:
            continue
        guard, adjoint = _sum_guarded_terms(incoming.pop(x))
        if x.op == "load":
            if x.leaf in adjoints:
                out.append(_build_accumulation(adjoints[x.leaf][x.args], guard, adjoint, position))
            continue
        if x.op == "select":
            condition, then, otherwise = x.args
            contributions = [
                (then, guard & condition, adjoint),
                (otherwise, guard & ~condition, adjoint),
            ]
        else:
            derivative = PRIMITIVES[x.op].derivative
            assert derivative is not None
            partials = zip(x.args, derivative(*x.args, x), strict=True)
            contributions = [
                (a, guard, adjoint * make_constant(d)) for a, d in partials if d is not None
            ]
        for arg, term_guard, term in contributions:
            if is_active(arg):
                terms = incoming.setdefault(arg, {})
                terms[term_guard] = terms[term_guard] + term if term_guard in terms else term
    return out


def _sum_guarded_terms(terms: _GuardedTerms) -> tuple[Expr, Expr]:
    """Return the disjunction of the guards of `terms`, and the sum of the guarded terms."""
    if len(terms) == 1:
        return next(iter(terms.items()))
    selected = (make_select(guard, term, 0.0) for guard, term in terms.items())
    return to_boolean(reduce(or_, terms)), reduce(add, selected)


def _build_accumulation(
    element: Expr, guard: Expr, increment: Expr, position: Position | None
) -> ir.Statement:
    if any(x.op == "safe" and x.indices for x in element.args) and guard is not TRUE:
        # When the guard is false, the clamped index may alias an element of another iteration.
        addition = ir.Accumulate(element.leaf, element.args, increment, position=position)
        return ir.If(guard, [addition], position=position)
    return ir.Accumulate(
        element.leaf, element.args, make_select(guard, increment, 0.0), position=position
    )
