"""The identifiers, constants and numbers that the kernels of one program share."""

from collections.abc import Mapping

from stanopencl.codegen.identifiers import Identifiers
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr
from stanopencl.ir.schedule import BoundName


class SymbolTable:
    def __init__(self, trip_estimates: Mapping[Expr, Expr]) -> None:
        self.trip_estimates = trip_estimates
        self.identifiers = Identifiers()
        self.constants: dict[str, Expr] = {}  # static expressions, by their macros
        self.failures: dict[ir.Failure, int] = {}
        self.capacities: dict[Expr, int] = {}

    def get_array_name(self, array: Array) -> str:
        return self.identifiers.get_name(array, array.name)

    def get_failure_number(self, failure: ir.Failure) -> int:
        return self.failures.setdefault(failure, len(self.failures))

    def get_capacity_number(self, capacity: Expr) -> int:
        return self.capacities.setdefault(capacity, len(self.capacities))

    def get_name(self, x: Expr) -> str:
        """Return the C name of an index, option, symbol or static expression."""
        if x.op == "option":
            return f"HAS_OPTION(OPTION_{x.leaf.upper()})"
        if isinstance(x.leaf, BoundName):
            owner = x.leaf.owner
            return x.leaf.binding.format_macro(
                owner if isinstance(owner, str) else self.get_array_name(owner)
            )
        if x.op == "symbol":
            return x.leaf
        name = self.identifiers.get_name(x, x.leaf or "size")
        if x.is_static:
            self.constants[name] = x
        return name
