"""Builds IR from text in the syntax of `ir/printer.py`, which may also use infix operators.

The arrays in `INTERFACE` need no declaration. Any other undeclared capital letter is a size, and
any other undeclared name is a loop index.
"""

import ast
import re
from itertools import groupby
from textwrap import dedent

from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, apply_operator, make_constant, make_index, make_size

N, K = make_size("N"), make_size("K")
INTERFACE = {
    array.name: array
    for array in (
        Array("x", "real", (N,), "data"),
        Array("X", "real", (N, K), "data"),
        Array("g", "int", (N,), "data"),
        Array("sizes", "int", (K,), "data"),
        Array("a", "real", (), "point"),
        Array("b", "real", (K,), "point"),
        Array("out", "real", (N,), "result"),
        Array("Out", "real", (N, K), "result"),
        ir.TARGET,
    )
}
_POSITION = Position("model.stan", 1, 1, "")
_FAILURE = ir.Failure(("failed",), (), False, _POSITION)
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.FloorDiv: "quotient",
    ast.Mod: "remainder",
    ast.Lt: "logical_lt",
    ast.LtE: "logical_lte",
}


def parse_block(text, **arrays):
    """`arrays` are visible in addition to those of `INTERFACE`."""
    return _Parser(INTERFACE | arrays).parse_lines(dedent(text).strip().splitlines())


class _Parser:
    def __init__(self, arrays):
        self._arrays, self._indices = arrays, {}

    def parse_lines(self, lines):
        block = []
        for is_nested, run in groupby(lines, lambda line: line.startswith(" ")):
            if is_nested:
                body = self.parse_lines([line[2:] for line in run])
                block[-1] = block[-1].replace_blocks([body, ()])
            else:
                block += map(self._parse_statement, run)
        return block

    def _parse_statement(self, line):
        if match := re.fullmatch(r"(int|real) (\w+)(\[.*\])?(?: = (.+))?", line):
            kind, name, shape, fill = match.groups()
            self._arrays[name] = Array(name, kind, self._parse_expression(shape or "[]"))
            return ir.Declare(self._arrays[name], fill and self._parse_expression(fill))
        if match := re.fullmatch(r"for (\w+) (<|while) (.+)", line):
            index, operand = map(self._parse_expression, match.group(1, 3))
            if match[2] == "while":
                return ir.While(index, operand.leaf, ())
            return ir.For(index, operand, (), position=_POSITION)
        if match := re.fullmatch(r"reserve (.+) >= (.+)", line):
            return ir.Reserve(*map(self._parse_expression, match.groups()))
        if match := re.fullmatch(r"if (.+)", line):
            return ir.If(self._parse_expression(match[1]), ())
        if match := re.fullmatch(r"check (.+?)(?: reporting (.+))?", line):
            values = self._parse_expression(f"[{match[2] or ''}]")
            return ir.Check(self._parse_expression(match[1]), _FAILURE, values=values)
        if match := re.fullmatch(r"(\w+) = product\((\w+'?), (\w+'?)\) if (.+)", line):
            result, *operands = (
                ir.Matrix(self._arrays[name.rstrip("'")], name.endswith("'"))
                for name in match.group(1, 2, 3)
            )
            guard = self._parse_expression(match[4])
            return ir.DenseCall("product", (result,), tuple(operands), guard)
        element, operator, value = re.fullmatch(r"(.+?) (\+?=) (.+)", line).groups()
        element, value = map(self._parse_expression, (element, value))
        return (ir.Assign if operator == "=" else ir.Accumulate)(element.leaf, element.args, value)

    def _parse_expression(self, text):
        return self._convert_node(ast.parse(text, mode="eval").body)

    def _convert_node(self, node):
        match node:
            case ast.Constant(value):
                return make_constant(value)
            case ast.Name(name) if name in self._arrays:
                return self._arrays[name][()]
            case ast.Name(name) if re.fullmatch("[A-Z]", name):
                return make_size(name)
            case ast.Name(name):
                return self._indices.setdefault(name, make_index(name))
            case ast.List(items) | ast.Tuple(items):
                return tuple(map(self._convert_node, items))
            case ast.Subscript(ast.Name(name), subscripts):
                return self._arrays[name][self._convert_node(subscripts)]
            case ast.Call(ast.Name(name), operands):
                return apply_operator(name, *map(self._convert_node, operands))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                operands = map(self._convert_node, (left, right))
                return apply_operator(_OPERATORS[type(operator)], *operands)
        raise SyntaxError(f"unsupported IR expression: {ast.unparse(node)}")
