"""Declared types with lowered sizes, and Stan's layout of variables in a flat vector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stanopencl.frontend import tree
from stanopencl.ir.expressions import ONE, ZERO, Expr, Kind, apply_operator, make_product

Shape = tuple[Expr, ...]

# The base name of each constrained type's transform functions in the library.
TRANSFORMS = {
    **{name: name for name in ("ordered", "positive_ordered", "simplex", "unit_vector")},
    **{name: name for name in ("cholesky_factor_corr", "cholesky_factor_cov")},
    **{name: name for name in ("corr_matrix", "cov_matrix")},
    "sum_to_zero_vector": "sum_to_zero",
    "sum_to_zero_matrix": "sum_to_zero",
    "row_stochastic_matrix": "stochastic_row",
    "column_stochastic_matrix": "stochastic_column",
}
# The matrix types whose unconstrained value is a packed vector.
PACKED_TYPES = ("cholesky_factor_corr", "cholesky_factor_cov", "corr_matrix", "cov_matrix")


@dataclass(frozen=True)
class DeclaredType:
    source: tree.SizedType
    outer: Shape  # the dimensions of the enclosing arrays of tuples
    dims: Shape
    sizes: Shape  # rows and columns
    members: tuple["DeclaredType", ...]

    @property
    def kind(self) -> Kind:
        return "int" if self.source.name == "int" else "real"

    @property
    def shape(self) -> Shape:
        return (*self.outer, *self.dims, *self.sizes)

    @property
    def unconstrained_sizes(self) -> Shape:
        """The sizes of one unconstrained value."""
        name = self.source.name
        if name in ("cholesky_factor_corr", "corr_matrix"):
            return (self.sizes[0] * (self.sizes[0] - 1) // 2,)
        if name in PACKED_TYPES:
            rows, columns = self.sizes
            return (columns * (columns + 1) // 2 + (rows - columns) * columns,)
        constrained_axes = {
            "simplex": (1,),
            "sum_to_zero_vector": (1,),
            "sum_to_zero_matrix": (1, 1),
            "row_stochastic_matrix": (0, 1),
            "column_stochastic_matrix": (1, 0),
        }.get(name, (0,) * len(self.sizes))
        pairs = zip(self.sizes, constrained_axes, strict=True)
        return tuple(
            apply_operator("int_max", 0, n - 1) if is_constrained else n
            for n, is_constrained in pairs
        )

    def count_scalars(self, free: bool) -> Expr:
        """Return the number of scalars per element of `outer`, unconstrained if `free`."""
        if self.members:
            tuple_size = sum((member.count_scalars(free) for member in self.members), ZERO)
            return make_product(self.dims) * tuple_size
        return make_product((*self.dims, *(self.unconstrained_sizes if free else self.sizes)))

    def walk_leaves(self) -> Iterator["DeclaredType"]:
        for member in self.members:
            yield from member.walk_leaves()
        if not self.members:
            yield self


def lower_declared_type(
    source: tree.SizedType, lower_size: Callable[[tree.Expression], Expr], outer: Shape = ()
) -> DeclaredType:
    dims, sizes = tuple(map(lower_size, source.dims)), tuple(map(lower_size, source.sizes))
    if source.name in PACKED_TYPES and len(sizes) == 1:
        sizes *= 2
    members = tuple(
        lower_declared_type(member, lower_size, (*outer, *dims)) for member in source.members
    )
    return DeclaredType(source, outer, dims, sizes, members)


def get_layouts(
    declared: DeclaredType, offset: Expr, free: bool, outer: Shape = ()
) -> Iterator[Shape]:
    """Yield the offset and the strides of each leaf of `declared`, starting at `offset`.

    If `free` (unconstrained), arrays are row-major and each of their elements is column-major.
    Otherwise all axes are column-major. A tuple's members are contiguous in both layouts.
    """
    sizes = declared.unconstrained_sizes if free else declared.sizes
    element_size = (
        sum((m.count_scalars(free) for m in declared.members), ZERO) if declared.members else ONE
    )
    if free:
        array_strides = _get_column_major_strides(
            declared.dims[::-1], element_size * make_product(sizes)
        )
        strides = (*array_strides[::-1], *_get_column_major_strides(sizes, ONE))
    else:
        strides = _get_column_major_strides((*declared.dims, *sizes), element_size)
    if not declared.members:
        yield (offset, *outer, *strides)
    for member in declared.members:
        yield from get_layouts(member, offset, free, (*outer, *strides))
        offset = offset + member.count_scalars(free)


def _get_column_major_strides(shape: Shape, element_size: Expr) -> Shape:
    return tuple(element_size * make_product(shape[:axis]) for axis in range(len(shape)))
