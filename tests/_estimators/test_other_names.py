"""Other libraries' names get an error that gives bonsai's way."""

import inspect
import re
from pathlib import Path

import lightgbm
import pytest
import xgboost
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from bonsai import (
    BonsaiClassifier,
    BonsaiClassifierCV,
    BonsaiRanker,
    BonsaiRegressor,
    BonsaiRegressorCV,
    BonsaiSurvival,
)
from tests.support import make_table

X, y = make_table(60)
KINDS = [BonsaiRegressor, BonsaiClassifier, BonsaiRanker, BonsaiSurvival]
KINDS += [BonsaiRegressorCV, BonsaiClassifierCV]
PAGE = (Path(__file__).parents[2] / "doc" / "switching.md").read_text(encoding="utf-8")


def rows_below(header):
    table = PAGE.split(f"\n| {header} |")[1].split("\n\n")[0]
    return [line.strip("| ").split("|") for line in table.splitlines()[2:]]


def test_every_name_on_the_switching_page_is_answered_with_its_row():
    known, n_answered = {*BonsaiRegressor().get_params(), "class_weight", "X_val"}, 0
    for own, *others in rows_below("bonsai | scikit-learn"):
        way = re.search(r"`(?:fit\()?(\w+)", own)[1]
        for in_fit, name in re.findall(r"(?<![^ ])`(fit\()?([a-z]\w*)[`=]", " ".join(others)):
            if name in known:
                continue
            n_answered += 1
            answer = "subsample" if name == "subsample_freq" else way
            with pytest.raises(TypeError, match=f"For {name}, use .*({answer}|goss_other)"):
                BonsaiRegressor().fit(X, y, **{name: 1}) if in_fit else BonsaiRegressor(**{name: 1})
    assert n_answered > 60


def test_every_objective_on_the_switching_page_is_answered():
    for own, *others in rows_below("`objective` | XGBoost"):
        way = own.strip(' `"')
        for name in set(re.findall("`(.*?)`", " ".join(others))) - {way}:
            with pytest.raises(ValueError, match=f"use (the regressor's '{way}'|BonsaiClassifier)"):
                BonsaiRegressor(objective=name).fit(X, y)


@pytest.mark.parametrize(
    "theirs", [lightgbm.LGBMRanker, lightgbm.LGBMClassifier, xgboost.XGBRanker]
)
def test_every_keyword_of_their_estimators_is_answered(theirs):
    ours = BonsaiRegressor()
    for name in theirs().get_params().keys() - ours.get_params().keys():
        with pytest.raises(TypeError, match=f"For {name}, use "):
            BonsaiRegressor(**{name: 1})
    for method, arguments in [("fit", (X, y)), ("predict", (X,))]:
        given, known = (
            inspect.signature(getattr(own, method)).parameters for own in (theirs(), ours)
        )
        for name in given.keys() - known.keys() - {"kwargs"}:
            with pytest.raises(TypeError, match=f"For {name}, use "):
                getattr(ours, method)(*arguments, **{name: 1})


@pytest.mark.parametrize("kind", KINDS)
def test_the_predict_methods_answer_and_keep_their_signatures(kind):
    for name in {"predict", "predict_proba"} & set(dir(kind)):
        method = getattr(kind(), name)
        with pytest.raises(TypeError, match=r"predict_raw\(X\)\. For pred_leaf, use apply\(X\)\.$"):
            method(X, raw_score=True, pred_leaf=True)
        with pytest.raises(
            TypeError, match=rf"{name}\(\) got an unexpected keyword argument 'ofset'"
        ):
            method(X, ofset=1)
        assert list(inspect.signature(method).parameters) == ["X", "offset"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_estimator_answers_all_at_once_wherever_they_are_given(kind):
    both = r"For num_leaves, use max_leaves\. For reg_alpha, use lambda_l1\."
    with pytest.raises(TypeError, match=both):
        kind(num_leaves=3, max_depth=2, reg_alpha=1)
    with pytest.raises(ValueError, match="For eta, use learning_rate"):
        make_pipeline(kind()).set_params(**{f"{kind.__name__.lower()}__eta": 1})
    with pytest.raises(ValueError, match="For colsample_bytree, use feature_fraction"):
        GridSearchCV(kind(), {"colsample_bytree": [1]}, cv=2).fit(X, y > 14)
    with pytest.raises(TypeError, match=r"\.fit does not take 'early_stopping_rounds'.*parameter"):
        kind().fit(X, y, early_stopping_rounds=3)
    with pytest.raises(AttributeError, match=r"'best_iteration_'\. Use n_iter_"):
        _ = kind().best_iteration_
    with pytest.raises(NotFittedError):
        _ = kind().feature_importances_
    with pytest.raises(TypeError, match="unexpected keyword argument 'bogus'"):
        kind(bogus=1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_depth": -1}, "use None for no limit"),
        ({"scoring": "auc"}, "use 'roc_auc'"),
        ({"device": "gpu"}, "use 'cuda'"),
        ({"scoring": metrics.roc_auc_score}, r"make_scorer\(roc_auc_score\)"),
        ({"scoring": ["r2", lambda truth, predicted: 0]}, "is a metric"),
    ],
)
def test_values_are_answered(params, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRegressor(**params).fit(X, y)


@pytest.mark.parametrize(
    "callback",
    [lightgbm.early_stopping(3), xgboost.callback.EarlyStopping(rounds=3)],
    ids=["lightgbm", "xgboost"],
)
def test_their_callbacks_are_answered(callback):
    with pytest.raises(ValueError, match="Use the parameters early_stopping_rounds"):
        BonsaiRegressor().fit(X, y, callbacks=[callback])


def test_a_subclass_may_have_such_a_parameter():
    class Leafy(BonsaiRegressor):
        def __init__(self, num_leaves=3):
            super().__init__(max_leaves=num_leaves)
            self.num_leaves = num_leaves

    assert Leafy(num_leaves=5).set_params(num_leaves=7).get_params() == {"num_leaves": 7}


@pytest.mark.parametrize("name", ["callbacks", "X_val", "eval_set", "eval_sample_weight"])
def test_a_cv_estimator_does_not_advise_what_it_refuses(name):
    with pytest.raises(TypeError, match="the folds are its validation, and it runs no callbacks"):
        BonsaiRegressorCV().fit(X, y, **{name: None})
