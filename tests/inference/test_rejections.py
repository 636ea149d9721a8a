"""What a run reports on stderr: rejections, NaN generated quantities and faulty initial values."""

import re

import numpy as np
import pytest

import stanopencl
from stanopencl.inference import rejections
from stanopencl.inference.nuts import chains
from stanopencl.inference.progress import Progress
from stanopencl.inference.rejections import mask_values
from stanopencl.runtime.errors import DataError, FatalError

# One program serves every test, so that CmdStan builds once.
PROGRAM = """\
data { real limit; real quantity_limit; real fatal_limit; }
parameters { real x; vector<lower=0>[2] scale; simplex[3] weights; }
transformed parameters { real twice = 2 * x; }
model {
  if (x > limit) reject("x is too large: ", x);
  if (x < -limit) reject("x is too small: ", x);
  x ~ std_normal();
  scale ~ lognormal(0, 1);
}
generated quantities {
  real root = sqrt(x + quantity_limit);
  if (x > fatal_limit) fatal_error("x is fatal");
  if (x > quantity_limit) reject("no quantities at ", x);
}
"""
LIMITS = {"limit": 1e300, "quantity_limit": 1e300, "fatal_limit": 1e300}


@pytest.fixture(autouse=True)
def remove_time_limit(monkeypatch):
    monkeypatch.setattr(rejections, "_EXPLAIN_SECONDS", np.inf)


@pytest.fixture(params=["opencl", pytest.param("stan", marks=pytest.mark.slow)])
def backend(request):
    return request.param


@pytest.fixture
def run_sampler(stan_file, tmp_path):
    def sample_program(backend, limits=(), **options):
        defaults = {"seed": 1, "chains": 2, "iter_warmup": 100, "iter_sampling": 200}
        defaults |= {"inits": 0.1, "show_progress": False, "output_dir": tmp_path}
        data = LIMITS | dict(limits)
        return stanopencl.sample(stan_file(PROGRAM), data, backend=backend, **defaults | options)

    return sample_program


def parse_totals(text):
    match = re.search(r"rejected (\d+) proposal\(s\) during warmup and (\d+) after warmup", text)
    return list(map(int, match.groups()))


def test_each_message_is_reported_once_with_its_line_and_counts(run_sampler, backend, capsys):
    fit = run_sampler(backend, {"limit": 1.2})
    text = capsys.readouterr().err
    entry = r"  (\d+) during warmup, (\d+) after warmup:\n +x is too (\w+).*line (\d+)"
    entries = re.findall(entry, text)
    assert sorted(e[2:] for e in entries) == [("large", "5"), ("small", "6")]
    totals = parse_totals(text)
    assert np.array([e[:2] for e in entries], int).sum(axis=0).tolist() == totals
    assert totals[0] > 0 and totals[1] == fit.method_variables()["divergent__"].sum() > 0
    assert "<lower=0>" in text and "at least" not in text


@pytest.mark.parametrize(
    ("module", "limit_name", "limit"),
    [(chains, "_MAX_REJECTED_POINTS", 6), (rejections, "_EXPLAIN_SECONDS", 0)],
)
def test_counts_are_lower_bounds_beyond_a_limit(
    module, limit_name, limit, run_sampler, capsys, monkeypatch
):
    expected_draws = run_sampler("opencl", {"limit": 1.2}).draws()
    expected_totals = parse_totals(capsys.readouterr().err)
    monkeypatch.setattr(module, limit_name, limit)
    np.testing.assert_array_equal(run_sampler("opencl", {"limit": 1.2}).draws(), expected_draws)
    text = capsys.readouterr().err
    assert parse_totals(text) == expected_totals
    assert "at least" in text and "message not determined" in text


def test_interrupted_run_reports_its_rejections(run_sampler, backend, capsys, monkeypatch):
    def raise_interrupt(self, stage, iterations, total, divergences):
        if stage == "sampling" and min(iterations) > 50:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "set_progress", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_sampler(backend, {"limit": 1.2}, iter_sampling=10**6)
    assert "x is too" in capsys.readouterr().err


def test_fatal_error_is_not_reported_as_a_rejection(run_sampler, backend, capsys):
    limits = {"limit": 3.5, "quantity_limit": 1, "fatal_limit": 3}
    with pytest.raises(FatalError, match="x is fatal"):
        run_sampler(backend, limits, chains=1, metric="diag_e", iter_sampling=10**5)
    text = capsys.readouterr().err
    assert "x is too" in text and "no quantities at" in text and "x is fatal" not in text


def test_draws_with_nan_quantities_are_counted(run_sampler, backend, capsys):
    x = run_sampler(backend, {"quantity_limit": 1}).stan_variable("x")
    text = capsys.readouterr().err
    assert f"NaN in {(abs(x) > 1).sum()} of 400 draws (root)" in text
    assert re.search(rf" {(x > 1).sum()} in generated quantities:\n +no quantities.*line 13", text)


def test_rejections_in_numpy_quantities_are_counted(stan_file, capsys):
    path = stan_file("""
    parameters { real x; } model { x ~ std_normal(); }
    generated quantities { real<lower=0> y = get_real(to_complex(x, 1)); }""")
    x = stanopencl.sample(path, seed=1, chains=1, show_progress=False).stan_variable("x")
    text = capsys.readouterr().err
    assert "NumPy" in text and f"  {(x < 0).sum()} in generated quantities:" in text


def test_messages_differ_by_check_and_location_but_not_by_values():
    def mask_message(text, line=3):
        return mask_values(f"{text} (in 'a.stan', line {line}, column 2)")

    assert mask_message("s[1] is -1.5e-07, v = [1,2]") == mask_message(
        "s[20] is -nan, v = [inf,0.5,3]"
    )
    assert mask_message("s is 0") != mask_message("s is 0", line=4)
    assert mask_message("s1 is 0") != mask_message("s2 is 0")


def test_unused_initial_values_are_named_once(run_sampler, backend, capsys):
    run_sampler(backend, inits={"scale[1]": 5.0, "weigths": [0.2, 0.3, 0.5], "twice": 1.0})
    text = capsys.readouterr().err
    assert re.findall(r"value '(.*?)' is unused", text) == ["scale[1]", "weigths", "twice"]
    assert "did you mean weights?" in text


def test_earlier_draw_has_no_unused_values(run_sampler, backend, capsys):
    run_sampler(backend, inits={"x": 0.5, "twice": 1.0, "root": 2.0, "lp__": -3.0})
    assert "unused" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("inits", "subject"),
    [({"scale": [1, 0]}, r"scale\[2\], 0,"), ({"weights": [0.5, 0, 0.5]}, "weights")],
)
def test_initial_value_on_its_bound_is_named(inits, subject, run_sampler, backend):
    with pytest.raises(DataError, match=f"initial value of {subject} lies on its bound"):
        run_sampler(backend, inits=inits)


@pytest.mark.parametrize(
    "stages",
    [{"adapt_step_size": 0}, {"adapt_step_size": 1}, {"adapt_step_size": 2}, {"iter_warmup": 25}],
)
def test_step_size_suits_the_final_metric(stages, run_sampler, backend):
    options = {"iter_warmup": 120, "adapt_init_phase": 20, "chains": 4} | stages
    acceptance = run_sampler(backend, **options).method_variables()["accept_stat__"]
    assert acceptance.mean(axis=0).min() > 0.6
