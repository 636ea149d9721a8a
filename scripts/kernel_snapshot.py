"""Record or compare the OpenCL source and launch sizes of every benchmark, without a device.

    python scripts/kernel_snapshot.py write DIRECTORY
    python scripts/kernel_snapshot.py compare OLD_DIRECTORY NEW_DIRECTORY

Each program is planned for an H100 and for a CPU, with and without size hints. `compare` needs
Clang: it compares optimized LLVM IR, so identifiers, comments and macros do not count.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "benchmarks")]

from cases import SECTIONS  # noqa: E402
from simulate import simulate_data  # noqa: E402

from stanopencl.compiler import compile_program  # noqa: E402
from stanopencl.cost_model import create_device_profile  # noqa: E402
from stanopencl.frontend.parser import parse_file  # noqa: E402
from stanopencl.ir.program import PARTS  # noqa: E402
from stanopencl.loader import read_size_hints  # noqa: E402
from stanopencl.runtime.data.reader import Data  # noqa: E402
from stanopencl.runtime.description import DenseStep, Sizes, collect_sizes  # noqa: E402
from stanopencl.runtime.execution.launch_plan import LaunchPlan  # noqa: E402
from stanopencl.runtime.modules import execute_module  # noqa: E402
from tests.devices import CPU, H100  # noqa: E402

PROFILES = {"h100": create_device_profile(H100), "cpu": create_device_profile(CPU)}
TARGETS = {"h100": "nvptx64-nvidia-nvcl", "cpu": "spir64"}


def list_cases():
    schools = ROOT / "models" / "eight_schools.stan"
    yield schools.stem, schools, schools.with_suffix(".json")
    for section in ("workloads", "shapes", "spellings", "further", "matrices"):
        for case in SECTIONS[section]:
            data = simulate_data(case.name, 1, **case.shape)
            yield from ((f"{path.stem} {case.label}".strip(), path, data) for path in case.paths)


def plan_programs(path, data):
    parsed = parse_file(path)
    for mode, hints in (("compile", {}), ("load", read_size_hints(parsed, data))):
        model = execute_module(compile_program(parsed, path.name, hints).module).StanModel
        data_sizes = collect_sizes(model._prepare_data(data, 1))
        for device, profile in PROFILES.items():
            for name, describe in model._get_programs().items():
                sizes = Sizes(data_sizes)
                for part in PARTS:
                    plan = LaunchPlan(describe, sizes, part, profile, (1, 1), {})
                    yield f"{mode}/{device}/{name}/{part}", plan


def describe_launch(launch):
    if isinstance(launch, DenseStep):
        return launch.operation
    return [[[c.group_count, c.lane_count, c.variant.name] for c in stage] for stage in launch]


def write_snapshot(directory):
    launches = {}
    for label, path, data in list_cases():
        for key, plan in plan_programs(path, Data(data)):
            scratch_bytes = plan.linker.scratch_bytes
            launches[f"{label}/{key}"] = [scratch_bytes, *map(describe_launch, plan.launches)]
            if plan.entry_points:
                diagnose = key.startswith("load") and "/density/" in key
                file = directory / label / f"{key}.cl"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(plan.linker.render_source(plan.code.source, 0, diagnose))
    (directory / "launches.json").write_text(json.dumps(launches))


def compile_to_llvm(file, clang):
    """Return the instructions of the entry points, without the names of values."""
    options = [
        "-Dasm=__asm__",
        "-O2",
        "-S",
        "-emit-llvm",
        "-w",
        "-mllvm",
        "-inline-threshold=99999",
    ]
    command = [clang, "-target", TARGETS[file.parts[-3]], *options, file, "-o", "-"]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    bodies = re.findall(r"^define [^\n]*@launch_\d+\(.*?^}", text, re.MULTILINE | re.DOTALL)
    instructions = (line for body in bodies for line in body.splitlines() if line.startswith(" "))
    return [re.sub(r"[%@][\w.]+|, ![\w.]+ !\d+|[#!]\d+", "_", line) for line in instructions]


def compare_sources(old_file, new_file, clang):
    if not (old_file.exists() and new_file.exists()):
        return "" if old_file.exists() == new_file.exists() else "only one has kernels"
    old, new = (Counter(compile_to_llvm(file, clang)) for file in (old_file, new_file))
    if old == new:
        return ""
    return (
        f"{(old - new).total()} of {old.total()} instructions removed, {(new - old).total()} added"
    )


def compare_snapshots(old_directory, new_directory, clang):
    directories = (old_directory, new_directory)
    old, new = (json.loads((path / "launches.json").read_text()) for path in directories)

    def compare_part(key):
        if old.get(key) != new.get(key):
            return f"launches {old.get(key)} became {new.get(key)}"
        return compare_sources(*(path / f"{key}.cl" for path in directories), clang)

    keys, difference_count = sorted(old.keys() | new.keys()), 0
    with ThreadPoolExecutor() as pool:
        for key, difference in zip(keys, pool.map(compare_part, keys), strict=True):
            if difference:
                print(f"{key}: {difference}", flush=True)
                difference_count += 1
    print(f"{difference_count} of {len(keys)} parts differ")
    return bool(difference_count)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write").add_argument("directory", type=Path)
    compare = commands.add_parser("compare")
    compare.add_argument("directories", type=Path, nargs=2)
    compare.add_argument("--clang", default="clang")
    options = parser.parse_args()
    if options.command == "write":
        return write_snapshot(options.directory)
    return compare_snapshots(*options.directories, options.clang)


if __name__ == "__main__":
    sys.exit(main())
