"""Promotion analysis: decides whether the log density can run on the device.

A forward analysis finds which parameters reach each array, and through which variables. A backward
analysis then demotes the active values that reach an `Opaque` statement. If any parameter is
demoted, the whole density runs on the CPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from stanopencl.analysis import flow
from stanopencl.analysis.solver import Direction, Lattice, solve_dataflow
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array

Routes = Mapping[str, tuple[str, ...]]  # per parameter, the variables on its dataflow path


@dataclass(frozen=True)
class Blocker:
    """An unsupported operation that prevents promotion, and the parameters that reach it."""

    position: Position
    reason: str
    advice: str | None
    dataflow_paths: Routes


@dataclass(frozen=True)
class Promotion:
    blockers: tuple[Blocker, ...]
    demoted: frozenset[str]  # the variables that reach a blocker

    @property
    def is_promoted(self) -> bool:
        return not self.blockers


def _join_routes(a: Routes, b: Routes) -> Routes:
    """Return the shorter route in `a` or `b` for each parameter."""
    return {
        name: min((r[name] for r in (a, b) if name in r), key=lambda route: (len(route), route))
        for name in {**a, **b}
    }


def _extend_routes(s: ir.Statement, routes: Routes) -> Routes:
    """Append the user variables that `s` writes to each of `routes`."""
    names = [array.name for array in s.effects.writes if array.is_user_variable]
    return {
        parameter: (*route, *(n for n in names if n not in route))
        for parameter, route in routes.items()
    }


def decide_promotion(block: ir.Block, parameters: Mapping[Array, str]) -> Promotion:
    """Find the blockers in `block`. `parameters` maps each point array to its parameter's name."""
    opaque = [s for s in ir.walk_statements(block) if isinstance(s, ir.Opaque)]
    if not opaque:
        return Promotion((), frozenset())
    graph = list(flow.get_flow_edges(block))
    sources: dict[Array, Routes] = {array: {name: (name,)} for array, name in parameters.items()}
    activity = solve_dataflow(
        graph, Lattice[Routes]({}, _join_routes), Direction.FORWARD, _extend_routes, sources
    )
    placement = solve_dataflow(
        (edge for edge in graph if edge[0] in activity),
        Lattice("device", lambda a, b: "host" if "host" in (a, b) else "device"),
        Direction.BACKWARD,
        lambda s, location: location,
        {s.output: "host" for s in opaque},
    )
    blockers: dict[tuple[Position, str], Blocker] = {}
    for s in opaque:
        assert s.position is not None
        routes = activity.get(s.output, {})
        if earlier := blockers.get((s.position, s.reason)):
            routes = _join_routes(earlier.dataflow_paths, routes)
        ordered = {name: routes[name] for name in parameters.values() if name in routes}
        blockers[s.position, s.reason] = Blocker(s.position, s.reason, s.advice, ordered)
    demoted = {
        parameters.get(a, a.name) for a in placement if a.is_user_variable or a in parameters
    }
    return Promotion(tuple(blockers.values()), frozenset(demoted))
