"""The signatures of Stan's first-order functions, and overload resolution.

`signatures.txt` has a paragraph for each set of functions with the same signatures: a line of
names, then lines such as `int|real vector[2] -> real`. There `|` separates the types that one
argument takes, `[2]` is two array dimensions, and `(a,b)` is a tuple.
"""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from stanopencl.frontend import tree
from stanopencl.frontend.type_rules import get_promotion_cost
from stanopencl.frontend.types import Type

Arguments = tuple[tree.Expression, ...]


class Signature(NamedTuple):
    choices: tuple[tuple[Type, ...], ...]  # the accepted types of each argument
    result: Type
    definition: int | None = None  # index into Program.functions; None for a built-in


class Match(NamedTuple):
    cost: int
    parameters: tuple[Type, ...]
    result: Type
    definition: int | None = None


# stanc's signature dump omits `data` qualifiers. Every argument of these must be data.
_DATA_FUNCTIONS = {
    "hmm_hidden_state_prob",
    "linspaced_array",
    "linspaced_int_array",
    "linspaced_row_vector",
    "linspaced_vector",
    "quantile",
    "to_int",
}
# Argument counts at which the last argument is a precision, which must be data.
_PRECISION_ARITIES = {
    "wiener_lpdf": (7, 9),
    "wiener_lcdf_unnorm": (6, 9),
    "wiener_lccdf_unnorm": (6, 9),
}


@cache
def _load_paragraphs() -> dict[str, str]:
    text = files(__package__).joinpath("signatures.txt").read_text(encoding="utf-8")
    paragraphs = (paragraph.partition("\n") for paragraph in text.split("\n\n"))
    return {name: lines for names, _, lines in paragraphs for name in names.split()}


def get_function_names() -> Collection[str]:
    return _load_paragraphs().keys()


@cache
def parse_type(text: str) -> Type:
    if text.startswith("("):
        return Type("tuple", members=tuple(map(parse_type, text[1:-1].split(","))))
    kind, _, dims = text.partition("[")
    return Type(kind, int(dims[:-1] or 0))


def format_parameters(parameters: Iterable[object]) -> str:
    return f"({', '.join(map(str, parameters))})"


@cache
def _parse_signatures(paragraph: str) -> tuple[Signature, ...]:
    signatures = []
    for line in paragraph.splitlines():
        *arguments, _, result = line.split()
        choices = tuple([tuple(map(parse_type, argument.split("|"))) for argument in arguments])
        signatures.append(Signature(choices, parse_type(result)))
    return tuple(signatures)


def get_overloads(name: str) -> tuple[Signature, ...]:
    return _parse_signatures(_load_paragraphs().get(name, ""))


def match_signature(signature: Signature, types: tuple[Type, ...]) -> Match | None:
    if len(signature.choices) != len(types):
        return None
    total_cost, parameters = 0, []
    for actual, choices in zip(types, signature.choices, strict=True):
        options = [
            (cost, t) for t in choices if (cost := get_promotion_cost(actual, t)) is not None
        ]
        if not options:
            return None
        cost, parameter = min(options, key=lambda option: option[0])
        total_cost += cost
        parameters.append(parameter)
    return Match(total_cost, tuple(parameters), signature.result, signature.definition)


def select_cheapest(matches: Iterable[Match | None]) -> tuple[Match, ...]:
    """Return the `matches` with the minimum promotion cost. More than one means ambiguity."""
    candidates = list(filter(None, matches))
    minimum_cost = min((m.cost for m in candidates), default=0)
    return tuple(m for m in candidates if m.cost == minimum_cost)


@cache
def find_best_matches(name: str, types: tuple[Type, ...]) -> tuple[Match, ...]:
    return select_cheapest(match_signature(signature, types) for signature in get_overloads(name))


def get_result_type(name: str, types: Iterable[Type]) -> Type | None:
    """Return the result type of the built-in `name` on `types`, or None without a unique match.

    A higher-order function also returns None, because its type depends on its callback.
    """
    matches = find_best_matches(name, tuple(types))
    return matches[0].result if len(matches) == 1 else None


def get_data_arguments(name: str, argument_count: int) -> range:
    """Return the indices of the arguments of the built-in `name` that must be data."""
    if name in _DATA_FUNCTIONS:
        return range(argument_count)
    return (
        range(argument_count - 1, argument_count)
        if argument_count in _PRECISION_ARITIES.get(name, ())
        else range(0)
    )
