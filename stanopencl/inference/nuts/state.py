"""The scalar state of a chain, which the host and templates/sampler share."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanopencl.inference.settings import Settings

STATISTICS = (
    *("lp__", "accept_stat__", "stepsize__", "treedepth__"),
    *("n_leapfrog__", "divergent__", "energy__"),
)
MAX_STEP_SIZE = 1e7
_FIELD_NAMES = {
    "f8": """
        step delta gamma step_center_ratio log_step_center mean_error mean_log_step density
        start_energy acceptance_sum tree_weight subtree_max_weight subtree_sum proposed_density
        proposed_energy selected_density selected_energy
    """,
    "i8": "rng_counter seed gradient_count warmup_rejections sampling_rejections",
    "i4": """
        id mode needs_gradient awaiting_host error_acknowledged draw_count draw_capacity draw_width
        iteration first_iteration last_iteration is_sampling thin divergences depth max_depth leaf
        leapfrog_count direction search_direction adapts_step_size adaptation_count row_width
        column_group_count transform_stride
    """,
}
FIELDS = np.dtype(
    [(name, code) for code, names in _FIELD_NAMES.items() for name in names.split()], align=True
)


class Mode(enum.IntEnum):
    SEARCHING_STEP_SIZE = 0
    BUILDING_TREE = 1
    IMPROPER = 2
    COLLAPSED = 3


@dataclass(frozen=True)
class Position:
    """The chains between two trajectories. With the metric, it determines all their later draws."""

    state: np.ndarray  # of `FIELDS`
    points: np.ndarray

    def replace_fields(self, **values: Any) -> "Position":
        state = self.state.copy()
        for name, value in values.items():
            state[name] = value
        return Position(state, self.points)


def create_initial_position(settings: Settings, points: np.ndarray) -> Position:
    return Position(np.zeros(settings.chains, FIELDS), points).replace_fields(
        step=settings.step_size,
        delta=settings.adapt_delta,
        seed=settings.seed,
        id=settings.chain_ids,
        mode=Mode.BUILDING_TREE,
        thin=1,
        max_depth=settings.max_treedepth,
    )
