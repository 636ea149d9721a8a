"""Turns an expected exception into a message and an exit status."""

import sys
from collections.abc import Callable

from stanopencl.frontend.source import StanError
from stanopencl.runtime.errors import (
    BuildError,
    DataError,
    DeviceError,
    FatalError,
    InternalError,
    Rejection,
    Unavailable,
    UsageError,
)

INVALID, USAGE, NOT_PROMOTED, INTERRUPTED = 1, 2, 3, 130


def report_errors(run_command: Callable[[], int], prefix: str, syntax_prefix: str = "") -> int:
    """Return the status of `run_command`. `syntax_prefix` precedes an error in a Stan program."""
    try:
        return run_command()
    except StanError as error:
        message, status = f"{syntax_prefix}{error}", INVALID
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        message, status = f"{prefix}{cause}", INVALID
    except UsageError as error:
        message, status = f"{prefix}{error}", USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except (
        DataError,
        Unavailable,
        BuildError,
        FatalError,
        Rejection,
        DeviceError,
        InternalError,
    ) as error:
        message, status = f"{prefix}{error}", INVALID
    print(message, file=sys.stderr)
    return status
