"""Compare random programs with Stan, on the default device.

    python scripts/random_programs.py [--first 0] [--count N --references FILE] [--jobs N]

FILE stores Stan's values; missing values are computed first, with CmdStan. Without options, the
script updates the reference file of the tests. `--show SEED` prints a program.
"""

import argparse
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests import summaries  # noqa: E402
from tests.language import generated  # noqa: E402
from tests.language.outcomes import compute_digest  # noqa: E402
from tests.poison import poison_device_memory  # noqa: E402

PROGRAMS_PER_BUILD = 25


def compare_with_stan(seed, reference):
    try:
        return generated.find_differences(seed, reference)
    except Exception:
        return [traceback.format_exc(limit=-3)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=len(generated.QUICK_SEEDS))
    parser.add_argument("--references", type=Path, default=generated.REFERENCES)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--show", type=int)
    options = parser.parse_args()
    if options.show is not None:
        print(generated.render_program([options.show]))
        return 0
    seeds, path = range(options.first, options.first + options.count), options.references
    stored = summaries.load_references(path)
    missing = [
        s
        for s in seeds
        if stored.get(str(s), [""])[0] != compute_digest(generated.render_program([s]))
    ]
    starts = range(0, len(missing), PROGRAMS_PER_BUILD)
    failures = 0
    with ProcessPoolExecutor(
        options.jobs, multiprocessing.get_context("spawn"), poison_device_memory
    ) as pool:
        batches = [missing[start : start + PROGRAMS_PER_BUILD] for start in starts]
        for computed in pool.map(generated.compute_references, batches):
            stored |= computed
            summaries.store_references(path, stored)
        references = [stored[str(seed)] for seed in seeds]
        for seed, differences in zip(
            seeds, pool.map(compare_with_stan, seeds, references), strict=True
        ):
            if differences:
                print(f"seed {seed}", *differences, sep="\n  ", flush=True)
                failures += 1
    compared = sum(point is not None for reference in references for point in reference[1:])
    print(f"{len(seeds)} programs at {compared} points: {failures} differ from Stan")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
