"""Records what CmdStan gives for the host back end's cases, in tests/host/*.json.

Usage: python scripts/host_references.py [language|functions|algebra|draws ...]
"""

import json
import sys
from pathlib import Path

import numpy as np

from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.errors import DataError, FatalError

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.host import cases  # noqa: E402

DRAW_COUNT = 20_000


def compute_reference(name: str, text: str, case_index: int) -> object:
    """Return the output, or None if Stan fails. For draws, return (value, empirical CDF) pairs."""
    data = {"which": case_index, "repeats": DRAW_COUNT if name == "draws" else cases.WIDTH}
    try:
        with CmdStanModel(text, data, optimize=False) as model:
            out = model.param_constrain(np.empty(0), include_tp=True)
    except (DataError, FatalError):
        return None
    if name != "draws":
        return cases.unpadded(out.tolist())
    points = np.unique(np.quantile(out, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95], method="lower"))
    return [[point, float(np.mean(out <= point))] for point in points.tolist()]


def main() -> None:
    for name in sys.argv[1:] or cases.FILES:
        text = cases.program(name)
        lines = [
            f"{json.dumps(case)}: {json.dumps(compute_reference(name, text, case_index))}"
            for case_index, case in enumerate(cases.cases(name))
        ]
        (cases.HERE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
