"""The time limit of a `while` loop on the device."""

import math
import os

from stanopencl.runtime.errors import UsageError


def get_loop_timeout() -> float:
    """Return the estimated seconds after which a `while` loop on the device is a fatal error."""
    text = os.environ.get("STANOPENCL_LOOP_TIMEOUT") or "2"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise UsageError(
            f"STANOPENCL_LOOP_TIMEOUT is {text!r}; expected a positive number of seconds"
        )
    return min(seconds, 1e8)
