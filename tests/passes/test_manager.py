from dataclasses import replace

import pytest

from stanopencl.ir.printer import format_block
from stanopencl.ir.program import Program
from stanopencl.ir.schedule import Kernel
from stanopencl.passes.manager import Pass, PassManager, PassOptions
from stanopencl.runtime.errors import InternalError
from tests.ir_parser import parse_block

EMPTY = Program("test", (), ())


def make_appending_pass(name, block, **options):
    return Pass(name, lambda program: replace(program, call=[*program.call, *block]), **options)


@pytest.mark.parametrize(
    ("disabled_passes", "expected"), [((), "out[0] = a\nout[1] = a"), (("first",), "")]
)
def test_passes_run_only_if_enabled_applicable_and_triggered(disabled_passes, expected):
    pipeline = [
        make_appending_pass("first", parse_block("out[0] = a")),
        make_appending_pass("identity", []),
        make_appending_pass("triggered", parse_block("out[1] = a"), triggers=("first",)),
        make_appending_pass("untriggered", parse_block("out[2] = a"), triggers=("identity",)),
        make_appending_pass("inapplicable", parse_block("out[3] = a"), applies_to=lambda p: False),
    ]
    manager = PassManager(pipeline, PassOptions(disabled_passes=frozenset(disabled_passes)))
    assert format_block(manager.run_passes(EMPTY).call) == expected


@pytest.mark.parametrize(
    ("block", "violation"),
    [
        (parse_block("out[i] = a"), "an index is used outside its loop"),
        ([Kernel("sum", *parse_block("for i < N\n  target += a"), {})], "a kernel has a race"),
    ],
)
def test_invalid_ir_is_dumped_and_attributed_to_its_pass(block, violation, tmp_path):
    pipeline = [make_appending_pass("broken", block), make_appending_pass("later", [])]
    with pytest.raises(InternalError, match=f"in test, after broken: {violation}"):
        PassManager(pipeline, PassOptions(tmp_path, verify=True)).run_passes(EMPTY)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["test-000-lowering.ir", "test-001-broken.ir"]
