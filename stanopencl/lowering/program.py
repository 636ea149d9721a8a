"""Lowers a whole program to one IR routine for each method of the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from stanopencl.analysis.hints import Hints
from stanopencl.frontend import tree
from stanopencl.frontend.flags import Flags, propagate_flags
from stanopencl.frontend.hoisted import HoistedExpression
from stanopencl.frontend.source import Position
from stanopencl.frontend.types import REAL
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import INCLUDE_TP, ZERO, Array, Expr, make_constant, make_size
from stanopencl.ir.names import NameGenerator
from stanopencl.lowering import constraints, expressions, statements, syntax
from stanopencl.lowering.context import Context
from stanopencl.lowering.declared_types import DeclaredType, get_layouts, lower_declared_type
from stanopencl.lowering.host_values import hoist_to_host, load_host_value
from stanopencl.lowering.values import (
    Binding,
    ProgramTooLarge,
    Tensor,
    Tuple,
    Value,
    as_tensor,
    get_leaves,
)


@dataclass(frozen=True)
class Routine:
    block: ir.Block
    results: tuple[Array, ...]


@dataclass(frozen=True)
class LoweredProgram:
    density: Routine
    constrain: Routine
    unconstrain: Routine
    generate: Routine | None  # None if there are no generated quantities or they are unsupported
    point: dict[Array, str]  # each unconstrained array's parameter name
    parameters: dict[str, DeclaredType]
    transformed: dict[str, DeclaredType]
    generated: dict[str, DeclaredType] | None  # None if only CmdStan can size or name them
    hoisted: tuple[HoistedExpression, ...]
    prints: tuple[Position, ...]
    names: NameGenerator
    statement_count: int  # with every call inlined


class _ProgramContext(Context):
    def lower_expression(self, node: tree.Expression) -> Value:
        return expressions.lower_expression(self, node)

    def lower_statements(self, body: Sequence[tree.Statement]) -> None:
        statements.lower_statements(self, body)


def lower_program(
    program: tree.Program,
    start: Position,
    runs_on_host: Callable[[tree.Expression], bool],
    hints: Hints,
    flags: Flags | None = None,
    is_survey: bool = False,
) -> LoweredProgram:
    """Lower the type-checked `program`. Raise `ProgramTooLarge` if inlining exceeds a limit.

    `start` is the initial source position, and `runs_on_host` tells whether the host can evaluate
    an expression. Each unsupported operation becomes an `Opaque` statement. With `flags`, the
    result is valid only for data within those intervals. A survey inlines each user function about
    once, so it has the program's blockers but cannot be run.
    """
    context = _ProgramContext(program, start, runs_on_host, hints)
    context.call_sizes = {} if is_survey else None
    _bind_data(context)
    if flags:
        context.flags = propagate_flags(program.transformed_data, flags, context.functions)
    with context.enter_block([]) as size_blockers:
        parameters = _lower_declared_types(context, program.parameters)
        transformed = _lower_declared_types(context, program.transformed_parameters)
    declare_target = ir.Declare(context.target, make_constant(0.0))

    with context.enter_block([declare_target]) as inverse:
        constrained = _lay_out_variables(parameters, "point", free=False)
        unconstrained = _lay_out_variables(parameters, "result", free=True)
        for s in program.parameters:
            _unconstrain_parameter(
                context, s, parameters[s.name], constrained[s.name], unconstrained[s.name]
            )

    context.passed_checks.clear()
    point = _lay_out_variables(parameters, "point", free=True)
    with context.enter_block([declare_target]) as transforms:
        for s in program.parameters:
            _constrain_parameter(context, s, parameters[s.name], point[s.name])
    transformed_block = _lower_and_validate(context, program.transformed_parameters, transformed)

    outputs = _lay_out_variables(parameters | transformed, "result", free=False)
    parameter_output, transformed_output = (
        _emit_outputs(context, outputs, names) for names in (parameters, transformed)
    )
    passed_checks = list(context.passed_checks)
    with context.enter_block([]) as model:
        context.lower_statements(program.model)
        context.emit_statement(ir.Accumulate, ir.TARGET, (), context.target[()])

    context.needs_derivatives = False
    context.passed_checks = passed_checks  # Generated quantities run without the model block.
    generated, generate = _lower_generated_quantities(
        context, [*transforms, *transformed_block], parameters, transformed
    )
    return LoweredProgram(
        Routine([*size_blockers, *transforms, *transformed_block, *model], (ir.TARGET,)),
        Routine(
            [
                *transforms,
                *parameter_output,
                ir.If(INCLUDE_TP, [*transformed_block, *transformed_output]),
            ],
            _flatten_arrays(outputs),
        ),
        Routine(inverse, _flatten_arrays(unconstrained)),
        generate,
        {array: name for name, arrays in point.items() for array in arrays},
        parameters,
        transformed,
        generated,
        tuple(context.hoisted.values()),
        tuple(context.prints),
        context.names,
        context.inlined_statement_count,
    )


def _flatten_arrays(arrays: dict[str, list[Array]]) -> tuple[Array, ...]:
    return tuple(array for leaf_arrays in arrays.values() for array in leaf_arrays)


def _lower_and_validate(
    context: Context, statements: Sequence[tree.Statement], variables: dict[str, DeclaredType]
) -> ir.Block:
    """Lower `statements`, followed by the constraint checks of the `variables` they declare."""
    with context.enter_block([]) as block:
        context.lower_statements(statements)
        for s in statements:
            if isinstance(s, tree.Declaration):
                _validate_variable(context, s, variables[s.name])
    return block


def _lower_generated_quantities(
    context: Context,
    prologue: ir.Block,
    parameters: dict[str, DeclaredType],
    transformed: dict[str, DeclaredType],
) -> tuple[dict[str, DeclaredType] | None, Routine | None]:
    """Return the declared types of the generated quantities, and their routine.

    The routine's point has one extra element, which is the RNG key of the draw.
    """
    statements = context.program.generated_quantities
    with context.enter_block([]) as size_blockers:
        generated = _lower_declared_types(context, statements)
    if size_blockers or any(
        isinstance(s, tree.Declaration) and s.type.is_complex for s in statements
    ):
        return None, None
    if not generated:
        return generated, None
    end = sum((declared.count_scalars(free=True) for declared in parameters.values()), ZERO)
    context.random_key = Array("random_key", "real", (), "point", (end,))[()]
    variables, prints = parameters | transformed | generated, dict(context.prints)
    outputs = _lay_out_variables(variables, "result", free=False)
    with suppress(ProgramTooLarge):
        block = [
            *prologue,
            *_lower_and_validate(context, statements, generated),
            *_emit_outputs(context, outputs, variables),
        ]
        if not any(isinstance(s, ir.Opaque) for s in ir.walk_statements(block)):
            return generated, Routine(block, _flatten_arrays(outputs))
    context.prints = prints
    return generated, None


def _lower_static_size(context: Context, node: tree.Expression) -> Expr | None:
    """Lower `node` to a size known at load time, or return None if it is not one."""
    with context.enter_block([]) as emitted:
        n = context.lower_scalar(node)
        if not n.is_static or any(not getattr(s, "failure", None) for s in emitted):
            value = hoist_to_host(context, node)
            return as_tensor(value).expr if value else None
    return n


def _bind_data(context: Context) -> None:
    reassigned = syntax.count_assignments(context.program.transformed_data)
    for s in (*context.program.data, *context.program.transformed_data):
        if not isinstance(s, tree.Declaration):
            continue
        context.position, sized = s.position, s.declared
        shape = None
        lengths = (*sized.dims, *sized.sizes)
        # A reassigned size variable may differ from its value at this declaration.
        if not sized.members and all(
            syntax.get_variable_names(n).isdisjoint(reassigned) for n in lengths
        ):
            static_sizes = {n: _lower_static_size(context, n) for n in lengths}
            if all(static_sizes.values()):
                shape = lower_declared_type(sized, static_sizes.__getitem__).shape  # type: ignore[arg-type]
        if s.type.is_complex:
            value = context.make_placeholder(s.type, make_constant(0.0))
        else:
            value = load_host_value(context, s.name, s.type, shape)
        if s.type.kind == "int" and isinstance(sized.lower, tree.Literal):
            assert isinstance(minimum := sized.lower.value, int)
            if s.type.dims:
                array = context.data[s.name] = replace(context.data[s.name], lower_bound=minimum)
                value = context.view_array(array, array.shape)
            else:
                context.lower_bounds[make_size(s.name)] = minimum
        host = tree.Variable(s.name, position=s.position, type=s.type)
        context.frame.bindings[s.name] = Binding(value, host)


def _lower_declared_types(
    context: Context, block: Sequence[tree.Statement]
) -> dict[str, DeclaredType]:
    """Lower the types declared in `block`. The runtime rejects data that makes a size negative."""

    def lower_size(node: tree.Expression) -> Expr:
        n = _lower_static_size(context, node)
        if n is None:
            context.emit_opaque(
                REAL, [], "this size cannot be computed on the host", None, node.position
            )
            return ZERO
        context.lower_bounds.setdefault(n, 0)
        return n

    return {
        s.name: lower_declared_type(s.declared, lower_size)
        for s in block
        if isinstance(s, tree.Declaration)
    }


def _lay_out_variables(
    variables: dict[str, DeclaredType], storage: str, free: bool
) -> dict[str, list[Array]]:
    """Lay out `variables` contiguously in the `storage` vector, with one array per tuple leaf."""
    arrays, offset = {}, ZERO
    for name, declared in variables.items():
        arrays[name] = [
            Array(
                f"{name}_free" if free and _is_constrained(leaf) else name,
                "real",
                (*leaf.outer, *leaf.dims, *(leaf.unconstrained_sizes if free else leaf.sizes)),
                storage,  # type: ignore[arg-type]
                layout,
            )
            for leaf, layout in zip(
                declared.walk_leaves(), get_layouts(declared, offset, free), strict=True
            )
        ]
        offset = offset + declared.count_scalars(free)
    return arrays


def _is_constrained(declared: DeclaredType) -> bool:
    s = declared.source
    is_basic_type = s.name in ("real", "vector", "row_vector", "matrix")
    return not is_basic_type or any((s.lower, s.upper, s.offset, s.multiplier))


def _assemble_value(declared: DeclaredType, tensors: Iterator[Tensor]) -> Value:
    return (
        Tuple(tuple(_assemble_value(m, tensors) for m in declared.members))
        if declared.members
        else next(tensors)
    )


def _constrain_parameter(
    context: Context, s: tree.Declaration, declared: DeclaredType, arrays: list[Array]
) -> None:
    context.position = s.position
    unconstrained = [context.view_array(array, array.shape, is_autodiff=True) for array in arrays]
    if s.type.is_complex:
        context.frame.bindings[s.name] = Binding(
            expressions.emit_complex_blocker(context, s.type, unconstrained)
        )
        return
    values = (
        context.snapshot_tensor(
            replace(constraints.constrain_value(context, leaf, free), shape=leaf.shape), s.name
        )
        for leaf, free in zip(declared.walk_leaves(), unconstrained, strict=True)
    )
    context.frame.bindings[s.name] = Binding(_assemble_value(declared, values))


def _unconstrain_parameter(
    context: Context,
    s: tree.Declaration,
    declared: DeclaredType,
    constrained: list[Array],
    unconstrained: list[Array],
) -> None:
    context.position = s.position
    values = [context.view_array(array, array.shape) for array in constrained]
    if not s.type.is_complex:
        for leaf, value, free in zip(declared.walk_leaves(), values, unconstrained, strict=True):
            context.copy_tensor(
                context.view_array(free, free.shape),
                constraints.unconstrain_value(context, leaf, value),
            )
    context.frame.bindings[s.name] = Binding(_assemble_value(declared, iter(values)))


def _validate_variable(context: Context, s: tree.Declaration, declared: DeclaredType) -> None:
    context.position = s.position
    value = context.frame.bindings[s.name].value
    assert not isinstance(value, str)
    if s.type.is_complex:
        expressions.emit_complex_blocker(context, s.type, [value])
        return
    for leaf, member in zip(declared.walk_leaves(), get_leaves(value), strict=True):
        constraints.validate_value(context, leaf, member, s.name)


def _emit_outputs(
    context: Context, arrays: dict[str, list[Array]], names: dict[str, DeclaredType]
) -> ir.Block:
    with context.enter_block([]) as block:
        for name, declared in names.items():
            context.position = declared.source.position
            value = context.frame.bindings[name].value
            assert not isinstance(value, str)
            for array, member in zip(arrays[name], get_leaves(value), strict=True):
                context.copy_tensor(context.view_array(array, array.shape), member)
    return block
