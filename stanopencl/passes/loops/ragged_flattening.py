"""Flattens a nest that visits a ragged array group by group into one loop over its elements.

The iterations are then divided evenly, whatever the sizes of the groups. Tables from the setup
give each element's group and each group's first element. The statements before and after the inner
loop are distributed into loops of their own.

Precondition: the program is split by binding time, with branches flattened and loops fused.
Postcondition: a parallel inner loop whose extent is a datum of the outer loop is an outermost loop.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ZERO,
    Array,
    Expr,
    apply_operator,
    get_linear_terms,
    is_data_only,
    make_constant,
    make_index,
    make_rewriter,
    make_select,
    make_substitution,
    walk_subexpressions,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.passes.loops.builders import rebuild_loop
from stanopencl.passes.loops.distribution import distribute_loop

_INT_BITS = 31
_AFTER_OTHER_CHECKS = (make_constant(2**30), ZERO, ZERO, ZERO)


def flatten_ragged_loops(
    setup: ir.Block, call: ir.Block, names: NameGenerator
) -> tuple[ir.Block, ir.Block]:
    flattener = _Flattener(setup, names)
    call = [t for s in call for t in flattener.flatten_statement(s)]
    return flattener.setup, call


class _Flattener:
    def __init__(self, setup: ir.Block, names: NameGenerator) -> None:
        self.setup, self._names = list(setup), names
        self._tables: dict[Hashable, tuple[Array, Array]] = {}
        self._canonical_index = make_index("any")

    def flatten_statement(self, s: ir.Statement) -> ir.Block:
        if isinstance(s, ir.For) and s.extent.is_static:
            for index, inner in enumerate(s.body):
                if _is_ragged(inner, s) and (block := self._distribute_and_flatten(s, index)):
                    return block
        return [s]

    def _distribute_and_flatten(self, outer: ir.For, index: int) -> ir.Block | None:
        segments = [
            [s for s in segment if not isinstance(s, ir.Declare)]
            for segment in (outer.body[:index], [outer.body[index]], outer.body[index + 1 :])
        ]
        if not (distributed := distribute_loop(outer, segments)):
            return None
        declarations, (before, middle, after) = distributed
        if len(middle.body) > 1 or any(d.array.shape[1:] for d in declarations):
            return None
        [inner] = middle.body
        assert isinstance(inner, ir.For)
        if not (flattened := self._flatten_nest(outer, inner)):
            return None
        rest = self.flatten_statement(rebuild_loop(outer, after.body))
        return [*declarations, rebuild_loop(outer, before.body), flattened, *rest]

    def _flatten_nest(self, outer: ir.For, inner: ir.For) -> ir.For | None:
        lengths = list(_find_ragged_lengths(inner, outer))
        if not lengths:
            return None
        element = make_index("row")
        body = _clamp_subscripts(inner.body, {outer.index, inner.index})
        for offsets, first_offset in self._find_offset_tables(outer, inner.extent):
            offset = offsets[apply_operator("safe", outer.index, offsets.shape[0])]
            body = _replace_expression(body, offset, first_offset + element - inner.index)
        # A loop over the length of the array that it fills can be fused with that array's readers.
        filled_lengths = (
            x.args[1]
            for s in body
            if isinstance(s, ir.Assign)
            for x in s.indices
            if x.op == "safe" and x.args[0] is element
        )
        capacities = set(self._names.capacities)
        exact = next(
            (n for n in filled_lengths if capacities.isdisjoint(walk_subexpressions(n))), None
        )
        count = exact or lengths[0]
        if exact:
            body = _replace_expression(body, apply_operator("safe", element, exact), element)

        def build_loop(starts: Array, groups: Array) -> ir.For:
            group = groups[element]
            substitute = make_substitution(
                {outer.index: group, inner.index: element - starts[group]}
            )
            is_in_group = element < starts[apply_operator("int_max", 0, outer.extent)]
            guarded = ir.If(
                is_in_group, ir.map_expressions(body, substitute), position=inner.position
            )
            return ir.For(element, groups.shape[0], [guarded], position=inner.position)

        if not summarize_accesses(build_loop(*_create_tables(count, count))).is_parallel:
            return None
        group_size = make_substitution({outer.index: self._canonical_index})(inner.extent)
        key = (outer.extent, group_size, count, not exact)
        if key not in self._tables:
            self._tables[key] = self._emit_tables(outer, inner, count, may_grow=not exact)
        return build_loop(*self._tables[key])

    def _emit_tables(
        self, outer: ir.For, inner: ir.For, count: Expr, may_grow: bool
    ) -> tuple[Array, Array]:
        """Add to the setup the tables of each group's start and each element's group."""
        group_count, total = apply_operator("int_max", 0, outer.extent), Array("rows", "int")
        capacity = self._names.make_capacity() if may_grow else None
        if capacity:
            count = apply_operator("int_max", count, capacity)
        starts, groups = _create_tables(group_count + 1, count)
        size = apply_operator("int_max", 0, inner.extent)
        size = apply_operator("int_min", size, 2**_INT_BITS - 1 - total[()])
        step = [ir.Assign(starts, (outer.index,), total[()]), ir.Accumulate(total, (), size)]
        statements = [
            ir.Declare(total, ZERO),
            rebuild_loop(outer, step),
            ir.Assign(starts, (group_count,), total[()]),
            _build_length_check(total[()], count, capacity, outer),
            _build_group_search(starts, groups, group_count),
        ]
        self.setup += [replace(s, position=outer.position) for s in statements]
        return starts, groups

    def _find_offset_tables(self, outer: ir.For, size: Expr) -> Iterator[tuple[Array, Expr]]:
        """Yield the setup's tables of offsets that advance by `size`, with their first values."""
        for loop_index, loop in enumerate(self.setup):
            if not (isinstance(loop, ir.For) and loop.extent is outer.extent):
                continue
            step = make_substitution({outer.index: loop.index})(size)
            steps = {apply_operator("int_max", 0, step), *([step] if _is_count(step) else [])}
            for save_index, save in enumerate(loop.body):
                if not (isinstance(save, ir.Assign) and save.indices == (loop.index,)):
                    continue
                if save.array.storage != "table" or save.value.op != "load" or save.value.args:
                    continue
                offset, whole_setup = save.value.leaf, list(ir.walk_statements(self.setup))
                match (
                    _find_writers(loop.body, offset),
                    _find_writers(self.setup[:loop_index], offset),
                ):
                    case [ir.Accumulate() as increment], [*_, ir.Assign() as start] if (
                        increment.value in steps
                        and increment in loop.body[save_index:]
                        and start.value.op == "const"
                        and len(_find_writers(whole_setup, save.array)) == 2  # `loop` and `save`
                    ):
                        yield save.array, start.value


def _build_group_search(starts: Array, groups: Array, group_count: Expr) -> ir.For:
    """Return a loop that finds each element's group by binary search."""
    element = make_index("row")
    low, high, middle = (Array(name, "int") for name in ("low", "high", "middle"))
    is_past_middle = starts[apply_operator("safe", middle[()], group_count + 1)] <= element
    bisection = [
        ir.Declare(middle),
        ir.Assign(middle, (), low[()] + (high[()] - low[()]) // 2),
        ir.Assign(low, (), make_select(is_past_middle, middle[()], low[()])),
        ir.Assign(high, (), make_select(is_past_middle, high[()], middle[()])),
    ]
    search = [
        ir.Declare(low, ZERO),
        ir.Declare(high),
        ir.Assign(high, (), group_count),
        ir.For(make_index("bisection"), make_constant(_INT_BITS), bisection),
        ir.Assign(groups, (element,), low[()]),
    ]
    return ir.For(element, groups.shape[0], search)


def _build_length_check(
    total: Expr, count: Expr, capacity: Expr | None, outer: ir.For
) -> ir.Statement:
    if capacity:
        return ir.Reserve(capacity, total * (total > count))
    assert outer.position is not None
    text = ("the groups assign ", None, " elements, but there are only ", None)
    failure = ir.Failure(text, ("int", "int"), True, outer.position)
    return ir.Check(total <= count, failure, _AFTER_OTHER_CHECKS, (total, count))


def _clamp_subscripts(block: ir.Block, indices: set[Expr]) -> ir.Block:
    """Keep the expressions of an element past the last group safe to evaluate speculatively."""

    def clamp(array: Array, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        pairs = zip(subscripts, array.shape, strict=True)
        return tuple(apply_operator("safe", x, n) if x.indices & indices else x for x, n in pairs)

    arrays = {array: array for s in ir.walk_statements(block) for array in s.effects.accesses}
    return ir.rename_arrays(block, arrays, clamp)


def _create_tables(start_count: Expr, element_count: Expr) -> tuple[Array, Array]:
    return (
        Array("first_row", "int", (start_count,), "table"),
        Array("group", "int", (element_count,), "table"),
    )


def _find_writers(block: ir.Block, array: Array) -> ir.Block:
    return [s for s in block if array in s.effects.writes]


def _is_count(x: Expr) -> bool:
    return x.op == "load" and x.leaf.lower_bound is not None and x.leaf.lower_bound >= 0


def _is_ragged(inner: ir.Statement, outer: ir.For) -> bool:
    return (
        isinstance(inner, ir.For)
        and bool(inner.extent.reads)
        and inner.extent.indices == {outer.index}
        and is_data_only(inner.extent)
    )


def _find_ragged_lengths(inner: ir.For, outer: ir.For) -> Iterator[Expr]:
    """Yield the lengths of the axes along which the groups are stored consecutively."""
    operands = (x for s in ir.walk_statements(inner.body) for x in s.operands)
    for x in walk_subexpressions(*operands):
        if (
            x.op == "safe"
            and outer.index in x.indices
            and inner.index in get_linear_terms(x.args[0])
        ):
            yield x.args[1]


def _replace_expression(block: ir.Block, old: Expr, new: Expr) -> ir.Block:
    return ir.map_expressions(block, make_rewriter(lambda x: new if x is old else x))
