"""The result of a run: summaries, diagnostics, cmdstanpy's members, ArviZ and LOO."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stanopencl.inference import arviz_conversion, diagnostics, statistics
from stanopencl.inference.arviz_conversion import VariableNames
from stanopencl.inference.draws import ColumnReader, Draws, OutputPaths, format_column_name
from stanopencl.inference.inits import Inits, select_inits
from stanopencl.inference.output.reader import Adaptation
from stanopencl.inference.runs import ModelInputs, check_options
from stanopencl.loader import PathLike
from stanopencl.runtime.errors import UsageError

if TYPE_CHECKING:
    import pandas
    import xarray

    from stanopencl.inference.recomputation.streams import DrawStream

_PERCENTILES = (5, 50, 95)
_REPORT_ROWS, _REPORT_ROWS_PER_VARIABLE = 30, 3
_INDEX_COLUMNS = ("chain__", "iter__", "draw__")
_REPR_VARIABLES = 20


class Moments(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


class Fit(Draws):
    """The draws of a run. A variable is also an attribute, unless a member has its name."""

    def __init__(self, csv_files: OutputPaths, inputs: ModelInputs | None = None) -> None:
        """`inputs` lets `loo` and `compute_moments` reload the model. A pickle omits it."""
        super().__init__(csv_files)
        self._inputs = inputs

    def __getattr__(self, name: str) -> np.ndarray:
        if not name.startswith("_") and "columns" in vars(self) and name in self.variable_spans:
            return self.stan_variable(name)
        raise AttributeError(f"Fit has no member or saved variable {name!r}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._list_model_variables()})

    def __repr__(self) -> str:
        entries = [
            f"{key}={self.settings[key]}"
            for key in ("model", "method", "num_samples", "seed", "backend")
            if key in self.settings
        ]
        names = self._list_model_variables()
        # The name of a variable's last column shows its sizes.
        last_columns = (self.columns[self.get_span(name)[-1]] for name in names[:_REPR_VARIABLES])
        variables = [format_column_name(column).partition(".")[0] for column in last_columns]
        variables += ["..."] * (len(names) > _REPR_VARIABLES)
        first, *others = dict.fromkeys(self.chain_paths)
        return (
            f"{type(self).__name__}: {' '.join([*entries, f'chains={self.chains}'])}\n"
            f" variables: {', '.join(variables)}\n"
            f" output: {first}{f' and {len(others)} more' if others else ''}"
        )

    @property
    def gradient_count(self) -> int | None:
        """The gradient evaluations of the run, warmup included, or None if not recorded."""
        counts = {  # Every chain records the total of its run.
            (r.settings.get("seed"), r.settings.get("start_datetime"), count)
            for r in self._readers
            for count in [r.get_integer("gradient_count", -1)]
        }
        totals = [count for *_, count in counts]
        return None if -1 in totals else sum(totals)

    @property
    def thin(self) -> int:
        return self._readers[0].get_integer("thin", 1)

    @property
    def num_draws_sampling(self) -> int:
        """The number of draws after warmup in the shortest chain that has any."""
        return min(filter(None, self.draw_counts), default=0)

    @property
    def num_draws_warmup(self) -> int:
        """The number of warmup iterations after thinning, whether or not they were saved."""
        return -(-self._readers[0].get_integer("num_warmup", 0) // self.thin)

    def _count_by_chain(self, column: str, minimum: int) -> np.ndarray | None:
        if column not in self.variable_spans:
            return None
        chains = self.read_chains(self.get_span(column))
        return np.array([np.count_nonzero(chain >= minimum) for chain in chains])

    @property
    def divergences(self) -> np.ndarray | None:
        """The number of divergent draws in each chain, or None without NUTS."""
        return self._count_by_chain("divergent__", 1)

    @property
    def max_treedepths(self) -> np.ndarray | None:
        """The number of draws at the maximum tree depth in each chain, or None without NUTS."""
        return self._count_by_chain("treedepth__", int(self.settings.get("max_depth") or 10))

    @cached_property
    def _adaptations(self) -> list[Adaptation]:
        """Empty unless every chain has finished warmup."""
        adaptations = [a for reader in self._readers if (a := reader.read_adaptation())]
        return adaptations if len(adaptations) == self.chains else []

    @property
    def step_size(self) -> np.ndarray | None:
        return np.array([a.step_size for a in self._adaptations]) if self._adaptations else None

    @property
    def metric_type(self) -> str | None:
        return self._adaptations[0].metric_type if self._adaptations else None

    @property
    def inv_metric(self) -> np.ndarray | None:
        """Each chain's diagonal or matrix, or None for `unit_e` and without NUTS."""
        if self.metric_type in (None, "unit_e"):
            return None
        metrics = [adaptation.inv_metric for adaptation in self._adaptations]
        if any(metric.ndim == 2 for metric in metrics):
            metrics = [np.diag(metric) if metric.ndim == 1 else metric for metric in metrics]
        return np.stack(metrics)

    @property
    def time(self) -> list[dict[str, float]]:
        """Each chain's seconds of `warmup`, `sampling` and `total`; NaN if not recorded."""
        timings = (reader.read_timing() or (math.nan, math.nan) for reader in self._readers)
        return [{"warmup": a, "sampling": b, "total": a + b} for a, b in timings]

    def create_inits(self, seed: int | None = None, chains: int = 4) -> Inits:
        """Return random draws as `inits` for `chains` chains: a list, or a dict for one chain."""
        return select_inits(self, seed, chains)

    def draws_pd(
        self, vars: str | Sequence[str] | None = None, inc_warmup: bool = False
    ) -> "pandas.DataFrame":
        """Return a row for each draw. `chain__`, `iter__` and `draw__` count from 1."""
        import pandas

        names = [*_INDEX_COLUMNS, *self.variable_spans] if vars is None else _list_names(vars)
        indices = [n for name in names if name not in _INDEX_COLUMNS for n in self.get_span(name)]
        chains = self.read_chains(indices, inc_warmup)
        labels = [format_column_name(self.columns[n]) for n in indices]
        table = pandas.DataFrame(np.concatenate(chains), columns=labels, copy=False)
        counts = list(map(len, chains))
        counters = {
            "chain__": np.repeat(np.arange(self.chains), counts),
            "iter__": np.concatenate(list(map(np.arange, counts))),
            "draw__": np.arange(sum(counts)),
        }
        position = 0
        for name in names:
            if name in counters:
                table.insert(position, name, counters[name] + 1.0)
            position += 1 if name in counters else len(self.get_span(name))
        return table

    def draws_xr(
        self, vars: str | Sequence[str] | None = None, inc_warmup: bool = False
    ) -> "xarray.Dataset":
        """Return the variables by `chain`, `draw` and their own dimensions. Requires `xarray`."""
        import xarray

        names = self._list_model_variables() if vars is None else _list_names(vars)
        arrays = {
            name: (["chain", "draw", *(f"{name}_dim_{n}" for n in range(values.ndim - 2))], values)
            for name, values in self.read_variables(names, inc_warmup).items()
        }
        counts = list(map(len, self.read_chains([], inc_warmup)))
        chain_ids = [n for n, count in zip(self.chain_ids, counts, strict=True) if count]
        coords = {
            "chain": chain_ids or self.chain_ids,
            "draw": np.arange(min(filter(None, counts), default=0)),
        }
        attributes = {
            "model": self.settings.get("model", ""),
            "num_draws_sampling": self.num_draws_sampling,
        }
        return xarray.Dataset(arrays, coords, attributes)

    def _build_table(
        self, blocks: Iterable[dict[str, np.ndarray]], spans: Iterable[range]
    ) -> "pandas.DataFrame":
        import pandas

        names = [format_column_name(self.columns[n]) for span in spans for n in span]
        return pandas.concat(map(pandas.DataFrame, blocks)).set_axis(names)

    def summary(
        self,
        percentiles: Sequence[float] = _PERCENTILES,
        *,
        variables: str | Sequence[str] | None = None,
    ) -> "pandas.DataFrame":
        """Return the statistics of `stansummary`, for every column or those of `variables`."""
        spans = [range(len(self.columns))]
        if variables is not None:
            spans = list(map(self.get_span, _list_names(variables)))
        if not spans:
            raise UsageError("variables is empty; expected at least one name")
        with self.open_columns() as read:
            table = self._build_table(
                (
                    statistics.compute_summary(block, percentiles)
                    for block in self.read_blocks(read, spans)
                ),
                spans,
            )
        return _drop_sampler_rows(table) if variables is None else table

    def diagnose(self) -> str:
        """Check divergences, tree depth, E-BFMI, and the R-hat and ESS of every column."""
        with self.open_columns() as read:
            return self._diagnose_columns(read)

    def _diagnose_columns(self, read: ColumnReader) -> str:
        spans = [range(len(self.columns))]
        blocks = self.read_blocks(read, spans)
        table = _drop_sampler_rows(
            self._build_table(map(statistics.compute_convergence, blocks), spans)
        )
        sampler = {
            name: [chain[:, 0] for chain in read(span)]
            for name, span in self.variable_spans.items()
            if name.endswith("__")
        }
        omissions = [f"{message}." for message in self._warnings]
        return diagnostics.format_diagnosis(
            sampler, table, self.draw_counts, self.settings, self._is_markov_chain, omissions
        )

    def report(self) -> str:
        """Return a summary of the first columns of each variable, and the text of `diagnose`."""
        spans = [span for name, span in self.variable_spans.items() if _is_summarized(name)]
        total = sum(map(len, spans))
        limit = total if total <= _REPORT_ROWS else _REPORT_ROWS_PER_VARIABLE
        shown = [range(n, n + 1) for span in spans for n in span[:limit]][:_REPORT_ROWS]
        with self.open_columns() as read:
            blocks = self.read_blocks(read, shown)
            table = self._build_table(
                (statistics.compute_summary(block, _PERCENTILES) for block in blocks), shown
            )
            footer = f"\nand {total - len(shown):,} more" if total > len(shown) else ""
            diagnosis = self._diagnose_columns(read)
        return f"{diagnostics.format_table(table)}{footer}\n\n{diagnosis}"

    def to_arviz(
        self,
        *,
        log_likelihood: VariableNames | None = None,
        posterior_predictive: VariableNames | None = None,
        observed_data: str | Sequence[str] | Mapping[str, Any] | None = None,
        coords: Mapping[str, Any] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> Any:
        """Return ArviZ's groups: an `xarray.DataTree`, or `InferenceData` with ArviZ 0.x.

        `log_likelihood`, by default `log_lik`, and `posterior_predictive` move variables from
        `posterior` to those groups. `observed_data` has arrays by name, or names in the data.
        """
        return arviz_conversion.convert_draws(
            self, self._inputs, log_likelihood, posterior_predictive, observed_data, coords, dims
        )

    def loo(
        self,
        var_name: str = "log_lik",
        *,
        stan_file: PathLike | None = None,
        data: Any = None,
        reff: float | None = None,
        **options: Any,
    ) -> Any:
        """Return the pointwise result of `arviz.loo`, without holding `var_name` in memory.

        `var_name` is recomputed from the parameters if it was not saved, or if `stan_file` or
        `data` is given. `options` are `seed`, `backend`, `device` and `include_paths`.
        """
        from stanopencl.inference.recomputation import loo

        check_options("loo", options.keys() - {"seed"})
        if reff is not None and not (isinstance(reff, Real) and 0 < reff < math.inf):
            raise UsageError(f"reff is {reff!r}; expected a positive number")
        arviz_conversion.get_arviz_major_version()  # fails before the work, without ArviZ
        with self._open_stream(var_name, stan_file, data, options, True) as stream:
            return loo.compute_loo(stream, reff or loo.estimate_relative_efficiency(self, var_name))

    def compute_moments(
        self, var_name: str, *, stan_file: PathLike | None = None, data: Any = None, **options: Any
    ) -> Moments:
        """Return the posterior mean and standard deviation of `var_name`, computed as in `loo`."""
        from stanopencl.inference.recomputation.reductions import reduce_moments

        check_options("compute_moments", options.keys() - {"seed"})
        with self._open_stream(var_name, stan_file, data, options, False) as stream:
            return Moments(*(x.reshape(stream.shape, order="F") for x in reduce_moments(stream)))

    def _open_stream(
        self,
        name: str,
        stan_file: PathLike | None,
        data: Any,
        options: Mapping[str, Any],
        requires_same_density: bool,
    ) -> AbstractContextManager["DrawStream"]:
        # Imported here because reading a fit must work without an OpenCL loader.
        from stanopencl.inference.recomputation.streams import open_stream

        return open_stream(
            self, name, self._inputs, stan_file, data, options, requires_same_density
        )


def _list_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _is_summarized(name: str) -> bool:
    return name == "lp__" or not name.endswith("__")


def _drop_sampler_rows(table: "pandas.DataFrame") -> "pandas.DataFrame":
    return table.loc[list(map(_is_summarized, table.index.tolist()))]
