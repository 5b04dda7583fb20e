"""Choosing the engine and the grower of a fit."""

import importlib

from bonsai._core.dense_grower import DepthwiseGrower, LeafwiseGrower
from bonsai._core.engine import Engine
from bonsai._core.grower import Grower
from bonsai._core.machine import instruction_sets
from bonsai._core.oblivious_grower import ObliviousGrower
from bonsai._runtime.devices import cuda
from bonsai._training.rows import TrainingRows
from bonsai._training.settings import Settings

GROWERS: dict[str, type[Grower]] = {
    "depthwise": DepthwiseGrower,
    "leafwise": LeafwiseGrower,
    "oblivious": ObliviousGrower,
}


def make_engine(rows: TrainingRows, n_outputs: int, settings: Settings) -> Engine:
    engine: Engine
    if settings.device == "cpu":
        name = settings.overrides.instruction_set or instruction_sets()[-1]
        module = importlib.import_module(f"bonsai._core.cpu.engine_{name}")
        kind = module.SharedEngine if rows.weights.communicator.is_shared else module.CpuEngine
        engine = kind(rows, rows.weights, n_outputs, settings)
    else:
        engine = cuda().CudaEngine(rows, rows.weights, n_outputs, settings)
    engine.n_slots = min(engine.n_slots, settings.overrides.n_slots or engine.n_slots)
    engine.batch = settings.overrides.batch or engine.batch
    return engine


def make_grower(engine: Engine, settings: Settings) -> Grower:
    depth, leaves = settings.max_depth, settings.max_leaves
    if settings.grower == "leafwise" and (
        leaves is None or (depth is not None and depth < leaves.bit_length())
    ):
        # The budget cannot bind, and whole levels are cheaper than single leaves.
        return DepthwiseGrower(engine, settings)
    return GROWERS[settings.grower](engine, settings)
