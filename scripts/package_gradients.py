"""Compare one program of each of three Stan packages with CmdStan, on simulated data.

    python scripts/package_gradients.py RSTANARM EPINOW2 HBAYESDM

The arguments are checkouts. A time is from the source file to the first gradient, so it includes
the builds unless they are cached: set XDG_CACHE_HOME to an empty directory to measure them.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import stanopencl
from stanopencl.cli.check import compute_relative_error

TOLERANCE = 1e-5  # Stan approximates the derivatives of its cdfs


def simulate_regression(rng):
    N, K = 500, 4
    x = rng.normal(size=(N, K))
    y = x @ rng.normal(size=K) + rng.normal(size=N)
    q, r = np.linalg.qr(x - x.mean(0))
    effects, inverse = q.T @ y, np.linalg.inv(r)
    return dict(
        has_intercept=1, prior_dist_for_intercept=1, prior_scale_for_intercept=0,
        prior_mean_for_intercept=0, prior_dist=1, prior_PD=0, eta=2, J=1, N=[N], K=K,
        xbarR_inv=[x.mean(0) @ inverse], ybar=[y.mean()], center_y=y.mean(), s_Y=[y.std(ddof=1)],
        Rb=[effects], SSR=[((y - y.mean() - q @ effects) ** 2).sum()], R_inv=[inverse],
    )  # fmt: skip


def simulate_delays(rng):
    """Exponential delays have no closed form there, so each one needs an ODE."""
    n = 30
    delay = rng.integers(0, 12, n)
    return dict(
        n=n, delay=delay, delay_upper=delay + 1.0, n_obs=rng.integers(1, 20, n), pwindow=[1] * n,
        L=[0.0] * n, D=[20.0] * n, dist_id=4, primary_id=1, n_primary_params=0, primary_params=[],
        n_params_variable=1, n_params_fixed=0, params_lower=[0.0], params_upper=[1.0],
        params_skip_state_init_prior=[0], params_fixed_lookup=[0], params_variable_lookup=[1],
        params_value=[], prior_dist=[2], prior_dist_params_length=2, prior_dist_params=[0.3, 1.0],
    )  # fmt: skip


def simulate_response_times(rng):
    N, T = 20, 100
    upper, lower = 0.3 + rng.gamma(2, 0.3, (2, N, T))
    counts = rng.integers(T // 2, T, (2, N))
    return dict(
        N=N, Nu_max=T, Nl_max=T, Nu=counts[0], Nl=counts[1], RTu=upper, RTl=lower,
        minRT=np.minimum(upper, lower).min(1), RTbound=0.1,
    )  # fmt: skip


PROGRAMS = (
    ("inst/stan/lm.stan", simulate_regression),
    ("inst/stan/estimate_dist.stan", simulate_delays),
    ("commons/stan_files/choiceRT_ddm.stan", simulate_response_times),
)


def compute_first_gradient(path, data, backend):
    """Return the seconds until the first gradient, the value and the gradient."""
    start = time.perf_counter()
    with stanopencl.load(path, data, backend=backend) as model:
        point = np.random.default_rng(1).uniform(-1, 1, model.param_unc_num())
        value, gradient = model.log_density_gradient(point)
        return time.perf_counter() - start, value, gradient.copy()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", type=Path, nargs=len(PROGRAMS))
    errors = []
    print("| program | seconds | CmdStan's seconds | error |\n|---|--:|--:|--:|")
    for checkout, (name, simulate_data) in zip(
        parser.parse_args().checkouts, PROGRAMS, strict=True
    ):
        data = simulate_data(np.random.default_rng(0))
        (seconds, *actual), (stan_seconds, *expected) = (
            compute_first_gradient(checkout / name, data, backend) for backend in ("opencl", "stan")
        )
        errors.append(max(map(compute_relative_error, actual, expected)))
        print(f"| {name} | {seconds:.1f} | {stan_seconds:.1f} | {errors[-1]:.0e} |", flush=True)
    return int(max(errors) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
