import pytest

from stanopencl.frontend import signatures
from stanopencl.frontend.signatures import get_result_type, parse_type


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("add", "int int", "int"),
        ("add", "int real", "real"),
        ("add", "vector complex", "complex_vector"),
        ("add", "vector row_vector", None),
        ("multiply", "row_vector vector", "real"),
        ("pow", "int int", "real"),
        ("abs", "int[2]", "int[2]"),
        ("exp", "int[3]", "real[3]"),
        ("pi", "", "real"),
        ("rep_array", "vector int int", "vector[2]"),
        ("normal_lpdf", "int[1] vector int", "real"),
        ("normal_lpdf", "matrix real real", None),
        ("normal_rng", "vector real", "real[1]"),
        ("poisson_lpmf", "real real", None),
        ("qr", "matrix", "(matrix,matrix)"),
        ("no_such_function", "real", None),
    ],
)
def test_call_has_expected_result_type(name, arguments, result):
    types = [parse_type(token) for token in arguments.split()]
    assert get_result_type(name, types) == (result and parse_type(result))


def test_every_signature_resolves_to_itself():
    for name in signatures.get_function_names():
        overloads = signatures.get_overloads(name)
        assert overloads
        for signature in (overloads[0], overloads[-1]):
            assert get_result_type(name, [c[-1] for c in signature.choices]) == signature.result
