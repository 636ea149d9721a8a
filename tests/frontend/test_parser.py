import math

import pytest

from stanopencl.frontend import tree
from stanopencl.frontend.checker import check_program
from stanopencl.frontend.parser import MAX_DEPTH, parse_file, parse_functions, parse_text
from stanopencl.frontend.source import StanError
from stanopencl.frontend.types import INT, REAL, Type


def parse_expression(text):
    return parse_text(f"model {{ x = {text}; }}").model[0].value


def format_s_expression(node):
    match node:
        case tree.Variable():
            return node.name
        case tree.Call():
            return f"({node.name} {' '.join(map(format_s_expression, node.arguments))})"
        case tree.ShortCircuit():
            operands = map(format_s_expression, (node.left, node.right))
            return f"({node.operator} {' '.join(operands)})"
        case tree.Conditional():
            operands = map(format_s_expression, (node.condition, node.then, node.otherwise))
            return f"(? {' '.join(operands)})"
        case tree.Projection():
            return f"(.{node.member} {format_s_expression(node.base)})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - c", "(- (- a b) c)"),
        ("a + b * c", "(+ a (* b c))"),
        ("a * b .* c / d", "(/ (.* (* a b) c) d)"),
        ("a * b \\ c", "(* a (\\ b c))"),
        ("a * b %/% c", "(* a (%/% b c))"),
        ("-a %/% b", "(%/% (- a) b)"),
        ("-a ^ b", "(- (^ a b))"),
        ("a ^ b .^ c", "(^ a (.^ b c))"),
        ("a ^ -b * c", "(* (^ a (- b)) c)"),
        ("a ^ b'", "(^ a (' b))"),
        ("!a == b", "(== (! a) b)"),
        ("a < b == c >= d", "(== (< a b) (>= c d))"),
        ("a<-b", "(< a (- b))"),
        ("a || b && c", "(|| a (&& b c))"),
        ("a ? b : c ? d : e", "(? a b (? c d e))"),
        ("a.1.2.*b", "(.* (.2 (.1 a)) b)"),
        ("a /* b */ / c // d\n", "(/ a c)"),
    ],
)
def test_operators_follow_precedence(text, expected):
    assert format_s_expression(parse_expression(text)) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("007", 7),
        ("2_147_483_647", 2**31 - 1),
        ("1.", 1.0),
        (".5", 0.5),
        ("1e3", 1000.0),
        ("1_0.2_5E-1", 1.025),
        (".5e1", 5.0),
        ("1e999", math.inf),
        ("2i", 2j),
        (".5i", 0.5j),
        ("1.e1i", 10j),
    ],
)
def test_numeric_literal_is_parsed(text, value):
    actual = parse_expression(text).value
    assert (actual, type(actual)) == (value, type(value))


def test_indices_and_ranges_are_parsed():
    indices = parse_expression("a[i, :, , i:, :j, i:j, c ? i : j : k]").indices
    shapes = [(r.lower is not None, r.upper is not None) for r in indices[1:]]
    assert isinstance(indices[0], tree.Variable)
    assert shapes == [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 1)]


def test_else_binds_to_the_nearest_if():
    (outer,) = parse_text("model { if (a) if (b) x = 1; else x = 2; }").model
    assert outer.otherwise is None
    assert isinstance(outer.then.otherwise, tree.Assignment)


def test_declarations_are_parsed():
    a, b, c = parse_text(
        "data { array[N, 2] matrix<upper=u, lower=-l>[R, C] a, b; ; tuple(real,) c; }"
    ).data
    assert (a.name, b.name, b.declared.name) == ("a", "b", "matrix")
    assert (len(b.declared.dims), len(b.declared.sizes)) == (2, 2)
    assert (format_s_expression(a.declared.lower), format_s_expression(a.declared.upper)) == (
        "(- l)",
        "u",
    )
    assert [member.name for member in c.declared.members] == ["real"]


def test_functions_are_parsed():
    (declared,) = parse_text("functions { void f(); }").functions
    (defined,) = parse_functions(
        "\narray[,] tuple(int, array[] real) g(data real x) {}", "lib.stan"
    )
    assert declared.body is None
    assert defined.body.statements == ()
    assert defined.result == Type("tuple", 2, (INT, REAL.with_dims(1)))
    assert defined.arguments[0].data_only
    assert str(defined.position) == "lib.stan:2:35"


def test_expression_position_is_its_first_token():
    product = parse_expression("(a + b) * exp(c)[1]")
    assert product.position.column == 13
    assert product.arguments[1].position.column == 23
    assert product.arguments[1].base.position.column == 23


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_endings_and_byte_order_mark_are_normalized(tmp_path, ending):
    lines = ["\ufeff// größe \u2028 #include x", "data {", "\treal x; /* µ */", "}"]
    path = tmp_path / "a model.stan"
    path.write_bytes(ending.join(lines).encode())
    for program in (parse_file(path), parse_text(ending.join(lines), str(path))):
        assert str(program.data[0].position) == f"{path}:3:7"
        assert program.text == "\n".join(lines)[1:]


def test_comment_may_contain_invalid_utf8(tmp_path):
    (tmp_path / "m.stan").write_bytes(b"// \xe9\ndata { real x; }")
    assert parse_file(tmp_path / "m.stan").data[0].name == "x"


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("data {\n  int N\n  real x;\n}", "2:8", "expected ';'"),
        ("data {\n  real<lower=0> y[N, 2];\n}", "2:18", "'array[N, 2] real<lower=0> y'"),
        ("data { int N; matrix[2, 3] y[k[1]]; }", "1:29", "'array[k[1]] matrix[2, 3] y'"),
        ("functions { real f(int n, real y[]); }", "1:33", "'array[] real y'"),
        ("data { real[N] y; }", "1:8", "'array[N] real'"),
        ("functions { real f(real[,] x); }", "1:24", "'array[,] real'"),
        ("functions { real f(vector[3] x); }", "1:26", "have no sizes"),
        ("functions { real f() return 1; }", "1:22", "'{'"),
        ("model { x <- 1; }", "1:11", "write '='"),
        ("model { x <- a ? b : c; }", "1:11", "write '='"),
        ("# note\nmodel { }", "1:1", "write '//'"),
        ("model { }\ndata { }", "2:1", "out of order"),
        ("modle { }", "1:1", "expected a block"),
        ("data { real x;\nmodel { }", "2:1", "expected '}' before the model block"),
        ("model { x = (1 + 2; }", "1:19", "expected ')'"),
        ("model { x = ; }", "1:13", "expected an expression"),
        ("model {\n  if (x) {\n}", "1:7", "never closed"),
        ("model", "1:6", "the file ends"),
        ("model { /* a }", "1:9", "never closed"),
        ('model { print("a); }', "1:15", "not closed"),
        ("model { x = 1 \u2212 2; }", "1:15", "U+2212"),
        ("data { real offset; }", "1:13", "reserved word"),
        ("data { real _x; }", "1:13", "start with a letter"),
        ("model { target = 1; }", "1:16", "'target +='"),
        ("data { real x = 1; }", "1:17", "cannot be given a value"),
        ("parameters { x = 1; }", "1:14", "only declarations"),
        ("data { matrix[2] x; }", "1:8", "two sizes"),
        ("data { real<lower=0 x; }", "1:21", "'>'"),
        ("data { real<lower=0, offset=1> x; }", "1:22", "cannot be combined"),
        ("data { real<lower=0, lower=1> x; }", "1:22", "twice"),
        ("data { simplex<lower=0>[2] x; }", "1:16", "cannot have 'lower'"),
        ("model { x = 2147483648; }", "1:13", "at most 2147483647"),
        (f"model {{ x = {'9' * 5000}; }}", "1:13", "at most 2147483647"),
        ("model { x ~ normal(0, 1) U[0, 1]; }", "1:26", "truncation"),
        ("model { x + 1; }", "1:9", "not used"),
    ],
    ids=lambda value: value[:40],
)
def test_syntax_error_reports_message_and_position(text, position, message):
    with pytest.raises(StanError) as error_info:
        parse_text(text, "dir/m.stan")
    assert str(error_info.value.position) == f"dir/m.stan:{position}"
    assert message in error_info.value.message


NESTED_STATEMENTS = {
    "sum": lambda n: "target += 1" + " + 1" * n + ";",
    "else_if_chain": lambda n: "if (1) ; else " * n + ";",
    "parentheses": lambda n: f"target += {'(' * n}1{')' * n};",
    "calls": lambda n: f"target += {'exp(' * n}1{')' * n};",
    "blocks": lambda n: "{" * n + "}" * n,
    "signs": lambda n: f"target += {'-' * n}1;",
    "tuples": lambda n: f"{'tuple(' * n}real{',)' * n} x;",
}


@pytest.mark.parametrize("shape", NESTED_STATEMENTS)
def test_nesting_depth_is_limited(shape):
    assert check_program(parse_text(f"model {{ {NESTED_STATEMENTS[shape](MAX_DEPTH - 5)} }}")).model
    with pytest.raises(StanError, match="nested more than"):
        parse_text(f"model {{ {NESTED_STATEMENTS[shape](MAX_DEPTH + 1)} }}")
