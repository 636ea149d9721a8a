"""`python -m stanopencl`."""

import sys

from stanopencl.cli.main import main

sys.exit(main())
