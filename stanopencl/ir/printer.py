"""Formats the IR as text, for debugging and for the tests of passes."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

from stanopencl.ir import schedule
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import TRUE, Array, Expr, walk_subexpressions
from stanopencl.ir.program import PARTS, Program


def format_program(program: Program) -> str:
    printer = _Printer()
    lines = [line for p in PARTS for line in printer.format_section(p, program.get_block(p))]
    if program.row_major_arrays:
        lines.append(f"row-major {', '.join(sorted(a.name for a in program.row_major_arrays))}")
    return "\n".join([*lines, ""])


def format_block(block: ir.Block) -> str:
    printer = _Printer()
    return "\n".join(line for s in block for line in printer.format_statement(s))


class _Printer:
    """Arrays and indices that are in scope together and share a name print as `i`, `i.2`, `i.3`."""

    def __init__(self) -> None:
        self._names: dict[Array | Expr, str] = {}
        self._used_names: set[str] = set()

    def format_section(self, heading: str, block: ir.Block) -> Iterator[str]:
        yield heading
        yield from (f"  {line}" for s in block for line in self.format_statement(s))
        for s in block:
            if isinstance(s, ir.Declare) and s.array.storage == "local":
                self._release_name(s.array)
            elif isinstance(s, schedule.Reduce):
                self._release_name(s.result)

    def format_statement(self, s: ir.Statement) -> Iterator[str]:
        if isinstance(s, schedule.Kernel) and s.variants:
            yield self._format_heading(s)
            for array, layout in s.privates.items():
                if layout:
                    yield f"  {self._get_name(array)}: axis {layout.axis} over {layout.lane_count}"
            for variant, body in s.variants.items():
                yield from (f"  {line}" for line in self.format_section(variant.name.lower(), body))
            return
        yield from self.format_section(self._format_heading(s), s.blocks[0] if s.blocks else ())
        if isinstance(s, ir.If) and s.otherwise:
            yield from self.format_section("else", s.otherwise)
        if isinstance(s, ir.For | ir.While):
            self._release_name(s.index)
        if isinstance(s, schedule.LaneLoop):
            self._release_name(s.slot)
            self._release_name(s.accumulator)

    def _get_name(self, variable: Array | Expr) -> str:
        if variable not in self._names:
            stem = variable.name if isinstance(variable, Array) else variable.leaf
            candidates = (f"{stem}.{number}" if number > 1 else stem for number in count(1))
            self._names[variable] = next(n for n in candidates if n not in self._used_names)
            self._used_names.add(self._names[variable])
        return self._names[variable]

    def _release_name(self, variable: Array | Expr) -> None:
        self._used_names.discard(self._names.pop(variable, ""))

    def _format_heading(self, s: ir.Statement) -> str:
        get_name, format_text = self._get_name, self._format_text
        match s:
            case ir.Declare(array, fill):
                initializer = "" if fill is None else f" = {fill}"
                return f"{array.kind} {get_name(array)}{list(array.shape) or ''}{initializer}"
            case ir.Write():
                operator = "=" if isinstance(s, ir.Assign) else "+="
                operator = "fma+=" if isinstance(s, schedule.FusedAccumulate) else operator
                return format_text(s.element, operator, s.value)
            case ir.Check(condition, _, order, values):
                details: list[str | Expr] = ["order", *order] if order else []
                details += ["reporting", *values] if values else []
                return format_text("check", condition, *details)
            case ir.Reserve(capacity, required_size):
                return format_text("reserve", capacity, ">=", required_size)
            case ir.For(index, extent):
                return format_text("for", index, "<", extent) + _format_loop_schedule(s)
            case ir.While(index, flag):
                return format_text("for", index, "while", flag[()])
            case ir.If(condition):
                masked = isinstance(s, schedule.MaskedIf | schedule.MaskedStore)
                return format_text("masked if" if masked else "if", condition)
            case ir.DenseCall(operation, outputs, inputs, guard):
                left, right = (
                    ", ".join(get_name(m.array) + "'" * m.transposed for m in matrices)
                    for matrices in (outputs, inputs)
                )
                return f"{left} = {operation}({right}){self._format_condition(guard)}"
            case schedule.Kernel(name):
                lane_loops = ", ".join(str(loop.index) for loop in s.lanes.loops)
                lanes = f" [lanes share {lane_loops}]" if lane_loops else ""
                return f"kernel {name}{lanes}{self._format_condition(s.condition)}"
            case schedule.DenseStep(name):
                return f"dense {name}"
            case schedule.Reduce(result, operator, level, source, indices, lane_count, predicate):
                operation = f"reduce {operator.primitive}({format_text(source[indices])})"
                scope = f"[{level.value}, lanes {lane_count}]"
                return (
                    f"{get_name(result)} = {operation} {scope}{self._format_condition(predicate)}"
                )
            case schedule.Scan(_, accumulators, level):
                carried = (
                    f"{a.operator.primitive}({get_name(a.update.array)})" for a in accumulators
                )
                return f"scan {', '.join(carried)} [{level.value}]"
            case schedule.HostLoopBoundary(loop, is_start):
                start = format_text("host loop", loop.counter[()], "<", loop.trip_count)
                return start if is_start else "end host loop"
            case schedule.Barrier():
                return "barrier"
            case schedule.Evaluate(value):
                return format_text("evaluate", value)
            case schedule.Prefetch(array):
                return f"prefetch {get_name(array)}"
            case schedule.TransposeRows(matrix, row):
                return format_text("transpose", matrix[row])
        return repr(s)

    def _format_condition(self, condition: Expr) -> str:
        return "" if condition is TRUE else self._format_text(" if", condition)

    def _format_text(self, *items: str | Expr) -> str:
        """Join words and expressions. Repeated subexpressions, which can nest, are numbered."""
        nodes = list(walk_subexpressions(*(item for item in items if isinstance(item, Expr))))
        use_counts = Counter(argument for x in nodes for argument in x.args)
        texts: dict[Expr, str] = {}
        bindings: list[str] = []
        for x in nodes:
            arguments = ", ".join(texts[argument] for argument in x.args)
            if x.op in ("load", "index"):
                name = self._get_name(x.leaf if x.op == "load" else x)
                texts[x] = f"{name}[{arguments}]" if x.args else name
            else:
                name = x.op if x.leaf is None else str(x.leaf)
                texts[x] = f"{name}({arguments})" if x.args else name
            if use_counts[x] > 1 and x.depth > (x.op == "load"):
                bindings.append(f"where %{len(bindings)} = {texts[x]}")
                texts[x] = f"%{len(bindings) - 1}"
        return " ".join([*(x if isinstance(x, str) else texts[x] for x in items), *bindings])


def _format_loop_schedule(loop: ir.For) -> str:
    if not isinstance(loop, schedule.Loop):
        return ""
    notes = [loop.level.value]
    if isinstance(loop, schedule.LaneLoop):
        notes.append(f"lanes {loop.lane_count}")
    if isinstance(loop, schedule.MaskedLoop):
        notes.append("masked")
    if isinstance(loop, schedule.GridLoop) and loop.is_padded:
        notes.append("padded")
    if loop.unroll:
        notes.append(f"unroll {loop.unroll.trip_count}")
    return f" [{', '.join(notes)}]"
