"""Choosing the engine and the grower of a fit."""

from bonsai._core.cluster_engine import ClusterEngine
from bonsai._core.dense_grower import DepthwiseGrower, LeafwiseGrower
from bonsai._core.engine import Engine
from bonsai._core.grower import Grower
from bonsai._core.oblivious_grower import ObliviousGrower
from bonsai._data.binned import BinnedMatrix
from bonsai._data.weights import Weights
from bonsai._runtime.devices import cuda
from bonsai._runtime.vector_code import best_build
from bonsai._training.settings import Settings

GROWERS: dict[str, type[Grower]] = {
    "depthwise": DepthwiseGrower,
    "leafwise": LeafwiseGrower,
    "oblivious": ObliviousGrower,
}


def make_engine(
    matrix: BinnedMatrix, weights: Weights, n_outputs: int, settings: Settings
) -> Engine:
    engine: Engine
    if settings.device == "cpu":
        module = best_build("cpu.engine", settings.overrides.instruction_set)
        engine = module.CpuEngine(matrix, weights, n_outputs, settings)
    else:
        engine = cuda().CudaEngine(matrix, weights, n_outputs, settings)
    engine.n_slots = min(engine.n_slots, settings.overrides.n_slots or engine.n_slots)
    if weights.communicator.is_shared:
        engine = ClusterEngine(engine, weights.communicator)
    engine.batch = settings.overrides.batch or engine.batch
    return engine


def make_host_scores(
    matrix: BinnedMatrix, weights: Weights, n_outputs: int, settings: Settings
) -> Engine:
    """Return the half of the CPU engine that holds scores and derivatives. It reads no bins."""
    module = best_build("cpu.engine", settings.overrides.instruction_set)
    scores: Engine = module.CpuScores(matrix, weights, n_outputs, settings)
    return scores


def make_grower(engine: Engine, settings: Settings) -> Grower:
    depth, leaves = settings.max_depth, settings.max_leaves
    if settings.grower == "leafwise" and (
        leaves is None or (depth is not None and depth < leaves.bit_length())
    ):
        # The budget cannot bind, and whole levels are cheaper than single leaves.
        return DepthwiseGrower(engine, settings)
    return GROWERS[settings.grower](engine, settings)
