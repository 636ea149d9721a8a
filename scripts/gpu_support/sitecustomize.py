"""Makes `grammar` and `templates` importable as subpackages in a checkout that is not installed."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


class CheckoutFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name in ("stanopencl.grammar", "stanopencl.templates"):
            return PathFinder.find_spec(name, [str(Path(path[0]).parent)])
        return None


sys.meta_path.insert(0, CheckoutFinder)
