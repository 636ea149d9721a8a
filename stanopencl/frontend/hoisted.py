"""A data-only expression that the host evaluates at load time, with its path conditions."""

from dataclasses import dataclass, field

from stanopencl.frontend import tree


@dataclass(frozen=True)
class HoistedExpression:
    key: str
    value: tree.Expression
    # One conjunction per use. `value` is evaluated if any holds; a table tests them per entry.
    guards: list[tuple[tree.Expression, ...]] = field(default_factory=list)
