"""Assigns each of a program's arrays its buffer, offset and strides."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stanopencl.runtime.abi import Status
from stanopencl.runtime.description import Array, Program

PACKED = "packed"  # the buffer for arrays that do not fit in a kernel's parameter list
_ITEM_BYTES = {"int": 4, "real": 8}
_ALIGNMENT = 128
_POINTER_BYTES = 8
_FIXED_PARAMETER_COUNT = 16  # at least as many as any kernel takes besides its arrays


@dataclass(frozen=True)
class Location:
    buffer: str  # point, result, scratch, tables, PACKED, or the name of an array with its own
    offset: int  # in bytes, from the start of a chain's slice
    strides: tuple[int, ...]


def compute_strides(shape: Sequence[int], order: str) -> tuple[int, ...]:
    return tuple(
        math.prod(shape[:axis] if order == "F" else shape[axis + 1 :]) for axis in range(len(shape))
    )


def align_bytes(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT


def count_bytes(array: Array) -> int:
    return align_bytes(_ITEM_BYTES[array.kind] * math.prod(max(n, 0) for n in array.shape))


def choose_packed_arrays(
    program: Program, kernel_arrays: Iterable[Iterable[str]], max_parameter_size: int
) -> list[str]:
    """Return the smallest arrays without which each kernel's parameters fit the device's limit."""
    limit = max_parameter_size // _POINTER_BYTES - _FIXED_PARAMETER_COUNT
    packed: dict[str, None] = {}
    for names in kernel_arrays:
        unpacked = (name for name in dict.fromkeys(names) if name not in packed)
        arguments = [name for name in unpacked if program.arrays[name].storage in ("data", "index")]
        arguments.sort(key=lambda name: -count_bytes(program.arrays[name]))
        packed |= dict.fromkeys(arguments[limit:])
    return list(packed)


class MemoryPlan:
    def __init__(
        self,
        program: Program,
        stages: Sequence[Iterable[str]],
        orders: Mapping[str, str],
        lengths: tuple[int, int],
        packed: Sequence[str] = (),
    ) -> None:
        """`stages` holds the arrays that each stage accesses, in the order in which they run.

        `orders` gives "C" or "F" for each array. `lengths` are those of the point and the result.
        """
        # These two are in doubles, from the start of a chain's result.
        self.message_offset = (Status.CAPACITIES + len(program.capacities) + 1) // 2
        value_counts = (sum(isinstance(p, type) for p in f.fragments) for f in program.failures)
        self.header_size = self.message_offset + max(value_counts, default=0)
        self.point_size, self.result_size = lengths[0], self.header_size + lengths[1]
        self.packed_arrays, self.packed_bytes, self.table_bytes = packed, _ALIGNMENT, 0
        scratch_offsets, self.scratch_bytes = _allocate_scratch(program.arrays, stages)
        self.orders = orders
        self.locations: dict[str, Location] = {}
        for name, array in program.arrays.items():
            strides = array.layout[1:] or compute_strides(array.shape, orders[name])
            if not count_bytes(array):
                # An access that a failed or skipped check lets through reaches one spare element.
                buffer = name if array.storage in ("data", "index") else "scratch"
                start, strides = (PACKED if name in packed else buffer, 0), (0,) * len(array.shape)
            elif name in packed:
                start = PACKED, self.packed_bytes
                self.packed_bytes += count_bytes(array)
            elif array.storage == "point":
                start = "point", 8 * array.layout[0]
            elif array.storage == "result":
                start = "result", 8 * (self.header_size + sum(array.layout[:1]))
            elif array.storage == "table":
                start = "tables", self.table_bytes
                self.table_bytes += count_bytes(array)
            elif array.storage == "scratch":
                start = "scratch", scratch_offsets.get(name, 0)
            else:
                start = name, 0
            self.locations[name] = Location(*start, strides)


def _allocate_scratch(
    arrays: Mapping[str, Array], stages: Sequence[Iterable[str]]
) -> tuple[dict[str, int], int]:
    """Return the offsets and the total size. Real arrays with disjoint live ranges may overlap."""
    live_ranges: dict[str, tuple[int, int]] = {}
    for number, stage in enumerate(stages):
        for name in (n for n in stage if arrays[n].storage == "scratch"):
            first = live_ranges.get(name, (number,))[0]
            # C lets a compiler assume that an int and a double never share an address.
            live_ranges[name] = (0, len(stages)) if arrays[name].kind == "int" else (first, number)
    offsets: dict[str, int] = {}
    end = _ALIGNMENT
    for name in sorted(live_ranges, key=lambda name: -count_bytes(arrays[name])):
        (first, last), offset = live_ranges[name], _ALIGNMENT
        interfering = [
            n for n in offsets if live_ranges[n][0] <= last and first <= live_ranges[n][1]
        ]
        for other in sorted(interfering, key=offsets.__getitem__):
            if offsets[other] < offset + count_bytes(arrays[name]):
                offset = max(offset, offsets[other] + count_bytes(arrays[other]))
        offsets[name] = offset
        end = max(end, offset + count_bytes(arrays[name]))
    return offsets, end
