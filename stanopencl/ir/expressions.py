"""Pure scalar expressions.

Expressions are hash-consed, so `is` compares them and common subexpressions form a DAG. A load
reads its array when the enclosing statement runs. An expression can be evaluated speculatively
wherever its loop indices are bound: an index that is not proved in range is clamped by `safe`.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal
from weakref import WeakValueDictionary

Kind = Literal["int", "real"]
_EMPTY_SET: frozenset[Any] = frozenset()


@dataclass(frozen=True, eq=False)
class Array:
    """Storage of any rank; a scalar variable has rank 0. Indices start at 0."""

    name: str
    kind: Kind
    shape: tuple[Expr, ...] = field(default=(), repr=False)  # capacities, known at load time
    # data: copied from the host. point: a slice of the input vector. result: a slice of the output
    # vector. table: filled once, at load time. local: declared by a statement. partial: zeroed
    # accumulation buffers, one per group of work-items along the first axis.
    storage: Literal["data", "point", "result", "table", "local", "partial"] = "local"
    # For a point or result array: its offset in the vector, then a stride for each axis.
    layout: tuple[Expr, ...] = field(default=(), repr=False)
    is_user_variable: bool = False  # declared in the Stan program under this name
    origin: str | None = None  # the name of the array that this is an adjoint or tape of
    lower_bound: int | None = None  # the declared lower bound of ints in the data
    is_ordered: bool = False  # a sum whose terms must be added in the order of the program

    def derive_array(self, suffix: str, **changes: Any) -> Array:
        """Return a compiler-generated counterpart, which messages attribute to this array."""
        name, origin = f"{self.name}_{suffix}", self.origin or self.name
        return replace(self, name=name, origin=origin, is_user_variable=False, **changes)

    def __getitem__(self, indices: Expr | Iterable[Expr]) -> Expr:
        subscripts = (indices,) if isinstance(indices, Expr) else tuple(indices)
        return intern_expression("load", subscripts, self.kind, self)


# A pseudo-array that every option reads, so that analyses treat options as varying per call.
OPTIONS = Array("options", "int", storage="point")


class Expr:
    """An expression node. `op` is const, size, symbol, option, index, load or a primitive's name.

    `leaf` holds the constant's value, the loaded array, or the name of a size (an int known at load
    time), symbol, option (an int passed with each call) or loop index.
    """

    __slots__ = ("op", "args", "kind", "leaf", "reads", "indices", "sort_key",
                 "depth", "is_static", "__weakref__")  # fmt: skip

    def __init__(self, op: str, args: tuple[Expr, ...], kind: Kind, leaf: Any) -> None:
        self.op, self.args, self.kind, self.leaf = op, args, kind, leaf
        source = leaf if op == "load" else OPTIONS if op == "option" else None
        reads = frozenset((source,)) if source else _EMPTY_SET
        indices = frozenset((self,)) if op == "index" else _EMPTY_SET
        is_static = kind == "int" and op not in ("load", "index", "option", "symbol")
        depth, sort_key = 0, zlib.crc32(f"{op}{leaf.name if op == 'load' else leaf}".encode())
        for arg in args:
            if not arg.reads <= reads:
                reads = reads | arg.reads if reads else arg.reads
            if not arg.indices <= indices:
                indices = indices | arg.indices if indices else arg.indices
            if arg.depth >= depth:
                depth = arg.depth + 1
            is_static = is_static and arg.is_static
            sort_key = hash((sort_key, arg.sort_key))
        self.reads: frozenset[Array] = reads
        self.indices: frozenset[Expr] = indices
        self.depth: int = depth
        # True for integer arithmetic on sizes and constants, which the host can also evaluate.
        self.is_static: bool = is_static
        # A sort key that is the same in every process, unlike id() and the hash of a string.
        self.sort_key: int = sort_key

    def __add__(self, other: Operand) -> Expr:
        return apply_operator("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply_operator("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply_operator("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply_operator("subtract", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply_operator("multiply", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply_operator("multiply", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply_operator("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply_operator("divide", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return apply_operator("quotient", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return apply_operator("remainder", self, other)

    def __neg__(self) -> Expr:
        return apply_operator("minus", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply_operator("logical_lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply_operator("logical_lte", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply_operator("logical_lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply_operator("logical_lte", other, self)

    def __and__(self, other: Operand) -> Expr:
        return apply_operator("logical_and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply_operator("logical_or", self, other)

    def __invert__(self) -> Expr:
        return apply_operator("logical_negation", self)

    def __repr__(self) -> str:
        if self.op == "load":
            return self.leaf.name + (str(list(self.args)) if self.args else "")
        name = self.op if self.leaf is None else str(self.leaf)
        return f"{name}({', '.join(map(repr, self.args))})" if self.args else name


Operand = Expr | int | float
_INTERNED: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def intern_expression(op: str, args: tuple[Expr, ...], kind: Kind, leaf: Any = None) -> Expr:
    """Return the unique node with these fields, without folding it."""
    # repr tells -0.0 and NaN apart, and the type tells apart kinds of size that have the same name.
    key = (op, args, kind, type(leaf), repr(leaf) if op == "const" else leaf)
    expression = _INTERNED.get(key)
    if expression is None:
        expression = _INTERNED[key] = Expr(op, args, kind, leaf)
    return expression


def make_constant(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, float):
        return intern_expression("const", (), "real", value)
    return _make_int_constant(value)


@lru_cache(maxsize=2**12)
def _make_int_constant(value: int) -> Expr:
    return intern_expression("const", (), "int", int(value))


def make_size(name: str) -> Expr:
    """Return the int called `name` that is known at load time."""
    return intern_expression("size", (), "int", name)


def make_index(name: str) -> Expr:
    """Return a new loop index. Indices are not interned, so `name` need not be unique."""
    return Expr("index", (), "int", name)


ZERO, ONE = make_constant(0), make_constant(1)
FALSE, TRUE = ZERO, ONE
PROPTO, JACOBIAN, INCLUDE_TP = (
    intern_expression("option", (), "int", name) for name in ("propto", "jacobian", "include_tp")
)

_PREDICATES: dict[str, Callable[..., Any]] = {
    "logical_lt": lambda a, b: a < b,
    "logical_lte": lambda a, b: a <= b,
    "logical_eq": lambda a, b: a == b,
    "logical_neq": lambda a, b: a != b,
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
    "logical_negation": lambda a: not a,
    "is_nan": lambda a: a != a,
    "is_inf": lambda a: abs(a) == float("inf"),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "rounded_multiply": lambda a, b: a * b,
    "minus": lambda a: -a,
}
# A real `multiply` may be contracted with an addition to an `fma`; a `rounded_multiply` may not.
PRODUCTS = ("multiply", "rounded_multiply")
_INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    "quotient": lambda a, b: int(a / b) if b else 0,
    "remainder": lambda a, b: a - b * int(a / b) if b else 0,
    "int_min": min,
    "int_max": max,
    "safe": lambda i, n: i if 0 <= i < n else 0,
}


def is_data_only(x: Expr) -> bool:
    """Return whether `x` reads only the data and the tables that are filled at load."""
    return all(array.storage in ("data", "table") for array in x.reads)


def to_real(x: Expr) -> Expr:
    if x.kind == "real":
        return x
    return (
        make_constant(float(x.leaf))
        if x.op == "const"
        else intern_expression("to_real", (x,), "real")
    )


def to_boolean(x: Expr) -> Expr:
    """Normalize `x` to 0 or 1."""
    return x if x.op in _PREDICATES or x.op == "option" else apply_operator("logical_neq", x, 0)


def make_equal(a: Operand, b: Operand) -> Expr:
    return apply_operator("logical_eq", a, b)


def make_select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Return `condition ? then : otherwise`, folded where possible."""
    a, b = _promote_operands((make_constant(then), make_constant(otherwise)))
    if condition.op == "const":
        return a if condition.leaf else b
    if condition.op == "logical_negation":
        return make_select(to_boolean(condition.args[0]), b, a)
    if a.op == "select" and a.args[0] is condition:
        a = a.args[1]
    if b.op == "select" and b.args[0] is condition:
        b = b.args[2]
    return a if a is b else intern_expression("select", (condition, a, b), a.kind)


def split_guard(guard: Expr) -> tuple[Expr, Expr]:
    """Split the conjunction `guard` into its static conjuncts and its dynamic conjuncts."""
    if guard.is_static:
        return guard, TRUE
    if guard.op != "logical_and":
        return TRUE, guard
    left, right = map(split_guard, guard.args)
    return left[0] & right[0], left[1] & right[1]


def strip_guard(extent: Expr) -> Expr:
    """Return the value of `extent` where no guard makes it 0."""
    while extent.op == "select" and ZERO in extent.args[1:]:
        extent = extent.args[2 if extent.args[1] is ZERO else 1]
    return extent


def get_conjuncts(guard: Expr) -> set[Expr]:
    if guard.op == "logical_and":
        return get_conjuncts(guard.args[0]) | get_conjuncts(guard.args[1])
    return {guard} - {TRUE}


def apply_operator(op: str, *operands: Operand) -> Expr:
    """Apply the primitive `op` to `operands`, folding only where the result is unchanged."""
    return _fold_operator(op, tuple(map(make_constant, operands)))


@lru_cache(maxsize=2**16)
def _fold_operator(op: str, args: tuple[Expr, ...]) -> Expr:
    if op == "select":
        return make_select(*args)
    if op == "to_real":
        return to_real(args[0])
    if op == "raw_to_int":
        return intern_expression(op, args, "int")
    if op in _INTEGER_OPERATORS:
        return _fold_integer_operator(op, args)
    if op in _PREDICATES:
        return _fold_predicate(op, _promote_operands(args))
    if op in _ARITHMETIC and all(arg.kind == "int" for arg in args):
        return _fold_integer_arithmetic("multiply" if op in PRODUCTS else op, args)
    return _fold_real_operator(op, tuple(map(to_real, args)))


def _promote_operands(args: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return args if all(arg.kind == "int" for arg in args) else tuple(map(to_real, args))


def _equals_constant(x: Expr, value: float) -> bool:
    return x.op == "const" and x.leaf == value


def _fold_real_operator(op: str, args: tuple[Expr, ...]) -> Expr:
    a, b = args[0], args[-1]
    if a.op == b.op == "const":
        if op in _ARITHMETIC:
            return make_constant(_ARITHMETIC[op](*(arg.leaf for arg in args)))
        if op == "divide" and b.leaf:
            return make_constant(a.leaf / b.leaf)
    if op in ("add", "subtract"):
        if _equals_constant(b, 0):
            return a
        if _equals_constant(a, 0):
            return b if op == "add" else -b
        if b.op == "minus":
            return a - b.args[0] if op == "add" else a + b.args[0]
    elif op in PRODUCTS:
        for unit, other in ((a, b), (b, a)):
            if _equals_constant(unit, 1) or _equals_constant(unit, -1):
                return other if unit.leaf > 0 else -other
    elif op == "divide" and _equals_constant(b, 1):
        return a
    elif op == "inv" and a.op == "const" and a.leaf:
        return make_constant(1 / a.leaf)
    elif op == "minus" and a.op == "minus":
        return a.args[0]
    return intern_expression(op, args, "real")


def _fold_predicate(op: str, args: tuple[Expr, ...]) -> Expr:
    a, b = args[0], args[-1]
    if a.op == b.op == "const":
        return make_constant(_PREDICATES[op](*(arg.leaf for arg in args)))
    if op in ("logical_and", "logical_or"):
        for operand, other in ((a, b), (b, a)):
            if operand.op == "const":
                neutral = bool(operand.leaf) == (op == "logical_and")
                return to_boolean(other) if neutral else make_constant(op == "logical_or")
        if a is b:
            return to_boolean(a)
        # C compilers warn of a constant here that is neither 0 nor 1.
        args = tuple(to_boolean(x) if x.is_static else x for x in args)
        if any(x.op == "logical_negation" and x.args[0] is y for x, y in ((a, b), (b, a))):
            return make_constant(op == "logical_or")
    elif op == "logical_negation" and a.op == op:
        return to_boolean(a.args[0])
    elif len(args) == 2 and a.kind == "int" and (difference := a - b).op == "const":
        return make_constant(_PREDICATES[op](difference.leaf, 0))
    elif op in ("is_nan", "is_inf") and (a.kind == "int" or a.op == "to_real"):
        return FALSE
    return intern_expression(op, args, "int")


def _fold_integer_operator(op: str, args: tuple[Expr, ...]) -> Expr:
    a, b = args
    if a.op == b.op == "const":
        return make_constant(_INTEGER_OPERATORS[op](a.leaf, b.leaf))
    if op in ("int_min", "int_max") and (difference := a - b).op == "const":
        return a if (difference.leaf < 0) == (op == "int_min") else b
    if op in ("quotient", "remainder") and b is ONE:
        return a if op == "quotient" else ZERO
    if op == "safe" and (a is ZERO or (a.op == "safe" and a.args[1] is b)):
        return a
    return intern_expression(op, args, "int")


def get_linear_terms(x: Expr) -> dict[Expr, int]:
    """Map each term of the int expression `x` to its coefficient; ONE keys the constant term."""
    if x.op == "const":
        return {ONE: x.leaf} if x.leaf else {}
    if x.op == "multiply" and x.args[0].op == "const":
        return {x.args[1]: x.args[0].leaf}
    if x.op in ("add", "subtract"):
        return _add_scaled_terms(
            get_linear_terms(x.args[0]), get_linear_terms(x.args[1]), 1 if x.op == "add" else -1
        )
    return {x: 1}


def find_terms(x: Expr, depth: int = 8) -> Iterator[Expr]:
    """Yield terms whose sum is `x`, looking through at most `depth` levels of additions."""
    if depth and x.op in ("add", "subtract"):
        yield from find_terms(x.args[0], depth - 1)
        yield from (term if x.op == "add" else -term for term in find_terms(x.args[1], depth - 1))
    else:
        yield x


def _add_scaled_terms(
    terms: dict[Expr, int], addends: dict[Expr, int], scale: int
) -> dict[Expr, int]:
    """Add `scale` times `addends` to `terms` in place, and return `terms`."""
    for term, coefficient in addends.items():
        terms[term] = terms.get(term, 0) + scale * coefficient
    return terms


def _fold_integer_arithmetic(op: str, args: tuple[Expr, ...]) -> Expr:
    """Apply `op` to `args` in a canonical linear form, so that equal indices are one node."""
    a, b = args[0], args[-1]
    if op == "minus":
        terms = _add_scaled_terms({}, get_linear_terms(a), -1)
    elif op != "multiply":
        terms = _add_scaled_terms(
            get_linear_terms(a), get_linear_terms(b), 1 if op == "add" else -1
        )
    elif "const" in (a.op, b.op):
        factor, other = (a, b) if a.op == "const" else (b, a)
        terms = _add_scaled_terms({}, get_linear_terms(other), factor.leaf)
    else:
        return intern_expression(op, (a, b) if a.sort_key <= b.sort_key else (b, a), "int")
    total = ZERO
    for term in sorted(terms, key=lambda t: (terms[t] < 0, t is ONE, t.sort_key)):
        if coefficient := terms[term]:
            factor = make_constant(coefficient if total is ZERO else abs(coefficient))
            if term is not ONE and factor is not ONE:
                scaled_term = intern_expression("multiply", (factor, term), "int")
            else:
                scaled_term = factor if term is ONE else term
            sign = "add" if coefficient > 0 else "subtract"
            total = (
                scaled_term
                if total is ZERO
                else intern_expression(sign, (total, scaled_term), "int")
            )
    return total


def make_product(factors: Iterable[Expr]) -> Expr:
    total = ONE
    for factor in factors:
        total = total * factor
    return total


def replace_arguments(x: Expr, args: tuple[Expr, ...]) -> Expr:
    """Rebuild `x` with the operands `args`, and fold the result."""
    if args == x.args:
        return x
    return x.leaf[args] if x.op == "load" else _fold_operator(x.op, args)


def make_rewriter(
    rule: Callable[[Expr], Expr], applies: Callable[[Expr], bool] = lambda x: True
) -> Callable[[Expr], Expr]:
    """Return a memoized function that applies `rule` bottom-up.

    A subexpression for which `applies` is false is left unchanged and is not traversed.
    """
    rewritten: dict[Expr, Expr] = {}

    def rewrite_expression(x: Expr) -> Expr:
        result = rewritten.get(x)
        if result is None:
            result = x
            if applies(x):
                args = tuple(map(rewrite_expression, x.args))
                result = rule(x if args == x.args else replace_arguments(x, args))
            rewritten[x] = result
        return result

    return rewrite_expression


def make_substitution(values: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Return a function that replaces loop indices by their entries in `values`."""
    return make_rewriter(
        lambda x: values.get(x, x) if x.op == "index" else x,
        lambda x: not x.indices.isdisjoint(values),
    )


def walk_subexpressions(
    *roots: Expr, within: Callable[[Expr], bool] | None = None
) -> Iterator[Expr]:
    """Yield each distinct subexpression of `roots` in post-order.

    A subexpression for which `within` is false is neither yielded nor traversed.
    """
    visited: set[Expr] = set()
    ancestors: list[tuple[Expr, Iterator[Expr]]] = []  # each with its unvisited siblings
    pending = iter(roots)
    while True:
        for x in pending:
            if x not in visited and (within is None or within(x)):
                visited.add(x)
                if x.args:
                    ancestors.append((x, pending))
                    pending = iter(x.args)
                    break
                yield x
        else:
            if not ancestors:
                return
            x, pending = ancestors.pop()
            yield x
