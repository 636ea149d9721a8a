"""The thread-local random number stream of the `_rng` functions on the host."""

import random
import threading

_thread_state = threading.local()


def seed_rng(seed: float) -> None:
    _thread_state.getrandbits = random.Random(seed).getrandbits


def draw_uniform() -> float:
    """Return a uniform variate in the open interval (0, 1)."""
    return (_thread_state.getrandbits(52) + 0.5) / 2**52
