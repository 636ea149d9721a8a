"""Parses CmdStan's nested arguments, and finds those that only CmdStan implements."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stanopencl.runtime.errors import UsageError

# By name, which is unique within a method, except for `data_file` and `output_file`.
Arguments = dict[str, Any]


class _Choice(dict[str, Any]):
    """An argument whose value selects a group of further arguments."""


_LINE_SEARCH = dict.fromkeys(
    ("init_alpha", "tol_obj", "tol_rel_obj", "tol_grad", "tol_rel_grad", "tol_param"), float
)
_SAMPLE = {
    **dict.fromkeys(("num_samples", "num_warmup", "thin", "num_chains"), int),
    "save_warmup": bool,
    "adapt": {
        **dict.fromkeys(("engaged", "save_metric"), bool),
        **dict.fromkeys(("gamma", "delta", "kappa", "t0"), float),
        **dict.fromkeys(("init_buffer", "term_buffer", "window"), int),
    },
    "algorithm": _Choice(
        hmc={
            "engine": _Choice(nuts={"max_depth": int}, static={"int_time": float}),
            "metric": _Choice(unit_e={}, diag_e={}, dense_e={}),
            "metric_file": str,
            "stepsize": float,
            "stepsize_jitter": float,
        },
        fixed_param={},
    ),
}
_METHODS = _Choice(
    sample=_SAMPLE,
    optimize={
        "algorithm": _Choice(
            lbfgs={**_LINE_SEARCH, "history_size": int}, bfgs=_LINE_SEARCH, newton={}
        ),
        **dict.fromkeys(("jacobian", "save_iterations"), bool),
        "iter": int,
    },
    generate_quantities={"fitted_params": str, "num_chains": int},
    pathfinder={
        **_LINE_SEARCH,
        **dict.fromkeys(("history_size", "num_psis_draws", "num_paths", "num_draws"), int),
        **dict.fromkeys(("max_lbfgs_iters", "num_elbo_draws"), int),
        **dict.fromkeys(("save_single_paths", "psis_resample", "calculate_lp"), bool),
    },
    laplace={"mode": str, "jacobian": bool, "draws": int, "calculate_lp": bool},
    log_prob={"unconstrained_params": str, "constrained_params": str, "jacobian": bool},
)
_ROOT = {
    "method": _METHODS,
    "id": int,
    "data": {"file": str},
    "init": str,
    "random": {"seed": int},
    "output": {
        **dict.fromkeys(("file", "diagnostic_file", "profile_file"), str),
        **dict.fromkeys(("refresh", "sig_figs"), int),
        "save_cmdstan_config": bool,
    },
    "num_threads": int,
    "opencl": {"device": int, "platform": int},
}
_BOOLEANS = {"0": False, "false": False, "1": True, "true": True}
_TYPE_NAMES = {int: "an integer", float: "a number", bool: "0, 1, false or true"}
_CMDSTAN_METHODS = ("variational", "diagnose", "help", "help-all")
_SUPPORTED_VALUES = {
    "algorithm": ("hmc", "fixed_param", "lbfgs"),
    "engine": ("nuts",),
    "stepsize_jitter": (0,),
    "gamma": (0.05,),
    "kappa": (0.75,),
    "t0": (10,),
    "diagnostic_file": ("",),
    "save_iterations": (False,),
    "save_single_paths": (False,),
}
_INPUT_FILES = ("data_file", "init", "metric_file", "constrained_params", "unconstrained_params")
_MINIMUMS = {"id": 0, "num_chains": 1, "num_paths": 1, "refresh": 0, "sig_figs": -1}


def find_cmdstan_method(words: Sequence[str]) -> str | None:
    return next((w for w in words if w.removeprefix("method=") in _CMDSTAN_METHODS), None)


def parse_arguments(words: Sequence[str]) -> Arguments:
    """Look each word up in the innermost open group, and close groups until one has it."""
    arguments: Arguments = {}
    groups: list[tuple[str, Mapping[str, Any]]] = [("", _ROOT)]
    for word in words:
        name, separator, text = (f"method={word}" if word in _METHODS else word).partition("=")
        while groups and name not in groups[-1][1]:
            groups.pop()
        if not groups:
            raise UsageError(f"the argument {word} is unknown, or is outside of its group")
        group_name, node = groups[-1][0], groups[-1][1][name]
        if bool(separator) == (type(node) is dict):
            raise UsageError(
                f"the argument is {word}; expected {name}{'' if separator else '=VALUE'}"
            )
        if isinstance(node, _Choice):
            if text not in node:
                raise UsageError(f"{name} is {text!r}; expected one of {', '.join(node)}")
            if arguments.setdefault(name, text) != text:
                raise UsageError(f"{name} is given as both {arguments[name]} and {text}")
            groups.append((name, node[text]))
        elif isinstance(node, dict):
            groups.append((name, node))
        else:
            key = f"{group_name}_file" if name == "file" else name
            arguments[key] = _convert_value(name, text, node)
    if "method" not in arguments:
        raise UsageError(f"no method is given; expected info, or one of {', '.join(_METHODS)}")
    return arguments


def _convert_value(name: str, text: str, type_: type) -> Any:
    try:
        value = _BOOLEANS[text] if type_ is bool else type_(text)
    except (KeyError, ValueError):
        raise UsageError(f"{name} is {text!r}; expected {_TYPE_NAMES[type_]}") from None
    if name in _MINIMUMS and value < _MINIMUMS[name]:
        raise UsageError(f"{name} is {value}; expected at least {_MINIMUMS[name]}")
    return value


def find_unsupported(arguments: Arguments) -> str | None:
    """Return a description of the first argument that only CmdStan implements."""
    for name, values in _SUPPORTED_VALUES.items():
        if name in arguments and arguments[name] not in values:
            return f"{name}={arguments[name]}"
    if any(arguments.get(name, "").endswith(".R") for name in _INPUT_FILES):
        return "the R dump format"
    return "id=0" if arguments.get("id") == 0 else None


def add_chain_count(words: Sequence[str]) -> list[str]:
    """Add the `num_chains` that cmdstanpy omits with `fixed_param`, from the output's file list."""
    words = list(words)
    if {"method=sample", "algorithm=fixed_param", "output"} <= set(words) and not any(
        "num_chains=" in w for w in words
    ):
        files = (w for w in words[words.index("output") :] if w.startswith("file="))
        if (count := next(files, "").count(",") + 1) > 1:
            words.insert(words.index("method=sample") + 1, f"num_chains={count}")
    return words


def remove_parallel_arguments(words: Sequence[str]) -> list[str]:
    """Remove the arguments that CmdStan rejects if it is built without threads and OpenCL."""
    return [
        w
        for w in words
        if w.partition("=")[0] not in ("num_threads", "opencl", "device", "platform")
    ]


def expand_file_names(text: str, chain_ids: Sequence[int]) -> list[Path]:
    """Return a path for each chain, from a comma-separated list or from one name as a pattern."""
    if len(chain_ids) == 1:
        return [Path(text)]
    if "," not in text:
        stem, suffix = os.path.splitext(text)
        return [Path(f"{stem}_{chain_id}{suffix}") for chain_id in chain_ids]
    if len(names := text.split(",")) != len(chain_ids):
        raise UsageError(f"{text} names {len(names)} files, for {len(chain_ids)} chains")
    return list(map(Path, names))


def find_input_files(text: str, chain_ids: Sequence[int]) -> list[Path]:
    """Like `expand_file_names`, but all chains share the file `text` if none has its own."""
    paths = expand_file_names(text, chain_ids)
    return paths if "," in text or any(map(Path.exists, paths)) else [Path(text)] * len(paths)
