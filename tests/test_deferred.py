"""A large program with flags is compiled when its module is given data."""

import pickle
import runpy

import pytest

from stanopencl.cli.main import main
from stanopencl.compiler import defer_compilation
from stanopencl.frontend.parser import parse_text
from stanopencl.runtime.errors import Rejection

# With every call inlined, `level_16` has 2^16 calls to `level_0`.
FUNCTIONS = "real level_0(real x) { real y = x; y *= 2; return y; }\n" + "\n".join(
    f"real level_{n + 1}(real x) {{ return level_{n}(x) + level_{n}(2 * x); }}" for n in range(16)
)
PROGRAM = """
functions {
#include levels.stan
}
data { int depth; }
parameters { real a; }
model {
  if (depth == 16) target += level_16(a);
  else if (depth == 1) target += level_1(a);
  else target += check_sign(a);
}
"""
CHECK = '\nreal check_sign(real x) { if (x < 0) reject("negative"); return x; }'


def test_module_compiles_the_branches_for_each_data_set(tmp_path, capsys):
    (tmp_path / "levels.stan").write_text(FUNCTIONS + CHECK)
    (tmp_path / "model.stan").write_text(PROGRAM)
    assert main(["compile", str(tmp_path / "model.stan"), "--require-opencl"]) == 0
    assert "loading it compiles the branches" in capsys.readouterr().err
    for name in ("levels.stan", "model.stan"):
        (tmp_path / name).unlink()
    module = runpy.run_path(str(tmp_path / "model_opencl.py"))
    first = module["StanModel"]({"depth": 1}, backend="opencl")
    second = type(first)({"depth": 0}, backend="opencl")
    assert module["PROMOTED"] and isinstance(first, module["StanModel"])
    assert first.log_density_gradient([0.5]) == (3, [6])
    assert pickle.loads(pickle.dumps(second)).log_density_gradient([0.5]) == (0.5, [1])
    with pytest.raises(Rejection, match=r"negative.*'levels.stan', line 18"):
        second.log_density([-1.0])


@pytest.mark.parametrize(
    ("statement", "is_deferred"),
    [
        ("if (flag) target += level_16(a);", True),
        ("if (flag) target += level_1(a);", False),
        ("target += flag * level_16(a);", False),
        ("if (flag) target += level_16(a) + blocked(b);", True),
        ("if (flag) target += level_16(a) + blocked(b) + blocked(a);", False),
    ],
)
def test_only_a_large_program_with_flags_and_no_blocker_is_deferred(statement, is_deferred):
    text = f"""
    functions {{ {FUNCTIONS} real blocked(real x) {{ return x + norm(to_complex(x, 1)); }} }}
    data {{ int flag; real b; }}
    parameters {{ real a; }}
    model {{ {statement} }}
    """
    assert bool(defer_compilation(parse_text(text), "model.stan")) == is_deferred
