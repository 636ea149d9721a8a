"""Expansion of `#include` directives, with a map from output lines to source positions."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stanopencl.frontend.source import Position, SourceLine, StanError

MAX_INCLUDE_DEPTH = 100
MAX_INCLUDES = 2000

# Comments and strings are matched only to skip any `#` inside them. As in stanc's lexer, the
# longest match is the file name, so `"a"}` is one name that includes its quotes.
_DIRECTIVE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | "[^"\n]*"
    | (?P<include> \#include \s+ (?:
        (?P<delimited> "[^"\s]*"(?!\S) | "[^"\s]*[^\S\n][^"\n]*"
                     | <[^>\s]*>(?!\S) | <[^>\s]*[^\S\n][^>\n]*> )
        | (?P<bare> \S+ )))
    | (?P<stray> \# | /\* )""",
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Source:
    text: str
    lines: list[SourceLine]

    def get_position(self, line: int, column: int) -> Position:
        """Map `line` and `column` of the expanded text to a position in the original files."""
        file, number, text, column_offset = self.lines[line - 1]
        return Position(file, number, column + column_offset, text)


def read_source(path: str | os.PathLike[str]) -> str:
    # Stan is ASCII, so any other byte is in a comment or a string, or is a syntax error.
    return Path(path).read_text(encoding="utf-8-sig", errors="replace")


def expand_includes(
    text: str, file: str, include_paths: Iterable[str | os.PathLike[str]] = ()
) -> Source:
    """Return `text` with its `#include` directives expanded recursively.

    At every depth, search `include_paths` as stanc does, then the directory of `file`, which
    cmdstanpy appends to stanc's include paths.
    """
    directories = [*(os.fspath(path) for path in include_paths), os.path.dirname(file)]
    expansion = _Expansion(list(dict.fromkeys(directories)))
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    expansion.expand_text(text, file, (os.path.realpath(file),))
    return Source("\n".join(expansion.chunks), expansion.lines)


@dataclass
class _Expansion:
    directories: list[str]
    chunks: list[str] = field(default_factory=list)  # each starts a new line of the result
    lines: list[SourceLine] = field(default_factory=list)
    include_count: int = 0
    included_paths: set[str] = field(default_factory=set)

    def expand_text(self, text: str, file: str, include_stack: tuple[str, ...]) -> None:
        lines = text.split("\n")

        def get_position(offset: int) -> Position:
            line_index = text.count("\n", 0, offset)
            return Position(
                file, line_index + 1, offset - text.rfind("\n", 0, offset), lines[line_index]
            )

        def copy_range(start: int, end: int) -> None:
            first, last = get_position(start), get_position(end)
            self.chunks.append(text[start:end])
            self.lines.append(SourceLine(file, first.line, first.text, first.column - 1))
            self.lines += (
                SourceLine(file, line_index + 1, lines[line_index])
                for line_index in range(first.line, last.line)
            )

        copied_end = 0
        for match in _DIRECTIVE.finditer(text):
            if match["stray"]:
                raise StanError(
                    _describe_stray_token(text[match.start() :]), get_position(match.start())
                )
            if match["include"]:
                copy_range(copied_end, match.start())
                copied_end = match.end()
                name = match["bare"] or match["delimited"][1:-1]
                self.include_file(name, get_position(match.start()), include_stack)
        copy_range(copied_end, len(text))

    def include_file(self, name: str, position: Position, include_stack: tuple[str, ...]) -> None:
        path = self.resolve_path(name, position)
        real_path = os.path.realpath(path)
        if path.endswith(".stanfunctions") and real_path in self.included_paths:
            return
        self.included_paths.add(real_path)
        if real_path in include_stack:
            raise StanError(f"'{name}' includes itself, directly or through other files", position)
        if len(include_stack) > MAX_INCLUDE_DEPTH:
            raise StanError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", position)
        if self.include_count >= MAX_INCLUDES:
            raise StanError(f"files are included more than {MAX_INCLUDES} times in all", position)
        self.include_count += 1
        try:
            text = read_source(path)
        except OSError as error:
            raise StanError(f"cannot read '{path}': {error.strerror}", position) from error
        self.expand_text(text, path, (*include_stack, real_path))

    def resolve_path(self, name: str, position: Position) -> str:
        # stanc appends the name to each directory, so a leading slash does not make it absolute.
        for directory in self.directories:
            if os.path.isfile(path := os.path.join(directory, name.lstrip("/"))):
                return path
        searched = ", ".join(directory or "." for directory in self.directories)
        message = f"cannot find the file '{name}' to include in: {searched}"
        for directory in (os.path.dirname(position.file), "/"):
            if os.path.isfile(os.path.join(directory, name.lstrip("/"))):
                raise StanError(f"{message}; add '{directory}' to the include paths", position)
        raise StanError(message, position)


def _describe_stray_token(remaining_text: str) -> str:
    if remaining_text.startswith("/*"):
        return "this comment is never closed with '*/'"
    if re.match(r"#include\b", remaining_text):
        return "'#include' must be followed by a space and the name of a file"
    return "'#' no longer starts a comment; write '//'"
