"""Print the verdict and the compile time of each model program in checkouts of Stan packages.

    python scripts/package_programs.py CHECKOUT [CHECKOUT ...]

A model program is a .stan file with a parameters or a generated quantities block that no other file
includes. Its includes are looked up in its own directory and in each directory above it.
"""

import argparse
import re
import sys
import time
from pathlib import Path

from stanopencl.compiler import compile_program, defer_compilation
from stanopencl.frontend.parser import parse_file
from stanopencl.frontend.source import StanError

_MODEL_BLOCK = re.compile(r"^\s*(parameters|generated quantities)\s*\{", re.MULTILINE)
_INCLUDE = re.compile(r"#include\s+[\"<]?/?([\w./-]+)")


def list_programs(checkout):
    texts = {path: path.read_text(errors="replace") for path in sorted(checkout.rglob("*.stan"))}
    included = tuple({f"/{name}" for text in texts.values() for name in _INCLUDE.findall(text)})
    return [
        path
        for path, text in texts.items()
        if _MODEL_BLOCK.search(text) and not path.as_posix().endswith(included)
    ]


def get_verdict(path, checkout):
    directories = [parent for parent in path.parents if parent.is_relative_to(checkout)]
    try:
        parsed = parse_file(path, directories)
        compiled = defer_compilation(parsed, path.name) or compile_program(parsed, path.name)
    except StanError as error:
        return "invalid", str(error).partition("\n")[0]
    blockers = compiled.promotion.blockers
    if compiled.is_deferred:
        return "promoted", "compiled at load"
    reasons = dict.fromkeys(blocker.reason for blocker in blockers)
    return "falls back" if blockers else "promoted", "; ".join(reasons)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", type=Path, nargs="+")
    verdicts = []
    print("| program | verdict | CPU seconds to compile | |\n|---|---|--:|---|")
    for checkout in parser.parse_args().checkouts:
        for path in list_programs(checkout):
            start = time.process_time()
            verdict, note = get_verdict(path, checkout)
            seconds = time.process_time() - start
            name = f"{checkout.name}/{path.name}"
            print(f"| {name} | {verdict} | {seconds:.1f} | {note} |", flush=True)
            verdicts.append(verdict)
    print(f"\n{', '.join(f'{verdicts.count(v)} {v}' for v in sorted(set(verdicts)))}")
    return int("invalid" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
