"""One device's part of a run. The first rank calls its methods, with arguments that pickle."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanopencl.inference.nuts.chains import Chains
from stanopencl.inference.settings import Settings
from stanopencl.loader import PathLike, load
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule
from stanopencl.runtime.model import Model

if TYPE_CHECKING:
    from stanopencl.runtime.execution.executable import Executable


class Worker:
    model: Model

    def __init__(self, data: Any, index: int, node_index: int) -> None:
        """`data` is this process's own, for a run whose data is in no file."""
        self._data, self._index, self._node_index = data, index, node_index
        self._executables: dict[str, Executable] = {}
        self._chains_type = Chains

    def load_model(
        self,
        stan_file: PathLike,
        data: Data | Path | None,
        shard_count: int,
        options: dict[str, Any],
    ) -> None:
        """Divide the rows into `shard_count` shares, unless that is 0."""
        values = Data(self._data if data is None else data, memory_map=bool(shard_count))
        options = options | {"device": self._choose_device(options.get("device"))}
        if not shard_count:
            self.model = load(stan_file, values, **options)
            return
        from stanopencl.inference.distributed import row_model  # imports the compiler

        self.model = row_model.load_row_model(
            stan_file, values, self._index, shard_count, **options
        )
        self._chains_type = row_model.RowChains
        for name in row_model.SHARDED_PROGRAMS:
            self._executables[name] = self.model.engine.get_executable(name)

    def _choose_device(self, device: str | list[str] | None) -> str | None:
        devices = list_requested_devices(device)
        return devices[self._node_index % len(devices)]

    def call_executable(self, name: str, method: str, *arguments: Any) -> Any:
        """Return the result, and the order of the failure that it may describe."""
        executable = self._executables[name]
        return getattr(executable, method)(*arguments), executable.failure_order

    def create_chains(
        self, settings: Settings, draw_capacity: int, subset: slice
    ) -> SamplerSchedule:
        dimension = self.model.param_unc_num()
        self._chains = self._chains_type(
            self.model.engine, settings, dimension, draw_capacity, subset
        )
        return self._chains.schedule

    def call_chains(self, method: str, *arguments: Any) -> tuple[Any, Any]:
        return getattr(self._chains, method)(*arguments), self._chains.state

    def close(self) -> None:
        for executable in self._executables.values():
            executable.release()
        if hasattr(self, "model"):
            self.model.close()


def list_requested_devices(device: str | list[str] | None) -> list[str | None]:
    if device != "all":
        return list(device) if isinstance(device, list) else [device]
    from stanopencl.runtime.opencl.devices import list_best_devices

    return [info.id for info in list_best_devices()]
