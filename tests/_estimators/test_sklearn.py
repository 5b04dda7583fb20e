"""scikit-learn's own checks, and the tools that users combine estimators with."""

import inspect

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table

KINDS = [BonsaiRegressor, BonsaiClassifier]
# The checks' samples are tiny: under the default floor of 20 rows most of their trees cannot split.
ESTIMATORS = [
    kind(grower=grower, n_estimators=30, min_data_in_leaf=1)
    for kind in KINDS
    for grower in ("depthwise", "leafwise", "oblivious")
]


@estimator_checks.parametrize_with_checks([*ESTIMATORS, BonsaiRegressor(), BonsaiClassifier()])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_the_column_name_check_passes(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(n_estimators=3))


@pytest.mark.parametrize(
    ("kind", "n_classes", "objective"),
    [
        (BonsaiRegressor, None, "squared_error"),
        (BonsaiRegressor, None, "absolute_error"),
        (BonsaiRegressor, None, "huber"),
        (BonsaiRegressor, None, "poisson"),
        (BonsaiClassifier, 2, "log_loss"),
        (BonsaiClassifier, 3, "log_loss"),
    ],
)
def test_whole_weights_equal_repeated_rows(kind, n_classes, objective, grower, device):
    X, y = make_table(300, missing=0.05)
    y = as_classes(y, n_classes) if n_classes else y
    copies = np.random.RandomState(1).randint(5, size=len(y))
    estimator = kind(
        objective=objective, grower=grower, device=device, n_estimators=10, min_data_in_leaf=1
    ).set_params(max_bin=40)
    weighted = clone(estimator).fit(X, y, copies).model_
    repeated = clone(estimator).fit(X.repeat(copies, axis=0), y.repeat(copies)).model_
    assert min(tree.n_leaves for tree in weighted.trees) > 4
    assert_identical(weighted.predict_raw(X), repeated.predict_raw(X))
    assert_identical(weighted.importance("cover"), repeated.importance("cover"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_clone_is_unfitted_and_fits_the_same_model(kind):
    X, y = make_table()
    y = as_classes(y, 3)
    fitted = kind(n_estimators=5, subsample=0.5, interaction_constraints=[[0, 1]]).fit(X, y)
    twin = clone(fitted)
    with pytest.raises(NotFittedError):
        twin.predict(X)
    assert file_bytes(twin.fit(X, y)) == file_bytes(fitted)


def test_a_pipeline_passes_weights_on():
    X, y = make_table()
    scaled = StandardScaler().fit_transform(X)
    pipeline = make_pipeline(StandardScaler(), BonsaiRegressor(n_estimators=5))
    pipeline.fit(X, y, bonsairegressor__sample_weight=y)
    alone = BonsaiRegressor(n_estimators=5).fit(scaled, y, y)
    assert_identical(pipeline.predict(X), alone.predict(scaled))


def test_metadata_routing_carries_a_validation_set_through_a_pipeline():
    (X, y), (X_val, y_val) = make_table(), make_table(seed=1)
    with sklearn.config_context(enable_metadata_routing=True):
        last = BonsaiRegressor(n_estimators=5).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), last, transform_input=["X_val"])
        pipeline.fit(X, y, X_val=X_val, y_val=y_val)
    error = np.mean((pipeline.predict(X_val) - y_val) ** 2)
    assert last.history_["validation"][-1] == pytest.approx(error)


@pytest.mark.parametrize("params", [{}, {"objective": "quantile", "quantile": [0.2, 0.8]}])
def test_metadata_routing_carries_offsets_to_fit_and_score(params):
    X, y = make_table()
    offset, estimator = 100 * y[::-1], BonsaiRegressor(n_estimators=20, **params)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(estimator, X, y + offset, params={"offset": offset}, cv=2)
    estimator.fit(X[300:], (y + offset)[300:], offset=offset[300:])
    target, predicted = (y + offset)[:300], estimator.predict(X[:300], offset=offset[:300])
    if params:
        expected = np.mean(
            [d2_pinball_score(target, predicted[:, k], alpha=q) for k, q in enumerate([0.2, 0.8])]
        )
    else:
        expected = r2_score(target, predicted)
    assert scores[0] == expected > 0.99


def test_a_subclass_is_scored_by_its_own_predict():
    class Doubled(BonsaiRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    X, y = make_table()
    fitted = Doubled(n_estimators=3).fit(X, y)
    assert fitted.score(X, y) == r2_score(y, 2 * fitted.model_.predict_raw(X))


def test_cross_validation_scores_each_fold_as_a_plain_fit_does():
    X, y = make_table()
    estimator = BonsaiRegressor(n_estimators=40)
    expected = [
        clone(estimator).fit(X[train], y[train]).score(X[test], y[test])
        for train, test in KFold(3).split(X)
    ]
    assert cross_val_score(estimator, X, y, cv=3).tolist() == expected
    assert min(expected) > 0.8


def test_a_parallel_grid_search_equals_a_serial_one():
    X, y = make_table()
    grid = {"grower": ["depthwise", "leafwise", "oblivious"], "max_leaves": [4, 31]}
    serial, parallel = (
        GridSearchCV(
            BonsaiClassifier(n_estimators=5), grid, cv=2, n_jobs=n_jobs, error_score="raise"
        ).fit(X, as_classes(y, 3))
        for n_jobs in (1, 2)
    )
    assert_identical(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert file_bytes(parallel.best_estimator_) == file_bytes(serial.best_estimator_)


def test_selection_calibration_and_partial_dependence_work():
    X, y = make_table(n_features=8)
    selector = SelectFromModel(BonsaiRegressor(n_estimators=30, **FIXED), threshold=0.02).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 3, 4]
    curve = partial_dependence(selector.estimator_, X, [3], grid_resolution=4)["average"][0]
    assert (np.diff(curve) > 1).all()
    labels = as_classes(y, 2)
    calibrated = CalibratedClassifierCV(BonsaiClassifier(n_estimators=20), cv=2).fit(X, labels)
    assert calibrated.score(X, labels) > 0.85


def test_a_subclass_may_have_other_parameters(tmp_path):
    class Shallow(BonsaiRegressor):
        def __init__(self, levels=2):
            super().__init__(max_depth=levels, n_estimators=3)
            self.levels = levels

    X, y = make_table()
    fitted = clone(Shallow()).fit(X, y)
    assert {tree.depth for tree in fitted.model_.trees} == {2}
    fitted.save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model")
    assert loaded.max_depth == 2
    assert_identical(loaded.predict(X), fitted.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_are_keyword_only_and_documented(kind):
    lines = [line.partition(" : ") for line in kind.__doc__.splitlines()]
    documented = {name for names, colon, _ in lines if colon for name in names.split(", ")}
    for name, parameter in inspect.signature(kind).parameters.items():
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert name in documented


def test_a_fit_keeps_the_private_attributes_of_a_subclass():
    estimator = BonsaiRegressor(n_estimators=1)
    estimator._cache = None
    assert estimator.fit(*make_table())._cache is None
