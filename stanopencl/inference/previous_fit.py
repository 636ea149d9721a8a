"""The input of `generate_quantities`, from any kind of earlier result."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from stanopencl.frontend import tree
from stanopencl.frontend.walk import walk_tree
from stanopencl.inference.draws import Draws
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.runtime.errors import DataError, UsageError

_ASSUMED_DIGITS = 6  # the lowest default of any CmdStan version


class PreviousFit:
    """An earlier result. `seed`, `backend` and `jacobian` are None unless all chains agree."""

    def __init__(self, result: Any, reads_all_rows: bool = False) -> None:
        """With `reads_all_rows`, include warmup and an optimizer's iterations, as CmdStan does."""
        self._reads_all_rows = reads_all_rows
        self._fit: Draws | None = None
        self.paths: list[Path] = []
        if hasattr(result, "optimized_params_np") and hasattr(result, "columns"):
            self._mode, self._columns = result.optimized_params_np, result.columns
            self.chain_ids, self.file_names = [1], [""]
            keys = ("seed", "backend", "jacobian")
            settings = [{key: str(getattr(result, key, "")) for key in keys}]
            settings[0]["method"] = "optimize"
        else:
            self._fit = result if isinstance(result, Draws) else Draws(_get_csv_files(result))
            self._columns, self.chain_ids = self._fit.columns, self._fit.chain_ids
            self.paths = self._fit.chain_paths
            self.file_names = [path.name for path in self.paths]
            settings = [chain for chain in self._fit.chain_settings if chain]

        def get_common_setting(name: str) -> str:
            values = {chain.get(name, "") for chain in settings}
            return values.pop() if len(values) == 1 else ""

        seed, digits = get_common_setting("seed"), get_common_setting("sig_figs")
        self.seed = int(seed) if seed.isdecimal() else None
        self.method = get_common_setting("method")
        flags = {"true": True, "1": True, "false": False, "0": False}
        self.jacobian = flags.get(get_common_setting("jacobian").lower())
        is_cmdstan = bool(get_common_setting("stanc_version"))
        self.backend = get_common_setting("backend") or ("stan" if is_cmdstan else None)
        self.digit_count = min(int(digits) if digits.isdecimal() else 17, _ASSUMED_DIGITS)

    def read_parameters(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return the columns `names` for each chain, by draw and column."""
        positions = {name: index for index, name in enumerate(self._columns)}
        if missing := [name for name in names if name not in positions]:
            raise DataError(f"the earlier run has no column {missing[0]}")
        variables, expected = set(map(get_variable_name, names)), set(names)
        if extra := [
            n for n in positions if n not in expected and get_variable_name(n) in variables
        ]:
            raise DataError(
                f"the earlier run does not fit this model: it has the column {extra[0]}, so "
                f"{get_variable_name(extra[0])} has another size"
            )
        indices = [positions[name] for name in names]
        if self._fit is None:
            return [self._mode[None, indices]]
        chains = self._fit.read_chains(indices, inc_warmup=self._reads_all_rows)
        if self.method == "optimize" and not self._reads_all_rows:
            return [chain[-1:] for chain in chains]  # `save_iterations` adds the earlier rows
        return chains

    def warn_if_data_differs(self, seed: int, backend: str) -> None:
        """Call it for a program whose transformed data is random."""
        if self.seed is None:
            cause = "it does not record a single seed; pass its seed"
        elif self.seed != seed:
            cause = f"its seed was {self.seed}, and seed is {seed}"
        elif self.backend not in (None, backend):
            cause = f"its backend was {self.backend}, and backend is {backend}"
        else:
            return
        print_warning(
            f"the random numbers in transformed data may differ from the earlier run's: {cause}"
        )


def has_random_data(program: tree.Program) -> bool:
    nodes = walk_tree(tree.Program(transformed_data=program.transformed_data))
    return any(isinstance(node, tree.Call) and node.name.endswith("_rng") for node in nodes)


def _get_csv_files(result: Any) -> Any:
    """Return `csv_files` or `csv_file` (cmdstanpy 2), or `runset.csv_files` (cmdstanpy 1)."""
    result = getattr(result, "runset", result)
    files = getattr(result, "csv_files", getattr(result, "csv_file", result))
    if not isinstance(files, Iterable | PathLike):
        raise UsageError(
            f"previous_fit has type {type(result).__name__}; expected a result of stanopencl or "
            "cmdstanpy, a Zarr store, a Stan CSV file, or a list of files"
        )
    return files
