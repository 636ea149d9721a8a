"""Turns each outermost statement into a step that the runtime can launch."""

from dataclasses import replace

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, TRUE, Array, make_index, split_guard, to_boolean
from stanopencl.ir.program import Part, Program
from stanopencl.ir.schedule import DenseStep, HostLoopBoundary, Kernel
from stanopencl.passes.loops.branch_flattening import has_long_loop


def materialize_guards(block: ir.Block) -> ir.Block:
    """Store the dynamic part of each dense call's guard in an int that its kernels read.

    Precondition: stores are not forwarded afterwards.
    Postcondition: a guard is the conjunction of a static expression and at most one scalar.
    """
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.DenseCall):
            static_guard, dynamic_guard = split_guard(s.guard)
            if dynamic_guard is not TRUE:
                flag = Array("guard", "int")
                result.append(ir.Declare(flag))
                result.append(ir.Assign(flag, (), to_boolean(s.guard), position=s.position))
                s = replace(s, guard=static_guard & flag[()])
        result.append(s)
    return result


def wrap_serial_statements(block: ir.Block) -> ir.Block:
    """Make each statement that gets no grid of its own the body of a loop with one iteration.

    Precondition: fills are expanded.
    Postcondition: the block holds only declarations, boundaries, dense calls and parallel loops.
    """
    return [
        s
        if isinstance(s, ir.Declare | ir.DenseCall | HostLoopBoundary) or _is_grid_loop(s)
        else ir.For(make_index("only"), ONE, [s], position=s.position)
        for s in block
    ]


def extract_kernels(program: Program, part: Part) -> Program:
    """Name the steps of `part`.

    Precondition: its outermost loops are free of races.
    Postcondition: it holds only declarations, boundaries, kernels and dense steps.
    """
    prefix, step_count = "setup" if part == "setup" else program.name, 0
    block: list[ir.Statement] = []
    for s in program.get_block(part):
        step_count += not isinstance(s, ir.Declare | HostLoopBoundary)
        if isinstance(s, ir.For):
            s = Kernel(f"{prefix}_{step_count}", s, program.hints)
        elif isinstance(s, ir.DenseCall):
            s = DenseStep(f"{prefix}_{step_count}_{s.operation}", s)
        block.append(s)
    return program.replace_block(part, block)


def _is_grid_loop(s: ir.Statement) -> bool:
    return isinstance(s, ir.For) and has_long_loop(s) and summarize_accesses(s).is_parallel
