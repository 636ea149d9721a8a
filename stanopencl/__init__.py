"""A compiler that puts whole Stan models on the GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stanopencl.inference.approximation.laplace import laplace_sample
    from stanopencl.inference.approximation.pathfinder import pathfinder
    from stanopencl.inference.approximation.result import Approximation
    from stanopencl.inference.fit import Fit
    from stanopencl.inference.mode import optimize
    from stanopencl.inference.quantities import generate_quantities
    from stanopencl.inference.sampling import resume, sample
    from stanopencl.loader import load

__version__ = "0.1.0"
__all__ = [
    "Approximation",
    "Fit",
    "generate_quantities",
    "laplace_sample",
    "load",
    "optimize",
    "pathfinder",
    "resume",
    "sample",
]

_MODULES = {
    "Approximation": "inference.approximation.result",
    "Fit": "inference.fit",
    "generate_quantities": "inference.quantities",
    "laplace_sample": "inference.approximation.laplace",
    "load": "loader",
    "optimize": "inference.mode",
    "pathfinder": "inference.approximation.pathfinder",
    "resume": "inference.sampling",
    "sample": "inference.sampling",
}


def __getattr__(name: str) -> Any:
    """A generated module imports this package, and has no need of the compiler."""
    if name not in __all__:
        raise AttributeError(f"module 'stanopencl' has no attribute {name!r}")
    return getattr(import_module(f"stanopencl.{_MODULES[name]}"), name)
