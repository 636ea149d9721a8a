"""The workers of a run. The first rank runs the whole algorithm, and the others serve it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stanopencl.inference.distributed.ranks import Ranks
from stanopencl.inference.distributed.worker import Worker, list_requested_devices
from stanopencl.inference.interrupts import Interrupts
from stanopencl.loader import PathLike
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import UsageError
from stanopencl.runtime.model import Model

Result = TypeVar("Result")


class Cluster:
    def __init__(self, ranks: Ranks | None, shards_rows: bool) -> None:
        self._ranks, self.shards_rows = ranks, shards_rows
        self._workers: list[Worker] = []

    @classmethod
    def from_model(cls, model: Model) -> "Cluster":
        """Return a cluster of one device, where `model` is loaded already."""
        cluster, worker = cls(None, shards_rows=False), Worker(None, 0, 0)
        cluster._workers, worker.model = [worker], model
        return cluster

    @property
    def size(self) -> int:
        return self._ranks.size if self._ranks else len(self._workers)

    @property
    def model(self) -> Model:
        return self._workers[0].model

    def describe_devices(self) -> str:
        """Describe what the draws depend on."""
        return f"{self.model.device}" + f", with rows over {self.size} ranks" * self.shards_rows

    def load_model(
        self, stan_file: PathLike, data: Data, data_file: Path | None, options: dict[str, Any]
    ) -> Model:
        """Load it on every device, with the options of `load`, and return the first worker's."""
        device = options.get("device")
        if isinstance(device, list | tuple):
            if not device:
                raise UsageError("device is empty; expected at least one")
            device = list(device)
        if self._ranks:
            device = device or "all"
        count = 1 if self._ranks else len(list_requested_devices(device))
        self._workers = [Worker(None, index, index) for index in range(count)]
        options = options | {"device": device}
        if self.size > 1 or self.shards_rows:
            if options.get("backend") == "stan":
                raise UsageError('backend="stan" cannot use several devices or ranks')
            options["backend"] = "opencl"
        sources = [data] * count + [data_file] * (self.size - count)
        shard_count = self.size * self.shards_rows
        self.call_workers("load_model", [(stan_file, s, shard_count, options) for s in sources])
        if self.shards_rows:
            self._sum_executables()
        return self.model

    def _sum_executables(self) -> None:
        from stanopencl.inference.distributed.row_model import SHARDED_PROGRAMS, SummedExecutable

        def call_executables(*arguments: Any) -> list[Any]:
            return self.call_workers("call_executable", [arguments] * self.size)

        executables = self.model.engine.executables
        for name in SHARDED_PROGRAMS:
            executables[name] = SummedExecutable(executables[name], partial(call_executables, name))

    def call_workers(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call `method` of as many workers as there are `arguments`, and return their results."""
        calls = [
            partial(getattr(w, method), *a) for w, a in zip(self._workers, arguments, strict=False)
        ]
        if self._ranks:
            return self._ranks.call_ranks(method, arguments[1:], calls[0])
        return [call() for call in calls]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def run_on_cluster(
    run: Callable[[Cluster], Result], distribute: str | None, data: Any = None
) -> tuple[Result, bool]:
    """Call `run` on the first rank. Every rank raises its exception, or returns its result and
    whether this is the first rank. `data` is this process's, in case it is in no file.
    """
    if distribute not in (None, "chains", "rows"):
        raise UsageError(f'distribute is {distribute!r}; expected "chains", "rows" or None')
    ranks = Ranks() if distribute else None
    if ranks and ranks.rank:
        return _serve_first_rank(ranks, data), False
    outcome: tuple[Any, BaseException | None] = None, None
    try:
        with closing(Cluster(ranks, distribute == "rows")) as cluster:
            outcome = run(cluster), None
        return outcome[0], True
    except BaseException as error:
        outcome = None, error
        raise
    finally:
        if ranks:
            ranks.release_ranks(outcome)


def _serve_first_rank(ranks: Ranks, data: Any) -> Any:
    """Defer signals: the first rank gets them too, and needs this one for its checkpoint."""
    with (
        Interrupts() as interrupts,
        interrupts.defer_signals(),
        closing(Worker(data, ranks.rank, ranks.node_rank)) as worker,
    ):
        try:
            result, error = ranks.serve_calls(worker)
        except BaseException:
            ranks.abort_ranks()
            raise
        if error:
            raise error
        return result
