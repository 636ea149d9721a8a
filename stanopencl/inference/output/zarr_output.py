"""The output of a run as a Zarr store with ArviZ's groups."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stanopencl import __version__
from stanopencl.inference.output import zarr_layout
from stanopencl.inference.output.files import replace_file, sync_paths
from stanopencl.inference.output.reader import StanCsvReader
from stanopencl.inference.output.run_output import ChainRecord, RunOutput
from stanopencl.inference.output.writer import describe_adaptation
from stanopencl.inference.output.zarr_array import DrawArray, describe_array

_COORDINATE_CHUNK = 1024  # draws


class ZarrOutput(RunOutput):
    """Rows go directly to the chunks, and become visible when `flush` replaces the metadata.

    An array's length is that of the shortest chain, so no Zarr reader sees an unwritten row. The
    record file has the length of each chain.
    """

    format_name = "zarr"

    def __init__(self, paths: Sequence[Path], sig_figs: int | None, is_temporary: bool) -> None:
        super().__init__(paths, sig_figs, is_temporary)
        (self._store,) = self.paths
        self._arrays: dict[bool, list[DrawArray]] = {}  # by whether they have warmup rows
        self._columns: list[np.ndarray] = []  # of each array
        self._written_nodes: dict[str, dict[str, Any]] = {}
        self._coordinate_lengths: dict[str, int] = {}
        self._changed_paths: set[Path] = set()
        self._synced_paths: set[Path] = set()

    def _create_files(self, chains: Sequence[ChainRecord], columns: Sequence[str]) -> None:
        sample = chains[0].config["method"].get("sample", {})
        expected_rows = sample.get("num_samples", sys.maxsize)
        variables = zarr_layout.plan_variables(columns, len(chains), expected_rows)
        self._write_file(zarr_layout.LAYOUT_FILE, zarr_layout.format_layout(columns, variables))
        self._set_variables(variables, chains)
        for array in (array for arrays in self._arrays.values() for array in arrays):
            (self._store / array.group / array.name).mkdir(parents=True)

    def _set_variables(
        self, variables: Sequence[zarr_layout.StoredVariable], chains: Sequence[ChainRecord]
    ) -> None:
        has_warmup = bool(chains[0].config["method"].get("sample", {}).get("save_warmup"))
        self._columns = [variable.columns for variable in variables]
        self._arrays = {
            is_warmup: [variable.get_array(is_warmup) for variable in variables]
            for is_warmup in sorted({False, has_warmup})
        }

    def _write_file(self, name: str, content: bytes) -> None:
        path = self._store / name
        with replace_file(path) as file:
            file.write(content)
        self._changed_paths.add(path)

    def _write_rows(self, chain: int, blocks: Sequence[np.ndarray], is_warmup: bool) -> None:
        start = _count_rows(self.chains[chain], is_warmup)
        offsets = np.cumsum([0, *(block.shape[1] for block in blocks)])
        for array, columns in zip(self._arrays[is_warmup], self._columns, strict=True):
            index = int(np.searchsorted(offsets, columns[0], "right")) - 1
            rows = blocks[index][:, zarr_layout.convert_to_slice(columns - offsets[index])]
            self._changed_paths.update(map(Path, array.write_rows(self._store, chain, start, rows)))

    def _write_adaptation(
        self, chain: int, step_size: float, inv_metric: np.ndarray, metric_type: str
    ) -> None:
        content = orjson.dumps(describe_adaptation(step_size, inv_metric, metric_type))
        self._write_file(zarr_layout.get_metric_path(self._store, chain).name, content)

    @contextmanager
    def receive_csv_files(self) -> Iterator[list[Path]]:
        directory = Path(tempfile.mkdtemp(prefix=f"{self._store.stem}-csv-", dir=self.directory))
        paths = [directory / f"chain_{record.config['id']}.csv" for record in self.chains]
        for path in paths:
            path.touch()
        try:
            yield paths
        finally:
            try:
                for chain, path in enumerate(paths):
                    self.copy_chain(chain, StanCsvReader(path))
                self.flush()
            except BaseException:
                print(f"stanopencl: CmdStan's CSV files are in {directory}", file=sys.stderr)
                raise
            shutil.rmtree(directory)

    def flush(self) -> None:
        nodes = self._write_root()
        for name, node in nodes.items():
            if node != self._written_nodes.get(name):
                self._write_file(f"{name}/zarr.json", orjson.dumps(node))
        self._written_nodes = nodes

    def _write_root(self) -> dict[str, dict[str, Any]]:
        """Write the record and the consolidated metadata, and return the metadata of each node."""
        record = {"model_file": self.model_file, "chains": self.chains}
        content = orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)
        self._write_file(zarr_layout.RECORD_FILE, content)
        nodes: dict[str, dict[str, Any]] = {}
        for is_warmup, arrays in self._arrays.items():
            row_count = min(_count_rows(chain, is_warmup) for chain in self.chains)
            for array in arrays:
                if array.group not in nodes:
                    nodes[array.group] = self._describe_group()
                    self._add_coordinate(nodes, array.group, "chain", len(self.chains))
                    self._add_coordinate(nodes, array.group, "draw", row_count)
                for name, length in zip(array.dimension_names, array.shape, strict=True):
                    self._add_coordinate(nodes, array.group, name, length)
                metadata = array.build_metadata(len(self.chains), row_count)
                nodes[f"{array.group}/{array.name}"] = metadata
        consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes}
        root = self._describe_group() | {"consolidated_metadata": consolidated}
        self._write_file("zarr.json", orjson.dumps(root))
        return nodes

    def _describe_group(self) -> dict[str, Any]:
        attributes = {
            "inference_library": "stanopencl",
            "inference_library_version": __version__,
            "format_version": zarr_layout.FORMAT_VERSION,
        }
        return {"zarr_format": 3, "node_type": "group", "attributes": attributes}

    def _add_coordinate(
        self, nodes: dict[str, dict[str, Any]], group: str, name: str, length: int
    ) -> None:
        """Add to `nodes` an array that counts from 0, and write the chunks that it lacks."""
        key, chunk_length = f"{group}/{name}", _COORDINATE_CHUNK if name == "draw" else length
        nodes[key] = describe_array([length], [chunk_length], "int64", [name])
        if key not in self._coordinate_lengths:
            (self._store / key).mkdir(exist_ok=True)
        written = self._coordinate_lengths.get(key, 0)
        for index in range(-(-written // chunk_length), -(-length // chunk_length)):
            values = np.arange(index * chunk_length, (index + 1) * chunk_length, dtype="<i8")
            self._write_file(f"{key}/c.{index}", values.tobytes())
        self._coordinate_lengths[key] = length

    def _sync_files(self) -> None:
        self._write_root()  # A node's own metadata may show fewer rows until `flush`.
        if not self.is_temporary:
            # `_roll_back` rewrites the metadata and the record, so they need no `fsync`.
            rewritten = ("zarr.json", zarr_layout.RECORD_FILE)
            files = {path for path in self._changed_paths if path.name not in rewritten}
            sync_paths([*files, *{path.parent for path in files - self._synced_paths}])
            self._synced_paths |= files
        self._changed_paths.clear()

    def _roll_back(self, position: None) -> None:
        self._set_variables(zarr_layout.read_layout(self._store)[1], self.chains)
        for chain, record in enumerate(self.chains):
            for is_warmup, arrays in self._arrays.items():
                for array in arrays:
                    array.check_rows(self._store, chain, _count_rows(record, is_warmup))
        self.flush()  # Later rows remain in the chunks, outside the arrays, until overwritten.
        for path in self._store.rglob("*.partial"):
            path.unlink()
        for chain, record in enumerate(self.chains):
            if not record.has_adaptation:
                zarr_layout.get_metric_path(self._store, chain).unlink(missing_ok=True)


def _count_rows(record: ChainRecord, is_warmup: bool) -> int:
    return record.warmup_rows if is_warmup else record.sampling_rows
