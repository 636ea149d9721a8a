from stanopencl.ir import statements as ir
from stanopencl.ir.printer import format_block
from tests.ir_parser import INTERFACE, parse_block


def test_only_variables_in_scope_together_get_distinct_names():
    source = "real t\nfor i < N\n  real t\n  t = x[i]\nreal t"
    expected = "real t\nfor i < N\n  real t.2\n  t.2 = x[i]\nreal t.2"
    assert format_block(parse_block(source)) == expected


def test_text_is_linear_in_the_size_of_a_shared_subscript():
    index = INTERFACE["g"][()]
    for _ in range(16):
        index = index // index
    store = ir.Assign(INTERFACE["out"], (index,), INTERFACE["x"][index])
    assert len(format_block([store])) < 16 * 40
