"""Stan's C++ model in a child process, with BridgeStan's methods. See `bridge.cpp`."""

import contextlib
import enum
import json
import operator
import os
import struct
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stanopencl.runtime.cmdstan.toolchain import SOURCE_NAME, build_bridge, build_sampler
from stanopencl.runtime.data.reader import Data, format_json
from stanopencl.runtime.errors import AFTER_FORK, DataError, FatalError, Rejection

_INTEGER = struct.Struct("=q")
_REQUEST = struct.Struct("=qqq")
_ERRORS = {1: Rejection, 2: FatalError}


class _Operation(enum.IntEnum):
    NAMES = 0
    UNCONSTRAINED_NAMES = 1
    DENSITY = 2
    GRADIENT = 3
    CONSTRAIN = 4
    UNCONSTRAIN = 5


class CmdStanModel:
    """A Stan program with its data, evaluated one point at a time. Thread-safe.

    `optimize=False` builds several times faster and runs many times slower. `name` is the file name
    in messages.
    """

    def __init__(
        self,
        stan_text: str,
        data: Any = None,
        seed: int = 1234,
        optimize: bool = True,
        name: str = SOURCE_NAME,
        stanc_options: Sequence[str] = (),
        user_header: str | None = None,
    ):
        if not 0 <= operator.index(seed) < 2**32:
            raise ValueError(f"seed is {seed}; expected an integer from 0 to {2**32 - 1}")
        data = Data(data)
        build_directory = build_bridge(
            stan_text, optimize, name, *stanc_options, user_header=user_header
        )
        inputs = json.loads((build_directory / "info.json").read_bytes())["inputs"]
        self.values = values = deepcopy(data.read_declared(inputs))
        self._name, self._text, self._user_header = name, stan_text, user_header
        self._counts: dict[tuple[bool, bool], int] = {}
        self._lock = threading.Lock()
        self._child = _ChildProcess(build_directory / "bridge", values, seed)
        self._finalizer = weakref.finalize(self, self._child.close)
        try:
            self._unconstrained_count = len(self.param_unc_names())
            self._constrained_count = self.param_num()
        except BaseException:
            self.close()
            raise

    def param_names(self, include_tp: bool = False, include_gq: bool = False) -> list[str]:
        return self._send_request(_Operation.NAMES, include_tp, include_gq).decode().splitlines()

    def param_unc_names(self) -> list[str]:
        return self._send_request(_Operation.UNCONSTRAINED_NAMES).decode().splitlines()

    def param_num(self, include_tp: bool = False, include_gq: bool = False) -> int:
        if (key := (bool(include_tp), bool(include_gq))) not in self._counts:
            self._counts[key] = len(self.param_names(*key))
        return self._counts[key]

    def param_unc_num(self) -> int:
        return self._unconstrained_count

    def log_density(self, theta: ArrayLike, propto: bool = True, jacobian: bool = True) -> float:
        point = _encode_point(theta, self._unconstrained_count)
        return float(
            np.frombuffer(self._send_request(_Operation.DENSITY, propto, jacobian, point))[0]
        )

    def log_density_gradient(
        self, theta: ArrayLike, propto: bool = True, jacobian: bool = True
    ) -> tuple[float, np.ndarray]:
        point = _encode_point(theta, self._unconstrained_count)
        result = np.frombuffer(self._send_request(_Operation.GRADIENT, propto, jacobian, point))
        return float(result[0]), result[1:].copy()

    def param_constrain(
        self, theta: ArrayLike, include_tp: bool = False, include_gq: bool = False, seed: int = 0
    ) -> np.ndarray:
        point = _encode_point(theta, self._unconstrained_count) + np.float64(seed).tobytes()
        return np.frombuffer(
            self._send_request(_Operation.CONSTRAIN, include_tp, include_gq, point)
        ).copy()

    def param_unconstrain(self, theta: ArrayLike) -> np.ndarray:
        point = _encode_point(theta, self._constrained_count)
        return np.frombuffer(self._send_request(_Operation.UNCONSTRAIN, point=point)).copy()

    def build_sampler(self) -> Path:
        """Return the path of CmdStan's executable for this program."""
        return build_sampler(self._text, self._name, user_header=self._user_header)

    def write_data(self, path: Path) -> None:
        path.write_text(format_json(self.values), encoding="utf-8")

    def close(self) -> None:
        """End the child process."""
        with self._lock if self._child.is_owned() else contextlib.nullcontext():
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_request(
        self,
        operation: _Operation,
        first_flag: bool = False,
        second_flag: bool = False,
        point: bytes = b"",
    ) -> bytes:
        # Check before locking: after `fork()`, the lock may be held by a thread that is gone.
        if not self._child.is_owned():
            raise RuntimeError(AFTER_FORK)
        request = _REQUEST.pack(operation, bool(first_flag), bool(second_flag)) + _encode_block(
            point
        )
        with self._lock:
            if not self._finalizer.alive:
                raise RuntimeError("the model is closed")
            if not self._child.is_running():
                status, result = self._child.start()
                if status:
                    self._child.stop()
                    raise DataError(self._decode_message(result))
            status, result = self._child.send_request(request)
        if status:
            raise _ERRORS[status](self._decode_message(result))
        return result

    def _decode_message(self, raw: bytes) -> str:
        text = raw.decode(errors="replace").replace(f"(in '{SOURCE_NAME}',", f"(in '{self._name}',")
        # Stan adds this prefix for each user function that the exception propagates through.
        while text.startswith("Exception: "):
            text = text.removeprefix("Exception: ")
        return text


class _ChildProcess:
    """The bridge's process and files. It can restart after a crash or an interrupted call."""

    def __init__(self, executable: Path, values: Mapping[str, Any], seed: int):
        self._owner_pid = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        # Anonymous files need no cleanup, however this process ends.
        with contextlib.ExitStack() as files:
            self._data = files.enter_context(tempfile.TemporaryFile())
            self._log = files.enter_context(tempfile.TemporaryFile(buffering=0))
            _write_data(self._data, values)
            self._files = files.pop_all()
        self._command = [str(executable), f"/dev/fd/{self._data.fileno()}", str(seed)]

    def is_owned(self) -> bool:
        return os.getpid() == self._owner_pid

    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> tuple[int, bytes]:
        self._data.seek(0)
        self._log.seek(0)
        self._log.truncate()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pass_fds=[self._data.fileno()],
        )
        return self.send_request(b"")

    def send_request(self, request: bytes) -> tuple[int, bytes]:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            status = _read_integer(process.stdout)
            printed = _read_bytes(process.stdout, _read_integer(process.stdout))
            result = _read_bytes(process.stdout, _read_integer(process.stdout))
        except (BrokenPipeError, EOFError):
            code = process.wait()
            self.stop()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()[-2000:]
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise FatalError(f"Stan's process {cause}" + (log and f":\n{log}")) from None
        except BaseException:
            # The unread part of this reply would be parsed as the next reply.
            self.stop()
            raise
        if printed:
            print(printed.decode(errors="replace"), end="", file=sys.stdout)
        return status, result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def close(self) -> None:
        if self.is_owned():
            self.stop()
            self._files.close()


def _encode_point(theta: ArrayLike, count: int) -> bytes:
    point = np.asarray(theta, np.float64)
    if point.shape != (count,):
        raise ValueError(f"the point has shape {point.shape}; expected ({count},)")
    return point.tobytes()


def _encode_block(content: bytes) -> bytes:
    return _INTEGER.pack(len(content)) + content


def _read_bytes(stream: IO[bytes], count: int) -> bytes:
    content = stream.read(count)
    if len(content) != count:
        raise EOFError
    return content


def _read_integer(stream: IO[bytes]) -> int:
    return _INTEGER.unpack(_read_bytes(stream, _INTEGER.size))[0]


def _write_data(file: IO[bytes], values: Mapping[str, Any]) -> None:
    arrays = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind != "c"
    }
    json_values = {name: value for name, value in values.items() if name not in arrays}
    file.write(_encode_block(format_json(json_values).encode()) + _INTEGER.pack(len(arrays)))
    for name, array in arrays.items():
        is_int = array.dtype.kind == "i"
        ints = array.astype(np.intc).tobytes("F") if is_int else b""
        reals = b"" if is_int else array.tobytes("F")
        for content in (name.encode(), np.array(array.shape, np.uintp).tobytes(), ints, reals):
            file.write(_INTEGER.pack(len(content)))
            file.write(content)
    file.flush()
