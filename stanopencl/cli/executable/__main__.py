"""`python -m stanopencl.cli.executable LAUNCHER ARGUMENT...`, which a launcher runs."""

import sys

from stanopencl.cli.executable.dispatch import main

sys.exit(main(sys.argv[1], sys.argv[2:]))
