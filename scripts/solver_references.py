"""Writes tests/solvers/references.json from CmdStan, at tight tolerances.

python scripts/solver_references.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from stanopencl.runtime.cmdstan.bridge import CmdStanModel  # noqa: E402
from tests.language.outcomes import get_outcome, round_outcome  # noqa: E402
from tests.solvers import cases  # noqa: E402
from tests.summaries import store_references  # noqa: E402


def main():
    text = cases.render_program(cases.CASES, is_reference=True)
    with CmdStanModel(text, cases.DATA, optimize=False) as model:
        references = {
            case.name: [
                case.digest,
                *(
                    round_outcome(get_outcome(model.log_density_gradient, [index, *point]))
                    for point in cases.POINTS
                ),
            ]
            for index, case in enumerate(cases.CASES)
        }
    store_references(cases.REFERENCES, references)


if __name__ == "__main__":
    main()
