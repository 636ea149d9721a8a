"""The draws of a run, read on demand from its Stan CSV files or its Zarr store."""

import errno
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import stanio

from stanopencl.inference.output.column_store import ColumnStore
from stanopencl.inference.output.csv_export import export_chains
from stanopencl.inference.output.reader import ChainReader, StanCsvReader, print_warning
from stanopencl.inference.output.writer import get_sidecar_path, select_columns
from stanopencl.inference.output.zarr_layout import find_variable_spans
from stanopencl.inference.output.zarr_reader import ZarrChainReader, open_store
from stanopencl.runtime.cache.directories import create_temporary_directory, remove_at_exit
from stanopencl.runtime.errors import DataError

_BLOCK_ELEMENTS = 2**22
OutputPaths = str | PathLike[str] | Iterable[str | PathLike[str]]
ColumnReader = Callable[[range], list[np.ndarray]]  # returns each chain, by draw and column


class Draws:
    """The draws in a Zarr store or in one CSV file per chain. stderr reports any omitted draw.

    A pickle or a copy holds the contents of the files, and restores them to a temporary directory.
    """

    def __init__(self, csv_files: OutputPaths) -> None:
        paths = [csv_files] if isinstance(csv_files, str | PathLike) else csv_files
        self._readers = [reader for path in paths for reader in _open_path(Path(path).absolute())]
        self._csv_files: list[Path] | None = None
        if not self._readers:
            raise DataError("there are no CSV files")
        first = next((reader for reader in self._readers if reader.columns), None)
        if first is None:
            raise DataError(
                f"{self.chain_paths[0]} is not a Stan CSV file: it has no line of column names"
            )
        self.settings, self.columns = first.settings, first.columns
        for reader in self._readers:
            if reader.columns and reader.columns != self.columns:
                raise DataError(f"{reader.path} and {first.path} have different columns")
        self._is_markov_chain = not first.is_fixed_param and self.settings.get(
            "method", "sample"
        ) in ("sample", "generate_quantities")
        self._warnings: list[str] = []
        self.chain_ids = self._resolve_chain_ids()

    def _resolve_chain_ids(self) -> list[int]:
        """Reject a chain that occurs twice. Renumber independent chains that share an id."""
        chain_ids = [reader.get_integer("id", n) for n, reader in enumerate(self._readers, 1)]
        seen: dict[object, Path] = {}
        recorded_ids = []
        for reader, chain_id in zip(self._readers, chain_ids, strict=True):
            keys: list[object] = [reader.identity]
            # With num_chains, some CmdStan versions record the first chain's id in every file.
            if "id" in reader.settings:
                is_multichain = reader.get_integer("num_chains", 1) > 1
                keys.append(
                    (chain_id, reader.settings.get("seed"), is_multichain and reader.path.name)
                )
                recorded_ids += [] if is_multichain else [chain_id]
            for key in keys:
                if key in seen:
                    raise DataError(
                        f"{seen[key]} and {reader.path} have the duplicate chain id {chain_id} "
                        "and the same seed, so they are not independent chains; "
                        "pass only one of them"
                    )
                seen[key] = reader.path
        if len(set(recorded_ids)) < len(recorded_ids):
            self._warn_once(
                f"the files have duplicate chain ids {chain_ids} with different seeds, so they "
                f"come from separate runs; they are pooled as chains 1 to {len(chain_ids)}"
            )
        return (
            chain_ids
            if len(set(chain_ids)) == len(chain_ids)
            else list(range(1, len(chain_ids) + 1))
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            print_warning(message)

    def __getstate__(self) -> dict[str, Any]:
        paths = list(dict.fromkeys(self.chain_paths))
        contents = [
            {str(file.relative_to(path.parent)): file.read_bytes() for file in _list_files(path)}
            for path in paths
        ]
        return {"csv_files": [path.name for path in paths], "contents": contents}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the files. A pickle from 0.1.0 has no `contents`, and refers to the originals."""
        paths = list(state["csv_files"])
        if "contents" in state:
            root = create_temporary_directory()
            remove_at_exit(root)
            for index, contents in enumerate(state["contents"]):
                directory = root / str(index) if (root / paths[index]).exists() else root
                for name, content in contents.items():
                    (directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (directory / name).write_bytes(content)
                paths[index] = directory / paths[index]
        type(self).__init__(self, paths)

    @property
    def chain_paths(self) -> list[Path]:
        """The CSV file or the store from which each chain is read."""
        return [reader.path for reader in self._readers]

    @property
    def zarr_store(self) -> Path | None:
        """The store that has all chains, or None."""
        paths = set(self.chain_paths)
        return paths.pop() if len(paths) == 1 and self.chain_paths[0].is_dir() else None

    @property
    def csv_files(self) -> list[Path]:
        """A CSV file for each chain. A store is converted to temporary files at first use."""
        if self._csv_files is None:
            self._csv_files = export_chains(self._readers)
        return list(self._csv_files)

    @property
    def chain_settings(self) -> list[dict[str, str]]:
        """The header comments of each file."""
        return [reader.settings for reader in self._readers]

    @property
    def chains(self) -> int:
        return len(self._readers)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The names in cmdstanpy's notation: `theta[1,2]`."""
        return tuple(map(format_column_name, self.columns))

    @cached_property
    def variable_spans(self) -> dict[str, range]:
        """The indices of each variable's columns."""
        return find_variable_spans(self.columns)

    def get_span(self, variable: str) -> range:
        return get_variable_span(self.variable_spans, variable)

    @cached_property
    def draw_counts(self) -> list[int]:
        """The number of draws after warmup in each chain."""
        return list(map(len, self.read_chains([])))

    def read_batches(self) -> Iterator[np.ndarray]:
        """Yield the rows after warmup, chain after chain, in batches of bounded size."""
        for reader in self._readers:
            yield from reader.read_sampling_batches(self._warn_once)

    def read_chains(self, columns: Sequence[int], inc_warmup: bool = False) -> list[np.ndarray]:
        """Return every draw of `columns`: an array for each chain, by draw and column."""
        return [reader.read_draws(columns, inc_warmup, self._warn_once) for reader in self._readers]

    def read_columns(self, columns: Sequence[int], inc_warmup: bool = False) -> np.ndarray:
        """Return `columns`, by draw, chain and column."""
        return np.stack(self._truncate_chains(self.read_chains(columns, inc_warmup)), axis=1)

    def _truncate_chains(self, chains: list[np.ndarray]) -> list[np.ndarray]:
        """Omit empty chains, and truncate the others to the shortest."""
        counts = list(map(len, chains))
        if len(set(counts)) == 1:
            return chains
        length, nonempty = min(filter(None, counts)), [chain for chain in chains if len(chain)]
        self._warn_once(
            f"the chains have unequal lengths ({', '.join(map(str, counts))} draws), so results "
            f"by chain and summaries use the first {length} draws of {len(nonempty)} chain(s) and "
            f"omit {sum(counts) - length * len(nonempty)} draws; stan_variable and "
            "draws(concat_chains=True) return all of them"
        )
        return [chain[:length] for chain in nonempty]

    def draws(self, *, inc_warmup: bool = False, concat_chains: bool = False) -> np.ndarray:
        """Return the draws by draw, chain and column; with `concat_chains`, by draw and column."""
        columns = range(len(self.columns))
        if concat_chains:
            return np.concatenate(self.read_chains(columns, inc_warmup))
        return self.read_columns(columns, inc_warmup)

    def _parse_variable(self, name: str) -> stanio.Variable:
        span = self.get_span(name)
        return stanio.parse_header(",".join(self.columns[span.start : span.stop]))[name]

    def _read_spans(
        self, names: Sequence[str], inc_warmup: bool
    ) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield each of `names` with its columns for each chain, reading each file once."""
        spans = list(map(self.get_span, names))
        chains, start = self.read_chains([n for span in spans for n in span], inc_warmup), 0
        for name, span in zip(names, spans, strict=True):
            yield name, [chain[:, start : start + len(span)] for chain in chains]
            start += len(span)

    def read_variables(self, names: Sequence[str], inc_warmup: bool = False) -> dict[str, Any]:
        """Return each of `names`, by chain, draw and its own dimensions."""
        return {
            name: self._parse_variable(name).extract_reshape(
                np.stack(self._truncate_chains(chains))
            )
            for name, chains in self._read_spans(names, inc_warmup)
        }

    def stan_variable(self, var: str, inc_warmup: bool = False) -> np.ndarray:
        """Return the draws of `var`, with all chains concatenated along the first axis."""
        chains = self.read_chains(self.get_span(var), inc_warmup)
        return self._parse_variable(var).extract_reshape(np.concatenate(chains))

    def stan_variables(self) -> dict[str, np.ndarray]:
        return {
            name: self._parse_variable(name).extract_reshape(np.concatenate(chains))
            for name, chains in self._read_spans(self._list_model_variables(), False)
        }

    def _list_model_variables(self) -> list[str]:
        return [name for name in self.variable_spans if not name.endswith("__")]

    def method_variables(self) -> dict[str, np.ndarray]:
        """Return the sampler's columns, each by draw and chain."""
        columns = [n for n, name in enumerate(self.columns) if name.endswith("__")]
        draws = self.read_columns(columns) if columns else np.empty(0)
        return {self.columns[n]: draws[..., index] for index, n in enumerate(columns)}

    @contextmanager
    def open_columns(self) -> Iterator[ColumnReader]:
        """Yield a reader of column ranges, whose cost is proportional to the range."""
        if all(isinstance(reader, ZarrChainReader) for reader in self._readers):
            yield self.read_chains
            return
        with closing(ColumnStore(len(self.columns))) as store:
            for reader in self._readers:
                store.add_chain(reader.read_sampling_batches(self._warn_once))
            self.draw_counts = store.draw_counts
            yield lambda span: store.read_columns(span.start, span.stop)

    def read_blocks(self, read: ColumnReader, spans: Iterable[range]) -> Iterator[np.ndarray]:
        """Yield the columns in `spans` by column, chain and draw, in blocks of bounded size."""
        step = max(_BLOCK_ELEMENTS // max(sum(self.draw_counts), 1), 1)
        blocks = (span[n : n + step] for span in spans for n in range(0, len(span), step))

        def read_next_block() -> np.ndarray | None:
            if (columns := next(blocks, None)) is None:
                return None
            return np.stack(self._truncate_chains(read(columns))).transpose(2, 0, 1)

        with ThreadPoolExecutor(1) as pool:  # which reads a block while the caller uses the last
            pending = pool.submit(read_next_block)
            while (block := pending.result()) is not None:
                pending = pool.submit(read_next_block)
                yield block

    def save_csvfiles(self, dir: str | PathLike[str] | None = None) -> None:
        """Move the run's files to `dir`. Raise `FileExistsError` instead of overwriting a file."""
        directory = Path(dir or ".").absolute()
        directory.mkdir(parents=True, exist_ok=True)
        files = [file for path in self.csv_files for file in _list_files(path)]
        sources: dict[Path, Path] = {}
        for file in (file for file in files if not file.parent.samefile(directory)):
            target = directory / file.name
            if target.exists() or target in sources:
                raise FileExistsError(
                    errno.EEXIST, "the file exists and was not overwritten", str(target)
                )
            sources[target] = file
        for target, source in sources.items():
            shutil.move(source, target)
            self._csv_files = [target if path == source else path for path in self.csv_files]
            for reader in self._readers:
                reader.path = target if reader.path == source else reader.path


def get_variable_span(spans: Mapping[str, range], variable: str) -> range:
    if variable not in spans:
        select_columns(list(spans), [variable])  # raises `UsageError`
    return spans[variable]


def format_column_name(column: str) -> str:
    indexed = re.sub(r"(\.\d+)+", lambda match: f"[{match[0][1:].replace('.', ',')}]", column)
    return indexed.replace(":", ".")


def _open_path(path: Path) -> Sequence[ChainReader]:
    return open_store(path) if path.is_dir() else [StanCsvReader(path)]


def _list_files(path: Path) -> list[Path]:
    """Return the files of a store, or a CSV file with its sidecar files."""
    if path.is_dir():
        return list(filter(Path.is_file, path.rglob("*")))
    return [
        path,
        *filter(Path.exists, (get_sidecar_path(path, "config"), get_sidecar_path(path, "metric"))),
    ]
