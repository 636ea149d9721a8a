"""Writes synthetic Stan CSV files."""

import numpy as np

SAMPLER_HEADER = "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__"


def write_chains(directory, names, chains, comments=""):
    """`chains` are by chain, draw and column. The sampler's columns show no problem."""
    rng, paths = np.random.default_rng(0), []
    for id_, values in enumerate(chains, 1):
        sampler = np.tile([0, 0.9, 0.5, 3, 7, 0, 0], (len(values), 1))
        sampler[:, [0, 6]] = rng.normal(size=(len(values), 2))
        header = f"# id = {id_}\n{comments}{SAMPLER_HEADER},{','.join(names)}"
        paths.append(directory / f"chain_{id_}.csv")
        rows = np.column_stack([sampler, values])
        np.savetxt(paths[-1], rows, "%.8g", ",", header=header, comments="")
    return paths
