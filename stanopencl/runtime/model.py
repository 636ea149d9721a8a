"""The base of every generated `StanModel`: BridgeStan's methods, on OpenCL or on CmdStan."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from stanopencl.runtime.abi import Option, encode_density_options
from stanopencl.runtime.cmdstan.bridge import CmdStanModel
from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.description import Program, Sizes, collect_sizes
from stanopencl.runtime.errors import AFTER_FORK, DataError, Rejection, Unavailable, UsageError
from stanopencl.runtime.hessian import GradientFunction, compute_hessian, multiply_hessian
from stanopencl.runtime.host_quantities import HostQuantities
from stanopencl.runtime.modules import create_empty_model, register_model_class
from stanopencl.runtime.variables import Variable

if TYPE_CHECKING:
    from stanopencl.runtime.cmdstan.fixed_data import FixedData
    from stanopencl.runtime.execution.engine import Engine
    from stanopencl.runtime.opencl.matrix import DeviceMatrix

_PointErrors = dict[int, Rejection] | None  # by the index of the point


class Model:
    """A Stan program with its data.

    Each method that takes a point also takes a `(chains, D)` array of points. In such a batch, a
    rejected point raises nothing: its density is -inf and its other results are NaN.
    """

    # Defined by the generated module.
    _source: ClassVar[str]
    _file: ClassVar[str]
    _text: ClassVar[str]
    _fixed_data: ClassVar["FixedData | None"] = None  # if transformed data is random
    _user_header: str | None = None  # the default is for a model that an older release pickled
    _blockers: ClassVar[str] = ""
    _notes: ClassVar[tuple[str, ...]] = ()
    _quantities_backend: ClassVar[str]  # where generated quantities run: device, host, stan or none
    _generate_quantities: ClassVar[Callable[[dict[str, Any], Any], dict[str, Any]]]
    _get_programs: ClassVar[Callable[[], Mapping[str, Callable[[Sizes], Program]]]]
    _prepare_data: ClassVar[Callable[[Data, int], dict[str, Any]]]
    _get_variables: ClassVar[Callable[[Sizes], tuple[tuple[Variable, ...], ...]]]

    def __init__(
        self,
        data: Any = None,
        *,
        seed: int = 1234,
        backend: str | None = None,
        device: str | None = None,
        chains: int | None = None,
        user_header: str | os.PathLike[str] | None = None,
        **unknown_options: object,
    ) -> None:
        """Load `data`. Without `device`, choose the fastest one for sampling `chains` chains."""
        if unknown_options:
            raise UsageError(f"StanModel has no option {', '.join(sorted(unknown_options))}")
        if backend not in (None, "opencl", "stan"):
            raise UsageError(f'backend is {backend!r}; expected "opencl", "stan" or None')
        self._user_header = os.path.abspath(user_header) if user_header else None
        self.backend = "opencl"
        self.device: str | None = None
        self._device_request = device, chains
        self._reset_connections()
        self._data, self._seed = Data(data), seed
        self._values: dict[str, Any] = {}  # the data, until it is uploaded
        reason = "that backend was requested"
        if backend != "stan":
            try:
                self._start_opencl()
                return
            except Unavailable as error:
                if backend == "opencl" or (device is not None and not self._blockers):
                    raise
                reason, self._values = str(error), {}
        self._print_notice(f"runs on CmdStan, on the CPU, because {reason}")
        self.backend = "stan"
        self._unconstrained_count, self._constrained_count = (
            self.stan.param_unc_num(),
            self.stan.param_num(),
        )

    @classmethod
    def create_stan_reference(cls, data: Any, seed: int) -> "Model":
        """Return this model on CmdStan, with the transformed data that `seed` gives on OpenCL."""
        if not (fixed_data := cls._fixed_data):
            return cls(data, seed=seed, backend="stan")
        data = Data(data)
        data = fixed_data.extend_data(data, cls._prepare_data(data, seed))
        return type(cls.__name__, (cls,), {"_text": fixed_data.text})(
            data, seed=seed, backend="stan"
        )

    def _reset_connections(self) -> None:
        self._lock, self._owner_pid = threading.RLock(), os.getpid()
        self._engine: Engine | None = None
        self._stan: CmdStanModel | None = None
        self._closed = False

    def __init_subclass__(cls) -> None:
        if "_source" in vars(cls):
            register_model_class(cls._source, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a generated class as its module's source, which may have no file to import."""
        generated = "_source" in vars(type(self))
        if generated and not self._source:
            raise TypeError("to pickle this model, import its module or use stanopencl.load")
        with self._get_lock():
            transient = ("_lock", "_engine", "_stan", "_host_quantities")
            state = {
                k: v for k, v in vars(self).items() if k not in transient and "_opencl__" not in k
            }
            if self._engine:
                state["_values"] = self._engine.download_data()
        return (
            (create_empty_model, (self._source,), state)
            if generated
            else (object.__new__, (type(self),), state)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Defer connecting until first use: a process pool hangs if unpickling raises."""
        vars(self).update(state)
        self._reset_connections()

    def _get_lock(self) -> "threading.RLock":
        """Return the model's lock. Raise `RuntimeError` after `fork()` or `close()`."""
        if os.getpid() != self._owner_pid:
            raise RuntimeError(AFTER_FORK)
        if self._closed:
            raise RuntimeError("the model is closed")
        return self._lock

    @property
    def file(self) -> str:
        return self._file

    @property
    def text(self) -> str:
        return self._text

    @property
    def engine(self) -> "Engine":
        with self._get_lock():
            self._engine = self._engine or self._create_engine()
            return self._engine

    @property
    def stan(self) -> CmdStanModel:
        with self._get_lock():
            if not self._stan:
                fixed_data = self._fixed_data if self.backend == "opencl" else None
                text = fixed_data.text if fixed_data else self._text
                self._stan = CmdStanModel(
                    text, self._data, self._seed, name=self._file, user_header=self._user_header
                )
                self._data = Data(self._stan.values)
            return self._stan

    @cached_property
    def _host_quantities(self) -> HostQuantities:
        inputs, generated = self._select_variables(True, False), self._blocks[2]
        return HostQuantities(type(self)._generate_quantities, self._host_values, inputs, generated)

    def _print_notice(self, text: str) -> None:
        print(f"stanopencl: {self._file} {text}", file=sys.stderr)

    def _start_opencl(self) -> None:
        if self._blockers:
            raise Unavailable(f"it is not promoted:\n{self._blockers}")
        self._values = type(self)._prepare_data(self._data, self._seed)
        self._sizes = collect_sizes(self._values)
        self._blocks = type(self)._get_variables(self._sizes)
        for variable in (v for block in self._blocks for v in block):
            if (size := variable.get_min_size()) < 0:
                raise DataError(f"with this data {variable.name} has a size of {size}")
        self._unconstrained_count, self._constrained_count = self.param_unc_num(), self.param_num()
        self._host_values = self._retain_host_values()
        stan_data = self._data if self._quantities_backend == "stan" else Data()
        if self._quantities_backend == "stan" and self._fixed_data:
            stan_data = self._fixed_data.extend_data(stan_data, self._values)
        self._engine = self._create_engine()
        self._data = deepcopy(stan_data)
        if location := {"host": "NumPy", "stan": "CmdStan"}.get(self._quantities_backend):
            self._print_notice(
                "has generated quantities that are not implemented for OpenCL, "
                f"so they run on {location}"
            )
        for note in self._notes:
            print(note, file=sys.stderr)

    def _retain_host_values(self) -> dict[str, Any]:
        """Return the data that code on NumPy reads after the upload."""
        return deepcopy(self._values) if self._quantities_backend == "host" else {}

    def _count_constrain_results(self) -> int:
        return self.param_num(include_tp=True)

    def _create_engine(self) -> "Engine":
        # Imported here because a model on CmdStan must work without an OpenCL loader.
        from stanopencl.runtime.execution.engine import Engine
        from stanopencl.runtime.execution.sampler_schedule import choose_fastest_device
        from stanopencl.runtime.opencl.context import get_context

        (device, chains), programs, reason = self._device_request, type(self)._get_programs(), ""
        if chains and device is None:
            info, reason = choose_fastest_device(
                programs["gradient"], self._sizes, self._unconstrained_count, chains
            )
            device = info.id
        lengths = {
            "gradient": (self._unconstrained_count, 1 + self._unconstrained_count),
            "density": (self._unconstrained_count, 1),
            "constrain": (self._unconstrained_count, self._count_constrain_results()),
            "unconstrain": (self._constrained_count, self._unconstrained_count),
            "generate": (
                self._unconstrained_count + 1,
                _count_elements(self._select_variables(True, True)),
            ),
        }
        engine = Engine(get_context(device), programs, lengths, self._sizes, self._values)
        try:
            self._copy_data(partial(engine.upload, self._values))
            engine.get_executable("gradient")
        except BaseException:
            engine.close()
            raise
        self._values, self.device = {}, str(engine.context.info)
        self._print_notice(f"runs on OpenCL device {self.device}{reason and ', '}{reason}")
        return engine

    def _copy_data(self, upload: Callable[..., "DeviceMatrix"]) -> None:
        """Call `upload` for each array that the programs read. Generated modules override this."""

    def _evaluate_on_device(
        self, program: str, points: np.ndarray, options: int, raise_on_rejection: bool
    ) -> np.ndarray:
        assert self._engine is not None
        return self._engine.evaluate(program, points, options, raise_on_rejection)

    def _evaluate_on_stan(
        self,
        program: str,
        points: np.ndarray,
        options: int,
        raise_on_rejection: bool,
        errors: _PointErrors = None,
    ) -> np.ndarray:
        stan = self.stan
        flags = {
            "propto": bool(options & Option.PROPTO),
            "jacobian": bool(options & Option.JACOBIAN),
        }
        include_tp = bool(options & Option.INCLUDE_TP)
        programs: dict[str, tuple[Callable[[], int], Callable[[np.ndarray], Any]]] = {
            "gradient": (
                lambda: 1 + self._unconstrained_count,
                lambda x: np.append(*stan.log_density_gradient(x, **flags)),
            ),
            "density": (lambda: 1, lambda x: stan.log_density(x, **flags)),
            "constrain": (
                lambda: stan.param_num(include_tp),
                lambda x: stan.param_constrain(x, include_tp),
            ),
            "unconstrain": (lambda: self._unconstrained_count, stan.param_unconstrain),
            "generate": (
                lambda: stan.param_num(True, True),
                lambda x: stan.param_constrain(x[:-1], True, True, seed=int(x[-1] * 2**32)),
            ),
        }
        length, evaluate_point = programs[program]
        rejected_value = -np.inf if program in ("gradient", "density") else np.nan
        return _evaluate_points(
            evaluate_point, points, length(), raise_on_rejection, rejected_value, errors
        )

    def _generate_on_host(
        self,
        program: str,
        points: np.ndarray,
        options: int,
        raise_on_rejection: bool,
        errors: _PointErrors = None,
    ) -> np.ndarray:
        constrained = self._evaluate_on_device(
            "constrain", points[:, :-1], Option.INCLUDE_TP, raise_on_rejection
        )

        def generate_row(x: np.ndarray) -> np.ndarray:
            if len(x) > 1 and np.isnan(x[:-1]).all():
                raise Rejection("the point was rejected")
            return np.append(x[:-1], self._host_quantities(x[:-1], x[-1]))

        length = _count_elements(self._select_variables(True, True))
        return _evaluate_points(
            generate_row,
            np.column_stack([constrained, points[:, -1]]),
            length,
            raise_on_rejection,
            np.nan,
            errors,
        )

    def _run_program(
        self,
        program: str,
        theta: ArrayLike,
        options: int,
        keys: ArrayLike | None = None,
        errors: _PointErrors = None,
    ) -> np.ndarray:
        """Return the results, with as many axes as `theta`. The caller holds the lock."""
        length = self._constrained_count if program == "unconstrain" else self._unconstrained_count
        points = np.asarray(theta, np.float64)
        if points.ndim not in (1, 2) or points.shape[-1] != length:
            raise ValueError(
                f"the point has shape {points.shape}; expected ({length},) or (chains, {length})"
            )
        if self._engine is None and self.backend == "opencl":
            self._engine = self._create_engine()
        evaluate: Callable[..., np.ndarray] = (
            self._evaluate_on_stan if self.backend == "stan" else self._evaluate_on_device
        )
        if keys is not None:
            points = np.concatenate([points, np.asarray(keys)[..., None]], axis=-1)
            if self.backend == "stan" or self._quantities_backend == "stan":
                evaluate = partial(self._evaluate_on_stan, errors=errors)
            elif self._quantities_backend == "host":
                evaluate = partial(self._generate_on_host, errors=errors)
        if points.ndim == 2:
            return evaluate(program, points, options, False)
        return evaluate(program, points[None], options, True)[0]

    def log_density(
        self, theta_unc: ArrayLike, *, propto: bool = True, jacobian: bool = True
    ) -> float | np.ndarray:
        with self._get_lock():
            return _extract_density(
                self._run_program("density", theta_unc, encode_density_options(propto, jacobian))
            )

    def log_density_gradient(
        self,
        theta_unc: ArrayLike,
        *,
        propto: bool = True,
        jacobian: bool = True,
        out: np.ndarray | None = None,
    ) -> tuple[float | np.ndarray, np.ndarray]:
        with self._get_lock():
            results = self._run_program(
                "gradient", theta_unc, encode_density_options(propto, jacobian)
            )
            return _extract_density(results), _copy_to_output(results[..., 1:], out)

    def log_density_hessian(
        self,
        theta_unc: ArrayLike,
        *,
        propto: bool = True,
        jacobian: bool = True,
        out_grad: np.ndarray | None = None,
        out_hess: np.ndarray | None = None,
    ) -> tuple[float | np.ndarray, np.ndarray, np.ndarray]:
        """Return the density, its gradient, and its Hessian from differences of the gradient."""
        density, gradient = self.log_density_gradient(
            theta_unc, propto=propto, jacobian=jacobian, out=out_grad
        )
        hessian = np.full((*gradient.shape, gradient.shape[-1]), np.nan)
        self._differentiate_gradient(
            lambda function, point, _: compute_hessian(function, point),
            theta_unc,
            density,
            jacobian,
            hessian,
        )
        return density, gradient, _copy_to_output(hessian, out_hess)

    def log_density_hessian_vector_product(
        self,
        theta_unc: ArrayLike,
        v: ArrayLike,
        *,
        propto: bool = True,
        jacobian: bool = True,
        out: np.ndarray | None = None,
    ) -> tuple[float | np.ndarray, np.ndarray]:
        """Return the density, and the product of its Hessian with `v`, of `theta_unc`'s shape."""
        vectors = np.asarray(v, np.float64)
        if vectors.shape != np.shape(theta_unc) or not np.isfinite(vectors).all():
            raise ValueError(f"v must be a finite array of shape {np.shape(theta_unc)}")
        density = self.log_density_gradient(theta_unc, propto=propto, jacobian=jacobian)[0]
        product = np.full(vectors.shape, np.nan)
        self._differentiate_gradient(
            lambda function, point, index: multiply_hessian(function, point, vectors[index][None])[
                0
            ],
            theta_unc,
            density,
            jacobian,
            product,
        )
        return density, _copy_to_output(product, out)

    def _differentiate_gradient(
        self,
        differentiate: Callable[[GradientFunction, np.ndarray, tuple[int, ...]], np.ndarray],
        theta_unc: ArrayLike,
        density: float | np.ndarray,
        jacobian: bool,
        results: np.ndarray,
    ) -> None:
        """Store `differentiate` of each point in `results`. Skip the rejected ones of a batch."""

        def compute_gradients(neighbors: np.ndarray) -> np.ndarray:
            return self.log_density_gradient(neighbors, jacobian=jacobian)[1]

        points = np.asarray(theta_unc, np.float64)
        for index, value in np.ndenumerate(density):
            with suppress(Rejection) if points.ndim == 2 else nullcontext():
                if points.ndim == 1 or value > -np.inf:
                    results[index] = differentiate(compute_gradients, points[index], index)

    def param_constrain(
        self,
        theta_unc: ArrayLike,
        *,
        include_tp: bool = False,
        include_gq: bool = False,
        out: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """Return the constrained values. `include_gq` requires `rng`, from `new_rng`."""
        if include_gq and rng is None:
            raise ValueError("include_gq needs rng, such as model.new_rng(seed)")
        keys = rng.random(np.shape(theta_unc)[:-1]) if rng and include_gq else None
        values = self.constrain_with_keys(theta_unc, keys, include_tp, include_gq)
        return values if out is None else _copy_to_output(values, out)

    def new_rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(seed)

    def constrain_with_keys(
        self,
        theta_unc: ArrayLike,
        keys: ArrayLike | None,
        include_tp: bool,
        include_gq: bool,
        errors: _PointErrors = None,
    ) -> np.ndarray:
        """Constrain each point, with random numbers determined by its entry of `keys`, in [0, 1).

        Generated quantities that run on NumPy or CmdStan store their rejections in `errors`.
        """
        count = self.param_num(include_tp=include_tp)
        with self._get_lock():
            if not include_gq or self._quantities_backend == "none":
                results = self._run_program(
                    "constrain", theta_unc, Option.INCLUDE_TP * bool(include_tp)
                )
                return results[..., :count].copy()
            results = self._run_program("generate", theta_unc, 0, keys, errors)
            return np.delete(results, slice(count, self.param_num(include_tp=True)), axis=-1)

    def param_unconstrain(self, theta: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
        with self._get_lock():
            return _copy_to_output(self._run_program("unconstrain", theta, 0), out)

    def _select_variables(self, include_tp: bool, include_gq: bool) -> list[Variable]:
        selections = zip(self._blocks, (True, include_tp, include_gq), strict=True)
        return [variable for block, is_selected in selections if is_selected for variable in block]

    def _uses_stan_metadata(self, include_gq: bool) -> bool:
        return self.backend == "stan" or (include_gq and self._quantities_backend == "stan")

    def param_num(self, *, include_tp: bool = False, include_gq: bool = False) -> int:
        if self._uses_stan_metadata(include_gq):
            return self.stan.param_num(include_tp, include_gq)
        return _count_elements(self._select_variables(include_tp, include_gq))

    def param_unc_num(self) -> int:
        if self.backend == "stan":
            return self._unconstrained_count
        return sum(variable.count_elements(free=True) for variable in self._blocks[0])

    def param_names(self, *, include_tp: bool = False, include_gq: bool = False) -> list[str]:
        if self._uses_stan_metadata(include_gq):
            return self.stan.param_names(include_tp, include_gq)
        return [
            name
            for v in self._select_variables(include_tp, include_gq)
            for name in v.get_column_names(free=False)
        ]

    def param_unc_names(self) -> list[str]:
        if self.backend == "stan":
            return self.stan.param_unc_names()
        return [
            name for variable in self._blocks[0] for name in variable.get_column_names(free=True)
        ]

    def close(self) -> None:
        """Free the device memory, and end CmdStan's process."""
        if os.getpid() == self._owner_pid:
            with self._lock:
                self._closed = True
                for resource in (self._engine, self._stan):
                    if resource:
                        resource.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _count_elements(variables: list[Variable]) -> int:
    return sum(variable.count_elements(free=False) for variable in variables)


def _evaluate_points(
    evaluate_point: Callable[[np.ndarray], Any],
    points: np.ndarray,
    length: int,
    raise_on_rejection: bool,
    rejected_value: float,
    errors: _PointErrors,
) -> np.ndarray:
    """Evaluate each of `points`. A rejected point's row is `rejected_value` followed by NaN."""
    results = np.full((len(points), length), np.nan)
    for index, (point, result) in enumerate(zip(points, results, strict=True)):
        try:
            result[:] = evaluate_point(point)
        except Rejection as error:
            if raise_on_rejection:
                raise
            if errors is not None:
                errors[index] = error.with_traceback(None)
            result[:1] = rejected_value
    return results


def _extract_density(results: np.ndarray) -> float | np.ndarray:
    return float(results[0]) if results.ndim == 1 else results[:, 0].copy()


def _copy_to_output(values: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    if out is None:
        return values
    if not isinstance(out, np.ndarray) or out.shape != values.shape or out.dtype != np.float64:
        raise ValueError(f"out must be a float64 array of shape {values.shape}")
    out[...] = values
    return out
