"""Store-to-load forwarding, with write merging, control-flow folding and if-conversion.

Straight-line code becomes one expression DAG, which a value and its derivative can share. Only
trivial values are forwarded into a loop, so no computation is repeated per iteration.

Precondition: none.
Postcondition: loads of known elements are replaced by their values, `x = x + y` is an `Accumulate`,
constant branches and loops of at most one iteration are folded, and cheap branches on scalars are
`select` expressions. Dead stores remain for dead-code elimination.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost, is_trivial
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    ZERO,
    Array,
    Expr,
    make_rewriter,
    make_select,
    make_substitution,
)

_Values = dict[Array, dict[Expr, Expr]]  # per array, the known values of its elements
# The compound statements that forwarding left unchanged, with the values that they inherited.
_FIXED_POINTS: WeakKeyDictionary[ir.Statement, _Values] = WeakKeyDictionary()


def forward_stores(block: ir.Block) -> ir.Block:
    return _StoreForwarder({}).forward_block(block)


class _StoreForwarder:
    """The forwarding state for one block."""

    def __init__(self, inherited: _Values) -> None:
        self.available = {array: dict(elements) for array, elements in inherited.items()}
        self.dependents: dict[Array, set[Expr]] = {}  # per array, the entries that read it
        for elements in inherited.values():
            for element, value in elements.items():
                self._record_dependents(element, value)
        self.out: list[ir.Statement | None] = []
        self.mergeable_writes: dict[
            Expr, int
        ] = {}  # per element, the index in `out` of its last write

    def forward_block(self, block: ir.Block) -> ir.Block:
        for s in block:
            self._forward_statement(s)
        return [s for s in self.out if s is not None]

    def _record_dependents(self, element: Expr, value: Expr) -> None:
        for array in element.reads | value.reads:
            self.dependents.setdefault(array, set()).add(element)

    def _record_value(self, element: Expr, value: Expr) -> None:
        is_self_referential = element.leaf in value.reads or any(
            element.leaf in i.reads for i in element.args
        )
        if not is_self_referential and value.depth < cost_model.MAX_FORWARDED_DEPTH:
            self.available.setdefault(element.leaf, {})[element] = value
            self._record_dependents(element, value)

    def _invalidate_arrays(self, arrays: frozenset[Array]) -> None:
        for array in arrays:
            for element in self.dependents.pop(array, ()):
                elements = self.available.get(element.leaf, {})
                if element in elements and array in element.reads | elements[element].reads:
                    del elements[element]
                    if not elements:
                        del self.available[element.leaf]

    def _get_inherited_values(self, s: ir.Statement) -> _Values:
        """Return the available values that remain valid inside the nested blocks of `s`."""
        is_loop = not isinstance(s, ir.If)
        changed = s.effects.writes
        return {
            array: {
                element: value
                for element, value in self.available[array].items()
                if not is_loop
                or (changed.isdisjoint(element.reads | value.reads) and is_trivial(value))
            }
            for array in s.effects.reads
            if array in self.available
        }

    def _forward_load(self, x: Expr) -> Expr:
        return self.available.get(x.leaf, {}).get(x, x) if x.op == "load" else x

    def _forward_statement(self, s: ir.Statement) -> None:
        if known := {array for x in s.operands for array in x.reads if array in self.available}:
            forwarded = ir.map_operands(
                s,
                make_rewriter(self._forward_load, lambda x: not x.reads.isdisjoint(known)),
            )
            # A loop's extent is read before every iteration, so its body must not change it.
            if not (isinstance(forwarded, ir.For) and forwarded.extent.reads & s.effects.writes):
                s = forwarded
        for inner in _fold_control_flow(s):
            if inner is s:
                self._simplify_statement(s)
            else:
                self._forward_statement(inner)

    def _simplify_statement(self, s: ir.Statement) -> None:
        if s.blocks and _FIXED_POINTS.get(s) != (inherited := self._get_inherited_values(s)):
            original = s
            s = ir.map_blocks(s, lambda block: _StoreForwarder(inherited).forward_block(block))
            converted = _convert_branch(s) if isinstance(s, ir.If) else None
            if converted is not None:
                for inner in converted:
                    self._forward_statement(inner)
                return
            if s is original:
                _FIXED_POINTS[s] = inherited
        if isinstance(s, ir.Write):
            self._simplify_write(s)
            return
        self._invalidate_arrays(s.effects.writes)
        if isinstance(s, ir.Declare) and s.fill is not None and not s.array.shape:
            self._record_value(s.array[()], s.fill)
        self._append_statement(s)

    def _simplify_write(self, s: ir.Write) -> None:
        element = s.element
        if isinstance(s, ir.Assign):
            if s.value is element:
                return
            if increments := _split_increments(element, s.value):
                for increment in increments:
                    self._simplify_write(
                        ir.Accumulate(s.array, s.indices, increment, position=s.position)
                    )
                return
        value: Expr | None = s.value
        if isinstance(s, ir.Accumulate):
            if s.value.op == "const" and s.value.leaf == 0:
                return
            before = self.available.get(s.array, {}).get(element)
            value = None if before is None else before + s.value
            if element in self.mergeable_writes and s.array not in s.effects.reads:
                earlier = self.out[self.mergeable_writes[element]]
                assert isinstance(earlier, ir.Write)
                # Adding two increments together first would change a variable's rounding.
                reassociates = isinstance(earlier, ir.Accumulate) and s.array.kind == "real"
                if earlier.value.depth < cost_model.MAX_FORWARDED_DEPTH and not (
                    reassociates and s.array.is_user_variable
                ):
                    self.out[self.mergeable_writes[element]] = None
                    s = replace(earlier, value=earlier.value + s.value)
        # An element that already holds the assigned value keeps it, even if it aliases this one.
        known_values = self.available.get(s.array, {}) if isinstance(s, ir.Assign) else {}
        aliases = [other for other, known_value in known_values.items() if known_value is value][
            -cost_model.MAX_TRACKED_ALIASES :
        ]
        self._invalidate_arrays(s.effects.writes)
        if value is not None:
            for each in (*aliases, element):
                self._record_value(each, value)
        self._append_statement(s)
        if s.array not in s.effects.reads:
            self.mergeable_writes[element] = len(self.out) - 1

    def _append_statement(self, s: ir.Statement) -> None:
        """Append `s`, and stop merging into the earlier writes that cannot move past it."""
        for element, index in list(self.mergeable_writes.items()):
            earlier = self.out[index]
            if earlier is None or earlier.effects.find_conflicts(s.effects):
                del self.mergeable_writes[element]
        self.out.append(s)


def _fold_control_flow(s: ir.Statement) -> ir.Block:
    """Return the statements that replace `s` if its condition or extent is constant, else `[s]`."""
    match s:
        case ir.Check(condition) if condition.op == "const" and condition.leaf:
            return []
        case ir.If(condition) if condition.op == "const":
            return s.then if condition.leaf else s.otherwise
        case ir.For(index, extent, body) if extent.op == "const" and extent.leaf <= 1:
            return (
                ir.map_expressions(body, make_substitution({index: ZERO})) if extent is ONE else []
            )
    return [s]


def _split_increments(element: Expr, value: Expr) -> list[Expr]:
    """Return the terms that `value` adds to `element`, in order, if none reads its array."""
    if element.leaf not in value.reads:
        return []
    if value.kind == "int":
        return [] if element.leaf in (rest := value - element).reads else [rest]
    increments = []
    while value.op in ("add", "subtract"):
        left, right = value.args
        if element.leaf not in right.reads:
            increments.append(right if value.op == "add" else -right)
            value = left
        elif element.leaf not in left.reads and value.op == "add":
            increments.append(left)
            value = right
        else:
            break
    is_increment = value is element and not any(
        element.leaf in index.reads for index in element.args
    )
    return increments[::-1] if is_increment else []


def _convert_branch(s: ir.If) -> ir.Block | None:
    """If-convert `s` to unconditional statements, or return None if it must remain a branch."""
    checks: list[ir.Statement] = []
    writes: dict[Array, list[ir.Write | None]] = {}
    for branch_index, condition in enumerate((s.condition, ~s.condition)):
        local: set[Array] = set()
        written: set[Array] = set()
        for inner in s.blocks[branch_index]:
            if not written.isdisjoint(inner.effects.reads):
                return None
            if isinstance(inner, ir.Declare) and not inner.array.shape:
                local.add(inner.array)
                written.add(inner.array)
            elif isinstance(inner, ir.Check):
                checks.append(replace(inner, condition=~condition | inner.condition))
            elif not isinstance(inner, ir.Write) or inner.indices:
                return None
            elif inner.array not in local:
                if inner.array in written:
                    return None
                written.add(inner.array)
                writes.setdefault(inner.array, [None, None])[branch_index] = inner
    merged = [
        _merge_branch_writes(s, array, branch_writes) for array, branch_writes in writes.items()
    ]
    if estimate_cost(*(x for inner in (*checks, *merged) for x in inner.operands[:1])) > (
        cost_model.MAX_SPECULATED_WORK + estimate_cost(s.condition)
    ):
        return None
    # The writes are a parallel assignment: at most one may modify an input of another, and it must
    # come last.
    read_by_others = [
        w for w in merged if any(w is not v and w.array in v.value.reads for v in merged)
    ]
    if len(read_by_others) > 1:
        return None
    return [*checks, *(w for w in merged if w not in read_by_others), *read_by_others]


def _merge_branch_writes(s: ir.If, array: Array, branch_writes: list[ir.Write | None]) -> ir.Write:
    """Merge the writes to the scalar `array` in the two branches of `s` into one `select`."""
    position = next(write for write in branch_writes if write).position
    if not any(isinstance(write, ir.Assign) for write in branch_writes):
        increments = (write.value if write else 0 for write in branch_writes)
        return ir.Accumulate(array, (), make_select(s.condition, *increments), position=position)
    element = array[()]
    values = (
        write.value if isinstance(write, ir.Assign) else element + write.value if write else element
        for write in branch_writes
    )
    return ir.Assign(array, (), make_select(s.condition, *values), position=position)
