"""Runs a list of named passes, and dumps and verifies the IR between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stanopencl.analysis.races import verify_race_freedom
from stanopencl.ir.printer import format_program
from stanopencl.ir.program import PARTS, Program
from stanopencl.ir.verifier import VerificationError, verify_block
from stanopencl.runtime.errors import InternalError, UsageError


@dataclass(frozen=True)
class Pass:
    name: str
    transform: Callable[[Program], Program]
    is_required: bool = False  # otherwise the program is correct without it
    applies_to: Callable[[Program], bool] = lambda program: True
    # If there are any, it runs only after one of these passes has changed the call.
    triggers: tuple[str, ...] = ()


@dataclass(frozen=True)
class PassOptions:
    dump_directory: Path | None = None
    verify: bool = False
    disabled_passes: frozenset[str] = frozenset()


class PassManager:
    def __init__(self, pipeline: Sequence[Pass], options: PassOptions) -> None:
        """Raise `UsageError` if `options` disables an unknown or required pass."""
        self._pipeline, self._options = pipeline, options
        optional = dict.fromkeys(p.name for p in pipeline if not p.is_required)
        for name in sorted(options.disabled_passes - optional.keys()):
            problem = "is required" if any(p.name == name for p in pipeline) else "does not exist"
            raise UsageError(
                f"the pass {name!r} {problem}; these can be disabled: {', '.join(optional)}"
            )

    def run_passes(self, program: Program, start: int = 0, stop: int | None = None) -> Program:
        """Run the passes of the pipeline with indices from `start` up to `stop`."""
        if not start:
            self._inspect_program(program, 0, "lowering")
        effective: set[str] = set()
        for number, current in enumerate(self._pipeline[start:stop], start + 1):
            if current.name in self._options.disabled_passes or not current.applies_to(program):
                continue
            if current.triggers and effective.isdisjoint(current.triggers):
                continue
            before, program = program, current.transform(program)
            if tuple(program.call) != tuple(before.call):
                effective.add(current.name)
            self._inspect_program(program, number, current.name)
        return program

    def _inspect_program(self, program: Program, number: int, pass_name: str) -> None:
        if directory := self._options.dump_directory:
            directory.mkdir(parents=True, exist_ok=True)
            path = directory / f"{program.name}-{number:03}-{pass_name}.ir"
            path.write_text(format_program(program), encoding="utf-8")
        if self._options.verify:
            try:
                for part in PARTS:
                    verify_block(program.get_block(part))
                verify_race_freedom(program)
            except VerificationError as error:
                raise InternalError(f"in {program.name}, after {pass_name}: {error}") from error
