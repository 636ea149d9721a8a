from stanopencl.ir.expressions import make_size
from stanopencl.ir.names import NameGenerator


def test_sizes_of_two_compilations_stay_distinct_though_their_names_are_equal():
    deferred = NameGenerator().make_deferred_size("length")
    derived = NameGenerator().make_derived_size("length", make_size("N") + 1)
    assert str(deferred) == str(derived) and derived is not deferred
    assert derived.leaf.definition is make_size("N") + 1
