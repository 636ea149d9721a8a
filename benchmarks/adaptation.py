"""Compare the default metric with Stan's, and with other samplers, by the cost of effective draws.

    python benchmarks/adaptation.py RESULTS.json [CASE ...] [--posteriordb CHECKOUT] [--scale 1]
        [--samplers auto diag_e ...] [--seeds 3] [--timeout SECONDS] [--jobs N] [--cold]

A case is a workload, a program in benchmarks/geometries, or a posterior of the checkout; by default
all of those posteriors. Each run has four chains of 1,000 draws, except that `target_ess` stops at
400. ESS is the minimum over the parameters, and costs include warmup. With `--cold`, each run has a
process of its own and empty caches, so its time is from the source file to the draws.

RESULTS caches the runs. The report ends with the cases in which the default is worse than `diag_e`.
The script fails if the default's rank-normalized mean or standard deviation of a posterior is
further from the reference draws' than Monte Carlo error allows.
"""

import argparse
import contextlib
import io
import json
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import numpy as np
from posteriors import FALSE_POSITIVE_RATE, evaluate_fit
from scipy import stats
from simulate import WORKLOADS, simulate_data

import stanopencl
from stanopencl.frontend.parser import parse_file
from stanopencl.inference.output.writer import get_variable_name
from stanopencl.inference.statistics import compute_convergence
from stanopencl.inference.stopping import MAX_R_HAT
from stanopencl.runtime.errors import Unavailable

DIRECTORY = Path(__file__).parent
sys.path.insert(0, str(DIRECTORY.parent / "scripts"))
from posteriordb_references import get_model_path, list_posteriors, load_data  # noqa: E402

CHAINS, DRAWS, DATA_SEED = 4, 1000, 41


def load_case(name, options):
    if name in WORKLOADS:
        path = DIRECTORY.parent / "models" / f"{name}.stan"
        return path, simulate_data(name, options.scale, DATA_SEED)
    if (path := DIRECTORY / "geometries" / f"{name}.stan").exists():
        return path, None
    return get_model_path(options.posteriordb, name), load_data(options.posteriordb, name)


def run_stanopencl(name, path, data, seed, options, **settings):
    """Return the draws by column, chain and draw, and the other measurements."""
    variables = [declaration.name for declaration in parse_file(path).parameters]
    if name not in WORKLOADS:  # Some parameters may be empty.
        with stanopencl.load(path, data, backend="opencl", device=options.device) as model:
            variables = list(dict.fromkeys(map(get_variable_name, model.param_names())))
    reference = options.posteriordb and Path(
        options.posteriordb,
        "posterior_database/reference_posteriors/draws/draws",
        f"{name}.json.zip",
    )
    has_reference = reference and reference.exists()
    fit = stanopencl.sample(
        path,
        data,
        seed=seed,
        backend="opencl",
        device=options.device,
        variables=None if has_reference else variables,
        show_progress=False,
        **settings,
    )
    end_time = time.perf_counter()
    columns = [n for n, column in enumerate(fit.columns) if get_variable_name(column) in variables]
    return fit.read_columns(columns).T, {
        "end_time": end_time,
        "gradients": fit.gradient_count,
        "divergences": int(fit.divergences.sum()),
        "note": fit.settings.get("adaptation", ""),
        "scores": evaluate_fit(fit, reference)["scores"] if has_reference else [],
    }


def run_nutpie(name, path, data, seed, options, **settings):
    """Let nutpie drive our gradient."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    with stanopencl.load(path, data, backend="opencl", device=options.device) as model:
        dimension, calls = model.param_unc_num(), []

        def evaluate_gradient(point):
            calls.append(None)
            densities, gradients = model.log_density_gradient(point[None])
            return densities[0], np.nan_to_num(gradients[0])

        compiled = from_pyfunc(
            dimension,
            lambda: evaluate_gradient,
            lambda *_: lambda point: {"x": point.copy()},
            [np.dtype("float64")],
            [(dimension,)],
            ["x"],
        )
        trace = nutpie.sample(
            compiled, chains=CHAINS, draws=DRAWS, cores=1, seed=seed, progress_bar=False, **settings
        )
        end_time, points = time.perf_counter(), trace.posterior["x"].values
        draws = np.moveaxis(np.array(list(map(model.param_constrain, points))), 2, 0)
    divergences = int(trace.sample_stats["diverging"].sum())
    return draws, {"end_time": end_time, "gradients": len(calls), "divergences": divergences}


def run_numpyro(name, path, data, seed, options):
    """Sample the JAX peer. The ESS is that of the unconstrained parameters."""
    import jax
    import peers
    from numpyro.infer.hmc import hmc

    density, arrays = peers.create_jax_density(name, data)
    # The data is an argument, as it would be too large a constant.
    start, step = hmc(potential_fn_gen=lambda arrays: lambda theta: -density(theta, arrays))

    def initialize_chain(point, key, arrays):
        return start(point, DRAWS, model_args=(arrays,), rng_key=key, trajectory_length=None)

    points = np.random.default_rng(seed).uniform(
        -2, 2, (CHAINS, peers.count_parameters(name, data))
    )
    keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
    states = [jax.jit(jax.vmap(initialize_chain, (0, 0, None)))(points, keys, arrays)]
    advance = jax.jit(jax.vmap(lambda state, arrays: step(state, model_args=(arrays,)), (0, None)))
    for _ in range(2 * DRAWS):
        states.append(advance(states[-1], arrays))
    draws = np.array([state.z for state in states[-DRAWS:]]).T
    return draws, {
        "end_time": time.perf_counter(),
        "gradients": int(np.sum([state.num_steps for state in states])),
        "divergences": int(np.sum([state.diverging for state in states[-DRAWS:]])),
    }


SAMPLERS = {
    "auto": run_stanopencl,
    "target_ess": partial(run_stanopencl, target_ess=400),
    "diag_e": partial(run_stanopencl, metric="diag_e"),
    "nutpie": run_nutpie,
    "nutpie_low_rank": partial(run_nutpie, low_rank_modified_mass_matrix=True),
    "numpyro": run_numpyro,
}


def raise_timeout(*_):
    raise TimeoutError


def measure_runs(name, runs, options):
    """Return the result of each sampler and seed: None after a timeout, or if not promoted."""
    results, (path, data) = {}, load_case(name, options)
    signal.signal(signal.SIGALRM, raise_timeout)
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stderr(io.StringIO()):
        if options.cold:
            os.environ |= {"XDG_CACHE_HOME": cache, "CUDA_CACHE_PATH": cache}
        for sampler, seed in runs:
            key, start_time = f"{name} {sampler} {seed}", time.perf_counter()
            if results.get(f"{name} {sampler} 1", True) is None:
                results[key] = None
                continue
            signal.alarm(options.timeout)
            try:
                draws, result = SAMPLERS[sampler](name, path, data, seed, options)
            except (TimeoutError, Unavailable):
                results[key] = None
                continue
            finally:
                signal.alarm(0)
            convergence = compute_convergence(np.ascontiguousarray(draws))
            results[key] = result | {
                "seconds": result.pop("end_time") - start_time,
                "bulk": np.nanmin(convergence["ESS_bulk"]),
                "tail": np.nanmin(convergence["ESS_tail"]),
                "r_hat": np.nanmax(convergence["R_hat"]),
            }
    return results


def summarize_seeds(runs):
    """Return the medians, or None unless every run has finished."""
    if not runs or not all(runs):
        return None
    rows = [
        {
            "bulk": run["gradients"] / run["bulk"],
            "tail": run["gradients"] / run["tail"],
            "time": run["seconds"] / run["bulk"],
            **{name: run[name] for name in ("seconds", "divergences", "r_hat")},
        }
        for run in runs
    ]
    return {name: np.median([row[name] for row in rows]) for name in rows[0]}


def list_regressions(auto, stan):
    """Compare the summaries of the default and of `diag_e`."""
    checks = {
        "has under 0.7x of its ESS per gradient": stan["bulk"] < 0.7 * auto["bulk"],
        "does not converge, and diag_e does": stan["r_hat"] < MAX_R_HAT <= auto["r_hat"],
        "has over twice its divergences plus 10": auto["divergences"]
        > 2 * stan["divergences"] + 10,
    }
    return [text for text, has_failed in checks.items() if has_failed]


def print_report(results, names, options):
    print(
        "| case | sampler | gradients / bulk ESS | / tail ESS | s | ESS / s | divergent | R-hat |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    ratios, scores, regressions = {}, [], []
    for name in names:
        summaries = {}
        for sampler in options.samplers:
            runs = [results[f"{name} {sampler} {seed + 1}"] for seed in range(options.seeds)]
            if not (summary := summarize_seeds(runs)):
                print(f"| {name} | {sampler} | timed out, or not promoted |")
                continue
            summaries[sampler] = summary
            scores += [x for run in runs for x in run["scores"]] if sampler == "auto" else []
            print(
                f"| {name} | {sampler} | {summary['bulk']:,.1f} | {summary['tail']:,.1f} | "
                f"{summary['seconds']:.1f} | {1 / summary['time']:,.1f} | "
                f"{summary['divergences']:.0f} | {summary['r_hat']:.3f} |"
            )
        if summaries.keys() >= {"auto", "diag_e"}:
            texts = list_regressions(summaries["auto"], summaries["diag_e"])
            regressions += [f"{name}: against diag_e, the default {text}" for text in texts]
        for sampler in summaries.keys() - {"auto"} if "auto" in summaries else ():
            for cost in ("bulk", "tail", "time"):
                ratio = summaries[sampler][cost] / summaries["auto"][cost]
                ratios.setdefault((sampler, cost), []).append(ratio)
    for (sampler, cost), values in sorted(ratios.items()):
        print(
            f"{sampler} over auto, {cost}: {stats.gmean(values):.2f}x in geometric mean of "
            f"{len(values)}, from {min(values):.2f} to {max(values):.2f}"
        )
    for text in regressions:
        print(text)
    if not scores:
        return 0
    limit, maximum = stats.norm.isf(FALSE_POSITIVE_RATE / 2 / len(scores)), np.abs(scores).max()
    print(f"{len(scores)} comparisons: z reaches {maximum:.2f}, and may reach {limit:.2f}")
    return int(not maximum <= limit)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--posteriordb", type=Path, metavar="CHECKOUT")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=["auto", "diag_e"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timeout", type=int, default=0, metavar="SECONDS", help="for each run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--device")
    options = parser.parse_intermixed_args()
    if not (options.cases or options.posteriordb):
        parser.error("name a case, or pass --posteriordb")
    names = options.cases or list_posteriors(options.posteriordb)
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    with ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        jobs = []
        for name in names:
            runs = [(s, seed + 1) for seed in range(options.seeds) for s in options.samplers]
            runs = [run for run in runs if f"{name} {run[0]} {run[1]}" not in results]
            groups = filter(None, [[run] for run in runs] if options.cold else [runs])
            jobs += [pool.submit(measure_runs, name, group, options) for group in groups]
        for job in as_completed(jobs):
            if not job.exception():
                results |= job.result()
                options.results.write_text(json.dumps(results))
    for job in jobs:
        job.result()  # raises its error, now that the other results are stored
    return print_report(results, names, options)


if __name__ == "__main__":
    sys.exit(main())
