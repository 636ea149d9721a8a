"""Translation of expressions to Python. `calls` adds the calls of built-in functions."""

from collections.abc import Sequence

from stanopencl.frontend import tree
from stanopencl.frontend.type_rules import is_single_index
from stanopencl.frontend.types import Type
from stanopencl.host.module import CallSite, Module
from stanopencl.host.syntax import (
    Code,
    Precedence,
    format_call,
    format_conversion,
    format_infix,
    format_literal,
    format_tuple,
    get_dtype,
    get_root_name,
    mangle_name,
)

COMPARISONS = {
    "logical_eq": "==",
    "logical_neq": "!=",
    "logical_lt": "<",
    "logical_lte": "<=",
    "logical_gt": ">",
    "logical_gte": ">=",
}
ARITHMETIC = {
    "add": ("+", Precedence.SUM),
    "subtract": ("-", Precedence.SUM),
    "multiply": ("*", Precedence.PRODUCT),
    "elt_multiply": ("*", Precedence.PRODUCT),
    "divide": ("/", Precedence.PRODUCT),
    "elt_divide": ("/", Precedence.PRODUCT),
}
_ELEMENT_GETTERS = {1: "host.get_element", 2: "host.get_element_2d"}  # keyed by index count
Index = tree.Expression | tree.Range


def is_operator(node: object, *names: str) -> bool:
    return isinstance(node, tree.Call) and node.definition is None and node.name in names


class ExpressionTranslator:
    """Translates expressions. Scalars are Python numbers, because NumPy scalars are slow."""

    def __init__(self, module: Module, call_site: CallSite | None = None) -> None:
        self.module = module
        self.call_site = call_site  # set in library code only

    def translate_builtin(self, node: tree.Call) -> Code:
        raise NotImplementedError

    def record_unsupported(self, name: str, node: tree.Node) -> Code:
        """Record that `name` at `node` cannot run on the host, and return placeholder code."""
        self.module.unsupported_calls.append(self.call_site or (name, node.position))
        return Code("None")

    def translate(self, node: tree.Expression, target_type: Type | None = None) -> Code:
        """Return the code for `node`, converted to `target_type` if that is given."""
        code = self._translate_node(node)
        return format_conversion(code, node.type, target_type) if target_type else code

    def _translate_node(self, node: tree.Expression) -> Code:
        match node:
            case tree.Literal(value):
                return format_literal(value)
            case tree.Variable(name):
                return Code(mangle_name(name))
            case tree.FunctionReference(_, definition):
                return Code(
                    self.module.request_function(self.module.program.functions[definition], "user")
                )
            case tree.Promotion(operand):
                return self.translate(operand, node.type)
            case tree.Projection(base, member):
                return Code(f"{self.translate(base).parenthesize()}[{member - 1}]")
            case tree.TupleLiteral(elements):
                return format_tuple(map(self.translate, elements, node.type.members))
            case tree.ArrayLiteral(elements) | tree.RowLiteral(elements):
                return self._translate_container(elements, node.type)
            case tree.Indexed():
                return self._translate_indexed(node)
            case tree.Conditional(condition, then, otherwise):
                first = self.translate(then, node.type).parenthesize(Precedence.OR)
                test = self.translate_condition(condition).parenthesize(Precedence.OR)
                second = self.translate(otherwise, node.type)
                return Code(f"{first} if {test} else {second}", Precedence.CONDITIONAL)
            case tree.Call(definition=int(definition)):
                return self._translate_user_call(node, self.module.program.functions[definition])
            case tree.Call() if not is_operator(node, "logical_negation", *COMPARISONS):
                return self._translate_arithmetic(node) or self.translate_builtin(node)
        return format_call("int", self.translate_condition(node))

    def translate_condition(self, node: tree.Expression) -> Code:
        """Translate `node` to a `bool` if it is a comparison or a logical operation."""
        if isinstance(node, tree.ShortCircuit):
            keyword, precedence = (
                ("and", Precedence.AND) if node.operator == "&&" else ("or", Precedence.OR)
            )
            return format_infix(
                self._translate_boolean(node.left),
                keyword,
                self._translate_boolean(node.right),
                precedence,
            )
        if isinstance(node, tree.Call) and is_operator(node, "logical_negation"):
            return Code(
                f"not {self.translate_condition(node.arguments[0]).parenthesize(Precedence.NOT)}",
                Precedence.NOT,
            )
        if isinstance(node, tree.Call) and is_operator(node, *COMPARISONS):
            left, right = map(self.translate, node.arguments)
            return format_infix(left, COMPARISONS[node.name], right, Precedence.COMPARISON)
        return self.translate(node)

    def _translate_boolean(self, node: tree.Expression) -> Code:
        code = self.translate_condition(node)
        if Precedence.OR <= code.precedence <= Precedence.COMPARISON:
            return code
        return format_infix(code, "!=", format_literal(0), Precedence.COMPARISON)

    def _translate_container(self, elements: Sequence[tree.Expression], type: Type) -> Code:
        element_type = type.with_dims(type.dims - 1) if type.members else type
        codes = [self.translate(element, element_type) for element in elements]
        if type.rank == 1 and not type.members:
            return format_call("np.array", f"[{', '.join(map(str, codes))}]", get_dtype(type))
        return format_call("host.stack_elements", *codes)

    def translate_shape(self, declared: tree.SizedType, type: Type) -> list[Code]:
        """Return the size of each axis of `declared`, repeating a square matrix's one size."""
        is_square = len(declared.sizes) < type.rank - type.dims
        return list(map(self.translate, declared.dims + declared.sizes * (1 + is_square)))

    def translate_indices(self, base: Type, indices: Sequence[Index]) -> list[Code]:
        codes = []
        for axis, index in enumerate(indices):
            if not isinstance(index, tree.Range):
                codes.append(self.translate(index))
                continue
            lower = self.translate(index.lower) if index.lower else 1
            if index.upper:
                codes.append(format_call("host.IndexRange", lower, self.translate(index.upper)))
            elif index.lower and axis >= base.dims:
                codes.append(format_call("host.IndexRange", lower, "check_lower=True"))
            else:
                codes.append(format_call("host.IndexRange", lower))
        return codes

    def _translate_indexed(self, node: tree.Indexed) -> Code:
        base, indices = node.base, node.indices
        while isinstance(base, tree.Indexed) and all(map(is_single_index, base.indices)):
            indices = base.indices + indices
            base = base.base
        is_scalar = not (node.type.rank or node.type.members)
        fast_path = _ELEMENT_GETTERS.get(len(indices)) if is_scalar else None
        function = fast_path or "host.read_indexed"
        name = repr(get_root_name(base))
        return format_call(
            function, self.translate(base), name, *self.translate_indices(base.type, indices)
        )

    def _translate_user_call(self, node: tree.Call, function: tree.Function) -> Code:
        types = (argument.type for argument in function.arguments)
        name = self.module.request_function(function, "user")
        return format_call(name, *map(self.translate, node.arguments, types))

    def _translate_arithmetic(self, node: tree.Call) -> Code | None:
        if node.name in ("plus", "minus"):
            operand = self.translate(node.arguments[0], node.type)
            negative = Code(f"-{operand.parenthesize(Precedence.SIGN)}", Precedence.SIGN)
            return negative if node.name == "minus" else operand
        if node.name == "modulus":
            return format_call("host.modulus", *map(self.translate, node.arguments))
        if node.name not in ARITHMETIC:
            return None
        a, b = node.arguments
        left, right = self.translate(a), self.translate(b)
        operator, precedence = ARITHMETIC[node.name]
        if node.name == "multiply" and a.type.rank and b.type.rank:
            if node.type.rank > max(a.type.rank, b.type.rank):
                return format_call("np.outer", left, right)
            product = format_call("host.multiply", left, right)
            return product if node.type.rank else format_call(get_dtype(node.type), product)
        if a.type.rank and b.type.rank:
            return format_call(f"host.{node.name}", left, right)
        if operator == "/" and node.type.kind == "int":
            return format_call("host.divide_ints", left, right)
        if operator == "/" and not node.type.rank and not _is_nonzero_literal(b):
            return format_call("host.divide", left, right)
        return format_infix(left, operator, right, precedence)


def _is_nonzero_literal(node: tree.Expression) -> bool:
    if isinstance(node, tree.Promotion):
        return _is_nonzero_literal(node.operand)
    return isinstance(node, tree.Literal) and bool(node.value)
