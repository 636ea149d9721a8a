"""Random well-typed Stan code: loops, aliasing, gathers, scatters, branches and reductions.

Every index stays in range, and an iteration budget keeps nested loops short.
"""

import random
from dataclasses import dataclass, replace

from tests.language.structure_generator import StructureGenerator

MAX_SIZES = {"N": 1200, "J": 40, "K": 27}
TABLES = {"g": ("N", "J"), "c": ("N", "K"), "perm": ("N", "N"), "h": ("J", "N"), "q": ("K", "J")}
DATA = {"y": ("N",), "w": ("K",), "X": ("N", "K")}
PARAMETERS = {"a": (), "b": (), "x": ("N",), "u": ("K",), "e": ("J",), "m": ("J", "K")}

_MAX_ITERATIONS = 200_000
_UNARY = ["sin({})", "tanh({})", "inv_logit({})", "log1p(square({}))", "atan({})", "(-{})"]
_REDUCTIONS = ["mean({})", "0.1 * sum({})", "log_sum_exp({})", "max({})", "0.1 * norm2({} + 3)"]


@dataclass(frozen=True)
class Scope:
    values: dict  # the shape of each real variable
    assignable: tuple = ()  # the names that may be assigned
    indices: tuple = ()  # ints, each with the size that bounds it
    iterations: int = 1
    depth: int = 0
    in_loop: bool = False
    in_function: bool = False

    def add_variable(self, name, shape, assignable=True):
        return replace(
            self,
            values={**self.values, name: shape},
            assignable=self.assignable + (name,) * assignable,
        )

    def enter_block(self, iterations=1, **changes):
        return replace(
            self, iterations=self.iterations * iterations, depth=self.depth + 1, **changes
        )

    def fits_budget(self, *sizes):
        iterations = self.iterations
        for size in sizes:
            iterations *= MAX_SIZES[size]
        return iterations <= _MAX_ITERATIONS


class Generator:
    """`functions` and `model` are the bodies of those blocks. Function names contain the seed."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.count, self.functions = 0, []
        self.model = self.generate_block(
            Scope(DATA | PARAMETERS), self.random.randint(4, 7), scored=True
        )
        self.model += "".join(self.generate_guarded_work() for _ in range(2))
        if seed % 4 == 3:
            structures = StructureGenerator(self, Scope(DATA | PARAMETERS))
            self.model += "".join(structures.generate_structure() for _ in range(2))

    def make_name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def call_random_option(self, *options):
        """Call the function of one of the (weight, function) pairs in `options`."""
        weights, functions = zip(*options, strict=True)
        return self.random.choices(functions, weights)[0]()

    def choose_variable(self, scope, accepts_shape):
        """Prefer local variables, because their data flow is what is tested."""
        names = [name for name, shape in scope.values.items() if accepts_shape(shape)]
        weights = [4 if name in scope.assignable else 1 for name in names]
        return self.random.choices(names, weights)[0] if names else None

    def choose_size(self, scope):
        return self.random.choice([size for size in "NNJK" if scope.fits_budget(size)] or [None])

    def generate_index(self, scope, size, depth=2):
        bound = [name for name, limit in scope.indices if limit == size]
        tables = [] if scope.in_function else [t for t in TABLES if TABLES[t][1] == size]
        varying_tables = [
            t for t in tables if any(limit == TABLES[t][0] for _, limit in scope.indices)
        ]

        def generate_subindex():
            return self.generate_index(scope, size, depth - 1)

        def generate_lookup():
            table = self.random.choice(varying_tables or tables)
            return f"{table}[{self.generate_index(scope, TABLES[table][0], depth - 1)}]"

        return self.call_random_option(
            (14 * bool(bound), lambda: self.random.choice(bound + bound[-1:])),
            (1, lambda: self.random.choice(["1", size])),
            (bool(depth and tables) * (5 if varying_tables else 1), generate_lookup),
            (bool(depth and bound), lambda: f"({size} + 1 - {generate_subindex()})"),
            (bool(depth and bound), lambda: f"max(1, {generate_subindex()} - 1)"),
            (
                0.4 * bool(depth),
                lambda: (
                    f"({self.generate_condition(scope, 0)} ? "
                    f"{generate_subindex()} : {generate_subindex()})"
                ),
            ),
        )

    def generate_condition(self, scope, depth=1):
        def generate_index_condition():
            return f"{self.random.choice(scope.indices)[0]} % {self.random.randint(2, 3)} == 1"

        def generate_compound_condition():
            operator = self.random.choice(["&&", "||"])
            return (
                f"({self.generate_condition(scope, 0)} "
                f"{operator} {self.generate_condition(scope, 0)})"
            )

        if not scope.values:
            return "N > J"
        return self.call_random_option(
            (
                4,
                lambda: (
                    f"{self.generate_real(scope, depth)} > {self.random.uniform(-0.5, 0.5):.4f}"
                ),
            ),
            (2 * bool(scope.indices), generate_index_condition),
            (depth, generate_compound_condition),
        )

    def generate_element(self, scope, name, axes=2):
        """Stan forbids an assignment whose target's indices read the target."""
        others = replace(scope, values={k: v for k, v in scope.values.items() if k != name})
        indices = ", ".join(self.generate_index(others, size) for size in scope.values[name][:axes])
        return f"{name}[{indices}]" if indices else name

    def generate_real(self, scope, depth=2):
        size = self.choose_size(scope)

        def generate_operand():
            return self.generate_real(scope, depth - 1)

        def generate_vector_operand():
            return self.generate_vector(scope, size, depth - 1)

        can_nest, can_reduce = depth > 0, depth > 0 and size is not None
        return self.call_random_option(
            (
                4,
                lambda: self.generate_element(
                    scope, self.choose_variable(scope, lambda shape: True)
                ),
            ),
            (0.2, lambda: f"{self.random.uniform(0.1, 0.9):.3f}"),
            (3 * can_nest, lambda: self.random.choice(_UNARY).format(generate_operand())),
            (
                4 * can_nest,
                lambda: f"({generate_operand()} {self.random.choice('+-**')} {generate_operand()})",
            ),
            (0.5 * can_nest, lambda: f"({generate_operand()} / (2 + cos({generate_operand()})))"),
            (
                0.6 * can_nest,
                lambda: (
                    f"({self.generate_condition(scope, 0)} ? "
                    f"{generate_operand()} : {generate_operand()})"
                ),
            ),
            (
                1.2 * can_reduce,
                lambda: self.random.choice(_REDUCTIONS).format(generate_vector_operand()),
            ),
            (
                0.5 * can_reduce,
                lambda: (
                    f"0.1 * dot_product({generate_vector_operand()}, {generate_vector_operand()})"
                ),
            ),
            (0.4 * (can_nest and not scope.in_function), lambda: self.generate_call(scope, ())),
        )

    def generate_vector(self, scope, size, depth=2):
        variable = self.choose_variable(scope, lambda shape: shape == (size,))
        matrix = self.choose_variable(scope, lambda shape: len(shape) == 2 and size in shape)
        dimensions = scope.values.get(matrix, ())
        tables = [t for t in TABLES if TABLES[t][0] == size and scope.fits_budget(TABLES[t][1])]

        def generate_operand():
            return self.generate_vector(scope, size, depth - 1)

        def generate_matrix_slice():
            if dimensions[0] == size:
                return f"{matrix}[:, {self.generate_index(scope, dimensions[1])}]"
            return f"{matrix}[{self.generate_index(scope, dimensions[0])}]'"

        def generate_product():
            left, other = (
                (matrix, dimensions[1]) if dimensions[0] == size else (f"{matrix}'", dimensions[0])
            )
            return f"(0.2 * ({left} * {self.generate_vector(scope, other, depth - 1)}))"

        def generate_gather():
            table = self.random.choice(tables)
            return f"({self.generate_vector(scope, TABLES[table][1], depth - 1)})[{table}]"

        def generate_shift():
            return (
                f"append_row({self.generate_real(scope, 0)}, "
                f"head({generate_operand()}, {size} - 1))"
            )

        can_nest = depth > 0
        return self.call_random_option(
            (4 * bool(variable), lambda: variable),
            (bool(matrix), generate_matrix_slice),
            (0.1, lambda: f"rep_vector({self.generate_real(scope, 0)}, {size})"),
            (2 * can_nest, lambda: self.random.choice(_UNARY).format(generate_operand())),
            (
                3 * can_nest,
                lambda: (
                    f"({generate_operand()} "
                    f"{self.random.choice(['+', '-', '.*'])} {generate_operand()})"
                ),
            ),
            (can_nest, lambda: f"({self.generate_real(scope, depth - 1)} * {generate_operand()})"),
            (bool(can_nest and matrix and scope.fits_budget(*dimensions)), generate_product),
            (2 * bool(can_nest and tables and not scope.in_function), generate_gather),
            (0.4 * can_nest, generate_shift),
            (0.3 * can_nest, lambda: f"reverse({generate_operand()})"),
            (0.3 * can_nest, lambda: f"cumulative_sum(0.05 * {generate_operand()})"),
            (0.3 * can_nest, lambda: f"softmax({generate_operand()})"),
            (
                0.3 * (can_nest and not scope.in_function),
                lambda: self.generate_call(scope, (size,)),
            ),
        )

    def generate_value(self, scope, shape):
        if len(shape) < 2:
            return self.generate_vector(scope, *shape) if shape else self.generate_real(scope)
        same = self.choose_variable(scope, lambda other: other == shape)
        rows, columns = (self.generate_vector(scope, size, 1) for size in shape)
        return self.call_random_option(
            (1, lambda: f"{rows} * {columns}'"),
            (1, lambda: f"rep_matrix({rows}, {shape[1]})"),
            (2 * bool(same), lambda: f"sin({same}) * {self.generate_real(scope, 1)}"),
            (bool(same), lambda: f"diag_post_multiply({same}, {columns})"),
        )

    def generate_call(self, scope, shape):
        """Define a new function, and return a call to it."""
        size = shape[0] if shape else self.choose_size(scope)
        if size is None:
            return self.generate_real(scope, 0)
        name = self.make_name(f"f{self.seed}_")
        inner = Scope(
            {"p": (), "v": (size,)}, iterations=scope.iterations, depth=1, in_function=True
        )
        early = f"if ({self.generate_condition(inner)}) return {self.generate_value(inner, shape)};"
        body = [early] * (self.random.random() < 0.4)
        for _ in range(self.random.randint(1, 3)):
            text, inner = self.generate_statement(inner)
            body.append(text)
        result = "vector" if shape else "real"
        head = f"{result} {name}(real p, vector v, int N, int J, int K)"
        self.functions.append(
            "\n".join([head + " {", *body, f"return {self.generate_value(inner, shape)};}}"])
        )
        return (
            f"{name}({self.generate_real(scope, 0)}, "
            f"{self.generate_vector(scope, size, 0)}, N, J, K)"
        )

    def generate_block(self, scope, count, scored=False):
        lines, outer = [], scope.assignable
        for _ in range(count):
            text, scope = self.generate_statement(scope)
            lines.append(text)
        for name in scope.assignable[len(outer) :]:
            if not scope.in_function and (scored or self.random.random() < 0.5):
                lines.append(
                    f"target += sum(sin({name} + 1));"
                    if scope.values[name]
                    else f"target += sin({name});"
                )
        return "\n".join(lines)

    def generate_body(self, scope):
        return f"{{\n{self.generate_block(scope, self.random.randint(1, 3))}\n}}"

    def generate_statement(self, scope):
        if self.random.random() < (0.15 if scope.assignable else 0.4 if scope.depth else 0.9):
            return self.generate_declaration(scope)
        size, can_nest = self.choose_size(scope), scope.depth < 3
        outermost = not (scope.in_loop or scope.in_function)
        jump = self.random.choice(["continue", "continue", "break"])
        text = self.call_random_option(
            (
                (6 if scope.depth else 2) * bool(scope.assignable),
                lambda: self.generate_assignment(scope),
            ),
            (2 * (not scope.in_function), lambda: self.generate_increment(scope)),
            (
                bool(can_nest and size) * (2 if scope.depth else 6),
                lambda: self.generate_for_loop(scope, size),
            ),
            (0.5 * outermost, lambda: self.generate_ragged_loop(scope)),
            (0.4 * can_nest, lambda: self.generate_while_loop(scope)),
            (1.3 * can_nest, lambda: self.generate_branch(scope)),
            (0.5 * scope.in_loop, lambda: f"if ({self.generate_condition(scope)}) {jump};"),
            (0.01, lambda: ";"),
        )
        return text, scope

    def generate_declaration(self, scope):
        shapes = [(), (), ("N",), ("N",), ("J",), ("K",), ("J", "K"), ("K", "K")]
        shape = self.random.choice([s for s in shapes if scope.fits_budget(*s)] or [()])
        name = self.make_name("t")
        type_ = ["real", "vector[{}]", "matrix[{}, {}]"][len(shape)].format(*shape)
        if len(shape) == 1 and self.random.random() < 0.3:
            i = self.make_name("i")
            inner = scope.enter_block(MAX_SIZES[shape[0]], indices=(*scope.indices, (i, shape[0])))
            text = (
                f"{type_} {name};\nfor ({i} in 1:{shape[0]}) "
                f"{name}[{i}] = {self.generate_real(inner)};"
            )
        else:
            text = f"{type_} {name} = {self.generate_value(scope, shape)};"
        return text, scope.add_variable(name, shape)

    def generate_assignment(self, scope):
        name = self.random.choice(scope.assignable)
        shape = scope.values[name]
        operator = self.random.choice(["=", "=", "+=", "+=", "-="])
        fits_budget, vector = (
            scope.fits_budget(*shape),
            len(shape) == 1 and scope.fits_budget(*shape),
        )
        tables = [t for t, (a, b) in TABLES.items() if (b,) == shape and scope.fits_budget(a)]

        def format_assignment(target, value):
            """Bound `value` inside a loop, so that a long recurrence stays finite."""
            return f"{target} {operator} {f'0.3 * tanh({value})' if scope.in_loop else value};"

        def generate_scatter():
            table = self.random.choice(tables)
            return format_assignment(
                f"{name}[{table}]", self.generate_vector(scope, TABLES[table][0])
            )

        def generate_shifted_assignment():
            ranges = self.random.sample([f"2:{shape[0]}", f"1:{shape[0]} - 1"], 2)
            return format_assignment(
                f"{name}[{ranges[0]}]", f"({self.generate_vector(scope, *shape, 1)})[{ranges[1]}]"
            )

        def generate_row_assignment():
            return format_assignment(
                self.generate_element(scope, name, 1), f"{self.generate_vector(scope, shape[1])}'"
            )

        return self.call_random_option(
            (
                6,
                lambda: format_assignment(
                    self.generate_element(scope, name), self.generate_real(scope)
                ),
            ),
            (
                0.7,
                lambda: (
                    f"{self.generate_element(scope, name)} *= 1 "
                    f"+ 0.01 * sin({self.generate_real(scope, 1)});"
                ),
            ),
            (1.5 * fits_budget, lambda: format_assignment(name, self.generate_value(scope, shape))),
            (bool(tables and not scope.in_function), generate_scatter),
            (0.7 * vector, generate_shifted_assignment),
            (2 * (len(shape) == 2 and scope.fits_budget(shape[1])), generate_row_assignment),
        )

    def generate_increment(self, scope):
        size = self.choose_size(scope)
        scale = f"1 + inv_logit({self.generate_real(scope, 1)})"
        return self.call_random_option(
            (2, lambda: f"target += {self.generate_real(scope)};"),
            (
                1,
                lambda: (
                    f"{self.generate_real(scope, 0)} ~ "
                    f"normal({self.generate_real(scope)}, {scale});"
                ),
            ),
            (
                2 * bool(size),
                lambda: (
                    f"{self.generate_vector(scope, size, 0)} ~ "
                    f"cauchy({self.generate_vector(scope, size)}, {scale});"
                ),
            ),
        )

    def generate_for_loop(self, scope, size):
        i, inner = self.make_name("i"), scope.enter_block(MAX_SIZES[size], in_loop=True)
        if self.random.random() < 0.1:
            container = self.generate_vector(scope, size, 1)
            return (
                f"for ({i} in {container}) "
                f"{self.generate_body(inner.add_variable(i, (), assignable=False))}"
            )
        outer = [name for name, limit in scope.indices if limit == size]
        ranges = [f"1:{size}"] * 5 + [f"2:{size}"] + [f"1:{name}" for name in outer] * 2
        inner = replace(inner, indices=(*scope.indices, (i, size)))
        return f"for ({i} in {self.random.choice(ranges)}) {self.generate_body(inner)}"

    def generate_ragged_loop(self, scope):
        j, n, start = map(self.make_name, ("i", "i", "start"))
        group = scope.enter_block(MAX_SIZES["J"], indices=(*scope.indices, (j, "J")))
        inner = scope.enter_block(MAX_SIZES["N"], in_loop=True, indices=(*group.indices, (n, "N")))
        source = self.choose_variable(scope, lambda shape: shape == ("N",))
        statement = self.call_random_option(
            (
                1,
                lambda: (
                    f"for ({n} in {start}:{start} + sizes[{j}] - 1) {self.generate_body(inner)}"
                ),
            ),
            (
                1,
                lambda: (
                    f"segment({source}, {start}, sizes[{j}]) "
                    f"~ normal({self.generate_real(group)}, 2);"
                ),
            ),
        )
        return f"int {start} = 1;\nfor ({j} in 1:J) {{\n{statement}\n{start} += sizes[{j}];\n}}"

    def generate_while_loop(self, scope):
        count, body = (
            self.make_name("count"),
            self.generate_body(scope.enter_block(4, in_loop=True)),
        )
        condition = f"{count} < 4 && ({count} < 1 || {self.generate_condition(scope)})"
        return f"int {count} = 0;\nwhile ({condition}) {{\n{count} += 1;\n{body}\n}}"

    def generate_branch(self, scope):
        otherwise = (
            f" else {self.generate_body(scope.enter_block())}" if self.random.random() < 0.5 else ""
        )
        return (
            f"if ({self.generate_condition(scope)}) "
            f"{self.generate_body(scope.enter_block())}{otherwise}"
        )

    def generate_guarded_work(self):
        """Return a large factorization or a partial function of data, behind a random guard.

        Under the guard on `J`, the work is only defined for the larger data set.
        """
        scope = Scope(DATA | PARAMETERS)
        size_test = self.random.choice(["J > 3", "3 < J && N > 0", "!(J <= 3)"])
        guard = self.call_random_option(
            (2, lambda: size_test),
            (1, lambda: f"{size_test} && {self.generate_condition(scope, 0)}"),
            (1, lambda: f"{self.generate_condition(scope, 0)} && {size_test}"),
        )
        term = self.call_random_option(
            (1, self.generate_matrix_term), (1, self.generate_partial_term)
        )
        return "\n" + self.random.choice(
            [
                f"if ({guard}) target += {term};",
                f"target += ({guard}) ? {term} : 0;",
                f"if (!({guard})) target += a; else target += {term};",
                f"if ({guard} && {term} > 0) target += b;",
                f"for ({self.make_name('i')} in 4:min(J, 4)) target += {term};",
            ]
        )

    def generate_matrix_term(self):
        """The matrix is positive definite only if J > 3."""
        matrix = "add_diag(0.01 * m * m', (J - 3.5) * (1 + b))"
        return self.random.choice(
            [
                f"sum(cholesky_decompose({matrix}) * e)",
                f"0.1 * log_determinant({matrix})",
                f"sum(inverse({matrix}) * e)",
                f"multi_normal_lpdf(e | m[:, 1], {matrix})",
                f"sum(mdivide_left_spd({matrix}, m))",
            ]
        )

    def generate_partial_term(self):
        """The function terminates only if J > 3."""
        name = self.make_name(f"f{self.seed}_")
        self.functions.append(
            f"int {name}(int n) {{ int left = n; int count = 0;"
            " while (left != 1) { left = left %/% 2; count += 1; } return count; }"
        )
        return self.random.choice([f"a * {name}(J - 3)", f"b * sqrt(J - 4) / {name}(J - 3)"])
