"""The solver cases, and the programs that run them.

A case is the body of a model block over the parameters `p`. In it, `TOL(...)` marks tolerance
arguments, which are tight in the program for Stan's reference.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.language.outcomes import compute_digest

REFERENCES = Path(__file__).parent / "references.json"
FUNCTIONS = (Path(__file__).parent / "functions.stan").read_text(encoding="utf-8")
POINTS = ([0.7, 1.3, 0.4, 0.9, 1.6, 0.25], [1.4, 0.6, 1.1, 0.3, 0.8, 0.55])
DATA = {"S": 37, "T": 4, "times": [0.3, 1.0, 1.0, 2.5], "x_r": [1.5, 0.2], "x_i": [2]}

_DATA_BLOCK = "int S; int T; array[T] real times; array[2] real x_r; array[1] int x_i;"
_TIGHT_TOLERANCES = "1e-12, 1e-12, 10000000"


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    tolerance: float  # relative to the value, or to the largest partial
    reference: str | None = None  # an equivalent for Stan, if `model` needs tighter tolerances
    transformed_data: str = ""

    @property
    def reference_model(self):
        return re.sub(r"TOL\(.*?\)", _TIGHT_TOLERANCES, self.reference or self.model)

    @property
    def digest(self):
        texts = FUNCTIONS, self.reference_model, self.transformed_data
        return compute_digest(*texts, repr((POINTS, DATA)))


def make_default_case(name, solver, arguments, forwarded, tolerance):
    """Return a case for the default tolerances of the variadic ODE function `solver`."""
    return Case(
        name,
        f"target += score({solver}({arguments}, {forwarded}));",
        tolerance,
        f"target += score({solver}_tol({arguments}, TOL(), {forwarded}));",
    )


def make_legacy_case(solver, tolerances, tolerance):
    arguments = "legacy_flow, {p[1], 1.0}, 0, times, to_array_1d(p[2:4]), x_r, x_i"
    return Case(
        f"{solver} with {tolerances or 'defaults'}",
        f"target += score({solver}({', '.join(filter(None, (arguments, tolerances)))}));",
        tolerance,
        f"target += score(integrate_ode_rk45({arguments}, TOL()));",
    )


def make_integral_case(name, function, low, high, parameters="{p[1], p[2]}"):
    call = f"integrate_1d({function}, {low}, {high}, {parameters}, x_r, x_i"
    return Case(name, f"target += {call});", 2e-8, f"target += {call}, 1e-10);")


def make_variadic_integral_case(function, low, high, tolerances=""):
    return Case(
        f"{function} from {low} to {high}",
        f"target += {function}(variadic_bell, {low}, {high}, {tolerances}p[1], p[2]);",
        2e-8,
        f"target += integrate_1d(bell, {low}, {high}, {{p[1], p[2]}}, x_r, x_i, 1e-10);",
    )


_EVERYTHING = "predation, p[1:2], -p[6], {p[3], 2, 2 + p[4]}"
_INFINITY = "positive_infinity()"

# The cases of a group share one program.
GROUPS = {
    "nonstiff": [
        make_default_case("state, times and arguments", "ode_rk45", _EVERYTHING, "p[5], 2", 3e-5),
        make_default_case("ode_ckrk", "ode_ckrk", "predation, [1, 2]', 0, times", "p[1], 1", 3e-5),
        make_default_case("ode_adams", "ode_adams", _EVERYTHING, "0.8, 2", 1e-8),
        Case(
            "an equilibrium whose sensitivities are not one",
            "target += score(ode_ckrk_tol(spring, [0, 0]' + (p[1] - p[1]) * [1, 0]', 0, {9, 20},"
            " TOL(1e-8, 1e-8, 10000), p[2] > 1 ? p[2] - 1.3 : p[2] - 0.6));",
            1e-6,
        ),
        Case(
            "containers, tuples, branches and loops in the callback",
            "target += score(ode_rk45_tol(mixing, [1, 0.5]', 0, times, TOL(1e-9, 1e-9, 10000),"
            " to_matrix(p[1:4], 2, 2), {p[5:6], p[1:2]}, x_r, x_i));",
            1e-7,
        ),
        Case(
            "a parallel loop with a varying number of times",
            "for (s in 1:S) { int n = 1 + s % T; target += score(ode_adams_tol(predation,"
            " [1 + 0.01 * s, p[1]]', 0, times[1:n], TOL(1e-9, 1e-9, 10000),"
            " p[2] + 0.02 * s, 1)); }",
            1e-7,
        ),
        Case(
            "restarts from a carried state",
            "vector[2] y = p[1:2]; real t = 0; real rate; for (n in 1:3) { rate = p[3] * n;"
            " y = ode_rk45_tol(predation, y + [p[4], 0]', t, {t + p[5]}, TOL(1e-9, 1e-9, 10000),"
            " rate, 1)[1]; t += p[5]; target += score({y}); }",
            1e-7,
        ),
        make_legacy_case("integrate_ode", "", 3e-5),
        make_legacy_case("integrate_ode_rk45", "1e-9, 1e-9, 1e4", 1e-7),
        make_legacy_case("integrate_ode_adams", "", 1e-8),
    ],
    "stiff": [
        make_default_case("ode_bdf", "ode_bdf", _EVERYTHING, "p[5], 2", 1e-8),
        Case(
            "Robertson's reactions, in a parallel loop",
            "for (s in 1:S) target += score(ode_bdf_tol(robertson, [1, 0, 0]', 0, {0.4, 40, 4e4},"
            " TOL(1e-8, 1e-10, 10000), [0.04 + 0.001 * s, 1e4, 3e7]' .* p[1:3]));",
            1e-7,
        ),
        Case(
            "a system on data alone",
            "target += p[1] * (on_host + score(ode_bdf_tol(robertson, [1, 0, 0]', 0, times,"
            " TOL(1e-8, 1e-10, 10000), [0.04, 1e4, 3e7]')));",
            1e-7,
            transformed_data="real on_host = score(ode_bdf(robertson, [1, 0, 0]', 0, {5.0},"
            " [0.04, 1e4, 3e7]')) + score(ode_adams(predation, [1, 2]', 0, times, 0.5, 1));",
        ),
        Case(
            "ode_adjoint_tol_ctl",
            "target += score(ode_adjoint_tol_ctl(predation, [1, 2]', 0, times, 1e-9, [1e-9, 1e-9]',"
            " 1e-9, [1e-9, 1e-9]', 1e-9, 1e-9, 10000, 150, 1, 2, 2, p[1], 1));",
            1e-7,
            "target += score(ode_rk45_tol(predation, [1, 2]', 0, times, TOL(), p[1], 1));",
        ),
        make_legacy_case("integrate_ode_bdf", "1e-6, 1e-6, 1e3", 1e-5),
    ],
    "roots": [
        Case("solve_powell", "target += score({solve_powell(curves, [1, 1]', p[1:3])});", 1e-9),
        Case(
            "solve_newton",
            "target += score({solve_newton(curves, [1, 1]', p[1:3])});",
            1e-9,
            "target += score({solve_powell(curves, [1, 1]', p[1:3])});",
        ),
        Case(
            "a distant guess, in a parallel loop",
            "for (s in 1:S) target += solve_powell_tol(saturating, [s]', 1e-10, 1e-8, 500, p[1])[1]"
            " * solve_newton_tol(saturating, [0.2 * s]', 1e-10, 1e-12, 500, p[2])[1];",
            1e-9,
        ),
        Case(
            "algebra_solver",
            "target += score({algebra_solver(legacy_curves, p[5:6] + 1, p[1:3], x_r, x_i),"
            " algebra_solver_newton(legacy_curves, [1, 1]', p[2:4], x_r, x_i, 1e-12, 1e-12, 99)});",
            1e-9,
        ),
        Case(
            "a root inside an ODE",
            "target += score(ode_rk45_tol(implicit_flow, [p[1]]', 0, times, TOL(1e-9, 1e-9, 9999),"
            " p[2]));",
            1e-7,
        ),
        Case(
            "a root on data alone",
            "target += p[1] * root_on_host;",
            1e-9,
            transformed_data="real root_on_host ="
            " score({solve_powell(curves, [1, 1]', [1, 2, 3]')});",
        ),
    ],
    "integrals": [
        make_integral_case("limits on both sides of 0", "bell", "-p[3]", "p[4]"),
        make_integral_case("the real line", "bell", f"-{_INFINITY}", _INFINITY),
        make_integral_case("a lower half-line", "bell", f"-{_INFINITY}", "p[3] - 1"),
        make_integral_case("an upper half-line", "bell", "p[3] - 1", _INFINITY),
        make_integral_case("singular ends", "beta_kernel", "0", "1", "{0.5 * p[1], 0.5 * p[2]}"),
        make_integral_case("a tail that would reject", "mixture", "0", _INFINITY),
        make_integral_case("an empty interval", "bell", "p[3]", "p[3]"),
        Case(
            "an integral in a parallel loop, and one on data",
            "for (s in 1:S) target += area_on_host"
            " * log(integrate_1d(bell, 0, 0.1 * s, {p[1], p[2]}, x_r, x_i, 1e-10));",
            1e-9,
            transformed_data="real area_on_host = integrate_1d(bell, -1, 2, {0.5, 1.0}, x_r, x_i);",
        ),
        make_variadic_integral_case("integrate_1d_double_exponential", "p[3]", "3"),
        make_variadic_integral_case(
            "integrate_1d_double_exponential_tol", "0", "1", "1e-9, 0, 9, "
        ),
        make_variadic_integral_case("integrate_1d_gauss_kronrod", f"-{_INFINITY}", "p[3]"),
        make_variadic_integral_case(
            "integrate_1d_gauss_kronrod_tol", "-40", "p[4]", "1e-9, 0, 9, "
        ),
    ],
}
CASES = [case for cases in GROUPS.values() for case in cases]


def render_program(cases, is_reference=False):
    """Return a program in which the parameter `chosen` selects one of `cases` by its index."""
    bodies = (
        case.reference_model if is_reference else re.sub(r"TOL\((.*?)\)", r"\1", case.model)
        for case in cases
    )
    branches = "\n".join(f"if (chosen == {k}) {{ {body} }}" for k, body in enumerate(bodies))
    return (
        f"functions {{\n{FUNCTIONS}}}\ndata {{ {_DATA_BLOCK} }}\n"
        f"transformed data {{ {' '.join(case.transformed_data for case in cases)} }}\n"
        f"parameters {{ real chosen; vector[6] p; }}\nmodel {{\n{branches}\n}}\n"
    )
