"""Prints a variant of a kernel, with the macros of templates/kernels/runtime.cl."""

from stanopencl.analysis.work import WorkEstimator
from stanopencl.codegen.c_expressions import Writer
from stanopencl.codegen.symbols import SymbolTable
from stanopencl.ir import schedule
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import TRUE, ZERO, Array, Expr, apply_operator
from stanopencl.ir.schedule import Kernel, Level
from stanopencl.runtime.abi import C_TYPES, Binding, Flag

_MAX_CHARGE = 2**30


def format_parameters(kernel: Kernel, symbols: SymbolTable) -> list[str]:
    def format_parameter(array: Array) -> str:
        qualifier = "const "
        if array in kernel.effects.writes:
            qualifier = "SHARED_BY_LANES " * kernel.lanes.needs_barriers
        restrict = Binding.RESTRICT.format_macro(kernel.name)
        restrict = "restrict" if array.storage == "data" else restrict
        name = symbols.get_array_name(array)
        return f"{qualifier}__global {C_TYPES[array.kind]} *{restrict} {name}"

    return list(map(format_parameter, kernel.arrays))


def get_flag(check: ir.Check) -> str:
    return (Flag.FATAL if check.failure.fatal else Flag.REJECTED).name


def get_operands(block: ir.Block) -> list[Expr]:
    """Return the expressions that are printed, with a fused product's factors in its place."""
    return [
        x
        for s in ir.walk_statements(block)
        for x in ((*s.indices, *get_write_operands(s)) if isinstance(s, ir.Write) else s.operands)
    ]


class KernelPrinter:
    def __init__(self, kernel: Kernel, body: ir.Block, symbols: SymbolTable) -> None:
        self.kernel, self.body, self.symbols = kernel, body, symbols
        self.out = self.create_writer()
        self._budget: str | None = None  # the work left to the enclosing `while` loops

    def create_writer(self) -> Writer:
        return Writer(get_operands(self.body), self.symbols)

    def print_lines(self) -> list[str]:
        counts = map(self.get_macro, (Binding.LANE_COUNT, Binding.ACTIVE_COUNT))
        self.out.write_line(f"BEGIN_KERNEL({', '.join(counts)});")
        self.print_block(self.body)
        self.out.write_line("END_KERNEL();")
        return self.out.lines

    def get_macro(self, binding: Binding) -> str:
        return binding.format_macro(self.kernel.name)

    def print_block(self, block: ir.Block) -> None:
        for s in block:
            self.print_statement(s)
            self.out.invalidate_arrays(s.effects.writes)

    def print_statement(self, s: ir.Statement) -> None:
        out = self.out
        match s:
            case schedule.DeclareAccumulators(array):
                out.c_arrays.add(array)
                declarator = out.format_load(array[array.shape])
                out.write_line(f"{C_TYPES[array.kind]} {declarator} = {{0}};")
            case ir.Declare(array, fill):
                self.print_declaration(array, fill or ZERO)
            case ir.Write():
                self.print_write(s)
            case ir.Check():
                self.print_check(s)
            case ir.Reserve(capacity, count):
                number = self.symbols.get_capacity_number(capacity)
                sizes = f"{out.format_value(capacity)}, {out.format_value(count)}"
                out.write_line(f"RESERVE({number}, {sizes});")
            case schedule.MaskedStore(condition, [ir.Write() as write]):
                out.write_line(f"if ({out.format_value(condition)}) {self._format_write(write)}")
            case ir.If(condition, then, otherwise):
                with out.open_block(f"if ({out.format_value(condition)})"):
                    self.print_block(then)
                if otherwise:
                    with out.open_block("else"):
                        self.print_block(otherwise)
            case ir.While():
                self._print_while(s)
            case schedule.ChainLoop():
                self._print_chain_loop(s)
            case ir.For():
                header = self.format_loop_header(s)
                out.invalidate_arrays(s.effects.writes)
                with out.open_block(header):
                    self.print_block(s.body)
            case schedule.Reduce():
                self.print_reduction(s)
            case schedule.Barrier():
                out.write_line(f"sync_lanes({self.get_macro(Binding.LANE_COUNT)});")
            case schedule.Evaluate(value):
                out.format_reusable(value)
            case schedule.Prefetch(array):
                self._print_prefetch(array)
            case _:
                raise AssertionError(f"{type(s).__name__} cannot occur in a kernel")

    def print_declaration(self, array: Array, initial_value: Expr) -> None:
        """`initial_value` applies only to a scalar."""
        name = self.symbols.get_array_name(array)
        if array.shape:
            self.out.write_line(f"{Binding.DECLARATION.format_macro(name)};")
        else:
            self.declare_variable(array, C_TYPES[array.kind], self.out.format_value(initial_value))

    def declare_variable(self, scalar: Array, c_type: str, value: str) -> None:
        self.out.variables.add(scalar)
        self.out.write_line(f"{c_type} {self.symbols.get_array_name(scalar)} = {value};")

    def print_write(self, s: ir.Write) -> None:
        self.out.write_line(self._format_write(s))

    def _format_write(self, s: ir.Write) -> str:
        operands = list(map(self.out.format_value, get_write_operands(s)))
        element = self.out.format_load(s.element)
        if len(operands) == 2:
            return f"{element} = fma({', '.join(operands)}, {element});"
        return f"{element} {get_assignment_operator(s)} {operands[0]};"

    def print_check(self, s: ir.Check) -> None:
        out = self.out
        test = f"{out.format_value(s.condition)}, {get_flag(s)}"
        if not s.order:
            out.write_line(f"CHECK({test});")
            return
        number = self.symbols.get_failure_number(s.failure)
        order = ", ".join(map(out.format_value, s.order))
        stores = ", ".join(
            f"MESSAGE_VALUE({n}) = {out.format_value(x)}" for n, x in enumerate(s.values)
        )
        out.write_line(
            f"DIAGNOSED_CHECK({test}, {number}, (int4)({order}), ({stores or '(void)0'}));"
        )

    def format_loop_header(self, loop: ir.For) -> str:
        out = self.out
        arguments = f"{self.symbols.get_name(loop.index)}, {out.format_operand(loop.extent)}"
        if isinstance(loop, schedule.GridLoop):
            counts = map(self.get_macro, (Binding.WORK_ITEM_COUNT, Binding.LANE_COUNT))
            return f"{'PADDED_' * loop.is_padded}GRID_FOR({arguments}, {', '.join(counts)})"
        header = f"FOR({arguments})"
        if isinstance(loop, schedule.LaneLoop):
            macro = "SPLIT_LANE_FOR" if loop.splits_sums else "LANE_FOR"
            macro = macro if loop.extent.is_static else "DYNAMIC_LANE_FOR"
            names = map(self.symbols.get_name, (loop.lane_count, loop.slot, loop.accumulator))
            if loop.max_slot_count:
                macro = "BOUNDED_LANE_FOR"
                arguments += f", {out.format_operand(loop.max_slot_count)}"
            header = f"{macro}({arguments}, {', '.join(names)})"
        if isinstance(loop, schedule.Loop) and loop.unroll:
            counts = map(out.format_operand, (loop.unroll.trip_count, loop.unroll.body_count))
            return f"UNROLL({', '.join(counts)}) {header}"
        return header

    def print_reduction(self, s: schedule.Reduce) -> None:
        out = self.out
        if s.source in out.c_arrays:
            name = self.symbols.get_array_name(s.source)
            value = f"SUM_ACCUMULATORS({name}, {out.format_value(s.source.shape[0])})"
        else:
            value = out.format_load(s.source[s.indices])
        if s.predicate is not TRUE:
            # The value is not loaded unless the predicate holds: it may not be allocated.
            value = f"{out.format_operand(s.predicate)} ? (double){value} : 0.0"
        arguments = f"{value}, {out.format_value(s.lane_count)}"
        call = f"group_sum({arguments}, shared)"
        if s.level is Level.SUB_GROUP:
            call = f"REDUCE_LANES(lane_{s.operator.primitive}, {arguments})"
        self.declare_variable(s.result, C_TYPES[s.result.kind], call)

    def _print_while(self, loop: ir.While) -> None:
        out, outer_budget = self.out, self._budget
        out.invalidate_arrays(loop.effects.writes)
        if loop.timeout:
            self._budget = outer_budget or out.declare_temporary("long", "LOOP_BUDGET")
        macro = "WHILE" if loop.timeout else "BOUNDED_WHILE"
        header = f"{macro}({out.format_value(loop.index)}, {out.format_value(loop.flag[()])})"
        with out.open_block(header):
            if loop.timeout:
                estimator = WorkEstimator(self.kernel.loop, self.symbols.trip_estimates)
                work = apply_operator("int_min", estimator.estimate_work(loop.body), _MAX_CHARGE)
                number = self.symbols.get_failure_number(loop.timeout)
                out.write_line(f"CHARGE({self._budget}, {out.format_value(work)}, {number});")
            self.print_block(loop.body)
        self._budget = outer_budget

    def _print_chain_loop(self, loop: schedule.ChainLoop) -> None:
        """Shadow each variable that belongs to a chain with that of the loop's chain."""
        out, kernel, chain = self.out, self.kernel, self.symbols.get_name(loop.index)
        size, lane_count = map(self.get_macro, (Binding.BATCH_SIZE, Binding.LANE_COUNT))
        shadows = []
        with out.open_block(f"UNROLL({size}, 1) FOR({chain}, {size})"):
            for array in (*kernel.privates, *kernel.arrays):
                if array not in loop.effects.accesses or array.storage in ("data", "table"):
                    continue
                name, c_type = self.symbols.get_array_name(array), C_TYPES[array.kind]
                if array not in kernel.privates:
                    c_type = f"{'const ' * (array not in kernel.effects.writes)}__global {c_type} *"
                    stride = f"(long)({Binding.CHAIN_STRIDE.format_macro(name)} / sizeof *{name})"
                    value = f"{name} + ({chain} - LANE_INDEX({size})) * {stride}"
                elif array.shape:
                    c_type += " *"
                    value = f"{name} + {chain} * {Binding.ELEMENT_COUNT.format_macro(name)}"
                else:
                    value = f"broadcast_lane({name}, {chain}, {lane_count})"
                shadows.append(f"{c_type} {name} = {out.declare_temporary(c_type, value)};")
                out.invalidate_arrays(frozenset((array,)))
            with out.open_block(""):
                for line in shadows:
                    out.write_line(line)
                self.print_block(loop.body)

    def _print_prefetch(self, array: Array) -> None:
        out, loop = self.out, self.kernel.loop
        arguments = (
            *map(self.get_macro, (Binding.PREFETCHES, Binding.WORK_ITEM_COUNT)),
            self.symbols.get_name(loop.index),
            out.format_operand(loop.extent),
            out.format_operand(array.shape[1]) if array.shape[1:] else "1",
            out.format_element(array, ["next", "column"][: len(array.shape)]),
        )
        out.write_line(f"PREFETCH({', '.join(arguments)});")


def get_write_operands(s: ir.Write) -> tuple[Expr, ...]:
    """Return the value, or the two factors of a fused accumulation."""
    factors = schedule.get_factors(s.value) if isinstance(s, schedule.FusedAccumulate) else None
    return factors or (s.value,)


def get_assignment_operator(s: ir.Write) -> str:
    return "+=" if isinstance(s, ir.Accumulate) else "="
