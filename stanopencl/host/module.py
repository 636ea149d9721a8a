"""The Python module being generated: its worklist of functions and its unsupported calls."""

from collections import deque
from dataclasses import dataclass

from stanopencl.frontend import tree
from stanopencl.frontend.source import Position
from stanopencl.host.syntax import Code, format_call, walk_trees
from stanopencl.library.primitive import Primitive

# The function name and position of the user's call, to which library errors are attributed.
CallSite = tuple[str, Position]


@dataclass(frozen=True)
class Specialization:
    """One Python translation of a Stan function."""

    function: tree.Function
    kind: str  # "user", "library", or "array" for a vectorized scalar library function
    containers: frozenset[str] = frozenset()  # the arguments for which `is_container` holds


class Module:
    def __init__(self, program: tree.Program) -> None:
        self.program = program
        # Specializations to translate, with their Python names and originating call sites.
        self.pending: deque[tuple[Specialization, str, CallSite | None]] = deque()
        self.definitions: list[str] = []
        self.unsupported_calls: list[CallSite] = []
        self.uses_scipy = False
        self._names: dict[object, str] = {}

    def _allocate_name(self, key: object, prefix: str) -> str:
        used_names = set(self._names.values())
        name, suffix = prefix, 1
        while name in used_names or name.endswith("_"):
            suffix += 1
            name = f"{prefix}_{suffix}"
        self._names[key] = name
        return name

    def request_function(
        self,
        function: tree.Function,
        kind: str,
        call_site: CallSite | None = None,
        containers: frozenset[str] = frozenset(),
    ) -> str:
        """Return the Python name of a specialization of `function`, and queue it if it is new."""
        if function.body is None:
            self.unsupported_calls.append((function.name, function.position))
            return "None"
        if containers and not any(
            isinstance(node, tree.Call) and node.name == "is_container"
            for node in walk_trees(function)
        ):
            containers = frozenset()
        specialization = Specialization(function, kind, containers)
        if specialization not in self._names:
            self.pending.append(
                (
                    specialization,
                    self._allocate_name(specialization, f"{kind}_{function.name}"),
                    call_site,
                )
            )
        return self._names[specialization]

    def request_primitive_wrapper(self, primitive: Primitive) -> str:
        if primitive not in self._names:
            name = self._allocate_name(primitive, f"primitive_{primitive.name}")
            parameters = [f"x{k}" for k in range(primitive.arity)]
            body = self._use_template(primitive).format(*parameters)
            self.definitions.append(f"def {format_call(name, *parameters)}:\n    return {body}")
        return self._names[primitive]

    def format_primitive_call(self, primitive: Primitive, arguments: list[Code]) -> Code:
        """Return a call to `primitive`, inlined if it is one call that uses each argument once."""
        function, _, argument_template = self._use_template(primitive).partition("(")
        positional_template = ", ".join(f"{{{k}}}" for k in range(primitive.arity)) + ")"
        if (
            argument_template != positional_template
            or not function.replace(".", "_").isidentifier()
        ):
            function = self.request_primitive_wrapper(primitive)
        return format_call(function, *arguments)

    def _use_template(self, primitive: Primitive) -> str:
        """Return the NumPy template of `primitive`, and record whether it needs SciPy."""
        self.uses_scipy |= "special." in primitive.numpy.replace("host.special.", "")
        return primitive.numpy
