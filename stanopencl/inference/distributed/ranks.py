"""Calls from the first MPI rank to an object on each other rank."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from stanopencl.runtime.errors import DeviceError, Unavailable

_SPIN_SECONDS, _MAX_SLEEP_SECONDS = 0.002, 0.005


class Ranks:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
            from mpi4py.util.pkl5 import Intracomm
        except (ImportError, RuntimeError) as error:
            raise Unavailable(
                f'distribute needs mpi4py and an MPI library ({error}); pip install ".[mpi]"'
            ) from None
        self._communicator = Intracomm(MPI.COMM_WORLD)
        self.rank, self.size = self._communicator.rank, self._communicator.size
        node = self._communicator.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank = node.rank
        node.Free()
        self._is_synchronized = True

    def call_ranks(
        self, method: str, arguments: Sequence[tuple[Any, ...]], call_locally: Callable[[], Any]
    ) -> list[Any]:
        """Return the local result, then that of each of `arguments`, from rank 1 upward."""
        if not arguments:
            return [call_locally()]
        if not self._is_synchronized:
            raise DeviceError("an earlier call to the other ranks was interrupted")
        self._is_synchronized, ranks = False, range(1, len(arguments) + 1)
        for rank, values in zip(ranks, arguments, strict=True):
            self._communicator.send((method, values), rank)
        replies = [_capture_error(call_locally), *map(self._receive_message, ranks)]
        self._is_synchronized = True
        for rank, (_, error) in enumerate(replies):
            if error:
                error.add_note(f"on rank {rank}")
                raise error
        return [result for result, _ in replies]

    def serve_calls(self, target: object) -> Any:
        """Serve until `release_ranks`, and return its value."""
        while True:
            method, values = self._receive_message(0)
            if method is None:
                return values
            self._communicator.send(_capture_error(getattr(target, method), *values), 0)

    def release_ranks(self, value: Any) -> None:
        if not self._is_synchronized:
            self.abort_ranks()
        for rank in range(1, self.size):
            self._communicator.send((None, value), rank)

    def abort_ranks(self) -> None:
        """End every rank, with the current exception as the cause."""
        print(f"stanopencl: rank {self.rank} failed:\n{traceback.format_exc()}", file=sys.stderr)
        sys.stderr.flush()
        self._communicator.Abort(1)

    def _receive_message(self, rank: int) -> Any:
        """A blocking receive would spin on a core that a CPU device needs."""
        start_time = time.perf_counter()
        while not self._communicator.Iprobe(rank):
            if (seconds := time.perf_counter() - start_time) < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(seconds / 20, _MAX_SLEEP_SECONDS))
        return self._communicator.recv(source=rank)


def _capture_error(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error
