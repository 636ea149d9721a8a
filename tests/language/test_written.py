"""Compares the explicit cases and programs with Stan's stored values."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from stanopencl.loader import load_text
from tests.language import written
from tests.language.outcomes import describe_difference, get_outcome, is_error

CASES_PER_PROGRAM = 16
STALE_MESSAGE = "run scripts/language_references.py"


def get_expected(case, point, propto):
    digest, outcomes = written.load_stored_references().get(case.name, ("", []))
    assert digest == case.digest, STALE_MESSAGE
    point_outcomes = outcomes[point]
    return point_outcomes[0] if propto else point_outcomes[-1]


def find_finite_point(case):
    """Return a point at which `case` has a finite density, or None if it has none."""
    outcomes = written.load_stored_references().get(case.name, ("", []))[1]
    finite = (
        all(not is_error(o) and np.isfinite(o[0]) for o in point_outcomes)
        for point_outcomes in outcomes
    )
    return next((point for point, is_finite in enumerate(finite) if is_finite), None)


def generate_groups():
    for cases in written.load_areas().values():
        sharing = [case for case in cases if not case.alone and find_finite_point(case) is not None]
        count = -(-len(sharing) // CASES_PER_PROGRAM)
        yield from (tuple(sharing[k::count]) for k in range(count))
        yield from ((case,) for case in cases if case not in sharing)


@cache
def load_group_model(group):
    """Return the model, or the exception that loading it raised."""
    try:
        return load_text(written.render_combined_program(group), written.VALUES, backend="opencl")
    except Exception as error:
        return error


def assert_matches_stan(group, case):
    """Vary the parameters of `case` while the other cases stay at their finite points."""
    model = load_group_model(group)
    if isinstance(model, Exception):
        raise model
    others = [other for other in group if other is not case]
    start = sum(len(other.make_point(0)) for other in group[: group.index(case)])
    gradient_slice = slice(1 + start, 1 + start + len(case.make_point(0)))
    for point, propto in product(written.POINTS, written.PROPTOS):
        theta = [
            x for c in group for x in c.make_point(point if c is case else find_finite_point(c))
        ]
        expected = get_expected(case, point, propto)
        other_density = sum(
            get_expected(other, find_finite_point(other), propto)[0] for other in others
        )
        for method in (model.log_density_gradient, model.log_density):
            actual = get_outcome(method, theta, propto=propto)
            if not is_error(actual):
                actual = [actual[0] - other_density, *actual[gradient_slice]]
            expected_density = (
                expected[:1] if method == model.log_density and not is_error(expected) else None
            )
            difference = describe_difference(actual, expected_density or expected)
            assert not difference, (
                f"{method.__name__} at point {point}, propto={propto}: {difference}"
            )
            if is_error(expected) and expected.split(": ")[1].startswith("!"):
                assert actual == expected, "a user-defined message must be unchanged"


@pytest.mark.parametrize(
    ("group", "case"),
    [pytest.param(g, case, id=case.name) for g in generate_groups() for case in g],
)
@pytest.mark.sampled(3, by="group")
def test_case_matches_stan(group, case):
    try:
        assert_matches_stan(group, case)
    except Exception as error:
        # The cases of a program share its density, so another case may be the cause.
        for other in sorted(group, key=lambda other: other is not case):
            if isolated_error := find_error_alone(other):
                if other is case:
                    raise isolated_error from None
                pytest.xfail(f"shares a program with {other.name}, which fails")
        raise AssertionError("passes alone, but fails with the other cases") from error


@cache
def find_error_alone(case):
    try:
        assert_matches_stan((case,), case)
    except Exception as error:
        return error
    return None


@pytest.mark.parametrize("name", written.load_programs())
def test_program_matches_stan(name):
    text = written.load_programs()[name]
    digest, expected_outcomes = written.load_stored_references().get(name, ("", []))
    assert digest == written.compute_program_digest(text), STALE_MESSAGE
    with load_text(text, written.VALUES, backend="opencl") as model:
        calls = written.list_program_calls(model)
        for (method, theta, options), expected in zip(calls, expected_outcomes, strict=True):
            difference = describe_difference(get_outcome(method, theta, **options), expected)
            assert not difference, f"{method.__name__} with {options}: {difference}"


def test_print_is_announced(capsys):
    text = 'parameters { real a; }\nmodel {\n  print("a is ", a);\n  a ~ std_normal();\n}\n'
    with load_text(text, backend="opencl") as model:
        assert model.log_density([2.0]) == -2.0
    assert any("print" in line and "3" in line for line in capsys.readouterr().err.splitlines())
