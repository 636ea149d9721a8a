import os
from pathlib import Path

import pytest

from stanopencl.runtime.opencl.drivers import (
    configure_drivers,
    get_pocl_load_error,
    get_pocl_prefix,
)


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    library = get_pocl_prefix() / "lib" / "libpocl.so"
    library.parent.mkdir(parents=True)
    library.touch()
    return library


def test_installed_pocl_replaces_other_pocls_only(library, tmp_path, monkeypatch):
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    (tmp_path / "pocl.icd").write_text("libpocl.so.2.10.0")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    before = dict(os.environ)
    with configure_drivers():
        files = Path(os.environ["OCL_ICD_VENDORS"]).glob("*.icd")
        assert {file.read_text().strip() for file in files} == {
            "libnvidia-opencl.so.1",
            str(library),
        }
    assert dict(os.environ) == before


def test_library_that_does_not_load_gives_its_reason(library):
    assert "too short" in get_pocl_load_error()
