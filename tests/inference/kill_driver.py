"""Samples in child processes that SIGKILL ends at random file operations, until one finishes.

kill_driver.py STAN_FILE DATA_FILE OUTPUT_DIRECTORY OPTIONS_JSON prints the number of kills.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

import stanopencl
from stanopencl.inference import checkpoint
from stanopencl.inference.nuts import batches

FILE_OPERATIONS = {
    *("pwrite", "ftruncate", "fsync", "replace", "unlink"),  # of `os`
    *("BufferedWriter.write", "BufferedRandom.write", "TextIOWrapper.write", "FileIO.write"),
}
MAX_OPERATION_COUNT = 1500


def run_until_killed(operation_count, stan_file, data_file, directory, options):
    checkpoint._MIN_INTERVAL_SECONDS = checkpoint._MIN_INTERVAL_PER_DURATION = 0
    batches.choose_step_count = lambda *_: 300
    operations = count(1)

    def count_operation(frame, event, function):
        is_operation = event == "c_return" and function.__qualname__ in FILE_OPERATIONS
        if is_operation and next(operations) == operation_count:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count_operation)
    if any(Path(directory).glob("*.checkpoint/snapshot.npz")):
        stanopencl.resume(directory, show_progress=False)
    else:
        options = json.loads(options) | {"output_dir": directory, "show_progress": False}
        stanopencl.sample(stan_file, data_file, **options)


if __name__ == "__main__":
    rng = random.Random(0)
    for kill_count in count():
        arguments = (rng.randint(1, MAX_OPERATION_COUNT), *sys.argv[1:])
        process = multiprocessing.get_context("fork").Process(
            target=run_until_killed, args=arguments
        )
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            print(kill_count)
            sys.exit(process.exitcode)
