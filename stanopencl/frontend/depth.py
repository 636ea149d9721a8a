"""A large stack for passes that recurse to the parser's maximum nesting depth."""

import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_RECURSION_LIMIT = 60_000
_STACK_BYTES = 2**28
_THREAD_NAME = "stanopencl compiler"
# Guards process-wide settings, and keeps two threads from interning IR expressions concurrently.
_compiler_lock = threading.Lock()


def run_on_deep_stack(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` to run in a thread with a large stack and a high recursion limit."""

    @wraps(function)
    def run_in_thread(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if threading.current_thread().name == _THREAD_NAME:
            return function(*args, **kwargs)
        future: Future[Result] = Future()

        def call_function() -> None:
            with _compiler_lock:
                previous_limit, was_gc_enabled = sys.getrecursionlimit(), gc.isenabled()
                sys.setrecursionlimit(max(previous_limit, _RECURSION_LIMIT))
                gc.disable()  # the passes allocate many long-lived objects
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)
                finally:
                    sys.setrecursionlimit(previous_limit)
                    if was_gc_enabled:
                        gc.enable()

        thread = threading.Thread(target=call_function, name=_THREAD_NAME, daemon=True)
        with _compiler_lock:
            previous_stack_size = threading.stack_size(_STACK_BYTES)
            thread.start()
            threading.stack_size(previous_stack_size)
        thread.join()
        return future.result()

    return run_in_thread
