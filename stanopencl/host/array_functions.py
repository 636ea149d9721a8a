"""Vectorization of loop-free scalar library functions by if-conversion.

Both sides of a branch are evaluated, which is safe because primitives are total, and masks select
the results. A failed check carries no message: `runtime.host.map_function` then reruns the scalar
implementation to report it.
"""

from collections.abc import Sequence
from functools import cache

from stanopencl.frontend import tree
from stanopencl.frontend.types import REAL, Type
from stanopencl.host.expressions import ARITHMETIC, COMPARISONS
from stanopencl.host.module import CallSite, Module, Specialization
from stanopencl.host.syntax import (
    UNINITIALIZED,
    Code,
    Precedence,
    format_call,
    format_infix,
    format_literal,
    get_check_predicate,
    get_dtype,
    indent_lines,
    mangle_name,
    walk_trees,
)
from stanopencl.library.resolve import resolve_library_call

_NUMPY_FUNCTIONS = {
    "logical_and": "np.logical_and",
    "logical_negation": "np.logical_not",
    "logical_or": "np.logical_or",
    "max": "np.maximum",
    "min": "np.minimum",
}
_INTRINSICS = {
    *ARITHMETIC,
    *COMPARISONS,
    *_NUMPY_FUNCTIONS,
    "is_container",
    "keep",
    "minus",
    "modulus",
    "plus",
    "require",
}
_LOOPS = (tree.For, tree.ForEach, tree.While)


@cache
def is_vectorizable(function: tree.Function, callers: tuple[tree.Function, ...] = ()) -> bool:
    """Return whether `function` and its callees are scalar, with no loop, recursion or print."""
    if function in callers:
        return False
    for node in walk_trees(function):
        type = getattr(node, "type", REAL)
        if isinstance(node, _LOOPS) or type.rank or type.members or type.is_complex:
            return False
        if isinstance(node, tree.Message) and node.kind == "print":
            return False
        if isinstance(node, tree.Call) and node.name not in _INTRINSICS:
            node = get_check_predicate(node) or node
            resolution = resolve_library_call(
                node.name, tuple(argument.type for argument in node.arguments)
            )
            if not resolution or (
                resolution.function
                and not is_vectorizable(resolution.function, (*callers, function))
            ):
                return False
    return True


def vectorize_function(
    module: Module, specialization: Specialization, name: str, call_site: CallSite | None
) -> str:
    """Return the source of the vectorized Python function `name` for `specialization`."""
    vectorizer = _Vectorizer(module, specialization, call_site)
    assert specialization.function.body
    vectorizer.translate_statements([specialization.function.body], "active", is_unconditional=True)
    if vectorizer.has_result:
        vectorizer.lines.append("return result")
    header = format_call(
        name, "active", *(mangle_name(a.name) for a in specialization.function.arguments)
    )
    return "\n".join([f"def {header}:", *indent_lines(vectorizer.lines)])


class _Vectorizer:
    """Translates a function body. A mask names the boolean array of the active elements."""

    def __init__(
        self, module: Module, specialization: Specialization, call_site: CallSite | None
    ) -> None:
        self.module = module
        self.specialization = specialization
        self.call_site = call_site
        self.lines: list[str] = []
        self.has_result = False

    def _bind_temporary(self, prefix: str, code: Code) -> str:
        name = f"{prefix}{len(self.lines)}"
        self.lines.append(f"{name} = {code}")
        return name

    def _split_mask(self, condition: tree.Expression, mask: str) -> tuple[str, Code, Code]:
        """Return the name of the evaluated `condition`, and the masks of its two branches."""
        test = self._bind_temporary("test", self.translate(condition, mask))
        otherwise = format_call("np.logical_and", mask, format_call("np.logical_not", test))
        return test, format_call("np.logical_and", mask, test), otherwise

    def translate_statements(
        self, body: Sequence[tree.Statement], mask: str, is_unconditional: bool
    ) -> str | None:
        """Translate `body` and return the mask after it, or None if no element remains active.

        `is_unconditional` says that `body` is outside any branch.
        """
        for statement in body:
            next_mask = self._translate_statement(statement, mask, is_unconditional)
            if next_mask is None:
                return None
            mask = next_mask
        return mask

    def _translate_statement(
        self, node: tree.Statement, mask: str, is_unconditional: bool
    ) -> str | None:
        match node:
            case tree.Block(statements):
                return self.translate_statements(statements, mask, is_unconditional)
            case tree.Declaration(name, _, value, type):
                initial = (
                    self.translate(value, mask, type) if value else UNINITIALIZED[get_dtype(type)]
                )
                self.lines.append(f"{mangle_name(name)} = {initial}")
            case tree.Assignment(tree.Variable(name) as target, value):
                code = self.translate(value, mask, target.type)
                merged = (
                    code
                    if is_unconditional
                    else format_call("np.where", mask, code, mangle_name(name))
                )
                self.lines.append(f"{mangle_name(name)} = {merged}")
            case tree.CallStatement(callee):
                self._translate_call_statement(callee, mask)
            case tree.Message():
                self.lines.append(f"host.check_masked({mask}, False)")
                return None
            case tree.Return(value):
                if value:
                    self._translate_return(
                        self.translate(value, mask, self.specialization.function.result), mask
                    )
                return None
            case tree.If():
                return self._translate_if(node, mask)
        return mask

    def _translate_call_statement(self, node: tree.Call, mask: str) -> None:
        test = node.arguments[0] if node.name == "require" else get_check_predicate(node)
        code = self.translate(test or node, mask)
        self.lines.append(str(format_call("host.check_masked", mask, code) if test else code))

    def _translate_return(self, code: Code, mask: str) -> None:
        merged = format_call("np.where", mask, code, "result") if self.has_result else code
        self.lines.append(f"result = {merged}")
        self.has_result = True

    def _translate_if(self, node: tree.If, mask: str) -> str | None:
        _, then_mask, else_mask = self._split_mask(node.condition, mask)
        entry_masks = [
            self._bind_temporary("mask", then_mask),
            self._bind_temporary("mask", else_mask),
        ]
        bodies = [[node.then], [node.otherwise] if node.otherwise else []]
        exit_masks = [
            self.translate_statements(b, m, is_unconditional=False)
            for b, m in zip(bodies, entry_masks, strict=True)
        ]
        if exit_masks == entry_masks:
            return mask
        if None in exit_masks:
            return exit_masks[0] or exit_masks[1]
        return self._bind_temporary("mask", format_call("np.logical_or", *exit_masks))

    def translate(self, node: tree.Expression, mask: str, target_type: Type | None = None) -> Code:
        code = self._translate_node(node, mask)
        if target_type and node.type.kind == "int" and get_dtype(target_type) == "float":
            if code.text.isdigit():
                return format_literal(float(code.text))
            return format_infix(format_literal(1.0), "*", code, Precedence.PRODUCT)
        return code

    def _translate_node(self, node: tree.Expression, mask: str) -> Code:
        match node:
            case tree.Literal(value):
                return format_literal(value)
            case tree.Variable(name):
                return Code(mangle_name(name))
            case tree.Promotion(operand):
                return self.translate(operand, mask, node.type)
            case tree.Conditional(tree.Call("keep"), then, _):
                return self.translate(then, mask, node.type)
            case tree.Conditional(condition, then, otherwise):
                test, then_mask, else_mask = self._split_mask(condition, mask)
                branches = (
                    self.translate(then, str(then_mask), node.type),
                    self.translate(otherwise, str(else_mask), node.type),
                )
                return format_call("np.where", test, *branches)
            case tree.ShortCircuit(operator, left, right):
                test, then_mask, else_mask = self._split_mask(left, mask)
                function, right_mask = ("and", then_mask) if operator == "&&" else ("or", else_mask)
                return _convert_to_int(
                    format_call(
                        f"np.logical_{function}", test, self.translate(right, str(right_mask))
                    )
                )
        assert isinstance(node, tree.Call)
        return (
            self._translate_intrinsic(node, mask)
            if node.name in _INTRINSICS
            else self._translate_library_call(node, mask)
        )

    def _translate_intrinsic(self, node: tree.Call, mask: str) -> Code:
        name, arguments = node.name, node.arguments
        if name == "keep":
            return format_literal(1)
        if name == "is_container":
            return format_literal(
                int(getattr(arguments[0], "name", "") in self.specialization.containers)
            )
        codes = [self.translate(argument, mask) for argument in arguments]
        if name in _NUMPY_FUNCTIONS:
            return _convert_to_int(format_call(_NUMPY_FUNCTIONS[name], *codes))
        if name in COMPARISONS:
            return _convert_to_int(
                format_infix(codes[0], COMPARISONS[name], codes[1], Precedence.COMPARISON)
            )
        if name in ("plus", "minus"):
            return (
                codes[0]
                if name == "plus"
                else Code(f"-{codes[0].parenthesize(Precedence.SIGN)}", Precedence.SIGN)
            )
        if name == "modulus" or (name.endswith("divide") and node.type.kind == "int"):
            divisor = self._bind_temporary("divisor", codes[1])
            self.lines.append(f"host.check_masked({mask}, {divisor})")
            return format_call(
                "host.remainder" if name == "modulus" else "host.quotient", codes[0], divisor
            )
        if name.endswith("divide"):
            return format_call("np.divide", *codes)
        operator, precedence = ARITHMETIC[name]
        return format_infix(codes[0], operator, codes[1], precedence)

    def _translate_library_call(self, node: tree.Call, mask: str) -> Code:
        resolution = resolve_library_call(
            node.name, tuple(argument.type for argument in node.arguments)
        )
        assert resolution
        if resolution.primitive:
            target_type = None if node.type.kind == "int" else REAL
            codes = [self.translate(argument, mask, target_type) for argument in node.arguments]
            return self.module.format_primitive_call(resolution.primitive, codes)
        assert resolution.function
        pairs = zip(node.arguments, resolution.function.arguments, strict=True)
        codes = [self.translate(argument, mask, parameter.type) for argument, parameter in pairs]
        return format_call(
            self.module.request_function(resolution.function, "array", self.call_site), mask, *codes
        )


def _convert_to_int(boolean: Code) -> Code:
    """Convert `boolean` to an integer, because NumPy adds booleans as a logical or."""
    return format_infix(format_literal(1), "*", boolean, Precedence.PRODUCT)
