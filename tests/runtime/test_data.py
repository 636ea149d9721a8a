import json
import re
from decimal import Decimal

import numpy as np
import pytest

from stanopencl.runtime.data.reader import Data
from stanopencl.runtime.errors import DataError

MATRIX = np.arange(6.0).reshape(2, 3)


def assert_array_equal(actual, expected, dtype=np.float64):
    np.testing.assert_array_equal(actual, np.asarray(expected, dtype), strict=True)


def test_every_source_gives_the_same_values(tmp_path):
    text = json.dumps({"N": 2, "X": MATRIX.tolist(), "note": "unused é", "gap": None}, indent=1)
    plain, with_bom, archive = (tmp_path / name for name in ("a b é.json", "bom.json", "d.npz"))
    plain.write_text(text)
    with_bom.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    np.savez(archive, N=2, X=MATRIX, pickled=np.array([{}]))
    mapping = {"N": 2, "X": MATRIX, "unused": object()}
    for source in (
        text,
        "\ufeff" + text,
        plain,
        str(plain),
        with_bom,
        archive,
        mapping,
        Data(text),
    ):
        data = Data(source)
        assert repr(data.read("N", "int", ())) == "2"
        assert repr(data.read("N", "real", ())) == "2.0"
        assert_array_equal(data.read("X", "real", (2, 3)), MATRIX)
        assert_array_equal(data.read("X", "int", (2, 3)), MATRIX, np.int64)


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(MATRIX),
        np.repeat(MATRIX, 2, axis=1)[:, ::2],
        MATRIX.astype(">f4"),
        MATRIX.astype(np.float16),
        MATRIX.astype(np.uint8),
        MATRIX.astype(np.uint64),
        MATRIX.astype(object),
        np.ma.masked_array(MATRIX),
        [range(3), (3, 4.0, Decimal(5))],
        np.fromiter(iter(MATRIX), object),
    ],
)
def test_any_dtype_order_or_container_is_read(value):
    assert_array_equal(Data({"X": value}).read("X", "real", (2, 3)), MATRIX)
    assert_array_equal(Data({"X": value}).read("X", "int", (2, 3)), MATRIX, np.int64)


def test_booleans_and_int_limits_are_read():
    data = Data({"b": [True, False], "s": np.True_, "n": [-(2**31), 2**31 - 1]})
    assert_array_equal(data.read("b", "int", (2,)), [1, 0], np.int64)
    assert repr(data.read("s", "int", ())) == "1"
    assert_array_equal(data.read("n", "int", (2,)), [-(2**31), 2**31 - 1], np.int64)


def test_array_of_the_right_type_is_not_copied():
    assert Data({"X": (x := MATRIX.T)}).read("X", "real", (3, 2)) is x


def test_spellings_of_nan_and_infinity_are_read():
    data = Data(
        '{"Inf": 1, "s": "a \\" Inf", "nan": [NaN, "NaN", "nan", -NaN], "x": "-inf",'
        '"up": [Inf, Infinity, "Inf", "+inf", "Infinity"], "down": [-Inf, -Infinity, "-Inf", 0.1]}'
    )
    assert_array_equal(data.read("nan", "real", (4,)), [np.nan] * 4)
    assert_array_equal(data.read("up", "real", (5,)), [np.inf] * 5)
    assert_array_equal(data.read("down", "real", (4,)), [-np.inf] * 3 + [0.1])
    assert data.read("x", "real", ()) == -np.inf
    assert data.read("Inf", "int", ()) == 1


@pytest.mark.parametrize("text", ["{}", '{"x": []}', '{"x": [[], []]}'])
def test_size_zero_has_any_spelling(text):
    data = Data(text)
    for shape in [(0,), (0, 3), (2, 0), (2, 0, 4)]:
        for kind, dtype in [("int", np.int64), ("real", np.float64), ("complex", np.complex128)]:
            assert_array_equal(data.read("x", kind, shape), np.zeros(shape), dtype)
    assert Data(None).read("x.1", "real", (0, 2), depths=(1,)).shape == (0, 2)
    assert Data('{"x": []}').read("x.1", "real", (2, 0, 3), depths=(2,)).shape == (2, 0, 3)


def test_complex_numbers_are_read_as_pairs_or_natively():
    for source in ('{"z": [1, 2], "v": [[1, 2], [3, "Inf"]]}', {"z": 1 + 2j, "v": [1 + 2j, INF]}):
        data = Data(source)
        for _ in range(2):
            assert data.read("z", "complex", ()) == 1 + 2j
            assert_array_equal(data.read("v", "complex", (2,)), [1 + 2j, INF], np.complex128)


INF = complex(3, np.inf)
TUPLES = {"t": [(i, [(i + j, [j, 0.5]) for j in range(3)]) for i in range(2)], "u": {1: 7, 2: [8]}}


def test_tuples_round_trip_through_json(tmp_path):
    Data(TUPLES).write_json(tmp_path / "d.json")
    for data in (Data(TUPLES), Data(tmp_path / "d.json")):
        assert data.read("u.1", "int", ()) == 7
        assert_array_equal(data.read("u.2", "real", (1,), depths=(0,)), [8])
        assert_array_equal(data.read("t.1", "int", (2,), depths=(1,)), [0, 1], np.int64)
        assert_array_equal(
            data.read("t.2.1", "real", (2, 3), depths=(1, 1)), [[0, 1, 2], [1, 2, 3]]
        )
        leaf = data.read("t.2.2", "real", (2, 3, 2), depths=(1, 1))
        assert_array_equal(leaf, [[[0, 0.5], [1, 0.5], [2, 0.5]]] * 2)


def test_write_json_infers_types(tmp_path):
    values = {"n": np.float32(3), "b": [True], "x": [0.1, np.nan, -np.inf], "zero": -0.0}
    Data(values | {"z": [1j], "X": MATRIX.T, "label": "text"}).write_json(tmp_path / "d.json")
    assert (tmp_path / "d.json").read_text() == (
        '{"n":3,"b":[1],"x":[0.1,NaN,-Infinity],"zero":-0.0,"z":[[0.0,1.0]],"X":[[0,3],[1,4],[2,5]]}'
    )


@pytest.mark.parametrize(
    ("source", "kind", "shape", "message"),
    [
        (None, "real", (3,), "no variable x; expected real values of shape [3]"),
        ({"x": MATRIX}, "real", (3, 2), "x has shape [2, 3]; expected real values of shape [3, 2]"),
        ({"x": [1]}, "int", (), "x has shape [1]; expected an int"),
        ({"x": 1}, "real", (1,), "x is a single number; expected real values of shape [1]"),
        ({"x": []}, "real", (1,), "x has shape [0]"),
        ({"x": [1]}, "real", (0,), "x has shape [1]"),
        ({"x": [[1, 2], [3]]}, "real", (2, 2), "x[2] has length 1 but x[1] has length 2"),
        ({"x": [[1, [2]]]}, "real", (1, 2), "x[1, 2] has length 1 but x[1, 1] is 1"),
        ('{"x": [[1], null]}', "real", (2, 1), "x[2] is null"),
        ({"x": [[1, 2], [2.5, 3]]}, "int", (2, 2), "x[2, 1] is 2.5; expected an int"),
        ({"x": [1, np.nan]}, "int", (2,), "x[2] is nan; expected an int"),
        ({"x": [1, np.inf]}, "int", (2,), "x[2] is inf; expected an int"),
        ({"x": 2**31}, "int", (), "x is 2147483648; expected an int of 32 bits"),
        ({"x": np.float32(2**31)}, "int", (), "expected an int of 32 bits"),
        ({"x": np.uint64([1, 2**63])}, "int", (2,), "x[2] is 9223372036854775808; expected"),
        ({"x": [0, -(10**30)]}, "int", (2,), "x[2] is -1e+30; expected an int of 32 bits"),
        ('{"x": [[1, null]]}', "real", (1, 2), "x[1, 2] is null; expected a number"),
        ('{"x": null}', "real", (), "x is null"),
        ('{"x": [1, "2"]}', "real", (2,), "x[2] is '2'; expected a number"),
        ('{"x": {"1": 2}}', "real", (), "x is {'1': 2}; expected a number"),
        ('{"x": 1, "x": 2}', "real", (), "gives x twice"),
        ({"x": np.ma.masked_array([1, 2], [0, 1])}, "real", (2,), "x[2] is masked"),
        ({"x": np.array([1], "datetime64[D]")}, "real", (1,), "x has dtype datetime64[D]"),
        ({"x": 1j}, "real", (), "x is complex; expected real values"),
        ({"x": [1, 2]}, "complex", (2,), "a pair [real, imaginary]"),
    ],
)
def test_bad_value_is_named(source, kind, shape, message):
    with pytest.raises(DataError, match=re.escape(message)):
        Data(source).read("x", kind, shape)


@pytest.mark.parametrize(
    ("name", "kind", "shape", "depths", "message"),
    [
        ("t.2.2", "int", (2, 3, 2), (1, 1), "t[1].2[1].2[2] is 0.5; expected an int"),
        ("t.2.1", "int", (2, 4), (1, 1), "t[1].2 has length 3; expected length 4"),
        ("t.1", "int", (), (0,), "t is not a tuple"),
        ("u.1", "int", (2,), (1,), "u is not an array"),
        ("u.3", "real", (), (0,), "the tuple u has no element 3; expected a real"),
    ],
)
def test_bad_tuple_is_named(name, kind, shape, depths, message):
    with pytest.raises(DataError, match=re.escape(message)):
        Data(TUPLES).read(name, kind, shape, depths=depths)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.R", b"# data\nN <- 3\ny <- c(1, 2, 3)", "R's dump format; expected JSON"),
        ("d.json", b'"N" <-\n3', "R's dump format"),
        ("d.json", b'{"N": 3,\n}', "not valid JSON: .* line [12]"),
        ("d.json", b"", "not valid JSON"),
        ("d.json", b'{"N": ' + b"[" * 100_000, "not valid JSON"),
        ("d.json", b"[1]", "one JSON object"),
        ("d.json", b"\xff\xfe{", "not UTF-8"),
        ("d.npz", b"{}", "not a valid .npz"),
        ("absent.json", None, "cannot read the data file .*absent.json"),
    ],
    ids=range(9),
)
def test_bad_file_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        Data(tmp_path / name)


def test_source_of_another_type_is_refused():
    with pytest.raises(DataError, match="not a list"):
        Data([1, 2])
