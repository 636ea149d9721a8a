"""Determines from the library which Stan functions have a device implementation.

`python -m stanopencl.coverage` prints docs/functions.md.
"""

import textwrap
from collections.abc import Iterator

from stanopencl.frontend import higher_order, signatures
from stanopencl.frontend.types import Type
from stanopencl.host import builtin_table
from stanopencl.library.catalogue import get_library_overloads
from stanopencl.library.resolve import resolve_library_call
from stanopencl.lowering.expressions import BUILTINS
from stanopencl.lowering.higher_order import HIGHER_ORDER_FUNCTIONS
from stanopencl.templates import render

_DISTRIBUTION_SUFFIXES = ("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf")


def get_real_signatures(name: str) -> Iterator[tuple[Type, ...]]:
    """Yield argument types that cover each choice of each non-complex signature of `name`."""
    for signature in signatures.get_overloads(name):
        choices = [[t for t in choice if not t.is_complex] for choice in signature.choices]
        if all(choices) and not signature.result.is_complex:
            first = [choice[0] for choice in choices]
            yield tuple(first)
            for index, choice in enumerate(choices):
                yield from ((*first[:index], t, *first[index + 1 :]) for t in choice[1:])


def get_promoted_functions() -> list[str]:
    """Return the functions that accept parameters in all their non-complex signatures."""

    def is_promoted(name: str) -> bool:
        calls = list(get_real_signatures(name))
        return bool(calls) and (
            name in BUILTINS or all(resolve_library_call(name, types) for types in calls)
        )

    solvers = filter(get_library_overloads, higher_order.get_function_names())
    return sorted(
        [*filter(is_promoted, signatures.get_function_names()), *HIGHER_ORDER_FUNCTIONS, *solvers],
        key=str.lower,
    )


def render_page() -> str:
    names = get_promoted_functions()
    families: dict[str, list[str]] = {}
    for name in (n for n in names if n.endswith(_DISTRIBUTION_SUFFIXES)):
        family, _, kind = name.rpartition("_")
        families.setdefault(family, []).append(kind)
    unpromoted = sorted(set(signatures.get_function_names()) - set(names), key=str.lower)
    groups = {
        "others": [name for name in names if not name.endswith(_DISTRIBUTION_SUFFIXES)],
        "on_data": [name for name in unpromoted if name in builtin_table.BUILTINS],
        "missing": [
            name
            for name in unpromoted
            if name not in builtin_table.BUILTINS and any(get_real_signatures(name))
        ],
    }
    texts = {k: textwrap.fill(", ".join(f"`{n}`" for n in v), 100) for k, v in groups.items()}
    return render("functions.md.jinja", families=families, **texts)


if __name__ == "__main__":
    print(render_page(), end="")
