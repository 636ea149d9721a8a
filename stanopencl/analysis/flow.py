"""The value-flow graph between arrays, and the reachability analyses on it."""

from collections.abc import Iterable, Iterator

from stanopencl.analysis.solver import REACHED, Direction, solve_dataflow
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, walk_subexpressions
from stanopencl.library.catalogue import PRIMITIVES

Edge = tuple[Array, ir.Statement, Array]


def get_control_arrays(s: ir.Statement) -> frozenset[Array]:
    """Return the arrays that decide how often the nested blocks of `s` run."""
    if isinstance(s, ir.While):
        return frozenset((s.flag,))
    return frozenset().union(*(x.reads for x in s.operands))


def get_flow_edges(block: ir.Block, control: frozenset[Array] = frozenset()) -> Iterator[Edge]:
    """Yield a (source, statement, sink) edge for each data or control dependence in `block`.

    `control` holds the arrays on which the execution of `block` depends.
    """
    for s in block:
        if s.blocks:
            inner = control | get_control_arrays(s)
            for nested in s.blocks:
                yield from get_flow_edges(nested, inner)
        elif not isinstance(s, ir.Declare):
            for sink in s.effects.writes:
                yield from ((source, s, sink) for source in s.effects.reads | control)


def _find_reachable_arrays(
    graph: Iterable[Edge], start: Iterable[Array], direction: Direction
) -> set[Array]:
    return set(
        solve_dataflow(graph, REACHED, direction, lambda s, fact: fact, dict.fromkeys(start, True))
    )


def find_needed_arrays(block: ir.Block, results: Iterable[Array]) -> set[Array]:
    """Return the arrays of `block` that can affect `results`."""
    return _find_reachable_arrays(get_flow_edges(block), results, Direction.BACKWARD)


def find_dependent_arrays(block: ir.Block, sources: Iterable[Array]) -> set[Array]:
    """Return `sources` and the arrays of `block` that they can affect."""
    return _find_reachable_arrays(get_flow_edges(block), sources, Direction.FORWARD)


def find_varying_arrays(block: ir.Block) -> set[Array]:
    """Return the arrays of `block` whose values can differ between calls."""
    inputs = {a for s in block for a in s.effects.accesses if a.storage in ("point", "result")}
    return find_dependent_arrays(block, inputs - {ir.STATUS})


def carries_derivative(x: Expr) -> bool:
    """Return whether a derivative can propagate through the root operation of `x`."""
    if x.kind != "real" or not x.reads:
        return False
    return x.op in ("load", "select") or PRIMITIVES[x.op].derivative is not None


def find_active_arrays(block: ir.Block) -> set[Array]:
    """Return the arrays of `block` on a differentiable path from the point to the target."""
    graph: list[Edge] = [
        (x.leaf, s, s.array)
        for s in ir.walk_statements(block)
        if isinstance(s, ir.Write)
        for x in walk_subexpressions(s.value, within=carries_derivative)
        if x.op == "load"
    ]
    products = (s for s in block if isinstance(s, ir.DenseCall) and s.operation == "product")
    graph += [(m.array, s, s.outputs[0].array) for s in products for m in s.inputs]
    point = {source for source, _, _ in graph if source.storage == "point"}
    return _find_reachable_arrays(graph, point, Direction.FORWARD) & _find_reachable_arrays(
        graph, [ir.TARGET], Direction.BACKWARD
    )
