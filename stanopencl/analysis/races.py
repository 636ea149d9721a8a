"""Checks that the iterations of a kernel's grid loop never write the same element."""

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, Array, Expr
from stanopencl.ir.program import PARTS, Program
from stanopencl.ir.schedule import Kernel
from stanopencl.ir.verifier import VerificationError


def verify_race_freedom(program: Program) -> None:
    permutations = {index.slots for index in program.segment_indices}
    for s in (s for part in PARTS for s in program.get_block(part)):
        if isinstance(s, Kernel) and (arrays := find_races(s.loop, permutations)):
            names = ", ".join(sorted(array.name for array in arrays))
            raise VerificationError(f"a kernel has a race on {names}", s)


def find_races(loop: ir.For, permutations: set[Array]) -> set[Array]:
    """Return the arrays that `loop` writes without a proof that its iterations are disjoint.

    `permutations` are tables whose elements are distinct. A partial array has one copy for each
    work-group, and the status is updated atomically.
    """
    if loop.extent is ONE:
        return set()
    summary = summarize_accesses(loop)
    return {
        array
        for array in loop.effects.writes - {ir.STATUS}
        if array.storage != "partial" and not summary.get_common_proofs(array)
        if not _has_injective_subscripts(list(summary.subscripts[array]), loop.index, permutations)
    }


def _has_injective_subscripts(
    subscripts: list[tuple[Expr, ...]], index: Expr, permutations: set[Array]
) -> bool:
    """Return whether the axes on which all `subscripts` agree determine `index`."""
    common = {strip_clamp(axis[0]) for axis in zip(*subscripts, strict=True) if len(set(axis)) == 1}
    return any(table[index] in common for table in permutations) or _has_digits(common, index)


def _has_digits(subscripts: set[Expr], number: Expr) -> bool:
    """Return whether `subscripts` holds every digit of `number` in some mixed radix."""
    radices = (x.args[1] for x in subscripts if x.op == "remainder" and x.args[0] is number)
    return number in subscripts or any(_has_digits(subscripts, number // n) for n in radices)
