"""Records the program and the data of a run, and verifies them when it is resumed."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.frontend.parser import parse_file
from stanopencl.inference.distributed.cluster import Cluster
from stanopencl.inference.runs import ModelInputs
from stanopencl.loader import PathLike
from stanopencl.runtime.data.reader import Data, format_json
from stanopencl.runtime.errors import DataError
from stanopencl.runtime.model import Model

_DIGEST_BLOCK_ELEMENTS = 2**20


class RunInputs:
    def __init__(
        self, stan_file: PathLike, data: Any, options: Mapping[str, Any], cluster: Cluster
    ) -> None:
        """Take the arguments of `load`."""
        self._stan_file, self._cluster = stan_file, cluster
        self._data = Data(data, memory_map=cluster.shards_rows)
        self.arguments = ModelInputs(stan_file, data, options)
        self._parsed = parse_file(stan_file, options.get("include_paths", ()))

    @classmethod
    def from_description(
        cls, description: Mapping[str, Any], directory: Path, device: Any, cluster: Cluster
    ) -> "RunInputs":
        """Raise `DataError` if the program or the data differs from that of `save_description`."""
        data_file = directory / description["data_file"]
        options = {
            "include_paths": description["include_paths"],
            "backend": "opencl",
            "device": device or description["device"],
        }
        inputs = cls(directory / description["stan_file"], data_file, options, cluster)
        if inputs._compute_program_digest() != description["program_digest"]:
            raise DataError(
                f"cannot resume: the program {inputs._stan_file}, or a file that it includes, has "
                "changed since the run started"
            )
        changed = dict(inputs._data_digests.items() ^ description["data_digests"].items())
        if changed:
            raise DataError(
                f"cannot resume: the data in {data_file} has changed since the run started, in "
                f"{', '.join(sorted(changed))}"
            )
        return inputs

    def load_model(self, seed: int, chain_count: int) -> Model:
        """Call it once: it frees the values that were read from a file."""
        options = self.arguments.options | {"seed": seed, "chains": chain_count}
        data_file = self.arguments.data if isinstance(self.arguments.data, Path) else None
        model = self._cluster.load_model(self._stan_file, self._data, data_file, options)
        if data_file:
            _ = self._data_digests
            self._data = Data()
        return model

    def save_description(self, directory: Path) -> dict[str, Any]:
        """Return JSON values. Data that came from no file is copied to `directory`."""
        data, options = self.arguments.data, self.arguments.options
        return {
            "stan_file": str(self.arguments.stan_file),
            "include_paths": list(map(str, options["include_paths"])),
            "device": options.get("device"),
            "data_file": str(data) if isinstance(data, Path) else self._copy_data(directory),
            "program_digest": self._compute_program_digest(),
            "data_digests": self._data_digests,
        }

    def _read_values(self) -> dict[str, Any]:
        return self._data.infer_types(declaration.name for declaration in self._parsed.data)

    def _compute_program_digest(self) -> str:
        return hashlib.sha256(self._parsed.text.encode()).hexdigest()

    @cached_property
    def _data_digests(self) -> dict[str, str]:
        return {name: _compute_digest(value) for name, value in self._read_values().items()}

    def _copy_data(self, directory: Path) -> str:
        values = self._read_values()
        # The names are arguments of `savez`, which has two of its own.
        if all(map(_is_real_array, values.values())) and not values.keys() & {
            "file",
            "allow_pickle",
        }:
            np.savez(path := directory / "data.npz", **values)
        else:
            (path := directory / "data.json").write_text(format_json(values), encoding="utf-8")
        return path.name


def _is_real_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind != "c"


def _compute_digest(value: Any) -> str:
    """Hash the shape and the elements, whatever the storage order and the file format."""
    if not _is_real_array(value):
        return hashlib.sha256(format_json({"": value}).encode()).hexdigest()
    digest = hashlib.sha256(repr(value.shape if value.size else ()).encode())
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for block in np.nditer(value, flags, order="C", buffersize=_DIGEST_BLOCK_ELEMENTS):
        digest.update(np.ascontiguousarray(block, "<f8").data)
    return digest.hexdigest()
