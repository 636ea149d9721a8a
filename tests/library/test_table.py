"""Every library function against Stan: value and gradient on the device, and value on the host."""

import json
from functools import cache, lru_cache

import pytest

from stanopencl.frontend import checker, parser
from stanopencl.host import prepare
from stanopencl.loader import load_text
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError
from tests.library import table

CASES_PER_BUILD = 30


def parametrize_cases(on_host):
    return pytest.mark.parametrize(
        ("area", "program", "case"),
        [
            pytest.param(area, program, case, id=f"{area}: {case}")
            for area in table.AREAS
            for program in table.build_programs(area, CASES_PER_BUILD, on_host)
            for case in program.cases
        ],
    )


@cache
def load_references(area):
    return json.loads(table.get_references_path(area).read_text(encoding="utf-8"))


def get_expected(area, case):
    digest, *outcomes = load_references(area).get(str(case), [None])
    assert digest == case.digest, f"run scripts/library_references.py {area}"
    return outcomes


def is_matching_outcome(case, row, actual, expected):
    if isinstance(actual, str) != isinstance(expected, str):
        return False
    if isinstance(expected, str):
        parts = expected.split(": ")
        return parts[0] in actual.split(": ")[0] and (
            not case.labels or f"{parts[-1]} is " in actual
        )
    return table.compute_error(case, row, actual, expected) <= case.tolerance


@lru_cache(maxsize=1)
def load_device_model(program):
    return load_text(program.text, program.data, backend="opencl")


@lru_cache(maxsize=1)
def compile_host_function(program):
    code = prepare.generate_host_code(checker.check_program(parser.parse_text(program.text)))
    names = {}
    exec("\n".join([*code.imports, code.text]), names)
    return names["prepare"]


@parametrize_cases(on_host=False)
@pytest.mark.sampled(6, by="program")
def test_device_matches_stan(area, program, case):
    differences = []
    for propto, outcomes in zip(case.proptos, get_expected(area, case), strict=True):
        for row_index, (row, expected) in enumerate(zip(case.rows, outcomes, strict=True)):
            if expected is not None:
                expected = expected["exact"] if isinstance(expected, dict) else expected
                actual = program.evaluate_row(load_device_model(program), case, row_index, propto)
                if not is_matching_outcome(case, row, actual, expected):
                    differences.append(f"at {row}, propto={propto}: {actual}, not {expected}")
    assert not differences, "\n".join(differences)


@parametrize_cases(on_host=True)
def test_host_matches_stan(area, program, case):
    differences = []
    for row_index, (row, expected) in enumerate(
        zip(case.rows, get_expected(area, case)[0], strict=True)
    ):
        expected = expected["exact"] if isinstance(expected, dict) else expected
        data = Data({"r": program.first_rows[case] + row_index + 1, **program.data})
        try:
            actual = [compile_host_function(program)(data, 1)["value"]]
        except DataError as error:
            # At load a rejection is as fatal as any other error.
            actual = f"Rejection or FatalError: {error}"
        if not is_matching_outcome(
            case, row, actual, expected if isinstance(expected, str) else expected[:1]
        ):
            differences.append(f"at {row}: {actual}, not {expected}")
    assert not differences, "\n".join(differences)
