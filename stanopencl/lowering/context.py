"""The lowering state: the stack of inlined calls, their bindings and the hoisted values."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from stanopencl.analysis.hints import Hints
from stanopencl.frontend import tree
from stanopencl.frontend.flags import Flags
from stanopencl.frontend.hoisted import HoistedExpression
from stanopencl.frontend.source import Position
from stanopencl.frontend.types import Type
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import PROPTO, Array, Expr, make_constant
from stanopencl.lowering.builder import Builder
from stanopencl.lowering.values import Binding, Tensor, Tuple, Value, as_tensor, get_leaves


@dataclass(frozen=True)
class Loop:
    """The flags that implement `break`, `continue` and `return` in one enclosing loop."""

    skip_flag: Array | None  # skips the rest of the iteration; None if the body has no jump
    running_flag: Array | None


@dataclass
class Frame:
    """The state of one inlined call. Stan has no shadowing, so one symbol table is enough."""

    bindings: dict[str, Binding] = field(default_factory=dict)
    function: tree.Function | None = None
    is_library: bool = False
    is_autodiff: bool = True  # whether its real variables have an autodiff type
    propto: Expr = PROPTO
    jacobian: bool = True  # false under `NAME_constrain`
    containers: frozenset[str] = frozenset()  # the names of the vectorized arguments
    loops: list[Loop] = field(default_factory=list)
    return_flag: Array | None = None
    returns: list[tuple[list[ir.Statement], Value]] = field(default_factory=list)


class Context(Builder):
    """An IR builder with the state for lowering one program.

    A subclass supplies `lower_expression` and `lower_statements`, which avoids an import cycle.
    """

    def __init__(
        self,
        program: tree.Program,
        position: Position,
        runs_on_host: Callable[[tree.Expression], bool],
        hints: Hints,
    ) -> None:
        super().__init__(position)
        self.program, self.hints = program, hints
        self.functions = dict(enumerate(program.functions))
        self.runs_on_host = runs_on_host
        self.frames = [Frame()]
        self.target = Array("target", "real")
        self.validated_variable = ""  # the variable whose constraint is being checked
        self.hoisted: dict[str, HoistedExpression] = {}  # keyed by the expression's `repr`
        # Conditions on data that hold from here on, because their negation reaches a `reject`.
        self.passed_checks: list[tree.Expression] = []
        # The loops with data-only bounds, by host variable name: (index, first, last).
        self.host_loops: dict[str, tuple[Expr, tree.Expression, tree.Expression]] = {}
        self.data: dict[str, Array] = {}
        self.random_key = make_constant(0.0)  # the RNG key of the current draw
        self.random_call_count = 0
        self.expression_depth = 0  # counted through inlined calls
        self.needs_derivatives = True  # whether a solver must compute its sensitivities
        self.passive_depth = 0  # the enclosing passive regions, within the innermost callback
        self.reads_target = False  # whether `target()` has been called
        # For each recursive function that is being lowered, by index: how to lower a call to it.
        self.recursive_calls: dict[int, Callable[[Sequence[Binding]], Value]] = {}
        self.flags: Flags | None = None  # what is known of the data, if it is specialized for
        self.prints: dict[Position, None] = {}
        # Only in a survey: the size of each kind of call that has been inlined, which is not
        # inlined again, and the total size of those repetitions.
        self.call_sizes: dict[Hashable, int] | None = None
        self.skipped_statement_count = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def inlined_statement_count(self) -> int:
        return self.statement_count + self.skipped_statement_count

    @property
    def folds_branches(self) -> bool:
        """Whether a branch on a constant is lowered without its other side."""
        return self.frame.is_library or self.flags is not None

    @contextmanager
    def enter_frame(self, frame: Frame) -> Iterator[None]:
        position = self.position
        self.frames.append(frame)
        yield
        self.frames.pop()
        self.position = position

    def lower_expression(self, node: tree.Expression) -> Value:
        raise NotImplementedError

    def lower_statements(self, statements: Sequence[tree.Statement]) -> None:
        raise NotImplementedError

    def lower_scalar(self, node: tree.Expression) -> Expr:
        return as_tensor(self.lower_expression(node)).expr

    def emit_opaque(
        self,
        result: Type,
        inputs: Sequence[Value | str],
        reason: str,
        advice: str | None,
        position: Position,
    ) -> Value:
        """Emit an `Opaque` statement for an unsupported operation, and return a placeholder.

        Lowering continues, so that one compilation reports every blocker.
        """
        sources = []
        values = [value for value in inputs if not isinstance(value, str)]
        for source in (leaf for value in values for leaf in get_leaves(value)):
            sources.append(self.allocate_array("argument", source.kind, source.shape))
            self.copy_tensor(self.view_array(sources[-1], source.shape), source)
        output = self.declare_scalar("result", "real")
        self.block.append(ir.Opaque(reason, advice, frozenset(sources), output, position=position))
        return self.make_placeholder(result, output[()])

    def make_unknown_value(self, type_: Type) -> Value:
        """Return a placeholder for the result of a call that is not lowered."""
        return self.make_placeholder(type_, self.declare_scalar("result", "real")[()])

    def make_placeholder(self, type_: Type, x: Expr) -> Value:
        """Return a value of `type_` that depends on `x`, for one that the device cannot compute."""
        if type_.members:
            members = (m.with_dims(m.dims + type_.dims) for m in type_.members)
            return Tuple(tuple(self.make_placeholder(member, x) for member in members))
        shape = tuple(self.names.make_capacity() for _ in range(type_.rank))
        element = x > 0 if type_.kind == "int" else x
        return Tensor(shape, lambda indices: element, element.kind, element.kind == "real")
