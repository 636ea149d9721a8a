"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "stanopencl"
# Each may import only those before it.
ORDER = """
    templates device_info cost_model runtime frontend ir library analysis lowering passes scheduling
    pipeline host codegen report compiler coverage explain loader deferred inference cli __main__
""".split()  # noqa: SIM905
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
del MODULES["stanopencl"]  # the public names, which it imports when they are first used


def find_imports(module):
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else source for name in names)


GRAPH = {m: {name for name in find_imports(m) if name.startswith("stanopencl.")} for m in MODULES}


def test_each_layer_imports_only_earlier_layers():
    def get_layer(module):
        return ORDER.index(module.split(".")[1])

    assert [(a, b) for a in GRAPH for b in GRAPH[a] if get_layer(b) > get_layer(a)] == []


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) >= MODULES.keys()
