"""Rewriting of a program so that CmdStan reads its random transformed data as data.

CmdStan has a different random number generator, so running the block there would produce different
values. `runtime/cmdstan/fixed_data.py` builds the data for the rewritten program.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stanopencl.frontend import tree
from stanopencl.frontend.types import Type
from stanopencl.host.syntax import draws_random_numbers, get_tuple_layout

if TYPE_CHECKING:
    from stanopencl.runtime.cmdstan.fixed_data import FixedData

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)


def fix_transformed_data(program: tree.Program) -> "FixedData | None":
    """Return the rewritten `program`, or None if its transformed data is deterministic.

    Line numbers are preserved.
    """
    if not draws_random_numbers(program.transformed_data):
        return None
    # Imported lazily because it imports NumPy, which `compile` seldom needs.
    from stanopencl.runtime.cmdstan.fixed_data import FixedData

    text, sizes_name = program.text, "transformed_data_sizes"
    while sizes_name in text:
        sizes_name += "0"
    nodes = [node for node in program.transformed_data if isinstance(node, tree.Declaration)]
    declarations, size_count = [], 0
    for node in nodes:
        count = sum(_get_leaf_ranks(node.type))
        sizes = [f"{sizes_name}[{size_count + index + 1}]" for index in range(count)]
        declarations.append(f"{_format_type(node.type, sizes)} {node.name};")
        size_count += count
    body = " ".join([f"array[{size_count}] int {sizes_name};", *declarations])

    blocks = _find_blocks(text)
    start, end = blocks["transformed data"]
    if "data" in blocks:
        brace = blocks["data"][1] - 1
        head = f"{text[:brace]} {text[brace + 1 : start]}"
    else:
        head = f"{text[:start]}data {{ "
    rewritten = f"{head}{body} }}{_replace_with_spaces(text[start:end])}{text[end:]}"
    return FixedData(
        rewritten, sizes_name, {node.name: get_tuple_layout(node.type) for node in nodes}
    )


def _replace_with_spaces(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _find_blocks(text: str) -> dict[str, tuple[int, int]]:
    """Return each block's span, from its keyword to its closing brace."""
    code = _COMMENT_OR_STRING.sub(lambda match: _replace_with_spaces(match[0]), text)
    blocks, depth, start, name = {}, 0, 0, ""
    for brace in re.finditer(r"[{}]", code):
        if not depth:
            header = code[start : brace.start()]
            name, start = " ".join(header.split()), brace.start() - len(header.lstrip())
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            blocks[name], start = (start, brace.end()), brace.end()
    return blocks


def _get_leaf_ranks(type_: Type) -> Iterator[int]:
    """Yield the rank of each leaf of `type_`, including the dimensions of enclosing arrays."""
    if not type_.members:
        yield type_.rank
    for member in type_.members:
        yield from (type_.dims + rank for rank in _get_leaf_ranks(member))


def _format_type(type_: Type, sizes: list[str], outer_rank: int = 0) -> str:
    """Return `type_` as a sized Stan type.

    `sizes` holds the concatenated shapes of the leaves, each with `outer_rank` enclosing axes.
    """
    rank = outer_rank + type_.dims
    array = f"array[{', '.join(sizes[outer_rank:rank])}] " if type_.dims else ""
    if not type_.members:
        return array + type_.kind + (f"[{', '.join(sizes[rank:])}]" if sizes[rank:] else "")
    members = []
    for member in type_.members:
        count = sum(rank + leaf_rank for leaf_rank in _get_leaf_ranks(member))
        members.append(_format_type(member, sizes[:count], rank))
        sizes = sizes[count:]
    return f"{array}tuple({', '.join(members)}{',' * (len(members) == 1)})"
