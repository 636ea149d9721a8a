"""Generation of `prepare`, which reads and validates the data and runs transformed data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stanopencl.frontend import tree
from stanopencl.frontend.hoisted import HoistedExpression
from stanopencl.frontend.source import Position
from stanopencl.frontend.types import Type
from stanopencl.host.array_functions import vectorize_function
from stanopencl.host.calls import CallTranslator
from stanopencl.host.module import Module
from stanopencl.host.statements import StatementTranslator, translate_function
from stanopencl.host.syntax import (
    Code,
    draws_random_numbers,
    format_call,
    format_tuple,
    get_dtype,
    get_referenced_names,
    indent_lines,
    mangle_name,
    walk_trees,
)
from stanopencl.library.resolve import resolve_library_call

_KINDS = {"int": "int", "float": "real", "complex": "complex"}
_VALIDATORS = {
    "column_stochastic_matrix": "stochastic_column",
    "row_stochastic_matrix": "stochastic_row",
    "sum_to_zero_matrix": "sum_to_zero",
    "sum_to_zero_vector": "sum_to_zero",
}


@dataclass(frozen=True)
class HostCode:
    imports: tuple[str, ...]
    text: str


def generate_host_code(
    program: tree.Program, hoisted: Sequence[HoistedExpression] = (), quantities: bool = False
) -> HostCode:
    """Return code that defines `prepare(data, seed)` for `program`.

    `prepare` returns the data, the transformed data and the `hoisted` values, as a map from names
    to Python scalars or arrays. A tuple `x` is stored as its leaves "x.1" and "x.2". A hoisted
    expression that throws maps to its `Rejection` or `FatalError`.

    With `quantities`, the code also defines `generate(known, seed)`, which takes that map with the
    parameters added, and returns a map of the generated quantities, with any error under "".
    """
    module = Module(program)
    main = _format_entry_point("prepare(data, seed)", _emit_prepare_body(module, hoisted))
    if quantities:
        main += "\n\n\n" + _format_entry_point("generate(known, seed)", _emit_generate_body(module))
    text = _assemble_module(module, main)
    if module.unsupported_calls:
        name, position = module.unsupported_calls[0]
        raise ValueError(f"{position}: {name} is not implemented for the host back end")
    imports = ["import numpy as np", *["from scipy import special"] * module.uses_scipy]
    return HostCode((*imports, "from stanopencl.runtime import host"), text)


def find_unsupported_calls(
    program: tree.Program, node: tree.Expression | tree.Statement
) -> list[tuple[str, Position]]:
    """Return the calls reachable from `node`, including in callees, that cannot run on the host."""
    module = Module(program)
    translator = CallTranslator(module)
    for descendant in walk_trees(node):
        # The terms that an unnormalized density drops depend on its caller, which is unknown here.
        if isinstance(descendant, tree.Call | tree.FunctionReference) and descendant.unnormalized:
            translator.record_unsupported(descendant.name.replace("_lp", "_lup"), descendant)
    if isinstance(node, tree.Expression):
        lines = [str(translator.translate(node))]
    else:
        lines = StatementTranslator(translator, [node]).translate_suite([node])
    text = _assemble_module(module, "\n".join(["def prepare():", *indent_lines(lines)]))
    if not _is_within_nesting_limits(text):
        translator.record_unsupported("deeply nested code", node)
    return list(dict.fromkeys(module.unsupported_calls))


def _format_entry_point(signature: str, body: Iterator[str]) -> str:
    return "\n".join(["@host.wrap_entry_point", f"def {signature}:", *indent_lines(body)])


def _is_within_nesting_limits(text: str) -> bool:
    """Return whether `text` is within Python's limits of 20 loops, 100 blocks and 200 brackets."""
    try:
        compile(text, "<host>", "exec")
    except (RecursionError, MemoryError):
        return False
    except SyntaxError as error:
        return "too many" not in error.msg
    return True


def _assemble_module(module: Module, main: str) -> str:
    """Translate the pending functions of `module`, and return their source followed by `main`."""
    while module.pending:
        specialization, name, call_site = module.pending.popleft()
        translate = vectorize_function if specialization.kind == "array" else translate_function
        module.definitions.append(translate(module, specialization, name, call_site))
    return "\n\n\n".join([*reversed(module.definitions), main]) + "\n"


def _emit_prepare_body(module: Module, hoisted: Sequence[HoistedExpression]) -> Iterator[str]:
    program, translator = module.program, CallTranslator(module)
    block = program.transformed_data
    statements = StatementTranslator(translator, ())
    yield "values = {}"
    for node in program.data:
        yield from statements.emit_location(node)
        read = _format_read(translator, node.name, node.declared, node.type, [], ())
        yield f"{mangle_name(node.name)} = {read}"
        yield from _emit_validation_and_export(translator, node)
    yield from _emit_block(translator, block)
    for hoisted_value in hoisted:
        key, expression = hoisted_value.key, hoisted_value.value
        guard = _format_guard(translator, hoisted_value)
        if isinstance(expression, tree.Table):
            names = ", ".join(map(mangle_name, expression.variables))
            bound_pairs = zip(expression.lowers, expression.uppers, strict=True)
            bounds = (format_tuple(map(translator.translate, pair)) for pair in bound_pairs)
            function = f"lambda {names}: {guard}{translator.translate(expression.value)}"
            export = format_call("host.build_table", "values", repr(key), function, *bounds)
            key += "_error"
        else:
            export = format_call(
                "host.export_value",
                "values",
                repr(key),
                f"{guard}{translator.translate(expression)}",
            )
        yield f"with host.defer_errors(values, {key!r}):"
        yield from indent_lines([*statements.emit_location(expression), str(export)])
    yield "return values"


def _format_guard(translator: CallTranslator, hoisted_value: HoistedExpression) -> str:
    """Return a code prefix that skips evaluating `hoisted_value` unless one of its guards holds."""
    if not all(hoisted_value.guards):
        return ""
    conjunctions = (
        " and ".join(f"({translator.translate(x)})" for x in conditions)
        for conditions in hoisted_value.guards
    )
    guards = (f"lambda: {conjunction}" for conjunction in dict.fromkeys(conjunctions))
    return f"{format_call('host.require_reachable', *guards)} or "


def _emit_block(translator: CallTranslator, block: Sequence[tree.Statement]) -> Iterator[str]:
    """Yield the code that runs `block`, then validates and exports its variables."""
    results = [node for node in block if isinstance(node, tree.Declaration)]
    statements = StatementTranslator(
        translator, block, exported=frozenset(node.name for node in results)
    )
    if draws_random_numbers(block):
        yield "host.seed_rng(seed)"
    yield from statements.translate_suite(block)
    for node in results:
        yield from statements.emit_location(node)
        yield from _emit_validation_and_export(translator, node)


def _emit_generate_body(module: Module) -> Iterator[str]:
    program, block = module.program, module.program.generated_quantities
    earlier = (*program.transformed_data, *program.parameters, *program.transformed_parameters)
    used = get_referenced_names(*block)
    for node in (*program.data, *earlier):
        if isinstance(node, tree.Declaration) and node.name in used:
            yield f"{mangle_name(node.name)} = host.restore_value(known, {node.name!r})"
    yield "values = {}"
    yield "with host.defer_errors(values, ''):"
    yield from indent_lines(list(_emit_block(CallTranslator(module), block)))
    yield "return values"


def _format_read(
    translator: CallTranslator,
    name: str,
    declared: tree.SizedType,
    type: Type,
    outer_sizes: list[Code],
    depths: tuple[int, ...],
) -> Code:
    sizes = outer_sizes + translator.translate_shape(declared, type)
    if type.members:
        members = enumerate(zip(declared.members, type.members, strict=True), 1)
        return format_tuple(
            _format_read(translator, f"{name}.{k}", *m, sizes, (*depths, type.dims))
            for k, m in members
        )
    checked_sizes = format_call("host.check_sizes", repr(name), *sizes) if sizes else "()"
    options = [f"depths={depths}"] * bool(depths)
    return format_call(
        "data.read", repr(name), repr(_KINDS[get_dtype(type)]), checked_sizes, *options
    )


def _emit_validation_and_export(
    translator: CallTranslator, node: tree.Declaration
) -> Iterator[str]:
    yield from _emit_validation(
        translator, node.name, mangle_name(node.name), node.declared, node.type
    )
    yield f"host.export_value(values, {node.name!r}, {mangle_name(node.name)})"


def _emit_validation(
    translator: CallTranslator, name: str, value: str, declared: tree.SizedType, type: Type
) -> Iterator[str]:
    for k, member in enumerate(zip(declared.members, type.members, strict=True)):
        yield from _emit_validation(translator, f"{name}.{k + 1}", f"{value}[{k}]", *member)
    bounds = {"lower": declared.lower, "upper": declared.upper}
    if bound_arguments := [
        f"{side}={translator.translate(bound)}" for side, bound in bounds.items() if bound
    ]:
        yield str(format_call("host.check_bounds", repr(name), value, *bound_arguments))
    if declared.name != type.kind:
        element = type.with_dims(0)
        resolution = resolve_library_call(
            f"validate_{_VALIDATORS.get(declared.name, declared.name)}", (element,)
        )
        assert resolution and resolution.function, declared.name
        validator = translator.module.request_function(
            resolution.function, "library", (name, declared.position)
        )
        yield str(format_call("host.validate_elements", repr(name), validator, value, element.rank))
