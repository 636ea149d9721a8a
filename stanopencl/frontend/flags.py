"""Interval analysis of the scalar ints in the data, which decides the branches that they select."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping

from stanopencl.frontend import tree
from stanopencl.frontend.higher_order import is_higher_order
from stanopencl.frontend.types import INT
from stanopencl.frontend.walk import get_access_path, get_lvalues, walk_tree

Interval = tuple[float, float]  # inclusive bounds, which are ints unless they are infinite
Flags = Mapping[str, Interval]
Functions = Mapping[int, tree.Function]  # those that may be evaluated, by definition index

# A larger value is probably a size, so only its sign is known and similar data share a module.
_MAX_EXACT_VALUE = 16
_UNKNOWN: Interval = (-math.inf, math.inf)
_BOOLEAN: Interval = (0, 1)
_MAX_INT = 2**31 - 1


def get_flag_interval(value: int) -> Interval:
    """Return what a specialized module may assume of a data variable that has this `value`."""
    if abs(value) <= _MAX_EXACT_VALUE:
        return value, value
    return (_MAX_EXACT_VALUE + 1, math.inf) if value > 0 else (-math.inf, -_MAX_EXACT_VALUE - 1)


def list_scalar_ints(program: tree.Program) -> list[str]:
    return [d.name for d in program.data if d.declared.name == "int" and not d.declared.dims]


def find_flag_names(program: tree.Program) -> set[str]:
    """Return the variables of the unchecked `program` whose values may reach a condition."""
    function_names = {function.name for function in program.functions}
    declarations = (node for node in walk_tree(program) if isinstance(node, tree.Declaration))
    int_names = {d.name for d in declarations if d.declared.name == "int"}
    roots: list[tree.Node] = []
    for node in walk_tree(program):
        match node:
            case tree.If(condition) | tree.Conditional(condition) | tree.ShortCircuit(_, condition):
                roots.append(condition)
            case tree.Declaration(_, declared, value) if value and declared.name == "int":
                roots.append(value)
            case tree.Assignment(tree.Variable(name), value) if name in int_names:
                roots.append(value)
            case tree.Call(name, arguments) if name in function_names or is_higher_order(name):
                roots += arguments
            case tree.Tilde(density) if {
                f"{density.name}_lpdf",
                f"{density.name}_lpmf",
            } & function_names:
                roots += density.arguments
    return {n.name for root in roots for n in walk_tree(root) if isinstance(n, tree.Variable)}


def decide_condition(condition: tree.Expression, flags: Flags, functions: Functions) -> bool | None:
    """Return the truth of the checked `condition` if `flags` fix it and it cannot fail."""
    return _get_truth(_evaluate_interval(condition, flags, functions))


def propagate_flags(
    statements: Iterable[tree.Statement], flags: Flags, functions: Functions
) -> dict[str, Interval]:
    """Return the intervals of the scalar ints after the checked `statements` have run."""
    known = dict(flags)
    for s in statements:
        match s:
            case tree.Block(inner):
                known = propagate_flags(inner, known, functions)
            case tree.Declaration(name, _, value) | tree.Assignment(tree.Variable(name), value):
                known[name] = (value and _evaluate_interval(value, known, functions)) or _UNKNOWN
            case tree.If(condition, then, otherwise):
                truth = decide_condition(condition, known, functions)
                branches = [then] * (truth is not False), [otherwise] * (truth is not True)
                outcomes = [
                    propagate_flags(filter(None, b), known, functions) for b in branches if b
                ]
                known = {name: _join_intervals(o[name] for o in outcomes) for name in known}
            case _:
                known |= dict.fromkeys(_find_assigned_names(s), _UNKNOWN)
    return known


def _find_assigned_names(s: tree.Statement) -> list[str]:
    assignments = (node for node in walk_tree(s) if isinstance(node, tree.Assignment))
    bases = (get_access_path(lvalue)[0] for a in assignments for lvalue in get_lvalues(a.target))
    return [base.name for base in bases if isinstance(base, tree.Variable)]


def _join_intervals(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def _get_truth(x: Interval | None) -> bool | None:
    if x is None:
        return None
    return False if x == (0, 0) else True if x[0] > 0 or x[1] < 0 else None


def _convert_truth(truth: bool | None) -> Interval:
    return _BOOLEAN if truth is None else (int(truth), int(truth))


def _negate_interval(x: Interval) -> Interval:
    truth = _get_truth(x)
    return _convert_truth(None if truth is None else not truth)


def _compare_less(a: Interval, b: Interval) -> Interval:
    return _convert_truth(True if a[1] < b[0] else False if a[0] >= b[1] else None)


def _compare_equal(a: Interval, b: Interval) -> Interval:
    if a[1] < b[0] or b[1] < a[0]:
        return 0, 0
    return (1, 1) if a[0] == a[1] == b[0] == b[1] else _BOOLEAN


def _make_exact_operator(function: Callable[..., float]) -> Callable[..., Interval]:
    """Return `function` on intervals that each hold one value, where it cannot overflow."""

    def apply_function(*operands: Interval) -> Interval:
        if any(low != high for low, high in operands):
            return _UNKNOWN
        value = function(*(low for low, _ in operands))
        return (value, value) if abs(value) <= _MAX_INT else _UNKNOWN

    return apply_function


_OPERATORS: dict[str, Callable[..., Interval]] = {
    "logical_negation": _negate_interval,
    "logical_eq": _compare_equal,
    "logical_neq": lambda a, b: _negate_interval(_compare_equal(a, b)),
    "logical_lt": _compare_less,
    "logical_gt": lambda a, b: _compare_less(b, a),
    "logical_lte": lambda a, b: _negate_interval(_compare_less(b, a)),
    "logical_gte": lambda a, b: _negate_interval(_compare_less(a, b)),
    "add": _make_exact_operator(operator.add),
    "subtract": _make_exact_operator(operator.sub),
    "multiply": _make_exact_operator(operator.mul),
    "minus": _make_exact_operator(operator.neg),
}


def _evaluate_interval(
    node: tree.Expression, flags: Flags, functions: Functions
) -> Interval | None:
    """Return the interval of `node`, or None unless it is an int that is computed without fail."""
    if node.type != INT:
        return None
    match node:
        case tree.Literal(int(value)):
            return value, value
        case tree.Variable(name):
            return flags.get(name, _UNKNOWN)
        case tree.Call(name, arguments) if node.is_operator and name in _OPERATORS:
            operands = [_evaluate_interval(argument, flags, functions) for argument in arguments]
            return None if None in operands else _OPERATORS[name](*operands)
        case tree.Call(_, arguments, int(definition)) if definition in functions:
            function = functions[definition]
            names = (argument.name for argument in function.arguments)
            values = [_evaluate_interval(argument, flags, functions) for argument in arguments]
            if None in values or function.body is None:
                return None
            others = {index: other for index, other in functions.items() if index != definition}
            known = dict(zip(names, filter(None, values), strict=True))
            return _evaluate_returns([function.body], known, others)
        case tree.ShortCircuit(symbol, left, right):
            decisive = symbol == "||"
            first, second = (
                _evaluate_interval(operand, flags, functions) for operand in (left, right)
            )
            if _get_truth(first) is decisive:
                return _convert_truth(decisive)
            if first is None or second is None:
                return None
            is_decided = _get_truth(first) is not None or _get_truth(second) is decisive
            return _convert_truth(_get_truth(second) if is_decided else None)
        case tree.Conditional(condition, then, otherwise):
            truth = decide_condition(condition, flags, functions)
            return (
                None
                if truth is None
                else _evaluate_interval(then if truth else otherwise, flags, functions)
            )
    return None


def _evaluate_returns(
    pending: list[tree.Statement], flags: Flags, functions: Functions
) -> Interval | None:
    """Return the result of the statements `pending`, if only decided branches lead to it."""
    while pending:
        match pending.pop():
            case tree.Block(statements):
                pending += reversed(statements)
            case tree.If(condition, then, otherwise):
                if (truth := decide_condition(condition, flags, functions)) is None:
                    return None
                pending += filter(None, [then if truth else otherwise])
            case tree.Return(value) if value:
                return _evaluate_interval(value, flags, functions)
            case _:
                return None
    return None
