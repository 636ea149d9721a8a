"""What the driver reports about a device."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class DeviceInfo:
    """Sizes are in bytes."""

    id: str
    platform: str
    name: str
    vendor: str
    kind: Literal["gpu", "cpu", "other"]
    memory: int
    max_allocation: int
    local_memory: int
    max_parameter_size: int
    float64: bool
    compute_units: int
    clock_mhz: int
    max_work_group_size: int
    is_nvidia: bool
    driver: str
    shares_host_memory: bool
    has_out_of_order_queue: bool
    simd_width: int  # doubles in a vector that templates/kernels/simd.cl can use, or 1
    has_tensor_cores: bool  # NVIDIA's, for float64
    handle: Any = field(repr=False, compare=False)  # a `pyopencl.Device`

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"
