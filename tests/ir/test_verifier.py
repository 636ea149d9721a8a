import pytest

from stanopencl.ir.verifier import VerificationError, verify_block
from tests.ir_parser import parse_block


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("for i < N\n  real t\ntarget += t", "outside its scope"),
        ("if g[0]\n  real t\nt = a", "outside its scope"),
        ("for i < N\n  out[i] = a\ntarget += x[i]", "index is used outside its loop"),
        ("for i < i\n  out[i] = a", "index is used outside its loop"),
        ("real t[g[0]]", "shape is not known at load"),
        ("Out[0] = a", "not the array's rank"),
        ("for i < N\n  out[i] = g[i]", "kind is not the array's"),
        ("for i < N\n  for i < K\n    out[i] = a", "rebinds an index"),
        ("int n = 3\nfor i < n\n  n += 1", "changes its extent"),
    ],
)
def test_violation_is_reported(source, message):
    with pytest.raises(VerificationError, match=message):
        verify_block(parse_block(source))


def test_array_is_declared_once_and_before_its_use():
    declaration, assignment = parse_block("real t\nt = a")
    verify_block([declaration, assignment])
    with pytest.raises(VerificationError, match="declared twice:\nreal t"):
        verify_block([declaration, assignment, declaration])
    with pytest.raises(VerificationError, match="outside its scope"):
        verify_block([assignment, declaration])
