"""Source positions, and the error that reports one."""

from dataclasses import dataclass
from typing import NamedTuple


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str
    column_offset: int = 0  # the columns consumed by an `#include` on the same line


@dataclass(frozen=True)
class Position:
    file: str
    line: int  # 1-based
    column: int  # 1-based
    text: str  # the whole source line, without its line ending

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def format_excerpt(self) -> str:
        """Return the source line, with a caret under the column."""
        margin = f"{self.line:>5} | "
        before = self.text[: self.column - 1].expandtabs(4)
        caret = " " * (len(margin) - 2) + "| " + " " * len(before) + "^"
        return f"{margin}{self.text.expandtabs(4).rstrip()}\n{caret}"


class StanError(ValueError):
    """The program is not valid Stan."""

    def __init__(self, message: str, position: Position) -> None:
        super().__init__(message, position)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return f"{self.position}: error: {self.message}\n{self.position.format_excerpt()}"
