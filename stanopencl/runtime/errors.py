"""The exceptions that a model raises."""

AFTER_FORK = (
    "OpenCL or this model was started before a fork, and cannot be used in the child process; "
    'use multiprocessing.get_context("spawn"), or fork before creating any model'
)


class Rejection(RuntimeError):
    """The point has no density: Stan's `domain_error`, or `reject()`. A sampler continues."""


class FatalError(RuntimeError):
    """Anything else that Stan throws, such as a bad index, a size mismatch or `fatal_error()`."""


class DataError(ValueError, RuntimeError):
    """The data cannot be read, or is not what the program declares."""


class Unavailable(RuntimeError):
    """A driver, a device or CmdStan is missing. The message names the command that fixes it."""


class BuildError(RuntimeError):
    """A compiler rejected its source. The message contains the compiler's log."""


class InternalError(RuntimeError):
    """A bug in stanopencl, and not a property of the model or its data."""

    def __str__(self) -> str:
        return f"internal error (a bug in stanopencl; please report it): {super().__str__()}"


class KernelBuildError(InternalError, BuildError):
    """A working OpenCL driver rejected generated code. The message contains the build log."""


class DeviceError(RuntimeError):
    """An OpenCL call failed, for example after a driver reset."""


class UsageError(ValueError):
    """An option has an invalid value."""
