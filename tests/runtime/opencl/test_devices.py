import dataclasses

import pytest

from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl import devices
from stanopencl.runtime.opencl.devices import choose_device, describe_devices, list_devices
from stanopencl.runtime.opencl.drivers import POCL


def make_device(id, platform, name, kind, gibibytes, float64=True, integrated=False):
    return dataclasses.replace(
        list_devices()[0],
        id=id,
        platform=platform,
        name=name,
        kind=kind,
        memory=gibibytes << 30,
        float64=float64,
        shares_host_memory=integrated,
        compute_units=8,
        driver="1.0",
    )


@pytest.fixture
def machine():
    return [
        make_device("0:0", POCL, "Xeon", "cpu", 512),
        make_device("0:1", POCL, "H100", "gpu", 81),
        make_device("1:0", "Intel", "Iris", "gpu", 256, integrated=True),
        make_device("1:1", "Intel", "Arc", "gpu", 128, float64=False),
        make_device("2:0", "NVIDIA CUDA", "T4", "gpu", 16),
        make_device("2:1", "NVIDIA CUDA", "H100", "gpu", 80),
        make_device("3:0", "NVIDIA CUDA", "H100", "gpu", 80),
    ]


@pytest.mark.parametrize(
    ("selector", "id"),
    [
        (None, "2:1"),
        ("0:0", "0:0"),
        ("3:0", "3:0"),
        ("h100", "2:1"),
        ("t4", "2:0"),
        ("cuda", "2:1"),
    ],
)
def test_selector_chooses_the_best_match(machine, selector, id):
    assert choose_device(machine, selector).id == id


def test_cpu_is_chosen_over_a_gpu_without_float64(machine):
    assert choose_device([machine[3], machine[0]]).name == "Xeon"


@pytest.mark.parametrize("selector", ["0:2", "9:0", "Radeon"])
def test_wrong_choice_lists_the_devices(machine, selector):
    with pytest.raises(Unavailable, match=f"(?s){selector}.*0:0  Xeon.*3:0  H100"):
        choose_device(machine, selector)


def test_no_float64_and_no_driver_say_what_to_do(machine):
    with pytest.raises(Unavailable, match=r"float64, which 1:1 \(Arc\) lacks; choose 2:1"):
        choose_device(machine, "Arc")
    with pytest.raises(Unavailable, match="float64.*`stanopencl install pocl`"):
        choose_device([machine[3]])
    with pytest.raises(Unavailable, match="no OpenCL driver.*`stanopencl install pocl`"):
        choose_device([])


def test_description_lists_every_device(machine, monkeypatch):
    limits = dict(vendor="Acme", clock_mhz=1980, max_allocation=3 << 29, local_memory=48 << 10)
    listed = [dataclasses.replace(info, **limits) for info in machine[3:6]]
    monkeypatch.setattr(devices, "list_devices", lambda: listed)
    details = "       vendor Acme, clock 1980 MHz, largest allocation 1.5 GiB, local memory 48 KiB"
    assert describe_devices().splitlines() == [
        "platform 1: Intel, driver 1.0",
        "  1:1  Arc: gpu, 128.0 GiB, 8 compute units, no float64",
        details,
        "platform 2: NVIDIA CUDA, driver 1.0",
        "  2:0  T4: gpu, 16.0 GiB, 8 compute units, float64",
        details,
        "* 2:1  H100: gpu, 80.0 GiB, 8 compute units, float64",
        details,
        "* the default: 2:1 (H100)",
    ]
