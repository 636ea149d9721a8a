"""Construction of the Lark parser, with its LALR tables cached in the user's cache directory."""

import os
import sys
import zlib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import lark
from platformdirs import user_cache_path

from stanopencl.frontend.builder import TreeBuilder


@cache
def load_parser() -> lark.Lark:
    """Return the parser, rebuilding it if the cache is missing, corrupt or unwritable.

    Lark's `cache` option writes non-atomically and accepts any corrupt file that still unpickles.
    This cache has a checksum and is replaced atomically.
    """
    grammar = files("stanopencl.grammar").joinpath("stan.lark").read_text(encoding="utf-8")
    key = _compute_checksum(f"{grammar}{lark.__version__}{sys.version}".encode()).hex()
    path = user_cache_path("stanopencl") / f"parser-{key}.tables"
    with suppress(OSError):
        content = path.read_bytes()
        if content[:4] == _compute_checksum(content[4:]) and content[4:]:
            return lark.Lark.load(BytesIO(content[4:]))
    parser = lark.Lark(
        grammar,
        parser="lalr",
        lexer="basic",
        start=["program", "library"],
        transformer=TreeBuilder(),
    )
    with suppress(OSError):
        _save_parser(parser, path)
    return parser


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _save_parser(parser: lark.Lark, path: Path) -> None:
    buffer = BytesIO()
    parser.save(buffer)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        temporary_path.write_bytes(_compute_checksum(buffer.getvalue()) + buffer.getvalue())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
