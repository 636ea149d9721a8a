"""Formats the promotion verdict and its diagnostics."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stanopencl.analysis.promotion import Blocker, Promotion
from stanopencl.frontend.source import Position


def _format_at_position(position: Position, text: str, format_file: Callable[[str], str]) -> str:
    return (
        f"{replace(position, file=format_file(position.file))}: {text}\n{position.format_excerpt()}"
    )


def describe_blockers(blockers: Sequence[Blocker], format_file: Callable[[str], str] = str) -> str:
    lines = []
    for blocker in blockers:
        lines.append(_format_at_position(blocker.position, blocker.reason, format_file))
        if blocker.dataflow_paths:
            lines.append(f"  holds back: {', '.join(blocker.dataflow_paths)}")
        else:
            lines.append("  no parameter reaches it, but the density cannot do without it")
        lines += [
            f"    {' -> '.join((*route, 'here'))}" for route in blocker.dataflow_paths.values()
        ]
        if blocker.advice:
            lines.append(f"  rewrite: {blocker.advice}")
    return "\n".join(lines)


def describe_prints(
    prints: Sequence[Position], format_file: Callable[[str], str] = str
) -> list[str]:
    text = 'note: this `print` shows nothing on the device; backend="stan" runs it'
    return [_format_at_position(position, text, format_file) for position in prints]


def format_verdict(file: str, promotion: Promotion, prints: Sequence[Position]) -> str:
    if promotion.is_promoted:
        summary = f"{file}: promoted: the density and its gradient run whole on the OpenCL device"
        return "\n".join([summary, *describe_prints(prints)])
    summary = f"{file}: not promoted: it will run on CmdStan, on the CPU"
    return f"{summary}\n{describe_blockers(promotion.blockers)}"
