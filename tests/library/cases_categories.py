"""Distributions over categories, and generalized linear models."""

from math import inf, nan

from tests.library.containers import make_case, make_data_combinations

SIMPLEX = {"p": [0.2, 0.3, 0.5]}
INVALID_SIMPLEXES = [{"p": [0.2, 0.3, 0.6]}, {"p": [-0.1, 0.6, 0.5]}]
LOGITS = [{"b": b} for b in ([750, -750, 0], [-710, 40, 710], [0, inf, 0], [0, -inf, 0])]
CUTS = [-1, 0.5, 2]
BAD_CUTS = [{"c": c} for c in ([0, 0, 1], [-inf, 0, 1], [0, 1, inf], [0, nan, 1])]
COUNTS = [{"y": [0, 0, 0]}, {"y": [1, -1, 0]}, {"y": [900, 0, 70000]}]


def make_ordinal_cases(name, far):
    f = f"ordered_{name}_lupmf(y | m, c)"
    # Stan's derivative of the log normal cdf is approximate.
    options = {"tolerance": 2e-4} if name == "probit" else {}
    rows = [{"y": y, "m": m} for y in (1, 2, 4) for m in (-1, 0.5, *far)]
    many = {"y": [1, 4, 2, 3, 2], **options}
    return [
        make_case(
            f,
            "int y, real m, vector[3] c",
            *rows,
            {"y": 0},
            {"y": 5},
            {"m": inf},
            *BAD_CUTS,
            y=3,
            c=CUTS,
            **options,
        ),
        *make_data_combinations(
            f,
            "array[5] int y, vector[5] m, vector[3] c",
            {"m": [*far, 0][:5]},
            {"y": [1, 1, 5, 1, 1]},
            {"m": [0, 0, 0, nan, 0]},
            *BAD_CUTS,
            c=CUTS,
            **many,
        ),
        make_case(f, "array[2] int y, vector[2] m, array[2] vector[1] c", y=[2, 1], **options),
        make_case(f, "array[2] int y, vector[2] m, array[3] vector[1] c", y=[2, 1]),
        make_case(f, "array[0] int y, vector[0] m, vector[3] c", c=CUTS),
        make_case(f, "array[2] int y, vector[2] m, vector[0] c", y=[1, 1]),
    ]


def make_glm_cases(call, outcomes, bad, last="", kind="int", **values):
    """Every shape of outcome, design and intercept, and no rows, one row and no predictors."""

    def format_arguments(y, x, a, k=2):
        y = kind if y is None else f"array[{y}] int" if kind == "int" else f"vector[{y}]"
        return f"{y} y, {x} x, {a} a, vector[{k}] b{last}"

    def make_shaped_case(y, x, a, k=2):
        given = outcomes[0] if y is None else outcomes[:y]
        return make_case(call, format_arguments(y, x, a, k), y=given, **values)

    far = [{"a": a} for a in (45, -45, 700, -750, nan)] + [{"b": [inf, 0]}]
    return [
        make_case(
            call, format_arguments(3, "matrix[3, 2]", "real"), *far, *bad, y=outcomes, **values
        ),
        make_shaped_case(3, "data matrix[3, 2]", "vector[3]"),
        make_shaped_case(None, "data matrix[3, 2]", "real"),
        make_shaped_case(None, "data matrix[3, 2]", "vector[3]"),
        make_shaped_case(3, "row_vector[2]", "real"),
        make_shaped_case(3, "row_vector[2]", "vector[3]"),
        make_shaped_case(0, "matrix[0, 2]", "real"),
        make_shaped_case(1, "matrix[1, 2]", "real"),
        make_shaped_case(3, "matrix[3, 0]", "real", 0),
        make_shaped_case(2, "matrix[3, 2]", "real"),
    ]


def make_classifier_cases(call, rest):
    def make_shaped_case(y, x, outcomes, *changes, k=2):
        return make_case(call, f"{y} y, {x} x, {rest.format(k)}", *changes, y=outcomes, c=CUTS)

    return [
        make_shaped_case(
            "array[3] int",
            "matrix[3, 2]",
            [1, 3, 2],
            {"y": [1, 5, 1]},
            {"y": [0, 1, 1]},
            {"x": [[750, 0], [0, -750], [40, 40]]},
            {"x": [[0, 0], [nan, 0], [0, 0]]},
        ),
        make_shaped_case("int", "data matrix[3, 2]", 2),
        make_shaped_case("array[3] int", "row_vector[2]", [1, 3, 2]),
        make_shaped_case("int", "row_vector[2]", 3),
        make_shaped_case("array[0] int", "matrix[0, 2]", []),
        make_shaped_case("array[1] int", "matrix[1, 2]", [2]),
        make_shaped_case("array[3] int", "matrix[3, 0]", [1, 3, 2], k=0),
    ]


NEGATIVE_BINOMIAL = "neg_binomial_2_log_glm_lupmf(y | x, a, b, s)"
NORMAL = "normal_id_glm_lupdf(y | x, a, b, s)"
BINOMIAL = "binomial_logit_glm_lupmf(y | n, x, a, b)"
DESIGN = "data matrix[3, 2] x, real a, data vector[2] b"

CASES = [
    make_case(
        "categorical_lupmf(y | p)",
        "int y, vector[3] p",
        *INVALID_SIMPLEXES,
        {"y": 4},
        {"p": [1, 0, 0]},
        y=2,
        **SIMPLEX,
    ),
    make_case(
        "categorical_lupmf(y | p)",
        "array[4] int y, vector[3] p",
        *INVALID_SIMPLEXES,
        {"y": [1, 1, 0, 1]},
        y=[3, 1, 3, 2],
        **SIMPLEX,
    ),
    make_case(
        "categorical_lupmf(y | p)", "int y, data vector[3] p", *INVALID_SIMPLEXES, y=2, **SIMPLEX
    ),
    make_case(
        "categorical_lupmf(y | p) + categorical_logit_lupmf(y | p)",
        "array[0] int y, vector[3] p",
        **SIMPLEX,
    ),
    make_case("categorical_logit_lupmf(y | b)", "int y, vector[3] b", *LOGITS, {"y": 0}, y=2),
    make_case("categorical_logit_lupmf(y | b)", "int y, vector[1] b", y=1),
    make_case(
        "categorical_logit_lupmf(y | b)",
        "array[4] int y, vector[3] b",
        *LOGITS,
        {"y": [1, 4, 1, 1]},
        y=[3, 1, 3, 2],
    ),
    make_case(
        "multinomial_lupmf(y | p)",
        "array[3] int y, vector[3] p",
        *COUNTS,
        *INVALID_SIMPLEXES,
        {"p": [0.5, 0, 0.5]},
        y=[2, 0, 5],
        **SIMPLEX,
    ),
    make_case("multinomial_lupmf(y | p)", "array[2] int y, vector[3] p", y=[1, 1], **SIMPLEX),
    make_case(
        "multinomial_logit_lupmf(y | b)",
        "array[3] int y, vector[3] b",
        *COUNTS,
        *LOGITS,
        y=[2, 0, 5],
    ),
    make_case(
        "dirichlet_multinomial_lupmf(y | a)",
        "array[3] int y, vector[3] a",
        *COUNTS,
        {"a": [1, 0, 1]},
        {"a": [1e-9, 1e4, 2]},
        y=[2, 0, 5],
        a=[0.5, 2, 7],
    ),
    *make_data_combinations(
        "dirichlet_lupdf(p | a)",
        "vector[3] p, vector[3] a",
        *INVALID_SIMPLEXES,
        {"a": [1, 0, 1]},
        {"p": [0, 0.5, 0.5], "a": [2, 2, 2]},
        a=[0.5, 2, 7],
        **SIMPLEX,
    ),
    make_case(
        "dirichlet_lupdf(p | a[1]') + dirichlet_lupdf(p[1] | a) + dirichlet_lupdf(p | a)",
        "array[2] vector[2] p, array[2] vector[2] a",
        p=[[0.1, 0.9], [0.6, 0.4]],
        a=[[0.5, 2], [3, 1]],
    ),
    *make_ordinal_cases("logistic", (40, -40, 750, -750)),
    *make_ordinal_cases("probit", (4, -4, 6, -3)),
    make_case(
        "ordered_probit_lupmf(y | m, c) + ordered_probit_lupmf(y | m, {c})",
        "array[2] int y, real m, vector[3] c",
        y=[2, 4],
        c=CUTS,
        tolerance=2e-4,
    ),
    *make_glm_cases(
        "bernoulli_logit_glm_lupmf(y | x, a, b)", [1, 0, 1], [{"y": [1, 2, 0]}, {"a": inf}]
    ),
    *make_glm_cases(
        "poisson_log_glm_lupmf(y | x, a, b)", [3, 0, 11], [{"y": [1, -1, 0]}, {"a": inf}]
    ),
    *make_glm_cases(
        NEGATIVE_BINOMIAL, [3, 0, 11], [{"y": [1, -1, 0]}, {"s": 0}], ", real s", s=2.5
    ),
    *make_data_combinations(
        NEGATIVE_BINOMIAL, f"array[3] int y, {DESIGN}, real s", y=[3, 0, 11], s=2.5
    ),
    *make_glm_cases(
        NORMAL, [0.3, -1, 2], [{"y": [0, inf, 0]}, {"s": 0}, {"s": inf}], ", real s", "real", s=0.7
    ),
    *make_data_combinations(
        NORMAL, f"vector[3] y, {DESIGN}, vector[3] s", {"s": [1, -1, 1]}, s=[0.7, 1, 3]
    ),
    *(
        make_case(NORMAL, f"{y} y, data {x} x, {a} a, vector[2] b, vector[3] s", s=[0.7, 1, 3])
        for y, x in (("real", "matrix[3, 2]"), ("vector[3]", "row_vector[2]"))
        for a in ("real", "vector[3]")
    ),
    *(
        make_case(
            BINOMIAL,
            f"{y} y, {n} n, {x} x, {a} a, vector[{k}] b",
            *changes,
            y=2 if y == "int" else [2, 0, 5],
            n=6 if n == "int" else [6, 0, 5],
        )
        for y, n, x, a, k, *changes in (
            (
                "array[3] int",
                "array[3] int",
                "matrix[3, 2]",
                "real",
                2,
                {"a": 750},
                {"a": -45},
                {"a": inf},
                {"y": [7, 0, 0]},
            ),
            ("array[3] int", "array[3] int", "matrix[3, 0]", "real", 0),
            ("int", "int", "matrix[0, 2]", "real", 2),
            ("int", "int", "matrix[1, 2]", "real", 2),
            ("array[3] int", "array[3] int", "data matrix[3, 2]", "vector[3]", 2),
            ("array[3] int", "array[3] int", "row_vector[2]", "real", 2),
            ("array[3] int", "array[3] int", "row_vector[2]", "vector[3]", 2),
            ("array[3] int", "int", "data matrix[3, 2]", "real", 2),
            ("int", "array[3] int", "data matrix[3, 2]", "real", 2, {"n": [2, 3, 9]}),
            ("int", "int", "data matrix[3, 2]", "real", 2),
            ("int", "int", "data matrix[3, 2]", "vector[3]", 2),
        )
    ),
    *make_classifier_cases("ordered_logistic_glm_lupmf(y | x, b, c)", "vector[{}] b, vector[3] c"),
    *make_classifier_cases(
        "categorical_logit_glm_lupmf(y | x, a, b)", "vector[3] a, matrix[{}, 3] b"
    ),
]
