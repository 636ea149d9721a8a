"""Prints a scheduled program as OpenCL C, and as the Python that describes it to the runtime."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from stanopencl.analysis.work import WorkEstimator
from stanopencl.codegen.helpers import collect_helpers
from stanopencl.codegen.identifiers import escape_comment, format_location
from stanopencl.codegen.kernels import KernelPrinter, format_parameters
from stanopencl.codegen.simd import SimdPrinter
from stanopencl.codegen.size_expressions import format_derived_sizes, format_size, format_size_tuple
from stanopencl.codegen.symbols import SymbolTable
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import TRUE, ZERO, Array, Expr, split_guard
from stanopencl.ir.program import PARTS, Part, Program
from stanopencl.ir.reduction_operators import REDUCTION_OPERATORS
from stanopencl.ir.schedule import DenseStep, Kernel, LaneLayout, Step, TransposeRows
from stanopencl.library.catalogue import PRIMITIVES
from stanopencl.runtime.abi import Binding, Variant
from stanopencl.runtime.description import SegmentIndex
from stanopencl.scheduling.prefetching import find_streams, has_indirect_rows, has_sliding_windows
from stanopencl.templates import render


@dataclass(frozen=True)
class PrintedPart:
    name: str
    source: str
    steps: list[list[str]]  # each one's description: a class, then its arguments


class PrintedProgram:
    """The texts that templates/module.py.jinja lays out."""

    def __init__(self, program: Program) -> None:
        self.name, self._program = program.name, program
        self._symbols = symbols = SymbolTable(program.trip_estimates)
        self._host_loops = program.find_host_loops()
        self.parts = list(map(self._print_part, PARTS))
        members = (member for index in program.segment_indices for member in vars(index).values())
        self._index_tables = [member for member in members if isinstance(member, Array)]
        self._index_tables += program.sorted_tables
        arrays = dict.fromkeys([*program.global_arrays, *self._index_tables])
        statements = ir.walk_statements([*program.setup, *program.call])
        lengths = (length for array in arrays for length in array.shape)
        self.derived_sizes = format_derived_sizes(
            [*lengths, *(x for s in statements for x in s.operands)]
        )
        self.mappings = {
            "constants": {macro: format_size(x) for macro, x in symbols.constants.items()},
            "arrays": {symbols.get_array_name(a): self._describe_array(a) for a in arrays},
        }
        self.sequences = {
            "segment_indices": list(map(self._describe_segment_index, program.segment_indices)),
            "capacities": [repr(capacity.leaf) for capacity in symbols.capacities],
            "failures": list(map(_describe_failure, symbols.failures)),
        }

    def _print_part(self, part: Part) -> PrintedPart:
        steps = self._program.get_steps(part)
        kernels = [self._print_kernel(step) for step in steps if isinstance(step, Kernel)]
        code = "\n".join(line for k in kernels for lines in k.variants.values() for line in lines)
        source = render(
            "kernels/kernels.cl.jinja",
            helpers=collect_helpers(code),
            reductions={
                operator.primitive: PRIMITIVES[operator.primitive].opencl.format("x", "other")
                for operator in REDUCTION_OPERATORS
                if f"(lane_{operator.primitive}," in code
            },
            kernels=kernels,
        )
        descriptions = [list(self._describe_step(step)) for step in steps]
        return PrintedPart(part, source.replace("\\", "\\\\"), descriptions)

    def _print_kernel(self, kernel: Kernel) -> "_PrintedKernel":
        variants = {}
        for variant, body in kernel.variants.items():
            printer = SimdPrinter if variant is Variant.SIMD else KernelPrinter
            variants[variant.name] = printer(kernel, body, self._symbols).print_lines()
        return _PrintedKernel(
            kernel.name,
            [escape_comment(f"{format_location(p)}: {p.text.strip()}") for p in kernel.positions],
            format_parameters(kernel, self._symbols),
            Binding.VARIANT.format_macro(kernel.name),
            variants,
        )

    def _describe_step(self, step: Step) -> Iterator[str]:
        def format_accesses(array: Array) -> str:
            sets = (step.effects.reads, step.effects.assigns, step.effects.accumulates)
            return "".join(letter for letter, s in zip("rwa", sets, strict=True) if array in s)

        arrays = {self._symbols.get_array_name(a): format_accesses(a) for a in step.arrays}
        yield "KernelStep" if isinstance(step, Kernel) else "DenseStep"
        yield f"{step.name!r}, {arrays}"
        if isinstance(step, Kernel):
            yield from self._describe_kernel(step)
        elif isinstance(step, DenseStep):
            yield from self._describe_dense_call(step.call)
        if loops := self._host_loops[step]:
            names = (self._symbols.get_array_name(loop.counter) for loop in loops)
            counts = (format_size(loop.trip_count) for loop in loops)
            yield f"host_loops=({' '.join(map('({!r}, {}),'.format, names, counts))})"
        if format_accesses(ir.STATUS):
            yield f"status={format_accesses(ir.STATUS)!r}"

    def _describe_dense_call(self, call: ir.DenseCall) -> Iterator[str]:
        get_name = self._symbols.get_array_name
        yield repr(call.operation)
        for operands in (call.outputs, call.inputs):
            matrices = (f"Matrix{get_name(m.array), m.transposed, m.triangle}," for m in operands)
            yield f"({' '.join(matrices)})"
        yield from (f"guard={get_name(flag)!r}" for flag in call.guard.reads)
        yield from _describe_condition(split_guard(call.guard)[0])

    def _describe_kernel(self, kernel: Kernel) -> Iterator[str]:
        estimator = WorkEstimator(kernel.loop, self._program.trip_estimates)
        extent = format_size(estimator.estimate_trip_count(kernel.loop))
        yield f"extent={extent}, work={format_size(estimator.estimate_work(kernel.loop.body))}"
        if privates := [self._describe_private(*p) for p in kernel.privates.items() if p[0].shape]:
            yield f"privates={{{', '.join(privates)}}}"
        trip_counts: dict[str, str] = {}
        for loop in kernel.lanes.loops:
            macro = self._symbols.get_name(kernel.lane_counts[loop.extent])
            trip_counts.setdefault(macro, format_size(estimator.estimate_trip_count(loop)))
        if trip_counts:
            yield f"lane_loops={{{', '.join(f'{k!r}: {n}' for k, n in trip_counts.items())}}}"
        if kernel.partials:
            yield f"buffer_count={next(iter(kernel.partials)).shape[0].leaf!r}"
        streams = (a for a in find_streams(kernel) if a.storage in ("data", "table"))
        if widths := [n for array in streams for n in array.shape[1:]]:
            yield f"streamed_columns={format_size(sum(widths, ZERO))}"
        if has_indirect_rows(kernel):
            yield "has_indirect_rows=True"
        if has_sliding_windows(kernel):
            yield "has_sliding_windows=True"
        if kernel.lanes.needs_barriers:
            yield "has_barriers=True"
        if body := kernel.variants.get(Variant.SIMD):
            rows = (s.capacity for s in ir.walk_statements(body) if isinstance(s, TransposeRows))
            yield f"transposed_columns={format_size(sum(rows, ZERO))}"
        if Variant.BATCHED in kernel.variants:
            yield "can_batch_chains=True"
        if kernel.version_of:
            yield f"version_of={kernel.version_of!r}"
        yield from _describe_condition(kernel.condition)

    def _describe_private(self, array: Array, layout: LaneLayout | None) -> str:
        arguments = f"{array.kind!r}, {format_size_tuple(array.shape)}"
        if layout:
            arguments += f", {layout.axis}, {self._symbols.get_name(layout.lane_count)!r}"
        return f"{self._symbols.get_array_name(array)!r}: PrivateArray({arguments})"

    def _describe_array(self, array: Array) -> str:
        storage = "scratch" if array.storage in ("local", "partial") else array.storage
        arguments = [
            repr("index" if array in self._index_tables else storage),
            repr(array.kind),
            format_size_tuple(array.shape),
        ]
        if array.layout:
            arguments.append(format_size_tuple(array.layout))
        if storage == "data":
            arguments.append(f"source={array.name!r}")
        if keys := self._program.sorted_tables.get(array):
            arguments.append(f"source={self._symbols.get_array_name(keys)!r}")
        if array in self._program.row_major_arrays:
            arguments.append("row_major=True")
        return f"Array({', '.join(arguments)})"

    def _describe_segment_index(self, index: SegmentIndex[Array, Expr]) -> str:
        names = (
            self._symbols.get_array_name(member) if isinstance(member, Array) else member.leaf
            for member in vars(index).values()
        )
        return f"SegmentIndex({', '.join(map(repr, names))})"


@dataclass(frozen=True)
class _PrintedKernel:
    name: str
    comments: list[str]
    parameters: list[str]
    variant_macro: str
    variants: dict[str, list[str]]


def _describe_condition(condition: Expr) -> list[str]:
    return [] if condition is TRUE else [f"enabled={format_size(condition)}"]


def _describe_failure(failure: ir.Failure) -> str:
    kinds = iter(failure.kinds)
    parts = [
        ascii(part) if part is not None else "int" if next(kinds) == "int" else "float"
        for part in failure.fragments
        if part != ""
    ]
    position = failure.position
    location = (
        f"in '{PurePath(position.file).name}', line {position.line}, column {position.column}"
    )
    hoisted = f", {failure.hoisted_key!r}" if failure.hoisted_key else ""
    items = ", ".join(parts) + "," * (len(parts) == 1)
    return f"Failure(({items}), {failure.fatal}, {location!a}, {position.text.strip()!a}{hoisted})"
