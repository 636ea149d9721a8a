"""The runtime of generated NumPy code: Stan's semantics for data-only computations.

A scalar is a Python number. A container is an array whose axes are the array dimensions, then rows,
then columns. A tuple is a Python tuple, and an array of tuples is a tuple of arrays. Only the
functions that assign to elements modify an argument.
"""

from importlib import import_module
from itertools import count
from types import ModuleType

from stanopencl.runtime.host import (
    algebra,
    callbacks,
    complexes,
    covariances,
    reductions,
    rules,
    shapes,
    spectra,
)
from stanopencl.runtime.host.arithmetic import (
    add,
    divide,
    divide_ints,
    elt_divide,
    elt_multiply,
    fma,
    modulus,
    multiply,
    quotient,
    remainder,
    subtract,
)
from stanopencl.runtime.host.calls import (
    apply_elementwise,
    call_function,
    check_argument,
    check_masked,
    map_function,
    map_rect,
    reduce_sum,
)
from stanopencl.runtime.host.errors import (
    defer_errors,
    fatal_error,
    raise_violation,
    reject,
    require_reachable,
    wrap_entry_point,
)
from stanopencl.runtime.host.indexing import (
    IndexRange,
    get_element,
    get_element_2d,
    get_length,
    read_indexed,
    set_element,
    set_element_2d,
    write_indexed,
)
from stanopencl.runtime.host.randomness import draw_uniform, seed_rng
from stanopencl.runtime.host.tables import build_table
from stanopencl.runtime.host.text import convert_to_records, print_values
from stanopencl.runtime.host.variables import (
    INT_MIN,
    allocate_array,
    check_assignment,
    check_bounds,
    check_sizes,
    copy_value,
    export_value,
    replace_member,
    restore_value,
    stack_elements,
    validate_elements,
)

__all__ = [
    "INT_MIN",
    "IndexRange",
    "add",
    "algebra",
    "allocate_array",
    "apply_elementwise",
    "build_table",
    "call_function",
    "callbacks",
    "check_argument",
    "check_assignment",
    "check_bounds",
    "check_masked",
    "check_sizes",
    "complexes",
    "convert_to_records",
    "copy_value",
    "count",
    "covariances",
    "defer_errors",
    "divide",
    "divide_ints",
    "draw_uniform",
    "elt_divide",
    "elt_multiply",
    "export_value",
    "fatal_error",
    "fma",
    "get_element",
    "get_element_2d",
    "get_length",
    "map_function",
    "map_rect",
    "modulus",
    "multiply",
    "quotient",
    "raise_violation",
    "read_indexed",
    "reduce_sum",
    "reductions",
    "reject",
    "remainder",
    "replace_member",
    "require_reachable",
    "restore_value",
    "rules",
    "seed_rng",
    "set_element",
    "set_element_2d",
    "shapes",
    "print_values",
    "spectra",
    "stack_elements",
    "subtract",
    "validate_elements",
    "wrap_entry_point",
    "write_indexed",
]


def __getattr__(name: str) -> ModuleType:
    """Import `special` lazily, because it needs SciPy, which is slow to import."""
    if name == "special":
        return import_module(f"{__name__}.special")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
