"""Finds CmdStan, and builds a program's bridge with the flags of CmdStan's makefile."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

from stanopencl.runtime.cache.directories import get_cache_entry, get_data_directory
from stanopencl.runtime.errors import BuildError, Unavailable

VERSION = (2, 39)
# Every program is built under this name, so that one build serves it under any name.
SOURCE_NAME = "model.stan"

_INSTALL_HINT = "run `stanopencl install cmdstan`"
# If CmdStan was unpacked but never built, these targets build only its missing dependencies.
_FLAGS_MAKEFILE = """\
bridge_libraries = $(SUNDIALS_TARGETS) $(TBB_TARGETS)
bridge-flags: $(filter-out $(wildcard bin/stanc $(bridge_libraries)),bin/stanc $(bridge_libraries))
\t$(info bridge compile $(CXX) $(CXXFLAGS) $(CPPFLAGS) $(TARGET_ARCH))
\t$(info bridge link $(LDFLAGS) $(bridge_libraries) $(LDLIBS))
sampler-main: $(filter-out $(wildcard $(CMDSTAN_MAIN_O)),$(CMDSTAN_MAIN_O))
\t$(info sampler main $(CMDSTAN_MAIN_O))
"""


def get_cmdstan_prefix() -> Path:
    """Return the conda prefix of `stanopencl install cmdstan`."""
    return get_data_directory() / "cmdstan"


def find_cmdstan() -> Path:
    """Return $CMDSTAN, or else the first CmdStan directory of at least `VERSION`."""
    if configured := os.environ.get("CMDSTAN"):
        directory = Path(configured).expanduser().resolve()
        if not _read_version(directory):
            raise Unavailable(
                f"$CMDSTAN is {configured}, which is not a CmdStan directory; "
                f"correct it, or unset it and {_INSTALL_HINT}"
            )
        return directory
    version_note = ""
    for directory in _list_candidates():
        if _read_version(directory) >= VERSION:
            return directory.resolve()
        if _read_version(directory):
            version_note = version_note or f" (the one in {directory} is older)"
    needed = "CmdStan {}.{} or later".format(*VERSION)
    raise Unavailable(f"{needed} is required, and was not found{version_note}; {_INSTALL_HINT}")


def _list_candidates() -> Iterator[Path]:
    yield get_cmdstan_prefix() / "bin" / "cmdstan"
    if prefix := os.environ.get("CONDA_PREFIX"):
        yield Path(prefix, "bin", "cmdstan")
    yield from sorted(Path.home().glob(".cmdstan/cmdstan-*"), key=_read_version, reverse=True)


def _read_version(directory: Path) -> tuple[int, ...]:
    """Return the major and minor version, or () if `directory` has no CmdStan."""
    try:
        match = re.search(
            rb"CMDSTAN_VERSION := (\d+)\.(\d+)", (directory / "makefile").read_bytes()
        )
    except OSError:
        return ()
    return (int(match[1]), int(match[2])) if match else ()


def _is_from_conda(cmdstan: Path) -> bool:
    return cmdstan.parent.name == "bin" and (cmdstan.parent.parent / "conda-meta").is_dir()


def build_environment(cmdstan: Path) -> dict[str, str]:
    """Return the environment variables for the makefile in `cmdstan`."""
    environment = dict(os.environ)
    if _is_from_conda(cmdstan):
        # conda's CmdStan links only with the compiler of the same prefix.
        tool_directory = cmdstan.parent
        environment["PATH"] = os.pathsep.join([str(tool_directory), *os.get_exec_path()])
        if compilers := [
            *tool_directory.glob("*-conda-*-g++"),
            *tool_directory.glob("*-apple-*-clang++"),
        ]:
            environment["CXX"] = compilers[0].name
    return environment


def check_tools(cmdstan: Path) -> None:
    """Raise unless the makefile in `cmdstan` runs and names a compiler that exists."""
    toolchain = _Toolchain(cmdstan)
    toolchain.require_program(toolchain.flags[0][0])


def is_accepted_by_stanc(stan_text: str, allows_undefined: bool) -> bool:
    """Return whether a CmdStan is installed and its stanc finds `stan_text` valid."""
    with TemporaryDirectory() as directory:
        path = Path(directory, SOURCE_NAME)
        path.write_text(stan_text, encoding="utf-8")
        options = ["--allow-undefined"] * allows_undefined
        try:
            _Toolchain(find_cmdstan()).run_tool(["bin/stanc", "--info", *options, str(path)])
        except (Unavailable, BuildError):
            return False
    return True


def build_bridge(
    stan_text: str, optimize: bool, name: str, *stanc_options: str, user_header: str | None = None
) -> Path:
    """Return a cached directory with the executable `bridge`, and `info.json` from stanc."""
    return _Toolchain(find_cmdstan(), user_header).build_bridge(
        stan_text, optimize, name, stanc_options
    )


def build_sampler(
    stan_text: str, name: str, *stanc_options: str, user_header: str | None = None
) -> Path:
    """Return the path of CmdStan's executable for `stan_text`, building it if it is not cached."""
    return _Toolchain(find_cmdstan(), user_header).build_sampler(stan_text, name, stanc_options)


def _get_stem(name: str) -> str:
    return re.sub(r"\W", "_", Path(name).stem, flags=re.ASCII)


class _Toolchain:
    def __init__(self, cmdstan: Path, user_header: str | None = None):
        self.cmdstan, self.user_header = cmdstan, user_header
        self.header_options = ["--allow-undefined"] if user_header else []
        self.header_key = [user_header, Path(user_header).read_bytes().hex()] if user_header else []
        self.environment = build_environment(cmdstan)
        self.source = resources.files("stanopencl.templates").joinpath("bridge.cpp").read_bytes()
        settings = [cmdstan / "makefile", cmdstan / "make" / "local"]
        self.key = [
            str(cmdstan),
            *(path.read_bytes().hex() for path in settings if path.exists()),
            *(self.environment.get(name, "") for name in ("CXX", "CXXFLAGS")),
        ]

    def build_bridge(
        self, stan_text: str, optimize: bool, name: str, options: Sequence[str]
    ) -> Path:
        def write_entry(directory: Path) -> None:
            compiler, libraries = self.flags
            stan, header, source = (
                directory / SOURCE_NAME,
                directory / "model.hpp",
                directory / "bridge.cpp",
            )
            stan.write_text(stan_text, encoding="utf-8")
            source.write_bytes(self.source)
            stanc = ["bin/stanc", "--name=model", f"--filename-in-msg={SOURCE_NAME}", str(stan)]
            stanc += self.header_options
            try:
                self.run_tool([*stanc, *options, f"--o={header}"], "stanc")
            except BuildError as error:
                raise BuildError(str(error).replace(f"'{SOURCE_NAME}'", f"'{name}'")) from None
            (directory / "info.json").write_text(
                self.run_tool([*stanc, "--info"], "stanc"), "utf-8"
            )
            unoptimized_flags = (
                [] if optimize else ["-O0", "-include", str(self.build_precompiled_header())]
            )
            inputs = [str(source), str(self.build_main_object())]
            self.run_tool(
                [
                    *compiler,
                    *unoptimized_flags,
                    *self.get_header_flags(),
                    *[f"-D{_get_stem(name)}_model_namespace=model_namespace"]
                    * bool(self.user_header),
                    *inputs,
                    *libraries,
                    "-s",
                    "-o",
                    str(directory / "bridge"),
                ]
            )
            header.unlink()
            source.unlink()

        key = [*self.key, self.source.hex(), stan_text, str(optimize), *options, *self.header_key]
        return get_cache_entry("bridge", key, write_entry)

    def build_sampler(self, stan_text: str, name: str, options: Sequence[str]) -> Path:
        stem = _get_stem(name)

        def write_entry(directory: Path) -> None:
            compiler, libraries = self.flags
            stan, source = directory / SOURCE_NAME, directory / "model.cpp"
            stan.write_text(stan_text, encoding="utf-8")
            names = [f"--name={stem}_model", f"--filename-in-msg={stem}.stan"]
            self.run_tool(
                ["bin/stanc", *options, *self.header_options, *names, str(stan), f"--o={source}"],
                "stanc",
            )
            main = self.query_makefile("sampler-main", "sampler ")[0]
            self.run_tool(
                [
                    *compiler,
                    *self.get_header_flags(),
                    str(source),
                    *main,
                    *libraries,
                    "-s",
                    "-o",
                    str(directory / "model"),
                ]
            )
            source.unlink()

        return (
            get_cache_entry(
                "sampler", [*self.key, stan_text, stem, *options, *self.header_key], write_entry
            )
            / "model"
        )

    def get_header_flags(self) -> list[str]:
        return ["-include", self.user_header] if self.user_header else []

    def build_main_object(self) -> Path:
        def write_entry(directory: Path) -> None:
            source = directory / "bridge.cpp"
            source.write_bytes(self.source)
            output = ["-o", str(directory / "main.o")]
            self.run_tool([*self.flags[0], "-O1", "-DBRIDGE_MAIN", "-c", str(source), *output])

        return (
            get_cache_entry("bridge-main", [*self.key, self.source.hex()], write_entry) / "main.o"
        )

    def build_precompiled_header(self) -> Path:
        def write_entry(directory: Path) -> None:
            header = directory / "stan.hpp"
            header.write_text("#include <stan/model/model_header.hpp>\n", encoding="utf-8")
            self.run_tool(
                [*self.flags[0], "-O0", "-xc++-header", str(header), "-o", f"{header}.gch"]
            )

        return get_cache_entry("bridge-header", self.key, write_entry) / "stan.hpp"

    @cached_property
    def flags(self) -> tuple[list[str], list[str]]:
        """The compiler command with its options, and the linker arguments."""
        compiler, libraries = self.query_makefile("bridge-flags", "bridge ")
        return [*compiler, "-w", "-pipe"], libraries

    def query_makefile(self, target: str, prefix: str) -> list[list[str]]:
        """Make `target`. Return the words after `prefix` and a label on each matching line."""
        command = ["make", "-s", "-f", "makefile", "-f", "-", target]
        if _is_from_conda(self.cmdstan):
            command.append("TBB_INC=../../include")  # the makefile splits a full path at spaces
        lines = self.run_tool(command, "CmdStan's makefile", _FLAGS_MAKEFILE).splitlines()
        return [shlex.split(line)[2:] for line in lines if line.startswith(prefix)]

    def require_program(self, program: str) -> None:
        path = str(self.cmdstan / program) if "/" in program else program
        if not shutil.which(path, path=self.environment.get("PATH")):
            unset = "unset $CMDSTAN and " if os.environ.get("CMDSTAN") else ""
            raise Unavailable(
                f"the CmdStan in {self.cmdstan} needs {program}, which is missing; "
                f"{unset}{_INSTALL_HINT} for one with its own tools"
            )

    def run_tool(
        self, command: Sequence[str], tool: str = "the C++ compiler", stdin: str = ""
    ) -> str:
        self.require_program(command[0])
        process = subprocess.run(
            command,
            cwd=self.cmdstan,
            env=self.environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if process.returncode:
            raise BuildError(
                f"{tool} failed with status {process.returncode}:\n{process.stderr.strip()}"
            )
        return process.stdout
