from dataclasses import replace

import pytest

from stanopencl.cost_model import create_device_profile
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.description import Code, KernelStep, PrivateArray, Program, Sizes
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.execution.launch_config import (
    choose_array_order,
    choose_build_options,
    configure_launch,
    configure_steps,
)
from tests import devices

H100, CPU = map(create_device_profile, (devices.H100, devices.CPU))


def configure_kernel(profile, extent, work=100, **fields):
    return configure_launch(KernelStep("kernel", {}, extent, work, **fields), profile)


@pytest.mark.parametrize(
    ("profile", "extent", "fields", "expected"),
    [
        (H100, 0, {}, 1),
        (H100, 1000, {}, 1),
        (H100, 10_000, {}, 40),
        (H100, 10**7, {}, 8 * 132),
        (H100, 10**7, {"buffer_count": "copies"}, 4 * 132),
        (
            H100,
            10**7,
            {"buffer_count": "c", "privates": {"t": PrivateArray("real", (8,))}},
            2 * 132,
        ),
        (CPU, 100, {}, 1),
        (CPU, 1000, {}, 4),
        (CPU, 20_000, {}, 20),
        (CPU, 10**7, {}, 128),
    ],
)
def test_group_count(profile, extent, fields, expected):
    config = configure_kernel(profile, extent, **fields)
    assert config.group_count == expected
    assert config.work_item_count == expected * profile.group_size


@pytest.mark.parametrize(
    ("extent", "trip_count", "element_count", "expected"),
    [
        pytest.param(10**6, 8, 0, 1, id="short rows"),
        pytest.param(10**6, 30, 0, 4, id="coalescing"),
        pytest.param(10**6, 200, 0, 16, id="coalescing of long rows"),
        pytest.param(10**6, 10**4, 0, 32, id="at most a sub-group"),
        pytest.param(1000, 20, 0, 8, id="occupancy"),
        pytest.param(10, 10**4, 0, 256, id="occupancy needs a work-group"),
        pytest.param(10**6, 20, 40, 2, id="registers"),
        pytest.param(10**6, 1000, 1000, 256, id="registers need a work-group"),
    ],
)
def test_lane_count(extent, trip_count, element_count, expected):
    privates = {"t": PrivateArray("real", (element_count,), 0, "lanes")}
    fields = {"lane_loops": {"lanes": trip_count}, "privates": privates}
    config = configure_kernel(H100, extent, **fields)
    assert config.lane_count == expected
    assert config.private_shapes == {"t": (max(-(-element_count // expected), 1),)}
    assert configure_kernel(CPU, extent, **fields).lane_count == 1


@pytest.mark.parametrize(("has_barriers", "expected"), [(False, 1), (True, 32)])
def test_short_loop_is_shared_only_if_barriers_require_it(has_barriers, expected):
    lane_loops = {"long": 1000, "short": 3}
    config = configure_kernel(H100, 10**6, lane_loops=lane_loops, has_barriers=has_barriers)
    assert config.loop_lane_counts == {"long": 32, "short": expected}


@pytest.mark.parametrize("profile", [H100, CPU], ids=["H100", "CPU"])
def test_large_private_array_spills_and_bounds_the_work_items(profile):
    privates = {"large": PrivateArray("real", (10**6,)), "small": PrivateArray("real", (4,))}
    config = configure_kernel(profile, 10**7, 10**6, privates=privates, transposed_columns=0)
    assert (config.spilled_arrays, config.variant) == (("large",), Variant.SCALAR)
    assert config.work_item_count == profile.scratch_bytes // (8 * 10**6)
    assert config.group_count == -(-config.work_item_count // config.active_count)


@pytest.mark.parametrize(
    ("profile", "extent", "fields", "expected"),
    [
        (CPU, 1000, {"transposed_columns": 8}, Variant.SIMD),
        (CPU, 1000, {}, Variant.SCALAR),
        (CPU, 3, {"transposed_columns": 8, "work": 10**6}, Variant.SCALAR),
        (CPU, 8, {"transposed_columns": 8}, Variant.SCALAR),
        (CPU, 1000, {"transposed_columns": 10**5}, Variant.SCALAR),
        (H100, 1000, {"transposed_columns": 8, "lane_loops": {"k": 100}}, Variant.SCALAR),
        (replace(H100, inline_ptx=False), 1000, {"lane_loops": {"k": 100}}, Variant.UNIFORM),
        (replace(H100, inline_ptx=False), 1000, {}, Variant.SCALAR),
    ],
)
def test_variant(profile, extent, fields, expected):
    assert configure_kernel(profile, extent, **fields).variant is expected


def test_extent_that_would_overflow_an_index_is_unavailable():
    with pytest.raises(Unavailable, match="2,147,483,647 iterations"):
        configure_kernel(H100, 2**31 - 1)


def test_partial_buffer_count_is_the_group_count():
    def describe_program(sizes):
        producer = KernelStep("producer", {}, 10_000, 100, buffer_count="copies")
        disabled = replace(producer, name="disabled", extent=1, enabled=False)
        consumer = KernelStep("consumer", {}, 1, sizes["copies"])
        return Program(call=Code(steps=(producer, disabled, consumer)))

    sizes = Sizes(copies=1)
    _, (producer, _, consumer) = configure_steps(describe_program, sizes, "call", H100)
    assert sizes["copies"] == producer.group_count == consumer.kernel.work == 40


def test_array_order():
    assert choose_array_order((1000, 100), True, H100) == "C"
    assert choose_array_order((1000, 100), False, H100) == "F"
    assert choose_array_order((1000, 8), True, H100) == "F"
    assert choose_array_order((1000, 8), False, CPU) == "C"


def test_register_limit_is_lifted_for_few_long_iterations():
    assert choose_build_options([configure_kernel(H100, 1000, 10**5)], H100) == ""
    for extent, work in ((10**6, 10**5), (10_000, 100)):
        assert "maxrregcount" in choose_build_options([configure_kernel(H100, extent, work)], H100)


def test_few_long_iterations_are_spread_over_compute_units():
    configs = [configure_kernel(H100, extent, 10**6) for extent in (100, 2000, 10**5)]
    assert [(c.group_count, c.active_count) for c in configs] == [(4, 32), (32, 64), (391, 256)]
