"""Where each variable lives, which data is copied, and which lines each kernel runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from stanopencl.analysis.serial import describe_dependences, explain_serial_loops
from stanopencl.codegen.module import get_copied_data
from stanopencl.compiler import Compilation
from stanopencl.frontend import tree
from stanopencl.frontend.source import Position
from stanopencl.frontend.walk import walk_tree
from stanopencl.ir.program import PARTS
from stanopencl.ir.schedule import Kernel

_BLOCKS = ("data", "transformed_data", "parameters", "transformed_parameters", "model")


def collect_facts(compiled: Compilation) -> dict[str, Any]:
    """Return the explanation as JSON values."""
    copied = [array.name for array in get_copied_data(compiled.programs)]
    host_loops = compiled.programs[0].find_host_loops() if compiled.programs else {}
    return {
        "file": compiled.file,
        "promoted": compiled.promotion.is_promoted,
        "blockers": [
            {
                **_describe_position(blocker.position),
                "reason": blocker.reason,
                "parameters": list(blocker.dataflow_paths),
                "routes": {name: list(route) for name, route in blocker.dataflow_paths.items()},
                "rewrite": blocker.advice,
            }
            for blocker in compiled.promotion.blockers
        ],
        "skipped_prints": [_describe_position(position) for position in compiled.prints],
        "variables": list(_describe_variables(compiled, {name.split(".")[0] for name in copied})),
        "copied_data": copied,
        "kernels": [
            {
                "name": step.name,
                "runs": "at load" if part == "setup" else "in each gradient",
                "parallel": not isinstance(step, Kernel) or step.is_parallel,
                "lines": [_describe_position(position) for position in step.positions],
                "serial_loops": [
                    {**_describe_position(position), "reason": reason}
                    for position, reason in (
                        explain_serial_loops(step.loop) if isinstance(step, Kernel) else ()
                    )
                ],
                "host_loops": [
                    {**_describe_position(position), "reason": describe_dependences(loop.source)}
                    for loop in host_loops[step]
                    if (position := loop.source.position)
                ],
            }
            for gradient in compiled.programs[:1]
            for part in PARTS
            for step in gradient.get_steps(part)
            if not (isinstance(step, Kernel) and step.version_of)
        ],
    }


def _describe_position(position: Position) -> dict[str, Any]:
    location = {"file": position.file, "line": position.line, "column": position.column}
    return {**location, "source": position.text.strip()}


def _describe_variables(compiled: Compilation, copied: set[str]) -> Iterator[dict[str, Any]]:
    for block in _BLOCKS:
        is_data = block.endswith("data")
        statements = getattr(compiled.source, block)
        for s in (
            statements if is_data else (node for outer in statements for node in walk_tree(outer))
        ):
            if isinstance(s, tree.Declaration):
                device = s.name in copied if is_data else compiled.promotion.is_promoted
                yield {
                    "name": s.name,
                    "block": block.replace("_", " "),
                    "placement": "device" if device else "host",
                    "reaches_blocker": s.name in compiled.promotion.demoted,
                }


def format_explanation(explanation: dict[str, Any]) -> str:
    variables = explanation["variables"]
    width = max((len(variable["name"]) for variable in variables), default=0)
    lines = ["variables:"]
    for v in variables:
        cause = "  reaches a blocker" * v["reaches_blocker"]
        lines.append(f"  {v['name']:{width}}  {v['placement']:6}  {v['block']}{cause}")
    lines.append(
        f"copied to the device, once: {', '.join(explanation['copied_data']) or 'nothing'}"
    )
    if explanation["kernels"]:
        lines.append("kernels (at load, small and independent ones are joined into one launch):")
    for kernel in explanation["kernels"]:
        mode = "parallel" if kernel["parallel"] else "serial"
        lines.append(f"  {kernel['name']}: {mode}, {kernel['runs']}")
        lines += (
            f"    launched in each iteration of {loop['file']}:{loop['line']}: {loop['reason']}"
            for loop in kernel["host_loops"]
        )
        lines += format_source_lines([kernel])
    if any(kernel["serial_loops"] for kernel in explanation["kernels"]):
        lines.append(
            "A serial loop runs on one work-item, where a CPU is several times faster than a GPU.\n"
            "Unless --device is given, sampling takes the device with the lower estimated time."
        )
    return "\n".join(lines)


def format_source_lines(kernels: Sequence[dict[str, Any]]) -> list[str]:
    """Return the source lines that `kernels` run, with the reason for each serial loop."""
    entries: dict[tuple[str, int], dict[str, None]] = {}
    for kernel in kernels:
        for line_info in kernel["lines"]:
            text = f"    {line_info['file']}:{line_info['line']}: {line_info['source']}"
            entries.setdefault((line_info["file"], line_info["line"]), {text: None})
        for line_info in kernel["serial_loops"]:
            entries[line_info["file"], line_info["line"]][
                f"      serial: {line_info['reason']}"
            ] = None
    return [line for key in sorted(entries) for line in entries[key]]
