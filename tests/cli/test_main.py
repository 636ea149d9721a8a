import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from stanopencl.cli import check
from stanopencl.cli.main import main
from stanopencl.runtime.model import Model
from tests.processes import run_python

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    sources = ("tests/golden/*.stan", "tests/cli/*.stan", "models/eight_schools.*")
    for path in (path for pattern in sources for path in ROOT.glob(pattern)):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_compile_is_deterministic_and_imports_no_runtime_library():
    code = (
        "import sys; from stanopencl.cli.main import main; main(sys.argv[1:]);"
        "print({'numpy', 'pyopencl', 'scipy'} & sys.modules.keys())"
    )
    for seed in "12":
        arguments = ("compile", ROOT / "models/multilevel.stan", "-o", f"{seed}.py")
        assert run_python("-c", code, *arguments, PYTHONHASHSEED=seed).stdout == "set()\n"
    assert Path("1.py").read_bytes() == Path("2.py").read_bytes()


def test_generated_module_does_not_import_compiler():
    main(["compile", "eight_schools.stan"])
    code = (
        "import sys, eight_schools_opencl as m;"
        "m.StanModel('eight_schools.json', backend='opencl');"
        "print({'lark', 'stanopencl.compiler'} & sys.modules.keys())"
    )
    done = run_python("-c", code)
    assert done.stdout == "set()\n" and "runs on OpenCL device" in done.stderr


def test_compile_overwrites_only_generated_files(capsys, directory):
    assert main(["compile", "promoted.stan", "-o", "out.py"]) == 0
    assert main(["compile", "grouped.stan", "-o", "out.py"]) == 0
    assert "grouped.stan" in Path("out.py").read_text()
    Path("out.py").write_text("mine = 1\n")
    assert main(["compile", "promoted.stan", "-o", "out.py"]) == 1
    assert "did not generate it" in capsys.readouterr().err
    assert Path("out.py").read_text() == "mine = 1\n" and not list(directory.glob(".*"))


def test_require_opencl_writes_nothing():
    assert main(["compile", "blocked.stan", "--require-opencl"]) == 3
    assert not Path("blocked_opencl.py").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.stan"], "absent.stan"),
        (["promoted.stan", "-o", "absent/out.py"], "absent/out.py"),
        (["promoted.stan", "--data", "eight_schools.json"], "no variable N"),
    ],
)
def test_compile_reports_invalid_input(arguments, message, capsys):
    assert main(["compile", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_usage_error_exits_with_2():
    assert run_python("-m", "stanopencl", "compile").returncode == 2


def test_compile_searches_include_paths(directory):
    (directory / "parts").mkdir()
    (directory / "parts/prior.stan").write_text("a ~ std_normal();")
    Path("whole.stan").write_text("parameters { real a; }\nmodel {\n#include prior.stan\n}")
    assert main(["compile", "whole.stan"]) == 1
    assert main(["compile", "whole.stan", "-I", "parts"]) == 0
    assert runpy.run_path("whole_opencl.py")["StanModel"](backend="opencl").log_density([2]) == -2


def test_compile_prints_json_report(capsys):
    main(["compile", "blocked.stan", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert [(b["line"], b["parameters"]) for b in report["blockers"]] == [
        (11, ["rate", "A"]),
        (12, ["A"]),
    ]
    main(["compile", "promoted.stan", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert report["promoted"] and sorted(report["copied_data"]) == ["x", "y"]


def test_specialized_module_accepts_other_data():
    np.savez("tiny.npz", N=1, x=[1.0], y=[1.0])
    main(["compile", "promoted.stan", "--data", "tiny.npz"])
    x = np.linspace(0, 1, 50_000)
    model = runpy.run_path("promoted_opencl.py")["StanModel"]({"N": len(x), "x": x, "y": 3 * x})
    assert model.log_density_gradient([1.0])[1] == pytest.approx([2 * x @ x], rel=1e-12)


def test_devices_lists_default(capsys):
    assert main(["devices"]) == 0
    assert "* the default" in capsys.readouterr().out


@pytest.mark.slow
def test_check_detects_mismatch(capsys, monkeypatch):
    arguments = ["check", "eight_schools.stan", "--data", "eight_schools.json"]
    assert main(arguments) == 0
    assert capsys.readouterr().out.count("us for a gradient") == 2
    original = Model.log_density_gradient

    def perturb_gradient(self, point):
        value, gradient = original(self, point)
        return value, gradient * (1 + 1e-7 * (self.backend == "opencl"))

    monkeypatch.setattr(Model, "log_density_gradient", perturb_gradient)
    assert main(arguments) == 1
    assert "MISMATCH" in capsys.readouterr().out
    monkeypatch.setattr(check, "find_approximate_functions", lambda program: {"normal_lcdf": 1e-4})
    assert main(arguments) == 0


def test_profile_names_the_slow_line_and_why_it_is_serial(directory):
    Path("filter.stan").write_text("""data { int N; }
parameters { real a; vector[N] x; }
model {
  x ~ std_normal();
  real level = 0;
  for (n in 1:N) {
    level = sin(a * level + x[n]);
    target += level;
  }
}""")
    np.savez("size.npz", N=20_000)
    command = ("check", "filter.stan", "--data=size.npz", "--profile")
    done = run_python("-m", "stanopencl", *command, CMDSTAN=directory)
    assert done.returncode == 0 and "nothing was compared" in done.stderr
    assert re.search(r"^ *[\d,]+ us +\d+%  gradient_", done.stdout, re.MULTILINE)
    serial = re.findall(r"filter.stan:(\d+).*\n +serial: (.*)", done.stdout)
    assert set(serial) == {("6", "loop-carried dependence on `level`")}
    assert "filter.stan:4: x ~ std_normal();" in done.stdout


def test_missing_cmdstan_error_names_install_command(directory):
    main(["compile", "blocked.stan"])
    environment = {
        "CMDSTAN": "",
        "CONDA_PREFIX": "",
        "HOME": str(directory),
        "XDG_DATA_HOME": str(directory),
    }
    done = run_python("-c", "import blocked_opencl as m; m.StanModel()", **environment)
    assert "stanopencl install cmdstan" in done.stderr
