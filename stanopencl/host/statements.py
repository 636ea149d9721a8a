"""Translation of statements to Python, preserving Stan's value semantics.

A variable that is updated in place owns its array. Any other variable may alias an array, unless
that array has an owner. Copies are made only to maintain these two invariants.
"""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from stanopencl.frontend import tree
from stanopencl.frontend.type_rules import is_single_index
from stanopencl.frontend.types import VOID, Type
from stanopencl.frontend.walk import get_access_path
from stanopencl.host.calls import CallTranslator
from stanopencl.host.expressions import ARITHMETIC, COMPARISONS, Index, is_operator
from stanopencl.host.module import CallSite, Module, Specialization
from stanopencl.host.syntax import (
    UNINITIALIZED,
    Code,
    Precedence,
    format_call,
    format_conversion,
    format_infix,
    format_literal,
    format_tuple,
    get_assigned_names,
    get_check_predicate,
    get_dtype,
    get_member_type,
    get_referenced_names,
    get_root_name,
    get_tuple_layout,
    indent_lines,
    mangle_name,
    walk_trees,
)

_NONTHROWING_OPERATORS = ("add", "subtract", "multiply", "minus", "logical_negation", *COMPARISONS)


def translate_function(
    module: Module, specialization: Specialization, name: str, call_site: CallSite | None
) -> str:
    """Return the source of the scalar Python function `name` for `specialization`."""
    function = specialization.function
    assert function.body
    body = StatementTranslator(
        CallTranslator(module, call_site, specialization.containers),
        [function.body],
        function.result,
    )
    header = format_call(name, *(mangle_name(a.name) for a in function.arguments))
    return "\n".join([f"def {header}:", *indent_lines(body.translate_suite([function.body]))])


def _format_location(node: tree.Node) -> str:
    return repr(f"{PurePath(node.position.file).name}:{node.position.line}")


def _may_throw(*expressions: tree.Node | None) -> bool:
    return any(
        isinstance(node, tree.Indexed | tree.ArrayLiteral | tree.RowLiteral)
        or (isinstance(node, tree.Call) and not _is_nonthrowing(node))
        for node in walk_trees(*expressions)
    )


def _is_nonthrowing(node: tree.Call) -> bool:
    return is_operator(node, *_NONTHROWING_OPERATORS) and not any(
        a.type.rank for a in node.arguments
    )


def _has_side_effects(node: tree.Expression) -> bool:
    """Return whether `node` draws random numbers or calls a user function, which may print."""
    return any(
        isinstance(descendant, tree.FunctionReference)
        or (
            isinstance(descendant, tree.Call)
            and (descendant.definition is not None or descendant.name.endswith("_rng"))
        )
        for descendant in walk_trees(node)
    )


class StatementTranslator:
    def __init__(
        self,
        expressions: CallTranslator,
        body: Sequence[tree.Statement],
        result: Type = VOID,
        exported: frozenset[str] = frozenset(),
    ) -> None:
        self.expressions = expressions
        self.result = result
        self.exported = exported  # variables that keep their declared size even if it is 0
        self.owners = get_assigned_names(*body, in_place=True)
        self._temporary_count = 0

    def translate_suite(self, statements: Sequence[tree.Statement]) -> list[str]:
        """Translate `statements`, omitting redundant assignments to `location`."""
        lines: list[str] = []
        location = None
        for statement in statements:
            for line in self._translate_statement(statement):
                if line.startswith("location = ") and line == location:
                    continue
                if "location" in line:
                    location = line if line.startswith("location = ") else None
                lines.append(line)
        return lines

    def _create_temporary(self, prefix: str) -> str:
        self._temporary_count += 1
        return f"{prefix}{self._temporary_count}"

    def emit_location(self, node: tree.Node, needed: bool = True) -> list[str]:
        """Return the assignment to `location`. Library code has none: it reports the call site."""
        return [f"location = {_format_location(node)}"] * (
            needed and not self.expressions.call_site
        )

    def _translate_located_condition(
        self, condition: tree.Expression, code: Code | None = None
    ) -> Code:
        """Translate `condition` with an inline update of `location`, where no statement fits."""
        code = code or self.expressions.translate_condition(condition)
        if not self.emit_location(condition, _may_throw(condition)):
            return code
        return format_infix(
            Code(f"(location := {_format_location(condition)})"), "and", code, Precedence.AND
        )

    def _translate_statement(self, node: tree.Statement) -> Iterator[str]:
        match node:
            case tree.Block(statements):
                for statement in statements:
                    yield from self._translate_statement(statement)
            case tree.Declaration():
                yield from self.emit_location(
                    node, bool(node.type.rank or node.type.members) or _may_throw(node.value)
                )
                yield from self._translate_declaration(node)
            case tree.Assignment(target, value):
                is_scalar = not (target.type.rank or target.type.members)
                yield from self.emit_location(node, not is_scalar or _may_throw(target, value))
                yield from self._translate_assignment(target, value)
            case tree.CallStatement(callee):
                yield from self.emit_location(node)
                yield from self._translate_call_statement(callee)
            case tree.Message(kind, arguments):
                yield from self.emit_location(node)
                yield str(
                    format_call(
                        f"host.{'print_values' if kind == 'print' else kind}",
                        *map(self._translate_printable, arguments),
                    )
                )
            case tree.Return(value):
                yield from self.emit_location(node, _may_throw(value))
                yield (
                    f"return {self.expressions.translate(value, self.result)}"
                    if value
                    else "return"
                )
            case tree.Jump(kind):
                yield kind
            case tree.If():
                yield from self._translate_if(node)
            case tree.While(condition, body):
                yield f"while {self._translate_located_condition(condition)}:"
                yield from indent_lines(self.translate_suite([body]))
            case tree.For():
                yield from self._translate_for(node)
            case tree.ForEach():
                yield from self._translate_foreach(node)
            case tree.Increment("jacobian", _) if self.expressions.call_site:
                pass
            case _:
                self.expressions.record_unsupported(getattr(node, "accumulator", "target"), node)

    def _translate_printable(self, argument: tree.Expression) -> Code:
        code = self.expressions.translate(argument)
        return (
            format_call("host.convert_to_records", code, get_tuple_layout(argument.type))
            if argument.type.members
            else code
        )

    def _translate_call_statement(self, node: tree.Call) -> Iterator[str]:
        if predicate := get_check_predicate(node):
            label, value = map(self.expressions.translate, node.arguments)
            if not isinstance(node.arguments[1], tree.Variable | tree.Literal):
                # No Stan name starts with an underscore.
                temporary = tree.Variable(
                    "_checked", position=node.position, type=node.arguments[1].type
                )
                yield f"{mangle_name(temporary.name)} = {value}"
                value = self.expressions.translate(temporary)
                predicate = tree.Call(
                    predicate.name, (temporary,), position=predicate.position, type=predicate.type
                )
            requirement = repr(node.name.removeprefix("check_").replace("_", " "))
            if predicate.type.rank:
                yield str(
                    format_call(
                        "host.check_argument",
                        label,
                        value,
                        self.expressions.translate(predicate),
                        requirement,
                    )
                )
            else:
                code = self.expressions.translate(predicate)
                yield f"if not {code.parenthesize(Precedence.NOT)}:"
                yield f"    {format_call('host.check_argument', label, value, False, requirement)}"
        elif is_operator(node, "require"):
            condition, *message_arguments = node.arguments
            function = (
                "host.raise_violation"
                if _starts_with_label_and_value(message_arguments)
                else "host.reject"
            )
            code = self.expressions.translate_condition(condition)
            yield f"if not {code.parenthesize(Precedence.NOT)}:"
            message = map(self.expressions.translate, message_arguments)
            yield f"    {format_call(function, *message)}"
        else:
            yield str(self.expressions.translate(node))

    def _translate_if(self, node: tree.If) -> Iterator[str]:
        yield from self.emit_location(node, _may_throw(node.condition))
        yield f"if {self.expressions.translate_condition(node.condition)}:"
        yield from indent_lines(self.translate_suite([node.then]))
        else_branch = node.otherwise
        while isinstance(else_branch, tree.If):
            yield f"elif {self._translate_located_condition(else_branch.condition)}:"
            yield from indent_lines(self.translate_suite([else_branch.then]))
            else_branch = else_branch.otherwise
        if else_branch:
            yield "else:"
            yield from indent_lines(self.translate_suite([else_branch]))

    def _emit_loop_header(
        self, counter: str, lower: Code, upper: Code, source: tree.Expression, body: tree.Statement
    ) -> list[str]:
        """Return a loop header. Stan reevaluates `upper` (the code for `source`) per iteration."""
        if not (
            get_referenced_names(source) & get_assigned_names(body) or _has_side_effects(source)
        ):
            end = format_infix(upper, "+", format_literal(1), Precedence.SUM)
            return [f"for {counter} in range({lower}, {end}):"]
        exit_condition = self._translate_located_condition(
            source, format_infix(Code(counter), ">", upper, Precedence.COMPARISON)
        )
        return [
            f"for {counter} in host.count({lower}):",
            f"    if {exit_condition}:",
            "        break",
        ]

    def _translate_for(self, node: tree.For) -> Iterator[str]:
        yield from self.emit_location(node, _may_throw(node.lower, node.upper))
        lower, upper = (
            self.expressions.translate(node.lower),
            self.expressions.translate(node.upper),
        )
        yield from self._emit_loop_header(
            mangle_name(node.variable), lower, upper, node.upper, node.body
        )
        yield from indent_lines(self.translate_suite([node.body]))

    def _translate_foreach(self, node: tree.ForEach) -> Iterator[str]:
        """Translate `node`. Stan reevaluates the container per element; matrices are row-major."""
        source, name = node.container, mangle_name(node.variable)
        code = self.expressions.translate(source)
        if not source.type.dims:
            code = Code(f"{code.parenthesize()}.flat")
        yield from self.emit_location(node, _may_throw(source))
        needs_copy = bool(get_referenced_names(source) & self.owners)
        has_scalar_elements = source.type.rank == 1 or not source.type.dims
        if (
            source.type.members
            or get_referenced_names(source) & get_assigned_names(node.body)
            or _has_side_effects(source)
        ):
            counter = self._create_temporary("element")
            yield from self._emit_loop_header(
                counter, format_literal(1), format_call("host.get_length", code), source, node.body
            )
            element = format_call("host.read_indexed", code, repr(get_root_name(source)), counter)
            if needs_copy:
                element = format_call("host.copy_value", element)
            yield f"    {name} = {element}"
        elif has_scalar_elements:
            container = self.expressions.translate(source)
            yield f"for {name} in {container.parenthesize()}.ravel().tolist():"
        else:
            yield f"for {name} in {format_call('host.copy_value', code) if needs_copy else code}:"
        yield from indent_lines(self.translate_suite([node.body]))

    def _format_uninitialized(
        self, name: str, declared: tree.SizedType, type: Type, outer_sizes: list[Code]
    ) -> Code:
        sizes = outer_sizes + self.expressions.translate_shape(declared, type)
        if type.members:
            pairs = zip(declared.members, type.members, strict=True)
            return format_tuple(
                self._format_uninitialized(name, member_declared, member_type, sizes)
                for member_declared, member_type in pairs
            )
        fill = UNINITIALIZED[get_dtype(type)]
        return format_call("host.allocate_array", repr(name), fill, *sizes) if sizes else Code(fill)

    def _translate_declaration(self, node: tree.Declaration) -> Iterator[str]:
        name, type, value = node.name, node.type, node.value
        if value is None or type.members or name in get_referenced_names(value):
            initial = self._format_uninitialized(name, node.declared, type, [])
            yield f"{mangle_name(name)} = {initial}"
            if value:
                yield from self._translate_assignment(
                    tree.Variable(name, position=node.position, type=type), value
                )
            return
        code = self._translate_unaliased(name, value, type)
        if type.rank:
            sizes = format_call(
                "host.check_sizes",
                repr(name),
                *self.expressions.translate_shape(node.declared, type),
            )
            code = self._format_size_check(name, sizes, code)
        yield f"{mangle_name(name)} = {code}"

    def _format_size_check(self, name: str, sizes: object, value: Code) -> Code:
        local = ["local=True"] * (name not in self.exported)
        return format_call("host.check_assignment", repr(name), sizes, value, *local)

    def _translate_unaliased(self, name: str, value: tree.Expression, type: Type) -> Code:
        """Translate `value` for assignment to `name`, with a copy if it may alias an owner."""
        code = self.expressions.translate(value, type)
        is_fresh = not (type.rank or type.members) or is_operator(value, "minus", *ARITHMETIC)
        sources = {
            node.name
            for node in walk_trees(value)
            if isinstance(node, tree.Variable) and (node.type.rank or node.type.members)
        }
        if is_fresh or not ({name} | sources) & self.owners:
            return code
        return format_call("host.copy_value", code)

    def _translate_assignment(
        self, target: tree.Expression, value: tree.Expression
    ) -> Iterator[str]:
        if isinstance(target, tree.TupleLiteral):
            temporary = self._create_temporary("unpacked")
            copy = format_call("host.copy_value", self.expressions.translate(value))
            yield f"{temporary} = {copy}"
            yield from self._emit_unpacking(target, Code(temporary), value.type)
        elif any(isinstance(access, tree.Indexed) for access in get_access_path(target)):
            yield self._format_store(target, self.expressions.translate(value, target.type))
        else:
            yield self._format_store(
                target, self._translate_unaliased(get_root_name(target), value, target.type)
            )

    def _emit_unpacking(self, target: tree.Expression, value: Code, type: Type) -> Iterator[str]:
        if not isinstance(target, tree.TupleLiteral):
            yield self._format_store(target, format_conversion(value, type, target.type))
            return
        for k, element in enumerate(target.elements):
            yield from self._emit_unpacking(
                element, Code(f"{value}[{k}]"), get_member_type(type, k)
            )

    def _format_store(self, target: tree.Expression, value: Code) -> str:
        name, path = get_root_name(target), []
        indices: list[Index] = []
        base, *accesses = get_access_path(target)
        storage_type = base.type
        for access in accesses:
            if isinstance(access, tree.Projection):
                path.append(access.member - 1)
                storage_type = get_member_type(storage_type, access.member - 1)
            elif isinstance(access, tree.Indexed):
                if not all(map(is_single_index, indices)):
                    self.expressions.record_unsupported("nested multiple indexing", target)
                indices += access.indices
        lvalue = mangle_name(name)
        if indices:
            lvalue += "".join(f"[{k}]" for k in path)
            codes = self.expressions.translate_indices(storage_type, indices)
            if target.type.rank or target.type.members or len(indices) > 2:
                return str(
                    format_call("host.write_indexed", lvalue, repr(name), *codes, f"value={value}")
                )
            setter = "host.set_element_2d" if len(codes) == 2 else "host.set_element"
            return str(format_call(setter, lvalue, repr(name), *codes, value))
        if base.type.members:
            value = format_call(
                "host.replace_member", repr(name), lvalue, format_tuple(path), value
            )
        elif base.type.rank:
            value = self._format_size_check(name, f"{lvalue}.shape", value)
        return f"{lvalue} = {value}"


def _starts_with_label_and_value(arguments: Sequence[tree.Expression]) -> bool:
    """Return whether the message `arguments` of `require` start with a label and a value."""
    if (
        len(arguments) < 2
        or arguments[0].type.kind != "string"
        or arguments[1].type.kind == "string"
    ):
        return False
    return not (
        isinstance(arguments[0], tree.Literal) and str(arguments[0].value).endswith((" ", "[", "("))
    )
