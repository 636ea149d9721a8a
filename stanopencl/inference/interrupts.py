"""Defers Ctrl-C and SIGTERM until the sampler has written a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_DEFAULT_HANDLERS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Terminated(BaseException):
    """Unwinds the stack before SIGTERM ends the process."""


class Interrupts:
    """Leaving it delivers the SIGTERM that `Terminated` stands for."""

    def __init__(self) -> None:
        self.pending: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.pending == signal.SIGTERM:
            signal.raise_signal(signal.SIGTERM)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Record the first signal, unless the application handles it. A second is not deferred."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [n for n, h in _DEFAULT_HANDLERS.items() if is_main and signal.getsignal(n) == h]

        def restore_handlers() -> None:
            for number in numbers:
                signal.signal(number, _DEFAULT_HANDLERS[number])

        def record_signal(number: int, frame: object) -> None:
            self.pending = number
            restore_handlers()

        for number in numbers:
            signal.signal(number, record_signal)
        try:
            yield
        finally:
            restore_handlers()
        self.raise_pending()

    def raise_pending(self) -> None:
        if self.pending:
            raise Terminated if self.pending == signal.SIGTERM else KeyboardInterrupt
