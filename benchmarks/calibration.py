"""Simulation-based calibration of the default sampler, on a hierarchical regression.

    python benchmarks/calibration.py [--replications 300] [--groups 10] [--metric auto]

Each replication draws parameters from the prior and data from the model, and ranks each true value
among thinned posterior draws. The ranks are uniform if the sampler is correct. The script fails if
a chi-squared test rejects that for any quantity, at a family-wise level of 1%.
"""

import argparse
import contextlib
import io
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

import stanopencl

PROGRAM = Path(__file__).parent / "hierarchical_regression.stan"
ROWS_PER_GROUP, DRAWS_PER_CHAIN, THIN, BIN_COUNT, LEVEL = 4, 25, 16, 10, 0.01


def rank_true_values(seed, group_count, metric):
    """Return each quantity's rank among 99 draws, and the metric that warmup chose."""
    rng, row_count = np.random.default_rng(seed), ROWS_PER_GROUP * group_count
    truth = {
        "alpha": rng.normal(0, 2),
        "beta": rng.normal(),
        "tau": abs(rng.normal()),
        "sigma": rng.lognormal(0, 0.3),
        "z": rng.normal(size=group_count),
    }
    group, x = np.arange(row_count) % group_count, rng.normal(3, 1, row_count)
    mean = truth["alpha"] + truth["beta"] * x + truth["tau"] * truth["z"][group]
    data = {"N": row_count, "J": group_count, "group": group + 1, "x": x}
    data["y"] = rng.normal(mean, truth["sigma"])
    truth["log_likelihood"] = stats.norm.logpdf(data["y"], mean, truth["sigma"]).sum()
    options = {"iter_sampling": THIN * DRAWS_PER_CHAIN, "thin": THIN, "show_progress": False}
    with contextlib.redirect_stderr(io.StringIO()):
        fit = stanopencl.sample(
            PROGRAM, data, seed=seed, backend="opencl", metric=metric, **options
        )
    ranks = {
        name: np.ravel((fit.stan_variable(name)[1:] < value).sum(axis=0))[0]
        for name, value in truth.items()
    }
    return ranks, fit.settings.get("adaptation", metric).split(" metric")[0].split(" plus")[0]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--replications", type=int, default=300)
    parser.add_argument("--groups", type=int, default=10)
    parser.add_argument("--metric", default="auto")
    options = parser.parse_args()
    seeds = range(options.replications)
    results = [rank_true_values(seed, options.groups, options.metric) for seed in seeds]
    print(dict(Counter(choice for _, choice in results)))
    p_values = []
    for name in results[0][0]:
        bins = [ranks[name] * BIN_COUNT // (4 * DRAWS_PER_CHAIN) for ranks, _ in results]
        counts = np.bincount(bins, minlength=BIN_COUNT)
        p_values.append(stats.chisquare(counts).pvalue)
        print(f"{name}: {counts}, p = {p_values[-1]:.3f}")
    return int(min(p_values) < LEVEL / len(p_values))


if __name__ == "__main__":
    sys.exit(main())
