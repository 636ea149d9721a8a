"""User identifiers and strings are escaped in Python, in OpenCL C and in the output."""

import runpy

import numpy as np
import pytest

import stanopencl
from stanopencl.cli.main import main
from stanopencl.loader import load_text
from stanopencl.runtime.errors import Rejection

NAMES = """
    lambda kernel half self np def None yield import global local constant uint double2 size seed
    host special prepare generate Model Array group lane worker way slot status options scratch
    shared point result first end live faults reals ints t1 c0 WIDTH GROUP PHASE NAN INFINITY M_PI
    stan_safe stan_other gradient_1 file text engine stan close backend device x_ x_COUNT x_opencl
""".split()  # noqa: SIM905
ESCAPES = """'; raise SystemExit('{{ 7 * 7 }}{% end %} */ \\ \''' ??/ %s {0} \\"""


@pytest.mark.parametrize("role", ["data", "parameter", "local", "index", "function"])
@pytest.mark.sampled(3)
def test_variable_accepts_any_name(role):
    names = [name for name in NAMES if role != "function" or name != "size"]

    def emit_all(line):
        return "\n".join(line.format(name) for name in names)

    loop = "for (n in 1:N) {{ {} }}"
    text = {
        "data": f"""data {{ int N; {emit_all("vector[N] {};")} }}
            transformed data {{ vector[N] both = rep_vector(0, N); {emit_all("both += {};")} }}
            parameters {{ real a; }}
            model {{ {emit_all("target += a * {} / 2;")} target += a * both / 2; }}""",
        "parameter": f"""data {{ int N; }} parameters {{ real a; {emit_all("vector[N] {};")} }}
            model {{ {emit_all("target += a * {};")} }}""",
        "local": f"""data {{ int N; }} parameters {{ real a; }} model {{
            {loop.format(emit_all("vector[2] {0} = [a, 0]'; target += {0}[1 + (n < 0)];"))} }}""",
        "index": f"""data {{ int N; }} parameters {{ real a; }}
            model {{ {emit_all("for ({0} in 1:N) target += a * ({0} > 0);")} }}""",
        "function": f"""functions {{ {emit_all("real {0}(real x) {{ return x; }}")} }}
            data {{ int N; }} transformed data {{ real one = 1; {emit_all("one = {}(one);")} }}
            parameters {{ real a; }}
            model {{ {loop.format(emit_all("target += {}(a * one);"))} }}""",
    }[role]
    with load_text(text, {"N": 50} | dict.fromkeys(names, np.ones(50)), backend="opencl") as model:
        value, gradient = model.log_density_gradient(np.ones(model.param_unc_num()))
    assert value == gradient[0] == 50 * len(names)


@pytest.mark.parametrize(
    "stem",
    [
        "lambda",
        "np",
        "2 mödèl.v1",
        ESCAPES.replace("/", "") + '"""\n# x',
        "coding=rot13",
    ],
)
def test_comments_strings_and_file_names_are_escaped(stem, tmp_path):
    path = tmp_path / f"{stem}.stan"
    path.write_text(
        f"""transformed data {{ if (0) print("{ESCAPES} "); }} // {ESCAPES}
        parameters {{ real a; }} // \"\"\" {ESCAPES}
        model {{
          if (a > 9) reject("{ESCAPES} ", a); // \"\"\" stan_unknown(1) \f\x85\u2028 {ESCAPES}
          a ~ std_normal(); /* \"\"\" */ print("{ESCAPES} ");
        }}""",
        encoding="utf-8",
    )
    assert main(["compile", str(path)]) == 0
    model = runpy.run_path(str(tmp_path / f"{stem}_opencl.py"))["StanModel"](backend="opencl")
    assert model.log_density_gradient([2.0]) == (-2, [-2])
    with pytest.raises(Rejection) as caught:
        model.log_density([10.0])
    assert str(caught.value).startswith(f"{ESCAPES} 10") and path.name in str(caught.value)
    fit = stanopencl.sample(path, chains=1, iter_warmup=20, iter_sampling=9, show_progress=False)
    assert fit.stan_variable("a").shape == (9,)
