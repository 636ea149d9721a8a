"""Parsing of Stan source text into an untyped syntax tree."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from lark import Token, UnexpectedCharacters, UnexpectedToken

from stanopencl.frontend import includes, syntax_errors, tree
from stanopencl.frontend.parser_cache import load_parser
from stanopencl.frontend.source import Position, StanError
from stanopencl.frontend.walk import get_children

# Every pass over the tree recurses. Each term of a sum and each `else if` is one level.
MAX_DEPTH = 2000

_BRACKET_DEPTH_CHANGES = {"LPAR": 1, "LSQB": 1, "LBRACE": 1, "RPAR": -1, "RSQB": -1, "RBRACE": -1}

IncludePaths = Iterable[str | os.PathLike[str]]


def parse_file(path: str | os.PathLike[str], include_paths: IncludePaths = ()) -> tree.Program:
    """Parse the file at `path`. Raise `StanError` on bad syntax, `OSError` if it is unreadable."""
    return parse_text(includes.read_source(path), os.fspath(path), include_paths)


def parse_text(
    text: str, file: str = "model.stan", include_paths: IncludePaths = ()
) -> tree.Program:
    return parse_expanded(includes.expand_includes(text, file, include_paths))


def parse_expanded(source: includes.Source) -> tree.Program:
    return replace(_parse_source(source, "program"), text=source.text, lines=source.lines)


def parse_functions(text: str, file: str) -> tuple[tree.Function, ...]:
    """Parse `text` as function definitions without an enclosing `functions` block."""
    return _parse_source(includes.expand_includes(text, file), "library").functions


def _parse_source(source: includes.Source, start: str) -> tree.Program:
    parser = load_parser().parse_interactive(source.text, start)
    tokens: list[Token] = []
    depth = 0
    try:
        token: Any
        for token in parser.iter_parse():
            # A token is its own text, so `value` is free to carry the position to the builder.
            token.value = source.get_position(token.line, token.column)
            tokens.append(token)
            depth += _BRACKET_DEPTH_CHANGES.get(token.type, 0)
            if depth > MAX_DEPTH:
                raise _make_depth_error(token.value)
        tokens.append(Token("$END", ""))
        program = parser.feed_token(tokens[-1])
    except UnexpectedCharacters as error:
        position = source.get_position(error.line, error.column)
        raise syntax_errors.make_character_error(error.char, position) from None
    except UnexpectedToken:
        spellings = {terminal.name: terminal.pattern.value for terminal in load_parser().terminals}
        raise syntax_errors.make_token_error(tokens, parser.accepts(), spellings) from None
    if len(tokens) > MAX_DEPTH:
        _check_depth(program)
    return program


def _check_depth(program: tree.Program) -> None:
    level = get_children(program)
    for _ in range(MAX_DEPTH):
        # The variables of one declaration share a type, which is visited once.
        level = list(dict.fromkeys(child for node in level for child in get_children(node)))
    if level:
        raise _make_depth_error(level[0].position)


def _make_depth_error(position: Position) -> StanError:
    return StanError(
        f"this is nested more than {MAX_DEPTH} levels deep, where each operator of a chain and each"
        " 'else if' is a level; split it into several statements",
        position,
    )
