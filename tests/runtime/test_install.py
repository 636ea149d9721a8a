"""The installers, with the download mocked."""

import asyncio

import pytest

from stanopencl.runtime import install
from stanopencl.runtime.cmdstan import toolchain
from stanopencl.runtime.errors import Unavailable


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The requested package specifications, on a machine with nothing installed."""
    fetched = []

    async def record_install(specs, staging, prefix):
        fetched.append(specs[0])
        (staging / "prefix/bin/cmdstan").mkdir(parents=True)
        (staging / "prefix/bin/cmdstan/makefile").write_text("CMDSTAN_VERSION := 2.39.0")

    for name in ("CMDSTAN", "CONDA_PREFIX", "OCL_ICD_FILENAMES"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(install, "_install_packages", record_install)
    return fetched


def test_existing_installation_is_used(monkeypatch, capsys):
    monkeypatch.setattr(install, "_create_prefix", None)
    assert install.install_pocl().is_dir()
    assert install.install_cmdstan() == toolchain.find_cmdstan()
    assert capsys.readouterr().err.count("nothing to install") == 2


def test_partial_installation_is_replaced(fetched, tmp_path, capsys):
    (tmp_path / "stanopencl/cmdstan.partial/prefix/junk").mkdir(parents=True)
    (tmp_path / "stanopencl/cmdstan/junk").mkdir(parents=True)

    async def install_in_event_loop():
        return install.install_cmdstan()

    directory = asyncio.run(install_in_event_loop())
    assert directory == tmp_path / "stanopencl/cmdstan/bin/cmdstan"
    assert fetched == ["cmdstan 2.39.*"]
    assert not list(tmp_path.rglob("junk"))
    assert f"installed CmdStan in {directory}" in capsys.readouterr().err


def test_failed_download_leaves_nothing(fetched, tmp_path, monkeypatch):
    async def fail_install(specs, staging, prefix):
        (staging / "prefix").mkdir(parents=True)
        raise OSError("connection lost")

    monkeypatch.setattr(install, "_install_packages", fail_install)
    with pytest.raises(Unavailable, match="could not install cmdstan.*connection lost"):
        install.install_cmdstan()
    assert not [path for path in (tmp_path / "stanopencl").iterdir() if path.is_dir()]


def test_wrong_cmdstan_variable_is_reported_first(fetched, tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(Unavailable, match="not a CmdStan directory"):
        install.install_cmdstan()
    assert not fetched


def test_pocl_that_cannot_run_is_removed(fetched, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    with pytest.raises(Unavailable, match="does not work on this machine"):
        install.install_pocl()
    assert fetched == ["pocl-cpu 7.*"]
    assert not (tmp_path / "stanopencl/pocl").exists()
