"""Run the test models' kernels in Oclgrind, which reports bad accesses and races.

    python scripts/oclgrind.py [--quick]

Each model runs as on a GPU and as on a CPU. `--quick` takes only the workloads, at small sizes and
as on a GPU. Oclgrind cannot run the inline PTX that only NVIDIA's driver takes.
"""

import argparse
import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import stanopencl  # noqa: E402
from stanopencl.cost_model import create_device_profile  # noqa: E402
from stanopencl.runtime.opencl.context import get_context  # noqa: E402
from stanopencl.runtime.opencl.kernel import Access, Kernel  # noqa: E402
from stanopencl.runtime.opencl.matrix import DeviceMatrix  # noqa: E402
from tests import summaries  # noqa: E402
from tests.inference.sampler import SCHEDULES, force_schedule  # noqa: E402
from tests.inference.test_nuts import verify_trees  # noqa: E402
from tests.models import cases  # noqa: E402
from tests.models.test_models import compile_generic_module  # noqa: E402

RACY_KERNEL = "kernel void race(global int* x) { x[0] = get_global_id(0); }"
QUICK_CASES = [
    ("logistic_glm", "N=1500 K=30"),
    ("logistic_glm", "N=9 K=300"),
    ("irt_2pl", "I=5 J=300 N=1500"),
    ("mixture", "N=1500 K=3"),
    ("multilevel", "N=1500 K=3 J=40 M=5"),
    ("softmax", "N=700 K=4 C=3"),
    ("survival", "N=1500 K=2 J=10"),
    ("ordinal", "N=1500 K=2 C=7 J=10"),
    ("hmm_panel", "S=300 T=4 K=2"),
    ("spatial", "N=1500 E=2000"),
    ("gp", "N=35"),
]
SAMPLER_OPTIONS = {"chains": 2, "iter_warmup": 3, "iter_sampling": 2, "max_treedepth": 3, "seed": 1}


def cap_sizes(case, maximum):
    return replace(case, sizes=re.sub(r"\d+", lambda n: str(min(int(n[0]), maximum)), case.sizes))


def select_cases(quick):
    """Oclgrind is thousands of times slower than a device, so the largest sizes are capped."""
    if quick:
        return [cases.Case(cases.MODELS / f"{name}.stan", sizes) for name, sizes in QUICK_CASES]
    cubic = cases.DENSE + [case for case in cases.WORKLOADS if case.path.stem == "gp"]
    all_cases = cases.WORKLOADS + cases.DENSE
    return list(dict.fromkeys(cap_sizes(case, 65 if case in cubic else 3001) for case in all_cases))


def run_cases(quick):
    context, log = get_context(), Path(os.environ["OCLGRIND_LOG"])
    assert context.info.platform == "Oclgrind"
    profiles = {
        "GPU": context.profile,
        "CPU": create_device_profile(replace(context.info, kind="cpu")),
    }
    for kind, context.profile in list(profiles.items())[: 1 if quick else None]:
        for case in select_cases(quick):
            with contextlib.redirect_stderr(io.StringIO()):
                model = compile_generic_module(case.path).StanModel(case.data, backend="opencl")
            with model:
                points = summaries.make_points(model)
                values, gradients = model.log_density_gradient(points)
                assert np.isfinite(gradients).all()
                assert np.isclose(model.log_density(points[0]), values[0])
                model.param_unconstrain(model.param_constrain(points[0]))
            print(f"{kind}: {case}", flush=True)
            if log.read_text():
                return log.read_text()
        schools = cases.MODELS / "eight_schools.stan"
        for count in (8, 3000):
            data = cases.Case(schools, f"J={count}").data
            stanopencl.sample(
                schools, data, backend="opencl", show_progress=False, **SAMPLER_OPTIONS
            )
        for schedule in SCHEDULES[-1:] if quick else SCHEDULES:
            with force_schedule(schedule):
                verify_trees("blocks plus low rank", 2)
        if log.read_text():
            return log.read_text()
    buffer = DeviceMatrix(context, 1, dtype=np.int32)
    Kernel(context, RACY_KERNEL, "race", [Access.OUT])(2, 1, buffer).wait()
    return 0 if "data race" in log.read_text() else "Oclgrind did not report a deliberate data race"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if "OCLGRIND_LOG" in os.environ:
        return run_cases(options.quick)
    with tempfile.TemporaryDirectory() as directory:
        checks = ["--data-races", "--uniform-writes", "--max-errors", "20"]
        checks += ["--build-options", "-Drestrict="]  # it cannot run what Clang makes of that
        command = ["oclgrind", *checks, "--log", Path(directory, "log"), sys.executable, *sys.argv]
        return subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": directory}).returncode


if __name__ == "__main__":
    sys.exit(main())
