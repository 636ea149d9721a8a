"""Protects the process's signal handling from OpenCL drivers."""

import contextlib
import ctypes
import signal
from collections.abc import Iterator

# An opaque buffer larger than any platform's `struct sigaction`. Element 0 is the handler.
_Action = ctypes.c_size_t * 64
_sigaction = ctypes.CDLL(None).sigaction

# PoCL's SIGFPE handler resumes a kernel after an integer division by zero, which OpenCL C allows.
_RESTORED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGFPE}
# Terminals and job schedulers send these to a whole process group.
_BLOCKED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Undo the handlers that native code installs in this block, as LLVM does when PoCL starts.

    Unlike `signal.signal`, it works in any thread and restores handlers that were installed in C.
    Threads started in the block, and their subprocesses, inherit a mask of the `_BLOCKED` signals:
    PoCL aborts the process if a signal kills its linker.
    """
    saved = {number: (_get_action(number), signal.getsignal(number)) for number in _RESTORED}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
    try:
        yield
    finally:
        for number, (action, python_handler) in saved.items():
            # The main thread may have called `signal.signal` in the meantime.
            if _get_action(number)[0] != action[0] and signal.getsignal(number) is python_handler:
                _sigaction(number, action, None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _get_action(number: int) -> "ctypes.Array[ctypes.c_size_t]":
    action = _Action()
    _sigaction(number, None, action)
    return action
