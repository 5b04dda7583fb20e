"""What the boosting loop is told."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bonsai._core.draws import derive_key
from bonsai._data.sources import Placement
from bonsai._runtime.devices import gpu_index

# The values of `multi_strategy`.
TREE_PER_OUTPUT, SHARED_TREE = "one_output_per_tree", "multi_output_tree"


class Purpose(IntEnum):
    """What a random draw is for. The numbers are part of every sampled model."""

    ROWS = 0
    TREE_FEATURES = 1
    NODE_FEATURES = 2
    GOSS_TIES = 3
    DROPOUT = 4
    HOLD_OUT = 5
    METRIC_SAMPLE = 6
    SKETCH = 7
    RACE = 8
    CATEGORY_FOLDS = 9
    EFFECT_SIGNS = 10
    PROBE_ROWS = 11
    PROBE_FOLDS = 12
    SLOPE_ROWS = 13


@dataclass(frozen=True)
class Overrides:
    """Other ways to the same model, for tests. None leaves the choice to the engine."""

    instruction_set: str | None = None
    host_gradients: bool = False
    interpreted: bool = False  # run each round from Python
    exhaustive: bool = False  # score every candidate with the plain formula
    wide_sums: bool = False  # sum as if the narrow cells could overflow
    sparse_engine: bool | None = None
    n_slots: int | None = None
    batch: int | None = None
    shared_bytes: int | None = None  # act as if a GPU allowed a block no more shared memory
    n_processors: int | None = None  # act as if a GPU had so few
    chunk_bytes: int | None = None  # of the buffers that rows cross to a GPU in
    device_bytes: int | None = None  # act as if a GPU had no more memory free


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked and resolved parameters that training reads, under the estimators' names."""

    n_estimators: int
    learning_rate: float
    grower: str
    multi_strategy: str
    max_depth: int | None
    max_leaves: int | None
    min_data_in_leaf: int
    min_child_hess: float
    lambda_l2: float
    lambda_l1: float
    min_gain_to_split: float
    feature_fraction: float
    feature_fraction_bynode: float
    sampler: str
    subsample: float
    goss_top_rate: float
    goss_other_rate: float
    dart_drop_rate: float
    early_stopping_rounds: int | None
    device: str
    verbose: int
    random_state: int

    usable: NDArray[np.bool_]  # the features that new trees may split on
    lifetimes: Mapping[int, float]  # the shrinkage after which some of them fade; see `Fading`
    monotone: NDArray[np.int8]
    interaction_groups: NDArray[np.uint8]  # (n_groups, n_features); no groups is no constraint
    n_threads: int
    overrides: Overrides

    @property
    def gpu(self) -> int | None:
        return gpu_index(self.device)

    @property
    def placement(self) -> Placement:
        return Placement(self.gpu, self.n_threads, self.overrides.chunk_bytes)

    def shares_tree(self, n_outputs: int) -> bool:
        return self.multi_strategy == SHARED_TREE and n_outputs > 1

    def key(self, purpose: Purpose, *indices: int) -> int:
        return derive_key(self.random_state, purpose, *indices)
