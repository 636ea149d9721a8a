"""The base of a generated `StanModel` that is compiled when its data is known."""

from collections.abc import Sequence
from typing import Any, ClassVar

from stanopencl.frontend.includes import Source
from stanopencl.frontend.parser import parse_expanded
from stanopencl.frontend.source import SourceLine
from stanopencl.loader import load_module
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.model import Model


class DeferredModel(Model):
    """An instance's class becomes a subclass of both its own and the one compiled for its data."""

    _lines: ClassVar[Sequence[tuple[str, int, str, int]]]

    def __init__(self, data: Any = None, **options: Any) -> None:
        data = Data(data)
        parsed = parse_expanded(Source(self._text, list(map(SourceLine._make, self._lines))))
        compiled = load_module(parsed, self._file, data).StanModel
        # The class of another instance has the branches of that instance's data.
        deferred = vars(type(self)).get("_deferred_class", type(self))
        attributes = {"_source": compiled._source, "_deferred_class": deferred}
        self.__class__ = type(deferred.__name__, (deferred, compiled), attributes)
        super().__init__(data, **options)
