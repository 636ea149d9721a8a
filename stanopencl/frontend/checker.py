"""The type checker: validates a program against Stan's rules and returns a typed copy."""

from dataclasses import replace
from typing import Any

from stanopencl.frontend import higher_order, signatures, tree
from stanopencl.frontend.depth import run_on_deep_stack
from stanopencl.frontend.scope import PROBABILITY_SUFFIXES, ResultType, Scope, check_name
from stanopencl.frontend.source import StanError
from stanopencl.frontend.statements import always_returns, check_statement
from stanopencl.frontend.type_rules import is_discrete
from stanopencl.frontend.types import REAL, VOID, Type

_BLOCKS = (
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)


@run_on_deep_stack
def check_program(program: tree.Program) -> tree.Program:
    """Return a typed copy of `program`. Raise `StanError` at the first error."""
    functions = _collect_definitions(program.functions)
    overloads: dict[str, list[int]] = {}
    for index, function in enumerate(functions):
        overloads.setdefault(function.name, []).append(index)
    scope = Scope("functions", functions=functions, overloads=overloads)
    checked_functions = [
        f if f.body is None and program.allows_undefined else _check_function(f, scope)
        for f in functions
    ]
    blocks: dict[str, Any] = {"functions": tuple(checked_functions)}
    for block in _BLOCKS:
        block_scope = replace(scope, block=block, is_top_level=True)
        if block == "model":
            block_scope = block_scope.create_child()
        field = block.replace(" ", "_")
        blocks[field] = tuple(
            [check_statement(node, block_scope) for node in getattr(program, field)]
        )
    checked = replace(program, **blocks)
    if functions:
        higher_order.check_second_derivatives(checked)
    return checked


def check_library_function(function: tree.Function, result_type: ResultType) -> tree.Function:
    """Return a typed copy of the library `function`, without the rules on names and contexts.

    `result_type(name, argument_types)` gives the type of a call that matches no built-in signature.
    """
    return _check_function(function, Scope("functions", library=result_type))


def _check_function(function: tree.Function, outer_scope: Scope) -> tree.Function:
    if function.body is None:
        message = f"'{function.name}' is declared but never defined"
        raise StanError(f"{message}; if C++ defines it, pass user_header", function.position)
    scope = replace(outer_scope.create_child(), function=function)
    for argument in function.arguments:
        scope.declare_variable(
            argument.name, argument.type, argument.position, "argument", argument.data_only
        )
    body = check_statement(function.body, scope)
    if function.result != VOID and not always_returns(body):
        message = f"'{function.name}' can reach its end without returning {function.result}"
        raise StanError(message, function.position)
    return replace(function, body=body)


def _collect_definitions(functions: tuple[tree.Function, ...]) -> tuple[tree.Function, ...]:
    """Return `functions` in order, without the forward declarations that are later defined."""
    definitions: dict[tuple[str, tuple[Type, ...]], tree.Function] = {}
    for function in functions:
        key = function.name, tuple(argument.type for argument in function.arguments)
        _check_signature(function, key[1])
        if previous := definitions.pop(key, None):
            _check_redeclaration(function, previous)
        definitions[key] = function
    return tuple(definitions.values())


def _check_redeclaration(function: tree.Function, previous: tree.Function) -> None:
    if function.result != previous.result:
        reason = "differs only in its result from the one"
    elif previous.body or not function.body:
        reason = "with these arguments is already declared"
    elif [a.data_only for a in function.arguments] != [a.data_only for a in previous.arguments]:
        reason = "differs in its 'data' qualifiers from the declaration"
    else:
        return
    raise StanError(f"'{function.name}' {reason} at {previous.position}", function.position)


def _check_signature(function: tree.Function, types: tuple[Type, ...]) -> None:
    name = function.name
    check_name(name, function.position)
    if higher_order.is_higher_order(name) and not higher_order.is_overloadable(name):
        reason = "is a built-in function, and cannot be overloaded"
    elif any(match.cost == 0 for match in signatures.find_best_matches(name, types)):
        reason = "with these arguments is a built-in function"
    elif name.endswith(PROBABILITY_SUFFIXES) and function.result != REAL:
        reason = "is a probability function, so it must return real"
    elif name.endswith("_lpdf") and (not types or is_discrete(types[0])):
        reason = "needs a continuous first argument; for integers, end the name in '_lpmf'"
    elif name.endswith("_lpmf") and (not types or not is_discrete(types[0])):
        reason = "needs an integer first argument; for reals, end the name in '_lpdf'"
    else:
        return
    raise StanError(f"'{name}' {reason}", function.position)
