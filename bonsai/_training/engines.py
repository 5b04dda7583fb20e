"""Choosing the engine and the grower of a fit."""

from dataclasses import replace
from weakref import WeakValueDictionary

from bonsai._core.cluster_engine import ClusterEngine
from bonsai._core.dense_grower import DepthwiseGrower, LeafwiseGrower
from bonsai._core.engine import Engine
from bonsai._core.grower import Grower
from bonsai._core.oblivious_grower import ObliviousGrower
from bonsai._core.sparse_layout import SparseLayout
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binned import BinnedMatrix
from bonsai._data.sparse_bins import SparseBins
from bonsai._data.sparse_rows import sparse_rows
from bonsai._data.storage import as_dense, as_sparse
from bonsai._data.weights import Weights
from bonsai._runtime.devices import cuda
from bonsai._runtime.vector_code import best_build
from bonsai._training.settings import Settings

GROWERS: dict[str, type[Grower]] = {
    "depthwise": DepthwiseGrower,
    "leafwise": LeafwiseGrower,
    "oblivious": ObliviousGrower,
}
_LEAVES_A_READING = 6  # of bins on disk
_BAND_ENTRIES = 3  # of a row, that repay a thread's visit to it
_LAYOUTS: WeakValueDictionary[tuple[int, int, int], SparseLayout] = WeakValueDictionary()


def make_engine(
    matrix: BinnedMatrix, weights: Weights, n_outputs: int, settings: Settings
) -> Engine:
    engine: Engine
    if (gpu := settings.gpu) is None:
        engine = _make_cpu_engine(matrix, weights, n_outputs, settings)
    else:
        if isinstance(matrix.bins, SparseBins) and not weights.communicator.is_shared:
            bins = sparse_rows(matrix.bins, gpu, settings.n_threads)
        else:
            bins = settings.placement.dense(matrix.bins)
        engine = cuda().CudaEngine(matrix, weights, n_outputs, settings, bins)
    engine.n_slots = min(engine.n_slots, settings.overrides.n_slots or engine.n_slots)
    if weights.communicator.is_shared:
        engine = ClusterEngine(engine, weights.communicator)
    engine.batch = settings.overrides.batch or engine.batch
    return engine


def _make_cpu_engine(
    matrix: BinnedMatrix, weights: Weights, n_outputs: int, settings: Settings
) -> Engine:
    module, bins = best_build("cpu.engine", settings.overrides.instruction_set), matrix.bins
    if isinstance(bins, SparseBins) and settings.overrides.sparse_engine is False:
        matrix = replace(matrix, bins=as_dense(bins, matrix.mapper))
    elif not isinstance(bins, SparseBins) and settings.overrides.sparse_engine:
        matrix = replace(matrix, bins=as_sparse(bins, matrix.mapper))
    engine: Engine
    if isinstance(matrix.bins, SparseBins):
        layout = _lay_out(matrix.bins, matrix.mapper, weights, settings)
        engine = module.SparseEngine(matrix, weights, n_outputs, settings, layout)
    else:
        engine = module.CpuEngine(matrix, weights, n_outputs, settings)
        if matrix.folder is not None:
            engine.batch = _LEAVES_A_READING
    return engine


def _lay_out(
    bins: SparseBins, mapper: BinMapper, weights: Weights, settings: Settings
) -> SparseLayout:
    """Engines that live at the same time, such as those of a probe's folds, share one layout."""
    floor = 1 if settings.grower == "oblivious" else settings.min_data_in_leaf
    floor = 0 if weights.communicator.is_shared else min(floor, weights.n_rows)
    most_bands = max(2, bins.entries.nnz // (_BAND_ENTRIES * max(weights.n_rows, 1)))
    key = id(bins), floor, min(settings.n_threads, most_bands)
    if (layout := _LAYOUTS.get(key)) is None:
        layout = _LAYOUTS[key] = SparseLayout(bins, mapper, *key[1:])
    return layout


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
