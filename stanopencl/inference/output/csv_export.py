"""Converts the chains of a Zarr store to Stan CSV files."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from stanopencl.inference.output.csv_output import CsvOutput
from stanopencl.inference.output.reader import ChainReader
from stanopencl.inference.output.zarr_reader import ZarrChainReader
from stanopencl.runtime.cache.directories import create_temporary_directory, remove_at_exit


def export_chains(readers: Sequence[ChainReader]) -> list[Path]:
    """Return a CSV file for each of `readers`: its own, or a new temporary one."""
    if not any(isinstance(reader, ZarrChainReader) for reader in readers):
        return [reader.path for reader in readers]
    remove_at_exit(directory := create_temporary_directory())
    return [
        _export_chain(reader, directory) if isinstance(reader, ZarrChainReader) else reader.path
        for reader in readers
    ]


def _export_chain(reader: ZarrChainReader, directory: Path) -> Path:
    name = f"{reader.path.stem}_{reader.record.config['id']}.csv"
    if (directory / name).exists():  # from another store with the same name
        directory = Path(tempfile.mkdtemp(dir=directory))
    with closing(CsvOutput([directory / name], None, True)) as output:
        output.write_header(reader.store.model_file, [reader.record.config], reader.columns)
        output.copy_chain(0, reader)
    return directory / name
