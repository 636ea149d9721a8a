import pytest

from stanopencl.frontend.signatures import parse_type
from stanopencl.frontend.type_rules import get_common_type, get_indexed_type


@pytest.mark.parametrize(
    ("base", "indices", "result"),
    [
        ("vector", "i", "real"),
        ("row_vector", ":", "row_vector"),
        ("matrix", "i", "row_vector"),
        ("matrix", ":", "matrix"),
        ("matrix", "i:", "row_vector"),
        ("matrix", ":i", "vector"),
        ("matrix", "ii", "real"),
        ("matrix", "iii", None),
        ("int[2]", ":i", "int[1]"),
        ("matrix[2]", "i::i", "vector[1]"),
        ("complex_matrix", ":i", "complex_vector"),
        ("complex_vector[1]", ":i", "complex[1]"),
        ("real", "i", None),
    ],
)
def test_indexing_has_expected_type(base, indices, result):
    actual = get_indexed_type(parse_type(base), [index == "i" for index in indices])
    assert actual == (result and parse_type(result))


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("int[1]", "complex[1]", "complex[1]"),
        ("(int,real)", "(real,int)", "(real,real)"),
        ("(int,real)", "(int,vector)", None),
        ("vector", "row_vector", None),
        ("real", "real[1]", None),
    ],
)
def test_common_type_is_symmetric_and_narrowest(first, second, common):
    first, second, common = parse_type(first), parse_type(second), common and parse_type(common)
    assert get_common_type(first, second) == get_common_type(second, first) == common
