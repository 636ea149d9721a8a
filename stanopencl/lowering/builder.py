"""The IR builder: emits blocks, declarations, loops and checks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from math import nan

from stanopencl.analysis.cost import is_trivial
from stanopencl.analysis.ranges import get_upper_bound, is_nonnegative, strip_zero_clamp
from stanopencl.frontend import tree
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    TRUE,
    ZERO,
    Array,
    Expr,
    Kind,
    Operand,
    apply_operator,
    make_constant,
    make_equal,
    make_index,
    to_real,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.lowering.values import Indices, ProgramTooLarge, Tensor, make_scalar

MAX_STATEMENTS = 40_000
MAX_BLOCK_DEPTH = 200  # OpenCL compilers limit bracket nesting to 256
MAX_LOOP_DEPTH = 32
_ORDER_DEPTH = 2  # the number of enclosing loops that contribute to `Check.order`

UNDEFINED = {"real": make_constant(nan), "int": make_constant(-(2**31))}


def cast_to_kind(x: Expr, kind: Kind) -> Expr:
    return to_real(x) if kind == "real" else x


class Builder:
    """Appends statements to the current block, and tracks the facts that hold there."""

    def __init__(self, position: Position) -> None:
        self.names = NameGenerator()
        self.position = position  # in the user's program, even while library code is inlined
        self.called_function = ""  # the function that the user called, for messages
        self.block: list[ir.Statement] = []
        self.extents: dict[Expr, Expr | None] = {}
        self.lower_bounds: dict[Expr, int] = {}  # keyed by size
        self.immutable_arrays: set[Array] = set()  # arrays that are never written again
        # The enclosing conditions as expressions on data; None for one that is not data-only.
        self.guards: list[tree.Expression | None] = []
        # A (sequence number, index) pair per enclosing loop, from which `Check.order` is built.
        # None stands for the check's own sequence number.
        self._loop_path: list[tuple[int | None, Expr]] = []
        self._sequence_number = 0
        self.statement_count = 0
        self._block_depth = 0

    def emit_statement(self, statement_type: type[ir.Statement], *fields: object) -> None:
        """Append `statement_type(*fields)` at the current source position."""
        self.statement_count += 1
        if self.statement_count > MAX_STATEMENTS:
            raise ProgramTooLarge(self.position, f"has over {MAX_STATEMENTS:,} statements")
        self.block.append(statement_type(*fields, position=self.position))

    @contextmanager
    def enter_block(self, block: list[ir.Statement]) -> Iterator[list[ir.Statement]]:
        """Make `block` the current block, without emitting it."""
        if self._block_depth >= MAX_BLOCK_DEPTH:
            excess = f"nests calls, loops and branches over {MAX_BLOCK_DEPTH} deep"
            raise ProgramTooLarge(self.position, f"{excess}, where each `else if` is a level")
        outer, self.block = self.block, block
        self._block_depth += 1
        try:
            yield block
        finally:
            self.block = outer
            self._block_depth -= 1

    @contextmanager
    def assume_guard(self, guard: tree.Expression | None) -> Iterator[None]:
        """Record `guard` as an enclosing condition."""
        self.guards.append(guard)
        try:
            yield
        finally:
            self.guards.pop()

    @contextmanager
    def emit_if(self, condition: Expr, guard: tree.Expression | None = None) -> Iterator[None]:
        """Emit an `If` on `condition`. `guard` is the equivalent expression on data, if any."""
        with self.enter_block([]) as body, self.assume_guard(guard):
            yield
        self.emit_statement(ir.If, condition, body)

    @contextmanager
    def _enter_loop(self, index: Expr, extent: Expr | None) -> Iterator[list[ir.Statement]]:
        if len(self.extents) >= MAX_LOOP_DEPTH:
            raise ProgramTooLarge(self.position, f"nests loops over {MAX_LOOP_DEPTH} deep")
        self.extents[index] = extent
        self._sequence_number += 1
        self._loop_path.append((self._sequence_number, index))
        with self.enter_block([]) as body:
            yield body
        self._loop_path.pop()
        del self.extents[index]

    @contextmanager
    def emit_for(self, extent: Expr, name: str = "i") -> Iterator[Expr]:
        """Emit a `For` over `extent` and yield its index. An empty loop is dropped."""
        index, extent = make_index(name), strip_zero_clamp(extent)
        with self._enter_loop(index, extent) as body:
            yield index
        if body:
            self.emit_statement(ir.For, index, extent, body)

    @contextmanager
    def emit_while(self, flag: Array, timeout: ir.Failure | None) -> Iterator[Expr]:
        """Emit a `While` on `flag` and yield its iteration index."""
        index = make_index("step")
        with self._enter_loop(index, None) as body, self.assume_guard(None):
            yield index
        self.emit_statement(ir.While, index, flag, body, timeout)

    @contextmanager
    def emit_element_loops(self, shape: Sequence[Expr]) -> Iterator[Indices]:
        """Emit a loop nest over `shape` and yield its indices.

        Failures are ordered as in Stan's vectorized functions, which apply each check to every
        element before the next check.
        """
        outer_path = self._loop_path
        self._loop_path = list(outer_path)
        with ExitStack() as stack:
            names = "ijkl" * len(shape)
            indices = tuple(
                stack.enter_context(self.emit_for(n, names[axis])) for axis, n in enumerate(shape)
            )
            inner_path = self._loop_path
            self._loop_path = [
                *outer_path,
                *((None if i is indices[-1] else 0, i) for i in reversed(indices)),
            ]
            yield indices
            self._loop_path = inner_path
        self._loop_path = outer_path

    def proves_less_equal(self, low: Operand, high: Operand) -> bool:
        """Return whether range analysis proves `low` <= `high`."""
        return is_nonnegative(make_constant(high) - low, self.extents, self.lower_bounds)

    def make_less_equal(self, low: Operand, high: Operand) -> Expr:
        """Return the condition `low` <= `high`, folded to TRUE if it is provable."""
        return TRUE if self.proves_less_equal(low, high) else make_constant(low) <= high

    def clamp_length(self, x: Expr) -> Expr:
        """Return max(`x`, 0) as an expression that later writes do not change."""
        x = self.capture_scalar(x)
        return x if self.proves_less_equal(0, x) else apply_operator("int_max", 0, x)

    def emit_check(self, condition: Expr, *fragments: str | Expr, fatal: bool = False) -> None:
        """Emit a check that fails with the message `fragments` unless `condition` holds."""
        values = tuple(fragment for fragment in fragments if isinstance(fragment, Expr))
        text = tuple(fragment if isinstance(fragment, str) else None for fragment in fragments)
        kinds = tuple(value.kind for value in values)
        self.emit_failure_check(condition, ir.Failure(text, kinds, fatal, self.position), values)

    def emit_failure_check(
        self, condition: Expr, failure: ir.Failure, values: Indices = ()
    ) -> None:
        """Emit a check that raises `failure`, formatted with `values`, unless `condition` holds."""
        if condition.op == "const" and condition.leaf:
            return
        self._sequence_number += 1
        path = [*self._loop_path, *[(None, ZERO)] * _ORDER_DEPTH][:_ORDER_DEPTH]
        order = tuple(
            x
            for number, i in path
            for x in (make_constant(self._sequence_number if number is None else number), i)
        )
        self.emit_statement(ir.Check, condition, failure, order, values)

    def check_index(self, index: Expr, length: Expr, label: str, unless: Expr = ZERO) -> None:
        """Check that the 1-based `index` is within `length`, except where `unless` holds."""
        self.emit_check(
            unless | (self.make_less_equal(1, index) & self.make_less_equal(index, length)),
            f"{label}: index ", index, " is out of range; it must be from 1 to ", length,
            fatal=True,
        )  # fmt: skip

    def check_sizes(self, first: Sequence[Expr], second: Sequence[Expr], label: str) -> None:
        """Check that the shapes `first` and `second` are equal. `label` prefixes the message."""
        for a, b in zip(first, second, strict=True):
            self.emit_check(
                make_equal(a, b), f"{label}: sizes ", a, " and ", b, " must match", fatal=True
            )

    def is_immutable(self, x: Expr) -> bool:
        """Return whether no later statement can change the value of `x`."""
        return all(array.storage != "local" or array in self.immutable_arrays for array in x.reads)

    def declare_scalar(self, name: str, kind: Kind, fill: Operand | None = None) -> Array:
        array = Array(name, kind)
        self.emit_statement(
            ir.Declare, array, None if fill is None else cast_to_kind(make_constant(fill), kind)
        )
        return array

    def capture_scalar(self, x: Expr, name: str = "value", is_user_variable: bool = False) -> Expr:
        """Return a trivial expression for the current value of `x`, storing it if necessary."""
        if x.is_static or (is_trivial(x) and self.is_immutable(x)):
            return x
        array = Array(name, x.kind, is_user_variable=is_user_variable)
        self.emit_statement(ir.Declare, array)
        self.emit_statement(ir.Assign, array, (), x)
        self.immutable_arrays.add(array)
        return array[()]

    def view_array(self, array: Array, shape: Sequence[Expr], is_autodiff: bool = False) -> Tensor:
        """Return a tensor of `shape` that loads from `array`, with unproved indices clamped."""

        def load_element(indices: Indices) -> Expr:
            return array[map(self._clamp_index, indices, array.shape)]

        return Tensor(tuple(shape), load_element, array.kind, is_autodiff)

    def _clamp_index(self, index: Expr, capacity: Expr) -> Expr:
        if self.proves_less_equal(0, index) and self.proves_less_equal(index + 1, capacity):
            return index
        return apply_operator("safe", index, capacity)

    def reserve_capacity(self, length: Expr) -> Expr:
        """Return a static size that is at least `length`, growable if `length` has no bound."""
        bound = get_upper_bound(length, self.extents)
        if bound is not None and bound.is_static:
            return bound if bound is length else apply_operator("int_max", 0, bound)
        capacity = self.names.make_capacity()
        self.emit_statement(ir.Reserve, capacity, length)
        return capacity

    def allocate_array(
        self,
        name: str,
        kind: Kind,
        shape: Sequence[Expr],
        fill: Expr | None = None,
        is_user_variable: bool = False,
    ) -> Array:
        array = Array(
            name, kind, tuple(map(self.reserve_capacity, shape)), is_user_variable=is_user_variable
        )
        self.emit_statement(ir.Declare, array, fill)
        return array

    def emit_store(self, element: Expr, value: Expr) -> None:
        """Assign `value` to the location that the load `element` reads."""
        self.emit_statement(
            ir.Assign, element.leaf, element.args, cast_to_kind(value, element.kind)
        )

    def copy_tensor(self, destination: Tensor, source: Tensor) -> None:
        with self.emit_element_loops(destination.shape) as indices:
            self.emit_store(destination.get_element(indices), source.get_element(indices))

    def materialize_argument(self, source: Tensor) -> Tensor:
        """Materialize a container or capture a scalar, for a consumer that writes neither."""
        return self.materialize_tensor(source) if source.shape else self.snapshot_tensor(source)

    def snapshot_tensor(
        self, source: Tensor, name: str = "value", is_user_variable: bool = False
    ) -> Tensor:
        """Return the current value of `source` as an immutable tensor, copying it if necessary."""
        if not source.shape:
            captured = make_scalar(
                self.capture_scalar(source.expr, name, is_user_variable), source.is_autodiff
            )
            return replace(captured, element_indices=source.element_indices)
        probe = tuple(make_index("any") for _ in source.shape)
        if source.is_view and self.is_immutable(source.get_element(probe)):
            return source
        array = self.allocate_array(
            name, source.kind, source.shape, is_user_variable=is_user_variable
        )
        result = self.view_array(array, source.shape, source.is_autodiff)
        self.copy_tensor(result, source)
        self.immutable_arrays.add(array)
        return replace(result, triangle=source.triangle, origin=source.origin)

    def materialize_tensor(self, source: Tensor) -> Tensor:
        """Return `source` if it is a view, or else a stored copy that is cheap to read again."""
        return source if source.is_view else self.snapshot_tensor(source)

    def emit_sum(
        self, shape: Sequence[Expr], kind: Kind, get_term: Callable[[Indices], Expr]
    ) -> Expr:
        """Emit the sum of `get_term` over all indices of `shape`, and return its value."""
        total = self.declare_scalar("sum", kind, 0)
        with self.emit_element_loops(shape) as indices:
            self.emit_statement(ir.Accumulate, total, (), cast_to_kind(get_term(indices), kind))
        self.immutable_arrays.add(total)
        return total[()]

    def merge_branch_values(self, branches: Sequence[tuple[list[ir.Statement], Tensor]]) -> Tensor:
        """Merge the values that the mutually exclusive `branches` end with into one tensor.

        The result is declared in the current block, so the caller must emit the branches afterward.
        """
        first = branches[0][1]
        kind: Kind = "real" if any(value.kind == "real" for _, value in branches) else "int"
        is_autodiff = any(value.is_autodiff for _, value in branches)
        if not first.shape:
            # Accumulating lets a density with several returns be redirected to the target.
            result = self.declare_scalar("result", kind, 0)
            for block, value in branches:
                with self.enter_block(block):
                    self.emit_statement(ir.Accumulate, result, (), cast_to_kind(value.expr, kind))
            self.immutable_arrays.add(result)
            return make_scalar(result[()], is_autodiff)
        shape, capacities = [], []
        for lengths in zip(*(value.shape for _, value in branches), strict=True):
            sizes = [
                (block, make_scalar(n)) for (block, _), n in zip(branches, lengths, strict=True)
            ]
            is_common_length = len(set(lengths)) == 1 and self._is_in_scope(lengths[0])
            shape.append(lengths[0] if is_common_length else self.merge_branch_values(sizes).expr)
            if is_common_length:
                capacities.append(self.reserve_capacity(lengths[0]))
            elif all(n.is_static for n in lengths):
                capacities.append(reduce(partial(apply_operator, "int_max"), lengths, ONE))
            else:
                capacities.append(self.names.make_capacity())
                for block, n in sizes:
                    with self.enter_block(block):
                        self.emit_statement(ir.Reserve, capacities[-1], n.expr)
        array = Array("result", kind, tuple(capacities))
        self.emit_statement(ir.Declare, array, UNDEFINED[kind])
        for block, value in branches:
            with self.enter_block(block):
                self.copy_tensor(self.view_array(array, value.shape), value)
        self.immutable_arrays.add(array)
        return self.view_array(array, shape, is_autodiff)

    def _is_in_scope(self, length: Expr) -> bool:
        reads_local = any(array.storage == "local" for array in length.reads)
        return not reads_local and length.indices <= self.extents.keys()

    def stack_tensors(
        self, shape: Sequence[Expr], make_item: Callable[[Indices], Tensor], name: str
    ) -> Tensor:
        """Stack the equally shaped tensors that `make_item` returns for each index of `shape`."""
        if not shape:
            return make_item(())
        with self.enter_block([]) as loops, self.emit_element_loops(shape) as indices:
            item = make_item(indices)
            full_shape = (*shape, *item.shape)
            capacities = tuple(n if n.is_static else self.names.make_capacity() for n in full_shape)
            item_shape = [n if n.is_static else Array("length", "int")[()] for n in item.shape]
            for capacity, n in zip(capacities, full_shape, strict=True):
                if capacity is not n:
                    self.emit_statement(ir.Reserve, capacity, n)
            for stored_length, n in zip(item_shape, item.shape, strict=True):
                if stored_length is not n:
                    self.emit_store(stored_length, n)
            array = Array(name, item.kind, capacities)
            self.copy_tensor(self.view_array(array, full_shape).get_subtensor(indices), item)
        for local, fill in (
            (array, None),
            *((n.leaf, ZERO) for n in item_shape if not n.is_static),
        ):
            self.emit_statement(ir.Declare, local, fill)
            self.immutable_arrays.add(local)
        self.block += loops
        return self.view_array(array, (*shape, *item_shape), item.is_autodiff)
