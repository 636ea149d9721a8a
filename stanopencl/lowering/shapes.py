"""Lowers the functions that rearrange containers or query their sizes, mostly to views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stanopencl.frontend.types import VECTOR, Type
from stanopencl.ir.expressions import (
    ONE,
    ZERO,
    Expr,
    Kind,
    make_constant,
    make_equal,
    make_product,
    make_select,
)
from stanopencl.ir.statements import TRANSPOSED_TRIANGLE
from stanopencl.lowering.builder import cast_to_kind
from stanopencl.lowering.context import Context
from stanopencl.lowering.indexing import apply_selectors
from stanopencl.lowering.values import (
    Indices,
    Tensor,
    Value,
    as_tensor,
    get_leaves,
    make_scalar,
    map_leaves,
)


@dataclass(frozen=True)
class CallSite:
    """A call to a function that lowering implements directly, rather than through the library."""

    context: Context
    name: str
    types: tuple[Type, ...]
    result: Type

    def lower_size(self, n: Value) -> Expr:
        """Return the argument `n` as a size, and check that it is nonnegative."""
        x = self.context.capture_scalar(as_tensor(n).expr)
        self.context.emit_check(
            self.context.make_less_equal(0, x),
            f"{self.name}: size is ",
            x,
            ", but must be nonnegative",
        )
        return self.context.clamp_length(x)


Builtin = Callable[..., Value]
SHAPE_FUNCTIONS: dict[str, Builtin] = {}


def _register_builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register_function(function: Builtin) -> Builtin:
        SHAPE_FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register_function


def build_literal(context: Context, elements: Sequence[Tensor], kind: Kind) -> Tensor:
    """Stack `elements` along a new first axis."""
    inner = elements[0].shape if elements else ()
    shape = (make_constant(len(elements)), *inner)
    array = context.allocate_array("literal", kind, shape)
    result = context.view_array(array, shape, any(element.is_autodiff for element in elements))
    for number, element in enumerate(elements):
        context.check_sizes(inner, element.shape, "the elements of a literal")
        context.copy_tensor(result.get_subtensor((make_constant(number),)), element)
    context.immutable_arrays.add(array)
    if not context.flags or kind != "int" or inner:
        return result
    # Flags that are packed into an array stay visible to the conditions that read them.
    static = {make_constant(k): x.expr for k, x in enumerate(elements) if x.expr.is_static}
    return replace(
        result, get_element=lambda indices: static.get(indices[0]) or result.get_element(indices)
    )


def view_as_matrix(x: Tensor, type_: Type) -> Tensor:
    if len(x.shape) == 2:
        return x
    if not x.shape:
        return x.make_view((ONE, ONE), lambda i, j: ())
    if type_.kind == "row_vector":
        return x.make_view((ONE, *x.shape), lambda i, j: (j,))
    return x.make_view((*x.shape, ONE), lambda i, j: (i,))


def transpose_tensor(x: Tensor) -> Tensor:
    return replace(
        x.make_view(x.shape[::-1], lambda *indices: indices[::-1]),
        triangle=TRANSPOSED_TRIANGLE[x.triangle],
    )


def _flatten_tensor(x: Tensor) -> Tensor:
    """Return a one-dimensional view of `x` in column-major order."""

    def map_indices(flat: Expr) -> Indices:
        indices = []
        for length in x.shape[:-1]:
            indices.append(flat % length)
            flat = flat // length
        return (*indices, flat)

    return x.make_view((make_product(x.shape),), map_indices)


@_register_builtin("transpose")
def _lower_transpose(site: CallSite, x: Tensor) -> Value:
    return transpose_tensor(x)


@_register_builtin("rows", "cols")
def _lower_rows_or_cols(site: CallSite, x: Tensor) -> Value:
    return make_scalar(view_as_matrix(x, site.types[0]).shape[site.name == "cols"])


@_register_builtin("size")
def _lower_size(site: CallSite, x: Value) -> Value:
    shape = get_leaves(x)[0].shape[: site.types[0].rank]
    return make_scalar(shape[0] if site.types[0].dims else make_product(shape))


@_register_builtin("num_elements")
def _lower_num_elements(site: CallSite, x: Value) -> Value:
    return make_scalar(sum((make_product(leaf.shape) for leaf in get_leaves(x)), ZERO))


@_register_builtin("dims")
def _lower_dims(site: CallSite, x: Value) -> Value:
    """Lower `dims`. A vector has two sizes, and the result ends at the first empty array axis."""
    type_, leaf = site.types[0], get_leaves(x)[0]
    shape = leaf.shape[: type_.dims]
    if type_.rank > type_.dims:
        inner = leaf.make_view(leaf.shape[type_.dims :], lambda *indices: indices)
        shape += view_as_matrix(inner, type_).shape
    count = make_constant(len(shape))
    for axis in reversed(range(type_.dims)):
        count = make_select(site.context.make_less_equal(1, shape[axis]), count, axis + 1)
    return replace(
        build_literal(site.context, [make_scalar(n) for n in shape], "int"), shape=(count,)
    )


@_register_builtin("rep_vector", "rep_row_vector", "rep_array", "rep_matrix")
def _lower_rep(site: CallSite, x: Value, *counts: Tensor) -> Value:
    outer = tuple(map(site.lower_size, counts))

    def repeat_leaf(leaf: Tensor) -> Tensor:
        leaf = site.context.materialize_argument(leaf)
        result = leaf.broadcast_over(outer)
        repeats_columns = site.name == "rep_matrix" and site.types[0].kind == "vector"
        return replace(transpose_tensor(result) if repeats_columns else result, is_view=True)

    return map_leaves(repeat_leaf, x)


@_register_builtin(
    *(f"{a}_{b}" for a in ("zeros", "ones") for b in ("array", "int_array", "vector", "row_vector"))
)
def _lower_zeros_or_ones(site: CallSite, n: Tensor) -> Value:
    return make_scalar(make_constant(site.name.startswith("ones"))).make_view(
        (site.lower_size(n),), lambda i: ()
    )


@_register_builtin("identity_matrix")
def _lower_identity_matrix(site: CallSite, n: Tensor) -> Value:
    return Tensor(
        (site.lower_size(n),) * 2,
        lambda indices: make_select(make_equal(*indices), 1.0, 0.0),
        "real",
    )


@_register_builtin("diag_matrix")
def _lower_diag_matrix(site: CallSite, x: Tensor) -> Value:
    x = site.context.materialize_tensor(x)
    return replace(
        x,
        shape=x.shape * 2,
        get_element=lambda indices: make_select(
            make_equal(*indices), x.get_element(indices[:1]), 0.0
        ),
    )


@_register_builtin("diagonal")
def _lower_diagonal(site: CallSite, x: Tensor) -> Value:
    rows, columns = x.shape
    return x.make_view((make_select(rows < columns, rows, columns),), lambda i: (i, i))


@_register_builtin("to_vector", "to_row_vector", "to_array_1d")
def _lower_to_vector(site: CallSite, x: Tensor) -> Value:
    return _flatten_tensor(transpose_tensor(x) if site.types[0].dims else x)


@_register_builtin("to_matrix", "to_array_2d")
def _lower_to_matrix(site: CallSite, x: Tensor, *sizes: Tensor) -> Value:
    if site.types[0] == VECTOR.with_dims(1):
        return transpose_tensor(x)
    if not sizes:
        return view_as_matrix(x, site.types[0])
    rows, columns = map(site.lower_size, sizes[:2])
    flat = _flatten_tensor(x)
    site.context.check_sizes((rows * columns,), flat.shape, site.name)
    is_column_major = site.context.capture_scalar(sizes[2].expr) if sizes[2:] else ONE
    return flat.make_view(
        (rows, columns), lambda i, j: (make_select(is_column_major, i + j * rows, i * columns + j),)
    )


@_register_builtin("reverse")
def _lower_reverse(site: CallSite, x: Value) -> Value:
    return map_leaves(
        lambda t: t.make_view(t.shape, lambda i, *indices: (t.shape[0] - 1 - i, *indices)), x
    )


def _slice_container(site: CallSite, x: Value, *spans: tuple[Expr, Expr | None]) -> Value:
    """Slice `x` by one (start, count) span per axis. A count of None selects a single index."""
    context, selectors = site.context, []
    for (start, count), length in zip(spans, get_leaves(x)[0].shape, strict=False):
        start = context.capture_scalar(start)
        if count is None:
            selectors.append(start)
            continue
        count = context.capture_scalar(count)
        context.emit_check(
            context.make_less_equal(0, count)
            & context.make_less_equal(1, start)
            & context.make_less_equal(start + count - 1, length),
            f"{site.name}: cannot take ", count, " elements from position ", start, " of ", length,
            fatal=site.name != "segment",
        )  # fmt: skip
        selectors.append((start, start + count - 1))  # type: ignore[arg-type]
    return map_leaves(lambda leaf: apply_selectors(context, leaf, selectors, site.name), x)


SHAPE_FUNCTIONS |= {
    "head": lambda s, x, n: _slice_container(s, x, (ONE, n.expr)),
    "tail": lambda s, x, n: _slice_container(
        s, x, (get_leaves(x)[0].shape[0] - n.expr + 1, n.expr)
    ),
    "segment": lambda s, x, i, n: _slice_container(s, x, (i.expr, n.expr)),
    "row": lambda s, x, i: _slice_container(s, x, (i.expr, None)),
    "col": lambda s, x, j: _slice_container(s, transpose_tensor(x), (j.expr, None)),
    "sub_row": lambda s, x, i, j, n: _slice_container(s, x, (i.expr, None), (j.expr, n.expr)),
    "sub_col": lambda s, x, i, j, n: _slice_container(s, x, (i.expr, n.expr), (j.expr, None)),
    "block": lambda s, x, i, j, m, n: _slice_container(s, x, (i.expr, m.expr), (j.expr, n.expr)),
}


def _concatenate_tensors(site: CallSite, a: Tensor, b: Tensor) -> Tensor:
    """Concatenate `a` and `b` along the first axis."""
    context = site.context
    a, b = context.materialize_tensor(a), context.materialize_tensor(b)
    split, inner_shape = a.shape[0], a.shape[1:]
    if site.name == "append_array":
        # An empty array has no elements whose sizes could differ.
        with context.emit_if((split > 0) & (b.shape[0] > 0)):
            context.check_sizes(inner_shape, b.shape[1:], site.name)
        inner_shape = tuple(
            make_select(split > 0, m, n) for m, n in zip(inner_shape, b.shape[1:], strict=True)
        )
    else:
        context.check_sizes(inner_shape, b.shape[1:], site.name)
    kind: Kind = "real" if "real" in (a.kind, b.kind) else "int"

    def get_element(indices: Indices) -> Expr:
        return cast_to_kind(
            make_select(
                indices[0] < split,
                a.get_element(indices),
                b.get_element((indices[0] - split, *indices[1:])),
            ),
            kind,
        )

    return Tensor(
        (split + b.shape[0], *inner_shape), get_element, kind, a.is_autodiff or b.is_autodiff
    )


@_register_builtin("append_array")
def _lower_append_array(site: CallSite, a: Value, b: Value) -> Value:
    return map_leaves(lambda x, y: _concatenate_tensors(site, x, y), a, b)


@_register_builtin("append_row", "append_col")
def _lower_append_row_or_col(site: CallSite, *pair: Tensor) -> Value:
    pair = tuple(x if x.shape else site.context.snapshot_tensor(x) for x in pair)
    if site.result.rank == 1:
        return _concatenate_tensors(
            site, *(x if x.shape else x.make_view((ONE,), lambda i: ()) for x in pair)
        )
    matrices = map(view_as_matrix, pair, site.types)
    if site.name == "append_row":
        return _concatenate_tensors(site, *matrices)
    return transpose_tensor(_concatenate_tensors(site, *map(transpose_tensor, matrices)))
