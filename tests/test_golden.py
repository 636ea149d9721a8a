"""What `compile --explain` prints and writes for each of golden/. `--refresh` rewrites it."""

import shutil
from pathlib import Path

import pytest

from stanopencl.cli.main import main
from stanopencl.runtime.modules import get_version

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize("name", sorted(path.stem for path in GOLDEN.glob("*.stan")))
def test_golden(name, tmp_path, monkeypatch, capsys, request):
    shutil.copy(GOLDEN / f"{name}.stan", tmp_path)
    monkeypatch.chdir(tmp_path)
    status = main(["compile", f"{name}.stan", "--explain"])
    module = Path(f"{name}_opencl.py")
    found = {
        "stderr": f"{capsys.readouterr().err}[exit {status}]\n",
        "module": module.read_text("utf-8").replace(get_version(), "ANY")
        if module.exists()
        else None,
    }
    for kind, text in found.items():
        path = GOLDEN / f"{name}.{kind}"
        if request.config.getoption("--refresh"):
            path.write_text(text, encoding="utf-8") if text else path.unlink(missing_ok=True)
        assert text == (path.read_text(encoding="utf-8") if path.exists() else None)
