"""Parses the console output of one CmdStan chain, with stdout and stderr merged."""

import re
from collections import deque

from stanopencl.inference.rejections import QUANTITIES, SAMPLING, WARMUP

_ITERATION = re.compile(r"Iteration: *(\d+) /")
_EXCEPTION = re.compile(r"^(Exception: )+")
_REJECTION_START = "Informational Message: The current Metropolis proposal"
_REJECTION_END = "If this warning occurs sporadically"
_REJECTION_ADVICE = "but if this warning occurs often"
_LAST_LINE_COUNT = 12


class Console:
    def __init__(self) -> None:
        self.iteration = 0
        self.rejections: list[tuple[str, str]] = []  # the stage and the message
        self.last_lines = deque[str](maxlen=_LAST_LINE_COUNT)
        self._stage = WARMUP
        self._message_lines: list[str] | None = None  # of the rejection that is being read

    def parse_line(self, line: str) -> bool:
        """Return whether `line` is the output of a `print` statement during an iteration."""
        if line.startswith(_REJECTION_START):
            self._message_lines = []
        elif self._message_lines is not None:
            if line.startswith(_REJECTION_END):
                self._add_rejection(self._stage, "".join(self._message_lines))
                self._message_lines = None
            else:
                self._message_lines.append(line)
        elif not line.startswith(_REJECTION_ADVICE):
            self.last_lines.append(line)
            # CmdStan prints this line before the first iteration of each stage, at any refresh.
            if match := _ITERATION.match(line):
                self.iteration = int(match[1])
                self._stage = SAMPLING if "(Sampling)" in line else WARMUP
            elif self.iteration and _EXCEPTION.match(line):
                self._add_rejection(QUANTITIES, line)
            else:
                return bool(self.iteration) and "seconds (" not in line
        return False

    def discard_fatal_error(self) -> None:
        """Remove the exception that ended the chain, which CmdStan prints like a rejection."""
        if self.last_lines:
            fatal_error = (QUANTITIES, _strip_prefix(self.last_lines[-1]))
            self.rejections = [entry for entry in self.rejections if entry != fatal_error]

    def _add_rejection(self, stage: str, text: str) -> None:
        self.rejections.append((stage, _strip_prefix(text)))


def _strip_prefix(text: str) -> str:
    return _EXCEPTION.sub("", text).strip()
