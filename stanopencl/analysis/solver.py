"""A worklist solver for monotone dataflow problems."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
Label = TypeVar("Label")
Fact = TypeVar("Fact")


class Direction(Enum):
    FORWARD = "forward"
    BACKWARD = "backward"


@dataclass(frozen=True)
class Lattice(Generic[Fact]):
    """A join-semilattice. It must have no infinite ascending chain."""

    bottom: Fact
    join: Callable[[Fact, Fact], Fact]


REACHED = Lattice(False, lambda a, b: a or b)


def solve_dataflow(
    edges: Iterable[tuple[Node, Label, Node]],
    lattice: Lattice[Fact],
    direction: Direction,
    transfer: Callable[[Label, Fact], Fact],
    start: Mapping[Node, Fact],
) -> dict[Node, Fact]:
    """Return the least fixed point of `transfer` over `edges` that is at or above `start`.

    `transfer` must be monotone and map bottom to bottom. Nodes whose fact is bottom are omitted.
    """
    successors: dict[Node, list[tuple[Label, Node]]] = {}
    for source, label, sink in edges:
        if direction is Direction.BACKWARD:
            source, sink = sink, source
        successors.setdefault(source, []).append((label, sink))
    facts = dict(start)
    worklist = deque(facts)
    while worklist:
        node = worklist.popleft()
        for label, sink in successors.get(node, ()):
            old = facts.get(sink, lattice.bottom)
            new = lattice.join(old, transfer(label, facts[node]))
            if new != old:
                facts[sink] = new
                worklist.append(sink)
    return facts
