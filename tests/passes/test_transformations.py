"""Runs each pass of the pipeline on a small block, and compares the printed IR."""

# ruff: noqa: E501

from dataclasses import dataclass, field
from textwrap import dedent

import pytest

from stanopencl.ir.expressions import make_size
from stanopencl.ir.printer import format_block, format_program
from stanopencl.ir.program import Program
from stanopencl.passes.manager import PassManager, PassOptions
from stanopencl.pipeline import PIPELINE
from tests.ir_parser import INTERFACE, parse_block

SHORT_K = {"N": 2**20, "K": 4}
KERNELS = ("extract-kernels",)
LANES = (*KERNELS, "select-lane-loops")
MAPPED = (*LANES, "map-work-items")
ROW_SUM = """
    for i < N
      real s = 0.0
      for k < K
        s += X[i, k]
      out[i] = s
"""
TALL_PRODUCT = """
    real W[K, K] = 1.0
    real tall[N, K]
    tall = product(X, W) if 1
    real gram[K, K]
    gram = product(X', tall) if 1
"""
AFFINE_SUM = """
    for i < N
      for n < 100
        real s = 0.0
        for k < K
          s += to_real({}) * b[k] + log(X[i, k] + to_real(n))
        target += exp(s)
"""
SHARED_EXPONENTIAL = """
    for i < N
      real v[K] = 1.0
      real total = 0.0
      for k < K
        total += exp(v[k] - a)
      for j < K
        Out[i, j] = exp(v[j] - a) * {}
"""
CHOLESKY = """
    real L[64, 64]
    for j < 64
      real pivot
      pivot = b[j]
      for k < j
        pivot += minus(L[j, k] * L[j, k])
      check 0.0 < pivot
      real root
      root = sqrt(pivot)
      for r < j + 1
        L[r, j] = select(logical_eq(r + 1, j + 1), root, 0.0)
      for i < 63 - j
        real rest
        rest = a
        for m < j
          rest += minus(L[j + i + 1, m] * L[j, m])
        L[j + i + 1, j] = divide(rest, {})
    for n < N
      target += L[g[n], 0]
"""
RESIDUALS = """
    real W[K, K] = 1.0
    real mean[N, K]
    mean = product(X, W) if 1
    for i < N
      for j < K
        Out[i, j] = X[i, j] - mean[i, j]
"""


@dataclass(frozen=True)
class Case:
    pass_name: str
    label: str
    source: str
    expected: str | None = None  # None if the pass must not change its input
    hints: dict[str, int] = field(default_factory=dict)
    prerequisites: tuple[str, ...] = ()  # the passes that turn `source` into its input
    occurrence: int = 0  # among the pipeline's passes with its name

    def __str__(self):
        return f"{self.pass_name}: {self.label}"


def run_pass(program, name, occurrence=0):
    selected = [p for p in PIPELINE if p.name == name][occurrence]
    return PassManager([selected], PassOptions(verify=True)).run_passes(program)


def build_input(case):
    program = Program(
        "test",
        parse_block(case.source),
        tuple(array for array in INTERFACE.values() if array.storage == "result"),
        hints=case.hints,
        gradient={INTERFACE["a"]: INTERFACE["a"].derive_array("adj", storage="result")},
        tape_capacities=frozenset({make_size("C")}),
        row_shards=(),
    )
    for name in case.prerequisites:
        program = run_pass(program, name)
    return program


def format_ir(program):
    is_call_only = not (program.setup or program.row_major_arrays)
    return format_block(program.call) if is_call_only else format_program(program).strip()


TRANSFORMATIONS = [
    Case(
        "shard-rows",
        "row loop and a prior",
        """
        target += a
        for i < N
          check x[i] < a
          target += a * x[i] * to_real(i)
        """,
        """
        target += select(is first rank, a, 0.0)
        for i < shard 0 count
          check logical_lt(x shard[i], a)
          target += multiply(multiply(a, x shard[i]), to_real(add(shard 0 offset, i)))
        """,
    ),
    Case(
        "forward-stores",
        "load of a known value",
        """
        real t
        t = exp(a)
        target += t * t
        """,
        """
        real t
        t = exp(a)
        target += multiply(%0, %0) where %0 = exp(a)
        """,
    ),
    Case(
        "forward-stores",
        "cheap branch",
        """
        real t = 0.0
        if 0.0 < a
          t = a
        """,
        """
        real t = 0.0
        t = select(logical_lt(0.0, a), a, 0.0)
        """,
    ),
    Case(
        "eliminate-dead-code",
        "unused variable",
        """
        real t
        t = exp(a)
        target += a
        """,
        """
        target += a
        """,
    ),
    Case(
        "eliminate-dead-code",
        "temporary declared outside its loop",
        """
        real t
        for i < N
          t = x[i]
          out[i] = t
        """,
        """
        for i < N
          real t
          t = x[i]
          out[i] = t
        """,
    ),
    Case(
        "substitute-induction-variables",
        "constant increment",
        """
        int p = 0
        for i < K
          out[p] = a
          p += 2
        """,
        """
        int p = 0
        for i < K
          out[add(multiply(2, i), p)] = a
        p += multiply(2, int_max(0, K))
        """,
    ),
    Case(
        "fuse-loops",
        "producer and consumer",
        """
        real t[N]
        for i < N
          t[i] = a * x[i]
        for j < N
          target += t[j]
        """,
        """
        for i < N
          real t
          t = multiply(a, x[i])
          target += t
        """,
    ),
    Case(
        "accumulate-into-target",
        "scaled sum",
        """
        real s = 0.0
        for i < N
          s += x[i]
        target += 2.0 * s
        """,
        """
        real s = 0.0
        for i < N
          target += multiply(2.0, x[i])
        target += 0.0
        """,
    ),
    Case(
        "split-by-binding-time",
        "data-only value and check",
        """
        real t
        t = log(x[0])
        check 0 < g[0]
        target += a * t
        """,
        """
        setup
          real t
          t = log(x[0])
          check logical_lt(0, g[0])
        call
          target += multiply(a, t)
        """,
    ),
    Case(
        "flatten-branches",
        "loop in a branch",
        """
        if 0.0 < a
          target += a
          for i < N
            out[i] = a
        """,
        """
        if logical_lt(0.0, a)
          target += a
        for i < N
          if logical_lt(0.0, a)
            out[i] = a
        """,
    ),
    Case(
        "flatten-branches",
        "condition that the branch overwrites",
        """
        int c = 1
        if c
          c = 0
          for i < N
            out[i] = a
        """,
        """
        int c = 1
        int taken
        taken = logical_neq(c, 0)
        if logical_neq(taken, 0)
          c = 0
        for i < N
          if logical_neq(taken, 0)
            out[i] = a
        """,
    ),
    Case(
        "invert-scatters",
        "subscripts from the data",
        """
        for i < N
          out[g[i]] = a
        """,
        """
        setup
          for i < N
            out_writes[i] = -1
          for i < N
            out_writes[g[i]] = i
        call
          real out_values[int_max(0, N)]
          for i < N
            out_values[i] = a
          for i < N
            if logical_lte(0, out_writes[i])
              out[i] = out_values[safe(out_writes[i], int_max(0, N))]
        """,
    ),
    Case(
        "flatten-ragged-loops",
        "groups of different sizes",
        """
        for j < K
          for i < sizes[j]
            target += x[safe(g[j] + i, N)]
        """,
        """
        setup
          int rows = 0
          for j < K
            first_row[j] = rows
            rows += int_min(int_max(0, sizes[j]), subtract(2147483647, rows))
          first_row[int_max(0, K)] = rows
          reserve capacity_1__ >= multiply(rows, logical_lt(int_max(N, capacity_1__), rows))
          for row < int_max(N, capacity_1__)
            int low = 0
            int high
            high = int_max(0, K)
            for bisection < 31
              int middle
              middle = add(low, quotient(subtract(high, low), 2))
              low = select(logical_lte(first_row[safe(middle, add(int_max(0, K), 1))], row), middle, low)
              high = select(logical_lte(first_row[safe(middle, add(int_max(0, K), 1))], row), high, middle)
            group[row] = low
        call
          for j < K
          for row < int_max(N, capacity_1__)
            if logical_lt(row, first_row[int_max(0, K)])
              target += x[safe(subtract(add(g[safe(group[row], N)], row), first_row[group[row]]), N)]
          for j < K
        """,
    ),
    Case(
        "interchange-loops",
        "short loop around a long one",
        """
        for k < K
          for i < N
            out[i] += X[i, k] * b[k]
        """,
        """
        for i < N
          for k < K
            out[i] += multiply(X[i, k], b[k])
        """,
        hints=SHORT_K,
    ),
    Case(
        "strip-check-details",
        "message values",
        """
        check 0.0 < a reporting a
        """,
        """
        check logical_lt(0.0, a)
        """,
    ),
    Case(
        "differentiate",
        "sum of products",
        """
        for i < N
          target += a * x[i]
        """,
        """
        real a_adj = 0.0
        for i < N
        for i < N
          target += multiply(a, x[i])
          a_adj += x[i]
        """,
    ),
    Case(
        "strip-derivative-markers",
        "both markers",
        """
        target += with_derivative(constant(a), exp(a))
        """,
        """
        target += a
        """,
    ),
    Case(
        "reserve-tapes",
        "growable and fixed tapes",
        """
        real t[C]
        for i < N
          t[safe(i, C)] = a
          out[safe(i, N)] = a
        """,
        """
        real t[C]
        for i < N
          reserve C >= add(i, 1)
          t[safe(i, C)] = a
          out[safe(i, N)] = a
        """,
    ),
    Case(
        "initialize-target",
        "one increment",
        """
        target += a
        """,
        """
        real target = 0.0
        target += a
        """,
    ),
    Case(
        "hoist-invariants",
        "data-only and loop-invariant values",
        """
        for i < N
          target += log(x[i]) * exp(a)
        """,
        """
        setup
          for i < N
            hoisted[i] = log(x[i])
        call
          real hoisted.2
          hoisted.2 = exp(a)
          for i < N
            target += multiply(hoisted[i], hoisted.2)
        """,
    ),
    Case(
        "elide-zero-fills",
        "one addition to each element",
        """
        real T[N, K] = 0.0
        for i < N
          for k < K
            T[i, k] += a
        """,
        """
        real T[N, K]
        for i < N
          for k < K
            T[i, k] = a
        """,
    ),
    Case(
        "elide-zero-fills",
        "vector in a reverse sweep",
        """
        real s = 0.0
        real v[N] = 0.0
        for i < N
          v[N - 1 - i] += s
          s = s * a
        """,
        """
        real s = 0.0
        real v[N]
        for i < N
          v[subtract(subtract(N, i), 1)] = s
          s = multiply(s, a)
        """,
    ),
    Case(
        "extract-host-loops",
        "long vector",
        """
        real v[N] = 0.0
        for t < K
          real s = 0.0
          for i < N
            s += v[i]
          for i < N
            v[i] = exp(s * X[i, t])
        """,
        """
        real v[N] = 0.0
        int t
        t = 0
        host loop t < int_max(0, K)
        real s = 0.0
        for i < N
          s += v[i]
        for i < N
          v[i] = exp(multiply(s, X[i, t]))
        t += 1
        end host loop
        """,
        SHORT_K,
    ),
    Case(
        "widen-element-updates",
        "first element",
        """
        for i < N
          out[i] = x[i] * a
        out[0] = out[0] * a
        for i < N
          out[i] += a
        """,
        """
        for i < N
          out[i] = multiply(x[i], a)
        for i < N
          out[i] = select(logical_eq(i, 0), multiply(out[i], a), out[i])
        for i < N
          out[i] += a
        """,
    ),
    Case(
        "pad-series",
        "checked row",
        """
        for i < N
          real h = 0.0
          for t < g[i]
            check t + 1 <= K
            h = h * a + X[i, safe(t, K)]
        """,
        """
        for i < N
          real h = 0.0
          for t < int_max(1, add(K, 1))
            if logical_lt(t, g[i])
              check logical_lte(add(t, 1), K)
              h = add(multiply(h, a), X[i, safe(t, K)])
        """,
    ),
    Case(
        "snapshot-states",
        "product by a matrix",
        """
        real v[K] = 0.0
        for i < N
          for j < K
            for k < K
              target += X[j, k] * v[k]
          v[0] = a
        """,
        """
        real v[K] = 0.0
        for i < N
          real v.2[K]
          for i.2 < K
            v.2[i.2] = v[i.2]
          for j < K
            for k < K
              target += multiply(X[j, k], v.2[k])
          v[0] = a
        """,
    ),
    Case(
        "interleave-chunks",
        "chunks of a scratch vector",
        """
        real v[N]
        for i < C
          for k < K
            v[i * K + k] = a
        """,
        """
        real v[N]
        kernel test_1
          scalar
            for i < C [grid]
              for k < K
                v[select(logical_and(logical_lt(1, %0), logical_lt(%1, multiply(%0, %2))), add(multiply(remainder(%1, %0), %2), quotient(%1, %0)), %1)] = a where %0 = select(logical_and(logical_lt(1, group_size__), logical_lte(K, 32)), K, 1) where %1 = add(k, multiply(i, K)) where %2 = quotient(N, %0)
        """,
        SHORT_K,
        prerequisites=MAPPED,
    ),
    Case(
        "recognize-scans",
        "cumulative sum",
        """
        real s = 0.0
        for i < N
          s += x[i]
          out[i] = s
        """,
        """
        real s = 0.0
        scan add(s) [grid]
          for i < N
            s += x[i]
            out[i] = s
        """,
    ),
    Case(
        "recognize-scans",
        "inner loop of a small grid",
        """
        for k < K
          real s = 0.0
          for i < N
            s = fmax(s, x[i])
            Out[i, k] = s
        """,
        """
        for k < K
          real s = 0.0
          scan fmax(s) [sub-group]
            for i < N
              s = fmax(s, x[i])
              Out[i, k] = s
        """,
        hints=SHORT_K,
        occurrence=1,
    ),
    Case(
        "lower-scans",
        "cumulative sum",
        """
        real s = 0.0
        for i < 2050
          s += x[i]
          out[i] = s
        """,
        """
        real s = 0.0
        real s_chunks[chunk_count_1__]
        real s_chunks.2[node_count_1__]
        real s_chunks.3[node_count_2__]
        real s_chunks.4[node_count_3__]
        real s_chunks.5[node_count_4__]
        for chunk < chunk_count_1__
          real chunk_sum = 0.0
          for i < chunk_length_1__
            chunk_sum += x[add(i, multiply(chunk_length_1__, chunk))]
          s_chunks[chunk] = chunk_sum
        for node < node_count_1__
          real chunk_sum = 0.0
          for child < radix_1__
            if logical_lt(add(multiply(node, radix_1__), child), chunk_count_1__)
              real chunk_sum.2
              chunk_sum.2 = s_chunks[safe(add(multiply(node, radix_1__), child), chunk_count_1__)]
              s_chunks[safe(add(multiply(node, radix_1__), child), chunk_count_1__)] = chunk_sum
              chunk_sum += chunk_sum.2
          s_chunks.2[node] = chunk_sum
        for node < node_count_2__
          real chunk_sum = 0.0
          for child < radix_1__
            if logical_lt(add(multiply(node, radix_1__), child), node_count_1__)
              real chunk_sum.2
              chunk_sum.2 = s_chunks.2[safe(add(multiply(node, radix_1__), child), node_count_1__)]
              s_chunks.2[safe(add(multiply(node, radix_1__), child), node_count_1__)] = chunk_sum
              chunk_sum += chunk_sum.2
          s_chunks.3[node] = chunk_sum
        for node < node_count_3__
          real chunk_sum = 0.0
          for child < radix_1__
            if logical_lt(add(multiply(node, radix_1__), child), node_count_2__)
              real chunk_sum.2
              chunk_sum.2 = s_chunks.3[safe(add(multiply(node, radix_1__), child), node_count_2__)]
              s_chunks.3[safe(add(multiply(node, radix_1__), child), node_count_2__)] = chunk_sum
              chunk_sum += chunk_sum.2
          s_chunks.4[node] = chunk_sum
        for node < node_count_4__
          real chunk_sum = 0.0
          for child < radix_1__
            if logical_lt(add(multiply(node, radix_1__), child), node_count_3__)
              real chunk_sum.2
              chunk_sum.2 = s_chunks.4[safe(add(multiply(node, radix_1__), child), node_count_3__)]
              s_chunks.4[safe(add(multiply(node, radix_1__), child), node_count_3__)] = chunk_sum
              chunk_sum += chunk_sum.2
          s_chunks.5[node] = chunk_sum
        for node < node_count_4__
          real chunk_sum
          chunk_sum = s_chunks.5[node]
          s_chunks.5[node] = s
          s += chunk_sum
        for chunk < chunk_count_1__
          real s.2
          real chunk_sum = 0.0
          s.2 = add(s_chunks.5[quotient(%2, radix_1__)], add(s_chunks.4[%2], add(s_chunks.3[%1], add(s_chunks.2[%0], add(s_chunks[chunk], chunk_sum))))) where %0 = quotient(chunk, radix_1__) where %1 = quotient(%0, radix_1__) where %2 = quotient(%1, radix_1__)
          for i < chunk_length_1__
            chunk_sum += x[add(i, multiply(chunk_length_1__, chunk))]
            s.2 = add(s_chunks.5[quotient(%2, radix_1__)], add(s_chunks.4[%2], add(s_chunks.3[%1], add(s_chunks.2[%0], add(s_chunks[chunk], chunk_sum))))) where %0 = quotient(chunk, radix_1__) where %1 = quotient(%0, radix_1__) where %2 = quotient(%1, radix_1__)
            out[add(i, multiply(chunk_length_1__, chunk))] = s.2
        for i < subtract(2050, multiply(chunk_count_1__, chunk_length_1__))
          s += x[add(i, multiply(chunk_count_1__, chunk_length_1__))]
          out[add(i, multiply(chunk_count_1__, chunk_length_1__))] = s
        """,
        prerequisites=("recognize-scans",),
    ),
    Case(
        "expand-fills",
        "vector",
        """
        real t[N] = 1.0
        """,
        """
        real t[N]
        for i < N
          t[i] = 1.0
        """,
    ),
    Case(
        "build-lookup-tables",
        "function of a count",
        """
        for i < N
          target += lgamma(a + g[i])
        """,
        """
        real by_count[int_min(256, quotient(N, 16))]
        for count < int_min(256, quotient(N, 16))
          by_count[count] = lgamma(add(a, to_real(count)))
        for i < N
          real looked_up
          if logical_and(logical_lte(0, g[i]), logical_lt(g[i], int_min(256, quotient(N, 16))))
            looked_up = by_count[safe(g[i], int_min(256, quotient(N, 16)))]
          else
            looked_up = lgamma(add(a, to_real(g[i])))
          target += looked_up
        """,
    ),
    Case(
        "collapse-loops",
        "nest over a matrix",
        """
        for i < 50
          for k < 20
            Out[i, k] = a
        """,
        """
        for element < 1000
          Out[select(%0, quotient(element, 20), remainder(element, 50)), select(%0, remainder(element, 20), quotient(element, 50))] = a where %0 = logical_eq(group_size__, 1)
        """,
    ),
    Case(
        "privatize-reductions",
        "invariant element",
        """
        for k < K
          out[0] += b[k]
        """,
        """
        real out_sum = 0.0
        for k < K
          out_sum += b[k]
        out[0] += out_sum
        """,
    ),
    Case(
        "privatize-reductions",
        "small array in a long inner loop",
        """
        for j < 8
          for i < N
            for k < K
              Out[j, k] += X[i, k]
        """,
        """
        for j < 8
          real Out_sum[K] = 0.0
          for i < N
            for k < K
              Out_sum[k] += X[i, k]
          for k < K
            Out[j, k] += Out_sum[k]
        """,
        hints=SHORT_K,
        occurrence=1,
    ),
    Case(
        "materialize-guards",
        "static and dynamic conjuncts",
        """
        real T[N]
        T = product(X, b) if logical_and(0 < N, 0.0 < a)
        """,
        """
        real T[N]
        int guard
        guard = logical_and(logical_lt(0, N), logical_lt(0.0, a))
        T = product(X, b) if logical_and(logical_lt(0, N), guard)
        """,
    ),
    Case(
        "wrap-serial-statements",
        "statement, recurrence and parallel loop",
        """
        target += a
        for i < N
          out[i] = out[i - 1]
        for j < N
          out[j] = a
        """,
        """
        for only < 1
          target += a
        for only < 1
          for i < N
            out[i] = out[subtract(i, 1)]
        for j < N
          out[j] = a
        """,
    ),
    Case(
        "lower-grid-reductions",
        "sum into a scalar",
        """
        for i < N
          target += x[i]
        """,
        """
        real target_partial[buffer_count_1__]
        for i < N
          target_partial[0] += x[i]
        for element < 1
          real total = 0.0
          for term < buffer_count_1__
            total += target_partial[term]
          target += total
        """,
    ),
    Case(
        "lower-grid-reductions",
        "subscripts from the data",
        """
        for i < N
          out[g[i]] += exp(a * x[i])
        """,
        """
        setup
          for i < N
            keys[i] = g[i]
        call
          real out_terms[int_max(0, N)]
          for i < N
            out_terms[i] = exp(multiply(a, x[i]))
          real out_chunks[chunk_count_1__]
          for chunk < chunk_count_1__
            real total = 0.0
            for term < subtract(chunk_starts[add(chunk, 1)], chunk_starts[chunk])
              total += out_terms[select(is_sorted_1__, %0, order[%0])] where %0 = add(term, chunk_starts[chunk])
            out_chunks[slots[chunk]] = total
          for element < N
            real total = 0.0
            for term < subtract(segment_starts[add(element, 1)], segment_starts[element])
              total += select(logical_lt(0, chunk_count_1__), out_chunks[%0], out_terms[select(is_sorted_1__, %0, order[%0])]) where %0 = add(term, segment_starts[element])
            out[element] += total
        """,
    ),
    Case(
        "fuse-race-free-loops",
        "independent loops",
        """
        for i < N
          out[i] = a
        for j < N
          Out[j, 0] = a
        """,
        """
        for i < N
          out[i] = a
          Out[i, 0] = a
        """,
    ),
    Case(
        "contract-products",
        "sum and accumulation",
        """
        out[0] = a * x[0] + x[1]
        target += a * x[0]
        """,
        """
        out[0] = raw_fma(a, x[0], x[1])
        target fma+= multiply(a, x[0])
        """,
    ),
    Case(
        "extract-kernels",
        "loop and dense call",
        """
        real T[N]
        T = product(X, b) if 1
        for i < N
          out[i] = T[i]
        """,
        """
        real T[N]
        dense test_1_product
          T = product(X, b)
        kernel test_2
          for i < N
            out[i] = T[i]
        """,
    ),
    Case(
        "version-small-grids",
        "inner sum into a short vector",
        """
        for j < N
          for i < L
            for k < K
              Out[j, k] += x[i]
        """,
        """
        kernel test_1 if logical_negation(logical_and(logical_and(logical_lte(N, 1024), logical_lte(K, 64)), logical_lte(1024, L)))
          for j < N
            for i < L
              for k < K
                Out[j, k] += x[i]
        kernel test_1_small_grid if logical_and(logical_and(logical_lte(N, 1024), logical_lte(K, 64)), logical_lte(1024, L))
          for j < N
            real Out_sum[K] = 0.0
            for i < L
              for k < K
                Out_sum[k] += x[i]
            for k < K
              Out[j, k] += Out_sum[k]
        """,
        prerequisites=KERNELS,
    ),
    Case(
        "select-lane-loops",
        "inner sum",
        ROW_SUM,
        """
        kernel test_1 [lanes share k]
          for i < N
            real s = 0.0
            for k < K
              s += X[i, k]
            out[i] = s
        """,
        prerequisites=KERNELS,
    ),
    Case(
        "choose-layouts",
        "lanes along a row",
        ROW_SUM,
        """
        setup
        call
          kernel test_1 [lanes share k]
            for i < N
              real s = 0.0
              for k < K
                s += X[i, k]
              out[i] = s
        row-major X
        """,
        prerequisites=LANES,
    ),
    Case(
        "map-work-items",
        "inner sum",
        ROW_SUM,
        """
        kernel test_1 [lanes share k]
          scalar
            for i < N [grid]
              real s = 0.0
              real s_accumulators[ACCUMULATOR_COUNT(K)]
              for k < K [sub-group, lanes test_1_loop1.lane_count]
                s_accumulators[accumulator] += X[i, k]
              reduced = reduce add(s_accumulators) [sub-group, lanes test_1_loop1.lane_count]
              s += reduced
              masked if logical_eq(lane, 0)
                out[i] = s
        """,
        prerequisites=LANES,
    ),
    Case(
        "map-work-items",
        "partial sum",
        """
        for i < N
          target += x[i]
        """,
        """
        real target_partial[buffer_count_1__]
        kernel test_1
          scalar
            real target_partial_private
            for i < N [grid]
              target_partial_private += x[i]
            reduced = reduce add(target_partial_private) [work-group, lanes 1] if logical_and(logical_lt(work_item, test_1.work_item_count), logical_lt(lane, 1))
            masked if logical_lt(get_local_id(0), 1)
              target_partial[group] = reduced
        kernel test_2
          scalar
            for element < 1 [grid]
              real total = 0.0
              for term < buffer_count_1__
                total += target_partial[term]
              target += total
        """,
        prerequisites=("lower-grid-reductions", *KERNELS),
    ),
    Case(
        "insert-barriers",
        "element that another lane wrote",
        """
        for i < N
          for k < K
            Out[i, k] = a
          Out[i, 0] = Out[i, 1]
        """,
        """
        kernel test_1 [lanes share k]
          scalar
            for i < N [grid]
              barrier
              for k < K [sub-group, lanes test_1_loop1.lane_count]
                masked if logical_lt(lane, test_1_loop1.lane_count)
                  Out[i, k] = a
              barrier
              evaluate Out[i, 1]
              barrier
              masked if logical_eq(lane, 0)
                Out[i, 0] = Out[i, 1]
              barrier
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "mark-unrolling",
        "lane loop",
        """
        for i < N
          for k < K
            Out[i, k] = a
        """,
        """
        kernel test_1 [lanes share k]
          scalar
            for i < N [grid]
              for k < K [sub-group, lanes test_1_loop1.lane_count, unroll SLOT_COUNT(K, test_1_loop1.lane_count)]
                masked if logical_lt(lane, test_1_loop1.lane_count)
                  Out[i, k] = a
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "batch-lane-loads",
        "vector of varying length",
        """
        for i < N
          reserve C >= int_max(0, g[i])
          real v[C]
          for k < g[i]
            v[k] = X[i, k]
        """,
        """
        kernel test_1 [lanes share k]
          v: axis 0 over test_1_loop1.lane_count
          scalar
            for i < N [grid]
              reserve C >= int_max(0, g[i])
              real v[C]
              real X_batch[8]
              for k < g[i] [sub-group, lanes test_1_loop1.lane_count, unroll SLOT_COUNT(C, test_1_loop1.lane_count)]
                if logical_eq(remainder(slot, 8), 0)
                  for offset < 8 [serial, unroll 8]
                    X_batch[offset] = X[safe(i, N), safe(add(multiply(offset, test_1_loop1.lane_count), k), K)]
                v[slot] = X_batch[remainder(slot, 8)]
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "hoist-inner-invariants",
        "loop of checks",
        """
        for i < N
          for n < g[i]
            for k < K
              check b[k] < a reporting n
            out[i] += a
        """,
        """
        for i < N
          if logical_lt(0, g[i])
            for k < K
              check logical_lt(b[k], a) reporting 0
          for n < g[i]
            out[i] += a
        """,
    ),
    Case(
        "predicate-collectives",
        "lane reduction",
        ROW_SUM,
        """
        kernel test_1 [lanes share k]
          scalar
            for i < N [grid]
              real s = 0.0
              real s_accumulators[ACCUMULATOR_COUNT(K)]
              for k < K [sub-group, lanes test_1_loop1.lane_count]
                s_accumulators[accumulator] += X[i, k]
              reduced = reduce add(s_accumulators) [sub-group, lanes test_1_loop1.lane_count]
              s += reduced
              masked if logical_eq(lane, 0)
                out[i] = s
          uniform
            for i < N [grid, padded]
              real s = 0.0
              real s_accumulators[ACCUMULATOR_COUNT(K)]
              if logical_and(logical_lt(work_item, test_1.work_item_count), logical_lt(i, N))
                for k < K [sub-group, lanes test_1_loop1.lane_count]
                  s_accumulators[accumulator] += X[i, k]
              reduced = reduce add(s_accumulators) [sub-group, lanes test_1_loop1.lane_count] if logical_and(logical_lt(work_item, test_1.work_item_count), logical_lt(i, N))
              if logical_and(logical_lt(work_item, test_1.work_item_count), logical_lt(i, N))
                s += reduced
                if logical_eq(lane, 0)
                  out[i] = s
            barrier
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "insert-prefetches",
        "read-only and written vectors",
        """
        for i < N
          out[i] = out[i] * x[i]
        """,
        """
        kernel test_1
          scalar
            for i < N [grid]
              prefetch x
              out[i] = multiply(out[i], x[i])
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "pack-gathered-rows",
        "rows that the data selects",
        """
        real U[K, K] = 1.0
        for i < N
          for k < K
            target += U[g[i], k]
        """,
        """
        real U[K, K] = 1.0
        real U_rows[multiply(int_max(0, K), int_max(0, K))]
        for element < multiply(%0, %0) where %0 = int_max(0, K)
          U_rows[element] = U[quotient(element, K), remainder(element, K)]
        for i < N
          for k < K
            target += U_rows[add(multiply(K, g[i]), k)]
        """,
        hints={"N": 2**20, "K": 8},
    ),
    Case(
        "batch-chains",
        "row sum",
        """
        for i < N
          real total = 0.0
          for k < K
            total += X[i, k] * b[k]
          out[i] = exp(total)
        """,
        """
        kernel test_1 [lanes share k]
          scalar
            for i < N [grid]
              real total = 0.0
              real total_accumulators[ACCUMULATOR_COUNT(K)]
              for k < K [sub-group, lanes test_1_loop1.lane_count]
                total_accumulators[accumulator] += multiply(X[i, k], b[k])
              reduced = reduce add(total_accumulators) [sub-group, lanes test_1_loop1.lane_count]
              total += reduced
              masked if logical_eq(lane, 0)
                out[i] = exp(total)
          batched
            for i < N [grid]
              real total = 0.0
              real reduced
              for chain < test_1.batch_size [serial]
                real total_accumulators[ACCUMULATOR_COUNT(K)]
                for k < K [sub-group, lanes test_1_loop1.lane_count]
                  total_accumulators[accumulator] += multiply(X[i, k], b[k])
                total.2 = reduce add(total_accumulators) [sub-group, lanes test_1_loop1.lane_count]
                if logical_eq(chain, LANE_INDEX(test_1.batch_size))
                  reduced = total.2
              total += reduced
              masked if logical_lt(lane, test_1.batch_size)
                out[i] = exp(total)
            for chain < test_1.batch_size [serial]
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "vectorize",
        "varying branch and matrix row",
        """
        for i < N
          if g[i]
            for k < K
              out[i] += X[i, k]
        """,
        """
        kernel test_1
          simd
            for i < N [simd]
              transpose X[i]
              masked if g[i]
                for k < K
                  out[i] += X[i, k]
        """,
        prerequisites=KERNELS,
    ),
    Case(
        "replace-carried-elements",
        "previous element",
        """
        real h[N]
        h[0] = a
        for t < N - 1
          h[t + 1] = h[t] * a + x[t]
        out[0] = h[N - 1]
        """,
        """
        real h[N]
        h[0] = a
        real h_previous
        h_previous = select(logical_lt(0, N), h[0], 0.0)
        for t < subtract(N, 1)
          h[add(t, 1)] = add(multiply(h_previous, a), x[t])
          h_previous = h[add(t, 1)]
        out[0] = h[subtract(N, 1)]
        """,
    ),
    Case(
        "scan-recurrences",
        "affine scalar",
        """
        real h = 0.0
        for t < N
          h = h * a + x[t]
          out[t] = h
        """,
        """
        real h = 0.0
        int is_scanned[1]
        real chunk_summaries[chunk_count_1__, 2, 1]
        for chunk < chunk_count_1__
          real h.2[2]
          for column < 2
            h.2[column] = select(logical_and(logical_eq(chunk, 0), logical_eq(column, 1)), h, select(logical_eq(column, 0), 1.0, 0.0))
          for t < chunk_length_1__
            for column < 2
              h.2[column] = add(multiply(h.2[column], a), select(logical_eq(column, 1), x[add(t, multiply(chunk_length_1__, chunk))], 0.0))
          for column < 2
            chunk_summaries[chunk, column, 0] = h.2[column]
        real node_summaries[multiply(2, node_count_1__), 1]
        real prefixes[multiply(2, node_count_1__), radix_1__, 1]
        for node < multiply(2, node_count_1__)
          real state[2]
          for row < 2
            state[row] = select(logical_eq(remainder(node, 2), row), 1.0, 0.0)
          real summaries[radix_1__, 2]
          for i < radix_1__
            for i.2 < 2
              summaries[i, i.2] = chunk_summaries[safe(add(multiply(quotient(node, 2), radix_1__), i), chunk_count_1__), i.2, 0]
          for child < radix_1__
            if logical_lt(add(multiply(quotient(node, 2), radix_1__), child), chunk_count_1__)
              for row < 1
                prefixes[node, child, row] = state[row]
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], summaries[child, column])
                next_state[row] = total
              for row < 1
                state[row] = select(logical_and(logical_eq(row, remainder(node, 2)), logical_or(logical_lt(next_state[row], -1024.0), logical_lt(1024.0, next_state[row]))), nan, next_state[row])
          for row < 1
            node_summaries[node, row] = state[row]
        real node_summaries.2[multiply(2, select(logical_lt(1, node_count_1__), node_count_2__, 0)), 1]
        real prefixes.2[multiply(2, select(logical_lt(1, node_count_1__), node_count_2__, 0)), radix_1__, 1]
        for node < multiply(2, select(logical_lt(1, node_count_1__), node_count_2__, 0))
          real state[2]
          for row < 2
            state[row] = select(logical_eq(remainder(node, 2), row), 1.0, 0.0)
          real summaries[radix_1__, 2]
          for i < radix_1__
            for i.2 < 2
              summaries[i, i.2] = node_summaries[add(multiply(2, safe(add(multiply(quotient(node, 2), radix_1__), i), node_count_1__)), i.2), 0]
          for child < radix_1__
            if logical_lt(add(multiply(quotient(node, 2), radix_1__), child), node_count_1__)
              for row < 1
                prefixes.2[node, child, row] = state[row]
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], summaries[child, column])
                next_state[row] = total
              for row < 1
                state[row] = select(logical_and(logical_eq(row, remainder(node, 2)), logical_or(logical_lt(next_state[row], -1024.0), logical_lt(1024.0, next_state[row]))), nan, next_state[row])
          for row < 1
            node_summaries.2[node, row] = state[row]
        real node_summaries.3[multiply(2, select(logical_lt(1, node_count_2__), node_count_3__, 0)), 1]
        real prefixes.3[multiply(2, select(logical_lt(1, node_count_2__), node_count_3__, 0)), radix_1__, 1]
        for node < multiply(2, select(logical_lt(1, node_count_2__), node_count_3__, 0))
          real state[2]
          for row < 2
            state[row] = select(logical_eq(remainder(node, 2), row), 1.0, 0.0)
          real summaries[radix_1__, 2]
          for i < radix_1__
            for i.2 < 2
              summaries[i, i.2] = node_summaries.2[add(multiply(2, safe(add(multiply(quotient(node, 2), radix_1__), i), node_count_2__)), i.2), 0]
          for child < radix_1__
            if logical_lt(add(multiply(quotient(node, 2), radix_1__), child), node_count_2__)
              for row < 1
                prefixes.3[node, child, row] = state[row]
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], summaries[child, column])
                next_state[row] = total
              for row < 1
                state[row] = select(logical_and(logical_eq(row, remainder(node, 2)), logical_or(logical_lt(next_state[row], -1024.0), logical_lt(1024.0, next_state[row]))), nan, next_state[row])
          for row < 1
            node_summaries.3[node, row] = state[row]
        real node_summaries.4[multiply(2, select(logical_lt(1, node_count_3__), node_count_4__, 0)), 1]
        real prefixes.4[multiply(2, select(logical_lt(1, node_count_3__), node_count_4__, 0)), radix_1__, 1]
        for node < multiply(2, select(logical_lt(1, node_count_3__), node_count_4__, 0))
          real state[2]
          for row < 2
            state[row] = select(logical_eq(remainder(node, 2), row), 1.0, 0.0)
          real summaries[radix_1__, 2]
          for i < radix_1__
            for i.2 < 2
              summaries[i, i.2] = node_summaries.3[add(multiply(2, safe(add(multiply(quotient(node, 2), radix_1__), i), node_count_3__)), i.2), 0]
          for child < radix_1__
            if logical_lt(add(multiply(quotient(node, 2), radix_1__), child), node_count_3__)
              for row < 1
                prefixes.4[node, child, row] = state[row]
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], summaries[child, column])
                next_state[row] = total
              for row < 1
                state[row] = select(logical_and(logical_eq(row, remainder(node, 2)), logical_or(logical_lt(next_state[row], -1024.0), logical_lt(1024.0, next_state[row]))), nan, next_state[row])
          for row < 1
            node_summaries.4[node, row] = state[row]
        real node_summaries.5[multiply(2, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0)), 1]
        real prefixes.5[multiply(2, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0)), node_count_4__, 1]
        for node < multiply(2, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0))
          real state[2]
          for row < 2
            state[row] = select(logical_eq(remainder(node, 2), row), 1.0, 0.0)
          real summaries[node_count_4__, 2]
          for i < node_count_4__
            for i.2 < 2
              summaries[i, i.2] = node_summaries.4[add(multiply(2, safe(add(multiply(quotient(node, 2), node_count_4__), i), node_count_4__)), i.2), 0]
          for child < node_count_4__
            if logical_lt(add(multiply(quotient(node, 2), node_count_4__), child), node_count_4__)
              for row < 1
                prefixes.5[node, child, row] = state[row]
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], summaries[child, column])
                next_state[row] = total
              for row < 1
                state[row] = select(logical_and(logical_eq(row, remainder(node, 2)), logical_or(logical_lt(next_state[row], -1024.0), logical_lt(1024.0, next_state[row]))), nan, next_state[row])
          for row < 1
            node_summaries.5[node, row] = state[row]
        for series < 1
          int is_reliable
          is_reliable = logical_lt(0, chunk_count_1__)
          for column < select(logical_lt(0, chunk_count_1__), 2, 0)
            for row < 1
              is_reliable = logical_and(is_reliable, logical_lt(fabs(select(logical_lt(0, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0)), node_summaries.5[column, row], select(logical_lt(0, select(logical_lt(1, node_count_3__), node_count_4__, 0)), node_summaries.4[column, row], select(logical_lt(0, select(logical_lt(1, node_count_2__), node_count_3__, 0)), node_summaries.3[column, row], select(logical_lt(0, select(logical_lt(1, node_count_1__), node_count_2__, 0)), node_summaries.2[column, row], node_summaries[column, row]))))), inf))
          is_scanned[series] = is_reliable
        for chunk < chunk_count_1__
          if is_scanned[0]
            real state[2]
            for row < 2
              state[row] = select(logical_eq(1, row), 1.0, 0.0)
            if logical_lt(0, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0))
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], prefixes.5[add(column, multiply(2, quotient(%0, node_count_4__))), remainder(%0, node_count_4__), row]) where %0 = quotient(quotient(quotient(quotient(chunk, radix_1__), radix_1__), radix_1__), radix_1__)
                next_state[row] = total
              for row < 1
                state[row] = next_state[row]
            if logical_lt(0, select(logical_lt(1, node_count_3__), node_count_4__, 0))
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], prefixes.4[add(column, multiply(2, quotient(%0, radix_1__))), remainder(%0, radix_1__), row]) where %0 = quotient(quotient(quotient(chunk, radix_1__), radix_1__), radix_1__)
                next_state[row] = total
              for row < 1
                state[row] = next_state[row]
            if logical_lt(0, select(logical_lt(1, node_count_2__), node_count_3__, 0))
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], prefixes.3[add(multiply(2, quotient(%0, radix_1__)), column), remainder(%0, radix_1__), row]) where %0 = quotient(quotient(chunk, radix_1__), radix_1__)
                next_state[row] = total
              for row < 1
                state[row] = next_state[row]
            if logical_lt(0, select(logical_lt(1, node_count_1__), node_count_2__, 0))
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], prefixes.2[add(multiply(2, quotient(%0, radix_1__)), column), remainder(%0, radix_1__), row]) where %0 = quotient(chunk, radix_1__)
                next_state[row] = total
              for row < 1
                state[row] = next_state[row]
            if logical_lt(0, node_count_1__)
              real next_state[1]
              for row < 1
                real total = 0.0
                for column < 2
                  total += multiply(state[column], prefixes[add(multiply(2, quotient(chunk, radix_1__)), column), remainder(chunk, radix_1__), row])
                next_state[row] = total
              for row < 1
                state[row] = next_state[row]
            real h.2
            h.2 = select(logical_eq(chunk, 0), h, state[0])
            for t < chunk_length_1__
              h.2 = add(multiply(h.2, a), x[add(t, multiply(chunk_length_1__, chunk))])
              out[add(t, multiply(chunk_length_1__, chunk))] = h.2
        for series < 1
          if is_scanned[series]
            h = select(logical_lt(0, select(logical_lt(1, node_count_4__), int_min(node_count_4__, 1), 0)), node_summaries.5[%0, 0], select(logical_lt(0, select(logical_lt(1, node_count_3__), node_count_4__, 0)), node_summaries.4[%0, 0], select(logical_lt(0, select(logical_lt(1, node_count_2__), node_count_3__, 0)), node_summaries.3[%0, 0], select(logical_lt(0, select(logical_lt(1, node_count_1__), node_count_2__, 0)), node_summaries.2[%0, 0], node_summaries[%0, 0])))) where %0 = add(series, 1)
          for t < subtract(int_max(0, N), select(is_scanned[series], multiply(chunk_count_1__, chunk_length_1__), 0))
            h = add(multiply(h, a), x[add(t, select(is_scanned[series], multiply(chunk_count_1__, chunk_length_1__), 0))])
            out[add(t, select(is_scanned[series], multiply(chunk_count_1__, chunk_length_1__), 0))] = h
        """,
    ),
    Case(
        "tabulate-data-work",
        "extent from the data",
        """
        for i < N
          real s = 0.0
          for k < g[i]
            s += lgamma(x[i] + k) + a * k
          target += exp(s)
        """,
        """
        setup
          for i < N
            for k < g[i]
            real data_terms = 0.0
            for k < g[i]
              data_terms += lgamma(add(x[i], to_real(k)))
            data_terms_table[i] = data_terms
        call
          for i < N
            real s = 0.0
            for k < g[i]
              s += multiply(a, to_real(k))
            real data_terms = 0.0
            data_terms = data_terms_table[i]
            s += data_terms
            target += exp(s)
        """,
    ),
    Case(
        "hoist-inner-invariants",
        "function of the outer index",
        """
        for i < N
          for k < K
            Out[i, k] = exp(x[i] * a) * b[k]
        """,
        """
        for i < N
          real invariant
          invariant = exp(multiply(x[i], a))
          for k < K
            Out[i, k] = multiply(invariant, b[k])
        """,
    ),
    Case(
        "hoist-invariant-statements",
        "vector and its check",
        """
        for i < N
          real w[K]
          for k < K
            w[k] = exp(b[k])
            check 0.0 < w[k]
          for k < K
            target += w[k] * X[i, k]
        """,
        """
        real w[K]
        if logical_lt(0, N)
          for k < K
            w[k] = exp(b[k])
            check logical_lt(0.0, w[k])
        for i < N
          for k < K
          for k < K
            target += multiply(w[k], X[i, k])
        """,
    ),
    Case(
        "batch-matrix-products",
        "product by a shared matrix",
        """
        real W[K, K] = 1.0
        for i < N
          for j < K
            real s = 0.0
            for k < K
              s += W[j, k] * (X[i, k] - a)
            target += s * s
        """,
        """
        real W[K, K] = 1.0
        real operand[N, K]
        for i < N
          for k < K
            operand[i, k] = subtract(X[i, k], a)
        real product[N, K]
        product = product(operand, W') if logical_lt(0, N)
        for i < N
          for j < K
            real s = 0.0
            s += product[i, j]
            target += multiply(s, s)
        """,
        hints={"N": 4096, "K": 16},
    ),
    Case(
        "forward-matrices",
        "copy between products",
        """
        real W[K, K] = 1.0
        real first[N, K]
        first = product(X, W) if 1
        real copy[N, K]
        for i < N
          for k < K
            copy[i, k] = first[i, k]
        Out = product(copy, W) if 1
        """,
        """
        real W[K, K] = 1.0
        real first[N, K]
        first = product(X, W)
        real copy[N, K]
        for i < N
          for k < K
            copy[i, k] = first[i, k]
        Out = product(first, W)
        """,
    ),
    Case(
        "forward-matrices",
        "scaled transpose",
        """
        real copy[K, N]
        for i < N
          for k < K
            copy[k, i] = minus(a * X[i, k])
        real gram[K, K]
        gram = product(copy, X) if 1
        """,
        """
        real copy[K, N]
        for i < N
          for k < K
            copy[k, i] = minus(multiply(a, X[i, k]))
        real gram[K, K]
        real unscaled[K, K]
        unscaled = product(X', X)
        for i < K
          for i.2 < K
            gram[i, i.2] = multiply(minus(a), unscaled[i, i.2])
        """,
    ),
    Case(
        "reassociate-products",
        "sum over the rows of a tall product",
        TALL_PRODUCT,
        """
        real W[K, K] = 1.0
        real tall[N, K]
        real gram[K, K]
        real partial_product[K, select(logical_lt(0, N), K, 0)]
        partial_product = product(X', X)
        gram = product(partial_product, W)
        """,
        hints=SHORT_K,
    ),
    Case(
        "inline-products",
        "residuals",
        RESIDUALS,
        """
        real W[K, K] = 1.0
        real mean[N, K]
        mean = product(X, W)
        for i < N
          real operand_row[K]
          for k < K
            operand_row[k] = X[safe(i, N), safe(k, K)]
          for j < K
            real product = 0.0
            for k < K
              product += multiply(operand_row[k], W[safe(k, K), safe(j, K)])
            Out[i, j] = subtract(X[i, j], product)
        """,
        hints=SHORT_K,
    ),
    Case(
        "transpose-matrices",
        "wide result in a loop with tall data",
        """
        real W[K, K] = 1.0
        real wide[K, N]
        wide = product(W, X') if 1
        for k < K
          for i < N
            target += wide[k, i] * X[i, k]
        """,
        """
        real W[K, K] = 1.0
        real wide[N, K]
        wide' = product(W, X')
        for k < K
          for i < N
            target += multiply(wide[i, k], X[i, k])
        """,
        hints=SHORT_K,
    ),
    Case(
        "factor-affine-sums",
        "count times a parameter",
        AFFINE_SUM.format("n"),
        """
        for i < N
          real intercept = 0.0
          real slope = 0.0
          int excluded_count = 0
          for k < K
            intercept += select(logical_lt(add(fabs(%0), multiply(fabs(b[k]), 100.0)), 65536.0), %0, 0.0) where %0 = multiply(0.0, b[k])
            slope += select(logical_lt(add(fabs(multiply(0.0, b[k])), multiply(fabs(b[k]), 100.0)), 65536.0), b[k], 0.0)
            excluded_count += logical_negation(logical_lt(add(fabs(multiply(0.0, b[k])), multiply(fabs(b[k]), 100.0)), 65536.0))
          for n < 100
            real s = 0.0
            s += add(intercept, multiply(slope, to_real(n)))
            if logical_lt(0, excluded_count)
              for k < K
                s += select(logical_lt(add(fabs(multiply(0.0, b[k])), multiply(fabs(b[k]), 100.0)), 65536.0), 0.0, multiply(to_real(n), b[k]))
            for k < K
              s += log(add(X[i, k], to_real(n)))
            target += exp(s)
        """,
    ),
    Case(
        "reuse-elements",
        "softmax weights",
        SHARED_EXPONENTIAL.format("total"),
        """
        for i < N
          real v[K] = 1.0
          real total = 0.0
          for k < K
            v[k] = exp(subtract(v[k], a))
            total += v[k]
          for j < K
            Out[i, j] = multiply(v[j], total)
        """,
        hints={"K": 128},
    ),
    Case(
        "substitute-factorizations",
        "Cholesky factor before many rows",
        CHOLESKY.format("root"),
        """
        real L[64, 64]
        real lower[64, 64] = 0.0
        for j < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          lower[j, j] = b[j]
          for i < subtract(63, j)
            lower[add(add(j, i), 1), j] = a
        real cholesky[64, 64]
        cholesky = cholesky(lower) if logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64))
        real lower_inverse[64, 64]
        lower_inverse = lower_inverse(cholesky) if logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64))
        real symmetric[64, 64]
        for i < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          for i.2 < 64
            symmetric[i, i.2] = lower[i, i.2]
        for i < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          for i.2 < 64
            symmetric[i, i.2] += select(logical_lt(i, i.2), lower[i.2, i], 0.0)
        real product[64, 64]
        product = product(lower_inverse, symmetric) if logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64))
        real product.2[64, 64]
        product.2 = product(product, lower_inverse') if logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64))
        real projected[64, 64]
        for i < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          for i.2 < 64
            projected[i, i.2] = multiply(select(logical_lt(i.2, i), 1.0, select(logical_eq(i, i.2), 0.5, 0.0)), product.2[i, i.2])
        real product.3[64, 64]
        product.3 = product(cholesky, projected) if logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64))
        for i < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          for i.2 < 64
            L[i, i.2] = with_derivative(cholesky[i, i.2], select(logical_lte(i.2, i), product.3[i, i.2], 0.0))
        for j < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 64, 0)
          real pivot
          pivot = b[j]
          for k < j
            pivot += minus(multiply(cholesky[j, k], cholesky[j, k]))
          check logical_lt(0.0, cholesky[j, j])
        for j < select(logical_and(logical_lte(1024, N), logical_lte(select(logical_eq(group_size__, 1), 48, 10), 64)), 0, 64)
          real pivot
          pivot = b[j]
          for k < j
            pivot += minus(multiply(L[j, k], L[j, k]))
          check logical_lt(0.0, pivot)
          real root
          root = sqrt(pivot)
          for r < add(j, 1)
            L[r, j] = select(logical_eq(add(r, 1), add(j, 1)), root, 0.0)
          for i < subtract(63, j)
            real rest
            rest = a
            for m < j
              rest += minus(multiply(L[add(add(j, i), 1), m], L[j, m]))
            L[add(add(j, i), 1), j] = divide(rest, root)
        for n < N
          target += L[g[n], 0]
        """,
        hints={"N": 2**20},
    ),
    Case(
        "gather-pair-terms",
        "lower triangle",
        """
        for i < N
          real s
          s = exp(x[i])
          for j < i
            out[j] += s * x[j]
        """,
        """
        if logical_or(logical_lt(6144, int_max(0, N)), logical_and(logical_lt(1, group_size__), logical_lte(256, N)))
          real s[N]
          for i < N
            real s.2
            s.2 = exp(x[i])
            s[i] = s.2
            for j < i
          for j < N
            for i < select(logical_lte(0, j), subtract(N, int_max(0, add(j, 1))), 0)
              out[j] += multiply(s[add(int_max(0, add(j, 1)), i)], x[j])
        else
          for i < N
            real s
            s = exp(x[i])
            for j < i
              out[j] += multiply(s, x[j])
        """,
    ),
    Case(
        "vectorize",
        "varying extent around a costly function",
        """
        for i < N
          for k < g[i]
            out[i] += exp(x[i + k])
        """,
        """
        kernel test_1
          simd
            for i < N [simd]
              for k < g[i] [serial, masked]
                out[i] += exp(x[safe(add(k, i), N)])
        """,
        prerequisites=("extract-kernels",),
    ),
    Case(
        "merge-repeated-rows",
        "sum over rows",
        """
        for i < N
          target += x[i] * b[g[i]]
        """,
        """
        for i < distinct_rows_1__
          target += multiply(row_counts_1__[i], multiply(x[first_rows_1__[i]], b[g[first_rows_1__[i]]]))
        """,
        hints={"N distinct": 1024},
    ),
]
INAPPLICABLE = [
    Case(
        "forward-stores",
        "store that may alias the load",
        """
        out[0] = a
        out[K] = 1.0
        target += out[0]
        """,
    ),
    Case(
        "forward-stores",
        "expensive value used in a loop",
        """
        real t
        t = exp(a)
        for i < N
          out[i] = t
        """,
    ),
    Case(
        "eliminate-dead-code",
        "value read by a check or by the next iteration",
        """
        real t = 0.0
        for i < N
          check t < 1.0
          t = x[i]
        """,
    ),
    Case(
        "substitute-induction-variables",
        "conditional increment",
        """
        int p = 0
        for i < N
          out[p] = a
          if g[i]
            p += 1
        """,
    ),
    Case(
        "fuse-loops",
        "consumer of a later element",
        """
        real t[N]
        for i < N
          t[i] = x[i]
        for j < N
          out[j] = t[N - 1 - j]
        """,
    ),
    Case(
        "fuse-loops",
        "consumer of a complete sum",
        """
        real s = 0.0
        for i < N
          s += x[i]
        for j < N
          out[j] = s
        """,
    ),
    Case(
        "accumulate-into-target",
        "nonlinear use",
        """
        real s = 0.0
        for i < N
          s += x[i]
        target += log(s)
        """,
    ),
    Case(
        "accumulate-into-target",
        "second use",
        """
        real s = 0.0
        for i < N
          s += x[i]
        out[0] = s
        target += s
        """,
    ),
    Case(
        "invert-scatters",
        "loop that reads the scattered array",
        """
        for i < N
          out[g[i]] = out[i]
        """,
    ),
    Case(
        "flatten-ragged-loops",
        "recurrence within a group",
        """
        for j < K
          real s = 0.0
          for i < sizes[j]
            s = s * a + x[safe(g[j] + i, N)]
          target += s
        """,
    ),
    Case(
        "interchange-loops",
        "dependence that the interchange would reverse",
        """
        for k < K
          for i < N
            Out[i, k] = Out[i + 1, k - 1]
        """,
        hints=SHORT_K,
    ),
    Case(
        "hoist-invariants",
        "operand that the loop writes",
        """
        real t = 1.0
        for i < N
          t = exp(t)
        """,
    ),
    Case(
        "elide-zero-fills",
        "addition to some elements",
        """
        real T[N, K] = 0.0
        for i < N
          T[i, 0] += a
        """,
    ),
    Case(
        "extract-host-loops",
        "short vector",
        """
        real v[N] = 0.0
        for t < K
          real s = 0.0
          for i < N
            s += v[i]
          for i < N
            v[i] = exp(s * X[i, t])
        """,
        hints={"N": 64},
    ),
    Case(
        "widen-element-updates",
        "read of another element",
        """
        for i < N
          out[i] = x[i] * a
        out[0] = out[1] * a
        for i < N
          out[i] += a
        """,
    ),
    Case(
        "pad-series",
        "no check of the index",
        """
        for i < N
          real h = 0.0
          for t < g[i]
            check 0.0 <= h
            h = h * a + X[i, safe(t, K)]
        """,
    ),
    Case(
        "snapshot-states",
        "one read of each element",
        """
        real v[K] = 0.0
        for i < N
          for k < K
            target += X[i, k] * v[k]
          v[0] = a
        """,
    ),
    Case(
        "interleave-chunks",
        "chunks of a result",
        """
        for i < C
          for k < K
            out[i * K + k] = a
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "recognize-scans",
        "term that depends on the accumulator",
        """
        real s = 0.0
        for i < N
          s += s * x[i]
          out[i] = s
        """,
    ),
    Case(
        "build-lookup-tables",
        "function of a count and another element",
        """
        for i < N
          target += lgamma(x[i] + g[i])
        """,
    ),
    Case(
        "reassociate-products",
        "product that a loop reads too",
        TALL_PRODUCT + "    for i < N\n      target += tall[i, 0]",
        hints=SHORT_K,
    ),
    Case("reassociate-products", "square matrices", TALL_PRODUCT, hints={"N": 64, "K": 64}),
    Case("factor-affine-sums", "quadratic term", AFFINE_SUM.format("n * n")),
    Case(
        "reuse-elements",
        "element that is still needed",
        SHARED_EXPONENTIAL.format("v[j]"),
        hints={"K": 128},
    ),
    Case("reuse-elements", "short vector", SHARED_EXPONENTIAL.format("total"), hints={"K": 8}),
    Case("substitute-factorizations", "few rows", CHOLESKY.format("root"), hints={"N": 512}),
    Case("substitute-factorizations", "another divisor", CHOLESKY.format("pivot")),
    Case("batch-lane-loads", "static extent", ROW_SUM, prerequisites=MAPPED),
    Case("inline-products", "long inner dimension", RESIDUALS, hints={"N": 2**20, "K": 32}),
    Case("transpose-matrices", "tall result", TALL_PRODUCT, hints=SHORT_K),
    Case(
        "collapse-loops",
        "recurrence in the inner loop",
        """
        for i < N
          for k < K
            Out[i, k] = Out[i, k - 1]
        """,
    ),
    Case(
        "privatize-reductions",
        "element that the loop reads",
        """
        for k < K
          out[0] += out[k]
        """,
    ),
    Case(
        "lower-grid-reductions",
        "disjoint elements",
        """
        for i < N
          out[i] += x[i]
        """,
    ),
    Case(
        "fuse-race-free-loops",
        "gather from the first loop",
        """
        for i < N
          out[i] = a
        for j < N
          Out[j, 0] = out[g[j]]
        """,
    ),
    Case(
        "contract-products",
        "product that the program rounds",
        """
        out[0] = add(rounded_multiply(a, x[0]), x[1])
        """,
    ),
    Case(
        "version-small-grids",
        "known grid size",
        """
        for j < N
          for i < L
            for k < K
              Out[j, k] += x[i]
        """,
        prerequisites=KERNELS,
        hints=SHORT_K,
    ),
    Case(
        "select-lane-loops",
        "inner recurrence",
        """
        for i < N
          real s = 0.0
          for k < K
            s = s * a + X[i, k]
          out[i] = s
        """,
        prerequisites=KERNELS,
    ),
    Case("insert-barriers", "lanes that share no element", ROW_SUM, prerequisites=MAPPED),
    Case(
        "mark-unrolling",
        "extent from the data",
        """
        for i < N
          for k < g[i]
            Out[i, k] = a
        """,
        prerequisites=MAPPED,
    ),
    Case(
        "vectorize",
        "varying inner extent",
        """
        for i < N
          for k < g[i]
            out[i] += X[i, k]
        """,
        prerequisites=KERNELS,
    ),
    Case(
        "replace-carried-elements",
        "later element",
        """
        real h[N] = 0.0
        for t < N - 1
          h[t] = h[t + 1] * a + x[t]
        out[0] = h[0]
        """,
    ),
    Case(
        "scan-recurrences",
        "nonlinear step",
        """
        real h = 0.0
        for t < N
          h = tanh(h * a) + x[t]
          out[t] = h
        """,
    ),
    Case(
        "tabulate-data-work",
        "branch on a parameter",
        """
        for i < N
          if a < 0.0
            for k < g[i]
              target += lgamma(x[i] + k) * a
        """,
    ),
    Case(
        "hoist-invariant-statements",
        "read before its last write",
        """
        for i < N
          real w[K] = 0.0
          for k < K
            w[k] = exp(b[k])
            target += w[0] * w[K - 1] * X[i, k]
        """,
    ),
    Case(
        "pack-gathered-rows",
        "few gathers of each row",
        """
        real U[N, K] = 1.0
        for i < N
          for k < K
            target += U[g[i], k]
        """,
        hints={"N": 2**20, "K": 8},
    ),
    Case(
        "merge-repeated-rows",
        "shifted subscript",
        """
        for i < N
          target += x[i] * x[N - 1 - i] * a
        """,
        hints={"N distinct": 1024},
    ),
]


@pytest.mark.parametrize("case", TRANSFORMATIONS, ids=str)
def test_pass_transforms_its_input(case):
    program, expected = build_input(case), dedent(case.expected).strip()
    assert format_ir(program) != expected
    assert format_ir(run_pass(program, case.pass_name, case.occurrence)) == expected


@pytest.mark.parametrize("case", INAPPLICABLE, ids=str)
def test_pass_does_not_apply(case):
    program = build_input(case)
    assert format_ir(run_pass(program, case.pass_name, case.occurrence)) == format_ir(program)


def test_every_pass_has_a_transformation():
    assert {case.pass_name for case in TRANSFORMATIONS} == {p.name for p in PIPELINE}
