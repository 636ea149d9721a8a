"""Lowers a recursive function to a loop over an explicit stack.

Each iteration runs the body for the activation on top of the stack, from its start. A recursive
call that has already completed yields its stored result. The first one that has not pushes its
arguments and suspends the run. Since runs are repeated, the function must have no side effects.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT, Type
from stanopencl.frontend.walk import walk_tree
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Array,
    Expr,
    Kind,
    apply_operator,
    make_index,
)
from stanopencl.lowering.context import Context
from stanopencl.lowering.values import (
    Binding,
    Tuple,
    Value,
    as_tensor,
    get_leaves,
    has_autodiff_type,
    make_scalar,
    map_leaves,
)

_TIMEOUT_MESSAGE = (
    "a recursion did not terminate within the device's time limit; if it is only slow, raise "
    "STANOPENCL_LOOP_TIMEOUT"
)


class _Stack:
    """Storage for values of one type, by slot. Its capacity and the values' sizes can grow."""

    def __init__(self, context: Context, name: str, type_: Type, is_autodiff: bool) -> None:
        self.context, self.is_autodiff = context, is_autodiff
        self.members = [
            _Stack(context, name, member.with_dims(member.dims + type_.dims), is_autodiff)
            for member in type_.members
        ]
        if self.members:
            return
        kind: Kind = "int" if type_.kind == "int" else "real"
        capacities = tuple(context.names.make_capacity() for _ in range(1 + type_.rank))
        self.array = Array(f"{name}_stack", kind, capacities)
        self.lengths = [Array("length_stack", "int", capacities[:1]) for _ in range(type_.rank)]
        for array in (self.array, *self.lengths):
            context.emit_statement(ir.Declare, array)

    def _get_element(self, array: Array, slot: Expr) -> Expr:
        return self.context.view_array(array, array.shape).get_element((slot,))

    def store_value(self, slot: Expr, value: Value) -> None:
        if isinstance(value, Tuple):
            for stack, member in zip(self.members, value.members, strict=True):
                stack.store_value(slot, member)
            return
        context, shape = self.context, (slot + 1, *value.shape)
        for capacity, length in zip(self.array.shape, shape, strict=True):
            context.emit_statement(ir.Reserve, capacity, length)
        for array, length in zip(self.lengths, value.shape, strict=True):
            context.emit_store(self._get_element(array, slot), length)
        context.copy_tensor(context.view_array(self.array, shape).get_subtensor((slot,)), value)

    def load_value(self, slot: Expr) -> Value:
        """Return an immutable copy of the value in `slot`."""
        if self.members:
            return Tuple(tuple(stack.load_value(slot) for stack in self.members))
        context = self.context
        # The bound keeps a length in range even after a failure has left it unwritten.
        shape = [
            context.clamp_length(
                apply_operator("int_min", self._get_element(array, slot), capacity)
            )
            for array, capacity in zip(self.lengths, self.array.shape[1:], strict=True)
        ]
        is_autodiff = self.is_autodiff and self.array.kind == "real"
        stored = context.view_array(self.array, (slot + 1, *shape), is_autodiff)
        if not shape:
            return context.snapshot_tensor(
                replace(stored.get_subtensor((slot,)), element_indices=())
            )
        copy = Array("value", self.array.kind, self.array.shape[1:])
        context.emit_statement(ir.Declare, copy)
        result = context.view_array(copy, shape, is_autodiff)
        context.copy_tensor(result, stored.get_subtensor((slot,)))
        context.immutable_arrays.add(copy)
        return result


def is_recursive(context: Context, definition: int) -> bool:
    """Return whether the function at index `definition` can call itself, directly or not.

    A cycle through a function that already has a stack does not count.
    """
    reachable = [definition]
    for index in reachable:
        callees = _find_callees(context.program.functions[index])
        if definition in callees:
            return True
        reachable += callees.difference(reachable, context.recursive_calls)
    return False


@lru_cache(maxsize=1024)
def _find_callees(function: tree.Function) -> frozenset[int]:
    uses = (n for n in walk_tree(function) if isinstance(n, tree.Call | tree.FunctionReference))
    return frozenset(use.definition for use in uses if use.definition is not None)


def _is_same_value(first: Value | str, second: Value | str) -> bool:
    """Return whether two arguments are views of the same elements."""
    assert not isinstance(first, str) and not isinstance(second, str)
    for a, b in zip(get_leaves(first), get_leaves(second), strict=True):
        probe = tuple(make_index("any") for _ in a.shape)
        if a.shape != b.shape or (a.shape and not (a.is_view and b.is_view)):
            return False
        if a.get_element(probe) is not b.get_element(probe):
            return False
    return True


def lower_recursion(
    context: Context,
    definition: int,
    arguments: Sequence[Binding],
    inline_body: Callable[[Sequence[Binding]], Value],
) -> Value:
    """Lower a call to the recursive function at index `definition`, whose body is `inline_body`.

    Only the arguments that a recursive call changes are stacked, so a flag remains known. They are
    found by lowering the call again until no further one changes. If the arguments rule out every
    recursive call, there is no stack.
    """
    arguments = [
        replace(a, value=map_leaves(context.materialize_argument, a.value))  # type: ignore[arg-type]
        for a in arguments
    ]
    calls: list[Sequence[Binding]] = []

    def record_call(actual: Sequence[Binding]) -> Value:
        calls.append(actual)
        return context.make_unknown_value(context.program.functions[definition].result)

    statement_count, context.recursive_calls[definition] = context.statement_count, record_call
    with context.enter_block([]) as block:
        result = inline_body(arguments)
    del context.recursive_calls[definition]
    varying = {i for actual in calls for i in _find_changed_arguments(arguments, actual)}
    assumed = None if calls else varying
    while varying != assumed:
        assumed, context.statement_count = set(varying), statement_count
        with context.enter_block([]) as block:
            result = _emit_stack_loop(context, definition, arguments, inline_body, varying)
    context.block += block
    return result


def _find_changed_arguments(arguments: Sequence[Binding], actual: Sequence[Binding]) -> list[int]:
    pairs = enumerate(zip(arguments, actual, strict=True))
    return [i for i, (a, b) in pairs if not _is_same_value(a.value, b.value)]


def _emit_stack_loop(
    context: Context,
    definition: int,
    arguments: Sequence[Binding],
    inline_body: Callable[[Sequence[Binding]], Value],
    varying: set[int],
) -> Value:
    """Stack the `arguments` whose indices are in `varying`, and add to it any that should be."""
    function = context.program.functions[definition]
    is_autodiff = has_autodiff_type(*(argument.value for argument in arguments))
    stacks = {
        i: _Stack(context, function.arguments[i].name, function.arguments[i].type, is_autodiff)
        for i in sorted(varying)
    }
    # An activation's completed calls have the result slots from its base up to `result_count`.
    results = _Stack(context, "result", function.result, is_autodiff)
    bases = _Stack(context, "base", INT, False)
    depth, result_count = (context.declare_scalar(n, "int", 0) for n in ("depth", "result_count"))
    running_flag = context.declare_scalar("going", "int", 1)

    def push_activation(slot: Expr, actual: Sequence[Binding]) -> None:
        for i, stack in stacks.items():
            stack.store_value(slot, actual[i].value)  # type: ignore[arg-type]
        bases.store_value(slot, make_scalar(result_count[()]))

    def lower_recursive_call(actual: Sequence[Binding]) -> Value:
        varying.update(_find_changed_arguments(arguments, actual))
        slot = context.capture_scalar(cursor[()])
        context.emit_statement(ir.Accumulate, cursor, (), ONE)
        with context.emit_if(slot >= result_count[()]):
            push_activation(top + 1, actual)
            context.emit_store(depth[()], top + 1)
            context.emit_store(suspended[()], TRUE)
        return results.load_value(slot)

    push_activation(ZERO, arguments)
    timeout = ir.Failure((_TIMEOUT_MESSAGE,), (), True, context.position)
    with context.emit_while(running_flag, timeout):
        top = context.capture_scalar(depth[()])
        base = as_tensor(bases.load_value(top)).expr
        cursor, suspended = (context.declare_scalar(n, "int", 0) for n in ("cursor", "suspended"))
        context.emit_store(cursor[()], base)
        bindings = [
            Binding(stacks[i].load_value(top)) if i in stacks else argument
            for i, argument in enumerate(arguments)
        ]
        context.recursive_calls[definition] = lower_recursive_call
        with context.enter_block([]) as run:
            results.store_value(base, inline_body(bindings))
            context.emit_store(result_count[()], base + 1)
            context.emit_store(depth[()], top - 1)
            context.emit_store(running_flag[()], top > 0)
        del context.recursive_calls[definition]
        context.block += _skip_when_suspended(run, suspended)
    return results.load_value(ZERO)


def _skip_when_suspended(block: ir.Block, suspended: Array) -> ir.Block:
    """Skip everything in `block` that follows a write to the flag `suspended`."""
    for index, s in enumerate(block):
        if suspended not in s.effects.writes:
            continue
        s = ir.map_blocks(s, lambda inner: _skip_when_suspended(inner, suspended))
        if isinstance(s, ir.For):
            s = s.replace_blocks([[ir.If(~suspended[()], s.body, position=s.position)]])
        elif isinstance(s, ir.While):
            stop = ir.Assign(s.flag, (), FALSE, position=s.position)
            s = s.replace_blocks([[*s.body, ir.If(suspended[()], [stop], position=s.position)]])
        rest = _skip_when_suspended(block[index + 1 :], suspended)
        return [
            *block[:index],
            s,
            *([ir.If(~suspended[()], rest, position=s.position)] * bool(rest)),
        ]
    return block
