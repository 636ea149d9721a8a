"""Translation of built-in calls, to `runtime.host` if it implements them, else to the library."""

from stanopencl.frontend import signatures, tree
from stanopencl.frontend.higher_order import get_forwarded_indices
from stanopencl.frontend.types import REAL, Type
from stanopencl.host import builtin_table
from stanopencl.host.array_functions import is_vectorizable
from stanopencl.host.expressions import ExpressionTranslator
from stanopencl.host.module import CallSite, Module
from stanopencl.host.syntax import (
    Code,
    format_call,
    format_conversion,
    format_literal,
    format_tuple,
    get_dtype,
)
from stanopencl.library.catalogue import find_library_function
from stanopencl.library.primitive import Primitive
from stanopencl.library.resolve import Resolution, resolve_library_call, resolve_solver_types

_NUMPY_REDUCTIONS = {"sum": "sum", "product": "prod"}


def _convert_to_python_scalar(code: Code, type: Type) -> Code:
    """Convert `code` from a NumPy scalar to a Python number if `type` is a scalar."""
    return code if type.rank or type.members else format_call(get_dtype(type), code)


def _reshape_to_matrix(code: Code, type: Type) -> Code:
    """Reshape a vector to a one-column matrix, and a row vector to a one-row matrix."""
    if type.rank - type.dims != 1:
        return code
    key = "..., None, :" if type.kind.endswith("row_vector") else "..., None"
    return Code(f"{code.parenthesize()}[{key}]")


class CallTranslator(ExpressionTranslator):
    def __init__(
        self,
        module: Module,
        call_site: CallSite | None = None,
        containers: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(module, call_site)
        self.containers = containers

    def translate_builtin(self, node: tree.Call) -> Code:
        return (
            self._translate_intrinsic(node)
            or self._translate_size_query(node)
            or self._translate_special_case(node)
            or self._translate_solver_call(node)
            or self._translate_runtime_call(node)
            or self._translate_library_call(node)
            or self.record_unsupported(node.name, node)
        )

    def _translate_intrinsic(self, node: tree.Call) -> Code | None:
        match node.name, node.arguments:
            case "raw_uniform", _:
                return format_call("host.draw_uniform")
            case "keep", _:
                return format_literal(1)
            case "has_derivative", _:
                return format_literal(0)
            case "get_parameters", _:
                return format_call("np.empty", 0)
            case "without_derivative", (argument,):
                return self.translate(argument)
            case "evaluate_callback" | "differentiate_callback" | "require_finite_arguments", _:
                codes = map(self.translate, node.arguments)
                return format_call(f"host.callbacks.{node.name}", *codes)
            case "is_container", (argument,):
                is_container = (
                    isinstance(argument, tree.Variable) and argument.name in self.containers
                )
                return format_literal(int(is_container))
        return None

    def _translate_size_query(self, node: tree.Call) -> Code | None:
        if node.name not in ("size", "num_elements", "rows", "cols", "dims"):
            return None
        type, code = node.arguments[0].type, self.translate(node.arguments[0])
        if node.name == "size" and type.dims:
            return format_call("host.get_length" if type.members else "len", code)
        if type.members:
            return self.record_unsupported(node.name, node)
        if node.name == "dims":
            return format_call("host.shapes.dims", _reshape_to_matrix(code, type), type.dims)
        if node.name in ("size", "num_elements"):
            return (
                Code(f"{code.parenthesize()}.size") if type.rank else format_call("np.size", code)
            )
        return Code(
            f"{_reshape_to_matrix(code, type).parenthesize()}.shape[{int(node.name == 'cols')}]"
        )

    def _translate_special_case(self, node: tree.Call) -> Code | None:
        name, arguments = node.name, node.arguments
        prefix = next((s for s in builtin_table.FILL_PREFIXES if name.startswith(f"{s}_")), None)
        if prefix and name.endswith(("array", "vector")):
            values = map(self.translate, arguments)
            return format_call(f"host.shapes.{prefix}", repr(name), get_dtype(node.type), *values)
        if name in builtin_table.COMPLEX_ELEMENTWISE and any(a.type.is_complex for a in arguments):
            function = builtin_table.COMPLEX_ELEMENTWISE[name]
            return _convert_to_python_scalar(
                format_call(
                    "host.apply_elementwise", repr(name), function, *map(self.translate, arguments)
                ),
                node.type,
            )
        match name, arguments:
            case (("min" | "max"), (a, b)) if node.type.kind == "int":
                return format_call(name, self.translate(a), self.translate(b))
            case "transpose", (a,):
                return Code(f"{self.translate(a).parenthesize()}.T")
            case "to_matrix", (a,) if a.type.dims and a.type.kind in ("vector", "complex_vector"):
                return Code(f"{self.translate(a).parenthesize()}.T")
            case "to_array_1d", (a,):
                order = "C" if a.type.dims else "F"
                return Code(f"{self.translate(a).parenthesize()}.ravel({order!r})")
            case "rep_matrix", (a, n):
                counts = (1, self.translate(n))[:: -1 if a.type.kind.endswith("row_vector") else 1]
                return format_call(
                    "host.shapes.rep_matrix", _reshape_to_matrix(self.translate(a), a.type), *counts
                )
            case (
                ("reduce_sum" | "reduce_sum_static" | "map_rect"),
                (tree.FunctionReference(), *_),
            ):
                return self._translate_higher_order(node)
        return None

    def _translate_higher_order(self, node: tree.Call) -> Code:
        reference, *arguments = node.arguments
        assert isinstance(reference, tree.FunctionReference)
        types = [a.type for a in self.module.program.functions[reference.definition].arguments]
        if node.name == "map_rect":
            values = map(self.translate, arguments, (REAL, REAL, REAL, types[3]))
            return format_call("host.map_rect", self.translate(reference), *values)
        # The call has one grain size where the callback has two slice bounds.
        values = map(self.translate, arguments, types[:1] + types[2:])
        return format_call("host.reduce_sum", self.translate(reference), *values)

    def _translate_solver_call(self, node: tree.Call) -> Code | None:
        types = None if self.call_site else resolve_solver_types(node)
        function = types and find_library_function(node.name, types)
        if not function:
            return None
        reference, *arguments = node.arguments
        assert isinstance(reference, tree.FunctionReference)
        forwarded = get_forwarded_indices(node.name, len(arguments))
        parameters = self.module.program.functions[reference.definition].arguments
        bound = [
            self.translate(arguments[i], parameters[i - forwarded.stop].type) for i in forwarded
        ]
        others = [a for i, a in enumerate(arguments) if i not in forwarded]
        return format_call(
            "host.call_function",
            repr(node.name),
            self.module.request_function(function, "library", (node.name, node.position)),
            format_call("host.callbacks.Closure", self.translate(reference), format_tuple(bound)),
            *map(self.translate, others, (p.type for p in function.arguments[1:])),
        )

    def _translate_runtime_call(self, node: tree.Call) -> Code | None:
        name, types = node.name, tuple(argument.type for argument in node.arguments)
        if name in builtin_table.HELPERS:
            return format_call(
                builtin_table.HELPERS[name], repr(name), self.translate(node.arguments[-1])
            )
        function = builtin_table.BUILTINS.get(name)
        if function is None or any(t.members for t in types):
            return None
        if function.startswith("host.reductions.") and _is_elementwise(name, types):
            return None
        if name in ("softmax", "log_softmax") and types[0].dims:
            return None
        if name in builtin_table.REAL_ONLY and types[0].is_complex:
            return None
        if self.call_site and signatures.get_result_type(name, types) is None:
            return None
        codes = list(map(self.translate, node.arguments))
        if name in builtin_table.NEEDS_ORIENTATION:
            codes = [
                c if t.dims else _reshape_to_matrix(c, t) for c, t in zip(codes, types, strict=True)
            ]
        code = format_call(function, *codes)
        if name in builtin_table.NEEDS_ORIENTATION and node.type.rank == 1:
            return Code(f"{code}.ravel()")
        return _convert_to_python_scalar(code, node.type)

    def _translate_library_call(self, node: tree.Call) -> Code | None:
        resolution = resolve_library_call(
            node.name, tuple(argument.type for argument in node.arguments)
        )
        if resolution is None:
            return None
        if resolution.function:
            code = self._translate_definition_call(node, resolution, resolution.function)
        else:
            assert resolution.primitive
            code = self._translate_primitive_call(node, resolution, resolution.primitive)
        if any(resolution.mapped_axes) and resolution.reduction in _NUMPY_REDUCTIONS:
            return format_call("float", f"{code}.{_NUMPY_REDUCTIONS[resolution.reduction]}()")
        return code

    def _translate_primitive_call(
        self, node: tree.Call, resolution: Resolution, primitive: Primitive
    ) -> Code:
        target_type = None if node.type.kind == "int" else REAL
        codes = [self.translate(argument, target_type) for argument in node.arguments]
        if sum(map(bool, resolution.mapped_axes)) > 1:
            function = self.module.request_primitive_wrapper(primitive)
            code = format_call("host.apply_elementwise", repr(node.name), function, *codes)
        else:
            code = self.module.format_primitive_call(primitive, codes)
        if any(resolution.mapped_axes):
            return format_call("np.asarray", code, get_dtype(node.type))
        return _convert_to_python_scalar(code, node.type)

    def _translate_definition_call(
        self, node: tree.Call, resolution: Resolution, function: tree.Function
    ) -> Code:
        call_site = self.call_site or (node.name, node.position)
        parameters = function.arguments
        codes = [self.translate(a, p.type) for a, p in zip(node.arguments, parameters, strict=True)]
        containers = frozenset(
            p.name for p, n in zip(parameters, resolution.mapped_axes, strict=True) if n
        )
        name = self.module.request_function(function, "library", call_site, containers)
        if not containers:
            code = (
                format_call(name, *codes)
                if self.call_site
                else format_call("host.call_function", repr(node.name), name, *codes)
            )
            return format_conversion(code, function.result, node.type)
        options = [f"rank={function.result.rank}"] * bool(function.result.rank)
        if is_vectorizable(function):
            vectorized = self.module.request_function(function, "array", call_site, containers)
            options.append(f"vectorized={vectorized}")
        arguments = (
            repr(node.name),
            name,
            format_tuple(codes),
            format_tuple(resolution.mapped_axes),
            get_dtype(node.type),
        )
        return format_call("host.map_function", *arguments, *options)


def _is_elementwise(name: str, types: tuple[Type, ...]) -> bool:
    """Return whether the call is to the binary scalar overload of the reduction `name`."""
    return not any(t.rank for t in types) or (name == "log_sum_exp" and len(types) == 2)
