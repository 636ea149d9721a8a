"""The sampler's options, with cmdstanpy's names, and their conversion to CmdStan's."""

import copy
import math
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np

from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import UsageError

_MAX_TREEDEPTH = 30
_MAX_INTEGER = 2**30
# Dual averaging restarts at each metric update, from 10 times the step size. It needs about this
# many iterations to return to a stable one.
_MIN_FINAL_ITERATIONS = 10
_MIN_METRIC_WARMUP = 20  # Stan estimates no metric in a shorter warmup
_METRICS = ("auto", "diag_e", "dense_e", "unit_e")
_STAGE_LENGTHS = {"adapt_init_phase": 75, "adapt_metric_window": 25, "adapt_step_size": 50}
_STAN_ITERATIONS = 1000
MAX_AUTO_WARMUP = 1700
_MIN_DRAW_LIMIT = 10_000  # for each chain, with `target_ess`
_MAX_DRAWS_PER_ESS = 100


def generate_seed() -> int:
    return secrets.randbelow(2**31)


def check_integer(name: str, value: Any, minimum: int, maximum: int = _MAX_INTEGER) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise UsageError(f"{name} is {value!r}; expected an integer from {minimum} to {maximum}")
    return int(value)


def build_config(
    method: str, arguments: dict[str, Any], chain_id: int, seed: int
) -> dict[str, Any]:
    """Return CmdStan's nested configuration for one chain of `method`."""
    return {
        "method": {"value": method, method: arguments},
        "id": chain_id,
        "random": {"seed": seed},
    }


@dataclass
class Settings:
    """Validated options. `chain_ids`, `inits`, `step_size` and `inv_metric` become lists."""

    chains: Any = None
    parallel_chains: int | None = None  # for CmdStan; a device runs all chains concurrently
    seed: int = field(default_factory=generate_seed)
    chain_ids: Any = 1
    inits: Any = 2.0
    iter_warmup: Any = None  # stays None if warmup ends when it has converged
    iter_sampling: Any = None  # with `target_ess`, the limit
    target_ess: float | None = None
    save_warmup: bool = False
    thin: int = 1
    max_treedepth: int = 10
    metric: str = "auto"
    inv_metric: Any = None
    step_size: Any = 1.0
    adapt_engaged: bool = True
    adapt_delta: float = 0.8
    adapt_init_phase: Any = None
    adapt_metric_window: Any = None
    adapt_step_size: Any = None
    fixed_param: bool = False

    def __post_init__(self) -> None:
        if self.chains is None:
            self.chains = len(self.chain_ids) if np.ndim(self.chain_ids) else 4
        minimums = dict.fromkeys(("chains", "thin", "adapt_metric_window"), 1)
        minimums |= dict.fromkeys(("iter_warmup", "iter_sampling", "adapt_init_phase"), 0)
        for name, minimum in (minimums | {"adapt_step_size": 0}).items():
            if (value := getattr(self, name)) is not None:
                setattr(self, name, check_integer(name, value, minimum, _MAX_INTEGER // 2))
        self._resolve_draw_count()
        if self.parallel_chains is not None:
            self.parallel_chains = check_integer("parallel_chains", self.parallel_chains, 1)
        self.seed = check_integer("seed", self.seed, 0, 2**32 - 1)
        self.max_treedepth = check_integer("max_treedepth", self.max_treedepth, 1, _MAX_TREEDEPTH)
        if not (isinstance(self.adapt_delta, Real) and 0 < float(self.adapt_delta) < 1):
            raise UsageError(f"adapt_delta is {self.adapt_delta!r}; expected between 0 and 1")
        self.adapt_engaged = bool(self.adapt_engaged) and self.iter_warmup != 0
        self.fixed_param = bool(self.fixed_param)
        self.save_warmup = bool(self.save_warmup)
        if not np.ndim(self.chain_ids):
            first = check_integer("chain_ids", self.chain_ids, 1)
            self.chain_ids = list(range(first, first + self.chains))
        self.chain_ids = [
            check_integer("chain_ids", n, 1) for n in self._expand_by_chain("chain_ids", True)
        ]
        if len(set(self.chain_ids)) < self.chains:
            raise UsageError(f"chain_ids is {self.chain_ids}; expected distinct ids")
        self.inits = list(map(check_init, self._expand_by_chain("inits", _is_list(self.inits))))
        self.step_size = self._expand_by_chain("step_size", bool(np.ndim(self.step_size)))
        if not all(isinstance(x, Real) and 0 < float(x) < math.inf for x in self.step_size):
            raise UsageError(f"step_size is {self.step_size}; expected positive numbers")
        self._resolve_metric()

    def _resolve_draw_count(self) -> None:
        default_count, target = _STAN_ITERATIONS, self.target_ess
        if target is not None:
            if isinstance(target, bool) or not (isinstance(target, Real) and 0 < target < 1e7):
                raise UsageError(f"target_ess is {target!r}; expected a number between 0 and 1e7")
            self.target_ess = float(target)
            draw_count = math.ceil(_MAX_DRAWS_PER_ESS * self.target_ess / self.chains)
            default_count = min(max(draw_count, _MIN_DRAW_LIMIT) * self.thin, _MAX_INTEGER // 2)
        self.iter_sampling = default_count if self.iter_sampling is None else self.iter_sampling

    def _resolve_metric(self) -> None:
        if self.metric not in _METRICS:
            raise UsageError(f"metric is {self.metric!r}; expected one of {', '.join(_METRICS)}")
        value = self.inv_metric
        is_per_chain = _is_list(value) and len(value) > 0 and not isinstance(value[0], Real)
        if is_per_chain and _is_list(value[0]) and np.ndim(value[0]) == 1:
            # A table is one diagonal for each chain, unless only a matrix makes sense.
            is_square = all(np.shape(row) == (len(value),) for row in value)
            is_dense = self.metric == "dense_e" or (is_square and len(value) != self.chains)
            is_per_chain = not is_dense
        self.inv_metric = list(
            map(_read_inv_metric, self._expand_by_chain("inv_metric", is_per_chain))
        )
        implied = {("diag_e", "dense_e")[m.ndim - 1] for m in self.inv_metric if m is not None}
        if len(names := (implied | {self.metric}) - {"auto"}) > 1:
            raise UsageError(f"metric and inv_metric imply different metrics: {sorted(names)}")
        is_short = self.iter_warmup is not None and self.iter_warmup < _MIN_METRIC_WARMUP
        has_stages = any(getattr(self, name) is not None for name in _STAGE_LENGTHS)
        for name, length in _STAGE_LENGTHS.items():
            setattr(self, name, length if getattr(self, name) is None else getattr(self, name))
        if names or is_short or has_stages or not self.adapt_engaged:
            self.select_stan_adaptation(*names)

    def select_stan_adaptation(self, metric: str = "diag_e") -> None:
        self.metric = metric
        self.iter_warmup = _STAN_ITERATIONS if self.iter_warmup is None else self.iter_warmup
        self._fit_warmup_stages()

    def check_dimension(self, dimension: int) -> None:
        for inv_metric in self.inv_metric:
            if inv_metric is not None and len(inv_metric) != dimension and not self.fixed_param:
                raise UsageError(f"inv_metric has {len(inv_metric)} entries; expected {dimension}")

    @property
    def max_warmup(self) -> int:
        if self.fixed_param:
            return 0
        return MAX_AUTO_WARMUP if self.iter_warmup is None else self.iter_warmup

    def _expand_by_chain(self, name: str, is_per_chain: bool) -> list[Any]:
        value = getattr(self, name)
        if is_per_chain and len(value) != self.chains:
            raise UsageError(f"{name} has {len(value)} entries, for {self.chains} chain(s)")
        return list(value) if is_per_chain else [value] * self.chains

    def _fit_warmup_stages(self) -> None:
        """Make the three stages fit in warmup, with step size adaptation after the last metric."""
        warmup, requested = self.iter_warmup, self.adapt_step_size
        if warmup < _MIN_METRIC_WARMUP or not self.adapt_engaged or self.fixed_param:
            return
        init_buffer, window = self.adapt_init_phase, self.adapt_metric_window
        term_buffer = max(requested, _MIN_FINAL_ITERATIONS)
        if init_buffer + window + term_buffer > warmup:
            init_buffer, term_buffer = (
                int(0.15 * warmup),
                max(int(0.1 * warmup), _MIN_FINAL_ITERATIONS),
            )
            window = warmup - init_buffer - term_buffer
        self.adapt_init_phase, self.adapt_metric_window, self.adapt_step_size = (
            init_buffer,
            window,
            term_buffer,
        )
        if requested < _MIN_FINAL_ITERATIONS:
            print(
                f"stanopencl: adapt_step_size={requested} is too short to adapt the step size to "
                f"the final metric; using adapt_init_phase={init_buffer}, "
                f"adapt_metric_window={window}, adapt_step_size={term_buffer}",
                file=sys.stderr,
            )

    @property
    def adapts_metric(self) -> bool:
        is_long = self.max_warmup >= _MIN_METRIC_WARMUP
        return is_long and self.adapt_engaged and self.metric != "unit_e"

    def replace_fields(self, **values: Any) -> "Settings":
        """Return a copy with `values`, which are in their validated form."""
        settings = copy.copy(self)
        vars(settings).update(values)
        return settings

    def convert_to_json(self) -> dict[str, Any]:
        """Return the options that give these settings, without the initial values."""
        omitted = ("inits", *(_STAGE_LENGTHS if self.metric == "auto" else ()))
        return {name: value for name, value in vars(self).items() if name not in omitted} | {
            "step_size": list(map(float, self.step_size)),
            "adapt_delta": float(self.adapt_delta),
            "inv_metric": [m if m is None else m.tolist() for m in self.inv_metric],
        }

    def count_saved_draws(self, iterations: int) -> int:
        return -(-iterations // self.thin)

    def build_config(self, chain: int) -> dict[str, Any]:
        """Return CmdStan's arguments for `chain`, nested as in its config file."""
        hmc = {
            "engine": {"value": "nuts", "nuts": {"max_depth": self.max_treedepth}},
            "metric": {"value": "diag_e" if self.metric == "auto" else self.metric},
            "stepsize": float(self.step_size[chain]),
            "stepsize_jitter": 0,
        }
        algorithm = {"value": "fixed_param"} if self.fixed_param else {"value": "hmc", "hmc": hmc}
        sample = {
            "num_samples": self.iter_sampling,
            "num_warmup": self.max_warmup,
            "save_warmup": self.save_warmup,
            "thin": self.thin,
            "adapt": {
                "engaged": self.adapt_engaged and not self.fixed_param,
                "gamma": 0.05,
                "delta": float(self.adapt_delta),
                "kappa": 0.75,
                "t0": 10,
                "init_buffer": self.adapt_init_phase,
                "term_buffer": self.adapt_step_size,
                "window": self.adapt_metric_window,
                "save_metric": self.adapt_engaged and not self.fixed_param,
            },
            "algorithm": algorithm,
            "num_chains": 1,
        }
        return build_config("sample", sample, self.chain_ids[chain], self.seed)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)


def check_init(value: Any) -> float | Data:
    """Return `value` as a radius for random unconstrained values, or as constrained values."""
    if isinstance(value, Real) and 0 <= float(value) < math.inf:
        return float(value)
    if isinstance(value, Mapping | str | PathLike | Data):
        return Data(value)
    raise UsageError(f"inits is {value!r}; expected a radius of 0 or more, a dict or a file")


def _read_inv_metric(value: Any) -> np.ndarray | None:
    if value is None:
        return None
    if isinstance(value, Mapping | str | PathLike):
        value = Data(value).get("inv_metric")
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        raise UsageError("inv_metric is not a vector or a matrix of numbers") from None
    if not np.isfinite(array).all() or not (
        (array > 0).all() if array.ndim == 1 else _is_positive_definite(array)
    ):
        raise UsageError(
            "inv_metric must be a diagonal with positive elements, or a symmetric positive "
            "definite matrix"
        )
    return array


def _is_positive_definite(matrix: np.ndarray) -> bool:
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or not np.allclose(matrix, matrix.T):
        return False
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True
