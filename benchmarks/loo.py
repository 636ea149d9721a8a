"""Measure `Fit.loo` on a logistic regression whose `log_lik` is not saved.

    python benchmarks/loo.py [--rows 1000000] [--predictors 20] [--draws 1000] [--sample]

Without `--sample` the four chains are drawn from the normal approximation at the mode, which takes
no time and gives LOO the same work. The timing includes compiling and loading the model. Without
ArviZ the script times the same computation, with ArviZ 1's conventions and no result object.
"""

import argparse
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import special

import stanopencl
from stanopencl.inference.recomputation import loo
from stanopencl.inference.recomputation.reductions import reduce_psis
from stanopencl.inference.recomputation.streams import open_stream

PROGRAM = """
data { int N; int K; matrix[N, K] X; array[N] int<lower=0, upper=1> y; }
parameters { vector[K] b; }
model { b ~ std_normal(); y ~ bernoulli_logit(X * b); }
generated quantities {
  vector[N] log_lik;
  {
    vector[N] eta = X * b;
    for (n in 1:N) log_lik[n] = bernoulli_logit_lpmf(y[n] | eta[n]);
  }
}
"""


def write_approximate_draws(directory, data, draw_count, rng):
    X, mode = data["X"], np.zeros(data["K"])
    for _ in range(6):
        probability = special.expit(X @ mode)
        weights = probability * (1 - probability)
        covariance = np.linalg.inv(np.einsum("ni,nj,n->ij", X, X, weights) + np.eye(len(mode)))
        mode += covariance @ ((data["y"] - probability) @ X - mode)
    header = ",".join(f"b.{k + 1}" for k in range(len(mode)))
    paths = [directory / f"chain_{chain}.csv" for chain in range(4)]
    for path in paths:
        draws = rng.multivariate_normal(mode, covariance, draw_count)
        np.savetxt(path, draws, delimiter=",", header=header, comments="")
    return stanopencl.Fit(paths)


def compute_elpd(fit, path, data, device):
    if find_spec("arviz"):
        result = fit.loo(stan_file=path, data=data, device=device)
        return result.elpd if hasattr(result, "elpd") else result.elpd_loo
    reff = loo.estimate_relative_efficiency(fit, "log_lik")
    with open_stream(fit, "log_lik", None, path, data, {"device": device}, True) as stream:
        return reduce_psis(stream, loo.choose_tail_length(stream.draw_count, reff, 1), False)[
            0
        ].sum()


def read_resident_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmRSS:")[2].split()[0])


def record_memory(samples):
    while True:
        samples.append(read_resident_bytes())
        time.sleep(0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--predictors", type=int, default=20)
    parser.add_argument("--draws", type=int, default=1000, help="of each chain")
    parser.add_argument("--sample", action="store_true", help="draw with NUTS")
    parser.add_argument("--device")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(options.rows, options.predictors))
    y = rng.binomial(1, special.expit(X @ rng.normal(size=X.shape[1]) / X.shape[1] ** 0.5))
    data = {"N": options.rows, "K": options.predictors, "X": X, "y": y}
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name, "logistic.stan")).write_text(PROGRAM)
        if options.sample:
            settings = {"iter_sampling": options.draws, "seed": 1, "device": options.device}
            fit = stanopencl.sample(path, data, variables=["b"], **settings)
        else:
            fit = write_approximate_draws(Path(name), data, options.draws, rng)
        samples = [read_resident_bytes()]
        threading.Thread(target=record_memory, args=[samples], daemon=True).start()
        start, cpu_start = time.perf_counter(), time.process_time()
        elpd = compute_elpd(fit, path, data, options.device)
    print(
        f"{options.rows:,} rows, {4 * options.draws:,} draws: elpd {elpd:.4f} in "
        f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu_start:.1f} s of CPU), "
        f"with {(max(samples) - samples[0]) / 1e9:.2f} GB of host memory beyond the data"
    )


if __name__ == "__main__":
    main()
