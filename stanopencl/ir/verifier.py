"""Checks the structural invariants that every pass preserves."""

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr
from stanopencl.ir.printer import format_block


class VerificationError(AssertionError):
    """The IR breaks an invariant, which is a bug in the pass that produced it."""

    def __init__(self, violation: str, s: ir.Statement) -> None:
        super().__init__(f"{violation}:\n{format_block([s])}")


def verify_block(block: ir.Block) -> None:
    declared: set[Array] = set()
    for s in ir.walk_statements(block):
        if isinstance(s, ir.Declare):
            if s.array in declared:
                raise VerificationError("an array is declared twice", s)
            declared.add(s.array)
    _verify_scope(block, set(), frozenset())


def _verify_scope(block: ir.Block, visible: set[Array], bound_indices: frozenset[Expr]) -> None:
    visible = set(visible)
    for s in block:
        if isinstance(s, ir.Declare):
            visible.add(s.array)
        if violation := _find_violation(s, visible, bound_indices):
            raise VerificationError(violation, s)
        loop_indices = {s.index} if isinstance(s, ir.For | ir.While) else set()
        for inner in s.blocks:
            _verify_scope(inner, visible, bound_indices | loop_indices)


def _find_violation(
    s: ir.Statement, visible: set[Array], bound_indices: frozenset[Expr]
) -> str | None:
    if any(a.storage == "local" and a not in visible for a in s.effects.accesses):
        return "an array is used outside its scope"
    if any(not x.indices <= bound_indices for x in s.operands):
        return "an index is used outside its loop"
    if isinstance(s, ir.Declare) and not all(n.is_static for n in s.array.shape):
        return "an array's shape is not known at load"
    if isinstance(s, ir.Write) and len(s.indices) != len(s.array.shape):
        return "the number of indices is not the array's rank"
    if isinstance(s, ir.Write) and s.value.kind != s.array.kind:
        return "the value's kind is not the array's"
    if isinstance(s, ir.For) and (s.index in bound_indices or s.extent.reads & s.effects.writes):
        return "a loop rebinds an index or changes its extent"
    return None
