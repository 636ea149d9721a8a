"""`load` compiles only the branches that the data's flags select."""

import pytest

from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_text
from stanopencl.loader import load_text, read_flags
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import Rejection, Unavailable
from stanopencl.runtime.modules import execute_module

BLOCKED = """
functions {
  int is_empty(int n) { if (n > 0) return 0; return 1; }
  real apply_link(real x, int link) {
    if (link == 1) return exp(x);
    else if (link == 2) return norm(to_complex(x, 1));
    else reject("unknown link");
  }
}
data { int N; int family; }
transformed data {
  int link = 1;
  if (family > 1 && N > 0) link = family;
}
parameters { real a; }
model {
  array[2] int ids = {link, a > 0};
  target += apply_link(a, ids[1]) + (is_empty(N) ? norm(to_complex(a, 2)) : N * a);
}
"""

BRANCHES = """
functions {
  real pick(real x, int k) {
    if (k > 0) { if (k != 2) return x; } else return 3 * x;
    return 5 * x;
  }
}
data { int A; int B; int unused; }
transformed data {
  int looped = 0;
  for (i in 1:A) looped += 1;
  int joined = 0;
  if (sqrt(2.0 * B) > 1) joined = 2;
  int derived = A ? B - 1 : -B;
}
parameters { real a; }
model {
  if (looped) target += a;
  if (joined >= 1 || A * B == 40) target += 10 * a;
  if (a > 0 && derived <= 0) target += 100 * a;
  if (!(B < 20)) target += 1000 * a;
  target += 10000 * pick(a, B);
  1 ~ normal(0, A > 0 ? 2 : a);
}
"""


def test_blocker_in_an_unselected_branch_is_ignored():
    assert not compile_program(parse_text(BLOCKED), "model.stan").promotion.is_promoted
    with load_text(BLOCKED, {"N": 300, "family": 0}, backend="opencl") as model:
        assert model.log_density_gradient([0.0]) == (1, [301])
    for data in ({"N": 300, "family": 2}, {"N": 0, "family": 1}):
        with pytest.raises(Unavailable, match="complex numbers"):
            load_text(BLOCKED, data, backend="opencl")


def test_selected_branch_still_rejects():
    model = load_text(BLOCKED, {"N": 3, "family": 5}, backend="opencl")
    with model, pytest.raises(Rejection, match="unknown link"):
        model.log_density([0.0])


def test_specialized_module_equals_the_general_one():
    general = execute_module(compile_program(parse_text(BRANCHES), "model.stan").module).StanModel
    for a, b in ((0, 0), (2, 2), (2, 20)):
        data = {"A": a, "B": b, "unused": 0}
        with general(data, backend="opencl") as expected, load_text(BRANCHES, data) as actual:
            assert actual.log_density([0.5]) == pytest.approx(expected.log_density([0.5]), 1e-14)


def test_large_and_unused_values_do_not_distinguish_modules():
    first, second = (
        read_flags(parse_text(BRANCHES), Data({"A": 1, "B": b, "unused": b})) for b in (300, 3000)
    )
    assert first == second and first.keys() == {"A", "B"}


def test_recursion_that_a_constant_argument_rules_out_has_no_stack():
    text = """
    functions {
      real truncate(real x, real bound) {
        if (is_inf(bound)) return 2 * x;
        return truncate(x, positive_infinity()) - bound * truncate(x, positive_infinity());
      }
    }
    data { int flag; }
    parameters { real a; }
    model { target += truncate(a, flag ? 3 : positive_infinity()); }
    """
    for flag, expected in ((0, 2), (1, -4)):
        parsed, data = parse_text(text), Data({"flag": flag})
        module = compile_program(parsed, "model.stan", flags=read_flags(parsed, data)).module
        assert ("_stack" in module) == bool(flag)
        model = execute_module(module).StanModel(data, backend="opencl")
        assert model.log_density_gradient([1.0]) == (expected, [expected])
