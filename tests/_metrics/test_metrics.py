"""The compiled metrics give scikit-learn's values, and the same bits however a fit is run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._core import curves
from bonsai._metrics import classification, regression
from tests.support import FIXED, as_classes, file_bytes, make_table
from tests.support.harness import pick, rngs, weights_of

(X, y), (X_VAL, y_VAL) = make_table(700, missing=0.05), make_table(500, missing=0.05, seed=1)
SMALL = FIXED | {"n_estimators": 3, "learning_rate": 0.5, "max_leaves": 6}
BINARY_ONLY = ["precision", "recall", "f1", "jaccard", "roc_auc"]
WEIGHTS = pytest.mark.parametrize("weight_kind", [None, "whole", "spread"])


def by_scikit_learn(name, fitted, rows, target, weights, offset):
    """Score through the public methods, with the offsets that a named scorer would leave out."""

    class WithOffsets(type(fitted)):
        def _raw(self, X, _):
            return super()._raw(X, offset)

    other = WithOffsets()
    vars(other).update(vars(fitted))
    own = {
        "neg_mean_pinball_loss": (metrics.mean_pinball_loss, "alpha", "quantile", 0.5),
        "neg_mean_tweedie_deviance": (metrics.mean_tweedie_deviance, "power", "tweedie", 0),
    }
    scorer = name
    if name in own:
        function, keyword, objective, value = own[name]
        if fitted.objective == objective:
            value = fitted.quantile if objective == "quantile" else fitted.tweedie_power
        scorer = metrics.make_scorer(function, greater_is_better=False, **{keyword: value})
    return metrics.get_scorer(scorer)(other, rows, target, sample_weight=weights)


def assert_all_match(estimator, names, target, watched, weight_kind, has_offsets):
    rng = np.random.default_rng(0)
    parts = {
        part: (
            rows,
            own,
            weights_of(weight_kind, rng, len(own)),
            rows[:, 5] > 0.5 if has_offsets else None,
        )
        for part, rows, own in [("train", X, target), ("validation", X_VAL, watched)]
    }
    names_of = ("X", "y", "sample_weight", "offset")
    keywords = dict(zip(names_of, parts["train"], strict=True))
    keywords |= {f"{n}_val": v for n, v in zip(names_of, parts["validation"], strict=True)}
    history = estimator.set_params(scoring=names).fit(**keywords).history_
    for name in names:
        for part, arguments in parts.items():
            expected = -by_scikit_learn(name, estimator, *arguments)
            assert history[f"{part}_{name}"][-1] == pytest.approx(expected, rel=1e-9), (name, part)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@WEIGHTS
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [-1, 1], [False, True], ["a", "b", "c", "d"]])
def test_a_classifiers_metrics_match_scikit_learns(labels, weight_kind, has_offsets, device):
    names = [n for n in classification.METRICS if len(labels) == 2 or n not in BINARY_ONLY]
    if len(labels) > 2 and "d2_brier_score" not in metrics.get_scorer_names():
        names.remove("neg_brier_score")  # which then takes two classes
    if labels == [1, 2]:
        names.remove("neg_brier_score")  # scikit-learn's scorer mixes up the classes there
    target, watched = (np.array(labels)[as_classes(own, len(labels))] for own in (y, y_VAL))
    estimator = BonsaiClassifier(device=device, class_weight={labels[0]: 3}, **SMALL)
    assert_all_match(estimator, names, target, watched, weight_kind, has_offsets)


@WEIGHTS
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "quantile", "quantile": 0.8},
        {"objective": "tweedie", "tweedie_power": 1.3},
    ],
)
def test_a_regressors_metrics_match_scikit_learns(params, weight_kind, has_offsets, device):
    estimator = BonsaiRegressor(device=device, **SMALL | params)
    assert_all_match(estimator, list(regression.METRICS), y, y_VAL, weight_kind, has_offsets)


@WEIGHTS
def test_several_targets_are_averaged_and_a_constant_one_has_no_variance(weight_kind):
    target, watched = (np.column_stack([own, own * own, 0 * own + 0.1]) for own in (y, y_VAL))
    names = [name for name in regression.METRICS if "deviance" not in name and name != "r2"]
    assert_all_match(BonsaiRegressor(**SMALL), names, target, watched, weight_kind, False)
    assert_all_match(
        BonsaiRegressor(**SMALL), ["r2"], target[:, :2], watched[:, :2], weight_kind, False
    )
    constant = BonsaiRegressor(scoring="r2", **SMALL)
    constant.fit(X, target[:, 2], X_val=X_VAL, y_val=2 * watched[:, 2], sample_weight_val=y_VAL)
    assert [own[-1] for own in constant.history_.values()] == [-1, 0]


def test_the_pinball_loss_of_a_list_of_quantiles_is_that_of_the_sorted_predictions():
    quantiles = [0.55, 0.45, 0.5]
    estimator = BonsaiRegressor(objective="quantile", quantile=quantiles, **SMALL)
    estimator.set_params(scoring="neg_mean_pinball_loss").fit(X, y, X_val=X_VAL, y_val=y_VAL)
    pairs = zip(estimator.predict(X_VAL).T, quantiles, strict=True)
    expected = np.mean([metrics.mean_pinball_loss(y_VAL, own, alpha=q) for own, q in pairs])
    assert estimator.history_["validation"][-1] == pytest.approx(expected, rel=1e-12)


def test_log_loss_as_a_score_is_clipped_as_scikit_learn_clips_it():
    labels, offset = y > 13, np.where(y > 13, -200.0, 0.0)
    estimator = BonsaiClassifier(scoring=["neg_log_loss", None], **SMALL)
    estimator.fit(X, labels, offset=0 * y, X_val=X, y_val=labels, offset_val=offset)
    expected = metrics.log_loss(labels, estimator.predict_proba(X, offset=offset))
    assert estimator.history_["validation"][-1] == pytest.approx(expected, rel=1e-12)
    assert estimator.history_["validation_loss"][-1] > 2 * expected


@given(rngs, st.sampled_from([2, 3, 24, 25, 26, 300, 5000, 70_000]))
def test_the_areas_are_right_for_any_spread_of_scores_and_any_order_of_rows(rng, n_rows):
    z = rng.normal(size=n_rows)
    scores = pick(
        rng, z, z.round(1), z**9, 1 + 1e-15 * z, 0 * z, np.ldexp(z, rng.integers(-900, 900, n_rows))
    )
    labels = rng.random(n_rows) < pick(rng, 0.02, 0.5) + 0.3 * (z > 0)
    labels[:2] = True, False
    weights = rng.integers(1, pick(rng, 2, 9, 2**34), n_rows)
    signed, order = np.where(labels, weights, -weights), rng.permutation(n_rows)
    found = curves.areas(scores, signed)
    assert found == curves.areas(scores[order], signed[order])
    functions = metrics.roc_auc_score, metrics.average_precision_score
    expected = [function(labels, scores, sample_weight=weights) for function in functions]
    assert found == pytest.approx(expected, rel=1e-11, abs=1e-15)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_every_metric_has_the_same_bits_and_stops_alike_on_any_threads(n_classes, device):
    rows, target = make_table(30_000)
    weights = weights_of("fractional", np.random.default_rng(0), len(target))
    kind, names = BonsaiRegressor, list(regression.METRICS)
    if n_classes:
        kind, target = BonsaiClassifier, as_classes(target, n_classes)
        names = [n for n in classification.METRICS if n_classes == 2 or n not in BINARY_ONLY][::-1]
    estimator = kind(
        scoring=names, early_stopping_rounds=1, objective=kind().objective if n_classes else "gamma"
    )
    estimator.set_params(**FIXED | {"n_estimators": 40, "learning_rate": 1.0, "max_leaves": 200})
    expected = file_bytes(estimator.set_params(n_jobs=1).fit(rows, target, weights))
    assert len(estimator.history_["train"]) < 40
    estimator.set_params(n_jobs=3, device=device)
    assert file_bytes(estimator.fit(rows, target, weights)) == expected


@pytest.mark.parametrize(
    ("estimator", "target", "message"),
    [
        (BonsaiClassifier(scoring="roc_auc"), as_classes(y, 3), "'roc_auc'.*roc_auc_ovr"),
        (BonsaiClassifier(scoring=["accuracy", "f1"]), as_classes(y, 3), "'f1'.*_macro"),
        (BonsaiClassifier(scoring="f1"), np.where(y > 13, "ill", "well"), "'f1'.*pos_label"),
        (BonsaiClassifier(scoring="neg_mean_pinball_loss"), y > 13, "'neg_mean_pinball_loss'"),
        (BonsaiRegressor(scoring="neg_mean_gamma_deviance"), y - 13, "deviance.*above zero"),
        (BonsaiRegressor(scoring="r2", objective="quantile", quantile=[0.1, 0.9]), y, "'r2'.*list"),
        (BonsaiRegressor(scoring=["r2", "r2"]), y, "'scoring'.*repeats"),
        (BonsaiRegressor(scoring=[]), y, "'scoring'"),
    ],
)
def test_a_metric_that_cannot_serve_is_refused_by_name(estimator, target, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, target, X_val=X, y_val=target)
