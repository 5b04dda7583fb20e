"""shap's plots, and scikit-learn's inspection tools and meta-estimators, on untouched frames."""

import numpy as np
import pandas as pd
import pytest
import shap
import sklearn
from matplotlib import pyplot
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline

from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV
from bonsai.compat import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.support import FIXED, as_classes, assert_identical

SMALL = FIXED | {"n_estimators": 15, "learning_rate": 0.3, "max_leaves": 6}
TOWNS = {"Lima": 0.0, "Oslo": 6.0, "Zürich": 3.0}
REGRESSORS = pytest.mark.parametrize(
    "estimator",
    [
        BonsaiRegressor(**SMALL),
        BonsaiRegressorCV(BonsaiRegressor(**SMALL), cv=2),
        HistGradientBoostingRegressor(max_iter=15, learning_rate=0.3),
    ],
    ids=["plain", "cv", "drop-in"],
)


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def make_frame(seed=0):
    """The town matters most, then the size, and the noise not at all."""
    rng = np.random.RandomState(seed)
    size, noise = rng.random_sample((2, 400))
    frame = pd.DataFrame({"size": size, "town": rng.choice(list(TOWNS), 400), "noise": noise})
    y = 4 * size + frame["town"].map(TOWNS).to_numpy() + rng.normal(0, 0.5, 400)
    frame.loc[::10, "noise"] = np.nan
    return frame, y


def figure_text():
    figure = pyplot.gcf()
    figure.canvas.draw()
    return " ".join(text.get_text() for text in figure.findobj(pyplot.Text))


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("bar", np.s_[:]),
        ("beeswarm", np.s_[:]),
        ("violin", np.s_[:]),
        ("heatmap", np.s_[:]),
        ("waterfall", np.s_[1]),
        ("force", np.s_[1]),
        ("scatter", np.s_[:, "town"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shaps_plots_take_an_explanation(name, part, n_classes):
    frame, y = make_frame()
    if n_classes:
        labels = np.array(["low", "mid", "high"])[as_classes(y, n_classes)]
        explanation = BonsaiClassifier(**SMALL).fit(frame, labels).explain(frame[:60])[:, :, "mid"]
    else:
        explanation = BonsaiRegressor(**SMALL).fit(frame, y).explain(frame[:60])
    options = {"matplotlib": True} if name == "force" else {}
    getattr(shap.plots, name)(explanation[part], show=False, **options)
    assert "town" in figure_text()
    if name in ("waterfall", "force", "scatter"):
        assert frame["town"][1] in figure_text()


@REGRESSORS
def test_partial_dependence_recovers_a_categorys_effect(estimator):
    frame, y = make_frame()
    fitted = clone(estimator).fit(frame, y)
    result = partial_dependence(fitted, frame, ["town"], categorical_features=["town"])
    effects = dict(zip(result["grid_values"][0], result["average"][0] - 2, strict=True))
    assert effects == pytest.approx(TOWNS, abs=0.3)


def test_partial_dependence_is_drawn_for_a_class():
    frame, y = make_frame()
    fitted = BonsaiClassifier(**SMALL).fit(frame, as_classes(y, 3))
    display = PartialDependenceDisplay.from_estimator(
        fitted, frame, ["size"], target=2, kind="both", grid_resolution=5, subsample=5
    )
    (curve,) = display.pd_results[0]["average"][2:]
    assert curve[-1] > curve[0] + 0.2


@REGRESSORS
def test_permutation_importance_ranks_the_columns(estimator):
    fitted = clone(estimator).fit(*make_frame())
    result = permutation_importance(fitted, *make_frame(1), n_repeats=2, random_state=0)
    size, town, noise = result.importances_mean
    assert town > size > 0.1 > 10 * abs(noise)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize(
    "overconfident",
    [
        BonsaiClassifier(n_estimators=40, learning_rate=1, lambda_l2=0, min_data_in_leaf=2),
        HistGradientBoostingClassifier(max_iter=40, learning_rate=1, min_samples_leaf=2),
    ],
    ids=["plain", "drop-in"],
)
def test_calibration_mends_an_overconfident_model(overconfident, method):
    train, held, test = ((X, y > 5) for X, y in map(make_frame, range(3)))
    fitted = clone(overconfident).fit(*train)
    calibrated = CalibratedClassifierCV(FrozenEstimator(fitted), method=method).fit(*held)
    before, after = (
        brier_score_loss(test[1], m.predict_proba(test[0])[:, 1]) for m in (fitted, calibrated)
    )
    assert after < before


def test_stacking_takes_bonsai_at_both_levels():
    (frame, y), (new_frame, new_y) = make_frame(), make_frame(1)
    regressor = StackingRegressor(
        [("a", BonsaiRegressor(**SMALL)), ("b", HistGradientBoostingRegressor(max_iter=15))],
        BonsaiRegressor(**SMALL),
        cv=2,
    )
    assert regressor.fit(frame, y).score(new_frame, new_y) > 0.9
    classifier = StackingClassifier(
        [("a", BonsaiClassifier(**SMALL)), ("b", HistGradientBoostingClassifier(max_iter=15))],
        BonsaiClassifier(**SMALL),
        cv=2,
    )
    labels, members = as_classes(y, 3), [member for _, member in classifier.estimators]
    held_out = [cross_val_predict(m, frame, labels, cv=2, method="predict_proba") for m in members]
    final = BonsaiClassifier(**SMALL).fit(np.hstack(held_out), labels)
    new = np.hstack([clone(m).fit(frame, labels).predict_proba(new_frame) for m in members])
    assert_identical(
        classifier.fit(frame, labels).predict_proba(new_frame), final.predict_proba(new)
    )


def test_routing_gives_each_fold_its_own_weights_and_offsets():
    frame, y = make_frame()
    metadata = {"sample_weight": 1 + frame["size"].to_numpy(), "offset": np.cos(y)}
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = BonsaiRegressor(**SMALL).set_fit_request(sample_weight=True, offset=True)
        estimator.set_score_request(sample_weight=False, offset=True)
        folds = cross_validate(
            estimator, frame, y, cv=2, params=metadata, return_estimator=True, return_indices=True
        )
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        own = {name: values[rows] for name, values in metadata.items()}
        alone = BonsaiRegressor(**SMALL).fit(frame.iloc[rows], y[rows], **own)
        assert_identical(fitted.predict(frame, offset=0), alone.predict(frame, offset=0))


def test_routing_carries_an_offset_to_predict_and_groups_to_a_cv_estimator():
    frame, y = make_frame()
    groups, offset = np.arange(len(y)) % 6, np.cos(y)
    alone = BonsaiRegressorCV(BonsaiRegressor(**SMALL), cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        step = clone(alone).set_fit_request(groups=True).set_predict_request(offset=True)
        routed = make_pipeline(step).fit(frame, y, groups=groups).predict(frame, offset=offset)
    assert_identical(routed, alone.fit(frame, y, groups=groups).predict(frame, offset=offset))


def test_routing_carries_a_validation_set_through_a_search_of_a_drop_in():
    (frame, y), (X_val, y_val) = make_frame(), (part[:100] for part in make_frame(1))
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = HistGradientBoostingRegressor().set_fit_request(X_val=True, y_val=True)
        search = GridSearchCV(estimator, {"max_iter": [2, 9]}, cv=2, error_score="raise")
        best = search.fit(frame, y, X_val=X_val, y_val=y_val).best_estimator_
    error = np.mean((best.predict(X_val) - y_val) ** 2)
    assert best.validation_score_[-1] == pytest.approx(-error / 2)
