"""Converts draws to the `inits` of another run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import stanio

from stanopencl.inference.draws import Draws
from stanopencl.inference.runs import resolve_seed
from stanopencl.inference.settings import check_integer
from stanopencl.runtime.errors import UsageError

Inits = dict[str, Any] | list[dict[str, Any]]  # as in cmdstanpy, one chain has no list


def convert_to_inits(columns: Sequence[str], rows: np.ndarray) -> Inits:
    variables = stanio.parse_header(",".join(columns))
    inits = [
        {name: v.extract_reshape(row) for name, v in variables.items() if not name.endswith("__")}
        for row in rows
    ]
    return inits[0] if len(inits) == 1 else inits


def select_inits(draws: Draws, seed: int | None, chains: int) -> Inits:
    """Choose a random draw for each chain. A repeated draw is chosen only if no other is left."""
    chains = check_integer("chains", chains, 1)
    digests = [hash(row.tobytes()) for batch in draws.read_batches() for row in batch]
    if len(digests) < chains:
        raise UsageError(f"chains is {chains}, but there are only {len(digests)} draws")
    order = np.random.default_rng(resolve_seed(seed)).permutation(len(digests))
    is_repeated = np.ones(len(order), bool)
    is_repeated[np.unique(np.array(digests)[order], return_index=True)[1]] = False
    selected = order[np.argsort(is_repeated, kind="stable")[:chains]].tolist()
    rows = enumerate(row for batch in draws.read_batches() for row in batch)
    copies = {index: row.copy() for index, row in rows if index in selected}
    return convert_to_inits(draws.columns, np.array([copies[index] for index in selected]))
