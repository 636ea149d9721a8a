"""The syntax tree. The parser leaves every `type` void; the checker returns a typed copy."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stanopencl.frontend.source import Position, SourceLine
from stanopencl.frontend.types import VOID, Type


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    position: Position = field(repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Expression(Node):
    type: Type = VOID


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    value: int | float | complex | str


@dataclass(frozen=True, eq=False)
class Variable(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class FunctionReference(Expression):
    """A user function passed to a higher-order function."""

    name: str
    definition: int  # index into Program.functions
    unnormalized: bool = False


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """A function call, `target()`, or an operator under the name of its function.

    The operators are add, subtract, multiply, divide (`/` and `%/%`), modulus, elt_multiply,
    elt_divide, pow (`^` and `.^`), mdivide_left, mdivide_right (`/` by a matrix), minus, plus,
    transpose, logical_negation and logical_eq, _neq, _lt, _lte, _gt and _gte. Before checking, an
    operator's name is its symbol, and parentheses are an operator named `()`.
    """

    name: str  # after checking, `foo_lupdf` is `foo_lpdf` with `unnormalized` set
    arguments: tuple[Expression, ...]
    definition: int | None = None  # index into Program.functions; None for a built-in
    unnormalized: bool = False
    conditioned: bool = False  # written with `|`; the checker clears it
    is_operator: bool = False  # set by the checker


@dataclass(frozen=True, eq=False)
class ShortCircuit(Expression):
    operator: str  # "&&" or "||"
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Range:
    lower: Expression | None
    upper: Expression | None


@dataclass(frozen=True, eq=False)
class Indexed(Expression):
    base: Expression
    indices: tuple[Expression | Range, ...]  # an expression is an int or an array of ints


@dataclass(frozen=True, eq=False)
class ArrayLiteral(Expression):
    elements: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class RowLiteral(Expression):
    """`[a, b]`: a row vector of scalars or a matrix of row vectors."""

    elements: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class TupleLiteral(Expression):
    """A tuple expression, or the left side of an unpacking assignment."""

    elements: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Projection(Expression):
    base: Expression
    member: int  # 1-based


@dataclass(frozen=True, eq=False)
class Promotion(Expression):
    """An implicit conversion of int to real or real to complex, inserted by the checker."""

    operand: Expression


@dataclass(frozen=True, eq=False)
class Table(Expression):
    """A compiler-generated table of `value`, with each of `variables` ranging over its bounds."""

    value: Expression
    variables: tuple[str, ...]
    lowers: tuple[Expression, ...]
    uppers: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class SizedType(Node):
    """A declared type, such as `array[N] vector<lower=0>[K]`."""

    name: str  # as written: real, vector, simplex, cholesky_factor_cov, tuple, ...
    dims: tuple[Expression, ...] = ()  # the sizes of the enclosing array
    sizes: tuple[Expression, ...] = ()  # as written: `corr_matrix[K]` has one
    lower: Expression | None = None
    upper: Expression | None = None
    offset: Expression | None = None
    multiplier: Expression | None = None
    members: tuple["SizedType", ...] = ()


@dataclass(frozen=True, eq=False)
class Statement(Node):
    pass


@dataclass(frozen=True, eq=False)
class Declaration(Statement):
    """The declaration of one variable: `real a, b;` is two nodes."""

    name: str
    declared: SizedType
    value: Expression | None = None
    type: Type = VOID


@dataclass(frozen=True, eq=False)
class Assignment(Statement):
    """An assignment. The checker desugars `x += e` to `x = x + e`."""

    target: Expression
    value: Expression
    operator: str = ""  # "+" for `+=`; the checker clears it


@dataclass(frozen=True, eq=False)
class Increment(Statement):
    accumulator: str  # "target" or "jacobian"
    value: Expression


@dataclass(frozen=True, eq=False)
class Truncation:
    lower: Expression | None
    upper: Expression | None
    lcdf: int | None = None  # index into Program.functions, for a user's distribution
    lccdf: int | None = None


@dataclass(frozen=True, eq=False)
class Tilde(Statement):
    density: Call  # after checking, the unnormalized lpdf or lpmf, with the variate first
    truncation: Truncation | None = None


@dataclass(frozen=True, eq=False)
class CallStatement(Statement):
    call: Call


@dataclass(frozen=True, eq=False)
class Message(Statement):
    kind: str  # "print", "reject" or "fatal_error"
    parts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Block(Statement):
    """Braces, a `profile` block, or the empty statement."""

    statements: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expression
    then: Statement
    otherwise: Statement | None = None


@dataclass(frozen=True, eq=False)
class For(Statement):
    variable: str
    lower: Expression
    upper: Expression
    body: Statement


@dataclass(frozen=True, eq=False)
class ForEach(Statement):
    variable: str
    container: Expression
    body: Statement


@dataclass(frozen=True, eq=False)
class While(Statement):
    condition: Expression
    body: Statement


@dataclass(frozen=True, eq=False)
class Jump(Statement):
    kind: str  # "break" or "continue"


@dataclass(frozen=True, eq=False)
class Return(Statement):
    value: Expression | None = None


@dataclass(frozen=True, eq=False)
class Argument(Node):
    name: str
    type: Type
    data_only: bool = False


@dataclass(frozen=True, eq=False)
class Function(Node):
    name: str
    arguments: tuple[Argument, ...]
    result: Type
    body: Statement | None  # None for a forward declaration, or a function that C++ defines


@dataclass(frozen=True, eq=False)
class Program:
    functions: tuple[Function, ...] = ()
    data: tuple[Declaration, ...] = ()
    transformed_data: tuple[Statement, ...] = ()
    parameters: tuple[Declaration, ...] = ()
    transformed_parameters: tuple[Statement, ...] = ()
    model: tuple[Statement, ...] = ()
    generated_quantities: tuple[Statement, ...] = ()
    allows_undefined: bool = False  # whether a C++ header may define its functions
    text: str = ""  # the whole program, with its includes expanded
    lines: Sequence[SourceLine] = ()  # where each line of `text` comes from
