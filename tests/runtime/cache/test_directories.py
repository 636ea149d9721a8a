import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stanopencl.runtime.cache.directories import get_cache_entry


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_entry(directory):
    (directory / "file").write_text("right")


def test_concurrent_callers_write_an_entry_once():
    written = []

    def write_slowly(directory):
        written.append(directory)
        time.sleep(0.1)
        write_entry(directory)

    def read_entry(key):
        return (get_cache_entry("test", key, write_slowly) / "file").read_text()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(read_entry, [["a", "b"]] * 4 + [["ab"]])) == ["right"] * 5
    assert len(written) == 2


@pytest.mark.parametrize("damage", [lambda p: p.write_text("wrong"), lambda p: p.unlink()])
def test_damaged_entry_is_rewritten(damage):
    damage(get_cache_entry("test", [], write_entry) / "file")
    assert (get_cache_entry("test", [], write_entry) / "file").read_text() == "right"


def test_interrupted_entry_is_discarded():
    def write_and_interrupt(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_cache_entry("test", [], write_and_interrupt)
    directory = get_cache_entry("test", [], write_entry)
    assert (directory / "file").exists() and not (directory / "half").exists()


def test_cache_that_cannot_be_written_is_harmless(tmp_path):
    (tmp_path / "cache").touch()
    assert (get_cache_entry("test", [], write_entry) / "file").read_text() == "right"
