"""Writes stanopencl/frontend/signatures.txt from stanc's list of signatures.

Usage: python scripts/dump_signatures.py STANC
"""

import argparse
import re
import subprocess
from collections import defaultdict
from pathlib import Path

OUTPUT = Path(__file__).parents[1] / "stanopencl" / "frontend" / "signatures.txt"

# The types that each argument takes, and the result.
Row = tuple[tuple[tuple[str, ...], ...], str]


def read_dump(dump: str) -> dict[str, set[Row]]:
    rows: dict[str, set[Row]] = defaultdict(set)
    for line in dump.splitlines():
        if line.count("=>") != 1:  # higher-order functions are typed in code
            continue
        line = re.sub(r"array\[(,*)\] (\w+)", lambda m: f"{m[2]}[{len(m[1]) + 1}]", line)
        heading, result = line.split(" => ")
        name, arguments = heading.removesuffix(")").split("(")
        choices = tuple((argument,) for argument in arguments.split(", ") if argument)
        rows[name].add((choices, result.removeprefix("tuple").replace(" ", "")))
    return rows


def merge_rows(rows: set[Row]) -> list[Row]:
    """Merge the rows that differ in only one argument, for each argument in turn."""
    for index in reversed(range(max(len(choices) for choices, _ in rows))):
        merged = defaultdict(list)
        for choices, result in rows:
            current = choices[index : index + 1]
            merged[choices[:index], len(current), choices[index + 1 :], result] += sum(current, ())
        rows = {
            ((*before, *[tuple(sorted(types))] * present, *after), result)
            for (before, present, after, result), types in merged.items()
        }
    return sorted(rows, key=lambda row: (len(row[0]), len(str(row)), row))


def render_signatures(dump: str) -> str:
    names = defaultdict(list)
    for name, rows in sorted(read_dump(dump).items()):
        lines = (
            " ".join([*map("|".join, choices), "->", result])
            for choices, result in merge_rows(rows)
        )
        names["".join(f"  {line}\n" for line in lines)].append(name)
    return "\n".join(
        f"{' '.join(function_names)}\n{lines}" for lines, function_names in names.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stanc", help="the stanc executable")
    command = [parser.parse_args().stanc, "--dump-stan-math-signatures"]
    OUTPUT.write_text(
        render_signatures(subprocess.check_output(command, text=True)), encoding="utf-8"
    )


if __name__ == "__main__":
    main()
