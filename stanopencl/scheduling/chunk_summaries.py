"""Builds the code that summarizes a range of a linear recurrence, and that applies a summary.

A summary is a matrix. Its column j is the state after the range, starting from basis vector j; a
last column, if the step has offsets, starts from zero. The first range is the exception: its seed
column starts from the true initial state, so that column of a prefix is the true state after it.

A vector holds the state's elements and one more: the weight of the offsets, or for a normalized
recurrence the logarithm of the scale.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis import flow
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.linearity import Domain, make_finite_shift
from stanopencl.analysis.regions import Region, count_elements
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    ONE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_equal,
    make_index,
    make_select,
    make_substitution,
    replace_arguments,
)
from stanopencl.passes.loops.builders import build_element_loops, build_loop, linearize_indices
from stanopencl.scheduling.recurrences import (
    HAS_OFFSETS,
    LOG_SCALE,
    LinearRecurrence,
)

Summary = Callable[[Expr, Expr], Expr]  # from a column and a row to the element
_Indices = tuple[Expr, ...]
_REAL_ZERO = make_constant(0.0)


class SummaryBuilder:
    def __init__(self, recurrence: LinearRecurrence, origin: ir.Statement) -> None:
        self._recurrence, self._origin, self.domain = recurrence, origin, recurrence.domain
        self.state_size = size = recurrence.state_size
        self._has_offsets = recurrence.has_offsets
        self.column_count = size + int(self._has_offsets)
        self.row_count = size + int(recurrence.is_normalized)
        self.seed_column = size if self._has_offsets else ZERO

    def build_state_loops(
        self, body: Callable[[Region, _Indices, Expr], ir.Statement]
    ) -> list[ir.Statement]:
        """Return loops that run `body` on each state element's region, subscripts and row."""
        loops, start = [], ZERO
        for region in self._recurrence.state:

            def visit(at: _Indices, region: Region = region, start: Expr = start) -> ir.Statement:
                return body(region, at, start + linearize_indices(at, region.local.shape))

            loops.append(build_element_loops(region.local, visit, (), self._origin))
            start = start + count_elements(region.local)
        return loops

    def summarize_range(
        self,
        build_range: Callable[[ir.Block], ir.Statement],
        is_first: Expr,
        store: Callable[[Expr, Expr, Expr], ir.Statement],
    ) -> ir.Block:
        """Run the step on every column in the loop from `build_range`, then `store` each element.

        `store` takes the column, the row and the value.
        """
        recurrence, column = self._recurrence, make_index("column")
        variables = [region.local for region in recurrence.state]
        variables += [LOG_SCALE] * recurrence.is_normalized

        def initialize(region: Region, at: _Indices, row: Expr) -> ir.Statement:
            initial = self.domain.encode_value(region.array[region.insert_fixed_axes(at)])
            is_seed = is_first & make_equal(column, self.seed_column)
            value = make_select(is_seed, initial, self._get_basis_element(column, row))
            return ir.Assign(region.local, at, value)

        stores = self.build_state_loops(lambda r, at, row: store(column, row, r.local[at]))
        if recurrence.is_normalized:
            stores.append(store(column, self.state_size, LOG_SCALE[()]))
        has_offsets = make_substitution({HAS_OFFSETS: make_equal(column, self.state_size)})
        block = [
            *(ir.Declare(v, _REAL_ZERO if v is LOG_SCALE else None) for v in variables),
            *self.build_state_loops(initialize),
            build_range(ir.map_expressions(recurrence.step, has_offsets)),
            *stores,
        ]
        dependent = flow.find_dependent_arrays(recurrence.step, variables)
        expanded = {a: replace(a, shape=(*a.shape, self.column_count)) for a in dependent}
        block = [*ir.rename_arrays(block, expanded, lambda _, at: (*at, column))]
        return self._insert_column_loops(block, column)

    def _insert_column_loops(self, block: ir.Block, column: Expr) -> ir.Block:
        """Loop over `column` around each write that uses it, and compute the rest only once."""
        result: list[ir.Statement] = []
        shared: dict[Expr, Expr] = {}

        def share_expression(x: Expr) -> Expr:
            if x not in shared:
                if column in x.indices:
                    shared[x] = replace_arguments(x, tuple(map(share_expression, x.args)))
                elif estimate_cost(x) < cost_model.MIN_HOISTED_WORK:
                    shared[x] = x
                else:
                    variable = Array("coefficient", x.kind)
                    result.extend((ir.Declare(variable), ir.Assign(variable, (), x)))
                    shared[x] = variable[()]
            return shared[x]

        for s in block:
            if isinstance(s, ir.Write) and column in s.element.indices:
                shared.clear()
                write = replace(s, value=share_expression(s.value))
                index = make_index("column")
                body = ir.map_expressions([write], make_substitution({column: index}))
                result.append(ir.For(index, self.column_count, body))
            else:
                result.append(ir.map_blocks(s, lambda b: self._insert_column_loops(b, column)))
        return result

    def _get_basis_element(self, column: Expr, row: Expr) -> Expr:
        return make_select(make_equal(column, row), self.domain.one, self.domain.zero)

    def declare_vector(self, column: Expr) -> tuple[Array, ir.Block]:
        """Return a vector, and statements that set it to `column` of the identity."""
        vector = Array("state", "real", (self.state_size + 1,))

        def assign_row(row: Expr) -> ir.Block:
            return [ir.Assign(vector, (row,), self._get_basis_element(column, row))]

        return vector, [ir.Declare(vector), build_loop("row", self.state_size + 1, assign_row)]

    def preload_summaries(
        self, count: Expr, get_summary: Callable[[Expr], Summary]
    ) -> tuple[ir.Block, Callable[[Expr], Summary]]:
        """Copy `count` summaries of a scalar state to registers, so that their loads overlap.

        Return the statements, of which a larger state has none, and the replaced `get_summary`.
        """
        if self.row_count is not ONE:
            return [], get_summary
        copies = Array("summaries", "real", (count, self.column_count))

        def copy_element(at: _Indices) -> ir.Statement:
            return ir.Assign(copies, at, get_summary(at[0])(at[1], ZERO))

        block = [ir.Declare(copies), build_element_loops(copies, copy_element, (), self._origin)]
        return block, lambda number: lambda column, _: copies[number, column]

    def store_vector(self, vector: Array, array: Array, *at: Expr) -> ir.Statement:
        """Return a loop that copies `vector` to the row `at` of `array`."""
        return build_loop(
            "row", self.row_count, lambda row: [ir.Assign(array, (*at, row), vector[row])]
        )

    def apply_summary(
        self, summary: Summary, vector: Array, column: Expr | None = None
    ) -> ir.Block:
        """Advance `vector` over the range of `summary`.

        If `vector` began as the basis vector `column`, it becomes NaN where it has grown too much.
        """
        result = Array("next_state", "real", (self.state_size,))
        prologue: ir.Block = []
        weights = vector
        if self._recurrence.is_normalized:
            weights = Array("weights", "real", (self.state_size,))
            prologue = self._build_mixture_weights(summary, vector, weights)

        def combine_row(row: Expr) -> ir.Block:
            block, value = self._combine_terms(lambda j: weights[j], lambda j: summary(j, row))
            return [*block, ir.Assign(result, (row,), value)]

        def copy_row(row: Expr) -> ir.Block:
            is_diagonal = make_equal(row, column) if column else FALSE
            is_unstable = is_diagonal & self._exceeds_growth_limit(result[row])
            return [ir.Assign(vector, (row,), make_select(is_unstable, math.nan, result[row]))]

        rows = (build_loop("row", self.state_size, body) for body in (combine_row, copy_row))
        return [*prologue, ir.Declare(result), *rows]

    def _exceeds_growth_limit(self, diagonal: Expr) -> Expr:
        if self._recurrence.is_normalized or self.domain in (Domain.LOG, Domain.MAX):
            return FALSE
        # Without offsets, positive growth has nothing to cancel against.
        limit = cost_model.MAX_SCAN_GROWTH
        return (diagonal < -limit) | (diagonal > limit if self._has_offsets else FALSE)

    def _combine_terms(
        self, weight: Callable[[Expr], Expr], element: Callable[[Expr], Expr]
    ) -> tuple[ir.Block, Expr]:
        """Return statements and the semiring's sum over the columns, in which NaN propagates."""
        if self.domain is Domain.LOG:
            return self._build_log_sum_exp(lambda j: weight(j) + element(j))
        total = Array("total", "real")

        def add_term(j: Expr) -> ir.Block:
            if self.domain is not Domain.MAX:
                return [ir.Accumulate(total, (), weight(j) * element(j))]
            term = weight(j) + element(j)
            is_larger = (term > total[()]) | apply_operator("is_nan", term)
            return [ir.Assign(total, (), make_select(is_larger, term, total[()]))]

        loop = build_loop("column", self.column_count, add_term)
        return [ir.Declare(total, self.domain.zero), loop], total[()]

    def _build_log_sum_exp(self, term: Callable[[Expr], Expr]) -> tuple[ir.Block, Expr]:
        largest, total = Array("largest", "real"), Array("total", "real")
        shift = make_finite_shift(largest[()])

        def raise_largest(j: Expr) -> ir.Block:
            return [ir.Assign(largest, (), apply_operator("fmax", largest[()], term(j)))]

        def add_term(j: Expr) -> ir.Block:
            return [ir.Accumulate(total, (), apply_operator("exp", term(j) - shift))]

        return [
            ir.Declare(largest, make_constant(-math.inf)),
            ir.Declare(total, _REAL_ZERO),
            *(build_loop("column", self.column_count, body) for body in (raise_largest, add_term)),
        ], shift + apply_operator("log", total[()])

    def _build_mixture_weights(self, summary: Summary, vector: Array, weights: Array) -> ir.Block:
        """Weigh the normalized columns by their scales, and add the total's to that of `vector`."""
        largest, total = Array("largest", "real"), Array("total", "real")
        scale_row, shift = self.state_size, make_finite_shift(largest[()])

        def compute_log_weight(j: Expr) -> ir.Block:
            return [
                ir.Assign(weights, (j,), apply_operator("log", vector[j]) + summary(j, scale_row)),
                ir.Assign(largest, (), apply_operator("fmax", largest[()], weights[j])),
            ]

        def compute_weight(j: Expr) -> ir.Block:
            weight = apply_operator("exp", weights[j] - shift)
            return [ir.Assign(weights, (j,), weight), ir.Accumulate(total, (), weights[j])]

        def normalize_weight(j: Expr) -> ir.Block:
            factor = apply_operator("inv", make_select(make_equal(total[()], 0), 1, total[()]))
            return [ir.Assign(weights, (j,), weights[j] * factor)]

        bodies = (compute_log_weight, compute_weight, normalize_weight)
        return [
            ir.Declare(weights),
            ir.Declare(largest, make_constant(-math.inf)),
            ir.Declare(total, _REAL_ZERO),
            *(build_loop("column", self.column_count, body) for body in bodies),
            ir.Accumulate(vector, (scale_row,), shift + apply_operator("log", total[()])),
        ]

    def is_reliable(self, column: Expr, row: Expr, value: Expr) -> Expr:
        """Return whether an element of the root's summary shows no overflow, NaN or growth."""
        if self.domain in (Domain.LOG, Domain.MAX):
            return value < math.inf
        is_finite = apply_operator("fabs", value) < math.inf
        if self._recurrence.is_normalized:
            return is_finite | ((value < 0) & make_equal(row, self.state_size) & (column > 0))
        return is_finite
