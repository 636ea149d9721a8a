"""Updates tests/language/references.json from CmdStan.

    python scripts/language_references.py

Only the cases and programs that are new or have changed are built.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from stanopencl.runtime.cmdstan.bridge import CmdStanModel  # noqa: E402
from tests.language import written  # noqa: E402
from tests.language.outcomes import get_outcome, is_error, round_outcome  # noqa: E402
from tests.summaries import store_references  # noqa: E402

CASES_PER_BUILD = 120


def compute_case_outcomes(model, case):
    """Yield for each point the outcome with `propto`, and the one without if that differs."""
    owners = [name for name, (_, count) in written.PARAMETERS.items() for _ in range(count)]
    indices = [0, *(k for k, name in enumerate(owners, 1) if name in case.parameters)]
    for point in written.POINTS:
        theta = [
            x for name in written.PARAMETERS for x in written.make_parameter_values(name, point)
        ]
        outcomes = (
            get_outcome(model.log_density_gradient, theta, propto=p) for p in written.PROPTOS
        )
        first, second = (
            round_outcome(o if is_error(o) else [o[k] for k in indices]) for o in outcomes
        )
        yield [first] if repr(first) == repr(second) else [first, second]


def main():
    cases = [case for area in written.load_areas().values() for case in area]
    digests = {case.name: case.digest for case in cases}
    digests |= {
        name: written.compute_program_digest(text) for name, text in written.load_programs().items()
    }
    stored = {k: v for k, v in written.load_stored_references().items() if digests.get(k) == v[0]}

    def save_references():
        store_references(
            written.REFERENCES, {name: stored[name] for name in digests if name in stored}
        )

    missing = [case for case in cases if case.name not in stored]
    for start in range(0, len(missing), CASES_PER_BUILD):
        batch = missing[start : start + CASES_PER_BUILD]
        text = written.render_selectable_program(batch)
        for k, case in enumerate(batch):
            with CmdStanModel(text, {**written.VALUES, "chosen": k}, optimize=False) as model:
                stored[case.name] = [case.digest, list(compute_case_outcomes(model, case))]
        save_references()
    for name, text in written.load_programs().items():
        if name not in stored:
            with CmdStanModel(text, written.VALUES, optimize=False) as model:
                calls = written.list_program_calls(model)
                outcomes = [
                    round_outcome(get_outcome(method, x, **options)) for method, x, options in calls
                ]
            stored[name] = [digests[name], outcomes]
            save_references()
    save_references()


if __name__ == "__main__":
    main()
