"""The lines of CmdStan's standard output that cmdstanpy and cmdstanr parse."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from stanopencl.cli.executable.arguments import Arguments
from stanopencl.inference.progress import Progress

_REJECTION_REPORT = re.compile(r"stanopencl: (the model rejected |.*; the block was rejected in )")


class RejectionMarker(io.TextIOBase):
    """Standard error, with the prefix by which cmdstanpy finds a rejection and shows it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_in_report = stream, False

    def flush(self) -> None:
        self._stream.flush()

    def write(self, text: str) -> int:
        if text.strip():
            is_detail = self._is_in_report and text.startswith("  ")
            self._is_in_report = is_detail or bool(_REJECTION_REPORT.match(text))
            if self._is_in_report:
                self._stream.write(
                    "Exception: " + " ".join(text.removeprefix("stanopencl:").split())
                )
                return len(text)
        return self._stream.write(text)


def print_arguments(arguments: Arguments) -> None:
    """cmdstanr hides the output up to the first blank line after `refresh`."""
    lines = (f"{name} = {value}" for name, value in arguments.items())
    print(*lines, "", sep="\n", flush=True)


class IterationPrinter(Progress):
    """Prints the first and last iteration of each stage, and every `refresh`th one."""

    def __init__(
        self, chain_ids: Sequence[int], warmup_count: int, sampling_count: int, refresh: int
    ) -> None:
        """If warmup ends when it has converged, `warmup_count` is the client's expectation."""
        super().__init__(is_visible=False)
        self._prefixes = [f"Chain [{n}] " for n in chain_ids] if len(chain_ids) > 1 else [""]
        self._warmup_count, self._total = warmup_count, warmup_count + sampling_count
        self._interval, self._printed = refresh, 0

    def set_progress(
        self, stage: str, iterations: Iterable[int], total: int | None, divergences: int
    ) -> None:
        offset, limit = (
            (0, self._warmup_count) if stage == "warmup" else (self._warmup_count, self._total)
        )
        current = min(offset + int(min(iterations)), limit)
        if not self._interval or current <= max(self._printed, offset):
            return
        multiples = range(offset + self._interval, current + 1, self._interval)
        for number in sorted(
            {offset + 1, *multiples, *([limit] if current == self._total else [])}
        ):
            if number > self._printed:
                line = (
                    f"Iteration: {number:{len(str(self._total))}} / {self._total} "
                    f"[{100 * number // self._total:3}%]  ({stage.title()})"
                )
                print(*(prefix + line for prefix in self._prefixes), sep="\n", flush=True)
        self._printed = current
