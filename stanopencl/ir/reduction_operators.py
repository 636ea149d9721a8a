"""The associative operators that a reduction or scan may use, each with its identity."""

from dataclasses import dataclass
from math import nan

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, Kind, apply_operator, make_constant


@dataclass(frozen=True)
class ReductionOperator:
    primitive: str
    identity: float

    def get_identity(self, kind: Kind) -> Expr:
        return make_constant(int(self.identity) if kind == "int" else self.identity)

    def make_update(self, accumulator: Array, term: Expr) -> ir.Write:
        if self is SUM:
            return ir.Accumulate(accumulator, (), term)
        return ir.Assign(accumulator, (), apply_operator(self.primitive, accumulator[()], term))


SUM = ReductionOperator("add", 0.0)
# `fmax` and `fmin` ignore a NaN operand.
MAX = ReductionOperator("fmax", nan)
MIN = ReductionOperator("fmin", nan)
REDUCTION_OPERATORS = (SUM, MAX, MIN)


def match_update(s: ir.Write) -> tuple[ReductionOperator, Expr] | None:
    """Return the operator and the term if `s` is `x += term`, or `x = fmax(x, term)` or `fmin`."""
    if isinstance(s, ir.Accumulate):
        return SUM, s.value
    for operator in (MAX, MIN):
        if s.value.op == operator.primitive and s.value.args[0] is s.element:
            return operator, s.value.args[1]
    return None
