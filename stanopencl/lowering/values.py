"""The values that Stan expressions lower to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stanopencl.frontend import tree
from stanopencl.frontend.source import Position
from stanopencl.ir.expressions import Expr, Kind
from stanopencl.ir.statements import Triangle

Indices = tuple[Expr, ...]


@dataclass(frozen=True)
class Tensor:
    """A scalar or a container of any rank: a shape and a function from indices to elements.

    Indices start at 0. Tensors are lazy, so `a[i] .* (b - c)` allocates no memory.
    """

    shape: tuple[Expr, ...]
    get_element: Callable[[Indices], Expr]
    kind: Kind
    # Whether Stan would give it an autodiff type, which decides the terms that `~` drops.
    is_autodiff: bool = False
    # Whether `get_element` only selects a stored element or a constant. Otherwise it computes the
    # element, and may emit statements.
    is_view: bool = True
    # For an element of a vectorized argument, its indices in the container.
    element_indices: Indices = ()
    triangle: Triangle = None  # the triangle outside which it is structurally zero
    origin: tuple["Tensor", ...] = ()  # the matrices attached by `with_origin`

    @property
    def expr(self) -> Expr:
        return self.get_element(())

    def get_subtensor(self, leading_indices: Indices) -> "Tensor":
        """Return the tensor selected by `leading_indices`."""
        if not leading_indices:
            return self
        if len(leading_indices) == len(self.shape):
            return replace(
                make_scalar(self.get_element(leading_indices), self.is_autodiff),
                element_indices=leading_indices,
            )
        inner_shape = self.shape[len(leading_indices) :]
        return replace(
            self.make_view(inner_shape, lambda *indices: (*leading_indices, *indices)),
            element_indices=leading_indices,
        )

    def make_view(self, shape: tuple[Expr, ...], map_indices: Callable[..., Indices]) -> "Tensor":
        """Return a tensor of `shape` whose indices `map_indices` maps to indices of this one."""
        return Tensor(
            shape,
            lambda indices: self.get_element(map_indices(*indices)),
            self.kind,
            self.is_autodiff,
            self.is_view,
        )

    def broadcast_over(self, outer_shape: tuple[Expr, ...]) -> "Tensor":
        """Return this tensor repeated along new leading axes of `outer_shape`."""
        rank = len(outer_shape)
        return self.make_view((*outer_shape, *self.shape), lambda *indices: indices[rank:])


@dataclass(frozen=True)
class Tuple:
    """A tuple value. An array of tuples is a tuple of arrays, with the array's axes leading."""

    members: tuple["Value", ...]


@dataclass(frozen=True)
class Closure(Tuple):
    """A user's function, with its trailing arguments bound to `members`."""

    function: tree.FunctionReference
    host_expressions: tuple[tree.Expression | None, ...]  # as in `Binding`, for each member


Value = Tensor | Tuple


@dataclass(frozen=True)
class Binding:
    """The value bound to a variable or passed as an argument."""

    value: Value | str
    host: tree.Expression | None = None  # an equivalent expression on data, if there is one


def make_scalar(x: Expr, is_autodiff: bool = False) -> Tensor:
    return Tensor(
        (), lambda indices: x, x.kind, is_autodiff, is_view=x.op in ("const", "load", "size")
    )


def get_leaves(value: Value) -> list[Tensor]:
    return (
        [value] if isinstance(value, Tensor) else [t for m in value.members for t in get_leaves(m)]
    )


def map_leaves(transform: Callable[..., Value], first: Value, *others: Value) -> Value:
    """Apply `transform` to the corresponding tensors of `first` and `others`."""
    if isinstance(first, Tensor):
        return transform(first, *others)
    columns = zip(first.members, *(other.members for other in others), strict=True)  # type: ignore
    return Tuple(tuple(map_leaves(transform, *column) for column in columns))


def as_tensor(value: Value | str | None) -> Tensor:
    assert isinstance(value, Tensor)
    return value


def has_autodiff_type(*values: Value | str) -> bool:
    return any(
        t.is_autodiff for value in values if not isinstance(value, str) for t in get_leaves(value)
    )


class ProgramTooLarge(Exception):
    """The inlined program exceeds a size or nesting limit, which `excess` describes."""

    def __init__(self, position: Position, excess: str) -> None:
        self.position, self.exceeded_limit = position, excess
