"""Runs the chains in batches of steps, so that the host handles one while the next is running."""

import time
from collections.abc import Callable

import numpy as np

from stanopencl.inference.distributed.chain_group import ChainGroup

_BATCH_SECONDS = 0.2  # the target duration of a batch, which bounds a launch and Ctrl-C's delay
_MAX_UNFUSED_STEPS = 256  # per batch, when each step needs separate launches

# It takes each chain's new draws and uses the idle device. It returns the rest of its work.
HandleDraws = Callable[[list[np.ndarray]], Callable[[], None]]


class BatchRunner:
    def __init__(self, chains: ChainGroup) -> None:
        self._chains, self._step_count = chains, 4

    def run_to_last_iteration(self, handle_draws: HandleDraws) -> None:
        chains, start_state = self._chains, self._chains.state.copy()
        start_time = self._enqueue_batch(start_state)
        while start_time is not None:
            previous_counts = chains.state["gradient_count"].copy()
            draws = chains.collect_draws()
            seconds = time.perf_counter() - start_time
            finish_handling = handle_draws(draws)
            try:
                chains.resolve_errors()
                if active_count := int(np.count_nonzero(_count_remaining(chains.state))):
                    executed = chains.state["gradient_count"] - previous_counts
                    self._step_count = choose_step_count(executed, seconds, active_count)
                start_time = self._enqueue_batch(start_state)
            finally:
                finish_handling()

    def _enqueue_batch(self, start_state: np.ndarray) -> float | None:
        """Return the time, or None if no iterations remain."""
        state, step_count = self._chains.state, self._step_count
        if not (remaining := _count_remaining(state)).any():
            return None
        if not self._chains.schedule.fused:
            # The gradient is evaluated in every step, also after the chains have stopped.
            steps, iterations = (state[f] - start_state[f] for f in ("gradient_count", "iteration"))
            expected = int((remaining * (steps + 2) / (iterations + 1)).max())
            step_count = min(step_count, expected + 1, _MAX_UNFUSED_STEPS)
        start_time = time.perf_counter()
        self._chains.enqueue_steps(min(step_count, 2**24))
        return start_time


def _count_remaining(state: np.ndarray) -> np.ndarray:
    return np.maximum(state["last_iteration"] - state["iteration"], 0)


def choose_step_count(executed: np.ndarray, seconds: float, active_count: int) -> int:
    """Return the size of the next batch, given the steps that each chain `executed` in `seconds`.

    Chains pause in mid-batch, so the requested size says nothing about the speed. The estimate
    holds whether the `active_count` chains of the next batch run in parallel or serially.
    """
    maximum = int(executed.max())
    completed = min(maximum, executed.sum() / active_count)
    return max(int(min(2 * maximum, completed * _BATCH_SECONDS / seconds)), 1)
