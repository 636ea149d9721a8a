"""Diagnostics for syntax errors."""

import re
from dataclasses import replace

from lark import Token

from stanopencl.frontend.source import Position, StanError
from stanopencl.frontend.type_rules import DECLARED_TYPES

_BLOCKS = {
    "FUNCTIONS": "functions",
    "DATA": "data",
    "_TRANSFORMED_DATA": "transformed data",
    "PARAMETERS": "parameters",
    "_TRANSFORMED_PARAMETERS": "transformed parameters",
    "MODEL": "model",
    "_GENERATED_QUANTITIES": "generated quantities",
}
_BLOCK_ORDER_HINT = f"the blocks are, once each and in this order: {', '.join(_BLOCKS.values())}"
_BOUND_TERMINALS = ("LOWER", "UPPER", "OFFSET", "MULTIPLIER")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = (";", ",", "|", ":", ")", "]", "}", "=", "~", "in")


def make_character_error(character: str, position: Position) -> StanError:
    if character == '"':
        return StanError("this string is not closed on its line", position)
    if character == "_":
        return StanError("a name must start with a letter", position)
    code = "" if character.isascii() else f" (U+{ord(character):04X})"
    return StanError(f"the character {character!r}{code} is not allowed here", position)


def make_token_error(
    tokens: list[Token], accepted: set[str], spellings: dict[str, str]
) -> StanError:
    """Return the error for the last of `tokens`, where the terminals `accepted` were valid."""
    *preceding, unexpected = tokens
    unclosed = _find_unclosed_brackets(preceding)
    if unexpected.type == "$END":
        if unclosed:
            return StanError(f"this '{unclosed[-1]}' is never closed", unclosed[-1].value)
        expected = _describe_expected(accepted, spellings)
        return StanError(
            f"expected {expected}, but the file ends", _get_end_position(preceding[-1])
        )
    if "$END" in accepted and "VOID" not in accepted:
        if unexpected.type in _BLOCKS:
            return StanError(
                f"the {unexpected} block is out of order; {_BLOCK_ORDER_HINT}", unexpected.value
            )
        return StanError(
            f"expected a block, but found '{unexpected}'; {_BLOCK_ORDER_HINT}", unexpected.value
        )
    previous = preceding[-1] if preceding else None
    if previous and (message := _describe_legacy_array(preceding, unexpected)):
        return StanError(message, unexpected.value)
    if previous and "SEMICOLON" in accepted and "WHILE" not in accepted:
        end = _get_end_position(previous)
        if (end.file, end.line) != (unexpected.value.file, unexpected.value.line):
            return StanError("expected ';' at the end of this statement", end)
    if unexpected.type in _BLOCKS and "RBRACE" in accepted and _starts_block(unexpected):
        opening = unclosed[-1].value
        message = f"expected '}}' before the {unexpected} block, to close the '{{' at {opening}"
        return StanError(message, unexpected.value)
    if previous in ("target", "jacobian"):
        return StanError(
            f"'{previous}' is reserved; add to it with '{previous} +='", unexpected.value
        )
    if (
        unexpected.isidentifier()
        and unexpected.type != "NAME"
        and _expects_name(accepted, unexpected)
    ):
        return StanError(
            f"'{unexpected}' is a reserved word and cannot be a name", unexpected.value
        )
    return StanError(
        f"expected {_describe_expected(accepted, spellings)}, but found '{unexpected}'",
        unexpected.value,
    )


def _get_end_position(token: Token) -> Position:
    return replace(token.value, column=token.value.column + len(token))


def _find_unclosed_brackets(tokens: list[Token]) -> list[Token]:
    openings = []
    for token in tokens:
        if token in _CLOSING_BRACKETS:
            openings.append(token)
        elif token in _CLOSING_BRACKETS.values():
            openings.pop()
    return openings


def _starts_block(token: Token) -> bool:
    end = _get_end_position(token)
    return end.text[end.column - 1 :].lstrip()[:1] in ("{", "")


def _expects_name(accepted: set[str], unexpected: Token) -> bool:
    """Return whether the keyword `unexpected` is used as a name, not as a misplaced statement."""
    return "NAME" in accepted and ("INTEGER" not in accepted or unexpected.type in _BOUND_TERMINALS)


def _describe_legacy_array(preceding: list[Token], unexpected: Token) -> str | None:
    """Return a message if `unexpected` is in the removed syntax `real y[N]` or `real[] y`."""
    position: Position = unexpected.value
    left, right = position.text[: position.column - 1], position.text[position.column - 1 :]
    if unexpected == "[" and preceding[-1].type == "NAME":
        declared = re.search(
            r"(?:^|[;{}(,])\s*(\w+(?:\s*<[^;]*>)?(?:\s*\[[^;]*\])?)\s*\b(\w+)\s*$", left
        )
        dims = re.match(r"\[(.*?)\]\s*(?:[;=,)]|$)", right)
        replacement = "array[N] real y"
        if declared and dims and re.split(r"\W", declared[1])[0] in DECLARED_TYPES:
            replacement = f"array[{dims[1]}] {declared[1]} {declared[2]}"
        return f"an array's sizes no longer follow its name; write '{replacement}'"
    legacy_type = re.search(r"\b(\w+)\s*(\[[\s,]*\])$", left + right[: right.find("]") + 1])
    if legacy_type and legacy_type[1] in DECLARED_TYPES and legacy_type.start(2) < position.column:
        return f"this is no longer an array's type; write 'array{legacy_type[2]} {legacy_type[1]}'"
    if unexpected == "[" and preceding[-1] in DECLARED_TYPES:
        return f"a function's arguments and result have no sizes; write '{preceding[-1]}' alone"
    return None


def _describe_expected(accepted: set[str], spellings: dict[str, str]) -> str:
    literals = {spellings.get(name, "") for name in accepted}
    if "while" in literals:
        return "a statement or '}'" if "}" in literals else "a statement"
    if "void" in literals:
        return "a function's result type"
    if "real" in literals:
        return "a type"
    if "INTEGER" in accepted:
        return "an expression"
    if literals & {"+", "~"}:
        # There are too many operators to list. `>` closes bounds only where `<` is not valid.
        punctuation = [*_PUNCTUATION, ">"] if "<" not in literals else _PUNCTUATION
        options = [*(f"'{symbol}'" for symbol in punctuation if symbol in literals), "an operator"]
    else:
        named = {"NAME": "a name", "STRING": "a string"}
        options = sorted(named.get(name, f"'{spellings[name]}'") for name in accepted)
    return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))
