"""Simulate clinic counts, fit two multilevel models, check one, and compare them by LOO.

    python examples/multilevel_workflow.py [--rows 50000] [--draws 1000] [--output-dir .]

It needs ArviZ and Matplotlib, and writes four pictures.
"""

import argparse
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np

import stanopencl

STAN_FILE = Path(__file__).with_suffix(".stan")
SCALARS = ["intercept", "slope", "sd_intercept", "sd_slope"]


def simulate_data(row_count):
    rng, clinic_count = np.random.default_rng(1), max(row_count // 100, 5)
    clinic, dose = rng.integers(clinic_count, size=row_count), rng.normal(size=row_count)
    intercepts, slopes = rng.normal(1, 0.5, clinic_count), rng.normal(0.3, 0.2, clinic_count)
    y = rng.poisson(np.exp(intercepts[clinic] + slopes[clinic] * dose))
    sizes = {"N": row_count, "J": clinic_count, "N_rep": min(row_count, 500)}
    return sizes | {"clinic": clinic + 1, "dose": dose, "y": y}


def save_figure(path):
    plt.savefig(path, dpi=70, bbox_inches="tight")
    plt.close("all")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--draws", type=int, default=1000, help="of each chain")
    parser.add_argument("--output-dir", type=Path, default=Path())
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    data = simulate_data(options.rows)

    # Everything is saved but log_lik, which has a value for each row and draw.
    common = ["intercept", "slope", "sd_intercept", "clinic_intercept", "y_rep"]
    fits, scores = {}, {}
    for name, varying_slopes in {"varying slopes": 1, "common slope": 0}.items():
        model_data = data | {"varying_slopes": varying_slopes}
        variables = common + ["sd_slope", "clinic_slope"] * varying_slopes
        fits[name] = stanopencl.sample(
            STAN_FILE, model_data, seed=1, iter_sampling=options.draws, variables=variables
        )
        scores[name] = fits[name].loo(stan_file=STAN_FILE, data=model_data)

    posterior = fits["varying slopes"].to_arviz(
        posterior_predictive={"y": "y_rep"}, observed_data={"y": data["y"][: data["N_rep"]]}
    )
    arviz.style.use("arviz-white" if arviz.__version__ < "1" else "arviz-variat")
    arviz.plot_trace(posterior, var_names=SCALARS)
    save_figure(options.output_dir / "workflow_trace.png")
    arviz.plot_rank(posterior, var_names=SCALARS)
    save_figure(options.output_dir / "workflow_rank.png")
    if arviz.__version__ < "1":
        arviz.plot_ppc(posterior, kind="cumulative", num_pp_samples=50, random_seed=1)
    else:
        arviz.plot_ppc_dist(posterior, kind="ecdf")
    save_figure(options.output_dir / "workflow_ppc.png")

    comparison = arviz.compare(scores)
    print(scores["varying slopes"], comparison.to_string(), sep="\n")
    arviz.plot_compare(comparison)
    save_figure(options.output_dir / "workflow_compare.png")
    return comparison


if __name__ == "__main__":
    main()
