from stanopencl.library.catalogue import get_large_matrix_implementations, get_library_names


def test_large_matrix_annotations_name_library_functions():
    implementations = get_large_matrix_implementations()
    assert implementations["inverse"] == "large_inverse"
    assert set(implementations) <= set(get_library_names())


def test_every_large_matrix_definition_is_annotated():
    expected = {name for name in get_library_names() if name.startswith("large_")}
    assert set(get_large_matrix_implementations().values()) == expected
