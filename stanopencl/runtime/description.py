"""The classes with which a generated module describes its programs, given the sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Generic, Literal, TypeVar

Kind = Literal["int", "real"]
Table = TypeVar("Table")
Size = TypeVar("Size")
IS_FIRST_RANK = "is first rank"  # a size of a program whose rows are sharded

# The sizes that hold these attributes of the `DeviceProfile`.
CONCURRENCY, GROUP_SIZE = "concurrency__", "group_size__"


class Sizes(dict[str, int]):
    """The ints that a description depends on. Describing a program adds its deferred sizes."""

    def __missing__(self, name: str) -> int:
        """Return the size of a hoisted value whose evaluation raised an error."""
        return 0


def collect_sizes(values: Mapping[str, Any]) -> Sizes:
    """Return each int by its name, each array's lengths as "NAME AXIS", and each "NAME failed"."""
    sizes = Sizes()
    for name, value in values.items():
        sizes[f"{name.split('.')[0]} failed"] = isinstance(value, Exception)
        if isinstance(value, Integral):
            sizes[name] = int(value)
        for axis, length in enumerate(getattr(value, "shape", ())):
            sizes[f"{name} {axis}"] = length
    return sizes


def compute_quotient(a: int, b: int) -> int:
    """Round toward zero. As on the device, a zero divisor gives 0."""
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def compute_remainder(a: int, b: int) -> int:
    return b and a - b * compute_quotient(a, b)


@dataclass(frozen=True)
class Array:
    # data: the model's matrix named `source`. point, result: at `layout` (an offset, then strides)
    # in a chain's vector. table: filled by the setup. index: a table of a `SegmentIndex`, or one
    # whose rows are in the order of the index with the keys `source`.
    # scratch: private to a chain, for one call.
    storage: Literal["data", "point", "result", "table", "index", "scratch"]
    kind: Kind
    shape: tuple[int, ...]
    layout: tuple[int, ...] = ()
    source: str = ""
    row_major: bool = False  # preferred, since lanes run along its last axis


@dataclass(frozen=True)
class PrivateArray:
    """An array of a work-item. With `lane_count`, a macro, it is distributed along `axis`."""

    kind: Kind
    shape: tuple[int, ...]
    axis: int = 0
    lane_count: str | None = None


@dataclass(frozen=True)
class Step:
    name: str
    # Its arrays in the order of its parameters, with its accesses: r(ead), w(rite) and a(dd).
    arrays: Mapping[str, str]
    status: str = field(default="", kw_only=True)  # its accesses to the chain's status
    enabled: bool = field(default=True, kw_only=True)  # false if the sizes rule it out
    version_of: str | None = field(default=None, kw_only=True)
    # The name and trip count of each loop that repeats its launch, outermost first.
    host_loops: tuple[tuple[str, int], ...] = field(default=(), kw_only=True)

    @property
    def launch_count(self) -> int:
        return math.prod(trip_count for _, trip_count in self.host_loops)


@dataclass(frozen=True)
class KernelStep(Step):
    """An OpenCL function that runs a loop whose iterations are independent."""

    extent: int
    work: int  # of one iteration
    privates: Mapping[str, PrivateArray] = field(default_factory=dict)
    # The trip count of each lane loop, by the macro for its lane count.
    lane_loops: Mapping[str, int] = field(default_factory=dict)
    buffer_count: str | None = None  # the size that counts its partial buffers
    streamed_columns: int = 0  # of read-only matrices, that each iteration reads
    has_indirect_rows: bool = False  # which only lanes can read coalesced
    has_sliding_windows: bool = False  # which are coalesced without lanes
    can_batch_chains: bool = False
    has_barriers: bool = False  # then all its lane loops have the same lane count
    # If it has a SIMD variant, the matrix elements that each iteration transposes there.
    transposed_columns: int | None = None


@dataclass(frozen=True)
class Matrix:
    array: str  # of rank 1, it is a column
    transposed: bool = False
    triangle: str | None = None  # "lower" or "upper", outside which it is zero


@dataclass(frozen=True)
class DenseStep(Step):
    """A routine of `runtime.dense`, on whole arrays."""

    operation: str
    outputs: tuple[Matrix, ...]
    inputs: tuple[Matrix, ...]
    guard: str | None = None  # an int in scratch memory; the chains in which it is 0 are skipped


@dataclass(frozen=True)
class SegmentIndex(Generic[Table, Size]):
    """The tables and sizes of a segmented reduction, or their names.

    The setup fills `keys` with the segment of each term, and the host computes the rest. Chunk c is
    the terms `order[chunk_starts[c]:chunk_starts[c + 1]]`, all of one segment. Its sum is stored at
    `slots[c]`, and segment s sums the slots from `segment_starts[s]` to `segment_starts[s + 1]`.
    With no chunks, that is a range of `order`. If `is_sorted`, `order` is empty: the identity.
    """

    keys: Table
    order: Table
    chunk_starts: Table
    slots: Table
    segment_starts: Table
    chunk_count: Size
    chunk_length: Size  # typical, like the next
    segment_length: Size
    is_sorted: Size


@dataclass(frozen=True)
class RowShard:
    """The data `name` is a rank's share of `source` along `axis`. The last fields name sizes."""

    source: str
    name: str
    axis: int
    count: str
    offset: str


@dataclass(frozen=True)
class Failure:
    fragments: tuple[str | type, ...]  # text, and `int` or `float` where the next value goes
    fatal: bool
    location: str
    line: str
    hoisted_key: str | None = None


@dataclass(frozen=True)
class Code:
    source: str = ""
    steps: tuple[KernelStep | DenseStep, ...] = ()


@dataclass(frozen=True)
class Program:
    setup: Code = field(default_factory=Code)
    call: Code = field(default_factory=Code)
    constants: Mapping[str, int] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    segment_indices: tuple[SegmentIndex[str, str], ...] = ()
    capacities: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = ()

    def find_sorted_tables(self, index: SegmentIndex[str, str]) -> list[str]:
        arrays = self.arrays.items()
        return [name for name, a in arrays if a.storage == "index" and a.source == index.keys]
