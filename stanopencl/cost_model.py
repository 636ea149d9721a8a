"""Every threshold that steers a schedule. None of them changes a result beyond rounding.

The compiler applies the constants to size hints, and the runtime to the actual sizes, together with
a `DeviceProfile`. Work is counted in multiplications.
"""

from dataclasses import dataclass

from stanopencl.device_info import DeviceInfo

# Assumed where a size is not known.
ASSUMED_MATRIX_ORDER = 2**20
ASSUMED_GRID_EXTENT = 4096
ASSUMED_TRIP_COUNT = 16
ASSUMED_CONCURRENCY = 2**15
ASSUMED_GROUP_SIZE = 256
ASSUMED_CHAIN_COUNT = 4  # a schedule must not depend on the actual number

# Scalar optimization.
MAX_SPECULATED_WORK = 250  # of a branch whose two sides are both evaluated
MAX_REMATERIALIZED_DEPTH = 8  # an int expression below this depth is recomputed, not stored
MAX_FORWARDED_DEPTH = 200  # keeps a long chain of assignments from becoming one expression
MAX_TRACKED_ALIASES = 3  # elements remembered to hold the value that a store writes
MIN_HOISTED_WORK = 10
MIN_INNER_HOISTED_WORK = 30
MIN_TABULATED_WORK = 70
MAX_TABLE_ELEMENTS = 2**25  # of a table that has more than one axis
MAX_FACTORED_TERM = 2.0**16  # in magnitude; cancellation then loses under 1e-11
MAX_LOOKUP_TABLE_LENGTH = 256
MIN_ITERATIONS_PER_TABLE_ENTRY = 16

# Loop transformations.
MAX_FUSION_DISTANCE = 400  # statements; this and the next keep compile time linear
MAX_FUSED_STATEMENTS = 600
MAX_WIDENED_UPDATE_WORK = 20  # of an update of one element that joins a loop over all of them
MAX_FLATTENED_TRIP_COUNT = 4  # of a constant loop that is unrolled to expose the loops within it
MAX_INTERCHANGED_OUTER_EXTENT = 32
MIN_INTERCHANGED_INNER_EXTENT = 2**15  # too long for the lanes of one work-group
MIN_INTERCHANGED_VECTOR_LENGTH = 256  # of a vector that each work-item would otherwise copy
MIN_PACKED_GATHER_COUNT = 2**15  # of the rows of a matrix that is copied into row-major order
MIN_GATHERS_PER_PACKED_ROW = 4
MIN_PACKED_ROW_LENGTH = 4
MAX_SERIAL_SCATTER_WRITES = 256
MIN_MERGED_ROW_COUNT = 4096  # from this, repeated rows of the data are sought
REPEATED_ROW_SAMPLE_SIZE = 2**14
MIN_ROW_REPETITIONS = 2  # in that sample, on average
MIN_PAIR_EXTENT = 256  # of the loops of an all-pairs nest that lanes share
MAX_PRIVATE_SCATTER_ELEMENTS = 6144  # that a CPU's thread adds to, instead of gathering them

# Dense routines.
MAX_FORWARDED_MATRIX_WORK = 3  # for each element of a matrix that is recomputed, not stored
MIN_INVERTED_ORDER = 5  # of a triangular system that the iterations of a loop share
MAX_INVERTED_ORDER = 256
MIN_SOLVES_PER_COLUMN = 4
MIN_BATCHED_PRODUCT_ROWS = 1024
MIN_BATCHED_PRODUCT_WIDTH = 4
MIN_DENSE_ORDER = 32
MIN_GPU_SUBSTITUTED_ORDER = 10  # of a large model's factorization that a dense routine takes over
MIN_CPU_SUBSTITUTED_ORDER = 48
MAX_INLINED_PRODUCT_DEPTH = 16  # the inner dimension of a product that its reader computes
MIN_TALL_ASPECT_RATIO = 8
MAX_FUSED_PRODUCT_WORK = 2**15
MAX_FUSED_PRODUCT_WORK_PER_ROW = 128  # up to this, a product is fused into its longest loop
MAX_FUSED_ROW_LENGTH = 8192  # a few longer rows cannot fill the device
MIN_SPLIT_DEPTH = 256  # of a part of an inner dimension that is split among work-groups
MIN_SPLIT_COUNT = 3
PRODUCT_CHAIN_BATCH_SIZE = 4  # chains that share the reads of a data operand
MAX_BATCHED_TILE_BYTES = 44 * 1024
GATHER_ELEMENTS_PER_WORK_ITEM = 8
MIN_GATHER_GROUP_SIZE = 256  # a smaller work-group still takes the elements of one this large
GATHER_LANE_COUNT = 16  # work-items that share a sum of at least as many terms

# Reductions and scans.
MAX_PRIVATIZED_ELEMENTS = 16  # up to this, private copies are better than a segmented reduction
MAX_LAUNCH_BOUND_EXTENT = 2**17  # up to this, a launch costs more than spilled private copies
SEGMENT_CHUNK_LENGTH = 256  # segments are split, since group sizes are often skewed
MAX_UNSPLIT_SEGMENT_LENGTH = 512
MIN_SEGMENT_TILE_LENGTH = 2**18  # concurrent chunks read from a range that fits in the cache
MIN_TILE_TERMS_PER_SEGMENT = 64
MAX_SEGMENT_IMBALANCE = 16  # the longest segment over the length that lanes are chosen for
MIN_GRID_SCAN_CHUNK = 4
MIN_LANE_SCAN_CHUNK = 32
MAX_LANE_SCAN_CHUNK_COUNT = 1024
MAX_SERIAL_SCAN_EXTENT = 1024
MAX_LANE_SCAN_GRID_EXTENT = 256

# Scans of linear recurrences.
MAX_SCAN_STATE_SIZE = 16
MIN_PANEL_SCAN_EXTENT = 256  # of each of several series
MAX_PANEL_SCAN_SERIES = 4096
MIN_PANEL_SCAN_GAIN = 16  # the device's concurrency over the number of series
SCAN_LEVEL_COUNT = 5  # of the tree that composes the chunks' summaries
SCAN_RADICES = (6, 7, 8, 10, 12, 16, 32)  # the first that needs no more levels is taken
MAX_COALESCED_CHUNK_LENGTH = 8  # on a GPU, unless the state needs a longer one
MAX_INTERLEAVED_CHUNK_LENGTH = 32
MIN_SCAN_CHUNK_COUNT = 256  # over all series; it balances a CPU's threads
MAX_SPECIALIZED_CONDITIONS = 3  # of a step whose paths are analyzed one by one
# Above this growth of a state element, a summary may cancel digits that the serial loop keeps.
MAX_SCAN_GROWTH = 1024.0
MIN_HOST_LOOP_WORK = 2**18  # in the parallel statements of one iteration of a serial loop

# Lane mapping: which inner loops the lanes of a sub-group share.
MIN_LANE_LOOP_EXTENT = 8
MAX_LANE_REDUCTION_GRID_EXTENT = 4096  # for an array that is reduced across lanes
MAX_LANE_REDUCTION_ELEMENTS = 128
MIN_TRIPS_PER_REDUCED_ELEMENT = 4
MAX_EARLY_LOADS = 8
LOAD_BATCH_SIZE = 8  # iterations of a lane loop whose loads are issued together
MAX_BATCHED_LOADS = 3  # in an iteration

# Versioning: the kernel variant for a small grid with long inner loops.
MAX_SMALL_GRID_EXTENT = 1024
MIN_LONG_LOOP_EXTENT = 1024
MAX_SHORT_LOOP_EXTENT = 64
ASSUMED_SHORT_EXTENT = 8
ASSUMED_LONG_EXTENT = 4096

# Launch configuration.
ITERATION_OVERHEAD_WORK = 100  # when deciding whether one work-group suffices
MIN_COALESCED_ROW_LENGTH = 24  # from this, lanes share a row, which is then contiguous
MIN_INDIRECT_ROW_LENGTH = 8  # the same, for a row that the data selects
MIN_COALESCING_LANES = 4
TRIPS_PER_COALESCING_LANE = 16
MIN_TRIPS_PER_LANE = 4  # when lanes are added only for occupancy
MIN_TRIPS_PER_GROUP_LANE = 8  # when a whole work-group takes one iteration for occupancy
GRID_OVERSUBSCRIPTION = 4  # the largest grid over the work-items that fill the device
MAX_REGISTER_ELEMENTS = 24  # of a work-item's arrays, that fit beside its other values
MIN_REGISTER_PRESSURE_BYTES = 64  # of those, from which registers limit occupancy
MIN_WORK_PER_PRIVATE_BYTE = 8  # that a CPU's work-group must have to repay its private arrays
MIN_UNLIMITED_REGISTER_LAUNCHES = 8  # a lane's work, in launches, that lifts the register limit
MAX_PREFETCHED_COLUMNS = 16
MAX_BATCHED_ELEMENTS = 56  # of a lane's arrays, for all the chains of a batch
MAX_LIMITED_BATCH_ELEMENTS = 50  # with their operands, that fit under the limit on registers

# Builds that data sets of different sizes share.
MAX_SHARED_BUILD_WORK = 2**22  # of a call; above it, every size is a constant of the build
MAX_SHARED_BUILD_SIZE = 2**16  # likewise, of a size or of a private array
MAX_CONSTANT_SIZE = 32  # if no size exceeds this, all are constants too
MAX_SHORT_SIZE = 256  # of those that an inner loop keeps constant

# Vectorization and unrolling.
MAX_SIMD_WIDTH = 8
SIMD_PRIVATE_MEMORY_FACTOR = 4  # times `DeviceProfile.private_bytes`
MIN_MASKED_LOOP_WORK = 30  # in the body of a loop whose extent varies between SIMD lanes
SIMD_PREFETCH_DISTANCE = 256  # doubles
MIN_SPLIT_SUM_EXTENT = 16  # from this, a CPU keeps several accumulators for a sum
MAX_UNROLLED_SPLIT_SUM_EXTENT = 64
PARTIAL_UNROLL_FACTOR = 4  # of an innermost loop that is too long to unroll fully
NESTED_UNROLL_FACTOR = 2
STATEMENTS_PER_UNROLLED_BODY = 16  # a longer body of a bounded lane loop counts as several

# The sampler's step.
SAMPLER_WORK_PER_PARAMETER = 40
SAMPLER_OVERHEAD_ITERATIONS = 8
MERGED_STAGES_PER_LAUNCH = 3  # that cost as much
PASSES_PER_ITERATION = 4  # elements of a metric that cost as much as one iteration's overhead


@dataclass(frozen=True)
class Tile:
    """The block of a matrix product that one work-group computes."""

    rows: int
    columns: int
    depth: int  # of the slices of the operands that it holds at one time
    sub_groups: tuple[int, int] = (0, 0)  # of 32 work-items, down and across; none for one item
    stages: int = 1  # of the pipeline that loads slices

    @property
    def work_item_count(self) -> int:
        return 32 * self.sub_groups[0] * self.sub_groups[1] or 1

    @property
    def local_bytes(self) -> int:
        """An upper bound on the local memory of the slices, each of which is padded by 4."""
        return 8 * self.stages * self.depth * (self.rows + self.columns + 8)


_SINGLE_ITEM_TILES = (Tile(64, 64, 64), Tile(64, 4, 64))
_SUB_GROUP_TILES = (Tile(64, 64, 8, (2, 2), 3), Tile(64, 16, 8, (4, 1), 3))  # 32 KB of local memory
_TENSOR_CORE_TILES = (
    Tile(128, 64, 8, (2, 2), 3),
    Tile(64, 64, 8, (2, 2), 4),
    Tile(32, 32, 16, (2, 2), 4),
    Tile(64, 16, 16, (4, 1), 3),
)
# Otherwise the compiler takes so many registers that only one work-group fits a compute unit.
_NVIDIA_BUILD_OPTIONS = "-cl-nv-maxrregcount=128"


@dataclass(frozen=True)
class DeviceProfile:
    """The parameters of the cost model that depend on the device."""

    group_size: int  # work-items in a work-group
    sub_group_size: int  # work-items that can share an iteration, short of the whole work-group
    max_group_count: int  # for one kernel
    launch_work: int  # the extra work per work-item that is worth saving a launch
    private_bytes: int  # of a work-item's arrays; larger ones spill to global memory
    scratch_bytes: int  # of spilled arrays, for all the work-items of a kernel
    max_unroll: int  # loop bodies that unrolling may produce; 0 leaves it to the driver
    blocked_distribution: bool  # a work-item takes consecutive iterations; arrays are row-major
    resident_group_count: int  # work-groups that run concurrently at full speed
    iteration_work: int  # the overhead of an iteration
    work_seconds: float  # per unit of work
    launch_seconds: float
    dense_rate: float  # multiplications per second in a matrix product
    tiles: tuple[Tile, ...]  # from the largest; the last is for results with few columns
    max_parameter_size: int  # bytes of a kernel's parameters
    simd_width: int = 1  # iterations in a vector
    min_simd_work: int = 2000  # of a whole kernel
    inline_ptx: bool = False  # NVIDIA's shuffle, warp barrier and prefetch instructions
    tensor_cores: bool = False  # NVIDIA's float64 `mma`, and its asynchronous copies
    build_options: str = ""
    max_merged_work: int = 0  # of a launch that may share an entry point with the next
    block_size: int = 64  # columns in a step of a triangular factorization or inverse
    pivot_block_size: int = 16  # and in a step of a general inverse

    @property
    def concurrency(self) -> int:
        """The iterations that the device runs at once with a work-group on each compute unit."""
        groups_per_unit = 1 if self.blocked_distribution else 2
        return self.resident_group_count // groups_per_unit * self.group_size * self.simd_width


def create_device_profile(info: DeviceInfo) -> DeviceProfile:
    units = info.compute_units
    if info.kind == "cpu":
        return DeviceProfile(
            group_size=1,
            sub_group_size=1,
            max_group_count=64 * units,
            launch_work=100_000,
            private_bytes=2**16,
            scratch_bytes=2**28,
            max_unroll=0,
            blocked_distribution=True,
            resident_group_count=units,
            iteration_work=3,
            work_seconds=0.35e-9,
            launch_seconds=(10 + 6 * units) * 1e-6,
            dense_rate=1e10 * units,
            tiles=_SINGLE_ITEM_TILES,
            max_parameter_size=info.max_parameter_size,
            simd_width=min(info.simd_width, MAX_SIMD_WIDTH),
        )
    group_size = min(256, 1 << info.max_work_group_size.bit_length() - 1)
    portable_tiles = _SUB_GROUP_TILES if group_size >= 128 else _SINGLE_ITEM_TILES
    tensor_cores = info.is_nvidia and info.has_tensor_cores
    return DeviceProfile(
        group_size=group_size,
        sub_group_size=min(32, group_size),
        max_group_count=8 * units,
        launch_work=1500,
        private_bytes=8192 if info.is_nvidia else 2048,
        scratch_bytes=2**28,
        max_unroll=64 if info.is_nvidia else 0,
        blocked_distribution=False,
        resident_group_count=2 * units,
        iteration_work=100,
        work_seconds=3e-9,
        launch_seconds=8e-6,
        dense_rate=1e11 * units,
        tiles=_TENSOR_CORE_TILES if tensor_cores else portable_tiles,
        max_parameter_size=info.max_parameter_size,
        inline_ptx=info.is_nvidia,
        tensor_cores=tensor_cores,
        build_options=_NVIDIA_BUILD_OPTIONS if info.is_nvidia else "",
        # Work-groups wait for each other, which needs a fence across the whole device.
        max_merged_work=3000 if info.is_nvidia else 0,
        block_size=64 if info.local_memory >= 48 * 1024 else 32,
    )
