"""A model in other processes, on other machines, and with corrupted caches."""

import copy
import gc
import multiprocessing
import os
import pickle
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

import stanopencl
from stanopencl.cli.main import main
from stanopencl.loader import load_text
from stanopencl.runtime.cmdstan.toolchain import find_cmdstan
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.modules import get_version
from stanopencl.runtime.opencl import context as contexts
from stanopencl.runtime.opencl.context import Context, get_context
from tests.processes import run_python

MODELS = Path(__file__).parents[1] / "models"
SCHOOLS = MODELS / "eight_schools.stan", MODELS / "eight_schools.json"
POINT = np.linspace(-1, 1, 10)
GRADIENT = methodcaller("log_density_gradient", POINT)
PRINT_DENSITY_SCRIPT = f"""import numpy, stanopencl
with stanopencl.load({str(SCHOOLS[0])!r}, {str(SCHOOLS[1])!r}) as model:
    print(model.backend, round(model.log_density_gradient(numpy.linspace(-1, 1, 10))[0], 9))
"""


def flatten_result(result):
    return np.append(*result).tolist()


@pytest.fixture(scope="module")
def density():
    with stanopencl.load(*SCHOOLS, backend="stan") as model:
        return round(model.log_density(POINT), 9)


@pytest.fixture
def module(tmp_path):
    main(["compile", str(SCHOOLS[0]), "-o", str(path := tmp_path / "schools.py")])
    return path


@pytest.mark.parametrize("backend", ["opencl", "stan"])
def test_model_works_in_spawned_pool(backend, module):
    models = [
        stanopencl.load(*SCHOOLS, backend=backend),
        runpy.run_path(str(module))["StanModel"](SCHOOLS[1], backend=backend),
    ]
    module.unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        actual = pool.map_async(GRADIENT, models).get(120)
    assert list(map(flatten_result, actual)) == [
        flatten_result(GRADIENT(model)) for model in models
    ]


def test_copy_preserves_data_and_seed():
    text = """data { matrix[3, 2] X; tuple(real, array[2] int) pair; }
    transformed data { real noise = normal_rng(0, 1); }
    parameters { vector[2] b; }
    model { X * b ~ normal(pair.1 + noise, pair.2[2]); }
    generated quantities { vector[2] values = singular_values(X * diag_matrix(b)); }"""
    X = np.arange(6.0).reshape(3, 2)
    model = load_text(text, {"X": X, "pair": (0.5, [1, 2])}, backend="opencl", seed=7)

    def compute_results(m):
        quantities = m.param_constrain([1, 2], include_gq=True, rng=m.new_rng(1))
        return [*flatten_result(m.log_density_gradient([1, 2])), *quantities]

    expected = compute_results(model)
    X[:] = np.nan
    unused = pickle.loads(pickle.dumps(model))
    model.close()
    assert type(unused) is type(model) and unused.param_names() == ["b.1", "b.2"]
    assert compute_results(copy.deepcopy(unused)) == compute_results(unused) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_fork_raises():
    model, fork_context = stanopencl.load(*SCHOOLS), multiprocessing.get_context("fork")

    def use_inherited_model():
        with pytest.raises(RuntimeError, match="spawn"), model:
            GRADIENT(model)

    with model._lock:
        (child := fork_context.Process(target=use_inherited_model, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0
    with fork_context.Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.map_async(GRADIENT, [model]).get(60)


def test_threads_compile_concurrently():
    def compute_gradient(n):
        text = f"parameters {{ real a; }} model {{ a ~ normal({n}, 1); }} // {os.urandom(8)}"
        return load_text(text, backend="opencl").log_density_gradient([0.0])[1][0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_gradient, range(4))) == [0, 1, 2, 3]


def test_close_frees_device_memory(request):
    gc.disable()
    request.addfinalizer(gc.enable)

    def get_live_matrix_ids():
        return {id(matrix) for matrix in get_context().matrices}

    before = get_live_matrix_ids()
    with stanopencl.load(*SCHOOLS) as model:
        GRADIENT(model), model.log_density(np.zeros((5, 10))), model.param_constrain(POINT)
        assert get_live_matrix_ids() - before
    assert get_live_matrix_ids() <= before
    with pytest.raises(RuntimeError, match="closed"):
        GRADIENT(model)


def test_two_models_run_on_two_devices(density):
    code = f"""import numpy, stanopencl
from stanopencl.runtime.opencl.devices import list_devices
files = {tuple(map(str, SCHOOLS))}
ids = [d.id for d in list_devices() if d.kind == "cpu"][:2]
models = [stanopencl.load(*files, device=id) for id in ids]
for model in 2 * models:
    print(model.device, round(model.log_density(numpy.linspace(-1, 1, 10)), 9))
"""
    lines = run_python("-c", code, POCL_DEVICES="pthread basic").stdout.splitlines()
    assert len(set(lines)) == 2 and [float(line.split()[-1]) for line in lines] == [density] * 4


def test_version_mismatch_requires_recompilation(module):
    text = module.read_text().replace(get_version(), "0.0.1+0")
    module.write_text(text.replace("runtime.model import", "runtime.since_removed import"))
    with pytest.raises(ImportError, match="0.0.1.*recompile.*eight_schools.stan"):
        runpy.run_path(str(module))


def test_missing_driver_falls_back_to_cmdstan(tmp_path, density):
    environment = {"OCL_ICD_VENDORS": tmp_path, "XDG_DATA_HOME": tmp_path}
    done = run_python("-c", PRINT_DENSITY_SCRIPT, CMDSTAN=find_cmdstan(), **environment)
    assert done.stdout == f"stan {density}\n"
    assert "no OpenCL driver" in done.stderr and "`stanopencl install pocl`" in done.stderr


@pytest.mark.parametrize("cause", ["cannot build", "float64"])
def test_unusable_driver_falls_back_to_cmdstan(cause, monkeypatch, capsys, density):
    info = get_context().info
    if cause == "float64":
        monkeypatch.setattr(contexts, "list_devices", lambda: [replace(info, float64=False)])
    else:
        build = Context._build_source
        monkeypatch.setattr(Context, "_build_source", lambda c, text, _: build(c, text, "-wrong"))
        monkeypatch.setattr(contexts, "_contexts", {})
    with stanopencl.load(*SCHOOLS) as model:
        assert model.backend == "stan" and round(model.log_density(POINT), 9) == density
    stderr = capsys.readouterr().err
    assert cause in stderr and "`stanopencl install pocl`" in stderr
    with pytest.raises(Unavailable, match=cause):
        stanopencl.load(*SCHOOLS, backend="opencl")


@pytest.mark.slow
def test_corrupted_cache_is_rebuilt(tmp_path, density):
    def run_model(cache=tmp_path / "cache"):
        return run_python(
            "-c", PRINT_DENSITY_SCRIPT, XDG_CACHE_HOME=cache, POCL_CACHE_DIR=""
        ).stdout

    def list_files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    def replace_with_junk(path):
        path.unlink()
        path.write_bytes(b"junk")

    def zero_after_header(path):
        content = path.read_bytes()
        path.write_bytes(content[:64] + bytes(len(content[64:])))

    expected = f"opencl {density}\n"
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: run_model(), range(3))) == [expected] * 3
    shared = [path for path in list_files() if "processes" not in path.parts]
    built = {path: path.stat().st_mtime_ns for path in shared if path.suffix in (".so", ".py")}
    assert {path.suffix for path in built} == {".so", ".py"}
    assert run_model() == expected and built == {path: path.stat().st_mtime_ns for path in built}
    for corrupt in (replace_with_junk, zero_after_header):
        for path in list_files():
            corrupt(path)
        assert run_model() == expected
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert run_model() == expected
