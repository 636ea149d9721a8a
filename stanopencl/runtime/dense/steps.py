"""Binds a program's dense steps to the routines that run them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from stanopencl.runtime.dense.factors import emit_cholesky, emit_inverse, emit_lower_inverse
from stanopencl.runtime.dense.products import emit_product
from stanopencl.runtime.dense.routine import Routine
from stanopencl.runtime.description import DenseStep, Matrix
from stanopencl.runtime.opencl.context import Context
from stanopencl.runtime.opencl.matrix import MatrixView, Triangle

_SQUARE_OPERATIONS: Mapping[str, Callable[..., None]] = {
    "cholesky": emit_cholesky,
    "lower_inverse": emit_lower_inverse,
    "inverse": emit_inverse,
}


def create_routine(
    context: Context,
    step: DenseStep,
    locate_array: Callable[[str], MatrixView],
    workspace: MatrixView,
) -> Routine:
    """Return the routine for `step`, restricted to the sizes that all its operands have.

    Sizes can disagree only if a check has failed or the step is in a branch that is not taken.
    """

    def make_view(matrix: Matrix) -> MatrixView:
        stored = locate_array(matrix.array)
        triangle = Triangle[matrix.triangle.upper()] if matrix.triangle else Triangle.FULL
        return replace(stored.T if matrix.transposed else stored, triangle=triangle)

    routine = Routine(context, workspace, locate_array(step.guard) if step.guard else None)
    operands = [make_view(matrix) for matrix in (*step.outputs, *step.inputs)]
    if step.operation == "product":
        c, a, b = operands
        m, k, n = min(c.rows, a.rows), min(a.columns, b.rows), min(c.columns, b.columns)
        emit_product(routine, c[:m, :n], a[:m, :k], b[:k, :n])
    else:
        n = min(operands[-1].rows, operands[-1].columns)
        _SQUARE_OPERATIONS[step.operation](routine, *(x[:n, :n] for x in operands))
    return routine
