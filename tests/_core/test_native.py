"""The kernels on input that changes or is wrong, and under a signal."""

import gc
import signal
import weakref
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from bonsai._core import binning, curves, cutting, exact, leaf_refit
from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor
from bonsai._core.row_predict import RowScorer
from bonsai._core.shap import Explainer
from bonsai._data.sources.columns import Chunk, Column
from bonsai._data.weights import Weights
from bonsai._runtime.vector_code import best_build
from bonsai._training.engines import make_engine, make_grower
from tests.support import assert_identical, make_table
from tests.support.harness import engine_for, plain, rows_for, settings_for

N = 40
X, y = make_table(N, 3)
SQUARED, SOFTMAX = exact.LOSS_CODES["squared"], exact.LOSS_CODES["softmax"]


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_matrix_may_have_its_arrays_replaced_between_stages(kind):
    model, rows = plain(n_estimators=2).fit(X, y), kind(X)
    stages = model.staged_predict(rows)
    next(stages)
    arrays = [weakref.ref(array) for array in (rows.data, rows.indices, rows.indptr)]
    rows.data, rows.indices, rows.indptr = -rows.data, rows.indices.copy(), rows.indptr.copy()
    gc.collect()
    assert all(array() is not None for array in arrays)
    assert_identical(next(stages), model.predict(X))


@pytest.fixture(scope="module")
def long_model():
    return plain(n_estimators=1000, learning_rate=0.001, max_depth=3).fit(X, y).model_


def job_of(kernel, model, n_rows):
    """Return zeros, and the call that adds to them the results of one row repeated."""
    table, end = Table(np.broadcast_to(X[0], (n_rows, 3))), model.n_rounds
    result = np.zeros((n_rows, 1, 3) if kernel == "shap" else (n_rows, 1))
    return result, {
        "walk": partial(model._inference.predictor.walk, table, 0, end, 1, result),
        "bytes": partial(model._inference.byte_predictor.add_scores, table, end, 1, result),
        "shap": partial(model._inference.explainer.explain, table, result, 1),
    }[kernel]


# Each is a little over the rows between two looks for a signal; see `stretch_rows`.
@pytest.mark.parametrize(
    ("kernel", "n_rows"), [("walk", 80_001), ("bytes", 300_001), ("shap", 12_001)]
)
def test_a_long_prediction_stops_part_way_at_ctrl_c_and_else_takes_each_row_once(
    kernel, n_rows, long_model
):
    result, call = job_of(kernel, long_model, n_rows)
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    assert not result[-1].any()

    expected, call_for_one = job_of(kernel, long_model, 1)
    result.fill(0)
    call_for_one()
    call()
    assert expected.any()
    assert_identical(result, expected.repeat(n_rows, axis=0))


@pytest.fixture
def fit():
    """The parts of a small fit, just after its first tree."""
    rows, settings = rows_for(X, y), settings_for(3)
    engine = make_engine(rows.features, rows.weights, 1, settings)
    engine.set_gradients(-y, 1.0)
    grower = make_grower(engine, settings)
    grower.grow(0, np.ones(3, np.uint8), 0)
    model = plain().fit(X, y).model_
    return SimpleNamespace(**locals(), table=Table(X), cuts=rows.features.mapper)


def ones(*shape, dtype=float):
    return np.ones(shape, dtype)


EVALUATION, VECTORS = best_build("evaluation"), best_build("vector_leaves")


def sum_losses(loss, parameters, targets, scores):
    EVALUATION.sum_losses(loss, parameters, targets, scores, Weights.of(None, 1), 1)


def sum_by_leaf(leaves, hessians=2, units=3, selected=None):
    derivatives, weights = (ones(3, 2), ones(3, hessians)), Weights.of(None, 2)
    VECTORS.sum_by_leaf(*derivatives, ones(2, units), weights, np.int32(leaves), selected, 2, 1)


def column_table(*chunks, **fields):
    return Table(None, columns={0: Column(chunks, **fields)})


def short_sparse(part):
    matrix = sparse.csr_array(X)
    setattr(matrix, part, getattr(matrix, part)[:-1])
    return matrix


def assign(fit, bins, first_edge=None):
    first_edge = fit.cuts.first_edge if first_edge is None else np.array(first_edge)
    binning.assign_bins(fit.table, fit.cuts.edges, first_edge, bins, bins[:0].astype("u2"), 0, 1)


def statistics(leaves, weights=None, selected=None):
    leaf_refit.leaf_statistics(ones(2), weights, np.int32(leaves), selected, 2, 0.5, 0, 1)


# Unchecked, each of these calls would reach outside an array or divide by zero.
WRONG_CALLS = {
    "rows past the end": lambda _: Table(X, np.array([0, N])),
    "negative rows": lambda _: Table(X, np.array([-1])),
    "narrow rows": lambda _: Table(X, np.int32([0, 0])),
    "feature past the end": lambda _: Table(X, columns={4: y}),
    "widened view": lambda _: Table(X, np.array([0])).widened([y]),
    "column of no dimension": lambda _: Table(None, columns={0: ones()}),
    "other cuts": lambda fit: Table(ones(N, 4, dtype="u1"), mapper=fit.cuts),
    "short indptr": lambda _: Table(short_sparse("indptr")),
    "short sparse data": lambda _: Table(short_sparse("data")),
    "sparse integers": lambda _: Table(sparse.csr_array(ones(2, 2, dtype="i1"))),
    "mixed chunks": lambda _: column_table(Chunk(y), Chunk(ones(N, dtype="u1"))),
    "short flags": lambda _: column_table(Chunk(y, ones(N - 1, dtype=bool))),
    "short bits": lambda _: column_table(Chunk(y, None, ones(N // 8, dtype="u1"), 1)),
    "empty lookup": lambda _: column_table(Chunk(y), lookup=ones(0)),
    "short columns": lambda fit: binning.read_columns(fit.table, 0, ones(3, N - 1)),
    "columns past the end": lambda fit: binning.read_columns(fit.table, 1, ones(3, N)),
    "short bins": lambda fit: assign(fit, ones(3, N - 1, dtype="u1")),
    "falling edges": lambda fit: assign(fit, ones(3, N, dtype="u1"), [0, 9, 2, 3 * N + 3]),
    "no rows to cut": lambda _: cutting.find_cuts(Table(X[:0]), None, 4, 1),
    "short cut weights": lambda fit: cutting.find_cuts(fit.table, ones(3, dtype="i8"), 4, 1),
    "zero cut weights": lambda fit: cutting.find_cuts(fit.table, np.zeros(N, "i8"), 4, 1),
    "short copies": lambda _: exact.exact_sum(y, ones(3, dtype="i8")),
    "short targets": lambda _: sum_losses(SQUARED, ones(1), ones(1, 2), ones(1, 3)),
    "unknown label": lambda _: sum_losses(SOFTMAX, ones(2), 2 * ones(1, 1), ones(2, 1)),
    "label without a score": lambda _: EVALUATION.count_outcomes(
        2 * ones(1), ones(1, 1), None, 2, 1
    ),
    "short curve weights": lambda _: curves.areas(ones(2), ones(1, dtype="i8")),
    "short tracked scores": lambda fit: EVALUATION.add_tree(
        fit.model._ensemble.forest, fit.cuts, fit.rows.features.bins, ones(3), 1
    ),
    "short leaves": lambda _: statistics([0]),
    "leaf past the end": lambda _: statistics([0, 2]),
    "short leaf weights": lambda _: statistics([0, 1], ones(1, dtype="i8")),
    "short selection": lambda _: statistics([0, 1], None, ones(1, dtype="u1")),
    "shared leaf past the end": lambda _: sum_by_leaf([0, 2]),
    "short shared leaves": lambda _: sum_by_leaf([0]),
    "short hessians": lambda _: sum_by_leaf([0, 1], hessians=1),
    "few units": lambda _: sum_by_leaf([0, 1], units=2),
    "short shared selection": lambda _: sum_by_leaf([0, 1], selected=ones(1, dtype="u1")),
    "few leaf sums": lambda _: VECTORS.sum_by_node(ones(2, 1, 1, dtype="i8"), np.uint8([1, 0, 0])),
    "short direction": lambda _: VECTORS.project(ones(3, 2), ones(2), ones(2), 1),
    "few leaf vectors": lambda _: VECTORS.add_by_leaf(ones(3, 1), np.int32([1]), ones(3, 1), 1),
    "short training bins": lambda fit: make_engine(
        replace(fit.rows.features, bins=fit.rows.features.bins[:2]),
        fit.rows.weights,
        1,
        fit.settings,
    ),
    "short factors": lambda fit: make_engine(
        fit.rows.features, replace(fit.rows.weights, factors=ones(3)), 1, fit.settings
    ),
    "short monotone": lambda fit: make_engine(
        fit.rows.features, fit.rows.weights, 1, settings_for(2)
    ),
    "short groups": lambda fit: make_grower(fit.engine, settings_for(2)),
    "few leaf values": lambda fit: fit.engine.add_to_scores(0, ones(1)),
    "output past the end": lambda fit: fit.grower.grow(1, ones(3, dtype="u1"), 0),
    "short features": lambda fit: fit.grower.grow(0, ones(2, dtype="u1"), 0),
    "no outputs": lambda fit: Predictor(fit.model._ensemble.forest, 0),
    "too many set words": lambda fit: Predictor(
        replace(fit.model._ensemble.forest, set_words=np.broadcast_to(np.uint32(0), 2**32)), 1
    ),
    "narrow table": lambda fit: fit.model._inference.predictor.walk(
        Table(X[:, :1]), 0, 1, 1, ones(N, 1)
    ),
    "tree past the end": lambda fit: fit.model._inference.predictor.walk(
        fit.table, 0, 2, 1, ones(N, 1)
    ),
    "no thread": lambda fit: fit.model._inference.predictor.walk(fit.table, 0, 1, 0, ones(N, 1)),
    "short scores": lambda fit: fit.model._inference.predictor.walk(fit.table, 0, 1, 1, ones(3, 1)),
    "no results": lambda fit: fit.model._inference.predictor.walk(fit.table, 0, 1, 1),
    "narrow scores": lambda fit: fit.model._inference.byte_predictor.add_scores(
        fit.table, 1, 1, ones(N, 1, dtype="f4")
    ),
    "narrow row": lambda fit: fit.model._inference.row_scorer.score_table(Table(X[:1, :1])),
    "no base score": lambda fit: RowScorer(
        fit.model._inference.predictor, ones(0), 3, np.nan, True
    ),
    "short covers": lambda fit: Explainer(fit.model._inference.predictor, ones(1)),
    "narrow SHAP values": lambda fit: fit.model._inference.explainer.explain(
        fit.table, ones(N, 1, 2), 1
    ),
    "narrow interactions": lambda fit: fit.model._inference.explainer.explain_pairs(
        fit.table, ones(N, 1, 4), ones(N, 1, 4, 3), 1, fit.model._inference.predictor.used_features
    ),
}


@pytest.mark.parametrize("name", WRONG_CALLS)
def test_a_kernel_refuses_arguments_that_do_not_fit(name, fit):
    with pytest.raises(ValueError, match=r"^Expected"):
        WRONG_CALLS[name](fit)


def test_either_engine_refuses_a_loss_or_an_output_that_does_not_fit(device):
    engine = engine_for(X, y, device=device)
    with pytest.raises(ValueError, match="Expected a loss to be set"):
        engine.compute_gradients()
    with pytest.raises(ValueError, match="Expected parameters and targets"):
        engine.set_loss(SQUARED, ones(1), ones(1, 3))
    with pytest.raises(ValueError, match="Expected an output"):
        engine.add_to_scores(1, ones(1))
