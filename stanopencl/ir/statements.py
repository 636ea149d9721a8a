"""Structured statements. A block is a statement sequence and the scope of its declarations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from stanopencl.frontend.source import Position
from stanopencl.ir.expressions import ONE, TRUE, Array, Expr, Kind, make_rewriter

# The log density. Statements only accumulate into it.
TARGET = Array("target", "real", storage="result")
# A pseudo-array that checks write. A `While` reads it, because the loop might not terminate on the
# values that follow a failed check.
STATUS = Array("status", "int", storage="result")


class Effects:
    """The arrays declared outside a statement that it reads, assigns or accumulates into."""

    __slots__ = ("reads", "assigns", "accumulates", "writes", "accesses")

    def __init__(
        self,
        reads: frozenset[Array] = frozenset(),
        assigns: frozenset[Array] = frozenset(),
        accumulates: frozenset[Array] = frozenset(),
    ) -> None:
        self.reads, self.assigns, self.accumulates = reads, assigns, accumulates
        self.writes = assigns | accumulates if assigns and accumulates else assigns or accumulates
        self.accesses = reads | self.writes if reads else self.writes

    def find_conflicts(self, other: Effects) -> frozenset[Array]:
        """Return the arrays with a dependence between `self` and `other`. Accumulations commute."""
        if self.accesses.isdisjoint(other.accesses):
            return frozenset()
        return (
            (self.assigns & other.accesses)
            | (other.assigns & self.accesses)
            | (self.accumulates & other.reads)
            | (other.accumulates & self.reads)
        )


@dataclass(frozen=True, eq=False)
class Statement:
    position: Position | None = field(default=None, kw_only=True, repr=False)

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The expressions that the statement evaluates, excluding those in nested blocks."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return self

    def replace_blocks(self, blocks: Sequence[Block]) -> Statement:
        return self

    def _get_direct_effects(self) -> Effects:
        """Return the effects other than those of the operands and the nested blocks."""
        return Effects()

    @cached_property
    def statement_count(self) -> int:
        """The number of statements at any depth, including this one."""
        return 1 + sum(s.statement_count for block in self.blocks for s in block)

    @cached_property
    def effects(self) -> Effects:
        direct = self._get_direct_effects()
        reads = direct.reads.union(*[x.reads for x in self.operands])
        nested = [s for block in self.blocks for s in block]
        if not nested:
            return Effects(reads, direct.assigns, direct.accumulates)
        declared = {s.array for s in nested if isinstance(s, Declare)}
        inner = [s.effects for s in nested if not isinstance(s, Declare)]
        return Effects(
            reads.union(*[effects.reads for effects in inner]) - declared,
            direct.assigns.union(*[effects.assigns for effects in inner]) - declared,
            direct.accumulates.union(*[effects.accumulates for effects in inner]) - declared,
        )


Block = Sequence[Statement]


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    array: Array
    fill: Expr | None = None  # a constant, or None if no element is read before it is assigned

    def _get_direct_effects(self) -> Effects:
        return Effects(assigns=frozenset((self.array,)))


@dataclass(frozen=True, eq=False)
class Write(Statement):
    array: Array
    indices: tuple[Expr, ...]
    value: Expr

    @property
    def element(self) -> Expr:
        return self.array[self.indices]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return type(self)(self.array, tuple(operands[:-1]), operands[-1], position=self.position)


class Assign(Write):
    def _get_direct_effects(self) -> Effects:
        return Effects(assigns=frozenset((self.array,)))


class Accumulate(Write):
    def _get_direct_effects(self) -> Effects:
        return Effects(accumulates=frozenset((self.array,)))


@dataclass(frozen=True, eq=False)
class Failure:
    """The error that a failed check or a loop timeout raises."""

    fragments: tuple[str | None, ...]  # message fragments; None marks the check's next value
    kinds: tuple[Kind, ...]
    fatal: bool
    position: Position
    hoisted_key: str | None = None  # the key of the host value whose error is raised instead


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Records `failure` unless `condition` holds. Execution continues in either case.

    Passes may reorder and duplicate checks: among those that fail, the one with the minimum `order`
    is the one that the source program would have reached first.
    """

    condition: Expr
    failure: Failure
    order: tuple[Expr, ...] = ()
    values: tuple[Expr, ...] = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.condition, *self.order, *self.values)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        condition, *rest = operands
        order, values = tuple(rest[: len(self.order)]), tuple(rest[len(self.order) :])
        return Check(condition, self.failure, order, values, position=self.position)

    def _get_direct_effects(self) -> Effects:
        return Effects(accumulates=frozenset((STATUS,)))


@dataclass(frozen=True, eq=False)
class Reserve(Statement):
    """Signals a capacity overflow if `required_size` exceeds `capacity`; the host then reruns."""

    capacity: Expr
    required_size: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.required_size,)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return replace(self, required_size=operands[0])

    def _get_direct_effects(self) -> Effects:
        return Effects(accumulates=frozenset((STATUS,)))


@dataclass(frozen=True, eq=False)
class For(Statement):
    """Runs `body` for `index` from 0 to `extent` - 1. The body does not modify the extent."""

    index: Expr
    extent: Expr
    body: Block

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.extent,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return For(self.index, operands[0], self.body, position=self.position)

    def replace_blocks(self, blocks: Sequence[Block]) -> Statement:
        return For(self.index, self.extent, blocks[0], position=self.position)


@dataclass(frozen=True, eq=False)
class While(Statement):
    """Runs `body`, counting `index` from 0, while `flag` is nonzero.

    `flag` is a scalar declared in the same block as the loop.
    """

    index: Expr
    flag: Array
    body: Block
    timeout: Failure | None = None  # None if the trip count is bounded

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def replace_blocks(self, blocks: Sequence[Block]) -> Statement:
        return replace(self, body=blocks[0])

    def _get_direct_effects(self) -> Effects:
        return Effects(reads=frozenset((self.flag, STATUS)))


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.then, self.otherwise)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return If(operands[0], self.then, self.otherwise, position=self.position)

    def replace_blocks(self, blocks: Sequence[Block]) -> Statement:
        return If(self.condition, blocks[0], blocks[1], position=self.position)


Triangle = Literal["lower", "upper"] | None
TRANSPOSED_TRIANGLE: dict[Triangle, Triangle] = {None: None, "lower": "upper", "upper": "lower"}


@dataclass(frozen=True)
class Matrix:
    """An operand or result of a `DenseCall`."""

    array: Array  # a rank-1 array is a column vector
    transposed: bool = False
    triangle: Triangle = None  # the nonzero triangle, after transposition

    @property
    def shape(self) -> tuple[Expr, Expr]:
        rows, columns = (*self.array.shape, ONE)[:2]
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def T(self) -> Matrix:
        return Matrix(self.array, not self.transposed, TRANSPOSED_TRIANGLE[self.triangle])


@dataclass(frozen=True, eq=False)
class DenseCall(Statement):
    """A device-wide matrix operation. It never appears inside a loop.

    No other statement writes `outputs`, no later statement writes `inputs`, and it cannot fail. If
    `guard` is false it is skipped and its outputs are undefined. Only a product is differentiable.
    """

    operation: str
    outputs: tuple[Matrix, ...]
    inputs: tuple[Matrix, ...]
    guard: Expr = TRUE

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.guard,)

    def replace_operands(self, operands: Sequence[Expr]) -> Statement:
        return replace(self, guard=operands[0])

    def _get_direct_effects(self) -> Effects:
        reads, assigns = (
            frozenset(m.array for m in matrices) for matrices in (self.inputs, self.outputs)
        )
        return Effects(reads, assigns)


@dataclass(frozen=True, eq=False)
class Opaque(Statement):
    """An operation that the OpenCL backend does not implement. Only promotion analysis sees it."""

    reason: str
    advice: str | None
    inputs: frozenset[Array]
    output: Array

    def _get_direct_effects(self) -> Effects:
        return Effects(reads=self.inputs, assigns=frozenset((self.output,)))


def walk_statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Yield the statements of `block` at any depth, in pre-order."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk_statements(inner)


def map_blocks(statement: Statement, transform: Callable[[Block], Block]) -> Statement:
    """Apply `transform` to each nested block of `statement`.

    If no block changes, return `statement` itself, which preserves its cached analyses.
    """
    old = statement.blocks
    if not old:
        return statement
    new = list(map(transform, old))
    is_unchanged = list(map(tuple, old)) == list(map(tuple, new))
    return statement if is_unchanged else statement.replace_blocks(new)


def map_operands(statement: Statement, transform: Callable[[Expr], Expr]) -> Statement:
    """Apply `transform` to each operand of `statement`, but not to its nested blocks."""
    old = statement.operands
    new = tuple(map(transform, old))
    return statement if new == old else statement.replace_operands(new)


def map_expressions(block: Block, transform: Callable[[Expr], Expr]) -> Block:
    """Apply `transform` to every operand in `block`, at any depth."""
    return [
        map_blocks(map_operands(s, transform), lambda b: map_expressions(b, transform))
        for s in block
    ]


def replace_statements(block: Block, changes: Mapping[Statement, Block]) -> Block:
    """Replace each statement that is a key of `changes` by its block, at any depth."""
    replacements = (
        changes.get(s, [map_blocks(s, lambda b: replace_statements(b, changes))]) for s in block
    )
    return [s for statements in replacements for s in statements]


def rename_arrays(
    block: Block,
    arrays: Mapping[Array, Array],
    reindex: Callable[[Array, tuple[Expr, ...]], tuple[Expr, ...]] = lambda array, indices: indices,
) -> Block:
    """Replace each key of `arrays` by its value throughout `block`.

    `reindex` maps the old array and the old indices of an access to the new indices.
    """

    def rename_load(x: Expr) -> Expr:
        if x.op == "load" and x.leaf in arrays:
            return arrays[x.leaf][reindex(x.leaf, x.args)]
        return x

    rewrite_loads = make_rewriter(rename_load, lambda x: not x.reads.isdisjoint(arrays))

    def rename_in_statement(s: Statement) -> Statement:
        s = map_blocks(
            map_operands(s, rewrite_loads), lambda inner: [rename_in_statement(t) for t in inner]
        )
        if isinstance(s, Write) and s.array in arrays:
            return replace(s, array=arrays[s.array], indices=reindex(s.array, s.indices))
        if isinstance(s, Declare) and s.array in arrays:
            return replace(s, array=arrays[s.array])
        if isinstance(s, While) and s.flag in arrays:
            return replace(s, flag=arrays[s.flag])
        if isinstance(s, DenseCall):
            outputs, inputs = (
                tuple(replace(m, array=arrays.get(m.array, m.array)) for m in matrices)
                for matrices in (s.outputs, s.inputs)
            )
            return replace(s, outputs=outputs, inputs=inputs)
        return s

    return [rename_in_statement(s) for s in block]


def get_declared_arrays(block: Block) -> list[Array]:
    """Return the arrays declared in `block` at any depth."""
    return [s.array for s in walk_statements(block) if isinstance(s, Declare)]
