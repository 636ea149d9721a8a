"""The draws of one variable, as batches in device memory: read from a fit, or recomputed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanopencl.frontend import tree
from stanopencl.frontend.parser import parse_file
from stanopencl.frontend.walk import walk_tree
from stanopencl.inference.draw_conversion import create_generators
from stanopencl.inference.draws import Draws, get_variable_span
from stanopencl.inference.output.reader import print_warning
from stanopencl.inference.output.zarr_layout import find_variable_spans
from stanopencl.inference.previous_fit import PreviousFit, has_random_data
from stanopencl.inference.rounding import unconstrain_draws
from stanopencl.inference.runs import ModelInputs, resolve_seed
from stanopencl.loader import load
from stanopencl.runtime.abi import Option, Status
from stanopencl.runtime.errors import DataError, Rejection, UsageError
from stanopencl.runtime.execution.batching import Batcher
from stanopencl.runtime.model import Model
from stanopencl.runtime.opencl.context import Context, get_context
from stanopencl.runtime.opencl.matrix import DeviceMatrix

_HOST_BATCH_BYTES, _GPU_BATCH_BYTES = 2**27, 2**31
_MAX_BATCH_ROWS = 256


@dataclass(frozen=True)
class Batch:
    """Element `i` of draw `n` is at `offset + n * stride + i` in `matrix`."""

    matrix: DeviceMatrix
    offset: int
    stride: int
    row_count: int


class DrawStream(ABC):
    """`shape` is that of one draw, whose elements are in column-major order."""

    def __init__(self, context: Context, columns: Sequence[str], name: str, draw_count: int):
        self.context, self.name, self.draw_count = context, name, draw_count
        self._span = get_variable_span(find_variable_spans(columns), name)
        indices = columns[self._span[-1]].removeprefix(name).split(".")
        if indices[0] or not all(map(str.isdecimal, indices[1:])):
            raise UsageError(f"{name} is a tuple or is complex; expected a real or int variable")
        self.shape, self.element_count = tuple(map(int, indices[1:])), len(self._span)

    @abstractmethod
    def process_batches(self, process: Callable[[Batch], None]) -> None:
        """Call `process` on all draws, in order. Every call gives the same values."""

    def _upload_rows(self, rows: np.ndarray, process: Callable[[Batch], None]) -> None:
        values = rows[:, self._span.start : self._span.stop]
        matrix = DeviceMatrix.from_host(self.context, values, "C")
        try:
            process(Batch(matrix, 0, self.element_count, len(rows)))
        finally:
            matrix.release()


class SavedStream(DrawStream):
    def __init__(self, context: Context, draws: Draws, name: str) -> None:
        super().__init__(context, draws.columns, name, sum(draws.draw_counts))
        self._draws = draws

    def process_batches(self, process: Callable[[Batch], None]) -> None:
        for rows in self._draws.read_batches():
            self._upload_rows(rows, process)


class RecomputedStream(DrawStream):
    """Evaluates `model` at `points`. A batch stays on the device if its block runs there."""

    def __init__(self, model: Model, name: str, points: np.ndarray, keys: np.ndarray) -> None:
        context = model.engine.context if model.backend == "opencl" else get_context()
        columns = model.param_names(include_tp=True, include_gq=True)
        super().__init__(context, columns, name, len(points))
        self._model, self._points, self._keys = model, points, keys
        self._is_generated = self._span.stop > model.param_num(include_tp=True)
        self._max_host_rows = max(_HOST_BATCH_BYTES // (8 * len(columns)), 1)
        self._program = "generate" if self._is_generated else "constrain"
        self._is_on_device = model.backend == "opencl" and (
            not self._is_generated or model._quantities_backend == "device"
        )

    def process_batches(self, process: Callable[[Batch], None]) -> None:
        def process_draws(indices: np.ndarray) -> np.ndarray:
            if batch := self._is_on_device and self._evaluate_on_device(indices):
                process(batch)
            else:
                for start in range(0, len(indices), self._max_host_rows):
                    rows = self._evaluate_to_host(indices[start : start + self._max_host_rows])
                    self._upload_rows(rows, process)
            self.context.finish()
            return indices

        batcher, step = Batcher(), self._choose_batch_size()
        for start in range(0, self.draw_count, step):
            batcher.map_rows(process_draws, np.arange(start, min(start + step, self.draw_count)))

    def _choose_batch_size(self) -> int:
        call = self._is_on_device and self._model.engine.get_executable(self._program).call
        if not call:
            return _MAX_BATCH_ROWS
        info = self.context.info
        limit = _HOST_BATCH_BYTES if info.shares_host_memory else _GPU_BATCH_BYTES
        limit = min(limit, info.memory // 8, info.max_allocation)
        return min(max(limit // call.chain_bytes, 1), _MAX_BATCH_ROWS)

    def _evaluate_on_device(self, indices: np.ndarray) -> Batch | None:
        """Return None if a draw set a flag: the model then grows a capacity or finds the error."""
        if not (call := self._model.engine.get_executable(self._program).call):
            return None
        points, options = self._points[indices], int(Option.INCLUDE_TP)
        if self._is_generated:
            points, options = np.column_stack([points, self._keys[indices]]), 0
        _, result, _ = call.prepare_buffers(points)
        for launch in call.build():
            launch(len(points), options)
        memory = call.plan.memory
        header = np.empty(memory.header_size)
        for row in range(len(points)):
            result.read(header, row * memory.result_size)
            if header.view(np.int32)[Status.FLAGS]:
                return None
        return Batch(result, memory.header_size + self._span.start, memory.result_size, len(points))

    def _evaluate_to_host(self, indices: np.ndarray) -> np.ndarray:
        points, keys, blocks = (
            self._points[indices],
            self._keys[indices],
            (True, self._is_generated),
        )
        rows = self._model.constrain_with_keys(points, keys, *blocks)
        for row in np.flatnonzero(np.isnan(rows).all(axis=1)):
            try:
                self._model.constrain_with_keys(points[row], keys[row], *blocks)
            except Rejection as error:
                raise DataError(
                    f"{self.name} cannot be computed at draw {indices[row] + 1}: {error}"
                ) from None
        return rows


@contextmanager
def open_stream(
    draws: Draws,
    name: str,
    original: ModelInputs | None,
    stan_file: Any,
    data: Any,
    options: Mapping[str, Any],
    requires_same_density: bool,
) -> Iterator[DrawStream]:
    """Yield the saved draws of `name`, unless it was not saved or `stan_file` or `data` is given.

    `original` has the defaults of `stan_file`, `data` and `options`.
    """
    is_original = stan_file is None and data is None
    if not sum(draws.draw_counts):
        raise DataError("the fit has no draws")
    if is_original and name in draws.variable_spans:
        yield SavedStream(get_context(options.get("device")), draws, name)
        return
    if original:
        stan_file = original.stan_file if stan_file is None else stan_file
        data, options = original.data if data is None else data, {**original.options, **options}
    if stan_file is None:
        raise UsageError(f"{name} is not read from the output, so pass stan_file and data")
    previous = PreviousFit(draws)
    program = parse_file(stan_file, options.get("include_paths", ()))
    seed = resolve_seed(previous.seed if options.get("seed") is None else options["seed"])
    with closing(load(stan_file, data, **{**options, "seed": seed})) as model:
        if has_random_data(program):
            previous.warn_if_data_differs(seed, model.backend)
        chains = previous.read_parameters(model.param_names())
        for index, chain in enumerate(chains):
            chains[index] = unconstrain_draws(
                model, program.parameters, chain, previous.digit_count
            )
        if is_original or requires_same_density:
            _warn_if_density_differs(model, program, draws, chains)
        generators = create_generators(seed, previous.chain_ids, 1)
        keys = [rng.random(len(chain)) for rng, chain in zip(generators, chains, strict=True)]
        points = np.concatenate(chains)
        chains.clear()
        yield RecomputedStream(model, name, points, np.concatenate(keys))


def _warn_if_density_differs(
    model: Model, program: tree.Program, draws: Draws, chains: Sequence[np.ndarray]
) -> None:
    """Detect a changed program or data set, by the log density at each chain's first draw."""
    nodes = walk_tree(tree.Program(parameters=program.parameters))
    # The output omits the length of an unconstrained unit vector, on which the density depends.
    is_invertible = not any(
        isinstance(n, tree.SizedType) and n.name == "unit_vector" for n in nodes
    )
    if not (is_invertible and {"lp__", "energy__"} <= draws.variable_spans.keys()):
        return
    recorded = np.concatenate([c[:1, 0] for c in draws.read_chains(draws.variable_spans["lp__"])])
    actual, _ = model.log_density_gradient(np.concatenate([chain[:1] for chain in chains]))
    if not np.isclose(actual, recorded, rtol=1e-5, atol=1e-2).any():
        print_warning(
            f"the log density at the first draw is {np.ravel(actual)[0]:.8g}, and lp__ is "
            f"{recorded[0]:.8g}: the program or the data may differ from those that were sampled"
        )
