"""Lark callbacks that build the syntax tree during parsing, one method per rule alias."""

from dataclasses import replace
from typing import Any

from lark import Token, Transformer, v_args

from stanopencl.frontend import tree
from stanopencl.frontend.source import Position, StanError
from stanopencl.frontend.type_rules import DECLARED_TYPES
from stanopencl.frontend.types import VOID, Type

MAX_INT = 2**31 - 1

_BOUND_SETS = ({"lower", "upper"}, {"offset", "multiplier"})
_SIZE_COUNTS = {(0,): "no size", (1,): "one size", (2,): "two sizes", (1, 2): "one or two sizes"}

Expressions = tuple[tree.Expression, ...]
# `real a, b;` is one statement in the grammar and two in the tree.
ParsedStatement = tree.Statement | tuple[tree.Declaration, ...]


def _get_position(token: Token) -> Position:
    return token.value


def _flatten_statements(items: tuple[ParsedStatement, ...]) -> tuple[tree.Statement, ...]:
    return tuple(s for item in items for s in (item if isinstance(item, tuple) else (item,)))


def _to_single_statement(item: ParsedStatement) -> tree.Statement:
    return tree.Block(item, position=item[0].position) if isinstance(item, tuple) else item


def _is_empty_statement(item: ParsedStatement) -> bool:
    """Return whether `item` is a lone `;`, which has the same node type as `{}`."""
    if not isinstance(item, tree.Block):
        return False
    return item.position.text[item.position.column - 1] == ";"


@v_args(inline=True)
class TreeBuilder(Transformer):
    def sequence(self, *items: Any) -> tuple[Any, ...]:
        return items

    # Blocks and functions

    def program(self, *blocks: Any) -> tree.Program:
        fields: list[Any] = [block or () for block in blocks]
        return tree.Program(*fields)

    def library(self, *functions: tree.Function) -> tree.Program:
        return tree.Program(functions)

    def statements(self, *items: ParsedStatement) -> tuple[tree.Statement, ...]:
        return _flatten_statements(items)

    def declarations(self, *items: ParsedStatement) -> tuple[tree.Statement, ...]:
        statements = _flatten_statements(
            tuple(item for item in items if not _is_empty_statement(item))
        )
        for statement in statements:
            if not isinstance(statement, tree.Declaration):
                message = "the data and parameters blocks hold only declarations"
                raise StanError(message, statement.position)
            if statement.value:
                message = (
                    f"'{statement.name}' cannot be given a value here; compute it in transformed"
                    " data or transformed parameters"
                )
                raise StanError(message, statement.value.position)
        return statements

    def function(
        self,
        result: Type,
        name: Token,
        arguments: tuple[tree.Argument, ...] | None,
        body: tree.Block | None = None,
    ) -> tree.Function:
        return tree.Function(str(name), arguments or (), result, body, position=_get_position(name))

    def argument(self, data: Token | None, type: Type, name: Token) -> tree.Argument:
        return tree.Argument(str(name), type, data is not None, position=_get_position(name))

    def string_argument(self, type: Token, name: Token) -> tree.Argument:
        if type not in ("string", "function"):
            raise StanError(f"'{type}' is not a type", _get_position(type))
        return self.argument(None, Type(str(type)), name)

    # Types

    def void(self) -> Type:
        return VOID

    def unsized_basic(self, name: Token) -> Type:
        return Type(str(name))

    def unsized_tuple(self, *members: Type) -> Type:
        return Type("tuple", members=members)

    def unsized_array(self, *commas_and_element: Any) -> Type:
        return commas_and_element[-1].with_dims(len(commas_and_element))

    def sized_basic(
        self,
        name: Token,
        bounds: tuple[tuple[Token, tree.Expression], ...] | None,
        sizes: Expressions | None,
    ) -> tree.SizedType:
        declared_type, sizes = DECLARED_TYPES[name], sizes or ()
        if len(sizes) not in declared_type.size_counts:
            message = f"'{name}' takes {_SIZE_COUNTS[declared_type.size_counts]} in square brackets"
            if declared_type.size_counts == (0,):
                message += f"; an array is written 'array[N] {name}'"
            raise StanError(message, _get_position(name))
        bound_values: dict[str, Any] = {}
        for keyword, value in bounds or ():
            if keyword in bound_values:
                raise StanError(f"'{keyword}' is given twice", _get_position(keyword))
            bound_values[str(keyword)] = value
            if keyword not in declared_type.bounds:
                raise StanError(f"'{name}' cannot have '{keyword}'", _get_position(keyword))
            if not any(bound_values.keys() <= allowed for allowed in _BOUND_SETS):
                message = "'lower' and 'upper' cannot be combined with 'offset' and 'multiplier'"
                raise StanError(message, _get_position(keyword))
        return tree.SizedType(str(name), sizes=sizes, position=_get_position(name), **bound_values)

    def sized_tuple(self, keyword: Token, *members: tree.SizedType) -> tree.SizedType:
        return tree.SizedType("tuple", members=members, position=_get_position(keyword))

    def sized_array(
        self, keyword: Token, dims: Expressions, item: tree.SizedType
    ) -> tree.SizedType:
        return replace(item, dims=dims, position=_get_position(keyword))

    # Statements

    def declaration(
        self, declared: tree.SizedType, *variables: tuple[Token, tree.Expression | None]
    ) -> ParsedStatement:
        return tuple(
            tree.Declaration(str(name), declared, value, position=_get_position(name))
            for name, value in variables
        )

    def assignment(
        self, target: tree.Expression, sign: Token, value: tree.Expression
    ) -> ParsedStatement:
        return tree.Assignment(target, value, sign[:-1], position=target.position)

    def increment(self, accumulator: Token, value: tree.Expression) -> ParsedStatement:
        return tree.Increment(str(accumulator), value, position=_get_position(accumulator))

    def tilde(
        self,
        variate: tree.Expression,
        name: Token,
        arguments: Expressions | None,
        truncation: tree.Truncation | None,
    ) -> ParsedStatement:
        density = self.conditioned_call(name, variate, arguments)
        return tree.Tilde(density, truncation, position=variate.position)

    def truncation(
        self, keyword: Token, lower: tree.Expression | None, upper: tree.Expression | None
    ) -> tree.Truncation | None:
        if keyword != "T":
            raise StanError(
                "expected ';' or a truncation, 'T[lower, upper]'", _get_position(keyword)
            )
        return tree.Truncation(lower, upper) if lower or upper else None

    def call_statement(self, expression: tree.Expression) -> ParsedStatement:
        position = expression.position
        if isinstance(expression, tree.Call) and expression.name.isidentifier():
            return tree.CallStatement(expression, position=position)
        if (arrow := position.text.find("<-", position.column)) >= 0:
            message = "'<-' is no longer an assignment; write '='"
            raise StanError(message, replace(position, column=arrow + 1))
        raise StanError("this value is not used; a statement assigns, calls or uses '~'", position)

    def message(self, kind: Token, parts: Expressions) -> ParsedStatement:
        return tree.Message(str(kind), parts, position=_get_position(kind))

    def jump(self, kind: Token) -> ParsedStatement:
        return tree.Jump(str(kind), position=_get_position(kind))

    def return_statement(self, keyword: Token, value: tree.Expression | None) -> ParsedStatement:
        return tree.Return(value, position=_get_position(keyword))

    def if_statement(
        self,
        keyword: Token,
        condition: tree.Expression,
        then: ParsedStatement,
        otherwise: ParsedStatement | None,
    ) -> ParsedStatement:
        alternative = None if otherwise is None else _to_single_statement(otherwise)
        return tree.If(
            condition, _to_single_statement(then), alternative, position=_get_position(keyword)
        )

    def while_loop(
        self, keyword: Token, condition: tree.Expression, body: ParsedStatement
    ) -> ParsedStatement:
        return tree.While(condition, _to_single_statement(body), position=_get_position(keyword))

    def for_loop(
        self,
        keyword: Token,
        name: Token,
        lower: tree.Expression,
        upper: tree.Expression,
        body: ParsedStatement,
    ) -> ParsedStatement:
        return tree.For(
            str(name), lower, upper, _to_single_statement(body), position=_get_position(keyword)
        )

    def for_each(
        self, keyword: Token, name: Token, container: tree.Expression, body: ParsedStatement
    ) -> ParsedStatement:
        return tree.ForEach(
            str(name), container, _to_single_statement(body), position=_get_position(keyword)
        )

    def profile(self, keyword: Token, label: Token, *items: ParsedStatement) -> ParsedStatement:
        return self.block(keyword, *items)

    def block(self, opening: Token, *items: ParsedStatement) -> ParsedStatement:
        return tree.Block(_flatten_statements(items), position=_get_position(opening))

    # Expressions

    def conditional(
        self, condition: tree.Expression, then: tree.Expression, otherwise: tree.Expression
    ) -> tree.Expression:
        return tree.Conditional(condition, then, otherwise, position=condition.position)

    def short_circuit(
        self, left: tree.Expression, symbol: Token, right: tree.Expression
    ) -> tree.Expression:
        return tree.ShortCircuit(str(symbol), left, right, position=left.position)

    def infix(self, left: tree.Expression, symbol: Token, right: tree.Expression) -> tree.Call:
        return tree.Call(str(symbol), (left, right), position=left.position)

    def prefix(self, symbol: Token, operand: tree.Expression) -> tree.Call:
        return tree.Call(str(symbol), (operand,), position=_get_position(symbol))

    def postfix(self, operand: tree.Expression, symbol: Token) -> tree.Call:
        return tree.Call(str(symbol), (operand,), position=operand.position)

    def parentheses(self, opening: Token, inner: tree.Expression) -> tree.Call:
        return tree.Call("()", (inner,), position=_get_position(opening))

    def call(self, name: Token, arguments: Expressions | None = None) -> tree.Call:
        return tree.Call(str(name), arguments or (), position=_get_position(name))

    def conditioned_call(
        self, name: Token, variate: tree.Expression, rest: Expressions | None
    ) -> tree.Call:
        return tree.Call(
            str(name), (variate, *(rest or ())), conditioned=True, position=_get_position(name)
        )

    def variable(self, name: Token) -> tree.Expression:
        return tree.Variable(str(name), position=_get_position(name))

    def integer(self, digits: Token) -> tree.Expression:
        return tree.Literal(
            _parse_integer(digits, _get_position(digits)), position=_get_position(digits)
        )

    def decimal(self, digits: Token) -> tree.Expression:
        return tree.Literal(float(digits), position=_get_position(digits))

    def imaginary(self, digits: Token) -> tree.Expression:
        return tree.Literal(complex(0, float(digits[:-1])), position=_get_position(digits))

    def string(self, quoted: Token) -> tree.Expression:
        return tree.Literal(quoted[1:-1], position=_get_position(quoted))

    def array_literal(self, opening: Token, elements: Expressions) -> tree.Expression:
        return tree.ArrayLiteral(elements, position=_get_position(opening))

    def row_literal(self, opening: Token, elements: Expressions | None) -> tree.Expression:
        return tree.RowLiteral(elements or (), position=_get_position(opening))

    def tuple_literal(
        self, opening: Token, first: tree.Expression, rest: Expressions | None
    ) -> tree.Expression:
        return tree.TupleLiteral((first, *(rest or ())), position=_get_position(opening))

    def projection(self, base: tree.Expression, member: Token) -> tree.Expression:
        return tree.Projection(
            base, _parse_integer(member[1:], _get_position(member)), position=base.position
        )

    def indexed(self, base: tree.Expression, *indices: tree.Expression | tree.Range) -> tree.Node:
        return tree.Indexed(base, indices, position=base.position)

    def range(
        self, lower: tree.Expression | None = None, upper: tree.Expression | None = None
    ) -> tree.Range:
        return tree.Range(lower, upper)


def _parse_integer(digits: str, position: Position) -> int:
    value = float(digits)  # exact up to MAX_INT; unlike `int`, has no limit on digit count
    if value > MAX_INT:
        raise StanError(f"an integer is at most {MAX_INT}; add '.0' to make it a real", position)
    return int(value)
