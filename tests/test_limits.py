"""Programs and data that are too large are rejected, and those just within the limits run."""

from dataclasses import replace

import numpy as np
import pytest

import stanopencl
from stanopencl.compiler import compile_program
from stanopencl.cost_model import create_device_profile
from stanopencl.frontend.parser import parse_file, parse_text
from stanopencl.frontend.source import StanError
from stanopencl.loader import load_text
from stanopencl.runtime.errors import Unavailable
from stanopencl.runtime.opencl.context import get_context


def render_program(model, functions=""):
    return (
        f"functions {{ {functions} }} data {{ int N; }} parameters {{ real a; }} model {{{model}}}"
    )


def render_call_chain(depth, body, use="target += {}(a);"):
    callers = (f"real f{n + 1}(real x) {{ return {body.format(f'f{n}')}; }}" for n in range(depth))
    return render_program(
        use.format(f"f{depth}"), "real f0(real x) { return x; }" + "\n".join(callers)
    )


def render_loop_nest(depth):
    return render_program("".join(f"for (i{n} in 1:N) " for n in range(depth)) + "target += a;")


def render_branch_chain(depth):
    return render_program(
        " else ".join(f"if (N > {depth - 1 - n}) target += a;" for n in range(depth))
    )


@pytest.mark.parametrize(
    "text",
    [
        render_program(f"target += {'fmax(0, ' * 1900}a{')' * 1900};"),
        render_program(f"target += a{' + a - a' * 950};"),
        render_call_chain(150, "{}(x)"),
        render_branch_chain(150),
        render_loop_nest(30),
    ],
    ids=["brackets", "terms", "calls", "branches", "loops"],
)
def test_program_within_limits_runs(text):
    with load_text(text, {"N": 1}, backend="opencl") as model:
        assert model.log_density_gradient([0.5]) == (0.5, [1])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (render_call_chain(40, "{0}(x) + {0}(x)"), "40,000 statements"),
        (
            render_call_chain(40, "{0}(x) + {0}(x)", "for (n in 1:N) target += a * {}(n);"),
            "40,000 statements",
        ),
        (render_call_chain(3000, "{}(x)"), "200 deep"),
        (render_branch_chain(1900), "200 deep"),
        (render_loop_nest(300), "32 deep"),
    ],
    ids=["doubling", "doubling on data", "calls", "branches", "loops"],
)
@pytest.mark.sampled(4)
def test_program_beyond_limits_is_not_promoted(text, reason):
    (blocker,) = compile_program(parse_text(text), "model.stan").promotion.blockers
    assert reason in blocker.reason and blocker.position.text


def test_exponential_includes_are_rejected(tmp_path):
    (tmp_path / "0.stan").touch()
    for n in range(40):
        (tmp_path / f"{n + 1}.stan").write_text(f"#include {n}.stan\n" * 2)
    with pytest.raises(StanError, match="more than 2000 times"):
        parse_file(tmp_path / "40.stan")


SUM = """data { int N; vector[N] x, y; } parameters { vector[N] a; }
model { a ~ normal(x + a[1] * y, 1); }"""


def make_vector_data(n):
    return {"N": n, "x": np.ones(n), "y": np.ones(n)}


def test_insufficient_device_memory_is_reported_before_the_run(monkeypatch, tmp_path):
    context = get_context()
    memory = context.allocated_bytes + 1_000_000
    monkeypatch.setattr(context, "info", replace(context.info, memory=memory))
    message_suffix = f"bytes, and .* has {memory:,}"
    with pytest.raises(Unavailable, match=f"the data needs 16,000,000 {message_suffix}"):
        load_text(SUM, make_vector_data(1_000_000), backend="opencl")
    with load_text(SUM, make_vector_data(1000), backend="opencl") as model:
        with pytest.raises(
            Unavailable, match=f"running 5000 chain.* needs 8[0-9,]{{9}} {message_suffix}"
        ):
            model.log_density_gradient(np.zeros((5000, 1000)))
        assert model.log_density_gradient(np.zeros(1000))[0] == -500
    (path := tmp_path / "sum.stan").write_text(SUM)
    options = {"output_dir": tmp_path / "draws", "device": context.info.id}
    with pytest.raises(Unavailable, match=f"sampling 500 chain.* {message_suffix}"):
        stanopencl.sample(path, make_vector_data(1000), chains=500, **options)
    assert not options["output_dir"].exists()


@pytest.mark.parametrize("group_size", [1, 3, 16])
def test_gpu_with_small_work_groups_computes_gradient(group_size, monkeypatch):
    text = """data { matrix[70, 5000] X; } parameters { vector[5000] b; matrix[40, 40] A; }
    model { target += dot_self(X * b) + log_sum_exp(b) + sum(A * A); }"""
    context, rng = get_context(), np.random.default_rng(0)
    info = replace(context.info, kind="gpu", is_nvidia=False, max_work_group_size=group_size)
    monkeypatch.setattr(context, "profile", create_device_profile(info))
    X, b = rng.normal(size=(70, 5000)), rng.normal(size=5000)
    with load_text(text, {"X": X}, backend="opencl") as model:
        gradient = model.log_density_gradient(np.append(b, np.ones(1600)))[1]
    expected = np.append(2 * X.T @ (X @ b) + np.exp(b) / np.exp(b).sum(), np.full(1600, 80))
    np.testing.assert_allclose(gradient, expected, rtol=1e-9)
