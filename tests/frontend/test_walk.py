from stanopencl.frontend import tree
from stanopencl.frontend.parser import parse_text
from stanopencl.frontend.walk import get_children, walk_tree


def test_walk_reaches_every_expression():
    program = parse_text("""
        functions { real f(real x) { return a; } }
        data { tuple(array[b] vector<lower=d>[c], real) t; }
        model { for (i in e:f) if (g) h[j:k] ~ normal(l, m) T[n, o]; else print(p.1, {q}); }
    """)
    names = [node.name for node in walk_tree(program) if isinstance(node, tree.Variable)]
    assert "".join(names) == "abcdefghjklmnopq"


def test_get_children_returns_direct_children():
    (loop,) = parse_text("model { while (a + b) { x = 1; } }").model
    assert get_children(loop) == [loop.condition, loop.body]
    assert next(walk_tree(loop)) is loop
