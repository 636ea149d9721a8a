"""Stan's unsized types."""

from dataclasses import dataclass, replace

_RANKS = {"vector": 1, "row_vector": 1, "matrix": 2}


@dataclass(frozen=True)
class Type:
    # int, real, vector, row_vector, matrix, complex, complex_vector, complex_row_vector,
    # complex_matrix, tuple, void, string or function
    kind: str
    dims: int = 0  # array dimensions around the kind
    members: tuple["Type", ...] = ()  # of a tuple

    @property
    def rank(self) -> int:
        """The number of indices needed to reach a scalar or a tuple."""
        return self.dims + _RANKS.get(self.kind.removeprefix("complex_"), 0)

    @property
    def is_complex(self) -> bool:
        return self.kind.startswith("complex") or any(m.is_complex for m in self.members)

    def with_dims(self, dims: int) -> "Type":
        """Return this type with `dims` array dimensions."""
        return replace(self, dims=dims)

    def __str__(self) -> str:
        kind = f"tuple({', '.join(map(str, self.members))})" if self.members else self.kind
        return f"array[{',' * (self.dims - 1)}] {kind}" if self.dims else kind


INT = Type("int")
REAL = Type("real")
COMPLEX = Type("complex")
VECTOR = Type("vector")
MATRIX = Type("matrix")
VOID = Type("void")
STRING = Type("string")
FUNCTION = Type("function")
