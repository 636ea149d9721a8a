"""Updates tests/models/references.json from CmdStan.

python scripts/model_references.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from stanopencl.runtime.cmdstan.bridge import CmdStanModel  # noqa: E402
from tests import summaries  # noqa: E402
from tests.models import cases  # noqa: E402

# Stan's own derivatives of these take tens of gigabytes at the largest size.
CHEAPER_EQUIVALENTS = {
    "inverse_spd(A)": "inverse(A)",
    "chol2inv(L)": "inverse(A)",
    "(v' / A)": "(v' * inverse(A))",
    "(Z / A)": "(Z * inverse(A))",
}


def main():
    all_cases, stored = (
        [*cases.WORKLOADS, *cases.DENSE],
        summaries.load_references(cases.REFERENCES),
    )
    references = {
        str(c): stored[str(c)] for c in all_cases if stored.get(str(c), [""])[0] == c.digest
    }
    for case in (c for c in all_cases if str(c) not in references):
        large = case in cases.DENSE or case.path.stem == "gp"
        text = case.parsed.text
        for expensive, equivalent in CHEAPER_EQUIVALENTS.items() if case.sizes == "N=1003" else ():
            text = text.replace(expensive, equivalent)
        with CmdStanModel(text, case.data, optimize=large) as model:
            results = map(model.log_density_gradient, summaries.make_points(model))
            references[str(case)] = [
                case.digest,
                *(summaries.summarize_gradient(*result) for result in results),
            ]
        summaries.store_references(cases.REFERENCES, references)


if __name__ == "__main__":
    main()
