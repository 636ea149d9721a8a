"""Writes table cases for containers, with arbitrary values wherever a case gives none."""

import numpy as np

from tests.library.table import Case

LOWER = "[[1, 0, 0], [1, 1, 0], [1, 1, 1]]"
FACTOR = [[1.2, 0, 0], [-0.4, 0.8, 0], [0.3, 0.5, 1.5]]
COVARIANCE = [[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1.5]]
INDEFINITE = [[1, 2, 0], [2, 1, 0], [0, 0, 1]]
SKEW = [[2, 0.5, 0], [0.4, 1, 0], [0, 0, 1]]


def make_case(expression, arguments, *changes, tolerance=1e-10, floor=1e-13, **values):
    """Return a case with one row of `values`, and one more per dict in `changes`."""
    declared = Case(expression, arguments, ()).declared
    first = {}
    for argument in declared:
        count = np.arange(np.prod(argument.shape, dtype=int))
        arbitrary = np.round(1.5 * np.sin(1 + argument.position + 1.7 * count + 0.3 * count**2), 2)
        if argument.type.endswith("int"):
            arbitrary = np.round(3 * arbitrary).astype(int)
        first[argument.name] = values.get(argument.name, arbitrary.reshape(argument.shape).tolist())
    rows = [list((first | change).values()) for change in ({}, *changes)]
    return Case(expression, arguments, rows, tolerance=tolerance, floor=floor)


def make_data_combinations(expression, arguments, *changes, **values):
    """Return the case with all arguments as parameters, then with each as the only parameter."""
    declared = Case(expression, arguments, ()).declared
    reals = [argument for argument in declared if not argument.is_data]
    combinations = [
        ", ".join(
            f"{'data ' * (a in reals and a is not parameter)}{a.type} {a.name}" for a in declared
        )
        for parameter in reals
    ]
    return [make_case(expression, arguments, *changes, **values)] + [
        make_case(expression, combination, **values)
        for combination in combinations
        if len(reals) > 1
    ]


def symmetrize_matrix(name):
    """Symmetrize `name`: the gradient by a matrix that must be symmetric is otherwise ambiguous."""
    return f"symmetrize_from_lower_tri({name})"
