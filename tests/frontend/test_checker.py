from pathlib import Path

import pytest

from stanopencl.frontend import tree
from stanopencl.frontend.checker import check_library_function, check_program
from stanopencl.frontend.parser import parse_file, parse_functions, parse_text
from stanopencl.frontend.source import StanError
from stanopencl.frontend.types import FUNCTION, INT, REAL, STRING, VECTOR, VOID
from stanopencl.frontend.walk import get_children, walk_tree

MODELS = sorted((Path(__file__).parents[2] / "models").glob("*.stan"))
VARIABLES = """
data { int n; real x; vector[n] v; array[n] int k; array[n] real a; }
parameters { real p; vector[n] w; matrix[n, n] m; }
"""


def make_model(body, functions=""):
    return f"functions {{ {functions} }} {VARIABLES} model {{ {body} }}"


def make_functions(text):
    return f"functions {{ {text} }}"


def check_last_statement(body, functions=""):
    return check_program(parse_text(make_model(body, functions))).model[-1]


def format_node(node):
    match node:
        case tree.Variable():
            return node.name
        case tree.Literal():
            return repr(node.value)
        case tree.Promotion():
            return f"<{node.type}>{format_node(node.operand)}"
        case tree.Call() | tree.FunctionReference():
            label = node.name + "~" * node.unnormalized
            label += "" if node.definition is None else f"#{node.definition}"
        case _:
            label = type(node).__name__
    return f"{label}({', '.join(map(format_node, get_children(node)))})"


@pytest.mark.parametrize(
    ("text", "type", "expected"),
    [
        ("n / 2", "int", "divide(n, 2)"),
        ("n %/% 2", "int", "divide(n, 2)"),
        ("(n) / 2.0", "real", "divide(<real>n, 2.0)"),
        ("v' / m", "row_vector", "mdivide_right(transpose(v), m)"),
        ("1 / m", "matrix", "divide(<real>1, m)"),
        ("m \\ v", "vector", "mdivide_left(m, v)"),
        ("-v .^ 2", "vector", "minus(pow(v, 2))"),
        ("n < x", "int", "logical_lt(n, x)"),
        ("n * 2i", "complex", "multiply(<complex>n, 2j)"),
        ("n ? 1 : x", "real", "Conditional(n, <real>1, x)"),
        ("{k, a}", "array[,] real", "ArrayLiteral(<array[] real>k, a)"),
        ("[1, x]", "row_vector", "RowLiteral(<real>1, x)"),
        ("[]", "row_vector", "RowLiteral()"),
        ("[[1], v']", "matrix", "RowLiteral(RowLiteral(<real>1), transpose(v))"),
        ("(n, v).2", "vector", "Projection(TupleLiteral(n, v))"),
        ("m[k, 1]", "vector", "Indexed(m, k, 1)"),
        ("normal_lupdf(k | p, 1)", "real", "normal_lpdf~(<array[] real>k, p, <real>1)"),
        ("std_normal_lpdf(p)", "real", "std_normal_lpdf(p)"),
        ("target()", "real", "target()"),
    ],
)
def test_expression_has_expected_type_and_tree(text, type, expected):
    (value,) = check_last_statement(f"print({text});").parts
    assert (str(value.type), format_node(value)) == (type, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real y; y = n;", "Assignment(y, <real>n)"),
        ("complex z = x;", "Declaration(SizedType(), <complex>x)"),
        ("real y; y -= 1;", "Assignment(y, subtract(y, <real>1))"),
        ("vector[n] y; y[k] .*= v;", "Assignment(Indexed(y, k), elt_multiply(Indexed(y, k), v))"),
        (
            "real y; int i; (y, i) = (1, 2);",
            "Assignment(TupleLiteral(y, i), <tuple(real, int)>TupleLiteral(1, 2))",
        ),
        ("k ~ poisson(2);", "Tilde(poisson_lpmf~(k, <real>2))"),
        ("n ~ poisson(p) T[1, ];", "Tilde(poisson_lpmf~(n, p), 1)"),
        ("p ~ normal(x, x) T[, 1];", "Tilde(normal_lpdf~(p, x, x), <real>1)"),
    ],
)
def test_statement_has_expected_tree(text, expected):
    assert format_node(check_last_statement(text)) == expected


OVERLOADS = """
    real f(real y);
    real f(int y) { return f(y + 0.5); }
    real f(real y) { return y; }
    real f(complex y) { return 1; }
    real g(real y, real z) { return 1; }
    real exp(real y, real z) { return 1; }
    array[] real add(array[] real y, array[] real z) { return y; }
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f(n)", "f#0(n)"),
        ("f(x)", "f#1(x)"),
        ("g(n, x)", "g#3(<real>n, x)"),
        ("exp(x, x)", "exp#4(x, x)"),
        ("exp(x)", "exp(x)"),
    ],
)
def test_call_resolves_to_best_overload(text, expected):
    assert format_node(check_last_statement(f"target += {text};", OVERLOADS).value) == expected


def test_returns_are_promoted():
    program = check_program(parse_text(make_functions("real f() { return 1; }")))
    assert format_node(program.functions[0].body) == "Block(Return(<real>1))"


def test_truncation_resolves_user_defined_cdfs():
    defined = "".join(f"real d_{s}(real y) {{ return y; }}" for s in ("lccdf", "lpdf", "lcdf"))
    tilde = check_last_statement("p ~ d() T[0, x];", defined)
    assert format_node(tilde) == "Tilde(d_lpdf~#1(p), <real>0, x)"
    assert (tilde.truncation.lcdf, tilde.truncation.lccdf) == (2, 0)


CALLBACKS = """
    real part_lpmf(array[] int y, int first, int final, real mu) { return mu; }
    vector rhs(real t, vector y, real rate) { return y; }
    vector rhs(real t, vector y, data vector rate) { return y; }
    real area(real s, real c, array[] real t, array[] real r, array[] int i) { return s; }
    real fit(vector theta, real s) { return s; }
    matrix cov(int size) { return identity_matrix(size); }
    real rough(vector theta) { return reduce_sum(part_lpmf, {1}, 1, theta[1]); }
"""


@pytest.mark.parametrize(
    ("text", "type", "expected"),
    [
        ("reduce_sum(part_lupmf, k, 1, n)", "real", "reduce_sum(part_lpmf~#0(), k, 1, <real>n)"),
        ("ode_rk45(rhs, w, 0, a, p)", "array[] vector", "ode_rk45(rhs#1(), w, <real>0, a, p)"),
        ("ode_bdf(rhs, w, x, a, v)", "array[] vector", "ode_bdf(rhs#2(), w, x, a, v)"),
        ("integrate_1d(area, x, p, a, a, k)", "real", "integrate_1d(area#3(), x, p, a, a, k)"),
        (
            "laplace_marginal(fit, (p,), 1, cov, (n,))",
            "real",
            "laplace_marginal(fit#4(), TupleLiteral(p), 1, cov#5(), TupleLiteral(n))",
        ),
    ],
)
def test_higher_order_call_resolves_callback(text, type, expected):
    (value,) = check_last_statement(f"print({text});", CALLBACKS).parts
    assert (str(value.type), format_node(value)) == (type, expected)
    assert value.arguments[0].type == FUNCTION


VALID = [
    "",
    "data { real beta; real T; real e; } model { T ~ beta(beta(beta, e), 1) T[0, 1]; }",
    "model { real y; } generated quantities { real y; }",
    "parameters { real y; } transformed parameters { real z = y; jacobian += z; { int i; } }",
    "parameters { real y; } generated quantities { int i = to_int(y); }",
    "data { vector[2] l; } parameters { vector<lower=l>[2] y; real<upper=y[1]> z; }",
    make_model("for (y in m) target += y; for (y in k) target += a[y]; if (n) real y; real y;"),
    "data { array[2] real l; array[3] tuple(array[2] real<lower=l>, real) y; }",
    make_model(
        "real rhs, part_lpmf; print(ode_rk45(rhs, v, 0, a, x)); k ~ part(1, 1, p);", CALLBACKS
    ),
    make_model("array[2] int y; y[k[y[1]]] = 1;"),
    make_model("target += f(x + size(w));", "real f(data real y) { return y; }"),
    make_model(
        "target += f(p);", "real f(data real y) { return y; } real f(complex y) { return 1; }"
    ),
    make_functions("real f(real y) { return g(y); } real g(real y) { return f(y); }"),
    make_functions('real f(int i) { if (i) return 1; else reject("no"); }'),
    make_functions("real f(int i) { while (1) { if (i) return 1; } }"),
    make_functions("void f_lp(real y) { y ~ normal(0, 1); target += target(); return; }"),
    make_functions("real f_lpdf(real y) { return normal_lupdf(y | 0, 1); }"),
    make_functions("real f_jacobian(real y) { jacobian += y; return lower_bound_jacobian(y, 0); }"),
]


@pytest.mark.parametrize("text", VALID)
def test_valid_program_is_accepted(text):
    assert check_program(parse_text(text)).text == text


# The error must point at the `@`.
INVALID = [
    (make_model("real sigma; target += @sigam;"), "did you mean 'sigma'"),
    (make_model("{ real y; } target += @y;"), "'y' is not declared"),
    (make_model("real @x;"), "already declared"),
    (make_model("@for (n in 1:2) ;"), "already declared"),
    (make_model("real @true;"), "reserved word"),
    (make_model("real @y__;"), "two underscores"),
    (make_model("@real<lower=0> y;"), "cannot be constrained"),
    (make_model("@simplex[2] y;"), "declare it as a vector"),
    (make_model("vector[@x] y;"), "must be int, not real"),
    (make_model("int i = @x;"), "'i' is int, but this value is real"),
    (make_model("int i; @i += x;"), "'+=' is not defined for int and real"),
    (make_model("@x = 1;"), "belongs to the data block"),
    (make_model("for (i in 1:2) @i = 1;"), "loop variable"),
    (make_model("real y; @(y) = 1;"), "can be assigned to"),
    (make_model("vector[2] y; @y[1:2][1] = 1;"), "only the last brackets"),
    (make_model("real y; (y, @y) = (1, 2);"), "twice"),
    (make_model("array[2] int y; y[@y[1]] = 1;"), "while it is being assigned"),
    (make_model("if (@x) ;"), "must be int, not real"),
    (make_model("print(n && @x);"), "must be int, not real"),
    (make_model("print(@v * v);"), "write '.*'"),
    (make_model("print(@x %/% 2);"), "not defined for real and int"),
    (make_model("print(@a + a);", OVERLOADS), "not defined"),
    (make_model("print(@v[1, 1]);"), "too many indices"),
    (make_model("print(v[@x]);"), "an index must be int or array[] int"),
    (make_model("print(@(1, 2).3);"), "no member 3"),
    (make_model("print({x, @v});"), "one type"),
    (make_model("print([@v]);"), "scalars or row vectors"),
    (make_model('print(exp(@"1"));'), "a string is allowed only"),
    (make_model("print(@exp);"), "to call the function"),
    (make_model("print(@x(1));"), "is a variable"),
    (make_model("print(@dot_self(x));"), "dot_self(row_vector or vector)"),
    (make_model("print(@f());", "void f() {}"), "returns no value"),
    (make_model("@exp(1);"), "not used"),
    (make_model("@break;"), "only in a loop"),
    (make_model("@return;"), "only in a function"),
    (make_model("for (y in @x) ;"), "not over real"),
    (make_model("print(@normal_rng(0, 1));"), "only in the transformed data or generated"),
    (make_model("@jacobian += 1;"), "only in the transformed parameters"),
    (make_model("target += @normal_lpdf(p, 0, 1);"), "needs '|'"),
    (make_model("target += @fmax(p | 0);"), "'|' is only for"),
    (make_model("p ~ @normal_lpdf(0, 1);"), "write 'normal'"),
    (make_model("p ~ @nromal(0, 1);"), "did you mean 'normal'"),
    (make_model("p ~ @poisson(1);"), "'poisson_lpmf' cannot take (real, int)"),
    (make_model("n ~ poisson(1) T[@0.5, ];"), "truncation needs 'poisson_lcdf'"),
    (make_model("print(to_int(1 + @p));"), "must be data"),
    (make_model("print(to_int(a[@p > 0]));"), "must be data"),
    (make_model("print(f(@w[1]));", "real f(data real y) { return y; }"), "must be data"),
    (make_model("@increment_log_prob(1);"), "write 'target += ...;'"),
    (make_model("target += @normal_log(p, 0, 1);"), "write 'normal_lpdf(y | ...)'"),
    (make_model("target += @poisson_ccdf_log(n, 1);"), "write 'poisson_lccdf(y | ...)'"),
    (make_model("p ~ @d();", "real d_log(real y) { return y; }"), "rename 'd_log'"),
    (make_model("print(ode_rk45(rhs, w, 0, a, @w));", CALLBACKS), "must be data"),
    (make_model("print(ode_rk45(@rhs, w, 0, a));", CALLBACKS), "takes (real, vector) and"),
    (make_model("print(ode_rk45(@x, w, 0, a));", CALLBACKS), "the name of a function"),
    (make_model("print(@ode_rk45(rhs, w));", CALLBACKS), "is missing argument 3"),
    (make_model("print(ode_rk45_tol(rhs, w, 0, a, @p, 1, 1, p));", CALLBACKS), "must be data"),
    (make_model("print(integrate_1d(area, 0, 1, a, a, k, 1, @1));", CALLBACKS), "too many"),
    (make_model("print(reduce_sum(part_lpmf, @v, 1, p));", CALLBACKS), "slices an array"),
    (make_model("print(laplace_marginal(fit, @p, 1, cov, (n,)));", CALLBACKS), "a tuple"),
    (make_model("print(to_int(ode_rk45(@rhs, v, 0, a, x)[1, 1]));", CALLBACKS), "must be data"),
    ("data { array[2] real l; array[2] tuple(real<lower=@l>, real) y; }", "must be int or real"),
    ("parameters { @int i; }", "must be continuous"),
    ("data { int<lower=@0.5> i; }", "'lower' must be int"),
    ("data { vector[2] l; real<lower=@l> y; }", "must be int or real, not vector"),
    ("generated quantities { int i; vector[@i] y; }", "must be data"),
    ("transformed data { vector[@poisson_rng(1)] y; }", "cannot be random"),
    ("transformed data { @1 ~ normal(0, 1); }", "only in the model block"),
    ("generated quantities { real y = @target(); }", "allowed only in"),
    ("transformed parameters { real y = @normal_lupdf(1 | 0, 1); }", "only in the model block"),
    (make_functions("real @f(real y);"), "never defined"),
    (make_functions("void f() {} void @f() {}"), "already declared"),
    (make_functions("void f() {} real @f() { return 1; }"), "only in its result"),
    (make_functions("void f(real y); void @f(data real y) {}"), "'data' qualifiers"),
    (make_functions("real @exp(real y) { return y; }"), "is a built-in function"),
    (make_functions("void @reduce_sum() {}"), "cannot be overloaded"),
    (make_functions("real @f(int i) { if (i) return 1; }"), "without returning"),
    (
        make_functions("real @f(int i) { while (1) { if (i) break; return 1; } }"),
        "without returning",
    ),
    (make_functions("int f() { return @1.5; }"), "is int, but this value is real"),
    (make_functions("void f() { @return 1; }"), "cannot return a value"),
    (make_functions("void f(real y) { @y = 1; }"), "the argument 'y'"),
    (make_functions("void f(real y, real @y) {}"), "already declared"),
    (make_functions("int f(real y) { return to_int(@y); }"), "'data real y'"),
    (make_functions("real @f_lpdf(int y) { return 1; }"), "continuous first argument"),
    (make_functions("real @f_lpmf(real y) { return 1; }"), "integer first argument"),
    (make_functions("int @f_lcdf(real y) { return 1; }"), "must return real"),
    (make_functions("real @f_lupdf(real y) { return 1; }"), "cannot be declared"),
    (
        make_model("@f(1, 1);", "void f(int y, real z) {} void f(real y, int z) {}"),
        "f(int, int) is ambiguous",
    ),
    (
        make_model(
            "print(laplace_marginal(@f, (p,), 1, cov, (n,)));",
            CALLBACKS + "real f(vector y, real s) { return rough(y); }",
        ),
        "needs second derivatives",
    ),
]


@pytest.mark.parametrize(("text", "message"), INVALID, ids=[message for _, message in INVALID])
def test_invalid_program_reports_message_and_position(text, message):
    program = parse_text(text.replace("@", ""))
    with pytest.raises(StanError) as error_info:
        check_program(program)
    before = text.partition("@")[0].split("\n")
    position = error_info.value.position
    assert message in error_info.value.message
    assert (position.line, position.column) == (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_every_expression_is_typed(path):
    nodes = list(walk_tree(check_program(parse_file(path))))
    called = [node.call for node in nodes if isinstance(node, tree.CallStatement)]
    typed = [n for n in nodes if isinstance(n, tree.Expression | tree.Declaration)]
    assert typed
    assert [node for node in typed if node.type == VOID and node not in called] == []


def check_library_text(text):
    result_types = {
        ("check_it", (STRING, REAL)): VOID,
        ("keep", ()): INT,
        ("helper_lpdf", (VECTOR, INT)): REAL,
    }
    (function,) = parse_functions(text, "library.stan")
    return check_library_function(function, lambda name, types: result_types.get((name, types)))


def test_library_dialect_is_accepted():
    function = check_library_text("""
        real normal_lpdf(real y, vector var) {
          check_it("Label", y);
          jacobian += to_int(y);
          return keep() ? helper_lupdf(var | 1) : normal_lupdf(y, 0, y);
        }
    """)
    assert [format_node(statement) for statement in function.body.statements] == [
        "CallStatement(check_it('Label', y))",
        "Increment(to_int(y))",
        "Return(Conditional(keep(), helper_lpdf~(var, 1), normal_lpdf~(y, <real>0, y)))",
    ]


@pytest.mark.parametrize(
    ("body", "message"), [("y = 1;", "the argument 'y'"), ("other(y);", r"matches other\(real\)")]
)
def test_invalid_library_function_is_rejected(body, message):
    with pytest.raises(StanError, match=message):
        check_library_text(f"void f(real y) {{ {body} }}")
