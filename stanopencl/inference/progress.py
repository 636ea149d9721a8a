"""The progress bar."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

_FORMAT = (
    "{desc}: {percentage:3.0f}%|{bar}| iteration {n}/{total}, {elapsed}, {remaining} left{postfix}"
)
_OPEN_ENDED_FORMAT = "{desc}: iteration {n}, {elapsed}{postfix}"


class Progress(tqdm):
    def __init__(self, is_visible: bool) -> None:
        refresh_seconds = 0.2 if sys.stderr.isatty() else 10.0
        super().__init__(
            desc="starting",
            disable=not is_visible,
            bar_format=_OPEN_ENDED_FORMAT,
            mininterval=refresh_seconds,
            miniters=0,
            smoothing=0.1,
        )

    def set_progress(
        self, stage: str, iterations: Iterable[int], total: int | None, divergences: int
    ) -> None:
        """Show the slowest of the chains' `iterations`. `total` is None if it is not known."""
        if self.disable:
            return
        self.total, self.bar_format = total, _FORMAT if total else _OPEN_ENDED_FORMAT
        self.set_description_str(stage, refresh=False)
        self.set_postfix_str(f"{divergences} divergences", refresh=False)
        self.update(int(min(iterations)) - self.n)

    def print_notice(self, text: str) -> None:
        self.write(f"stanopencl: {text}", file=sys.stderr)
