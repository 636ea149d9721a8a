"""A small posterior and helpers for the tests of the sampler."""

from dataclasses import replace
from unittest import mock

import numpy as np
from arviz_stats.base import array_stats

import stanopencl
from stanopencl.runtime.execution.engine import Engine
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule
from stanopencl.runtime.opencl.context import get_context

SCHEDULES = ("fused", "unfused", "several work-groups")
SCALES = np.array([0.01, 1, 30, 2, 0.5])
NORMAL = """
data { int D; vector[D] scales; }
parameters { vector[D] x; }
model { x ~ normal(1, scales); }
"""
# The tests that need CmdStan share one program, since each build takes most of a minute.
CONSTRAINED = """
parameters { cholesky_factor_corr[3] L; simplex[3] p; real x, z; }
model { L ~ lkj_corr_cholesky(3); p ~ dirichlet([2, 3, 5]); x ~ std_normal(); z ~ normal(x, 0.5); }
generated quantities { real y = normal_rng(x, 1); }
"""
DATA = {"D": len(SCALES), "scales": SCALES}


def run_sampler(path, data=None, **options):
    options = {"seed": 1, "backend": "opencl"} | options
    if options["backend"] == "opencl":
        options.setdefault("device", get_context().info.id)
    return stanopencl.sample(path, data, show_progress=False, **options)


def assert_mean(draws, expected):
    """Assert that `draws`, by chain and draw, have the mean `expected` within 4 MCSE."""
    assert abs(draws.mean() - expected) < 4 * array_stats.mcse(draws)


def split_chains(fit, name):
    draws = fit.stan_variable(name)
    return draws.reshape(fit.chains, -1, *draws.shape[1:])


def force_schedule(name):
    """Return a context manager in which the sampler takes one of `SCHEDULES`."""
    fused, group_count = name == "fused", 3 if name == "several work-groups" else 1
    profile = replace(get_context().profile, max_group_count=1) if fused else get_context().profile
    schedule = SamplerSchedule(1, profile, fused, group_count)
    return mock.patch.object(Engine, "choose_sampler_schedule", lambda *_: schedule)
