"""BonsaiSurvival, as its users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.model_selection import GridSearchCV

from bonsai import BonsaiSurvival, Dataset, load
from bonsai._model import container
from bonsai._model.baseline import MOST_STEPS
from tests.support import assert_identical, file_bytes, optional
from tests.support.optional import polars as pl
from tests.support.queries import QUICK, make_survival, structured

X, Y, _ = make_survival(1500)
X_NEW, Y_NEW, MEDIANS = make_survival(2000, seed=1)
TIMES = np.array([2.0, 5.0, 10.0, 20.0])


@pytest.fixture(params=["cox", "aft"])
def objective(request):
    return request.param


def fit(objective, X=X, y=Y, sample_weight=None, **params):
    return BonsaiSurvival(objective=objective, **QUICK | params).fit(X, y, sample_weight)


def test_the_default_comes_near_the_truth_by_scikit_survivals_metrics(objective):
    model = BonsaiSurvival(objective=objective).fit(X, structured(Y))
    events, times = Y_NEW[:, 0] > 0, Y_NEW[:, 1]
    metrics = optional.module("sksurv.metrics")
    index = metrics.concordance_index_censored(events, times, model.predict(X_NEW))[0]
    assert model.score(X_NEW, Y_NEW) == pytest.approx(index, 1e-6)
    assert index > metrics.concordance_index_censored(events, times, -MEDIANS)[0] - 0.012
    curves = model.predict_survival(X_NEW, TIMES)
    truth = special.expit((MEDIANS[:, None] - np.log(TIMES)) / 0.3)
    assert np.abs(curves - truth).mean() < 0.05
    both = structured(np.r_[Y, Y_NEW]), structured(Y_NEW)
    found, best = (metrics.integrated_brier_score(*both, own, TIMES) for own in (curves, truth))
    assert found < 1.07 * best
    scorer = metrics.as_integrated_brier_score_scorer(model, TIMES).fit(X, structured(Y))
    expected = metrics.integrated_brier_score(structured(Y), both[1], curves, TIMES)
    assert scorer.score(X_NEW, both[1]) == -expected


@pytest.mark.parametrize("scale", [0.1, 0.4, 2.0])
def test_the_automatic_scale_is_that_of_new_rows(scale):
    rows, y, _ = make_survival(3000, scale=scale)
    model = BonsaiSurvival(objective="aft", n_estimators=30).fit(rows, y)
    assert model.params_["aft_scale"] == pytest.approx(scale, 0.2)


def test_curves_fall_from_one_in_the_order_of_the_risks(objective):
    model, times = fit(objective), [1e9, 0, 3, 3, 1e-9, 8]
    curves = model.predict_survival(X_NEW, times)
    assert curves.shape == (2000, 6)
    assert (curves[:, 1] == 1).all()
    assert (curves >= 0).all()
    assert (np.diff(curves[:, np.argsort(times)]) <= 0).all()
    assert (np.diff(curves[np.argsort(model.predict(X_NEW))], axis=0) <= 1e-15).all()
    assert_identical(model.predict_survival(X_NEW[:1], 3), curves[:1, 2:3])


@pytest.mark.parametrize("is_tied", [False, True])
def test_without_a_split_the_cox_curve_is_kaplan_and_meiers(is_tied):
    _, y, _ = make_survival(5000)
    y[:, 1] = np.floor(y[:, 1] / 5) if is_tied else y[:, 1]
    model = fit("cox", np.zeros((5000, 1)), y)
    nonparametric = optional.module("sksurv.nonparametric")
    times, expected = nonparametric.kaplan_meier_estimator(y[:, 0] > 0, y[:, 1])
    np.testing.assert_allclose(
        model.predict_survival([[0]], times)[0], expected, atol=1e-9 if is_tied else 5e-3
    )
    assert len(model._baseline[0]) <= MOST_STEPS


@pytest.mark.parametrize(
    "as_y",
    [
        structured,
        np.ndarray.tolist,
        lambda y: pd.DataFrame({"dead": y[:, 0] > 0, "days": y[:, 1]}),
        lambda y: pd.DataFrame({"dead": y[:, 0], "days": y[:, 1]}).convert_dtypes(),
        lambda y: pl.DataFrame({"dead": y[:, 0] > 0, "days": y[:, 1]}),
    ],
)
def test_every_form_of_y_gives_one_model(as_y):
    assert file_bytes(fit("cox", y=as_y(Y))) == file_bytes(fit("cox"))


def test_the_unit_of_time_changes_no_risk(objective):
    days, years = (fit(objective, y=Y * [1, unit]) for unit in (365, 1))
    np.testing.assert_allclose(
        days.predict_survival(X, 365 * TIMES), years.predict_survival(X, TIMES), atol=1e-6
    )


@pytest.mark.parametrize(
    "y",
    [
        Y * np.c_[np.ones(1500), np.arange(1500) % 9 > 0],
        np.c_[Y[:, 0], np.ones(1500)],
        np.c_[Y[:, 0], np.zeros(1500)],
        np.c_[np.arange(1500) == 7, Y[:, 1]],
        np.c_[np.ones(1500), Y[:, 1] ** 20],
    ],
    ids=["zeros", "one time", "only zeros", "one event", "wide"],
)
@pytest.mark.parametrize("n_rows", [8, 300])
def test_odd_times_give_finite_curves(objective, y, n_rows):
    model = BonsaiSurvival(objective=objective, n_estimators=50).fit(X[:n_rows], y[:n_rows])
    curves = model.predict_survival(X, TIMES)
    assert ((curves >= 0) & (curves <= 1)).all()


def test_whole_weights_are_repeated_rows(objective):
    counts, params = (
        np.arange(1500) % 3,
        {"aft_scale": 0.4, "subsample": 1.0, "min_data_in_leaf": 1},
    )
    weighted = fit(objective, sample_weight=counts, **params)
    repeated = fit(objective, X.repeat(counts, 0), Y.repeat(counts, 0), **params)
    np.testing.assert_allclose(
        weighted.predict_survival(X, TIMES), repeated.predict_survival(X, TIMES), atol=1e-9
    )
    assert weighted.score(X, Y, counts) == weighted.score(X.repeat(counts, 0), Y.repeat(counts, 0))


def test_threads_sparse_rows_and_a_dataset_give_the_same_bytes(objective, grower):
    rows, y, _ = make_survival(20_000)
    rows = np.where(rows > 0.6, rows, 0)
    expected = file_bytes(fit(objective, rows, y, grower=grower, n_jobs=1))
    for own in (rows, sparse.csr_array(rows), Dataset(rows)):
        assert file_bytes(fit(objective, own, y, grower=grower, n_jobs=3)) == expected


def test_stopping_watches_the_concordance_and_scorers_get_curves(objective):
    def survivors(estimator, X, y):
        return estimator.predict_survival(X, 5.0).mean()

    model = BonsaiSurvival(objective=objective, scoring=["concordance", survivors, None])
    model.set_params(**QUICK | {"n_estimators": 99}, early_stopping_rounds=2)
    history = model.fit(X, structured(Y), X_val=X_NEW, y_val=structured(Y_NEW)).history_
    assert model.n_iter_ == len(history["train"]) - 2
    assert history["validation"][model.n_iter_ - 1] == -model.score(X_NEW, Y_NEW)
    assert history["validation_1"][model.n_iter_ - 1] == -survivors(model, X_NEW, None)
    assert history["validation_loss"][3] < history["validation_loss"][0]


def test_a_hold_out_gets_some_of_a_few_events(objective):
    y = np.c_[np.arange(1500) < 3, Y[:, 1]]
    assert fit(objective, y=y, early_stopping_rounds=2).history_["validation"].all()


def test_a_frame_is_saved_explained_and_continued(objective, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x").assign(ward=(8 * X[:, 0]).round().astype(str))
    params = {"subsample": 0.8, "feature_fraction": 1.0, "feature_fraction_bynode": 1.0}
    model = fit(objective, frame, **params)
    model.save(tmp_path / "m")
    resumed = fit(objective, frame, n_estimators=3, warm_start=True, **params)
    resumed.set_params(n_estimators=6).fit(frame, Y)
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model)), resumed):
        assert_identical(copy.predict_survival(frame, TIMES), model.predict_survival(frame, TIMES))
    values = model.predict_contributions(frame)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(frame), atol=1e-12)
    with pytest.raises(ValueError, match="warm_start cannot go from"):
        resumed.set_params(objective="aft" if objective == "cox" else "cox").fit(frame, Y)


def test_a_warm_start_that_adds_no_round_keeps_the_curves():
    model = fit("cox", warm_start=True)
    expected = model.predict_survival(X, TIMES)
    assert_identical(model.fit(X[:20], Y[:20]).predict_survival(X, TIMES), expected)


def test_a_constant_offset_changes_no_curve(objective):
    model = BonsaiSurvival(objective=objective, **QUICK).fit(X, Y, offset=1000.0)
    expected = fit(objective).predict_survival(X, TIMES)
    np.testing.assert_allclose(model.predict_survival(X, TIMES, offset=1000.0), expected, atol=1e-6)


def test_a_curve_has_the_shape_of_its_times(objective):
    fitted = BonsaiSurvival(objective=objective, n_estimators=3).fit(X, Y)
    curve, expected = fitted.predict_survival_function(X[:1])[0], fitted.predict_survival(X, [1, 2])
    assert (np.shape(curve(1.0)), curve(1.0)) == ((), expected[0, 0])
    assert_identical(curve([1, 2]), expected[0])


def test_a_search_takes_the_structured_array():
    search = GridSearchCV(BonsaiSurvival(**QUICK), {"objective": ["cox", "aft"]}, cv=2)
    assert search.fit(X, structured(Y)).best_score_ > 0.75


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": Y * [1, -1]}, "times in y must not be negative"),
        ({"y": Y * [0, 1]}, "y has no event: every row is censored"),
        ({"sample_weight": 1 - Y[:, 0]}, "every row of positive weight is censored"),
        ({"y": Y[:, ::-1]}, "Swap the columns"),
        ({"y": Y + np.array([1, 0])}, "the first holds 2"),
        ({"y": pd.DataFrame({"e": Y[:, 0], "t": pd.to_timedelta(Y[:, 1])})}, "must be numbers"),
        ({"y": Y[:, 1]}, r"it has 1 column\(s\)"),
        ({"y": Y * [1, np.nan]}, "y contains NaN"),
        ({"y": np.zeros(1500, "?,f8,f8")}, "it has the fields"),
        ({"X_val": X, "y_val": Y * [0, 1]}, "y_val has no event"),
    ],
)
def test_bad_input_is_named(objective, given, message):
    with pytest.raises(ValueError, match=message):
        BonsaiSurvival(objective=objective).fit(**{"X": X, "y": Y} | given)


def test_bad_times_scorers_and_files_are_named(tmp_path):
    model = fit("cox")
    with pytest.raises(ValueError, match="times must not be negative"):
        model.predict_survival(X, [1, -1])
    with pytest.raises(ValueError, match="no row outlives"):
        model.score(X, Y * [0, 1])
    with pytest.raises(ValueError, match="a survival model takes 'concordance'"):
        fit("cox", scoring="r2", early_stopping_rounds=1)
    header, arrays = container.unpack(file_bytes(model))
    falling = arrays | {"baseline_hazards": -arrays["baseline_hazards"]}
    for own in (falling, {n: a for n, a in arrays.items() if not n.startswith("baseline")}):
        (tmp_path / "m").write_bytes(container.pack(header, own))
        with pytest.raises(ValueError, match="baseline hazard"):
            load(tmp_path / "m")
