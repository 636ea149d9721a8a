"""Queries on the syntax tree, and constructors of the expressions that the host evaluates."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT
from stanopencl.frontend.walk import walk_tree


def _get_nested_statements(s: tree.Statement) -> Sequence[tree.Statement]:
    match s:
        case tree.Block(statements):
            return statements
        case tree.If(_, then, otherwise):
            return (then, otherwise) if otherwise else (then,)
        case tree.For() | tree.ForEach() | tree.While():
            return (s.body,)
    return ()


def get_assignment_targets(node: tree.Expression) -> Iterator[str]:
    """Yield the names of the variables that an assignment to `node` modifies."""
    if isinstance(node, tree.Variable):
        yield node.name
    elif isinstance(node, tree.TupleLiteral):
        for element in node.elements:
            yield from get_assignment_targets(element)
    elif isinstance(node, tree.Indexed | tree.Projection):
        yield from get_assignment_targets(node.base)


def count_assignments(statements: Sequence[tree.Statement]) -> Counter[str]:
    """Count the assignments to each variable in `statements`, at any depth."""
    counts: Counter[str] = Counter()
    pending = list(statements)
    while pending:
        s = pending.pop()
        if isinstance(s, tree.Assignment):
            counts.update(get_assignment_targets(s.target))
        pending += _get_nested_statements(s)
    return counts


def get_variable_names(node: tree.Node) -> set[str]:
    return {child.name for child in walk_tree(node) if isinstance(child, tree.Variable)}


def has_side_effect(node: tree.Node) -> bool:
    """Return whether `node` calls or passes a function that uses the RNG or the target."""
    return isinstance(node, tree.Call | tree.FunctionReference) and (
        node.name == "target" or node.name.endswith(("_lp", "_jacobian", "_rng"))
    )


def find_escaping_jumps(s: tree.Statement) -> set[str]:
    """Return which of "break", "continue" and "return" can transfer control out of `s`."""
    if isinstance(s, tree.Jump):
        return {s.kind}
    if isinstance(s, tree.Return):
        return {"return"}
    kinds = {kind for inner in _get_nested_statements(s) for kind in find_escaping_jumps(inner)}
    return kinds & {"return"} if isinstance(s, tree.For | tree.ForEach | tree.While) else kinds


def always_jumps(s: tree.Statement | None) -> bool:
    match s:
        case tree.Block(statements):
            return any(map(always_jumps, statements))
        case tree.If(_, then, otherwise):
            return always_jumps(then) and always_jumps(otherwise)
    return isinstance(s, tree.Jump | tree.Return)


def negate_condition(condition: tree.Expression) -> tree.Expression:
    return apply_int_operator("logical_negation", condition)


def apply_int_operator(name: str, *operands: tree.Expression) -> tree.Expression:
    return tree.Call(name, operands, is_operator=True, position=operands[0].position, type=INT)


def make_size_call(container: tree.Expression) -> tree.Expression:
    return tree.Call("size", (container,), position=container.position, type=INT)


def find_reachable_statements(program: tree.Program, node: tree.Node) -> Iterator[tree.Statement]:
    """Yield the statements of the user's functions that `node` calls, directly or not."""
    visited: set[int] = set()
    pending = [node]
    while pending:
        for child in walk_tree(pending.pop()):
            if isinstance(child, tree.Statement):
                yield child
            elif (index := getattr(child, "definition", None)) is not None and index not in visited:
                visited.add(index)
                pending.append(program.functions[index])
