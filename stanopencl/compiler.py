"""Compiles a Stan program to a generated module and a promotion verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePath

from stanopencl.analysis.hints import Hints
from stanopencl.analysis.promotion import Blocker, Promotion, decide_promotion
from stanopencl.codegen.module import (
    render_deferred_module,
    render_fallback_module,
    render_promoted_module,
)
from stanopencl.frontend import tree
from stanopencl.frontend.checker import check_program
from stanopencl.frontend.depth import run_on_deep_stack
from stanopencl.frontend.flags import Flags, find_flag_names, list_scalar_ints
from stanopencl.frontend.source import Position, StanError
from stanopencl.host.prepare import find_unsupported_calls
from stanopencl.ir.program import Program
from stanopencl.lowering.program import LoweredProgram, Routine, lower_program
from stanopencl.lowering.values import ProgramTooLarge
from stanopencl.passes.loops.row_sharding import IndivisibleRows
from stanopencl.passes.manager import PassManager, PassOptions
from stanopencl.pipeline import DIFFERENTIATION_START, PIPELINE
from stanopencl.report import describe_blockers, describe_prints
from stanopencl.runtime.cmdstan.toolchain import is_accepted_by_stanc
from stanopencl.runtime.errors import InternalError

MIN_DEFERRED_STATEMENTS = 2000  # beyond which compiling every branch takes seconds


@dataclass(frozen=True)
class Compilation:
    file: str
    source: tree.Program
    module: str
    promotion: Promotion
    programs: Sequence[Program] = ()  # the gradient's first
    prints: Sequence[Position] = ()
    omits_transformed_parameters: bool = False  # from the results of the constrain program
    is_deferred: bool = False


@run_on_deep_stack
def compile_program(
    parsed: tree.Program,
    file: str,
    hints: Hints | None = None,
    options: PassOptions | None = None,
    flags: Flags | None = None,
    shards_rows: bool = False,
) -> Compilation:
    """Raise `StanError` if the program is invalid, unless the installed CmdStan accepts it.

    With `flags`, the module leaves out the branches that cannot run for data in those intervals.
    With `shards_rows`, its density covers one rank's rows, or `IndivisibleRows` is raised.
    """
    manager = PassManager(PIPELINE, options or PassOptions())
    try:
        source, hints = check_program(parsed), hints or {}
    except StanError as error:
        if not is_accepted_by_stanc(parsed.text, parsed.allows_undefined):
            raise
        summary = error.message.partition("\n")[0].partition("; ")[0]
        reason = f"the installed CmdStan accepts this, but in Stan 2.40 {summary}"
        promotion = Promotion((Blocker(error.position, reason, None, {}),), frozenset())
        return _compile_fallback(file, parsed, promotion)
    try:
        lowered, promotion = _lower_and_promote(source, file, hints, flags)
        if promotion.is_promoted:
            programs = _schedule_programs(lowered, hints, manager, shards_rows)
            omits_transformed = _reads_shards(programs, "constrain") and not any(
                find_unsupported_calls(source, s) for s in source.transformed_parameters
            )
            if omits_transformed or _reads_shards(programs, "generate"):
                # The last statement of constrain computes the transformed parameters.
                block = lowered.constrain.block[: -1 if omits_transformed else None]
                constrain = replace(lowered.constrain, block=block)
                lowered = replace(lowered, constrain=constrain, generate=None)
                programs = _schedule_programs(lowered, hints, manager, shards_rows)
            notes = describe_prints(lowered.prints, _get_file_name)
            module = render_promoted_module(file, source, lowered, programs, notes)
            return Compilation(
                file, source, module, promotion, programs, lowered.prints, omits_transformed
            )
    except ProgramTooLarge as error:
        reason = f"with its functions inlined the model {error.exceeded_limit}"
        promotion = Promotion((Blocker(error.position, reason, None, {}),), frozenset())
    except (InternalError, IndivisibleRows, OSError):
        raise
    except Exception as error:
        raise _create_internal_error(file, error) from error
    return _compile_fallback(file, source, promotion)


@run_on_deep_stack
def defer_compilation(
    parsed: tree.Program, file: str, min_statement_count: int = MIN_DEFERRED_STATEMENTS
) -> Compilation | None:
    """Return a module that compiles the program at load, for the branches that the data selects.

    Return None unless the program is valid and that large, has flags, and has no blocker.
    """
    if find_flag_names(parsed).isdisjoint(list_scalar_ints(parsed)):
        return None
    try:
        source = check_program(parsed)
        survey, promotion = _lower_and_promote(source, file, {}, None, is_survey=True)
    except (StanError, ProgramTooLarge):
        return None
    except Exception as error:
        raise _create_internal_error(file, error) from error
    if not promotion.is_promoted or survey.statement_count < min_statement_count:
        return None
    module = render_deferred_module(file, source)
    return Compilation(file, source, module, promotion, prints=survey.prints, is_deferred=True)


def _lower_and_promote(
    source: tree.Program, file: str, hints: Hints, flags: Flags | None, is_survey: bool = False
) -> tuple[LoweredProgram, Promotion]:
    runs_on_host = cache(lambda expression: not find_unsupported_calls(source, expression))
    lowered = lower_program(source, Position(file, 1, 1, ""), runs_on_host, hints, flags, is_survey)
    promotion = decide_promotion(lowered.density.block, lowered.point)
    return lowered, replace(promotion, blockers=(*_find_host_blockers(source), *promotion.blockers))


def _create_internal_error(file: str, error: Exception) -> InternalError:
    return InternalError(f"compiling {file} raised {type(error).__name__}: {error}")


def _compile_fallback(file: str, source: tree.Program, promotion: Promotion) -> Compilation:
    blockers = describe_blockers(promotion.blockers, _get_file_name)
    return Compilation(file, source, render_fallback_module(file, source, blockers), promotion)


def _get_file_name(path: str) -> str:
    return PurePath(path).name


def _reads_shards(programs: Sequence[Program], name: str) -> bool:
    """Return whether the program `name` reads data of which no device holds all the rows."""
    sources = {shard.source for shard in programs[0].row_shards or ()}
    arrays = (a for p in programs if sources and p.name == name for a in p.global_arrays)
    return any(array.storage == "data" and array.name in sources for array in arrays)


def _find_host_blockers(source: tree.Program) -> Iterator[Blocker]:
    advice = "compute its result beforehand, and pass it as data"
    for statement in (*source.data, *source.transformed_data):
        for name, position in find_unsupported_calls(source, statement):
            reason = f"`{name}` is not implemented for the OpenCL backend, even on data"
            yield Blocker(position, reason, advice, {})


def _schedule_programs(
    lowered: LoweredProgram, hints: Hints, manager: PassManager, shards_rows: bool
) -> list[Program]:
    def optimize_routine(name: str, routine: Routine) -> Program:
        program = Program(name, routine.block, routine.results, lowered.names, hints)
        if shards_rows and routine is lowered.density:
            program = replace(program, row_shards=())
        return manager.run_passes(program, stop=DIFFERENTIATION_START)

    density = optimize_routine("density", lowered.density)
    # The gradient follows the target in the result vector.
    gradient = {
        a: a.derive_array("adj", storage="result", layout=(a.layout[0] + 1, *a.layout[1:]))
        for a in lowered.point
    }
    programs = [
        replace(density, name="gradient", gradient=gradient),
        density,
        optimize_routine("constrain", lowered.constrain),
        optimize_routine("unconstrain", lowered.unconstrain),
    ]
    if lowered.generate:
        programs.append(optimize_routine("generate", lowered.generate))
    return [manager.run_passes(program, start=DIFFERENTIATION_START) for program in programs]
