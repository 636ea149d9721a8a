"""Overload resolution for calls and operators whose arguments are already typed."""

from collections.abc import Iterable
from dataclasses import replace

from stanopencl.frontend import higher_order, signatures, tree
from stanopencl.frontend.scope import (
    DENSITY_SUFFIXES,
    JACOBIAN,
    PROBABILITY_SUFFIXES,
    RANDOM,
    UNNORMALIZED,
    UNNORMALIZED_SUFFIXES,
    USE_TARGET,
    Scope,
    get_normalized_name,
    suggest_name,
)
from stanopencl.frontend.signatures import Arguments, Match, Signature, format_parameters
from stanopencl.frontend.source import StanError
from stanopencl.frontend.type_rules import get_promotion_cost, promote_expression
from stanopencl.frontend.types import FUNCTION, INT, REAL, Type

# Candidate functions, keyed by symbol and operand count. The first that matches is used.
_OPERATORS = {
    ("+", 2): ("add",),
    ("-", 2): ("subtract",),
    ("*", 2): ("multiply",),
    ("/", 2): ("divide", "mdivide_right"),
    ("%/%", 2): ("divide",),
    ("%", 2): ("modulus",),
    ("\\", 2): ("mdivide_left",),
    (".*", 2): ("elt_multiply",),
    ("./", 2): ("elt_divide",),
    ("^", 2): ("pow",),
    (".^", 2): ("pow",),
    ("==", 2): ("logical_eq",),
    ("!=", 2): ("logical_neq",),
    ("<", 2): ("logical_lt",),
    ("<=", 2): ("logical_lte",),
    (">", 2): ("logical_gt",),
    (">=", 2): ("logical_gte",),
    ("-", 1): ("minus",),
    ("+", 1): ("plus",),
    ("!", 1): ("logical_negation",),
    ("'", 1): ("transpose",),
}

_REMOVED_FUNCTIONS = {
    "binomial_coefficient_log": "lchoose(n, k)",
    "cov_exp_quad": "gp_exp_quad_cov(...)",
    "fabs": "abs(x)",
    "get_lp": "target()",
    "if_else": "condition ? a : b",
    "increment_log_prob": "target += ...;",
    "multiply_log": "lmultiply(x, y)",
}
_REMOVED_SUFFIXES = (
    ("_cdf_log", "_lcdf"),
    ("_ccdf_log", "_lccdf"),
    ("_log", "_lpdf"),
    ("_log", "_lpmf"),
)
_MAX_LISTED_SIGNATURES = 4


def resolve_operator(call: tree.Call, operands: Arguments) -> tree.Call:
    """Resolve the operator `call` to a built-in function, ignoring user-defined overloads."""
    types = tuple([operand.type for operand in operands])
    if call.name != "%/%" or types == (INT, INT):
        for name in _OPERATORS[call.name, len(operands)]:
            if len(matches := signatures.find_best_matches(name, types)) == 1:
                return _build_call(call, name, operands, matches[0], is_operator=True)
    description = "the transpose" if call.name == "'" else f"'{call.name}'"
    message = f"{description} is not defined for {' and '.join(map(str, types))}"
    if call.name in ("*", "/") and signatures.get_result_type("elt_multiply", types):
        message += f"; for elementwise arithmetic write '.{call.name}'"
    raise StanError(message, call.position)


def resolve_function(call: tree.Call, arguments: Arguments, scope: Scope) -> tree.Call:
    """Resolve the function call `call`, whose result type may be void."""
    if call.name == "target":
        scope.require_permission(USE_TARGET, "'target()'", call.position)
        return replace(call, type=REAL)
    name = get_normalized_name(call.name)
    if name in scope.variables and not (_is_builtin(name) or scope.library):
        raise StanError(f"'{name}' is a variable here, not a function", call.position)
    resolved = find_overload(call, name, arguments, scope)
    if resolved is None:
        raise _make_no_match_error(call, name, arguments, scope)
    if not scope.library:
        _check_conditional_notation(call)
        _check_context(call.name, call, scope)
    return replace(resolved, unnormalized=True) if name != call.name else resolved


def resolve_density(call: tree.Call, arguments: Arguments, scope: Scope) -> tree.Call:
    """Resolve the distribution `call` of a `~` statement to its unnormalized lpdf or lpmf."""
    if call.name.endswith((*PROBABILITY_SUFFIXES, "_ccdf")):
        family = call.name.rpartition("_")[0]
        message = f"'~' takes a distribution's name without a suffix; write '{family}'"
        raise StanError(message, call.position)
    names = [name for s in ("_lpmf", "_lpdf") if _is_defined(name := call.name + s, scope)]
    for name in (f"{call.name}_lpmf", f"{call.name}_lpdf") if scope.library else names:
        if resolved := find_overload(call, name, arguments, scope):
            return replace(resolved, unnormalized=True)
    if names:
        raise _make_no_match_error(call, names[0], arguments, scope)
    if f"{call.name}_log" in scope.overloads:
        hint = f"; '_log' no longer marks a density, so rename '{call.name}_log' to end in"
        hint += " '_lpdf' or '_lpmf'"
    else:
        families = (
            name[:-5] for name in _get_known_functions(scope) if name.endswith(DENSITY_SUFFIXES)
        )
        hint = suggest_name(call.name, families)
    raise StanError(f"there is no distribution '{call.name}'{hint}", call.position)


def find_overload(
    call: tree.Call, name: str, arguments: Arguments, scope: Scope
) -> tree.Call | None:
    """Return a call to the best overload of `name` at `call.position`, or None if none matches."""
    types = tuple([argument.type for argument in arguments])
    is_builtin_call = FUNCTION in types or name not in scope.overloads
    if higher_order.is_higher_order(name) and is_builtin_call and not scope.library:
        return higher_order.resolve_call(call, name, arguments, scope)
    user_matches = [
        signatures.match_signature(signature, types)
        for signature in _get_user_signatures(name, scope)
    ]
    candidates = [*filter(None, user_matches), *signatures.find_best_matches(name, types)]
    if not candidates:
        result = scope.library(name, types) if scope.library else None
        return tree.Call(name, arguments, type=result, position=call.position) if result else None

    def get_data_indices(match: Match) -> list[int]:
        if match.definition is None:
            return list(signatures.get_data_arguments(name, len(arguments)))
        declared = scope.functions[match.definition].arguments
        return [i for i, argument in enumerate(declared) if argument.data_only]

    # Prefer the overloads whose `data` qualifiers the arguments satisfy.
    viable = [
        m
        for m in candidates
        if not any(scope.find_non_data(arguments[i]) for i in get_data_indices(m))
    ]
    best = signatures.select_cheapest(viable or candidates)
    for i in get_data_indices(best[0]):
        scope.require_data(arguments[i], f"argument {i + 1} of '{name}'")
    if len(best) > 1:
        overloads = " and ".join(_format_signature(name, match.parameters) for match in best)
        signature = _format_signature(name, types)
        message = f"the call {signature} is ambiguous: {overloads} match equally well"
        raise StanError(message, call.position)
    return _build_call(call, name, arguments, best[0])


def _check_context(name: str, node: tree.Node, scope: Scope) -> None:
    """Raise `StanError` if the suffix of `name` is not allowed in `scope`."""
    if name.endswith("_rng"):
        if scope.in_top_level_size:
            raise StanError("the size of a block's variable cannot be random", node.position)
        scope.require_permission(RANDOM, f"'{name}'", node.position)
    elif name.endswith("_lp"):
        scope.require_permission(USE_TARGET, f"'{name}'", node.position)
    elif name.endswith("_jacobian"):
        scope.require_permission(JACOBIAN, f"'{name}'", node.position)
    elif name.endswith(UNNORMALIZED_SUFFIXES):
        scope.require_permission(UNNORMALIZED, f"'{name}'", node.position)


def _check_conditional_notation(call: tree.Call) -> None:
    is_probability = call.name.endswith(PROBABILITY_SUFFIXES)
    if call.conditioned and not is_probability:
        message = f"'|' is only for functions whose names end in {', '.join(PROBABILITY_SUFFIXES)}"
        raise StanError(message, call.position)
    if is_probability and not call.conditioned and len(call.arguments) != 1:
        message = f"'{call.name}' needs '|' after its first argument, as in '{call.name}(y | ...)'"
        raise StanError(message, call.position)


def _build_call(
    call: tree.Call, name: str, arguments: Arguments, match: Match, is_operator: bool = False
) -> tree.Call:
    return tree.Call(
        name,
        tuple(map(promote_expression, arguments, match.parameters)),
        match.definition,
        is_operator=is_operator,
        type=match.result,
        position=call.position,
    )


def _get_user_signatures(name: str, scope: Scope) -> list[Signature]:
    defined = [(index, scope.functions[index]) for index in scope.overloads.get(name, ())]
    return [Signature(tuple((a.type,) for a in f.arguments), f.result, i) for i, f in defined]


def _get_known_functions(scope: Scope) -> list[str]:
    return [*scope.overloads, *signatures.get_function_names(), *higher_order.get_function_names()]


def _is_builtin(name: str) -> bool:
    return name in signatures.get_function_names() or higher_order.is_higher_order(name)


def _is_defined(name: str, scope: Scope) -> bool:
    return name in scope.overloads or _is_builtin(name)


def _format_signature(name: str, types: Iterable[Type | str]) -> str:
    return name + format_parameters(types)


def _make_no_match_error(
    call: tree.Call, name: str, arguments: Arguments, scope: Scope
) -> StanError:
    types = tuple(argument.type for argument in arguments)
    if not _is_defined(name, scope):
        if scope.library:
            return StanError(
                f"no library function matches {_format_signature(name, types)}", call.position
            )
        return StanError(_describe_unknown_function(call.name, scope), call.position)

    def get_distance(signature: Signature) -> tuple[int, int]:
        mismatch_count = sum(
            all(get_promotion_cost(actual, choice) is None for choice in choices)
            for actual, choices in zip(types, signature.choices, strict=False)
        )
        return abs(len(signature.choices) - len(types)), mismatch_count

    candidates = sorted(
        [*_get_user_signatures(name, scope), *signatures.get_overloads(name)], key=get_distance
    )
    lines = [
        "  "
        + _format_signature(name, (" or ".join(map(str, choices)) for choices in signature.choices))
        for signature in candidates[:_MAX_LISTED_SIGNATURES]
    ]
    heading = "the nearest signatures are" if len(candidates) > len(lines) else "it takes"
    message = f"'{name}' cannot take {format_parameters(types)}; {heading}"
    return StanError(":\n".join([message, "\n".join(lines)]), call.position)


def _describe_unknown_function(name: str, scope: Scope) -> str:
    if name in _REMOVED_FUNCTIONS:
        return f"'{name}' was removed from Stan; write '{_REMOVED_FUNCTIONS[name]}'"
    for old, new in _REMOVED_SUFFIXES:
        if name.endswith(old) and _is_defined(replacement := name.removesuffix(old) + new, scope):
            return f"'{name}' was removed from Stan; write '{replacement}(y | ...)'"
    return f"there is no function '{name}'{suggest_name(name, _get_known_functions(scope))}"
