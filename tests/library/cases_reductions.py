"""Reductions, sorting, sequences, sparse matrices and series."""

from math import inf, nan

from tests.library.containers import make_case


def make_changes(*values):
    return [{"x": x} for x in values]


def make_container_cases(name, *values):
    """A reduction of a vector, with extra rows, and of every other container."""
    return [
        make_case(f"{name}(x)", "vector[3] x", *make_changes(*values)),
        make_case(f"{name}(x)", "vector[0] x"),
        make_case(
            f"{name}(A) + 2 * {name}(w) + 3 * {name}(a)",
            "matrix[2, 3] A, row_vector[1] w, array[2] real a",
        ),
    ]


FAR = [[710, 0, 750], [-750, -710, -800], [-inf, 1, 2]]
PAIR = "vector[3] x, row_vector[3] y"
SPARSE = "vector[4] w, array[4] int v, array[4] int u"
ROWS = {"v": [3, 1, 1, 2], "u": [1, 3, 3, 5]}
HOLES = "[[0, 1.5, 0], [0, 0, 0], [2, 0, -3]]"
MIXTURE = {"p": [0.2, 0.3, 0.5]}
SERIES = "vector[3] a, vector[2] b, real z"

CASES = [
    *make_container_cases("sum", [inf, 1, 2]),
    *make_container_cases("prod", [2, 0, 3], [0, 0, 3]),
    *make_container_cases("max", [1, 2, 2], [2, 2, 2], [-inf, -inf, -inf], [1, inf, 2]),
    *make_container_cases("min", [2, 1, 1], [2, 2, 2], [1, -inf, 2]),
    *make_container_cases("mean"),
    *make_container_cases("variance", [1e9, 1e9 + 1, 1e9 + 2], [2, 2, 2]),
    *make_container_cases("sd", [2, 2, 2]),
    *make_container_cases("log_sum_exp", *FAR, [-inf, -inf, -inf], [inf, 1, inf], [1, nan, 2]),
    make_case("max(A)", "matrix[2, 2] A", A=[[0, 1], [1, 0]]),
    make_case("sum(n) + 10 * prod(n) + 100 * max(n) + 1000 * min(n)", "array[4] int n"),
    make_case("sum(n) + 10 * prod(n) + mix(cumulative_sum(n))", "array[0] int n"),
    make_case("max(n)", "array[0] int n"),
    make_case("mix(softmax(x))", "vector[3] x", *make_changes(*FAR, [inf, 1, 2])),
    make_case("mix(log_softmax(x))", "vector[3] x", *make_changes(*FAR)),
    make_case("mix(softmax(x)) + mix(cumulative_sum(x)) + dot_self(x) + norm1(x)", "vector[0] x"),
    make_case("mix(log_softmax(x))", "vector[0] x"),
    make_case("mix(cumulative_sum(x)) + mix(cumulative_sum(n))", "row_vector[4] x, array[3] int n"),
    make_case("dot_product(x, y) + 2 * dot_product(x, x) + 3 * dot_self(y)", PAIR),
    make_case("dot_product(x, y)", "array[2] real x, array[2] real y"),
    make_case("dot_product(x, y)", "vector[3] x, row_vector[2] y"),
    make_case("norm1(x) + 2 * norm2(x)", "vector[3] x", *make_changes([0, -1, 2])),
    make_case(
        "distance(x, y) + 2 * squared_distance(y, x)", PAIR, {"x": [1, 2, 3], "y": [1, 2, 3]}
    ),
    make_case(
        "log_mix(p, x)",
        "vector[3] p, array[3] real x",
        *make_changes(*FAR),
        {"p": [0, 0.5, 0.5]},
        {"p": [0, 0.5, 0.5], "x": [900, 0, 1]},
        {"p": [1.5, 0, 0]},
        **MIXTURE,
    ),
    make_case("log_mix(p, x)", "row_vector[3] p, array[2] vector[3] x", **MIXTURE),
    make_case(
        "mix(sort_asc(x)) + 2 * mix(sort_desc(x))",
        "vector[3] x",
        *make_changes([1, 1, 0], [1, nan, 0]),
    ),
    make_case(
        "mix(sort_asc(x)) + 2 * mix(sort_desc(y))",
        "array[37] real x, row_vector[1] y",
        x=[k * 11 % 37 / 4 for k in range(37)],
    ),
    make_case("mix(sort_asc(x)) + mix(sort_indices_desc(x))", "vector[0] x"),
    make_case("mix(sort_asc(n)) + 2 * mix(sort_desc(n)) + rank(n, 2)", "array[9] int n"),
    make_case(
        "mix(sort_indices_asc(x)) + 2 * mix(sort_indices_desc(x)) + rank(x, i)",
        "vector[5] x, int i",
        {"x": [1, 0, 1, 0, 1]},
        {"i": 6},
        i=3,
    ),
    make_case(
        "quantile(x, p)",
        "data vector[4] x, data real p",
        *({"p": p} for p in (0, 1, 1.5)),
        *make_changes([1, 2, nan, 0]),
        p=0.4,
    ),
    make_case(
        "mix(quantile(x, {0, 0.3, 1})) + quantile(y, 0.5)", "data array[5] real x, data vector[1] y"
    ),
    make_case("mix(quantile(x, {0.3})) + quantile(x, 0.5)", "data vector[0] x"),
    make_case(
        "mix(linspaced_vector(4, a, b)) + mix(linspaced_row_vector(1, a, b))"
        " + mix(linspaced_array(3, a, b)) + mix(linspaced_vector(0, a, b))",
        "data real a, data real b",
        {"b": -1},
        {"b": -2},
        {"b": inf},
        a=-1,
        b=2.5,
    ),
    make_case(
        "mix(linspaced_int_array(7, a, b)) + mix(linspaced_int_array(1, a, b))",
        "int a, int b",
        *({"b": b} for b in (-3, -2, -1, 0, 2, 3, 4, 30)),
        a=-2,
        b=10,
    ),
    make_case(
        "mix(one_hot_vector(3, k)) + 2 * mix(one_hot_row_vector(3, k)) + mix(one_hot_array(4, k))"
        " + mix(one_hot_int_array(5, k)) + mix(uniform_simplex(3))",
        "int k",
        {"k": 0},
        {"k": 4},
        k=2,
    ),
    make_case(
        "mix(csr_matrix_times_vector(3, 4, w, v, u, b))",
        f"{SPARSE}, vector[4] b",
        {"v": [3, 1, 5, 2]},
        {"u": [1, 3, 3, 4]},
        v=[1, 3, 1, 2],
        u=ROWS["u"],
    ),
    make_case("mix(csr_to_dense_matrix(3, 4, w, v, u))", SPARSE, {"v": [0, 1, 1, 2]}, **ROWS),
    make_case(
        f"s * (mix(csr_extract_w({HOLES})) + mix(csr_extract_v({HOLES}))"
        f" + mix(csr_extract_u({HOLES})) + mix(csr_extract({HOLES}).2))",
        "real s",
    ),
    make_case(
        "hypergeometric_3F2(a, b, z)",
        SERIES,
        *({"z": z} for z in (-0.9, 0.95, 1.5)),
        {"b": [-2, 1]},
        {"b": [9, 8], "z": 1},
        a=[0.5, 1.2, 2],
        b=[1.5, 3.1],
        z=0.4,
    ),
    make_case(
        "hypergeometric_3F2(a, b, z)",
        "data vector[3] a, data vector[2] b, data real z",
        {"z": 1},
        {"z": 0},
        {"a": [0.5, 1, 2], "b": [-3.5, 2]},
        a=[-3, 1.2, 2],
        b=[1.5, 3.1],
        z=0.4,
    ),
    make_case(
        "hypergeometric_pFq(a, b, z)",
        "vector[1] a, vector[2] b, real z",
        *({"z": z} for z in (-8, 60, inf)),
        a=[0.7],
        b=[1.5, 2.5],
    ),
    make_case(
        "mix(simplex_unconstrain(simplex_constrain(x))) + mix(ordered_constrain(x))"
        " + mix(lower_upper_bound_unconstrain(x, -2, 3)) + mix(cov_matrix_constrain(x, 2))",
        "vector[3] x",
    ),
]
