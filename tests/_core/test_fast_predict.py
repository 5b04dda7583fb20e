"""The ways to score many rows and few rows give the bits of the plain walk."""

import importlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from bonsai import BonsaiRegressor
from bonsai._core.machine import instruction_sets
from bonsai._core.matrix import Table
from bonsai._model.forest import Forest
from tests.support import assert_identical, make_table
from tests.support.harness import model_of, pick, plain, random_rows, random_tree, rngs


def walked(model, X, end=None):
    scores = np.tile(model.base_scores, (len(X), 1))
    model._inference.predictor.walk(
        Table(X), 0, len(model._ensemble.forest) if end is None else end, 1, scores
    )
    return scores


def laid_out(model, instruction_set):
    module = importlib.import_module(f"bonsai._core.byte_predict_{instruction_set}")
    return module.lay_out(model._inference.predictor, model._ensemble.forest)


def in_bytes(model, X, instruction_set, end, n_threads=1):
    scores = np.tile(model.base_scores, (len(X), 1))
    laid_out(model, instruction_set).add_scores(Table(X), end, n_threads, scores)
    return scores


def random_model(rng, n_features):
    n_outputs = pick(rng, 1, 3)
    trees = [random_tree(rng, n_features, 16) for _ in range(n_outputs * pick(rng, 1, 4, 11))]
    return model_of(trees, n_features, rng.normal(size=n_outputs))


def one_set(words):
    return Forest.single(
        oblivious=True,
        feature=[0],
        threshold=[0],
        missing_left=[0],
        set_size=[len(words)],
        set_words=words,
        gain=[1],
        value=[1, 2],
        cover=[1, 1],
    )


@pytest.mark.parametrize("instruction_set", instruction_sets())
@given(rng=rngs)
def test_bytes_score_any_forest_as_the_walk_does(instruction_set, rng):
    model, X = random_model(rng, 4), random_rows(rng, pick(rng, 1, 255, 256, 600), 4)
    end = model.n_outputs * rng.integers(model.n_rounds + 1)
    found = in_bytes(model, X, instruction_set, end, pick(rng, 1, 3))
    assert_identical(found, walked(model, X, end))


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_bytes_hold_every_threshold_and_256_leaves(grower, instruction_set):
    X, y = make_table(6000, 2, missing=0.05)
    params = {"n_estimators": 150, "max_depth": 8, "max_leaves": 200, "learning_rate": 0.3}
    model = plain(grower=grower, max_bin=256, **params).fit(X, y).model_
    assert (
        len(np.unique(model._ensemble.forest.threshold[model._ensemble.forest.feature == 0])) > 128
    )
    assert_identical(in_bytes(model, X, instruction_set, 150), walked(model, X))


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_bytes_follow_every_code_of_the_largest_set(instruction_set):
    words = np.random.default_rng(0).integers(0, 2**32, 8)
    words[-1] = 2**30 - 1
    model, X = model_of([one_set(words)], 1), np.append(np.arange(-2.0, 300), np.nan)[:, None]
    assert_identical(in_bytes(model, X, instruction_set, 1), walked(model, X))


def test_forests_too_large_for_bytes_are_walked():
    X, y = make_table(3000, 1)
    models = [
        plain(max_depth=12).fit(*make_table(3000)).model_,
        plain(n_estimators=30, max_depth=8, max_bin=3000).fit(X, y).model_,
        model_of([one_set([1] * 9)], 1),
        model_of([one_set([0] * 7 + [2**30])], 1),
    ]
    for model in models:
        rows = np.resize(np.append(X, [254, 256]), (4000, model.n_features))
        assert laid_out(model, "baseline") is None
        assert_identical(model.predict_raw(rows), walked(model, rows)[:, 0])


@given(rng=rngs)
def test_a_few_rows_score_as_the_walk_does(rng):
    model, X = random_model(rng, 4), random_rows(rng, pick(rng, 1, 2, 16), 4)
    assert_identical(model._inference.row_scorer.score_array(X), walked(model, X))


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "i8"])
def test_one_row_predicts_as_it_does_among_many(grower, dtype):
    X, y = make_table(400)
    X = (100 * X).astype(dtype)
    X[::3, 3] = -999
    model = plain(grower=grower, n_estimators=20, learning_rate=0.3, missing=-999).fit(X, y)
    one_by_one = [model.predict(np.asfortranarray(X)[i : i + 1]) for i in range(30)]
    assert_identical(np.concatenate(one_by_one), model.predict(X)[:30])


def test_one_row_reaches_the_leaves_of_deep_and_uneven_trees():
    X, y = make_table(3000, missing=0.1)
    X[:, 0] = np.floor(70 * X[:, 0])
    shape = {"grower": "leafwise", "max_depth": None, "max_leaves": 200, "n_estimators": 11}
    model = plain(**shape, learning_rate=0.3, categorical_features=[0]).fit(X, y)
    assert min(tree.depth for tree in model.model_.trees) > 8
    one_by_one = [model.predict(X[i : i + 1]) for i in range(200)]
    assert_identical(np.concatenate(one_by_one), model.predict(X)[:200])


def test_one_row_keeps_its_checks():
    X, y = make_table()
    model = BonsaiRegressor(n_estimators=2).fit(X, y)
    for row, message in [(X[:1, :5], "5 features"), (X[0], "2D array"), (X[:0], "0 sample")]:
        with pytest.raises(ValueError, match=message):
            model.predict(row)
    with pytest.raises(ValueError, match="n_jobs"):
        model.set_params(n_jobs=0).predict(X[:1])
    model.set_params(n_jobs=1).fit(pd.DataFrame(X, columns=list("abcdef")), y)
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X[:1])
