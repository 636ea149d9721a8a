"""The optimizer's tolerances, and its termination conditions."""

from dataclasses import dataclass, fields
from enum import IntEnum
from numbers import Real

from stanopencl.inference.optimization.objective import EPSILON
from stanopencl.runtime.errors import UsageError


class Termination(IntEnum):
    """CmdStan's codes for the column `converged__`."""

    FAILED = -1
    TOL_PARAM = 10
    TOL_OBJ = 20
    TOL_REL_OBJ = 21
    TOL_GRAD = 30
    TOL_REL_GRAD = 31
    ITERATION_LIMIT = 40

    @property
    def converged(self) -> bool:
        return self not in (Termination.FAILED, Termination.ITERATION_LIMIT)


@dataclass
class Tolerances:
    """cmdstanpy's options, applied to the Newton step so that no parameter's scale matters."""

    tol_obj: float = 1e-12
    tol_rel_obj: float = 0.0
    tol_grad: float = 0.0
    tol_rel_grad: float = 0.0
    tol_param: float = 0.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(Tolerances)):
            value = getattr(self, name)
            if isinstance(value, bool) or not (
                isinstance(value, Real) and 0 <= float(value) < 1e150
            ):
                raise UsageError(f"{name} is {value!r}; expected a number from 0 to 1e150")
            setattr(self, name, float(value))

    def compute_threshold(self, density: float) -> tuple[float, Termination]:
        """Return the largest predicted increase that meets a tolerance, and that tolerance."""
        resolution = EPSILON * max(abs(density), 1)
        return max(
            (self.tol_obj, Termination.TOL_OBJ),
            (self.tol_rel_obj * resolution, Termination.TOL_REL_OBJ),
            (self.tol_grad**2 / 2, Termination.TOL_GRAD),
            (self.tol_rel_grad * resolution / 2, Termination.TOL_REL_GRAD),
            (self.tol_param**2 / 2, Termination.TOL_PARAM),
        )
