"""Device discovery and selection."""

import contextlib
import functools
import threading
from collections.abc import Sequence

from stanopencl.device_info import DeviceInfo
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl.bindings import cl
from stanopencl.runtime.opencl.drivers import (
    POCL,
    check_not_forked,
    configure_drivers,
    get_pocl_load_error,
)

INSTALL_HINT = "run `stanopencl install pocl` for a driver that runs on the CPU"
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_NVIDIA_VENDOR_ID = 0x10DE
_discovery_lock = threading.Lock()


def list_devices() -> list[DeviceInfo]:
    """Return every device of every driver, ordered by id."""
    check_not_forked()
    with _discovery_lock:
        return list(_discover_devices())


@functools.cache
def _discover_devices() -> tuple[DeviceInfo, ...]:
    devices = []
    with configure_drivers():
        try:
            platforms = cl.get_platforms()
        except cl.Error:
            return ()  # the loader raises if there is no driver
        for p, platform in enumerate(platforms):
            # A driver whose hardware is gone must not hide the others.
            with contextlib.suppress(cl.Error):
                devices += [
                    _query_device(f"{p}:{d}", x) for d, x in enumerate(platform.get_devices())
                ]
    return tuple(devices)


def _query_device(id: str, device: cl.Device) -> DeviceInfo:
    is_gpu, is_cpu = device.type & cl.device_type.GPU, device.type & cl.device_type.CPU
    # Inline PTX needs NVIDIA's compiler, so its hardware under another driver does not count.
    is_nvidia = device.vendor_id == _NVIDIA_VENDOR_ID and "NVIDIA" in device.platform.name
    has_clang_extensions = device.platform.name.strip() == POCL
    return DeviceInfo(
        id=id,
        platform=device.platform.name.strip(),
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        kind="gpu" if is_gpu else "cpu" if is_cpu else "other",
        memory=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        max_parameter_size=device.max_parameter_size,
        float64="cl_khr_fp64" in device.extensions.split(),
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        max_work_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        is_nvidia=is_nvidia,
        driver=device.driver_version.strip(),
        shares_host_memory=bool(device.host_unified_memory),
        has_out_of_order_queue=bool(device.queue_properties & OUT_OF_ORDER),
        simd_width=device.native_vector_width_double if has_clang_extensions else 1,
        has_tensor_cores=is_nvidia and device.compute_capability_major_nv >= 9,
        handle=device,
    )


def _find_best_device(devices: Sequence[DeviceInfo]) -> DeviceInfo | None:
    """Return the best device with float64. A tie goes to the first, for a GPU listed twice."""

    def rank_device(device: DeviceInfo) -> tuple[object, ...]:
        if device.kind == "gpu":
            # An integrated GPU counts the host's memory as its own.
            vendor_driver = device.platform != POCL
            size = (device.memory, device.compute_units)
            return (2, not device.shares_host_memory, vendor_driver, size)
        return (int(device.kind == "cpu"),)

    return max((device for device in devices if device.float64), key=rank_device, default=None)


def choose_device(devices: Sequence[DeviceInfo], selector: str | None = None) -> DeviceInfo:
    """Return the best device with float64 whose id is `selector` or whose name contains it."""
    if not devices:
        if load_error := get_pocl_load_error():
            raise Unavailable(f"the installed PoCL does not load ({load_error}); {INSTALL_HINT}")
        raise Unavailable(
            f"no OpenCL driver was found; install your GPU's driver, or {INSTALL_HINT}"
        )
    matches = list(devices)
    if selector is not None:
        if not isinstance(selector, str):
            raise TypeError(
                f'device is {selector!r}; expected a string, such as "0:0" or part of a name'
            )
        pattern = selector.strip().lower()
        if pattern.replace(":", "", 1).isdigit() and ":" in pattern:
            matches = [d for d in devices if d.id == pattern]
        else:
            matches = [d for d in devices if pattern in d.name.lower()]
            matches = matches or [d for d in devices if pattern in d.platform.lower()]
        if not matches:
            raise Unavailable(
                f"no OpenCL device matches {selector!r}. There are:\n{_format_devices(devices)}"
            )
    if best := _find_best_device(matches):
        return best
    hint = f"choose {other}" if (other := _find_best_device(devices)) else INSTALL_HINT
    raise Unavailable(f"Stan needs float64, which {' and '.join(map(str, matches))} lacks; {hint}")


def list_best_devices() -> list[DeviceInfo]:
    """Return the best device, and the others of its kind and driver that have float64."""
    best = choose_device(devices := list_devices())
    return [d for d in devices if d.float64 and (d.kind, d.platform) == (best.kind, best.platform)]


def describe_devices() -> str:
    """Return the output of `stanopencl devices`."""
    devices = list_devices()
    try:
        note = f"* the default: {choose_device(devices)}"
    except Unavailable as error:
        note = str(error)
    return f"{_format_devices(devices)}\n{note}" if devices else note


def _format_devices(devices: Sequence[DeviceInfo]) -> str:
    default = _find_best_device(devices)
    lines, platform = [], ""
    for device in devices:
        previous, platform = platform, device.id.partition(":")[0]
        if platform != previous:
            lines.append(f"platform {platform}: {device.platform}, driver {device.driver}")
        lines += [
            f"{'*' if device is default else ' '} {device.id}  {device.name}: {device.kind}, "
            f"{device.memory / 2**30:.1f} GiB, {device.compute_units} compute units, "
            f"{'float64' if device.float64 else 'no float64'}",
            f"       vendor {device.vendor}, clock {device.clock_mhz} MHz, "
            f"largest allocation {device.max_allocation / 2**30:.1f} GiB, "
            f"local memory {device.local_memory // 2**10} KiB",
        ]
    return "\n".join(lines)
