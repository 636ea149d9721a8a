import pytest

from stanopencl.analysis.solver import Direction, Lattice, solve_dataflow
from stanopencl.compiler import compile_program
from stanopencl.frontend.parser import parse_text


def test_solver_finds_least_fixed_point_in_both_directions():
    edges = [("a", 1, "b"), ("b", 1, "c"), ("c", 1, "b"), ("d", 1, "c")]

    def solve_longest_paths(direction, start):
        return solve_dataflow(
            edges, Lattice(0, max), direction, lambda step, n: min(n + step, 9), {start: 1}
        )

    assert solve_longest_paths(Direction.FORWARD, "a") == {"a": 1, "b": 9, "c": 9}
    assert solve_longest_paths(Direction.BACKWARD, "a") == {"a": 1}
    assert solve_longest_paths(Direction.BACKWARD, "c") == dict.fromkeys("abcd", 9)


def get_blocker_routes(body):
    text = f"data {{ matrix[2, 2] D; }} parameters {{ real a, b; }} model {{ {body} }}"
    blockers = compile_program(parse_text(text), "model.stan").promotion.blockers
    return [{name: "".join(route) for name, route in b.dataflow_paths.items()} for b in blockers]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("target += a * sum(get_real(fft2(D)));", []),
        ("target += b + sum(get_real(eigenvalues(a * D)));", [{"a": "a"}]),
        (
            "real s = exp(a); real t = s + b; target += sum(get_real(eigenvalues(t * D)));",
            [{"a": "ast", "b": "bt"}],
        ),
        (
            "real s = 1; if (b > 0) s = 2; target += sum(get_real(eigenvalues(s * D)));",
            [{"b": "bs"}],
        ),
        (
            "real s = 1, t = 1; for (i in 1:3)"
            " { target += sum(get_real(eigenvalues(s * D))); s = t; t = a; }",
            [{"a": "ats"}],
        ),
    ],
)
def test_promotion_traces_parameters_to_each_blocker(body, expected):
    assert get_blocker_routes(body) == expected
