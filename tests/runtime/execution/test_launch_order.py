from dataclasses import replace
from itertools import combinations
from random import Random

import numpy as np
import pytest

from stanopencl.cost_model import create_device_profile
from stanopencl.runtime.description import DenseStep, KernelStep
from stanopencl.runtime.execution.launch_config import configure_launch
from stanopencl.runtime.execution.launch_order import merge_launches, order_launches, split_phases
from stanopencl.runtime.execution.launch_plan import get_stages
from stanopencl.runtime.opencl.context import get_context
from tests import devices
from tests.schedules import compile_text, create_model

SMALL, LARGE = 10, 10**6


@pytest.fixture(params=[devices.H100, devices.CPU], ids=["H100", "CPU"])
def profile(request):
    return create_device_profile(request.param)


def make_kernel(name, extent, arrays, **fields):
    return KernelStep(name, arrays, extent, 100, **fields)


def order_steps(steps, profile):
    """Return each launch as its stages, and each stage as its steps."""
    configured = [s if isinstance(s, DenseStep) else configure_launch(s, profile) for s in steps]
    return list(map(get_stages, order_launches(configured)))


def format_launches(steps, profile):
    """Return a string for each launch, with a space between stages."""
    return [
        " ".join("".join(step.name for step in stage) for stage in launch)
        for launch in order_steps(steps, profile)
    ]


@pytest.mark.parametrize("accesses", ["rr", "rw", "wr", "ww", "ra", "ar", "aw", "aa"])
def test_only_readers_of_an_array_run_concurrently(accesses, profile):
    for extent, sequential in ((SMALL, ["A B"]), (LARGE, ["A", "B"])):
        steps = [make_kernel(n, extent, {"x": a}) for n, a in zip("AB", accesses, strict=True)]
        assert format_launches(steps, profile) == (["AB"] if accesses == "rr" else sequential)


def test_independent_small_kernel_joins_a_grid(profile):
    steps = [make_kernel("a", SMALL, {"x": "w"}), make_kernel("B", LARGE, {"y": "w"})]
    assert format_launches(steps, profile) == ["Ba"]


def test_small_kernels_share_a_launch_on_each_side_of_a_grid(profile):
    steps = [make_kernel(name, LARGE if name.isupper() else SMALL, {"x": "rw"}) for name in "abCde"]
    assert format_launches(steps, profile) == ["a b", "C", "d e"]


def test_status_is_read_after_concurrent_checks(profile):
    steps = [make_kernel(n, LARGE, {}, status=a) for n, a in zip("ABC", "aar", strict=True)]
    assert format_launches(steps, profile) == ["AB", "C"]


def test_idle_steps_are_dropped(profile):
    steps = [
        make_kernel("a", 0, {}),
        make_kernel("b", LARGE, {}, enabled=False),
        DenseStep("c", {}, "product", (), (), enabled=False),
        make_kernel("d", 0, {}, buffer_count="copies"),
    ]
    assert format_launches(steps, profile) == []


def test_random_programs_keep_their_dependences(profile):
    random = Random(0)
    for _ in range(200):
        steps = []
        for name in "abcdefgh":
            arrays = {
                x: random.choice(["r", "r", "w", "a", "rw"]) for x in random.sample("uvwxyz", 2)
            }
            kernels = (make_kernel(name, extent, arrays) for extent in (SMALL, SMALL, LARGE))
            steps.append(random.choice([*kernels, DenseStep(name, arrays, "product", (), ())]))
        launches = order_steps(steps, profile)
        stages = [stage for launch in launches for stage in launch]
        assert sorted(step.name for stage in stages for step in stage) == list("abcdefgh")
        stage_of = {step.name: index for index, stage in enumerate(stages) for step in stage}
        for first, second in combinations(steps, 2):
            for array in first.arrays.keys() & second.arrays.keys():
                if (accesses := first.arrays[array] + second.arrays[array]) == "aa":
                    assert stage_of[first.name] != stage_of[second.name]
                elif accesses != "rr":
                    assert stage_of[first.name] < stage_of[second.name]
        # A barrier cannot order the work-groups of a grid.
        staged = (s for launch in launches if launch[1:] for stage in launch for s in stage)
        assert all(step.extent == SMALL for step in staged)


def test_short_launches_are_merged_around_a_long_one():
    profile = create_device_profile(devices.H100)
    extents = {"a": SMALL, "B": 10**5, "C": 10**5, "d": SMALL, "e": SMALL, "F": 10**8, "g": SMALL}
    configs = [configure_launch(make_kernel(*x, {"x": "rw"}), profile) for x in extents.items()]
    phases = [
        ["".join(c.kernel.name for stage in phase for c in stage) for phase in split_phases(launch)]
        for launch in merge_launches(order_launches(configs), profile)
    ]
    assert phases == [["a", "B", "C", "de"], ["F"], ["g"]]


def test_merged_launch_gives_the_same_bits_in_every_call(monkeypatch):
    compilation = compile_text("""
        data { int N; } parameters { vector[N] x; real<lower=0> s; }
        model { vector[N] p = softmax(s * x); p ~ normal(mean(p .* x), x[1]); }""")
    context, results = get_context(), []
    points = np.random.default_rng(0).normal(0, 0.1, (5, 50_001))
    points[:, 0] = [1, 2, -1, 3, 4]
    for max_merged_work in (0, 10**9):
        profile = replace(
            context.profile, max_merged_work=max_merged_work, launch_work=100, max_group_count=50
        )
        monkeypatch.setattr(context, "profile", profile)
        with create_model(compilation, {"N": 50_000}) as model:
            calls = (model.log_density_gradient(points[:count]) for count in (2, 5, 2, 2))
            results.append([np.column_stack(result) for result in calls])
            launch_count = len(model.engine.get_executable("gradient").call.plan.launches)
        assert launch_count == 1 if max_merged_work else launch_count > 4
    assert np.isfinite(results[0][1][:, 0]).tolist() == [True, True, False, True, True]
    np.testing.assert_equal(*results)
