"""Launches are bounded in duration and in the size of their parameters."""

from dataclasses import replace

import numpy as np
import pytest

import stanopencl
from stanopencl.loader import load_text
from stanopencl.runtime.errors import FatalError, UsageError
from stanopencl.runtime.execution import batching
from stanopencl.runtime.opencl.context import get_context
from stanopencl.runtime.opencl.kernel import Kernel

PROGRAM = "data {{ int N; }} parameters {{ real a; }} model {{ a ~ std_normal();\n{}\n}}"


@pytest.mark.parametrize(
    "statement",
    [
        "int k = 0; while (a > 0) k = 1 - k; target += k;",
        "for (n in 1:N) { real x = a + n; while (x > 1000) x = abs(x); target += x > 0; }",
        "int k = 0; while (a > 0) { int j = 0; while (j < N) j += 1; k = j; } target += k;",
        "int last = a > 0; for (i in 1:last) last += 1; target += last;",
    ],
)
def test_loop_that_does_not_terminate_is_a_fatal_error(statement, monkeypatch):
    monkeypatch.setenv("STANOPENCL_LOOP_TIMEOUT", "0.01")
    with load_text(PROGRAM.format(statement), {"N": 1000}, backend="opencl") as model:
        for method in (model.log_density, model.log_density_gradient):
            with pytest.raises(FatalError, match="did not terminate.*line 2"):
                method([1.0])
        assert model.log_density_gradient([-1.0])[1] == [1]


def test_loop_timeout_ends_sampling(monkeypatch, tmp_path):
    monkeypatch.setenv("STANOPENCL_LOOP_TIMEOUT", "0.01")
    path = tmp_path / "model.stan"
    path.write_text(PROGRAM.format("real x = 1; while (a > 2.5) x = cos(x); target += x;"))
    with pytest.raises(FatalError, match="did not terminate"):
        stanopencl.sample(path, {"N": 1}, seed=1, output_dir=tmp_path, backend="opencl")


def test_loop_timeout_is_configurable_and_spares_counted_loops(monkeypatch):
    counted = "int k = 0; for (i in 1:N) { if (a > i) break; k += 1; } target += k;"
    uncounted = "int k = 0; while (k < N && a < 1) k += 1; target += k;"
    for statement, timeout in ((counted, "1e-6"), (uncounted, "10")):
        monkeypatch.setenv("STANOPENCL_LOOP_TIMEOUT", timeout)
        with load_text(PROGRAM.format(statement), {"N": 10**6}, backend="opencl") as model:
            assert model.log_density([0.0]) == 10**6
    monkeypatch.setenv("STANOPENCL_LOOP_TIMEOUT", "soon")
    with pytest.raises(UsageError, match="STANOPENCL_LOOP_TIMEOUT is 'soon'"):
        load_text(PROGRAM.format(counted), {"N": 1}, backend="opencl")


@pytest.mark.parametrize(
    ("row_seconds", "concurrency", "max_seconds", "max_batch_count"),
    [(1e-6, 1, 0.25, 6), (0.02, 1, 0.25, 400), (0.5, 1000, 1.0, 30)],
)
def test_batches_are_short_and_fill_the_device(
    row_seconds, concurrency, max_seconds, max_batch_count, monkeypatch
):
    durations = []

    def double_rows(batch):
        durations.append(row_seconds * -(-len(batch) // concurrency))
        return 2 * batch

    monkeypatch.setattr(batching, "perf_counter", lambda: sum(durations))
    rows = np.arange(4096.0)[:, None]
    np.testing.assert_array_equal(batching.Batcher().map_rows(double_rows, rows), 2 * rows)
    assert max(durations) <= max_seconds and len(durations) <= max_batch_count


@pytest.mark.slow
def test_kernel_parameters_fit_the_device(monkeypatch, tmp_path):
    context, count, rng = get_context(), 40, np.random.default_rng(0)
    monkeypatch.setattr(context, "profile", replace(context.profile, max_parameter_size=256))
    create_kernel = Kernel.__init__

    def check_parameters(self, *arguments):
        create_kernel(self, *arguments)
        assert 8 * len(self.arguments) <= 256

    monkeypatch.setattr(Kernel, "__init__", check_parameters)
    vectors, groups = rng.normal(size=(count, 30)), rng.integers(0, 20, (count, 30))
    data = {f"x{k}": vectors[k] for k in range(count)}
    data |= {f"g{k}": groups[k] + 1 for k in range(count)}
    declarations = "".join(f"vector[30] x{k}; array[30] int g{k};" for k in range(count))
    terms = " + ".join(f"x{k} .* b[g{k}]" for k in range(count))
    path = tmp_path / "model.stan"
    path.write_text(
        f"data {{ {declarations} }} parameters {{ vector[20] b; }}"
        f"model {{ b ~ std_normal(); target += {terms}; }}"
    )
    expected = np.bincount(groups.ravel(), vectors.ravel())
    options = {"backend": "opencl", "device": context.info.id}
    with stanopencl.load(path, data, **options) as model:
        np.testing.assert_allclose(model.log_density_gradient(np.zeros(20))[1], expected)
    fit = stanopencl.sample(path, data, seed=1, show_progress=False, **options)
    np.testing.assert_allclose(fit.stan_variable("b").mean(axis=0), expected, atol=0.15)
