import re
from pathlib import Path

from stanopencl import coverage
from stanopencl.frontend import signatures
from tests.host import cases
from tests.language import written
from tests.library import additions, constraints, table
from tests.solvers import cases as solver_cases


def test_functions_page_is_current():
    page = Path(__file__).parents[1] / "docs" / "functions.md"
    assert page.read_text(encoding="utf-8") == coverage.render_page(), "see stanopencl/coverage.py"


def test_every_promoted_function_is_compared_with_stan():
    texts = [case.expression for area in table.AREAS for case in table.load_cases(area)]
    texts += [text for text, _ in constraints.PARAMETERS.values()]
    texts += [case.model for case in written.load_areas()["functions"]]
    texts += [case.model for case in solver_cases.CASES]
    texts += [*additions.EQUIVALENTS, "poisson_binomial_rng()"]  # see test_additions.py
    texts += [*cases.cases("draws"), "hypergeometric_rng()"]  # that one is compared with SciPy
    called = set(re.findall(r"(\w+)\(", " ".join(texts).replace("_lup", "_lp")))
    assert [name for name in coverage.get_promoted_functions() if name not in called] == []


def test_every_distribution_is_promoted():
    kinds = ("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf")
    missing = {name for name in signatures.get_function_names() if name.endswith(kinds)} - {
        *coverage.get_promoted_functions()
    }
    assert missing == set()
