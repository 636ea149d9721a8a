"""What the host and the kernels share: option bits, the status layout and macro names."""

import enum


class Option(enum.IntEnum):
    """Bits of the `options` argument of every kernel."""

    PROPTO = 1
    JACOBIAN = 2
    INCLUDE_TP = 4


class Flag(enum.IntEnum):
    """Bits of `Status.FLAGS`."""

    REJECTED = 1
    FATAL = 2
    CAPACITY_OVERFLOW = 4


ORDER_LENGTH = 4  # ints in the key that orders failed checks
DIAGNOSIS_PASS_COUNT = ORDER_LENGTH + 1


class Status(enum.IntEnum):
    """Offsets, in ints, in the header of a chain's result.

    The capacities are followed by the doubles for the first failure's message.
    """

    FLAGS = 0
    DIAGNOSIS_PASS = 1
    FAILURE_ORDER = 2
    FAILURE_NUMBER = FAILURE_ORDER + ORDER_LENGTH  # from 1, like the next
    TIMEOUT_NUMBER = FAILURE_NUMBER + 1
    # The work-groups of a merged launch that have started and finished. Both are 0 after it.
    STARTED_GROUPS = TIMEOUT_NUMBER + 1
    FINISHED_GROUPS = STARTED_GROUPS + 1
    CAPACITIES = FINISHED_GROUPS + 1


class Variant(enum.IntEnum):
    """The bodies of a kernel, of which a build compiles one."""

    SCALAR = 0
    UNIFORM = 1  # for lanes that communicate through local memory
    SIMD = 2
    BATCHED = 3  # for lanes that run several chains
    NONE = 4  # of a kernel that never runs


class Binding(enum.Enum):
    """What the linker defines for a kernel, for a lane loop or for a private array."""

    VARIANT = enum.auto()
    WORK_ITEM_COUNT = enum.auto()
    LANE_COUNT = enum.auto()
    ACTIVE_COUNT = enum.auto()
    BATCH_SIZE = enum.auto()
    CHAIN_STRIDE = enum.auto()
    PREFETCHES = enum.auto()
    RESTRICT = enum.auto()
    DECLARATION = enum.auto()
    ELEMENT_COUNT = enum.auto()
    IS_ALLOCATED = enum.auto()

    def format_macro(self, owner: str) -> str:
        return f"{owner}_{self.name}"


C_TYPES = {"int": "int", "real": "double"}
DTYPES = {"int": "int32", "real": "float64"}
MACROS = {
    **{f"VARIANT_{variant.name}": variant.value for variant in Variant},
    **{f"OPTION_{option.name}": option.value for option in Option},
    **{flag.name: flag.value for flag in Flag},
    **{f"STATUS_{field.name}": field.value for field in Status},
    "ORDER_LENGTH": ORDER_LENGTH,
}


def encode_density_options(propto: bool, jacobian: bool) -> int:
    return (Option.PROPTO if propto else 0) | (Option.JACOBIAN if jacobian else 0)
