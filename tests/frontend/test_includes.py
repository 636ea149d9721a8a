import re

import pytest

from stanopencl.frontend.checker import check_program
from stanopencl.frontend.parser import parse_file, parse_text
from stanopencl.frontend.source import StanError


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


@pytest.mark.parametrize("spelling", ["x.stan", '"x.stan"', "<x.stan>", '\n\t"x.stan"'])
def test_file_name_may_be_bare_or_delimited(write_files, spelling):
    write_files(
        {"a/m.stan": f"data {{ #include {spelling} real y; }}", "a/x.stan": "\n real x; // end"}
    )
    program = parse_file("a/m.stan")
    x, y = program.data
    assert str(x.position) == "a/x.stan:2:7"
    assert (y.position.file, y.position.text[y.position.column - 1 :]) == ("a/m.stan", "y; }")
    assert "#include" not in program.text
    assert [d.name for d in parse_text(program.text).data] == ["x", "y"]


# Each file declares a variable that is named after its path.
SEARCHED_FILES = ["model/x", "model/own", "a/x", "a/x>", "a/s p", "b/x", "b/sub/x", "b/sub/sibling"]
# The directive's argument, the include paths, and the file that stanc includes, if any.
RESOLUTIONS = [
    ("x", [], "model/x"),
    ("x", ["a", "b"], "a/x"),
    ("x", ["b", "a"], "b/x"),
    ("own", ["a"], "model/own"),
    ("/x", [], "model/x"),
    ('"/sub/x"', ["a", "b"], "b/sub/x"),
    ("<//x>", ["b"], "b/x"),
    ("../a/x", ["b"], "a/x"),
    ("sub/nested", ["b"], "b/x"),
    ("sub/nested", ["a", "b"], "a/x"),
    ("b/sub/nested", ["."], "model/x"),
    ("sub/nested_sibling", ["b"], None),
    ("sub/nested_sibling", ["b", "b/sub"], "b/sub/sibling"),
    ("{root}/a/x", ["a"], None),
    ("{root}/a/x", ["/"], "a/x"),
    ("x>", ["a"], "a/x>"),
    ('"s p"', ["a"], "a/s p"),
    ("<s p>// comment", ["a"], "a/s p"),
    ('"x', ["a"], None),
    ('<"x">', ["a"], None),
    ('"x"//comment', ["a"], None),
]


def get_variable_name(path):
    return re.sub(r"\W", "_", path)


@pytest.mark.parametrize(("argument", "include_paths", "expected"), RESOLUTIONS)
def test_resolution_follows_stanc(write_files, tmp_path, argument, include_paths, expected):
    write_files({path: f"real {get_variable_name(path)};" for path in SEARCHED_FILES})
    write_files({"b/sub/nested": "#include x", "b/sub/nested_sibling": "#include sibling"})
    write_files({"model/m.stan": f"data {{\n#include {argument.format(root=tmp_path)}\n}}"})
    if expected is None:
        with pytest.raises(StanError, match="cannot find the file"):
            parse_file("model/m.stan", include_paths)
    else:
        (declaration,) = parse_file("model/m.stan", include_paths).data
        assert declaration.name == get_variable_name(expected)


def test_error_names_the_missing_include_path(write_files):
    write_files({"m.stan": "data {\n#include sub/outer\n}", "sub/outer": "#include x", "sub/x": ""})
    with pytest.raises(StanError, match="add 'sub' to the include paths"):
        parse_file("m.stan")


def test_directives_in_comments_and_strings_are_ignored():
    text = 'model { print("#include a"); /* #include b */ } // #include c'
    assert parse_text(text).text == text


def test_a_file_is_included_by_each_directive(write_files):
    write_files({"f.stan": "void f() {}"})
    program = parse_text("functions {\n" + "#include f.stan\n" * 2 + "}")
    assert len(program.functions) == 2


@pytest.mark.parametrize(
    ("included", "position", "message"),
    [
        ("\n#include m.stan", "x.stan:2:1", "includes itself"),
        ("#include ./x.stan", "x.stan:1:1", "includes itself"),
        ("  #include none.stan", "x.stan:1:3", "cannot find the file 'none.stan'"),
        ("#include", "x.stan:1:1", "name of a file"),
        ("/* open", "x.stan:1:1", "never closed"),
        ("\nreal 1;", "x.stan:2:6", "expected"),
        ("vector[K] v;", "x.stan:1:8", "'K' is not declared"),
    ],
)
def test_errors_point_into_the_included_file(write_files, included, position, message):
    write_files({"m.stan": "data {\n#include x.stan\n} /* */", "x.stan": included})
    with pytest.raises(StanError) as error_info:
        check_program(parse_file("m.stan"))
    assert str(error_info.value.position) == position
    assert message in error_info.value.message
