"""The command line. Each command imports only what it needs, so that `compile` starts quickly."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from stanopencl import __version__
from stanopencl.cli.errors import INVALID, NOT_PROMOTED, report_errors
from stanopencl.cli.inference import add_inference_commands
from stanopencl.cli.loo import add_loo_command
from stanopencl.runtime.errors import Unavailable


def main(arguments: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(arguments)
    return report_errors(lambda: options.run(options), "stanopencl: ")


def _print_message(text: str) -> None:
    print(text, file=sys.stderr)


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("stanopencl", description="Put whole Stan models on the GPU.")
    parser.add_argument("--version", action="version", version=f"stanopencl {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL.stan")
    model.add_argument(
        "-I",
        dest="includes",
        action="append",
        default=[],
        metavar="DIR",
        help="search DIR for #include",
    )

    command = commands.add_parser("compile", parents=[model], help="write a model's Python module")
    command.add_argument(
        "-o", dest="output", type=Path, metavar="OUT.py", help="by default MODEL_opencl.py"
    )
    command.add_argument(
        "--executable",
        type=Path,
        metavar="PATH",
        help="write an executable with CmdStan's command line, and a module only with -o",
    )
    command.add_argument("--data", metavar="FILE", help="tune the schedule to this data's sizes")
    command.add_argument(
        "--require-opencl", action="store_true", help="write nothing and exit 3 unless promoted"
    )
    command.add_argument(
        "--explain", action="store_true", help="show placement, copies and kernels"
    )
    command.add_argument("--json", action="store_true", help="print the same as JSON, on stdout")
    command.add_argument("--dump-ir", type=Path, metavar="DIR", help="write the IR after each pass")
    command.add_argument("--verify-ir", action="store_true", help="verify the IR after each pass")
    command.add_argument(
        "--disable-pass", action="append", default=[], metavar="NAME", help="skip this pass"
    )
    command.set_defaults(run=_run_compile)

    command = commands.add_parser(
        "check", parents=[model], help="compare a model's results with Stan's"
    )
    command.add_argument("--data", metavar="FILE", help="a CmdStan JSON file or an .npz")
    command.add_argument("--device", help="PLATFORM:DEVICE, or part of a name")
    command.add_argument(
        "--points", type=_parse_positive_int, default=3, help="how many to compare at (3)"
    )
    command.add_argument("--seed", type=_parse_positive_int, default=1234)
    command.add_argument(
        "--profile", action="store_true", help="time each kernel, beside the lines that it runs"
    )
    command.set_defaults(run=_run_check)

    add_inference_commands(commands, model)
    add_loo_command(commands, model)

    commands.add_parser("devices", help="list the OpenCL devices").set_defaults(run=_run_devices)

    command = commands.add_parser("install", help="install a dependency in your home directory")
    command.add_argument("what", choices=("pocl", "cmdstan"))
    command.set_defaults(run=_run_install)
    return parser


def _run_compile(options: argparse.Namespace) -> int:
    from stanopencl import explain, report
    from stanopencl.cli.executable import launcher
    from stanopencl.codegen.module import MARKER
    from stanopencl.compiler import MIN_DEFERRED_STATEMENTS, compile_program, defer_compilation
    from stanopencl.frontend.parser import parse_file
    from stanopencl.lowering.builder import MAX_STATEMENTS
    from stanopencl.passes.manager import PassOptions

    parsed = parse_file(options.model, options.includes)
    hints = None
    if options.data:
        from stanopencl.loader import read_size_hints
        from stanopencl.runtime.data.reader import Data

        hints = read_size_hints(parsed, Data(Path(options.data)))
    pass_options = PassOptions(options.dump_ir, options.verify_ir, frozenset(options.disable_pass))
    needs_passes = options.explain or options.json or pass_options != PassOptions()
    min_statement_count = MAX_STATEMENTS if needs_passes else MIN_DEFERRED_STATEMENTS
    compiled = defer_compilation(parsed, options.model, min_statement_count) or compile_program(
        parsed, options.model, hints, pass_options
    )
    promoted = compiled.promotion.is_promoted
    _print_message(report.format_verdict(options.model, compiled.promotion, compiled.prints))
    if compiled.is_deferred:
        _print_message("the program is large, so loading it compiles the branches for its data")
    source = Path(options.model)
    output = options.output
    if not output and not options.executable:
        output = source.with_name(f"{source.stem}_opencl.py")
    refused = options.require_opencl and not promoted
    if options.explain:
        _print_message(explain.format_explanation(explain.collect_facts(compiled)))
    if refused:
        _print_message("nothing written, as --require-opencl was given")
    if output and not refused:
        _write_generated_file(output, compiled.module, MARKER, "-o")
    if options.executable and not refused:
        text = launcher.format_launcher(launcher.Source(source.name, parsed.text))
        _write_generated_file(options.executable, text, launcher.MARKER, "another path", 0o777)
    if options.json:
        module = str(output) if output and not refused else None
        print(json.dumps({**explain.collect_facts(compiled), "module": module}, indent=2))
    return NOT_PROMOTED if refused else 0


def _write_generated_file(
    path: Path, text: str, marker: str, alternative: str, mode: int = 0o666
) -> None:
    """Write `text` atomically. Replace only a file that starts with `marker`."""
    target = path.resolve()
    if target.exists():
        is_generated = target.is_file() and target.read_bytes().startswith(marker.encode())
        if not is_generated:
            raise FileExistsError(
                0,
                f"not replaced, as stanopencl did not generate it; move it or use {alternative}",
                path,
            )
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.touch(mode)
        partial.write_text(text, encoding="utf-8", newline="")
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        if partial.exists():
            partial.unlink()
    _print_message(f"wrote {path}")


def _run_check(options: argparse.Namespace) -> int:
    from stanopencl import explain, loader
    from stanopencl.cli import check, profiling
    from stanopencl.compiler import compile_program
    from stanopencl.frontend.parser import parse_file
    from stanopencl.runtime.data.reader import Data
    from stanopencl.runtime.modules import execute_module

    data, parsed = (
        Data(options.data and Path(options.data)),
        parse_file(options.model, options.includes),
    )
    hints, flags = loader.read_size_hints(parsed, data), loader.read_flags(parsed, data)
    compiled = compile_program(parsed, options.model, hints, flags=flags)
    model, promoted = execute_module(compiled.module).StanModel, compiled.promotion.is_promoted
    backend = "opencl" if promoted or options.profile else None
    ours = model(data, seed=options.seed, backend=backend, device=options.device)
    if options.profile:
        print(
            profiling.profile_gradient(
                ours, explain.collect_facts(compiled)["kernels"], options.seed
            ),
            flush=True,
        )
    try:
        stan = model.create_stan_reference(data, options.seed)
    except Unavailable as error:
        if not options.profile:
            raise
        _print_message(f"stanopencl: nothing was compared with Stan: {error}")
        return 0
    approximate = check.find_approximate_functions(compiled.source) if promoted else {}
    return (
        0
        if check.compare_models(ours, stan, approximate, options.points, options.seed)
        else INVALID
    )


def _run_devices(options: argparse.Namespace) -> int:
    from stanopencl.runtime.opencl.devices import describe_devices

    print(describe_devices())
    return 0


def _run_install(options: argparse.Namespace) -> int:
    from stanopencl.runtime import install

    install.install_pocl() if options.what == "pocl" else install.install_cmdstan()
    return 0
