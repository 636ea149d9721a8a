"""Prints the SIMD variant of a kernel, with the macros of templates/kernels/simd.cl."""

from stanopencl.analysis.cost import is_trivial
from stanopencl.codegen.c_expressions import Writer, is_repeated
from stanopencl.codegen.kernels import (
    KernelPrinter,
    get_assignment_operator,
    get_flag,
    get_operands,
    get_write_operands,
)
from stanopencl.codegen.symbols import SymbolTable
from stanopencl.ir import schedule
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ZERO, Array, Expr, get_linear_terms, strip_guard
from stanopencl.ir.schedule import Kernel
from stanopencl.library.catalogue import PRIMITIVES
from stanopencl.runtime.abi import C_TYPES, Binding


def _is_delinearized(x: Expr, index: Expr) -> bool:
    """Return whether `index` numbers the elements of the matrix load `x`, by rows or by columns."""
    for at, length in zip((x.args[::-1], x.args), x.leaf.shape, strict=False):
        if len(at) == 2 and at[1].op == "remainder":
            divisor = at[1].args[1]
            count = (
                divisor.args[1] if divisor.op == "int_max" and divisor.args[0] is ZERO else divisor
            )
            if at == (index // divisor, index % divisor):
                return strip_guard(count) is strip_guard(length)
    return False


class _SimdWriter(Writer):
    def __init__(self, kernel: Kernel, body: ir.Block, symbols: SymbolTable) -> None:
        super().__init__(get_operands(body), symbols)
        self._kernel = kernel
        self.transposed_rows: dict[tuple[Array, Expr], str] = {}

    def format_vector(self, x: Expr, reusable: bool = False) -> str:
        if not self._kernel.is_varying(x):
            return f"({x.kind}_vector){self.format_operand(x)}"
        return self.format_reusable(x) if reusable else self.format_operand(x)

    def format_lane(self, x: Expr) -> str:
        """Return `x` in the SIMD lane whose number is `simd_lane`."""
        if not self._kernel.is_varying(x):
            return self.format_operand(x)
        if x is self._kernel.loop.index:
            return f"({self.symbols.get_name(x)} + simd_lane)"
        # An index is cheaper to recompute than to extract from a vector.
        if x.kind == "int" and is_trivial(x) and x.reads.isdisjoint(self._kernel.privates):
            return self.format_lane_load(x) if x.op == "load" else f"({self._format_lane_call(x)})"
        return f"{'(int)' * (x.kind == 'int')}{self.format_reusable(x)}[simd_lane]"

    def format_lane_load(self, x: Expr) -> str:
        element = self.format_element(x.leaf, list(map(self.format_lane, x.args)))
        return element + "[simd_lane]" * (x.leaf in self._kernel.privates)

    def is_strided(self, x: Expr) -> bool:
        """Return whether the lanes of the load `x` are contiguous in global memory if two are."""
        kernel = self._kernel
        terms = (t for index in x.args for t in get_linear_terms(index) if kernel.is_varying(t))
        return x.leaf not in kernel.privates and (
            all(t is kernel.loop.index for t in terms) or _is_delinearized(x, kernel.loop.index)
        )

    def get_c_type(self, x: Expr) -> str:
        return f"{x.kind}_vector" if self._kernel.is_varying(x) else C_TYPES[x.kind]

    def _format_lane_call(self, x: Expr) -> str:
        return PRIMITIVES[x.op].opencl.format(*map(self.format_lane, x.args))

    def _format_operation(self, x: Expr) -> tuple[str, bool]:
        is_varying = self._kernel.is_varying
        if not is_varying(x) or (x.op == "load" and not any(map(is_varying, x.args))):
            return super()._format_operation(x)
        if x.op == "index":
            return f"{self.symbols.get_name(x)} + LANE_NUMBERS", False
        if (columns := self.transposed_rows.get((x.leaf, x.args[0]))) and not is_varying(x.args[1]):
            return f"{columns}[{self.format_value(x.args[1])}]", True
        if x.op == "load":
            macro = "STRIDED_LOAD" if self.is_strided(x) else "BUILD_VECTOR"
            return f"{macro}({x.kind}, {self.format_lane_load(x)})", True
        if x.op == "select" and not is_varying(x.args[0]):
            then, otherwise = map(self.format_vector, x.args[1:])
            return f"{self.format_operand(x.args[0])} ? {then} : {otherwise}", False
        if not (template := PRIMITIVES[x.op].simd):
            return f"BUILD_VECTOR({x.kind}, {self._format_lane_call(x)})", True
        arguments = (self.format_vector(a, is_repeated(template, n)) for n, a in enumerate(x.args))
        return template.format(*arguments), False


class SimdPrinter(KernelPrinter):
    out: _SimdWriter

    def __init__(self, kernel: Kernel, body: ir.Block, symbols: SymbolTable) -> None:
        super().__init__(kernel, body, symbols)
        self._mask: str | None = None  # None outside the grid loop
        self._declaration_masks: dict[Array, str | None] = {}

    def create_writer(self) -> Writer:
        return _SimdWriter(self.kernel, self.body, self.symbols)

    def print_statement(self, s: ir.Statement) -> None:
        match s:
            case schedule.GridLoop():
                self._print_grid_loop(s)
            case schedule.TransposeRows():
                self._print_transpose(s)
            case schedule.MaskedIf():
                self._print_masked_branch(s)
            case schedule.MaskedLoop():
                self._print_masked_loop(s)
            case ir.Reserve(capacity, count):
                number, out = self.symbols.get_capacity_number(capacity), self.out
                largest = f"MAX_OF_LANES({self._mask}, {out.format_vector(count, reusable=True)})"
                out.write_line(f"RESERVE({number}, {out.format_value(capacity)}, {largest});")
            case schedule.ElementLoop():
                # It initializes or reduces an array in all lanes.
                mask, self._mask = self._mask, None
                super().print_statement(s)
                self._mask = mask
            case _:
                super().print_statement(s)

    def print_declaration(self, array: Array, initial_value: Expr) -> None:
        self._declaration_masks[array] = self._mask
        name, c_type = self.symbols.get_array_name(array), f"{array.kind}_vector"
        if array.shape:
            self.out.write_line(f"{c_type} {name}[{Binding.ELEMENT_COUNT.format_macro(name)}];")
        else:
            self.declare_variable(array, c_type, self.out.format_value(initial_value))

    def print_write(self, s: ir.Write) -> None:
        out, mask = self.out, self._mask
        if mask is None:
            super().print_write(s)
        elif s.array in self.kernel.privates and not any(map(self.kernel.is_varying, s.indices)):
            operands = list(map(out.format_vector, get_write_operands(s)))
            element = out.format_load(s.element)
            value = f"{element} + " * isinstance(s, ir.Accumulate) + operands[0]
            if len(operands) == 2:
                value = f"fma({', '.join(operands)}, {element})"
            if self._declaration_masks[s.array] != mask:
                value = f"{mask} ? {value} : {element}"
            out.write_line(f"{element} = {value};")
        else:
            value = out.declare_temporary(f"{s.array.kind}_vector", out.format_vector(s.value))
            element, operator = out.format_lane_load(s.element), get_assignment_operator(s)
            out.write_line(
                f"STRIDED_STORE({s.array.kind}, {mask}, {element}, {operator}, {value});"
                if out.is_strided(s.element)
                else f"FOR_EACH_LANE if ({mask}[simd_lane]) "
                f"{element} {operator} {value}[simd_lane];"
            )

    def print_check(self, s: ir.Check) -> None:
        fails = f"{self._mask} & ({self.out.format_vector(s.condition)} == 0)"
        self.out.write_line(f"lane_flags |= {fails} & {get_flag(s)};")

    def print_reduction(self, s: schedule.Reduce) -> None:
        vector = self.out.format_load(s.source[s.indices])
        self.declare_variable(s.result, C_TYPES[s.result.kind], "0")
        result = self.symbols.get_array_name(s.result)
        self.out.write_line(f"FOR_EACH_LANE {result} += {vector}[simd_lane];")

    def _print_grid_loop(self, loop: schedule.GridLoop) -> None:
        out, index = self.out, self.symbols.get_name(loop.index)
        extent, work_item_count = (
            out.format_operand(loop.extent),
            self.get_macro(Binding.WORK_ITEM_COUNT),
        )
        out.write_line("int_vector lane_flags = 0;")
        with out.open_block(f"SIMD_GRID_FOR({index}, {extent}, {work_item_count})"):
            out.write_line(f"const int_vector active = {index} + LANE_NUMBERS >= first;")
            self._mask = "active"
            self.print_block(loop.body)
            self._mask = None
        out.write_line("FOR(simd_lane, SIMD_WIDTH) flags |= lane_flags[simd_lane];")

    def _print_transpose(self, s: schedule.TransposeRows) -> None:
        out, matrix, row = self.out, s.matrix, s.row
        name = self.symbols.identifiers.get_name((matrix, row), f"{matrix.name}_columns")
        length = out.format_value(matrix.shape[1])
        element = out.format_element(matrix, [out.format_lane(row), "column"])
        out.write_line(f"real_vector {name}[{out.format_value(s.capacity)}];")
        out.write_line(f"TRANSPOSE_ROWS({name}, {length}, {element});")
        out.transposed_rows[matrix, row] = name

    def _print_masked_loop(self, loop: schedule.MaskedLoop) -> None:
        out, outer_mask, index = self.out, self._mask, self.symbols.get_name(loop.index)
        extent = out.declare_temporary("int_vector", out.format_vector(loop.extent))
        longest = out.declare_temporary("int", f"MAX_OF_LANES({outer_mask}, {extent})")
        out.invalidate_arrays(loop.effects.writes)
        with out.open_block(f"FOR({index}, {longest})"):
            self._mask = out.declare_temporary("int_vector", f"{outer_mask} & ({index} < {extent})")
            self.print_block(loop.body)
        self._mask = outer_mask

    def _print_masked_branch(self, s: schedule.MaskedIf) -> None:
        out, outer_mask = self.out, self._mask
        condition = out.format_reusable(s.condition)
        branches = [
            (out.declare_temporary("int_vector", f"{outer_mask} & ({condition} {test} 0)"), block)
            for test, block in zip(("!=", "=="), s.blocks, strict=True)
            if block
        ]
        for self._mask, block in branches:
            with out.open_block(f"if (any({self._mask}))"):
                self.print_block(block)
        self._mask = outer_mask
