import pytest

from stanopencl.analysis.races import find_races, verify_race_freedom
from stanopencl.ir.expressions import Array
from stanopencl.ir.program import PARTS, Program
from stanopencl.ir.schedule import Kernel
from stanopencl.ir.verifier import VerificationError
from tests.ir_parser import INTERFACE, K, parse_block


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("out[i] = out[i] * a", set()),
        ("check 0 < g[i]", set()),
        ("copies[0] += x[i]", set()),
        ("cube[i % K, i // K % L, i // K // L] = a", set()),
        ("cube[i % K, i // K % L, 0] = a", {"cube"}),
        ("target += x[i]", {"target"}),
        ("out[g[i]] += a", {"out"}),
        ("out[i] = out[i - 1]", {"out"}),
        ("out[i % K] = a", {"out"}),
    ],
)
def test_find_races(statement, expected):
    copies, cube = Array("copies", "real", (K,), "partial"), Array("cube", "real", (K, K, K))
    [loop] = parse_block(f"for i < N\n  {statement}", copies=copies, cube=cube)
    assert {array.name for array in find_races(loop, set())} == expected


def test_permutation_is_an_injective_subscript():
    [scatter] = parse_block("for i < N\n  out[g[i]] = a")
    [scatter_with_read] = parse_block("for i < N\n  out[g[i]] = out[i]")
    assert not find_races(scatter, {INTERFACE["g"]})
    assert find_races(scatter_with_read, {INTERFACE["g"]}) == {INTERFACE["out"]}


def test_single_iteration_has_no_race():
    assert not find_races(*parse_block("for i < 1\n  target += a"), set())


@pytest.mark.parametrize("part", PARTS)
def test_racing_kernel_is_rejected(part):
    kernel = Kernel("sum", *parse_block("for i < N\n  target += x[i]"), {})
    with pytest.raises(VerificationError, match="race on target:\nkernel sum"):
        verify_race_freedom(Program("test", (), ()).replace_block(part, [kernel]))
