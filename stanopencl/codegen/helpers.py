"""Collects the OpenCL helper functions that some code calls."""

import re
from functools import cache
from importlib.resources import files

_DEFINITION = re.compile(r"^(?://[^\n]*\n)*\w[^\n(]* (stan_\w+)\(.*?^}", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"\b(stan_\w+)(?<!_)\(")  # a user's name ends with an underscore


@cache
def _load_definitions() -> dict[str, str]:
    texts = (
        f.read_text(encoding="utf-8")
        for f in files("stanopencl.templates").joinpath("special").iterdir()
    )
    return {match[1]: match[0] for text in texts for match in _DEFINITION.finditer(text)}


def collect_helpers(code: str) -> list[str]:
    """Return their definitions, each after those that it calls."""
    helpers: dict[str, str] = {}

    def add_callees(text: str, caller: str | None) -> None:
        for name in _CALL.findall(text):
            if name != caller and name not in helpers:
                add_callees(_load_definitions()[name], name)
                helpers[name] = _load_definitions()[name]

    add_callees(code, None)
    return list(helpers.values())
