"""Builds one Stan program from a file of cases, for both CmdStan and the host back end.

A case is one line: statements, then an expression. The program runs case number `which` and
leaves the expression in `out`, as its length, then its sizes and its elements. A case of
draws.txt is evaluated `repeats` times instead, and leaves each value in `out`.
"""

from pathlib import Path

HERE = Path(__file__).parent
FILES = ("language", "functions", "algebra", "draws")
WIDTH = 700


def cases(name):
    lines = (HERE / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("//")]


def program(name):
    branches = []
    for which, case in enumerate(cases(name)):
        statements, _, expression = case.rpartition(" => ")
        if name == "draws":
            body = f"for (draw in 1:repeats) {{ {statements} out[draw] = {expression}; }}"
        else:
            body = f"{statements} out = padded(flat({expression}), repeats);"
        branches.append(f"  if (which == {which}) {{ {body} }}")
    return (HERE / "frame.stan").read_text().replace("  // CASES", "\n".join(branches))


def unpadded(out):
    return list(out[1 : 1 + int(out[0])])
