"""Generates the names of sizes that are not in the program's data."""

from stanopencl.ir.expressions import Expr, make_size

_INITIAL_CAPACITY = 64


class DeferredSize(str):
    """The name of a size that the runtime chooses, with its value until the runtime has done so."""

    initial_value: int


class DerivedSize(str):
    """The name of a static expression, which a generated module evaluates once."""

    definition: Expr

    # Sizes are interned by their names, and another compilation may give this one another meaning.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = str.__hash__


class NameGenerator:
    def __init__(self) -> None:
        self.capacities: list[Expr] = []
        self._counts: dict[str, int] = {}
        self._derived_sizes: dict[Expr, Expr] = {}

    def make_name(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"{stem}_{self._counts[stem]}__"  # no name in Stan ends with two underscores

    def make_deferred_size(self, stem: str, initial_value: int = 1) -> Expr:
        name = DeferredSize(self.make_name(stem))
        name.initial_value = initial_value
        return make_size(name)

    def make_derived_size(self, stem: str, definition: Expr) -> Expr:
        if definition not in self._derived_sizes:
            name = DerivedSize(self.make_name(stem))
            name.definition = definition
            self._derived_sizes[definition] = make_size(name)
        return self._derived_sizes[definition]

    def make_capacity(self) -> Expr:
        """Return a size that starts small and grows when a `Reserve` asks for more."""
        self.capacities.append(self.make_deferred_size("capacity", _INITIAL_CAPACITY))
        return self.capacities[-1]
