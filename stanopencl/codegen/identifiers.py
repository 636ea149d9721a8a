"""Identifiers and comments that are safe in generated code, whatever the user wrote."""

import re
from collections.abc import Hashable
from pathlib import PurePath

from stanopencl.frontend.source import Position


class Identifiers:
    """Assigns unique identifiers. The suffix keeps them apart from every reserved word."""

    def __init__(self, suffix: str = "_") -> None:
        self._suffix = suffix
        self._names: dict[Hashable, str] = {}
        self._counts: dict[str, int] = {}
        self._used: set[str] = set()

    def get_name(self, key: Hashable, hint: str) -> str:
        if key not in self._names:
            stem = re.sub(r"\W", "_", hint).rstrip("_")
            name = hint if hint.isidentifier() and not hint.endswith("__") else stem
            while name in self._used:
                self._counts[stem] = self._counts.get(stem, 1) + 1
                name = f"{stem}{self._counts[stem]}"
            self._used.add(name)
            self._names[key] = name + self._suffix
        return self._names[key]


def escape_comment(text: str) -> str:
    """Remove whatever could end a line comment, continue it, or end a Python string."""
    return re.sub(r"[^ -~]|\\|\?(?=\?)", " ", text).replace('"', "'").strip()


def format_location(position: Position) -> str:
    """Omit the directory, so that a module does not depend on where it was compiled."""
    return f"{PurePath(position.file).name}:{position.line}"
