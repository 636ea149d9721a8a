"""Posterior summaries with rank-normalized split R-hat and ESS, vectorized over columns.

Arrays are by column, chain and draw. ArviZ loops over columns in Python, which is too slow for
large models, and has no R-hat for one chain.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from warnings import catch_warnings

import numpy as np
from scipy import fft, special

MIN_DRAWS = 4
_BLOCK_ELEMENTS = 2**19  # with fewer, the threads spend their time waiting for the GIL
_MAX_THREADS = 8
_COLUMNS_PER_SELECTION, _MIN_SELECTION = 200, 8  # for each score of `select_slowest_columns`
# Autocovariances are computed directly up to each of these lags in turn, and then by FFT, only for
# the columns whose autocorrelation has not yet decayed.
_DIRECT_LAG_COUNTS = (6, 16, 48)


def compute_convergence(draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return `ESS_bulk`, `ESS_tail`, `R_hat`, `is_finite` and `is_constant`, each by column.

    `draws` is by column, chain and draw, with any strides. ESS and R-hat are NaN for a column that
    is constant or not finite, and with fewer than `MIN_DRAWS` draws.
    """
    return _map_blocks(_compute_block_convergence, draws)


def compute_mean_ess(draws: np.ndarray) -> np.ndarray:
    """Return the ESS of each column's mean. For a constant column it is the number of draws."""

    def compute_block(block: np.ndarray) -> dict[str, np.ndarray]:
        return {"ess": _compute_ess(_split_chains(block - block[:, :1, :1]))}

    return _map_blocks(compute_block, draws)["ess"]


def select_slowest_columns(draws: np.ndarray) -> np.ndarray:
    """Return the columns of `draws` that are likely to have the highest R-hat or the lowest ESS.

    They have the highest R-hat or lag-1 autocorrelation, of their values or absolute deviations.
    """

    def score_block(block: np.ndarray) -> dict[str, np.ndarray]:
        deviations = _split_chains(block - block.mean(axis=(1, 2), keepdims=True))
        scores = {}
        for name, series in (("location", deviations), ("scale", np.abs(deviations))):
            means = series.mean(axis=2)
            squares, products = (_sum_lagged_products(series, np.arange(2)) / series[0].size).T
            square_of_mean = means.mean(axis=1) ** 2
            scores[f"{name} between"] = means.var(axis=1) / (squares - square_of_mean)
            scores[f"{name} lagged"] = (products - square_of_mean) / (squares - square_of_mean)
        return scores

    if draws.shape[2] < MIN_DRAWS:
        return draws[:0]
    count = max(len(draws) // _COLUMNS_PER_SELECTION, _MIN_SELECTION)
    scores = _map_blocks(score_block, draws).values()
    return draws[np.unique([np.argsort(-score)[:count] for score in scores])]


def _map_blocks(
    function: Callable[[np.ndarray], dict[str, np.ndarray]], draws: np.ndarray
) -> dict[str, np.ndarray]:
    """Apply `function` to contiguous blocks of columns, in threads, and join the results."""
    step = max(_BLOCK_ELEMENTS // max(draws.shape[1] * draws.shape[2], 1), 1)

    def apply_function(start: int) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            return function(np.ascontiguousarray(draws[start : start + step], np.float64))

    if len(draws) <= step:
        return apply_function(0)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        results = list(pool.map(apply_function, range(0, len(draws), step)))
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _compute_block_convergence(draws: np.ndarray) -> dict[str, np.ndarray]:
    is_finite = np.isfinite(draws).all(axis=(1, 2))
    is_constant = is_finite & (draws == draws[:, :1, :1]).all(axis=(1, 2))
    is_defined = is_finite & ~is_constant & (draws.shape[2] >= MIN_DRAWS)
    results = np.full((3, len(draws)), np.nan)
    if is_defined.any():
        defined = draws if is_defined.all() else draws[is_defined]
        results[:, is_defined] = _compute_ess_and_r_hat(defined)
    statistics = dict(zip(("ESS_bulk", "ESS_tail", "R_hat"), results, strict=True))
    return statistics | {"is_finite": is_finite, "is_constant": is_constant}


def compute_summary(draws: np.ndarray, percentiles: Sequence[float]) -> dict[str, np.ndarray]:
    """Return the columns of `Fit.summary`."""
    with catch_warnings(action="ignore"):  # It is not thread-safe, so it encloses the threads.
        return _map_blocks(partial(_compute_block_summary, percentiles=percentiles), draws)


def _compute_block_summary(
    draws: np.ndarray, percentiles: Sequence[float]
) -> dict[str, np.ndarray]:
    convergence = _compute_block_convergence(draws)
    pooled = _pool_chains(draws) if draws.size else np.full((len(draws), 1), np.nan)
    deviation, error = pooled.std(axis=1, ddof=1), np.full(len(draws), np.nan)
    if (is_defined := ~np.isnan(convergence["ESS_bulk"])).any():
        ess = _compute_ess(_split_chains(draws[is_defined]))
        error[is_defined] = deviation[is_defined] / np.sqrt(ess)
    quantiles = np.percentile(pooled, percentiles, axis=1)
    return {
        "Mean": pooled.mean(axis=1),
        "MCSE": error,
        "StdDev": deviation,
        **{f"{p:g}%": values for p, values in zip(percentiles, quantiles, strict=True)},
        **{name: convergence[name] for name in ("ESS_bulk", "ESS_tail", "R_hat")},
    }


def _compute_ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    halves = _split_chains(draws)
    order, ordered = _sort_rows(_pool_chains(halves))
    scores = _normalize_ranks(order, ordered).reshape(halves.shape)
    distances = _pool_chains(halves - _get_quantile(ordered, 0.5))
    np.abs(distances, out=distances)
    folded_scores = _normalize_ranks(*_sort_rows(distances)).reshape(halves.shape)
    if draws.shape[2] % 2:  # the tail quantiles include the middle draw
        ordered = np.sort(_pool_chains(draws))
    tails = [_compute_ess(halves <= _get_quantile(ordered, p)) for p in (0.05, 0.95)]
    r_hat = np.fmax(_compute_r_hat(scores), _compute_r_hat(folded_scores))
    return _compute_ess(scores), np.minimum(*tails), r_hat


def _pool_chains(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(len(draws), -1)


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    if draws.shape[2] % 2:
        draws = np.delete(draws, half, axis=2)
    return draws.reshape(len(draws), 2 * draws.shape[1], half)


def _get_quantile(ordered: np.ndarray, probability: float) -> np.ndarray:
    """Interpolate in sorted rows. The result broadcasts against the draws."""
    index, weight = divmod((ordered.shape[1] - 1) * probability, 1)
    low, high = ordered[:, int(index)], ordered[:, int(index) + 1]
    return np.where(low == high, low, (1 - weight) * low + weight * high)[:, None, None]


def _sort_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices that sort each of `rows`, and the sorted rows.

    `sort` is several times faster than `argsort`, so each value carries its index in its low bits.
    """
    count = rows.shape[1]
    mask = 2 ** (count - 1).bit_length() - 1
    order = rows.view(np.int64) & ~mask
    order |= np.arange(count)
    order.view(np.float64).sort()
    order &= mask
    order += count * np.arange(len(rows))[:, None]
    ordered = rows.take(order, mode="clip")  # which is faster than checking the indices
    # Values that differ only in those bits may be out of order. Timsort corrects it in linear time.
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
        correction = np.argsort(ordered[row], kind="stable")
        order[row], ordered[row] = order[row, correction], ordered[row, correction]
    return order, ordered


@lru_cache(2)
def _compute_normal_scores(count: int) -> np.ndarray:
    """Return the scores of the ranks 1, 1.5, 2, ..., `count`: every possible mean rank of ties."""
    return special.ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25))


def _normalize_ranks(order: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return the normal scores of the ranks, with ties averaged, given `_sort_rows`'s results."""
    count = ordered.shape[1]
    table = _compute_normal_scores(count)
    scores = np.empty(ordered.size)
    scores[order] = table[::2]
    equals_previous = np.zeros(ordered.size + 1, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=equals_previous[:-1].reshape(-1, count)[:, 1:])
    # A run of ties starts and ends where `equals_previous` changes.
    first, last = np.flatnonzero(equals_previous[1:] != equals_previous[:-1]).reshape(-1, 2).T
    tied = order.ravel()[equals_previous[1:] | equals_previous[:-1]]
    scores[tied] = np.repeat(table[2 * (first % count) + last - first], last - first + 1)
    return scores


def _compute_r_hat(chains: np.ndarray) -> np.ndarray:
    """Return R-hat, which is infinite for chains that are constant at different values."""
    draw_count, shifted = chains.shape[2], chains - chains[..., :1]
    sums = shifted.sum(axis=2)
    squares = np.einsum("ijk,ijk->ij", shifted, shifted) - sums**2 / draw_count
    within = squares.mean(axis=1) / (draw_count - 1)
    between = (chains[..., 0] + sums / draw_count).var(axis=1, ddof=1)
    return np.sqrt(between / within + 1 - 1 / draw_count)


def _compute_ess(chains: np.ndarray) -> np.ndarray:
    """Estimate with Geyer's initial monotone sequence. `chains` is real or boolean."""
    column_count, chain_count, draw_count = chains.shape
    is_boolean = chains.dtype == bool
    if is_boolean:
        means = np.bitwise_count(_pack_words(chains)).sum(axis=0).T / draw_count
    else:
        means = chains.mean(axis=2)
        chains = chains - means[..., None]
    sum_products = _sum_indicator_products if is_boolean else _sum_lagged_products
    between, total = means.var(axis=1, ddof=1), chain_count * draw_count
    max_lag_count = 2 * max((draw_count - 1) // 2, 1)
    ess, pending = np.empty(column_count), np.arange(column_count)
    products = np.empty((column_count, 0))
    for lag_count in (*(n for n in _DIRECT_LAG_COUNTS if n < max_lag_count), max_lag_count):
        if lag_count > _DIRECT_LAG_COUNTS[-1]:
            length = fft.next_fast_len(2 * draw_count, real=True)
            spectrum = fft.rfft(chains - means[pending, :, None] if is_boolean else chains, length)
            power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
            products = fft.irfft(power, length)[:, :lag_count]
        else:
            lags = np.arange(products.shape[1], lag_count)
            products = np.hstack([products, sum_products(chains, lags)])
        autocovariance = products / total
        time, is_pending = _sum_autocorrelations(autocovariance, between[pending], draw_count)
        is_constant = autocovariance[:, 0] + between[pending] == 0
        ess[pending] = np.where(is_constant, total, total / np.maximum(time, 1 / np.log10(total)))
        if not is_pending.any():
            break
        pending, chains, products = (x[is_pending] for x in (pending, chains, products))
    return ess


def _sum_lagged_products(centered: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return, by column and lag, the sum over all chains of the products of draws at that lag."""
    draw_count = centered.shape[2]
    products = [np.vecdot(centered[..., lag:], centered[..., : draw_count - lag]) for lag in lags]
    return np.sum(products, axis=2).T


def _sum_indicator_products(indicators: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return `_sum_lagged_products` of the centered `indicators`, from counts of bits.

    `lags` is increasing, and below 64.
    """
    words, draw_count = _pack_words(indicators), indicators.shape[2]
    shifts = lags.astype(np.uint64)[:, None, None, None]
    lagged = words >> shifts
    lagged[:, :-1] |= words[1:] << (64 - shifts)
    lagged &= words
    pair_counts = np.bitwise_count(lagged).sum(axis=(1, 2), dtype=np.int32)
    # The first and the last `lag` draws are in only one product each.
    ends = indicators.T[: lags[-1]].astype(np.int32) + indicators.T[::-1][: lags[-1]]
    end_counts = np.concatenate([np.zeros((1, *words.shape[1:])), ends.cumsum(axis=0)])[lags]
    means = np.bitwise_count(words).sum(axis=0) / draw_count
    corrections = means * (end_counts - (draw_count + lags[:, None, None]) * means)
    return (pair_counts + corrections.sum(axis=1)).T


def _pack_words(indicators: np.ndarray) -> np.ndarray:
    """Return 64 draws in each word, from its lowest bit, by word, chain and column."""
    packed = np.packbits(indicators, axis=2, bitorder="little")
    padded = np.zeros((*packed.shape[:2], -(-packed.shape[2] // 8) * 8), np.uint8)
    padded[..., : packed.shape[2]] = packed
    return np.ascontiguousarray(padded.view("<u8").T)


def _sum_autocorrelations(
    autocovariance: np.ndarray, between: np.ndarray, draw_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the autocorrelation time, and whether later lags could change it."""
    within = autocovariance[:, :1] * draw_count / (draw_count - 1)
    variance = autocovariance[:, 0] + between
    correlation = 1 - (within - autocovariance) / variance[:, None]
    correlation[:, 0] = 1
    even = correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_truncated = is_summed[:, -1].copy()
    is_summed[:, -1] = False
    last = np.arange(len(pairs)), is_summed.sum(axis=1)
    remainder = np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_summed) - 1 + remainder
    return time, is_truncated
