"""Proves that one step of a recurrence is linear in its state, over some semiring.

A linear step is `state = A * state + b` in that semiring. `separate_offsets` rewrites it so that a
condition enables the terms that make up `b`. Run from a basis vector with the condition false, the
step then computes a column of `A`; run from zero with it true, it computes `b`.
"""

import enum
import math
from dataclasses import dataclass, replace

from stanopencl.analysis import flow
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    PRODUCTS,
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_equal,
    make_rewriter,
    make_select,
    replace_arguments,
)


class Domain(enum.Enum):
    """How a value represents a linear combination of the state."""

    LINEAR = "linear"
    ROOT = "square root"  # the rewritten step holds its square
    LOG = "logarithm"
    MAX = "max-plus"

    @property
    def zero(self) -> Expr:
        return make_constant(0.0 if self in (Domain.LINEAR, Domain.ROOT) else -math.inf)

    @property
    def one(self) -> Expr:
        return make_constant(1.0 if self in (Domain.LINEAR, Domain.ROOT) else 0.0)

    def encode_value(self, x: Expr) -> Expr:
        """Return the rewritten step's form of `x`, which is NaN if that would lose its sign."""
        return make_select(x >= 0, x * x, math.nan) if self is Domain.ROOT else x

    def decode_value(self, x: Expr) -> Expr:
        return apply_operator("sqrt", x) if self is Domain.ROOT else x


@dataclass(frozen=True)
class _Form:
    domain: Domain
    # The combination is divided by `exp(shift)`, as inside a log-sum-exp.
    shift: Expr | None = None


class NotLinear(Exception):
    """The step is not provably linear."""


def make_log_sum_exp(a: Expr, b: Expr) -> Expr:
    """Return the expression to which the library's binary `log_sum_exp` lowers."""
    gap = make_select(make_equal(a, b) & apply_operator("is_inf", a), 0.0, a - b)
    decay = apply_operator("exp", make_select(gap > 0, -gap, gap))
    return make_select(gap > 0, a, b) + apply_operator("raw_log1p", decay)


def make_finite_shift(largest: Expr) -> Expr:
    return make_select(apply_operator("is_inf", largest), 0.0, largest)


def separate_offsets(
    step: ir.Block, state: list[Array], domain: Domain, has_offsets: Expr
) -> ir.Block | None:
    """Return `step` with its offsets under `has_offsets`, or None unless it is provably linear."""
    try:
        return LinearRewriter(step, state, domain, has_offsets).rewrite_block(step)
    except NotLinear:
        return None


def is_homogeneous(block: ir.Block, inputs: list[Array]) -> bool:
    """Return whether all that `block` computes from `inputs` is linear in them, with no offsets."""
    try:
        LinearRewriter(block, inputs, Domain.LINEAR, None).rewrite_block(block)
    except NotLinear:
        return False
    return True


class LinearRewriter:
    def __init__(
        self, step: ir.Block, state: list[Array], domain: Domain, has_offsets: Expr | None
    ) -> None:
        """If `has_offsets` is None, an offset makes the step nonlinear."""
        self.dependent = flow.find_dependent_arrays(step, state)
        self._domain, self._has_offsets = domain, has_offsets
        has_one_form = domain in (Domain.LINEAR, Domain.MAX)
        self._forms = dict.fromkeys(self.dependent if has_one_form else state, _Form(domain))
        self._rewritten: dict[Expr, tuple[_Form, Expr]] = {}
        # For each variable that may be a shift: its value, and the variables within its scope.
        self._shifts: dict[Array, tuple[Expr, set[Array]]] = {}
        if any(array.kind == "int" for array in self.dependent):
            raise NotLinear
        for s in ir.walk_statements(step):
            if any(map(self._is_dependent, s.operands[: -1 if isinstance(s, ir.Write) else None])):
                raise NotLinear
        self._infer_forms(step, {})
        for array, form in self._forms.items():
            if form.shift and not all(array in self._shifts[m][1] for m in form.shift.reads):
                raise NotLinear

    def _is_dependent(self, x: Expr) -> bool:
        return not x.reads.isdisjoint(self.dependent)

    def _infer_forms(self, block: ir.Block, scopes: dict[Array, ir.Block]) -> None:
        """Give each dependent variable the form of its first dependent value."""
        for s in block:
            if isinstance(s, ir.Declare):
                scopes[s.array] = block
            for inner in s.blocks:
                self._infer_forms(inner, scopes)
            if not (isinstance(s, ir.Write) and self._is_dependent(s.value)):
                continue
            if s.array not in self._forms and s.array not in self._shifts:
                try:
                    self._forms[s.array] = self.rewrite_expression(s.value)[0]
                except NotLinear:
                    self._add_shift(s.array, scopes[s.array])

    def _add_shift(self, array: Array, scope: ir.Block) -> None:
        """Accept a nonlinear scalar that is final before any other variable is computed from it."""
        if self._domain is not Domain.LOG or array.shape:
            raise NotLinear
        writers = [s for s in scope if array in s.effects.writes and not isinstance(s, ir.Declare)]
        for s in ir.walk_statements(scope[: scope.index(writers[-1]) + 1]):
            if isinstance(s, ir.Write) and array in s.effects.reads and s.array is not array:
                raise NotLinear
        first, *others = writers
        is_alias = isinstance(first, ir.Assign) and not others
        value = self._resolve_shift(first.operands[0]) if is_alias else None
        self._shifts[array] = value or array[()], set(ir.get_declared_arrays(scope))

    def _resolve_shift(self, x: Expr) -> Expr | None:
        """Return `x` in a canonical spelling if it is a function of shifts alone."""
        if x.indices or not x.reads or not x.reads <= self._shifts.keys():
            return None
        return make_rewriter(lambda y: self._shifts[y.leaf][0] if y.op == "load" else y)(x)

    def rewrite_block(self, block: ir.Block) -> ir.Block:
        return [t for s in block for t in self._rewrite_statement(s)]

    def _rewrite_statement(self, s: ir.Statement) -> ir.Block:
        if isinstance(s, ir.Declare) and s.fill and (form := self._forms.get(s.array)):
            if s.fill is form.domain.zero:
                return [s]
            if s.array.shape:
                # Only a scalar's fill can vary between columns; NaN marks an unset element.
                if math.isnan(s.fill.leaf):
                    return [s]
                raise NotLinear
            value = self._rewrite_as(s.fill, form)
            return [ir.Declare(s.array), ir.Assign(s.array, (), value)]
        if not (isinstance(s, ir.Write) and (form := self._forms.get(s.array))):
            return [ir.map_blocks(s, self.rewrite_block)]
        if isinstance(s, ir.Assign) or form.domain is Domain.LINEAR:
            return [replace(s, value=self._rewrite_as(s.value, form))]
        if form.domain is Domain.ROOT or self._is_dependent(s.value):
            raise NotLinear
        return [s]

    def _rewrite_as(self, x: Expr, form: _Form) -> Expr:
        if self._is_dependent(x):
            actual, value = self.rewrite_expression(x)
            if actual != form:
                raise NotLinear
            return value
        if x is form.domain.zero:
            return x
        if form.shift or self._has_offsets is None:
            raise NotLinear
        return make_select(self._has_offsets, form.domain.encode_value(x), form.domain.zero)

    def _rewrite_alike(self, *operands: Expr) -> tuple[_Form, list[Expr]]:
        form = self.rewrite_expression(next(filter(self._is_dependent, operands)))[0]
        return form, [self._rewrite_as(x, form) for x in operands]

    def rewrite_expression(self, x: Expr) -> tuple[_Form, Expr]:
        """Return the form and the rewritten value of the dependent expression `x`."""
        if x not in self._rewritten:
            self._rewritten[x] = self._rewrite_operation(x)
        return self._rewritten[x]

    def _rewrite_operation(self, x: Expr) -> tuple[_Form, Expr]:
        dependent = [n for n, argument in enumerate(x.args) if self._is_dependent(argument)]
        if x.op == "load":
            if dependent or x.leaf not in self._forms:
                raise NotLinear
            return self._forms[x.leaf], x
        if x.op == "select" and 0 not in dependent:
            form, values = self._rewrite_alike(*x.args[1:])
            return form, make_select(x.args[0], *values)
        if x.op == "raw_fma":
            return self.rewrite_expression(x.args[0] * x.args[1] + x.args[2])
        if result := self._rewrite_semiring_sum(x) or self._rewrite_shift(x):
            return result
        form, value = self.rewrite_expression(x.args[dependent[0]])
        is_first_only, is_single = dependent == [0], len(dependent) == 1

        def replace_dependent() -> Expr:
            operands = (value if n in dependent else a for n, a in enumerate(x.args))
            return replace_arguments(x, tuple(operands))

        if form.domain is Domain.LINEAR:
            if x.op in ("add", "subtract", "minus"):
                return form, replace_arguments(x, tuple(self._rewrite_alike(*x.args)[1]))
            if (x.op in PRODUCTS and is_single) or (x.op == "divide" and is_first_only):
                return form, replace_dependent()
            if x.op == "log" and self._domain is Domain.LOG:
                return replace(form, domain=Domain.LOG), replace_dependent()
            if x.op == "sqrt" and self._domain is Domain.ROOT:
                # No radicand is negative as long as no column is.
                return _Form(Domain.ROOT), make_select(value >= 0, value, math.nan)
        elif form.domain is Domain.ROOT:
            is_product = x.op in PRODUCTS and x.args[0] is x.args[1]
            if is_product or (x.op == "pow" and x.args[1] is make_constant(2.0)):
                return _Form(Domain.LINEAR), value
            if x.op in PRODUCTS and is_single:
                factor = form.domain.encode_value(x.args[1 - dependent[0]])
                return form, value * factor
        elif (x.op == "add" and is_single) or (x.op == "subtract" and is_first_only):
            return form, replace_dependent()
        elif x.op == "exp" and form.domain is Domain.LOG:
            return replace(form, domain=Domain.LINEAR), replace_dependent()
        raise NotLinear

    def _rewrite_semiring_sum(self, x: Expr) -> tuple[_Form, Expr] | None:
        """Rewrite a binary `log_sum_exp` or maximum, or return None if `x` is neither."""
        if self._domain is Domain.LOG and x.op == "add" and x.args[0].op == "select":
            a, b = x.args[0].args[1:]
            if x is make_log_sum_exp(a, b):
                form, values = self._rewrite_alike(a, b)
                if form.domain is not Domain.LOG:
                    raise NotLinear
                total = make_log_sum_exp(*values)
                if self._has_offsets and not (self._is_dependent(a) and self._is_dependent(b)):
                    # This lets the device's compiler drop the call from the other columns.
                    total = make_select(self._has_offsets, total, values[self._is_dependent(b)])
                return form, total
        if self._domain is not Domain.MAX:
            return None
        if x.op == "fmax":
            form, values = self._rewrite_alike(*x.args)
            return form, apply_operator("fmax", *values)
        if x.op == "select":
            test, larger, other = x.args
            is_forced = FALSE
            if test.op == "logical_or" and not self._is_dependent(test.args[0]):
                is_forced, test = test.args
            if test.op in ("logical_lt", "logical_lte") and test.args == (other, larger):
                form, values = self._rewrite_alike(other, larger)
                return form, make_select(
                    is_forced | apply_operator(test.op, *values), *values[::-1]
                )
        return None

    def _rewrite_shift(self, x: Expr) -> tuple[_Form, Expr] | None:
        """Rewrite the subtraction of a shift or its addition, or return None if `x` is neither."""
        if x.op not in ("add", "subtract"):
            return None
        for operand, amount in (x.args, x.args[::-1])[: 1 + (x.op == "add")]:
            if (shift := self._resolve_shift(amount)) and self._is_dependent(operand):
                form, value = self.rewrite_expression(operand)
                before, after = (shift, None) if x.op == "add" else (None, shift)
                if form != _Form(Domain.LOG, before):
                    raise NotLinear
                return _Form(Domain.LOG, after), apply_operator(
                    x.op, value, make_finite_shift(shift)
                )
        return None
