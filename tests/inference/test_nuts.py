"""The sampler against known posteriors, and against a recursive reference for its trees."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.batches import choose_step_count
from stanopencl.inference.nuts.chains import _VECTORS, Chains
from stanopencl.inference.nuts.state import create_initial_position
from stanopencl.inference.settings import Settings
from stanopencl.loader import load_text
from stanopencl.runtime.errors import FatalError
from stanopencl.runtime.opencl.context import get_context
from tests.inference.sampler import (
    DATA,
    NORMAL,
    SCALES,
    assert_mean,
    force_schedule,
    run_sampler,
    split_chains,
)


@pytest.mark.parametrize("metric", ["diag_e", "dense_e"])
@pytest.mark.sampled(3)
def test_moments_match_after_adaptation(metric, stan_file, sampler_schedule):
    fit = run_sampler(stan_file(NORMAL), DATA, metric=metric, iter_warmup=400, iter_sampling=600)
    z = (split_chains(fit, "x") - 1) / SCALES
    for column in np.moveaxis(z, 2, 0):
        assert_mean(column, 0)
        assert_mean(column**2, 1)
    sampler = fit.method_variables()
    np.testing.assert_allclose(sampler["lp__"].T, -0.5 * (z**2).sum(axis=2))
    assert_mean((sampler["energy__"] + sampler["lp__"]).T, len(SCALES) / 2)
    assert 0.8 < sampler["accept_stat__"].mean() < 0.95
    assert sampler["n_leapfrog__"].mean() < 8 and not sampler["divergent__"].any()


def build_tree(q, p, step, depth, A):
    """Return the points and momenta of a subtree for a normal density, and whether it is valid."""
    if depth == 0:
        half = p - 0.5 * step * A.T @ ((q - 1) / SCALES**2)
        q = q + step * A @ half
        return [q], [half - 0.5 * step * A.T @ ((q - 1) / SCALES**2)], True
    qs, ps, valid = build_tree(q, p, step, depth - 1, A)
    if not valid:
        return qs, ps, False
    subtree_qs, subtree_ps, valid = build_tree(qs[-1], ps[-1], step, depth - 1, A)
    return qs + subtree_qs, ps + subtree_ps, valid and has_no_u_turn(ps, subtree_ps)


def has_no_u_turn(left, right):
    spans = (left + right, left + right[:1], left[-1:] + right)
    return all(min(ps[0] @ sum(ps), ps[-1] @ sum(ps)) > 0 for ps in spans)


def create_metric(structure):
    """Return the metric and its matrix."""
    rng = np.random.default_rng(3)
    factor = np.diag(SCALES * rng.uniform(3, 20, 5)) if structure != "identity" else np.eye(5)
    if structure == "dense":
        factor = factor @ (np.eye(5) + rng.uniform(-0.3, 0.3, (5, 5)))
    if structure == "blocks plus low rank":
        factor[1, 3], factor[3, 1], factor[4, 3] = 2, -3, 1
    rank = {"low rank": 5, "blocks plus low rank": 2}.get(structure, 0)
    basis, scales = np.linalg.qr(rng.normal(size=(5, 5)))[0][:rank], rng.uniform(0.3, 2, rank)
    matrix = factor @ (np.eye(5) + basis.T @ np.diag(scales - 1) @ basis)
    return Metric(sparse.csr_array(factor), basis, scales), matrix


def start_chains(model, settings, points, metric, draw_capacity):
    chains = Chains(model.engine, settings, 5, draw_capacity)
    position = create_initial_position(settings, points).replace_fields(last_iteration=1000)
    chains.restart_chains(position, [metric])
    return chains


@pytest.mark.parametrize("structure", ["identity", "dense", "low rank", "blocks plus low rank"])
def test_trees_match_the_recursive_reference(structure, sampler_schedule):
    assert len(set(verify_trees(structure, 12))) > 1


def verify_trees(structure, iteration_count):
    """Rebuild each trajectory from the device's first momentum and directions; return depths."""
    step, depths = 0.012, []
    settings = Settings(chains=1, seed=2, iter_sampling=iteration_count, step_size=step)
    metric, A = create_metric(structure)
    with load_text(NORMAL, DATA, backend="opencl") as model:
        q = np.ones(5)
        chains = start_chains(model, settings, q[None], metric, 4)
        chains.enqueue_steps(1)
        chains.collect_draws()
        for _ in range(settings.iter_sampling):
            first = chains.read_vector(0, len(_VECTORS) + 3 * settings.max_treedepth + 1)
            qs, ps, count, directions, rows = [q], [first], 0, {}, []
            while not len(rows):
                directions[chains.state["depth"][0]] = chains.state["direction"][0]
                chains.enqueue_steps(1)
                (rows,) = chains.collect_draws()
            for depth, direction in directions.items():
                qs, ps = qs[::direction], ps[::direction]
                subtree_qs, subtree_ps, valid = build_tree(
                    qs[-1], ps[-1], direction * step, depth, A
                )
                count += len(subtree_qs)
                continues = (
                    valid and has_no_u_turn(ps, subtree_ps) and depth < settings.max_treedepth - 1
                )
                assert continues == (depth < len(directions) - 1)
                qs, ps = (
                    (qs + subtree_qs * valid)[::direction],
                    (ps + subtree_ps * valid)[::direction],
                )
            assert rows[0, 3:5].tolist() == [depth + valid, count]
            assert np.abs(np.array(qs) - (q := rows[0, 7:])).max(axis=1).min() < 1e-9
            depths.append(depth)
    return depths


def test_seed_gives_the_same_draws_for_each_chain_id(stan_file):
    path = stan_file(NORMAL + "generated quantities { real y = normal_rng(x[1], 1); }")
    short = {"metric": "diag_e", "iter_warmup": 50, "iter_sampling": 300}
    draws = run_sampler(path, DATA, **short).draws()
    assert np.array_equal(
        draws[:, [3, 1]], run_sampler(path, DATA, chain_ids=[4, 2], **short).draws()
    )
    assert not np.isin(draws[..., -1], run_sampler(path, DATA, seed=2, **short).draws()).any()
    assert len(np.unique(draws[..., -1])) == 4 * 300


@pytest.mark.sampled(3)
def test_rejections_are_divergences(stan_file, sampler_schedule, capsys, monkeypatch):
    monkeypatch.setattr("stanopencl.inference.rejections._EXPLAIN_SECONDS", np.inf)
    text = 'parameters { real x; } model { if (x < 0) reject("negative"); x ~ std_normal(); }'
    fit = run_sampler(stan_file(text))
    assert_mean(split_chains(fit, "x"), np.sqrt(2 / np.pi))
    assert "ended in a divergence" in fit.diagnose()
    count = int(fit.method_variables()["divergent__"].sum())
    assert f" {count} after warmup:\n    negative" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("executed", "seconds", "active_count", "expected"),
    [
        ([100, 100], 0.001, 2, 200),  # grows from what ran, whatever was requested
        ([100, 100], 2.0, 2, 10),
        ([100, 0, 0, 0], 0.2, 4, 25),  # three paused chains resume
        ([100, 100, 100, 100], 0.2, 1, 100),  # three chains have finished
        ([0, 0], 0.001, 2, 1),
    ],
)
def test_batch_is_sized_from_executed_steps(executed, seconds, active_count, expected):
    assert choose_step_count(np.array(executed), seconds, active_count) == expected


def test_fatal_error_stops_the_run_unless_a_rejection_comes_first(stan_file, tmp_path):
    text = """
    data { real limit; }
    parameters { real x; }
    model {
      if (x > limit) reject("too large");
      target += [0, 0][1 + 2 * (x > 2.5)] - 0.5 * x * x;
    }"""
    path = stan_file(text)
    assert 2 < run_sampler(path, {"limit": 2.5}).stan_variable("x").max() <= 2.5
    with pytest.raises(FatalError, match="index 3 is out of range"):
        run_sampler(path, {"limit": 99}, output_dir=tmp_path)


def test_tape_grows_in_the_middle_of_a_run(stan_file):
    text = """
    parameters { real x; }
    model {
      real z = x;
      int n = 0;
      while (n < 200 * abs(x)) { z = cbrt(z * z * z); n += 1; }
      target += -0.5 * z * z;
    }"""
    fit = run_sampler(stan_file(text), inits={"x": 0.01}, iter_warmup=200, iter_sampling=500)
    assert_mean(split_chains(fit, "x") ** 2, 1)


@pytest.mark.parametrize(
    ("model", "message"), [("", "improper"), ('reject("never");', "no initial point.*never")]
)
def test_improper_or_always_rejected_model_fails(model, message, stan_file, tmp_path):
    with pytest.raises(FatalError, match=message):
        run_sampler(stan_file(f"parameters {{ real x; }} model {{ {model} }}"), output_dir=tmp_path)


def test_model_with_dense_steps_is_sampled(stan_file):
    text = """
    transformed data { matrix[40, 40] S = add_diag(rep_matrix(0.5, 40, 40), 0.5); }
    parameters { real<lower=0> v; }
    model { ones_vector(40) ~ multi_normal(zeros_vector(40), v * S); v ~ inv_gamma(3, 1); }"""
    fit = run_sampler(stan_file(text), iter_warmup=150, iter_sampling=250)
    assert_mean(split_chains(fit, "v"), (1 + 20 / 20.5) / 22)


def test_no_event_outlives_a_batch():
    with load_text(NORMAL, DATA, backend="opencl") as model:
        chains = start_chains(model, Settings(), np.ones((4, 5)), create_metric("dense")[0], 8)
        for _ in range(3):
            chains.enqueue_steps(50)
            chains.collect_draws()
            matrices = (
                model.scales_opencl__,
                *chains._buffers,
                *chains._transform,
                *chains._call.matrices.values(),
            )
            assert not any(x.read_events or x.write_events for x in matrices)


def test_merged_stages_give_the_same_draws(stan_file, monkeypatch):
    context, draws = get_context(), []
    options = {"metric": "dense_e", "iter_warmup": 30, "iter_sampling": 10, "max_treedepth": 4}
    for max_merged_work in (0, 1):
        profile = replace(context.profile, max_merged_work=max_merged_work)
        monkeypatch.setattr(context, "profile", profile)
        with force_schedule("several work-groups"):
            draws.append(run_sampler(stan_file(NORMAL), DATA, **options).draws())
    np.testing.assert_array_equal(*draws)
