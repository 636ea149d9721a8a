"""The type checker's scope: the symbol table, and the operations allowed in each context."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stanopencl.frontend import tree
from stanopencl.frontend.source import Position, StanError
from stanopencl.frontend.type_rules import is_discrete
from stanopencl.frontend.types import Type
from stanopencl.frontend.walk import get_children

ResultType = Callable[[str, tuple[Type, ...]], Type | None]

DENSITY_SUFFIXES = ("_lpdf", "_lpmf")
UNNORMALIZED_SUFFIXES = ("_lupdf", "_lupmf")
PROBABILITY_SUFFIXES = (*DENSITY_SUFFIXES, *UNNORMALIZED_SUFFIXES, "_cdf", "_lcdf", "_lccdf")

# Words that Stan reserves, although they are not terminals of the grammar.
_RESERVED_WORDS = {
    *("auto", "export", "extern", "false", "generated", "quantities", "repeat", "static"),
    *("struct", "then", "transformed", "true", "typedef", "until", "var"),
}


class Permission(NamedTuple):
    """The blocks, and the function name suffixes, in which an operation is allowed."""

    blocks: tuple[str, ...]
    suffixes: tuple[str, ...]


RANDOM = Permission(("transformed data", "generated quantities"), ("_rng",))
ADD_TO_TARGET = Permission(("model",), ("_lp",))
USE_TARGET = Permission(("transformed parameters", "model"), ("_lp",))
JACOBIAN = Permission(("transformed parameters",), ("_jacobian",))
UNNORMALIZED = Permission(("model",), DENSITY_SUFFIXES)


@dataclass(frozen=True)
class Symbol:
    type: Type
    position: Position
    block: str
    is_data: bool
    role: str = "variable"  # or "argument" or "loop variable", which are read-only


@dataclass(frozen=True)
class Scope:
    block: str
    variables: dict[str, Symbol] = field(default_factory=dict)
    functions: tuple[tree.Function, ...] = ()
    overloads: dict[str, list[int]] = field(default_factory=dict)  # indices into `functions`
    function: tree.Function | None = None  # the enclosing function
    library: ResultType | None = None  # in library code, types the calls that are not built in
    is_top_level: bool = False  # declarations are block variables, not local variables
    in_loop: bool = False
    in_top_level_size: bool = False  # inside a size expression of a block variable

    def create_child(self, *, is_loop: bool = False) -> "Scope":
        variables = dict(self.variables)
        return replace(
            self, variables=variables, is_top_level=False, in_loop=self.in_loop or is_loop
        )

    def declare_variable(
        self,
        name: str,
        type: Type,
        position: Position,
        role: str = "variable",
        data_only: bool = False,
    ) -> None:
        if not self.library:
            check_name(name, position)
        if previous := self.variables.get(name):
            raise StanError(f"'{name}' is already declared, at {previous.position}", position)
        is_data = data_only or self.block in ("data", "transformed data")
        self.variables[name] = Symbol(type, position, self.block, is_data, role)

    def require_permission(
        self, permission: Permission, description: str, position: Position
    ) -> None:
        if self.library or self.block in permission.blocks:
            return
        if self.function and self.function.name.endswith(permission.suffixes):
            return
        raise StanError(
            f"{description} is allowed only in the {' or '.join(permission.blocks)} block, or in a"
            f" function whose name ends in {' or '.join(permission.suffixes)}",
            position,
        )

    def find_non_data(self, expression: tree.Expression) -> tree.Expression | None:
        """Return a subexpression that keeps the typed `expression` from being data, or None."""
        if self.library or self.block == "generated quantities":
            return None
        pending: list[tree.Node] = [expression]
        while pending:
            match node := pending.pop():
                case tree.Projection(base=tree.TupleLiteral(elements=elements)):
                    pending.append(elements[node.member - 1])
                # In Stan, `size(v)` is data for any `v`, but `v[1] > 0` is not.
                case tree.Variable() | tree.Projection() | tree.Call(is_operator=False) if (
                    is_discrete(node.type)
                ):
                    pass
                case tree.Variable() if not self.variables[node.name].is_data:
                    return node
                case tree.Call(name="target") | tree.FunctionReference():
                    return node
                case _:
                    pending += reversed(get_children(node))
        return None

    def require_data(self, expression: tree.Expression, description: str) -> None:
        if node := self.find_non_data(expression):
            message = f"{description} must be data, but this may depend on parameters"
            if isinstance(node, tree.Variable):
                message = f"{description} must be data, but '{node.name}' may depend on parameters"
                if self.variables[node.name].role == "argument":
                    message += f"; declare the argument as 'data {node.type} {node.name}'"
            raise StanError(message, node.position)


def check_name(name: str, position: Position) -> None:
    """Raise `StanError` if `name` is reserved and cannot be declared."""
    if name in _RESERVED_WORDS:
        raise StanError(f"'{name}' is a reserved word and cannot be a name", position)
    if name.endswith("__"):
        raise StanError(f"'{name}' ends in two underscores, which Stan reserves", position)
    if name.endswith(UNNORMALIZED_SUFFIXES):
        normalized_name = get_normalized_name(name)
        message = f"'{name}' cannot be declared; it is derived from a function '{normalized_name}'"
        raise StanError(message, position)


def get_normalized_name(name: str) -> str:
    """Map `foo_lupdf` to `foo_lpdf` and `foo_lupmf` to `foo_lpmf`; return other names as is."""
    return f"{name[:-4]}{name[-3:]}" if name.endswith(UNNORMALIZED_SUFFIXES) else name


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" suffix for an error about `name`, or "" if no candidate is close."""
    from difflib import get_close_matches  # imported lazily, since only errors need it

    matches = get_close_matches(name, list(candidates), n=1, cutoff=0.75)
    return f"; did you mean '{matches[0]}'?" if matches else ""
