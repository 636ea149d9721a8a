"""The description of a scalar operation that is not implemented in Stan."""

from collections.abc import Callable
from dataclasses import dataclass

from stanopencl.ir.expressions import Operand


@dataclass(frozen=True)
class Primitive:
    """A total function: it terminates without error on all arguments, including NaN.

    In the format strings, `{0}`, `{1}`, ... are the arguments, each an identifier or parenthesized.
    """

    name: str
    arity: int
    # May call `stan_NAME(...)`, defined in templates/special/*.cl.
    opencl: str
    # Broadcasts over arrays. May use `np`, `special` (scipy.special) and `host` (runtime.host).
    numpy: str
    # Maps the arguments and the result to one partial derivative per argument (None if there is
    # none). If this field is None, the primitive propagates no derivative.
    derivative: Callable[..., tuple[Operand | None, ...]] | None = None
    # Approximate, in multiplications. It controls hoisting and speculation.
    cost: int = 1
    # The spelling for the vector types of templates/kernels/simd.cl. If it is empty, each SIMD lane
    # calls the scalar function.
    simd: str = ""
