"""Builders of Python source text, and syntax-tree queries for the host back end."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from stanopencl.frontend import tree
from stanopencl.frontend.types import Type
from stanopencl.frontend.walk import get_access_path, get_lvalues, walk_tree

# Stan's values of uninitialized variables, keyed by dtype.
UNINITIALIZED = {"int": "host.INT_MIN", "float": "np.nan", "complex": "complex(np.nan, np.nan)"}


class Precedence(IntEnum):
    """The precedence of a Python expression, from lowest to highest."""

    CONDITIONAL = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    SUM = 5
    PRODUCT = 6
    SIGN = 7
    ATOM = 8


@dataclass(frozen=True)
class Code:
    text: str
    precedence: Precedence = Precedence.ATOM

    def __str__(self) -> str:
        return self.text

    def parenthesize(self, precedence: int = Precedence.ATOM) -> str:
        """Return the text, in parentheses if its precedence is lower than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def format_call(function: str, *arguments: object) -> Code:
    return Code(f"{function}({', '.join(map(str, arguments))})")


def format_infix(left: Code, operator: str, right: Code, precedence: Precedence) -> Code:
    # A comparison on the left needs parentheses, because Python chains `a < b < c`.
    first = left.parenthesize(precedence + (precedence == Precedence.COMPARISON))
    return Code(f"{first} {operator} {right.parenthesize(precedence + 1)}", precedence)


def format_tuple(items: Iterable[object]) -> Code:
    texts = list(map(str, items))
    return Code(f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})")


def format_literal(value: int | float | complex | str) -> Code:
    if isinstance(value, complex):
        return format_call("complex", format_literal(value.real), format_literal(value.imag))
    text = repr(value)
    if isinstance(value, float) and not math.isfinite(value):
        text = text.replace("inf", "np.inf").replace("nan", "np.nan")
    return Code(text, Precedence.SIGN if text.startswith("-") else Precedence.ATOM)


def mangle_name(name: str) -> str:
    """Return the Python name of the Stan variable `name`.

    The trailing underscore avoids collisions with keywords, built-ins and generated names.
    """
    return f"{name}_"


def indent_lines(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def get_dtype(type: Type) -> str:
    return "int" if type.kind == "int" else "complex" if type.is_complex else "float"


def get_member_type(type: Type, index: int) -> Type:
    """Return the storage type of member `index`. An array of tuples is a tuple of arrays."""
    return type.members[index].with_dims(type.dims + type.members[index].dims)


def format_conversion(code: Code, source_type: Type, target_type: Type) -> Code:
    """Return `code` converted from the dtype of `source_type` to that of `target_type`."""
    if source_type.members:
        members = [
            format_conversion(
                Code(f"t[{k}]"), get_member_type(source_type, k), get_member_type(target_type, k)
            )
            for k in range(len(source_type.members))
        ]
        if all(converted_member.text == f"t[{k}]" for k, converted_member in enumerate(members)):
            return code
        return format_call(f"(lambda t: {format_tuple(members)})", code)
    if get_dtype(source_type) == get_dtype(target_type) or source_type.kind in ("string", "void"):
        return code
    if source_type.rank:
        return Code(f"{code.parenthesize()}.astype({get_dtype(target_type)})")
    if code.text.isdigit() and get_dtype(target_type) == "float":
        return format_literal(float(code.text))
    return format_call(get_dtype(target_type), code)


def walk_trees(*roots: tree.Node | None) -> Iterator[tree.Node]:
    return (node for root in roots if root for node in walk_tree(root))


def get_referenced_names(*roots: tree.Node | None) -> set[str]:
    return {node.name for node in walk_trees(*roots) if isinstance(node, tree.Variable)}


def get_root_name(expression: tree.Expression) -> str:
    """Return the name of the variable that `expression` indexes, or "expression" if none."""
    base = get_access_path(expression)[0]
    return base.name if isinstance(base, tree.Variable) else "expression"


def get_assigned_names(*roots: tree.Node | None, in_place: bool = False) -> set[str]:
    """Return the variables assigned in `roots`; with `in_place`, only those updated in place."""
    return {
        get_root_name(lvalue)
        for node in walk_trees(*roots)
        if isinstance(node, tree.Assignment)
        for lvalue in get_lvalues(node.target)
        if not (in_place and isinstance(lvalue, tree.Variable))
    }


def get_check_predicate(node: tree.Call) -> tree.Call | None:
    """Return the elementwise call `is_NAME(x)` if `node` is `check_NAME(label, x)`, else None."""
    if node.definition is not None or not node.name.startswith("check_"):
        return None
    value = node.arguments[1]
    name = node.name.replace("check_", "is_", 1)
    return tree.Call(name, (value,), position=node.position, type=Type("int", value.type.rank))


def get_tuple_layout(type: Type) -> tuple[int, tuple]:
    """Return the array dimension count of `type` and, recursively, the layouts of its members."""
    return type.dims, tuple(map(get_tuple_layout, type.members))


def draws_random_numbers(block: Iterable[tree.Statement]) -> bool:
    """Return whether `block` calls an `_rng` function.

    Callees need no inspection, because only an `_rng` function may call another.
    """
    return any(
        isinstance(node, tree.Call) and node.name.endswith("_rng") for node in walk_trees(*block)
    )
