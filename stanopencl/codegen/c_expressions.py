"""Prints expressions as OpenCL C, with a temporary for each common subexpression."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from stanopencl.codegen.symbols import SymbolTable
from stanopencl.ir.expressions import Array, Expr, walk_subexpressions
from stanopencl.library.catalogue import PRIMITIVES
from stanopencl.runtime.abi import C_TYPES

_MAX_EXPRESSION_LENGTH = 70
_CALL = re.compile(r"\w+\(.*\)")


class Writer:
    """Collects the lines of one function."""

    def __init__(self, operands: Iterable[Expr], symbols: SymbolTable) -> None:
        roots = list(operands)
        arguments = (argument for x in walk_subexpressions(*roots) for argument in x.args)
        self._use_counts = Counter(roots) + Counter(arguments)
        self.symbols = symbols
        self.lines: list[str] = []
        self.variables: set[Array] = set()  # scalars that are C variables, and not pointers
        self.c_arrays: set[Array] = set()  # vectors that are C arrays, and not macros
        self._depth = 1
        self._temporaries: dict[Expr, str] = {}
        self._temporary_count = 0

    def write_line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def invalidate_arrays(self, arrays: frozenset[Array]) -> None:
        available = self._temporaries.items()
        self._temporaries = {x: name for x, name in available if x.reads.isdisjoint(arrays)}

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.write_line(f"{header} {{".lstrip())
        outer_temporaries = dict(self._temporaries)
        self._depth += 1
        yield
        self._depth -= 1
        self._temporaries = outer_temporaries
        self.write_line("}")

    def declare_temporary(self, c_type: str, text: str) -> str:
        # Not `const`: Clang would evaluate a chain of such by recursion, and overflow its stack.
        self._temporary_count += 1
        self.write_line(f"{c_type} t{self._temporary_count} = {text};")
        return f"t{self._temporary_count}"

    def format_value(self, x: Expr) -> str:
        return self._format_expression(x)[0]

    def format_operand(self, x: Expr) -> str:
        text, is_atomic = self._format_expression(x)
        return text if is_atomic else f"({text})"

    def format_reusable(self, x: Expr) -> str:
        """Return an operand that costs nothing to repeat."""
        self._use_counts[x] += 2
        return self.format_operand(x)

    def format_element(self, array: Array, subscripts: list[str]) -> str:
        name = self.symbols.get_array_name(array)
        if array in self.c_arrays:
            return f"{name}[{subscripts[0]}]"
        if subscripts:
            return f"{name}({', '.join(subscripts)})"
        return name if array in self.variables else f"{name}[0]"

    def format_load(self, x: Expr) -> str:
        """Return the load `x` as an lvalue."""
        return self.format_element(x.leaf, list(map(self.format_value, x.args)))

    def get_c_type(self, x: Expr) -> str:
        return C_TYPES[x.kind]

    def _format_expression(self, x: Expr) -> tuple[str, bool]:
        if x in self._temporaries:
            return self._temporaries[x], True
        if x.op == "const":
            text = _format_constant(x.leaf)
            return text, not text.startswith("-")
        if x.is_static and (x.op not in ("add", "subtract", "multiply") or x.depth > 2):
            return self.symbols.get_name(x), True  # a constant of the build, as a pragma needs
        text, is_atomic = self._format_operation(x)
        is_launch_constant = x.kind == "int" and not x.reads and not x.indices
        is_named = self._use_counts[x] > 1 or len(text) > _MAX_EXPRESSION_LENGTH
        if x.args and is_named and not is_launch_constant:
            self._temporaries[x] = self.declare_temporary(self.get_c_type(x), text)
            return self._temporaries[x], True
        return text, is_atomic

    def _format_operation(self, x: Expr) -> tuple[str, bool]:
        """Return the text, and whether it may be an operand without parentheses."""
        if x.op == "load":
            return self.format_load(x), True
        if x.op == "symbol" and x.args:
            return f"{x.leaf}({', '.join(map(self.format_value, x.args))})", True
        if x.op not in PRIMITIVES:
            return self.symbols.get_name(x), True
        template = PRIMITIVES[x.op].opencl
        is_atomic, is_plain_call = _classify_template(template)
        format_argument = self.format_value if is_plain_call else self.format_operand
        arguments = (
            self.format_reusable(argument)
            if is_repeated(template, n)
            else format_argument(argument)
            for n, argument in enumerate(x.args)
        )
        return template.format(*arguments), is_atomic


@cache
def _classify_template(template: str) -> tuple[bool, bool]:
    """Return whether `template` is one call, and whether that call has no operators either."""
    is_call = bool(_CALL.fullmatch(template)) and template.count("(") == 1
    return is_call, is_call and not re.search(r"[-+*/?<>]", template)


@cache
def is_repeated(template: str, argument_index: int) -> bool:
    return template.count(f"{{{argument_index}}}") > 1


def _format_constant(value: int | float) -> str:
    if math.isnan(value):
        return "(double)NAN"
    if math.isinf(value):
        return "-" * (value < 0) + "(double)INFINITY"
    return "INT_MIN" if isinstance(value, int) and value == -(2**31) else repr(value)
