from stanopencl.frontend import parser_cache


def load_and_check_parser(monkeypatch, cache_directory):
    monkeypatch.setattr(parser_cache, "user_cache_path", lambda name: cache_directory / name)
    parser = parser_cache.load_parser.__wrapped__()
    assert parser.parse("data { } model { }", "program").model == ()


def test_the_cache_is_reused_and_repaired(tmp_path, monkeypatch):
    load_and_check_parser(monkeypatch, tmp_path)
    (file,) = (tmp_path / "stanopencl").iterdir()
    modification_time = file.stat().st_mtime_ns
    load_and_check_parser(monkeypatch, tmp_path)
    assert file.stat().st_mtime_ns == modification_time

    # The corrupt file is still a valid pickle, of a parser without the keyword "model".
    file.write_bytes(file.read_bytes().replace(b"\x05model", b"\x05modal"))
    load_and_check_parser(monkeypatch, tmp_path)
    assert b"modal" not in file.read_bytes()
    assert list(file.parent.iterdir()) == [file]


def test_the_cache_need_not_be_writable(tmp_path, monkeypatch, capfd):
    (tmp_path / "file").touch()
    load_and_check_parser(monkeypatch, tmp_path / "file")
    assert capfd.readouterr() == ("", "")
