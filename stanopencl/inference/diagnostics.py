"""The text of `Fit.diagnose` and `Fit.report`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stanopencl.inference.statistics import MIN_DRAWS

if TYPE_CHECKING:
    import pandas

_MAX_R_HAT, _MIN_ESS_PER_CHAIN, _MIN_E_BFMI = 1.01, 100, 0.3
_LISTED_ELEMENTS = 3  # of each variable
_SAMPLER_COLUMNS = ("divergent__", "treedepth__", "energy__")


def format_table(rows: "pandas.DataFrame") -> str:
    formats = {"MCSE": "{:.2g}", "ESS_bulk": "{:.0f}", "ESS_tail": "{:.0f}", "R_hat": "{:.3f}"}
    return rows.to_string(formatters={name: formats.get(name, "{:.4g}").format for name in rows})


def format_diagnosis(
    sampler: Mapping[str, Sequence[np.ndarray]],
    convergence: "pandas.DataFrame",
    draw_counts: Sequence[int],
    settings: Mapping[str, str],
    is_markov_chain: bool,
    omissions: Sequence[str],
) -> str:
    """Return the text of `Fit.diagnose`.

    `sampler` has each method variable by chain; `omissions` describes draws that were not read. The
    text says that the chains have mixed only if every column was checked and passed.
    """
    problems, notes = list(omissions), []
    if len(names := convergence.index[~convergence["is_finite"]]):
        problems.append(
            f"{len(names):,} column(s) have values that are not finite (NaN or infinite), and "
            f"were not checked: {_format_names(names)}."
        )
    if not is_markov_chain:
        notes.append("These draws do not come from NUTS, so R-hat and ESS were not checked.")
    else:
        problems += _check_sampler(sampler, int(settings.get("max_depth") or 10))
        lengths = [count for count in draw_counts if count]
        if min(lengths, default=0) < MIN_DRAWS:
            problems.append(
                f"there are too few draws to diagnose: R-hat and ESS need {MIN_DRAWS} in each "
                "chain."
            )
        else:
            problems += _check_convergence(convergence, len(lengths))
            notes += _describe_unchecked(sampler, convergence, settings)
    if problems or not is_markov_chain:
        return "\n".join([*(f"Warning: {text}" for text in problems), *notes])
    if not notes:
        return "No divergences, no trees at max_treedepth, and the chains have mixed."
    has_sampler_columns = all(name in sampler for name in _SAMPLER_COLUMNS)
    prefix = "No divergences, no trees at max_treedepth, and " if has_sampler_columns else ""
    checked_count = convergence["R_hat"].count()
    verdict = f"{prefix}R-hat and ESS pass for {checked_count:,} of {len(convergence):,} columns."
    return "\n".join([verdict, *notes])


def _check_sampler(sampler: Mapping[str, Sequence[np.ndarray]], max_depth: int) -> Iterator[str]:
    divergent, depth, energy = (sampler.get(name, [np.empty(0)]) for name in _SAMPLER_COLUMNS)
    if count := np.count_nonzero(pooled := np.concatenate(divergent)):
        yield (
            f"{count} of {pooled.size} draws ended in a divergence, so the draws may miss part of "
            "the posterior. Raise adapt_delta, or reparameterize the model."
        )
    if count := np.count_nonzero((pooled := np.concatenate(depth)) >= max_depth):
        yield (
            f"{count} of {pooled.size} trees reached the maximum depth of {max_depth}, which slows "
            "mixing. Raise max_treedepth, or reparameterize the model."
        )
    if not np.isfinite(np.concatenate(energy)).all():
        yield "energy__ has values that are not finite, so E-BFMI was not checked."
    elif chain_count := sum(
        np.mean(np.diff(chain) ** 2) < _MIN_E_BFMI * chain.var()
        for chain in energy
        if len(chain) >= MIN_DRAWS
    ):
        yield (
            f"{chain_count} chain(s) have an E-BFMI under {_MIN_E_BFMI}, so they explore the "
            "tails slowly. Reparameterize the model."
        )


def _check_convergence(convergence: "pandas.DataFrame", chain_count: int) -> Iterator[str]:
    r_hat, is_constant = convergence["R_hat"], convergence["is_constant"]
    if is_constant.drop("lp__", errors="ignore").all():
        yield "no variable changes between draws, so mixing cannot be checked."
    if len(failed := r_hat[r_hat > _MAX_R_HAT].sort_values(ascending=False, kind="stable")):
        yield (
            f"the chains have not mixed: R-hat is over {_MAX_R_HAT} for {len(failed):,} "
            f"column(s), and {failed.max():.3f} for {failed.idxmax()}. Run longer, or look for "
            f"several modes. The columns: {_format_names(failed.index)}."
        )
    if len(names := r_hat.index[r_hat.isna() & convergence["is_finite"] & ~is_constant]):
        yield f"R-hat is undefined for {len(names):,} column(s): {_format_names(names)}."
    minimum = _MIN_ESS_PER_CHAIN * min(chain_count, 4)
    ess = convergence[["ESS_bulk", "ESS_tail"]].min(axis=1)
    if len(failed := ess[ess < minimum]):
        yield (
            f"the effective sample size is under {minimum} for {len(failed):,} column(s), and "
            f"{failed.min():.0f} for {failed.idxmin()}, so their summaries are imprecise. "
            "Run longer."
        )


def _describe_unchecked(
    sampler: Mapping[str, object], convergence: "pandas.DataFrame", settings: Mapping[str, str]
) -> Iterator[str]:
    if len(names := convergence.index[convergence["is_constant"]]):
        yield (
            f"Not checked: {len(names):,} constant column(s), which is a problem unless the model "
            f"fixes their values: {_format_names(names)}."
        )
    if unsaved := settings.get("unsaved_parameters"):
        yield f"Not checked: parameters that `variables` excluded from the output: {unsaved}."
    if missing := [name for name in _SAMPLER_COLUMNS if name not in sampler]:
        yield f"Not checked: {', '.join(missing)}, which the files do not have."


def _format_names(names: Sequence[str]) -> str:
    """Name every variable, with its first few elements."""
    variables: dict[str, list[str]] = {}
    for name in names:
        variables.setdefault(name.partition("[")[0], []).append(name)
    return "; ".join(
        ", ".join(elements[:_LISTED_ELEMENTS])
        + (
            f" and {omitted_count:,} more"
            if (omitted_count := len(elements) - _LISTED_ELEMENTS) > 0
            else ""
        )
        for elements in variables.values()
    )
