"""Descriptions of devices, for planning launches without one."""

from dataclasses import replace

from stanopencl.device_info import DeviceInfo

H100 = DeviceInfo(
    id="0:0",
    platform="NVIDIA CUDA",
    name="NVIDIA H100",
    vendor="NVIDIA Corporation",
    kind="gpu",
    memory=80 * 2**30,
    max_allocation=20 * 2**30,
    local_memory=48 * 2**10,
    max_parameter_size=4352,
    float64=True,
    compute_units=132,
    clock_mhz=1980,
    max_work_group_size=1024,
    is_nvidia=True,
    driver="",
    shares_host_memory=False,
    has_out_of_order_queue=True,
    simd_width=1,
    has_tensor_cores=True,
    handle=None,
)
PORTABLE_GPU = replace(
    H100, platform="", name="", vendor="", is_nvidia=False, has_tensor_cores=False
)
CPU = replace(
    PORTABLE_GPU,
    kind="cpu",
    max_parameter_size=1024,
    compute_units=2,
    shares_host_memory=True,
    simd_width=4,
)
