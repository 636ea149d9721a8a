"""The results, errors and printed output of the generated `prepare`."""

import subprocess
import sys

import numpy as np
import pytest

from stanopencl.frontend.hoisted import HoistedExpression
from stanopencl.host import builtin_table, prepare
from stanopencl.library import catalogue
from stanopencl.runtime import host as runtime
from stanopencl.runtime.errors import DataError, FatalError, Rejection
from tests.host.running import check_source, compile_prepare, load_prepare


def get_error_message(text, data=None):
    with pytest.raises(DataError) as error_info:
        compile_prepare(text, "/some/directory/model.stan")(data)
    return str(error_info.value)


def test_results_have_python_scalars_and_declared_shapes():
    values = compile_prepare(
        """
        data { int N; matrix[N, 2] X; complex z; }
        transformed data {
          int flag = N > 1;
          int total = sum({N, N});
          real widened = N;
          real norm = sqrt(X[1] * X[1]');
          array[2] int index = sort_indices_desc(X[1]);
          array[0] vector[3] nothing = simplex_constrain(rep_array([1, 2]', 0));
          { real hidden = 1; }
        }
        """
    )({"N": 2, "X": [[3, 4], [0, 1]], "z": [1, 2]})
    scalars = {k: (type(v), v) for k, v in values.items() if not isinstance(v, np.ndarray)}
    assert scalars == {
        "N": (int, 2),
        "z": (complex, 1 + 2j),
        "flag": (int, 1),
        "total": (int, 4),
        "widened": (float, 2),
        "norm": (float, 5),
    }
    arrays = {k: (v.dtype, v.shape) for k, v in values.items() if isinstance(v, np.ndarray)}
    assert arrays == {"X": (float, (2, 2)), "index": (np.int64, (2,)), "nothing": (float, (0, 3))}


def test_tuples_are_returned_as_leaves():
    values = compile_prepare(
        """
        data { array[2] tuple(int, tuple(real, vector[2])) x; }
        transformed data { tuple(real, vector[2]) y = x[2].2; }
        """
    )({"x": [{"1": k, "2": {"1": k / 2, "2": [k, -k]}} for k in (1, 2)]})
    assert {name: np.asarray(value).tolist() for name, value in values.items()} == {
        "x.1": [1, 2],
        "x.2.1": [0.5, 1],
        "x.2.2": [[1, -1], [2, -2]],
        "y.1": 1,
        "y.2": [2, -2],
    }


@pytest.mark.parametrize("order", "CF")
def test_input_array_is_aliased_but_never_written(order):
    x = np.arange(6.0).reshape(2, 3).copy(order)
    x.flags.writeable = False
    values = compile_prepare(
        """
        data { matrix[2, 3] X; }
        transformed data {
          matrix[2, 3] same = X;
          matrix[2, 3] changed = X;
          changed[1, 2] = 9;
          vector[6] flat = to_vector(X);
        }
        """
    )({"X": x})
    assert np.shares_memory(values["same"], values["X"])
    assert values["changed"].tolist() == [[0, 9, 2], [3, 4, 5]]
    assert values["flat"].tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    "declaration, valid, invalid, message",
    [
        ("int<lower=1> x", 1, 0, "x is 0, but must be at least 1"),
        ("real<upper=1> x", 1, 1.0000001, "x is 1.0000001, but must be at most 1"),
        ("real<lower=0> x", np.inf, np.nan, "x is nan, but must be at least 0"),
        ("matrix<lower=0>[1, 2] x", [[0, 1]], [[0, -2]], "x[1, 2] is -2, but must be at least 0"),
        ("vector<upper=[1, 2]'>[2] x", [1, 2], [1, 3], "x[2] is 3, but must be at most 2"),
        ("tuple(int, real<lower=0>) x", (1, 2), (1, -2), "x.2 is -2, but must be at least 0"),
        (
            "array[2] simplex[2] x",
            [[1, 0], [0, 1]],
            [[1, 0], [1, 1]],
            "x[2] is not a valid simplex",
        ),
        ("ordered[2] x", [1, 2], [1, 1], "x[2] is 1, but must be greater"),
        ("positive_ordered[2] x", [1, 2], [-1, 1], "x[1] is -1"),
        ("unit_vector[2] x", [0.6, 0.8], [1, 1], "x is not a valid unit vector"),
        ("sum_to_zero_vector[2] x", [1, -1], [1, 1], "x does not sum to zero"),
        ("array[1] sum_to_zero_vector[2] x", [[1, -1]], [[1, 1]], "x[1] does not sum to zero"),
        ("sum_to_zero_matrix[2, 2] x", [[1, -1], [-1, 1]], np.eye(2), "x does not sum to zero"),
        ("row_stochastic_matrix[1, 2] x", [[0.5, 0.5]], [[1, 1]], "x is not a valid stochastic"),
        ("column_stochastic_matrix[1, 2] x", [[1, 1]], [[0.5, 0.5]], "x is not a valid stochastic"),
        ("cov_matrix[2] x", np.eye(2), [[1, 2], [2, 1]], "not positive definite"),
        ("cov_matrix[2] x", np.eye(2), [[1, 0], [0.5, 1]], "not symmetric"),
        ("corr_matrix[2] x", np.eye(2), 2 * np.eye(2), "x is not a valid correlation matrix"),
        ("cholesky_factor_cov[2] x", np.eye(2), np.ones((2, 2)), "x is not lower triangular"),
        ("cholesky_factor_cov[2, 1] x", [[1], [2]], [[-1], [2]], "x[1, 1] is -1"),
        ("cholesky_factor_corr[2] x", np.eye(2), 2 * np.eye(2), "x is not the Cholesky factor"),
    ],
)
def test_data_constraints_are_validated(declaration, valid, invalid, message):
    prepare = compile_prepare(f"data {{\n{declaration}; }}")
    assert prepare({"x": valid})
    with pytest.raises(DataError, match=r"^model\.stan:2: x") as error_info:
        prepare({"x": invalid})
    assert message in str(error_info.value)


def test_transformed_data_is_validated_at_the_end_of_the_block():
    text = "transformed data {\nreal<lower=0> x = -1;\nx = %s; }"
    assert compile_prepare(text % 2)() == {"x": 2}
    assert get_error_message(text % -3) == "model.stan:2: x is -3, but must be at least 0"


@pytest.mark.parametrize("size", [3, 300])
def test_vectorized_call_error_names_element_and_function(size):
    text = "data { int N; vector[N] s; } transformed data {\nreal lp = normal_lpdf(0 | 0, s); }"
    s = np.ones(size)
    s[2] = -1
    message = "model.stan:2: normal_lpdf: Scale parameter[3] is -1, but must be positive"
    assert get_error_message(text, {"N": size, "s": s}) == message


@pytest.mark.parametrize(
    "statement, message",
    [
        ("x = normal_lpdf([-1, 1] | 0, -1);", "4: normal_lpdf: Scale parameter is -1, but must"),
        ("x = log1p([0, -2])[1];", "4: log1p: x[2] is -2, but must be at least -1"),
        ("x = normal_rng(0, [1, 0])[1];", "4: normal_rng: Scale parameter[2] is 0, but must"),
        ("x = v[0];", "4: v: index 0 is out of range: must be between 1 and 2"),
        ("x = third(v);", "2: w: index 3 is out of range"),
        ("v = [1]';", "4: v: the left side of the assignment has size 2, the right 1"),
        ("if (v[1] < 0) x = 1;\nelse if (v[3] > 0) x = 2;", "5: v: index 3"),
        ("while (v[n] > 0) {\nx = v[1]; n += 1; }", "4: v: index 3"),
        ('reject("v is ", v, " {0} \\\\");', "4: v is [1,2] {0} \\\\"),
        ("n = endless(1);", "1: functions call each other more than"),
        ("n = 2000000000; n *= 2;", "3: n is 4000000000, but must be a 32-bit integer"),
    ],
)
def test_error_reports_source_line(statement, message):
    text = f"""functions {{ int endless(int n) {{ return endless(n); }}
        real third(vector w) {{ return w[3]; }} }}
        transformed data {{ real x; int n = 1; vector[2] v = [1, 2]';
        {statement} }}"""
    assert get_error_message(text).startswith(f"model.stan:{message}")


def test_missing_variable_reports_source_line():
    assert get_error_message("data {\nint N; }", {}).startswith(
        "model.stan:2: the data has no variable N"
    )


def test_print_uses_stan_formatting(capsys):
    compile_prepare(
        """transformed data {
          print("a'\\n ", 1, " ", 1.0 / 3, " ", 1e7, " ", 1 < 2, " ", [[1, 2], [3, 4.5]], {1, 2});
          print(1 + 2i, (1, [2]'), {(1, 2.5), (3, 4)});
        }"""
    )()
    lines = ["a'\\n 1 0.333333 1e+07 1 [[1,2],[3,4.5]][1,2]", "(1,2)(1,[2])[(1,2.5),(3,4)]"]
    assert capsys.readouterr().out.splitlines() == lines


def test_stan_names_do_not_collide_with_python_names():
    prepare = compile_prepare(
        """
        functions { real f_(real def) { return def; } real f(real None) { return 2 * None; } }
        data { int lambda; int lambda_; }
        transformed data { real user_f_ = f_(lambda) + f(lambda_); real prepare = user_f_; }
        """,
        'it\'s """ \\\n{{.stan',
    )
    assert prepare({"lambda": 1, "lambda_": 2})["prepare"] == 5


def test_seed_determines_draws():
    prepare = compile_prepare("transformed data { real x = normal_rng(0, 1); }")
    assert prepare(seed=1) == prepare(seed=1) != prepare(seed=2)


def test_hoisted_expression_errors_are_deferred():
    program = check_source(
        """data { vector[2] v; }
        generated quantities {
          real top = max(v);
          real outside = v[3];
          real negative = log1p(-v[2]);
          tuple(real, int) pair = (v[1], 2);
        }"""
    )
    hoisted = [
        HoistedExpression(f"#{node.name}", node.value, [()])
        for node in program.generated_quantities
    ]
    values = load_prepare(prepare.generate_host_code(program, hoisted))({"v": [1, 2]})
    assert (values["#top"], values["#pair.1"], values["#pair.2"]) == (2, 1, 2)
    assert isinstance(values["#outside"], FatalError)
    assert isinstance(values["#negative"], Rejection)
    assert str(values["#negative"]).startswith("model.stan:5: log1p: x is -2")


def test_unsupported_calls_are_found_in_user_functions():
    program = check_source(
        """functions {
          vector slope(real t, vector y, vector dy) { return dy + y; }
          real solved() { return dae(slope, [1]', [-1]', 0, {1.0})[1, 1]; }
        }
        transformed data { real a = 1; real b = solved(); }
        model { target += normal_lupdf(a | 0, 1); }"""
    )
    nodes = [*program.transformed_data, program.model[0].value]
    actual = [
        [(name, position.line) for name, position in prepare.find_unsupported_calls(program, n)]
        for n in nodes
    ]
    assert actual == [[], [("dae", 3)], [("normal_lupdf", 6)]]


def test_loops_nested_beyond_pythons_limit_are_unsupported():
    loops = "".join(f"for (i{k} in 1:1) " for k in range(25))
    program = check_source(f"transformed data {{ {loops} print(1); }}")
    [(reason, _)] = prepare.find_unsupported_calls(program, program.transformed_data[0])
    assert "nested" in reason


def test_scipy_is_imported_only_when_used():
    code = prepare.generate_host_code(
        check_source("transformed data { matrix[1, 1] Q = qr_thin_Q([[exp(1)]]); }")
    )
    check = "prepare(None, 1); import sys; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", "\n".join([*code.imports, code.text, check])], check=True)


def test_builtin_table_matches_runtime():
    for qualified_name in (*builtin_table.BUILTINS.values(), *builtin_table.HELPERS.values()):
        assert callable(eval(qualified_name, {"host": runtime}))
    assert set(builtin_table.HELPERS) <= set(catalogue.get_library_names())


def test_total_integer_division_matches_device():
    a, b = np.array([7, -7, 7, -7, 7]), np.array([2, 2, -2, -2, 0])
    assert runtime.quotient(a, b).tolist() == [3, -3, -3, 3, 0]
    assert runtime.remainder(a, b).tolist() == [1, -1, 1, -1, 0]
