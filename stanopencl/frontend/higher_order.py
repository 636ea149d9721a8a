"""Type checking of higher-order calls: solvers, integrators, reductions and Laplace."""

from collections.abc import Iterable
from typing import NamedTuple

from stanopencl.frontend import tree
from stanopencl.frontend.scope import (
    DENSITY_SUFFIXES,
    UNNORMALIZED,
    Scope,
    get_normalized_name,
    suggest_name,
)
from stanopencl.frontend.signatures import Arguments, format_parameters, parse_type
from stanopencl.frontend.source import StanError
from stanopencl.frontend.type_rules import get_promotion_cost, promote_expression, sum_costs
from stanopencl.frontend.types import FUNCTION, MATRIX, REAL, VECTOR, Type
from stanopencl.frontend.walk import walk_tree


class Parameter(NamedTuple):
    type: Type
    data_only: bool = False

    def __str__(self) -> str:
        return f"data {self.type}" if self.data_only else str(self.type)


class HigherOrderSignature(NamedTuple):
    """The signature of a function whose first argument is a callback.

    Types are written as in signatures.txt, and a leading `!` marks a data-only argument.
    """

    callback: str  # the callback's fixed parameters
    callback_result: str
    arguments: str  # the fixed arguments after the callback
    result: str
    is_variadic: bool = True  # extra arguments are forwarded to the callback
    optional: str = ""  # trailing arguments, all or none


_TOLERANCES = " !real !real !int"
_ADJOINT_CONTROLS = " !real !vector !real !vector !real !real !int !int !int !int !int"
_DATA = " !real[1] !int[1]"

_ODE = HigherOrderSignature("real vector", "vector", "vector real real[1]", "vector[1]")
_DAE = HigherOrderSignature(
    "real vector vector", "vector", "vector vector !real !real[1]", "vector[1]"
)
_SOLVE = HigherOrderSignature("vector", "vector", "vector", "vector")
_INTEGRAL = HigherOrderSignature("real real", "real", "real real", "real")
_LEGACY_ODE = HigherOrderSignature(
    "real real[1] real[1]" + _DATA,
    "real[1]",
    "real[1] real real[1] real[1]" + _DATA,
    "real[2]",
    is_variadic=False,
    optional="!real !real !real",
)
_LEGACY_SOLVE = HigherOrderSignature(
    "vector vector" + _DATA, "vector", "vector vector" + _DATA, "vector", False, "!real !real !real"
)
_SOLVERS = {
    **dict.fromkeys(("ode_adams", "ode_bdf", "ode_ckrk", "ode_rk45"), _ODE),
    **dict.fromkeys(("solve_newton", "solve_powell"), _SOLVE),
    "dae": _DAE,
}
_SIGNATURES = {
    **_SOLVERS,
    **{f"{n}_tol": f._replace(arguments=f.arguments + _TOLERANCES) for n, f in _SOLVERS.items()},
    **{
        f"integrate_1d_{method}{suffix}": _INTEGRAL._replace(arguments=f"real real{tolerances}")
        for method in ("double_exponential", "gauss_kronrod")
        for suffix, tolerances in (("", ""), ("_tol", _TOLERANCES))
    },
    "ode_adjoint_tol_ctl": _ODE._replace(arguments=_ODE.arguments + _ADJOINT_CONTROLS),
    "integrate_ode": _LEGACY_ODE._replace(optional=""),
    **{f"integrate_ode_{method}": _LEGACY_ODE for method in ("adams", "bdf", "rk45")},
    **dict.fromkeys(("algebra_solver", "algebra_solver_newton"), _LEGACY_SOLVE),
    "integrate_1d": HigherOrderSignature(
        "real real real[1]" + _DATA, "real", "real real real[1]" + _DATA, "real", False, "!real"
    ),
    "map_rect": HigherOrderSignature(
        "vector vector" + _DATA, "vector", "vector vector[1] !real[2] !int[2]", "vector", False
    ),
}

_REDUCTIONS = ("reduce_sum", "reduce_sum_static")
_SLICED_KINDS = ("int", "real", "vector", "row_vector", "matrix")

# The leading arguments of each Laplace function; None where the likelihood is a callback.
_LIKELIHOODS = {
    "bernoulli_logit": "int[1] int[1] vector",
    "neg_binomial_2_log": "int[1] int[1] vector vector",
    "poisson_log": "int[1] int[1] vector",
}
_LAPLACE: dict[str, str | None] = {
    name: leading
    for tol in ("", "_tol")
    for name, leading in [
        (f"laplace_marginal{tol}", None),
        (f"laplace_latent{tol}_rng", None),
        (f"laplace_latent_solve{tol}", None),
        *((f"laplace_marginal{tol}_{family}_lpmf", a) for family, a in _LIKELIHOODS.items()),
        *((f"laplace_latent{tol}_{family}_rng", a) for family, a in _LIKELIHOODS.items()),
    ]
}
_LAPLACE_OPTIONS = "vector !real !int !int !int !int"

_NAMES = frozenset([*_SIGNATURES, *_REDUCTIONS, *_LAPLACE])
_SIDE_EFFECT_SUFFIXES = ("_rng", "_lp", "_jacobian")
_FIRST_DERIVATIVE_ONLY = _NAMES | {"hmm_marginal", "hmm_hidden_state_prob"}


def get_function_names() -> frozenset[str]:
    return _NAMES


def is_higher_order(name: str) -> bool:
    return name in _NAMES


def is_overloadable(name: str) -> bool:
    """Return whether a user may overload `name`, which Stan allows if it is not variadic."""
    return name in _SIGNATURES and not _SIGNATURES[name].is_variadic


def get_forwarded_indices(name: str, argument_count: int) -> range:
    """Return which of the `argument_count` arguments after its callback a solver forwards to it."""
    signature = _SIGNATURES[name]
    fixed_count = len(signature.arguments.split())
    if signature.is_variadic:
        return range(fixed_count, argument_count)
    return range(fixed_count - 3, fixed_count)  # parameters, real data and int data


def resolve_call(call: tree.Call, name: str, arguments: Arguments, scope: Scope) -> tree.Call:
    """Return a typed call to the higher-order function `name`.

    In `arguments`, a function name is a `Variable` of type `FUNCTION`.
    """
    checker = _ArgumentChecker(call, name, arguments, scope)
    if name in _LAPLACE:
        result = _check_laplace_call(checker, _LAPLACE[name])
    else:
        result = _check_callback_call(
            checker, _SIGNATURES.get(name) or _infer_reduction_signature(checker)
        )
    if checker.get_remaining():
        message = f"too many arguments: '{name}' takes {len(checker.checked)} here"
        raise StanError(message, checker.get_remaining()[0].position)
    return tree.Call(name, tuple(checker.checked), type=result, position=call.position)


def check_second_derivatives(program: tree.Program) -> None:
    """Reject a Laplace likelihood that reaches a function without second derivatives."""
    for call in walk_tree(program):
        if not isinstance(call, tree.Call) or call.name not in _LAPLACE:
            continue
        if not isinstance(call.arguments[0], tree.FunctionReference):
            continue
        reachable = [call.arguments[0].definition]
        for index in reachable:
            for node in walk_tree(program.functions[index]):
                if not isinstance(node, tree.Call):
                    continue
                if node.name in _FIRST_DERIVATIVE_ONLY:
                    message = (
                        f"the likelihood of '{call.name}' needs second derivatives, which"
                        f" '{node.name}' at {node.position} does not have"
                    )
                    raise StanError(message, call.arguments[0].position)
                if node.definition is not None and node.definition not in reachable:
                    reachable.append(node.definition)


def _parse_parameters(text: str) -> list[Parameter]:
    return [
        Parameter(parse_type(token.lstrip("!")), token.startswith("!")) for token in text.split()
    ]


class _ArgumentChecker:
    """Checks a call's arguments from left to right and collects them in `checked`."""

    def __init__(self, call: tree.Call, name: str, arguments: Arguments, scope: Scope) -> None:
        self.call, self.name, self.arguments, self.scope = call, name, arguments, scope
        self.checked: list[tree.Expression] = []

    def get_remaining(self) -> Arguments:
        return self.arguments[len(self.checked) :]

    def peek_argument(self, expected: str) -> tree.Expression:
        if not self.get_remaining():
            message = (
                f"'{self.name}' is missing argument {len(self.checked) + 1}, which is {expected}"
            )
            raise StanError(message, self.call.position)
        return self.get_remaining()[0]

    def make_type_error(self, expected: str) -> StanError:
        actual = self.get_remaining()[0]
        what = f"argument {len(self.checked) + 1} of '{self.name}'"
        return StanError(f"{what} must be {expected}, not {actual.type}", actual.position)

    def check_arguments(self, parameters: Iterable[Parameter]) -> None:
        for parameter in parameters:
            argument = self.peek_argument(str(parameter))
            if get_promotion_cost(argument.type, parameter.type) is None:
                raise self.make_type_error(str(parameter.type))
            if parameter.data_only:
                self.scope.require_data(
                    argument, f"argument {len(self.checked) + 1} of '{self.name}'"
                )
            self.checked.append(promote_expression(argument, parameter.type))

    def check_tuple(self, parameters: list[Parameter]) -> None:
        self.check_arguments(
            [Parameter(Type("tuple", members=tuple(parameter.type for parameter in parameters)))]
        )
        description = f"argument {len(self.checked)} of '{self.name}'"
        members = _project_members(self.arguments[len(self.checked) - 1])
        for number, (member, parameter) in enumerate(zip(members, parameters, strict=True), 1):
            if parameter.data_only:
                self.scope.require_data(member, f"member {number} of {description}")

    def check_callback(
        self, fixed: list[Parameter], result: Type, forwarded: Arguments
    ) -> list[Parameter]:
        """Resolve the callback to an overload that accepts exactly `fixed`, then `forwarded`.

        Return the parameters of that overload that receive `forwarded`.
        """
        callback = self.peek_argument("a function")
        if not isinstance(callback, tree.Variable):
            raise self.make_type_error("the name of a function")
        name, position = get_normalized_name(callback.name), callback.position
        if name not in self.scope.overloads:
            if callback.type != FUNCTION:
                raise self.make_type_error("the name of a function")
            hint = suggest_name(name, self.scope.overloads)
            raise StanError(f"'{name}' is not defined in the functions block{hint}", position)
        forbidden_suffixes = _SIDE_EFFECT_SUFFIXES + (
            () if self.name in _REDUCTIONS else DENSITY_SUFFIXES
        )
        if name.endswith(forbidden_suffixes):
            suffix = name.rpartition("_")[2]
            raise StanError(f"'{self.name}' cannot take a _{suffix} function", position)
        if name != callback.name:
            self.scope.require_permission(UNNORMALIZED, f"'{callback.name}'", position)
        index = self._select_overload(callback, fixed, result, forwarded)
        reference = tree.FunctionReference(
            name, index, name != callback.name, type=FUNCTION, position=position
        )
        self.checked.append(reference)
        return _get_parameters(self.scope.functions[index])[len(fixed) :]

    def _select_overload(
        self, callback: tree.Variable, fixed: list[Parameter], result: Type, forwarded: Arguments
    ) -> int:
        functions = {
            i: self.scope.functions[i]
            for i in self.scope.overloads[get_normalized_name(callback.name)]
        }
        ranks = {
            index: rank
            for index, function in functions.items()
            if function.result == result
            and (rank := self._rank_overload(_get_parameters(function), fixed, forwarded))
            is not None
        }
        best = [index for index, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) == 1:
            return best[0]
        expected = format_parameters([*fixed, *(argument.type for argument in forwarded)])
        if best:
            message = f"several overloads of '{callback.name}' match {expected} equally well"
        else:
            candidates = " or ".join(
                f"{f.result} {format_parameters(_get_parameters(f))}" for f in functions.values()
            )
            message = (
                f"'{self.name}' needs a function that takes {expected} and returns {result}, but"
                f" '{callback.name}' is {candidates}"
            )
        raise StanError(message, callback.position)

    def _rank_overload(
        self, declared: list[Parameter], fixed: list[Parameter], forwarded: Arguments
    ) -> tuple[bool, int] | None:
        """Return a sort key (lower is better), or None if `declared` does not match.

        An overload that fails only on a `data` qualifier ranks last, so that the error can name it.
        """
        if len(declared) != len(fixed) + len(forwarded):
            return None
        for parameter, supplied in zip(declared, fixed, strict=False):
            if parameter.type != supplied.type or (parameter.data_only and not supplied.data_only):
                return None
        pairs = list(zip(forwarded, declared[len(fixed) :], strict=True))
        cost = sum_costs(
            get_promotion_cost(argument.type, parameter.type) for argument, parameter in pairs
        )
        if cost is None:
            return None
        return any(
            parameter.data_only and self.scope.find_non_data(a) for a, parameter in pairs
        ), cost


def _get_parameters(function: tree.Function) -> list[Parameter]:
    return [Parameter(argument.type, argument.data_only) for argument in function.arguments]


def _project_members(value: tree.Expression) -> Arguments:
    return tuple(
        tree.Projection(value, number, type=member, position=value.position)
        for number, member in enumerate(value.type.members, 1)
    )


def _check_callback_call(checker: _ArgumentChecker, signature: HigherOrderSignature) -> Type:
    fixed_parameters = _parse_parameters(signature.arguments)
    forwarded = checker.arguments[1 + len(fixed_parameters) :] if signature.is_variadic else ()
    # Check the fixed arguments first, so that a missing one is not reported as a callback error.
    checker.checked.append(checker.peek_argument("a function"))
    checker.check_arguments(fixed_parameters)
    fixed_arguments, checker.checked = checker.checked[1:], []
    forwarded_parameters = checker.check_callback(
        _parse_parameters(signature.callback), parse_type(signature.callback_result), forwarded
    )
    checker.checked += fixed_arguments
    checker.check_arguments(forwarded_parameters)
    if checker.get_remaining():
        checker.check_arguments(_parse_parameters(signature.optional))
    return parse_type(signature.result)


def _infer_reduction_signature(checker: _ArgumentChecker) -> HigherOrderSignature:
    if len(checker.arguments) < 2:
        message = f"'{checker.name}' takes a function, an array to slice and a grain size"
        raise StanError(message, checker.call.position)
    callback, sliced = checker.arguments[:2]
    if not sliced.type.dims or sliced.type.kind not in _SLICED_KINDS:
        message = f"'{checker.name}' slices an array of {', '.join(_SLICED_KINDS)}"
        raise StanError(f"{message}, not {sliced.type}", sliced.position)
    # The callback determines the slice type: it may promote int to real, or require data.
    overloads = checker.scope.overloads.get(get_normalized_name(getattr(callback, "name", "")), [])
    slice_parameters = [
        parameter
        for i in overloads
        for parameter in _get_parameters(checker.scope.functions[i])[:1]
    ]
    costs = {
        s: cost
        for s in slice_parameters
        if (cost := get_promotion_cost(sliced.type, s.type)) is not None
    }
    parameter = min(costs, key=costs.__getitem__, default=Parameter(sliced.type))
    type_text = f"{'!' * parameter.data_only}{parameter.type.kind}[{parameter.type.dims}]"
    return HigherOrderSignature(f"{type_text} !int !int", "real", f"{type_text} int", "real")


def _check_laplace_call(checker: _ArgumentChecker, leading: str | None) -> Type:
    if leading is None:
        _check_callback_and_tuple(checker, [Parameter(VECTOR)], REAL)
    else:
        checker.check_arguments(_parse_parameters(leading))
    checker.check_arguments(_parse_parameters("!int"))
    _check_callback_and_tuple(checker, [], MATRIX)
    if "_tol" in checker.name:
        checker.check_tuple(_parse_parameters(_LAPLACE_OPTIONS))
    if "_solve" in checker.name:
        for argument in checker.checked:
            if argument.type != FUNCTION:
                checker.scope.require_data(argument, f"each argument of '{checker.name}'")
        return Type("tuple", members=(VECTOR, MATRIX))
    return VECTOR if checker.name.endswith("_rng") else REAL


def _check_callback_and_tuple(
    checker: _ArgumentChecker, fixed: list[Parameter], result: Type
) -> None:
    checker.checked.append(checker.peek_argument("a function"))
    expected = "a tuple of the function's arguments"
    argument_tuple = checker.peek_argument(expected)
    if argument_tuple.type.dims or not argument_tuple.type.members:
        raise checker.make_type_error(expected)
    checker.checked.pop()
    checker.check_tuple(checker.check_callback(fixed, result, _project_members(argument_tuple)))
