"""Warmup for `metric="auto"`, which docs/sampling.md describes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stanopencl.inference.metrics.curvature import RankLimits
from stanopencl.inference.metrics.estimator import MetricEstimator
from stanopencl.inference.metrics.metric import MAX_RANK, Metric
from stanopencl.inference.nuts import stan_warmup, window_diagnostics
from stanopencl.inference.nuts.ascent import ascend_density
from stanopencl.inference.nuts.state import Position
from stanopencl.inference.nuts.window import RunWindow, Window, compute_moments
from stanopencl.inference.optimization.objective import Objective
from stanopencl.inference.settings import Settings
from stanopencl.runtime.execution.sampler_schedule import SamplerSchedule

# Dual averaging stays near a step size that is nearly right, with less noise than Stan's.
_DUAL_AVERAGING = {"gamma": 0.15, "step_center_ratio": 1.0, "adapts_step_size": 1}
_MIN_WINDOW, _MIN_FINAL_WINDOW, _MAX_WINDOW = 10, 30, 150
_FIRST_MAX_DEPTH = 4  # which rises by one in every second window
_MIN_ESS = 60  # of the slowest parameter, in the last two windows
_MIN_NON_NORMAL_WINDOW = 100  # long enough to show divergences that would matter
_MAX_ITERATIONS_TO_TRIAL, _MAX_STATIONARY_ITERATIONS_TO_TRIAL = 500, 250
_MAX_TRANSIENT_ITERATIONS, _MAX_SEARCH_ITERATIONS = 200, 800
_TRIAL_SHARE, _SEARCH_SHARE = 0.55, 0.85  # the same limits, as shares of a given `iter_warmup`
_MIN_RANK, _MAX_ORDINARY_RANK, _MAX_METRIC_ELEMENTS = 8, 48, 2**22
_MAX_TRANSFORM_COST, _MAX_EXTENDED_COST = 0.5, 3  # relative to a step without a transform
_MAX_STEP_RATIO = 2.5  # of a chain's next step size to its latest one
_MAX_REGRESSION = 2  # of a new estimate's cost for each effective draw
_MAX_NON_NORMALITY, _MAX_ACCURATE_NON_NORMALITY = 0.15, 0.08
_MIN_ACCURATE_GAIN = 0.5
_MAX_FAST_AUTOCORRELATION_TIME, _MAX_REGULAR_AUTOCORRELATION_TIME = 3, 5
_MAX_PROBE_COST_RATIO = 3
_MIN_IRREGULAR_GAIN, _MIN_DIVERGENT_GAIN, _MAX_SLOWDOWN = 2.5, 6, 1.5
_STAN_ITERATIONS, _MIN_STAN_ITERATIONS, _STAN_FINAL_WINDOW = 1000, 600, 50


class AutoWarmup:
    def __init__(
        self,
        run_window: RunWindow,
        objective: Objective,
        settings: Settings,
        schedule: SamplerSchedule,
    ) -> None:
        self._run_window, self._objective = run_window, objective
        self._settings, self._schedule = settings, schedule
        self._chains = list(range(settings.chains))
        rank_limits = _choose_rank_limits(schedule, objective.model.param_unc_num())
        self._estimator = MetricEstimator(self._evaluate_gradients, settings.seed, rank_limits)
        self._iteration, self._delta = 0, float(settings.adapt_delta)
        self._history: list[Window] = []  # the last windows since the chains became stationary
        self._moved_ids: set[int] = set()
        self._window_count = self._stationary_iterations = 0
        self._is_length_fixed = settings.iter_warmup is not None
        self._have_met = self._is_converged = self._has_divergences = self._is_normal = False
        self._has_tails = False  # whether any long window was not normal
        self._is_accurate = False  # whether the last metric whitens a normal posterior well

    def run_stages(self, position: Position) -> tuple[Position, list[Metric], str]:
        """Return the position with the final step sizes, the metrics, and a summary."""
        self._history = [self._run_first_window(position)]
        self._search_metric(is_before_trial=True)
        window, outcome = self._run_trial(self._history[-1])
        if window is self._history[-1] and (self._is_length_fixed or not self._is_converged):
            self._search_metric(is_before_trial=False)
            window = self._history[-1]
        if window is None:
            position, metrics = (
                self._continue_with_stan_adaptation()
                if self._is_length_fixed or self._moved_ids
                else self._restart_with_stan_adaptation(position)
            )
            description = f"Stan's diagonal metric, {outcome}"
        else:
            if length := self._choose_final_length(window):
                start = self._get_next_position(window)
                window = self._run_adaptive_window(start, length, partial(list, window.metrics))
            position, metrics = self._get_next_position(window), window.metrics
            structures = " or ".join(dict.fromkeys(m.describe_structure() for m in metrics))
            owner = " for each chain" * (len(metrics) > 1)
            description = f"a {structures} metric{owner}{outcome and ', '}{outcome}"
        summary = f"warmup chose {description}, in {self._iteration} iterations"
        if self._moved_ids:
            summary += (
                f". It restarted chain(s) {', '.join(map(str, sorted(self._moved_ids)))} from "
                "another chain's draw, because they were in a mode of negligible mass"
            )
        return position.replace_fields(adapts_step_size=0), metrics, summary

    @property
    def _remaining(self) -> int:
        return self._settings.max_warmup - self._iteration

    def _evaluate_gradients(self, points: np.ndarray) -> np.ndarray:
        return self._objective.evaluate_batch(points)[1]

    def _run_adaptive_window(
        self,
        position: Position,
        length: int,
        estimate_metrics: Callable[[], list[Metric]],
        max_depth: int | None = None,
    ) -> Window:
        position = position.replace_fields(
            delta=self._delta,
            log_step_center=np.log(position.state["step"]),
            adaptation_count=0,
            mean_error=0,
            max_depth=min(max_depth or math.inf, self._settings.max_treedepth),
            **_DUAL_AVERAGING,
        )
        window = self._run_window(position, length, estimate_metrics, with_gradients=True)
        self._iteration, self._position = self._iteration + length, window.position
        return window

    def _get_next_position(self, window: Window) -> Position:
        """Return the points and step sizes of `window`, pooled if its chains share a metric.

        A chain in a funnel's neck would never move under a step size that was adapted elsewhere. So
        it leaves the points of any later trial, and keeps near its own latest step size.
        """
        state = window.position.state
        log_steps = state["mean_log_step"]
        steps = np.exp(log_steps.mean() if len(window.metrics) == 1 else log_steps)
        return Position(self._position.state, window.position.points).replace_fields(
            step=np.minimum(steps, _MAX_STEP_RATIO * state["step"])
        )

    def _run_first_window(self, position: Position) -> Window:
        points = np.array([ascend_density(self._objective, point) for point in position.points])
        scales = (1 + np.abs(self._evaluate_gradients(points))) ** -0.5
        position = stan_warmup.request_step_search(Position(position.state, points))
        metrics = list(map(Metric.from_factor, scales))
        return self._run_adaptive_window(position, _MIN_WINDOW, lambda: metrics, _FIRST_MAX_DEPTH)

    def _search_metric(self, is_before_trial: bool) -> None:
        """Alternate estimates and windows until the chains mix, or up to a limit."""
        limit = _MAX_ITERATIONS_TO_TRIAL if is_before_trial else _MAX_SEARCH_ITERATIONS
        if self._is_length_fixed:
            limit = int(
                (_TRIAL_SHARE if is_before_trial else _SEARCH_SHARE) * self._settings.iter_warmup
            )
        while True:
            length = self._history[-1].length
            length = (
                min(length * 3 // 2, _MAX_WINDOW)
                if self._stationary_iterations
                else length * 2 // 3
            )
            if self._iteration + (length := max(length, _MIN_WINDOW)) > limit:
                return
            self._run_search_window(length)
            if self._is_converged and (is_before_trial or not self._is_length_fixed):
                return
            if (
                is_before_trial
                and self._stationary_iterations >= _MAX_STATIONARY_ITERATIONS_TO_TRIAL
            ):
                return

    def _run_search_window(self, length: int) -> None:
        previous, was_stationary = self._history[-1], self._stationary_iterations > 0
        self._window_count += 1
        estimator = self._estimator
        estimate = (
            estimator.estimate_structured if self._window_count > 1 else estimator.estimate_diagonal
        )
        groups = [self._chains] if self._have_met else [[chain] for chain in self._chains]
        position = self._get_next_position(previous)
        # A trapped chain may never pass for stationary, as its steps can be below the rounding.
        is_settled = len(self._history) > 1 or self._iteration >= _MAX_TRANSIENT_ITERATIONS
        if is_settled and not self._have_met:
            trapped, dominant = window_diagnostics.find_trapped_chains(self._history)
            if trapped:
                sources = [dominant if chain in trapped else chain for chain in self._chains]
                position = Position(position.state, position.points[sources])
                groups, was_stationary = [[source] for source in sources], False
                self._moved_ids.update(position.state["id"][trapped].tolist())
        # The limit bounds the cost of a bad estimate.
        max_depth = math.ceil(previous.get_statistic("treedepth__").mean(axis=1).max()) + 2
        if not was_stationary:
            position = stan_warmup.request_step_search(position)
            max_depth = _FIRST_MAX_DEPTH + (self._window_count + 1) // 2
        window = self._run_adaptive_window(
            position, length, partial(_estimate_groups, estimate, self._history, groups), max_depth
        )
        is_stationary = window_diagnostics.is_stationary(previous, window, len(self._history) > 1)
        self._stationary_iterations = (self._stationary_iterations + length) * is_stationary
        self._have_met = window_diagnostics.have_chains_met(previous, window)
        self._history, self._is_converged, self._is_accurate = [window], False, False
        if is_stationary and was_stationary:
            self._history = [previous, window]
            self._update_target_acceptance(window)
            self._is_converged = self._has_converged(previous, window)

    def _update_target_acceptance(self, window: Window) -> None:
        """Aim above `adapt_delta` unless the posterior is nearly normal, as Stan ends up doing."""
        if window.length < 2 * _MIN_WINDOW:
            return
        self._has_divergences |= bool(window_diagnostics.count_divergences([window]))
        non_normality = window_diagnostics.estimate_non_normality(window)
        self._is_normal = non_normality < _MAX_NON_NORMALITY
        self._is_accurate = (
            non_normality < _MAX_ACCURATE_NON_NORMALITY and not self._has_divergences
        )
        # A window may miss the tail that an earlier one reached.
        self._has_tails |= not self._is_normal and window.length >= _MIN_FINAL_WINDOW
        is_easy = self._is_normal and not self._has_tails
        divisor = 3 if self._has_divergences else 1 if is_easy else 1.6
        self._delta = 1 - (1 - self._settings.adapt_delta) / divisor

    def _has_converged(self, previous: Window, window: Window) -> bool:
        """Chains in separate modes never meet, so they only need more draws of their own."""
        is_pooled = len(window.metrics) == 1
        time = window_diagnostics.estimate_autocorrelation_time(window, self._history)
        ess = (
            (previous.length + window.length)
            / max(time, 1)
            * (len(self._chains) if is_pooled else 1)
        )
        is_safe = self._is_normal and not self._has_divergences
        min_length = _MIN_FINAL_WINDOW if is_safe else _MIN_NON_NORMAL_WINDOW
        return (
            window.length >= min_length
            and self._have_met == is_pooled
            and ess >= _MIN_ESS
            # The next estimate can correct the few slow directions of such a metric.
            and not (self._is_accurate and time >= _MAX_REGULAR_AUTOCORRELATION_TIME)
            and self._estimate_cost(window) < _MAX_REGRESSION * self._estimate_cost(previous)
        )

    def _estimate_cost(self, window: Window, history: Sequence[Window] = ()) -> float:
        """Return the time for an effective draw, in steps without a transform."""
        time = window_diagnostics.estimate_autocorrelation_time(window, history or self._history)
        transform_cost = max(
            self._schedule.estimate_transform_cost(metric.row_width, metric.rank)
            for metric in window.metrics
        )
        return time * window.get_statistic("n_leapfrog__").mean() * (1 + transform_cost)

    def _run_trial(self, incumbent: Window) -> tuple[Window | None, str]:
        """Compare with Stan's estimate. Return the winner, or None for Stan's whole adaptation."""
        time = window_diagnostics.estimate_autocorrelation_time(incumbent, self._history)
        is_regular = self._is_converged and not self._has_divergences
        is_regular &= time < _MAX_REGULAR_AUTOCORRELATION_TIME
        is_diagonal = all(metric.is_diagonal for metric in incumbent.metrics)
        length = min(incumbent.length, self._remaining // 3)
        is_short = length < 2 * _MIN_WINDOW
        if len(self._history) == 1 and not (is_short and self._is_length_fixed):
            return None, "since the chains had not become stationary"
        if (is_regular and is_diagonal) or is_short:
            return incumbent, ""
        if len(incumbent.metrics) > 1 and not (is_regular and self._is_normal):
            # As in a funnel, each metric may fit only the region that its chain has seen.
            return None, "since the chains had not met"

        # A tree of this depth costs more than one of the incumbent's effective draws.
        cost, history = self._estimate_cost(incumbent), self._history
        max_depth = (
            math.ceil(math.log2(max(cost, incumbent.get_statistic("n_leapfrog__").mean()) + 1)) + 1
        )
        position = stan_warmup.request_step_search(self._get_next_position(incumbent))
        estimate = partial(self._estimate_stan_metrics, len(incumbent.metrics) == 1)
        trial = self._run_adaptive_window(position, _MIN_WINDOW, estimate, max_depth)
        probe_gain = self._estimate_cost(trial) / cost
        if is_regular and self._is_accurate and probe_gain > _MIN_ACCURATE_GAIN:
            # Jumps overrate a diagonal metric if a ridge is only a part of a parameter's variance.
            return incumbent, ""
        is_close = probe_gain < _MAX_PROBE_COST_RATIO
        probe_time = window_diagnostics.estimate_autocorrelation_time(trial, history)
        may_mix_faster = time > max(
            _MAX_REGULAR_AUTOCORRELATION_TIME, probe_time / _MAX_PROBE_COST_RATIO
        )
        if is_close or may_mix_faster or not self._is_converged:
            position = self._get_next_position(trial)
            trial = self._run_adaptive_window(
                position, length, partial(list, trial.metrics), max_depth
            )
            history = [*history, trial]
        gain = self._estimate_cost(trial, history) / self._estimate_cost(incumbent, history)
        if is_regular:
            return (incumbent if gain > 0.9 else trial), ""
        divergences, trial_divergences = (
            window_diagnostics.count_divergences([w]) / w.length for w in (incumbent, trial)
        )
        time, trial_time = (
            window_diagnostics.estimate_autocorrelation_time(w, history) for w in (incumbent, trial)
        )
        # With cheaper draws that mix more slowly, a run of a given length may not converge.
        is_slower = time > max(_MAX_REGULAR_AUTOCORRELATION_TIME, _MAX_SLOWDOWN * trial_time)
        if is_slower or gain < (_MIN_DIVERGENT_GAIN if divergences else _MIN_IRREGULAR_GAIN):
            own_time = window_diagnostics.estimate_autocorrelation_time(trial, [trial])
            is_long = trial.length >= _MIN_NON_NORMAL_WINDOW
            is_easy = (
                is_long and not trial_divergences and own_time < _MAX_FAST_AUTOCORRELATION_TIME
            )
            if is_easy and not self._is_converged:
                # A late transient spoiled the search, which continues.
                self._history = [trial]
                return trial, ""
            return None, "which no other clearly beat in a trial"
        if divergences > trial_divergences:
            return None, "which had fewer divergences in a trial"
        return incumbent, ""

    def _estimate_stan_metrics(self, is_pooled: bool) -> list[Metric]:
        moments = compute_moments(self._history, self._chains)
        variances = [moments.total_variance] if is_pooled else moments.variance
        count = moments.count * len(self._chains) // len(variances)
        return [
            Metric.from_inverse_metric(stan_warmup.regularize_variances(v, count))
            for v in variances
        ]

    def _choose_final_length(self, window: Window) -> int:
        """Return the iterations that the step size still needs, or that `iter_warmup` requires."""
        if self._is_length_fixed:
            return self._remaining
        return 0 if window.position.state["delta"][0] == self._delta else _MIN_FINAL_WINDOW

    def _restart_with_stan_adaptation(self, initial: Position) -> tuple[Position, list[Metric]]:
        """Run `diag_e`'s warmup from the `initial` points and random numbers, to give its draws.

        The search is of no help on such a posterior, and may have left a chain in a funnel's neck.
        """
        settings = self._settings.replace_fields()
        settings.select_stan_adaptation()
        state = self._position.state
        counters = ("iteration", "gradient_count", "warmup_rejections")
        position = initial.replace_fields(
            first_iteration=state["iteration"], **{name: state[name] for name in counters}
        )
        self._iteration += settings.iter_warmup
        return stan_warmup.run_stan_warmup(self._run_window, position, settings)

    def _continue_with_stan_adaptation(self) -> tuple[Position, list[Metric]]:
        total = self._remaining
        if not self._is_length_fixed:
            total = min(max(_STAN_ITERATIONS - self._iteration, _MIN_STAN_ITERATIONS), total)
        final_length = min(_STAN_FINAL_WINDOW, max(total // 4, _MIN_WINDOW))
        first_length = (total - final_length) // 7 or 1
        lengths = list(stan_warmup.get_window_lengths(first_length, total - final_length))
        position = self._position.replace_fields(
            delta=self._settings.adapt_delta, max_depth=self._settings.max_treedepth
        )
        window = self._run_window(
            stan_warmup.restart_dual_averaging(position),
            lengths[0],
            partial(self._estimate_stan_metrics, False),
        )
        self._iteration += total
        lengths = [*lengths[1:], final_length]
        window = stan_warmup.run_stan_windows(self._run_window, window, lengths)
        return stan_warmup.fix_step_sizes(window.position), window.metrics


def _choose_rank_limits(schedule: SamplerSchedule, dimension: int) -> RankLimits:
    def find_rank(max_rank: int, max_cost: float) -> int:
        ranks = range(_MIN_RANK, min(max_rank, MAX_RANK) + 1, 4)
        affordable = (r for r in ranks if schedule.estimate_transform_cost(1, r) < max_cost)
        return max(affordable, default=_MIN_RANK)

    ordinary = find_rank(_MAX_ORDINARY_RANK, _MAX_TRANSFORM_COST)
    extended = find_rank(_MAX_METRIC_ELEMENTS // dimension, _MAX_EXTENDED_COST)
    cost_per_rank = schedule.estimate_transform_cost(1, extended) / extended
    return RankLimits(ordinary, max(ordinary, extended), cost_per_rank)


def _estimate_groups(
    estimate: Callable[[Sequence[Window], Sequence[int]], Metric],
    windows: Sequence[Window],
    groups: Sequence[Sequence[int]],
) -> list[Metric]:
    return [estimate(windows, chains) for chains in groups]
