import pytest

from stanopencl.analysis.dependence import overwrites_array, summarize_accesses
from tests.ir_parser import INTERFACE, parse_block


def summarize_body(*lines):
    *_, loop = parse_block("\n  ".join(["int p = 0\nfor i < N", *lines]))
    return summarize_accesses(loop)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (["out[i] = out[i] * a"], {"affine"}),
        (["out[2 * i + K] = a"], {"affine"}),
        (["out[safe(i + p, N)] = a"], {"affine"}),
        (["for k < K", "  Out[i, k] = Out[i, k - 1]"], {"affine"}),
        (["for k < K", "  out[i * K + k] = a"], {"blocked"}),
        (["Out[i % K, i // K] = a"], {"delinearized", "nested"}),
        (["for j < i", "  Out[i, j] = a", "  Out[j, i] = a"], {"maximum"}),
        (["for j < N - i", "  Out[i, i + j] = a", "  Out[i + j, i] = a"], {"minimum"}),
        (["Out[i, K] = a", "Out[K, i] = a"], {"cross"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_iterations_are_proved_disjoint(body, expected):
    summary = summarize_body(*body)
    [array] = summary.effects.writes
    assert {proof.kind for proof in summary.get_common_proofs(array)} == expected
    assert summary.is_parallel


@pytest.mark.parametrize(
    "body",
    [
        ["out[i] = out[i - 1]"],
        ["out[i] = out[i + 1]"],
        ["out[i] = out[0]"],
        ["out[i] = a", "out[2 * i] = a"],
        ["out[0] = x[i]"],
        ["out[g[i]] = a"],
        ["out[i + g[i]] = a"],
        ["out[i // 2] = a"],
        ["out[i * K] = a"],  # K may be 0
        ["out[0] += out[i]"],
        ["int q", "q = g[i]", "out[i + q] = a"],
        ["for k < K", "  out[i + k] = a"],
        ["for k < K + 1", "  out[i * K + k] = a"],
        ["Out[i % K, i // L] = a"],
        ["for j < N", "  Out[i, j] = a", "  Out[j, i] = a"],
        ["Out[i, K] = a", "Out[L, i] = a"],
    ],
    ids=str,
)
def test_loop_carried_dependence_is_found(body):
    summary = summarize_body(*body)
    [array] = summary.effects.writes
    assert summary.carries_dependence(array) and not summary.is_parallel


@pytest.mark.parametrize(
    "body",
    [["target += x[i]"], ["out[g[i]] += a"], ["check 0 < g[i]"], ["real t", "t = x[i]"]],
    ids=str,
)
def test_sums_checks_and_private_variables_carry_no_dependence(body):
    assert summarize_body(*body).is_parallel


def test_offset_that_the_loop_changes_is_not_invariant():
    assert summarize_body("out[i + p] = a", "p += g[i]").carries_dependence(INTERFACE["out"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for i < N\n  out[i] = a", True),
        ("for i < N\n  out[i] = a\n  target += out[i]", True),
        ("for i < N\n  out[i] = a\n  target += out[0]", False),
        ("for i < K\n  out[i] = a", False),
        ("for i < N\n  out[i] += a", False),
        ("for i < N\n  out[i] = out[i] * a", False),
        ("for i < N\n  if g[i]\n    out[i] = a", False),
        ("target += out[0]\nfor i < N\n  out[i] = a", False),
        ("for k < K\n  for i < N\n    out[i] = a", False),  # K may be 0
    ],
)
def test_overwrites_array(source, expected):
    assert overwrites_array(parse_block(source), INTERFACE["out"]) == expected
