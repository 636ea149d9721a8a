from itertools import combinations
from random import Random

import pytest

from stanopencl.runtime.description import Array, Program
from stanopencl.runtime.execution.memory_plan import (
    PACKED,
    Location,
    MemoryPlan,
    choose_packed_arrays,
)


def plan_memory(arrays, stages=(), order="F", packed=()):
    return MemoryPlan(Program(arrays=arrays), stages, dict.fromkeys(arrays, order), (9, 5), packed)


def get_byte_range(plan, arrays, name):
    offset, array = plan.locations[name].offset, arrays[name]
    return range(offset, offset + array.shape[0] * (8 if array.kind == "real" else 4))


def are_disjoint(first, second):
    return first.stop <= second.start or second.stop <= first.start


def test_live_arrays_never_overlap():
    random = Random(0)
    for _ in range(200):
        arrays = {
            name: Array("scratch", random.choice(["real"] * 3 + ["int"]), (random.randint(1, 99),))
            for name in "abcdefgh"
        }
        uses = {name: sorted(random.choices(range(6), k=2)) for name in arrays}
        plan = plan_memory(arrays, [[n for n in arrays if stage in uses[n]] for stage in range(6)])
        ranges = {name: get_byte_range(plan, arrays, name) for name in arrays}
        assert all(
            r.start % 128 == 0 and 0 < r.start < r.stop <= plan.scratch_bytes
            for r in ranges.values()
        )
        for a, b in combinations(arrays, 2):
            are_live_together = uses[a][0] <= uses[b][1] and uses[b][0] <= uses[a][1]
            if are_live_together or arrays[a].kind != arrays[b].kind:
                assert are_disjoint(ranges[a], ranges[b])


def test_dead_array_is_reused():
    arrays = dict.fromkeys("abcd", Array("scratch", "real", (1024,)))
    plan = plan_memory(arrays, ["ab", "bc", "cd"])
    assert plan.locations["a"] == plan.locations["c"] != plan.locations["b"] == plan.locations["d"]
    assert plan.scratch_bytes == 128 + 2 * 8 * 1024


@pytest.mark.parametrize(("order", "strides"), [("F", (1, 2, 6)), ("C", (12, 4, 1))])
def test_location_of_each_storage_class(order, strides):
    arrays = {
        "data": Array("data", "real", (2, 3, 4)),
        "point": Array("point", "real", (2, 3), (3, 1, 2)),
        "result": Array("result", "real", (4,), (1, 1)),
        "first": Array("table", "int", (33,)),
        "second": Array("table", "real", (1,)),
    }
    plan = plan_memory(arrays, order=order)
    assert plan.locations == {
        "data": Location("data", 0, strides),
        "point": Location("point", 24, (1, 2)),
        "result": Location("result", 8 * (plan.header_size + 1), (1,)),
        "first": Location("tables", 0, (1,)),
        "second": Location("tables", 256, (1,)),
    }
    assert (plan.table_bytes, plan.result_size) == (384, plan.header_size + 5)


@pytest.mark.parametrize("storage", ["scratch", "table", "point", "result"])
def test_empty_array_maps_to_the_spare_element(storage):
    plan = plan_memory({"x": Array(storage, "real", (0, 5))}, ["x"])
    assert plan.locations["x"] == Location("scratch", 0, (0, 0)) and plan.scratch_bytes >= 8


def test_smallest_arrays_are_packed_when_parameters_exceed_the_limit():
    arrays = {name: Array("data", "real", (100 * n,)) for n, name in enumerate("abcde", 1)}
    arrays["t"] = Array("scratch", "real", (1,))
    program, kernels = Program(arrays=arrays), ["tabcde", "de"]
    assert choose_packed_arrays(program, kernels, 8 * (16 + 5)) == []
    packed = choose_packed_arrays(program, kernels, 8 * (16 + 2))
    assert sorted(packed) == ["a", "b", "c"]
    plan = plan_memory(arrays, packed=packed)
    assert [plan.locations[name].buffer for name in "abcde"] == [PACKED] * 3 + ["d", "e"]
    ranges = [get_byte_range(plan, arrays, name) for name in packed]
    assert all(are_disjoint(*pair) for pair in combinations(ranges, 2))
    assert max(r.stop for r in ranges) <= plan.packed_bytes
