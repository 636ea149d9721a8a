"""Records what CmdStan gives for the constrained types, in tests/library/constraints.json.

Usage: python scripts/constraint_references.py
"""

import json
import sys
from pathlib import Path

from stanopencl.runtime.cmdstan.bridge import CmdStanModel

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.library import constraints  # noqa: E402


def main() -> None:
    references: dict[str, object] = {}
    for name, (text, data_sets) in constraints.PARAMETERS.items():
        for index, data in enumerate(data_sets):
            with CmdStanModel(text, data, optimize=False) as model:
                references[f"{name} {index}"] = constraints.evaluate_model(model)
    with CmdStanModel(constraints.CHECKING_PROGRAM, optimize=False) as model:
        references["rejected"] = {
            name: list(map(bool, constraints.collect_rejections(model, name)))
            for name in constraints.CHECKED
        }
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in references.items()]
    constraints.REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
