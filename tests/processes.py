"""Runs Python in a subprocess."""

import os
import subprocess
import sys


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
