"""Generic traversal of the syntax tree."""

from collections.abc import Iterator

from stanopencl.frontend import tree

# Ranges and truncations are not nodes (they have no position), so traversal visits their bounds.
_BOUND_CONTAINERS = (tree.Range, tree.Truncation)


def get_children(node: tree.Node | tree.Program | tree.Range | tree.Truncation) -> list[tree.Node]:
    """Return the direct children of `node`, in field order."""
    children: list[tree.Node] = []
    for value in vars(node).values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, tree.Node):
                children.append(item)
            elif isinstance(item, _BOUND_CONTAINERS):
                children += get_children(item)
    return children


def walk_tree(node: tree.Node | tree.Program) -> Iterator[tree.Node]:
    """Yield `node` and its descendants in preorder. A `Program` is not a node, so it is omitted."""
    pending = [node] if isinstance(node, tree.Node) else get_children(node)[::-1]
    while pending:
        current = pending.pop()
        yield current
        pending += reversed(get_children(current))


def get_lvalues(target: tree.Expression) -> list[tree.Expression]:
    """Return the lvalues that an assignment to `target` writes, flattening tuple literals."""
    if isinstance(target, tree.TupleLiteral):
        return [lvalue for element in target.elements for lvalue in get_lvalues(element)]
    return [target]


def get_access_path(expression: tree.Expression) -> list[tree.Expression]:
    """Return the prefixes of `expression`: `a`, `a[i]` and `a[i].1` for `a[i].1`."""
    path = [expression]
    while isinstance(expression, tree.Indexed | tree.Projection):
        expression = expression.base
        path.append(expression)
    return path[::-1]
