import pytest

from stanopencl.runtime.cmdstan.toolchain import build_environment, check_tools, find_cmdstan
from stanopencl.runtime.errors import Unavailable


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("CMDSTAN", "CONDA_PREFIX", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def create_fake_cmdstan(directory, version="2.39.0"):
    directory.mkdir(parents=True)
    (directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    return directory


def test_search_follows_the_precedence_order(home, monkeypatch):
    with pytest.raises(Unavailable, match="`stanopencl install cmdstan`"):
        find_cmdstan()
    create_fake_cmdstan(home / ".cmdstan/cmdstan-2.9.0", "2.9.0")
    with pytest.raises(Unavailable, match="cmdstan-2.9.0 is older.*stanopencl install cmdstan"):
        find_cmdstan()
    assert create_fake_cmdstan(home / ".cmdstan/cmdstan-2.39.0") == find_cmdstan()
    assert create_fake_cmdstan(home / ".cmdstan/cmdstan-2.100.0", "2.100.0") == find_cmdstan()
    monkeypatch.setenv("CONDA_PREFIX", str(home / "conda"))
    assert create_fake_cmdstan(home / "conda/bin/cmdstan") == find_cmdstan()
    assert (
        create_fake_cmdstan(home / ".local/share/stanopencl/cmdstan/bin/cmdstan") == find_cmdstan()
    )
    monkeypatch.setenv("CMDSTAN", str(home / "chosen"))
    with pytest.raises(Unavailable, match="chosen, which is not a CmdStan directory"):
        find_cmdstan()
    assert create_fake_cmdstan(home / "chosen") == find_cmdstan()


def test_conda_cmdstan_gets_its_own_compiler(home):
    cmdstan = create_fake_cmdstan(home / "bin/cmdstan")
    (home / "conda-meta").mkdir()
    (home / "bin/x86_64-conda-linux-gnu-g++").touch()
    environment = build_environment(cmdstan)
    assert environment["CXX"] == "x86_64-conda-linux-gnu-g++"
    assert environment["PATH"].startswith(f"{home / 'bin'}:")


def test_missing_tool_is_named(home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(Unavailable, match="needs make.*stanopencl install cmdstan"):
        check_tools(create_fake_cmdstan(home / "cmdstan"))
