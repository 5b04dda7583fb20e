"""Models of LightGBM and XGBoost, as bonsai's estimators."""

import json
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from scipy import sparse

from bonsai import BonsaiRanker, BonsaiRegressor, Dataset, from_lightgbm, from_xgboost, load
from bonsai.export import to_lightgbm
from tests._interop.readers import assert_lightgbm_agrees, assert_onnx_agrees
from tests.support import as_classes, assert_identical, make_table
from tests.support.cli import run as run
from tests.support.harness import pick, rngs

X, Y = make_table(800, 6, missing=0.08)
X[:, 4] = np.where(X[:, 4] > 0.6, 0, X[:, 4] - 0.3)
X[:, 5], Y = np.arange(800) % 9, Y + 4 * (np.arange(800) % 9 % 2)
FULL = np.nan_to_num(X)
FRAME = pd.DataFrame(X).rename(columns="x {}".format)
FRAME["x 5"] = pd.Categorical.from_codes(np.arange(800) % 10 - 1, list("zaybxcwdv"))
FRAME["id"] = pd.Categorical.from_codes(as_classes(Y, 3), [30, 10, 20])
TYPES = [*"qqqqqc"]
LGB = {"n_estimators": 8, "num_leaves": 9, "min_data_per_group": 5, "n_jobs": 1, "verbose": -1}
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}


def assert_agrees(ours, theirs, rows):
    is_xgboost = isinstance(theirs, xgboost.XGBModel)
    close = {"rtol": 2e-5, "atol": 2e-5} if is_xgboost else {"rtol": 1e-12, "atol": 1e-12}
    if hasattr(theirs, "classes_"):
        np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), **close)
        assert ours.predict(rows).tolist() == theirs.predict(rows).tolist()
    else:
        np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), **close)
    if is_xgboost:
        matrix = xgboost.DMatrix(rows, enable_categorical=True, missing=theirs.missing)
        expected = theirs.get_booster().predict(matrix, pred_contribs=True)
    else:
        expected = theirs.predict(rows, pred_contrib=True)
    values = ours.predict_contributions(rows)
    np.testing.assert_allclose(values, expected.reshape(values.shape), **close)


def assert_predicts_alike(ours, theirs, rows=X):
    method = "predict_proba" if hasattr(theirs, "classes_") else "predict"
    np.testing.assert_allclose(getattr(ours, method)(rows), getattr(theirs, method)(rows), 2e-5)


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in ("l2", "l1", "huber", "quantile", "fair", "mape")),
        *({"objective": name} for name in ("poisson", "gamma", "tweedie")),
        {"objective": lambda y, raw: (raw - y, np.ones_like(y))},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"boosting_type": "dart"},
        {"min_child_samples": 500},
        {"max_bin": 700, "n_estimators": 150, "min_data_in_bin": 1, "num_leaves": 31},
    ],
    ids=lambda params: str(params)[:26],
)
def test_lightgbms_regressors(params):
    for rows in (X, FULL):  # a model that saw no NaN reads one as zero
        theirs = lightgbm.LGBMRegressor(**LGB | params).fit(rows, Y)
        assert_agrees(from_lightgbm(theirs), theirs, X)


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": f"reg:{name}"} for name in ("squarederror", "absoluteerror", "gamma")),
        *({"objective": name} for name in ("count:poisson", "reg:tweedie", "reg:squaredlogerror")),
        {"objective": "reg:pseudohubererror", "huber_slope": 9},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"missing": 0.0},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"tree_method": "exact", "gamma": 30},
        {"gamma": 1e9},
    ],
    ids=str,
)
def test_xgboosts_regressors(params):
    theirs = xgboost.XGBRegressor(**XGB | params).fit(X, Y)
    assert_agrees(from_xgboost(theirs), theirs, X)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("rows", [X, FRAME], ids=["array", "frame"])
def test_classifiers_as_estimators_boosters_and_files(rows, n_classes, tmp_path):
    labels = np.minimum(as_classes(Y, n_classes + 1), n_classes - 1)
    theirs = lightgbm.LGBMClassifier(**LGB).fit(rows, np.array(list("abcd"))[labels])
    assert_agrees(ours := from_lightgbm(theirs), theirs, rows)
    theirs.booster_.save_model(tmp_path / "m.txt")
    (tmp_path / "dos.txt").write_bytes((tmp_path / "m.txt").read_bytes().replace(b"\n", b"\r\n"))
    for own in (theirs.booster_, tmp_path / "m.txt", str(tmp_path / "dos.txt")):
        assert_identical(from_lightgbm(own).predict_proba(rows), ours.predict_proba(rows))

    theirs = xgboost.XGBClassifier(**XGB, enable_categorical=True).fit(rows, labels)
    assert_agrees(ours := from_xgboost(theirs), theirs, rows)
    for name in ("m.json", "m.ubj"):
        theirs.save_model(tmp_path / name)
    for own in (theirs.get_booster(), tmp_path / "m.json", tmp_path / "m.ubj"):
        assert_identical(from_xgboost(own).predict_proba(rows), ours.predict_proba(rows))


def test_models_whose_scores_are_rescaled_predict_the_same():
    labels, forest = Y > 14, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
    for params in ({"sigmoid": 2.5}, {"objective": "multiclass", "num_class": 2}, forest):
        theirs = lightgbm.LGBMClassifier(**LGB | params).fit(X, labels)
        assert_predicts_alike(from_lightgbm(theirs), theirs)
    for params in (
        {"booster": "dart", "rate_drop": 0.5},
        {"objective": "multi:softprob", "num_class": 2},
    ):
        theirs = xgboost.XGBClassifier(**XGB | params).fit(X, labels)
        assert_predicts_alike(from_xgboost(theirs), theirs)
    theirs = xgboost.XGBRegressor(**XGB).fit(X, np.c_[Y, 99 - Y])
    assert_agrees(from_xgboost(theirs), theirs, X)


def test_files_in_the_forms_of_several_releases_of_xgboost(tmp_path):
    def imported(stored):
        (tmp_path / "m.json").write_text(json.dumps(stored))
        return from_xgboost(tmp_path / "m.json")

    def fitted(**params):
        theirs = xgboost.XGBRegressor(**XGB, **params).fit(X, Y)
        return theirs, json.loads(theirs.get_booster().save_raw("json"))

    theirs, stored = fitted(booster="dart", rate_drop=0.5)
    booster = stored["learner"]["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    factors = {"weight_drop": booster.get("weight_drop") or model.pop("weight_drop")}
    for form in (
        {"name": "dart", "gbtree": {"model": model}} | factors,
        {"name": "gbtree", "model": model} | factors,
        {"name": "gbtree", "model": model | factors},
    ):
        stored["learner"]["gradient_booster"] = form
        assert_predicts_alike(imported(stored), theirs)

    theirs, stored = fitted(objective="reg:quantileerror", quantile_alpha=[0.5, 0.52])
    scores = theirs.predict(X, output_margin=True)
    assert (scores[:, 0] > scores[:, 1]).any()
    for version, expected in ([3, 3, 0], scores), ([3, 4, 0], np.sort(scores)):
        np.testing.assert_allclose(
            imported(stored | {"version": version}).predict(X), expected, 2e-5
        )


def test_rankers():
    grades, groups = as_classes(Y, 4), np.arange(800) // 20
    theirs = lightgbm.LGBMRanker(**LGB).fit(X, grades, group=[20] * 40)
    assert_agrees(first := from_lightgbm(theirs), theirs, X)
    theirs = xgboost.XGBRanker(**XGB).fit(X, grades, qid=groups)
    assert_agrees(second := from_xgboost(theirs), theirs, X)
    assert type(first) is type(second) is BonsaiRanker


def test_values_beside_xgboosts_thresholds_go_as_their_float32_does():
    theirs = xgboost.XGBRegressor(**XGB).fit(X[:, :1], Y)
    splits = theirs.get_booster().trees_to_dataframe()["Split"].dropna().to_numpy(np.float32)
    middles = (splits.astype(float) + np.nextafter(splits, np.float32(-1))) / 2
    near = [middles, np.nextafter(middles, 9), np.nextafter(middles, -9), splits]
    assert_predicts_alike(from_xgboost(theirs), theirs, np.concatenate(near)[:, None])


def assert_always_alike(theirs, rows, tmp_path):
    """Also a row at a time, which takes another path, and from a file."""
    ours = (from_xgboost if isinstance(theirs, xgboost.XGBModel) else from_lightgbm)(theirs)
    ours.save(tmp_path / "m")
    expected = theirs.predict(rows)
    for model in (ours, load(tmp_path / "m")):
        np.testing.assert_allclose(model.predict(rows), expected, 2e-5)
        singly = [model.predict(rows[row : row + 1])[0] for row in range(30)]
        np.testing.assert_allclose(singly, expected[:30], 2e-5)
    return ours


ODD_CODES = [np.nan, 9, 40, 300, 1e5, -1, -0.5, 0, 1.5, 2.99, -999]


@pytest.mark.parametrize(
    "params", [{}, {"max_cat_to_onehot": 20}, {"missing": 0.0}, {"missing": -999.0}], ids=str
)
def test_codes_that_training_did_not_see(params, tmp_path):
    new = X.copy()
    new[::2, 5] = np.resize(ODD_CODES, 400)
    theirs = lightgbm.LGBMRegressor(**LGB).fit(X, Y, categorical_feature=[5])
    assert_agrees(assert_always_alike(theirs, new, tmp_path), theirs, new)
    theirs = xgboost.XGBRegressor(**XGB | params, enable_categorical=True, feature_types=TYPES)
    assert_agrees(assert_always_alike(theirs.fit(X, Y), new, tmp_path), theirs, new)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("names", [FRAME.columns, range(7)], ids=["named", "numbered"])
def test_an_array_holds_the_codes_of_a_frames_categories(names, tmp_path):
    frame = FRAME.set_axis(names, axis=1)
    codes = np.c_[X[:, :5], FRAME["x 5"].cat.codes, FRAME["id"].cat.codes]
    codes[::7, 6] = 10  # a category, but no code
    for theirs in (
        xgboost.XGBRegressor(**XGB, enable_categorical=True, missing=0.0),
        lightgbm.LGBMRegressor(**LGB),
    ):
        assert_always_alike(theirs.fit(frame, Y), frame, tmp_path)
        ours = assert_always_alike(theirs, codes, tmp_path)
        assert_identical(ours.predict(frame.to_numpy()), ours.predict(frame))
    to_lightgbm(ours, tmp_path / "m.txt")
    exported = lightgbm.Booster(model_file=tmp_path / "m.txt")
    for rows in (codes, frame):
        assert_identical(exported.predict(rows), ours.predict(rows))


@pytest.mark.parametrize("cause", ["accents", "an older release"])
def test_xgboosts_categories_without_names_go_by_position(cause, tmp_path):
    frame = FRAME.drop(columns="id")
    if cause == "accents":
        frame["x 5"] = frame["x 5"].cat.rename_categories({"a": "Zürich"})
    theirs = xgboost.XGBRegressor(**XGB, enable_categorical=True).fit(frame, Y)
    stored = json.loads(theirs.get_booster().save_raw("json"))
    stored["version"] = [3, 2, 0]
    if cause != "accents":
        del stored["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "m.json").write_text(json.dumps(stored), "utf-16")
    with pytest.warns(UserWarning, match=r"\['x 5'\], so they go by position"):
        ours = from_xgboost(tmp_path / "m.json")
    assert_agrees(ours, theirs, frame)
    assert_predicts_alike(ours, theirs, frame[4:5])
    to_lightgbm(ours, tmp_path / "m.txt")
    exported = lightgbm.Booster(model_file=tmp_path / "m.txt")
    assert_identical(exported.predict(frame), ours.predict(frame))
    with pytest.raises(TypeError, match="lists 1 categories, but had at least"):
        ours.predict(frame[4:5].astype({"x 5": str}).astype({"x 5": "category"}))
    with pytest.raises(TypeError, match="knows only their codes"):
        ours.predict(frame.astype({"x 5": str}))


@pytest.mark.parametrize(
    ("names", "entry"),
    [
        (["ü", "b"], {"offsets": [0, 2, 3], "values": [-61, -68, 98]}),
        (["ü", "b"], {"offsets": [0, 2, 3], "utf8_bytes": [195, 188, 98]}),
        ([2**32 - 5, 3], {"type": 14, "values": [-5, 3]}),
    ],
)
def test_names_as_later_releases_of_xgboost_store_them(names, entry, tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(as_classes(Y, 2), ["p", "q"])})
    theirs = xgboost.XGBRegressor(**XGB, enable_categorical=True).fit(frame, Y)
    stored = json.loads(theirs.get_booster().save_raw("json")) | {"version": [3, 4, 0]}
    stored["learner"]["gradient_booster"]["model"]["cats"]["enc"] = [entry]
    (tmp_path / "m.json").write_text(json.dumps(stored))
    renamed = pd.DataFrame({"c": np.array(names)[frame["c"].cat.codes]})
    predicted = from_xgboost(tmp_path / "m.json").predict(renamed)
    np.testing.assert_allclose(predicted, theirs.predict(frame), 2e-5)


def test_lightgbms_ordered_and_integer_categories_are_found_or_refused():
    ordered = FRAME.assign(id=FRAME["id"].cat.as_ordered())
    theirs = lightgbm.LGBMRegressor(**LGB).fit(ordered, Y)
    assert_agrees(from_lightgbm(theirs), theirs, ordered)
    theirs.fit(mixed := FRAME.astype({"id": int}), Y, categorical_feature=["x 5", "id"])
    assert_agrees(from_lightgbm(theirs), theirs, mixed)
    with pytest.raises(ValueError, match="which columns its pandas categories belong to"):
        from_lightgbm(lightgbm.LGBMRegressor(**LGB).fit(ordered.assign(twin=np.arange(800) % 3), Y))


@pytest.mark.parametrize(
    "params",
    [{}, {"missing": 0.0}, {"missing": 3.0}, {"enable_categorical": True, "feature_types": TYPES}],
    ids=lambda params: str(params)[:20],
)
def test_sparse_rows_are_read_as_each_library_reads_them(params, tmp_path):
    rows = sparse.csr_matrix(np.where(FULL > 0.5, FULL, 0))
    rows.data[::5] = 0  # stored, so no missing value
    y = Y + 9 * (np.diff(rows.indptr) - (rows.toarray() != 0).sum(axis=1))
    assert_always_alike(lightgbm.LGBMRegressor(**LGB).fit(rows, y), rows, tmp_path)
    theirs = xgboost.XGBRegressor(**XGB | params).fit(rows, y)
    ours = assert_always_alike(theirs, rows, tmp_path)
    assert_agrees(ours, theirs, rows)
    assert_agrees(ours, theirs, FULL)
    dense, entries = np.full(rows.shape, np.nan), rows.tocoo()
    dense[entries.row, entries.col] = entries.data
    for same in (rows.tocsc(), rows.astype(np.float32), Dataset(rows, reference=ours)):
        np.testing.assert_allclose(ours.predict(same), theirs.predict(rows), 2e-5)
    assert_identical(list(ours.staged_predict(rows))[-1], ours.predict(dense))
    more = [
        from_xgboost(theirs).set_params(warm_start=True, n_estimators=20).fit(own, y)
        for own in (rows, dense)
    ]
    assert_identical(more[0].predict(rows), more[1].predict(dense))


def test_very_sparse_rows_take_their_own_path_to_xgboosts_answer():
    rows = sparse.random(800, 300, density=0.02, format="csr", random_state=0)
    rows.data[::4] = 0
    theirs = xgboost.XGBRegressor(**XGB).fit(rows, Y)
    assert_predicts_alike(from_xgboost(theirs), theirs, rows)


def test_other_objectives_whose_links_bonsai_has(tmp_path):
    labels = np.c_[Y > 9, Y > 15].astype(int)
    for theirs, y in [
        (lightgbm.LGBMClassifier(**LGB, objective="cross_entropy"), labels[:, 1]),
        (xgboost.XGBClassifier(**XGB, objective="reg:logistic"), labels[:, 1]),
        (xgboost.XGBClassifier(**XGB), labels),
        (xgboost.XGBRegressor(**XGB, objective="binary:logitraw"), labels[:, 1]),
        (xgboost.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=[0.5, 0.6]), Y),
    ]:
        assert_agrees(assert_always_alike(theirs.fit(X, y), X, tmp_path), theirs, X)


def test_the_command_line_reads_rows_for_an_imported_model(run):
    frame = FRAME.assign(code=np.arange(800) % 9)
    frame.to_csv("d.csv", index=False)
    theirs = lightgbm.LGBMRegressor(**LGB).fit(frame, Y, categorical_feature=["x 5", "id", "code"])
    from_lightgbm(theirs).save("m.bonsai")
    predicted = run("predict d.csv --model m.bonsai").table.prediction
    np.testing.assert_allclose(predicted, theirs.predict(frame), 1e-12)


def test_a_damaged_record_of_codes_is_refused():
    schema = from_lightgbm(lightgbm.LGBMRegressor(**LGB).fit(FRAME, Y)).model_._ensemble.schema
    for change in ({"codes": [0, 1]}, {"codes": [0, 1, 1]}, {"other": 3}, {"column": 0}):
        stored = json.loads(json.dumps(schema.to_json()))
        stored["foreign"]["columns"][1] |= change
        with pytest.raises(ValueError, match="another library's codes is malformed"):
            type(schema).from_json(stored, np.empty(0))


def test_the_best_iteration_ends_the_model():
    many = {"n_estimators": 200, "learning_rate": 0.9}
    theirs = xgboost.XGBClassifier(**XGB | many, early_stopping_rounds=5)
    labels = as_classes(Y, 3)
    theirs.fit(X[:500], labels[:500], eval_set=[(X[500:], labels[500:])], verbose=False)
    assert from_xgboost(theirs).n_iter_ == theirs.best_iteration + 1
    assert_predicts_alike(from_xgboost(theirs), theirs)
    with pytest.warns(UserWarning, match="Booster.predict uses every round"):
        assert from_xgboost(theirs.get_booster()).n_iter_ == theirs.best_iteration + 1
    halves = lightgbm.Dataset(X[:500], Y[:500]), lightgbm.Dataset(X[500:], Y[500:])
    params = {"learning_rate": 0.9, "early_stopping_round": 5, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(params, halves[0], 200, halves[1:], keep_training_booster=True)
    assert from_lightgbm(booster).n_iter_ == booster.best_iteration < booster.num_trees()


@pytest.fixture(scope="module", params=["lightgbm", "xgboost"])
def imported(request):
    if request.param == "lightgbm":
        return from_lightgbm(lightgbm.LGBMRegressor(**LGB | {"n_estimators": 1}).fit(FRAME, Y))
    theirs = xgboost.XGBRegressor(**XGB | {"n_estimators": 1}, enable_categorical=True)
    return from_xgboost(theirs.fit(FRAME, Y))


def test_an_imported_model_is_saved_and_goes_on_with_finer_cuts(imported, tmp_path):
    imported.save(tmp_path / "m")
    for model in (load(tmp_path / "m"), pickle.loads(pickle.dumps(imported))):
        assert_identical(model.predict(FRAME), imported.predict(FRAME))
        model.set_params(warm_start=True, n_estimators=120).fit(FRAME, Y)
        assert_identical(next(model.staged_predict(FRAME)), imported.predict(FRAME))
        afresh = BonsaiRegressor(**model.params_ | {"warm_start": False}).fit(FRAME, Y)
        assert model.score(FRAME, Y) > afresh.score(FRAME, Y) - 0.005
        assert len(model.model_._ensemble.mapper.cuts(0)) > 200
        model.save(tmp_path / "more")
        assert_identical(load(tmp_path / "more").predict(FRAME), model.predict(FRAME))


def test_an_imported_model_exports_and_keeps_its_constraints(tmp_path):
    rising = [0, 0, 0, 1, 0, 0]
    for ours in (
        from_xgboost(xgboost.XGBRegressor(**XGB, monotone_constraints=tuple(rising)).fit(X, Y)),
        from_lightgbm(lightgbm.LGBMRegressor(**LGB, monotone_constraints=rising).fit(X, Y)),
    ):
        assert_onnx_agrees(ours, tmp_path / "m.onnx", X)
        assert_lightgbm_agrees(ours, tmp_path / "m.txt", X)
        ours.set_params(warm_start=True, n_estimators=40).fit(X, Y)
        sweep = np.where(np.equal(rising, 1), np.linspace(0, 1, 99)[:, None], 0.5)
        assert (np.diff(ours.predict(sweep)) >= 0).all()


@pytest.mark.parametrize(
    ("theirs", "y", "message"),
    [
        (lightgbm.LGBMRegressor(**LGB, linear_tree=True), Y, "linear trees"),
        (lightgbm.LGBMRegressor(**LGB, reg_sqrt=True), Y, "'regression sqrt'"),
        (lightgbm.LGBMClassifier(**LGB, objective="multiclassova"), Y // 12, "'multiclassova"),
        (xgboost.XGBRegressor(booster="gblinear", n_jobs=1), Y, "'gblinear', which has no trees"),
        (xgboost.XGBRegressor(**XGB, objective="survival:cox"), Y, "'survival:cox'"),
        (xgboost.XGBRegressor(**XGB, objective="reg:logistic"), Y > 9, "'reg:logistic'"),
        (xgboost.XGBRegressor(**XGB, objective="binary:logistic"), Y > 9, "call predict_proba"),
        (lightgbm.LGBMRegressor(**LGB, objective="binary"), Y > 9, "call predict_proba"),
        (xgboost.XGBClassifier(**XGB, objective="binary:logitraw"), Y > 9, "no probabilities"),
        (xgboost.XGBRegressor(**XGB, multi_strategy="multi_output_tree"), np.c_[Y, Y], "vectors"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_what_bonsai_cannot_represent_is_named(theirs, y, message):
    reader = from_xgboost if isinstance(theirs, xgboost.XGBModel) else from_lightgbm
    with pytest.raises(ValueError, match=message):
        reader(theirs.fit(X, y))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, few, labels = tmp_path_factory.mktemp("files"), {"n_estimators": 2}, as_classes(Y, 3)
    lightgbm.LGBMClassifier(**LGB | few).fit(FRAME, labels).booster_.save_model(folder / "m.txt")
    theirs = xgboost.XGBClassifier(**XGB | few, enable_categorical=True).fit(FRAME, labels)
    theirs.save_model(folder / "m.json"), theirs.save_model(folder / "m.ubj")
    return {folder / "m.txt": from_lightgbm} | {
        folder / f"m.{e}": from_xgboost for e in ("json", "ubj")
    }


def test_files_need_neither_library_and_load_names_their_reader(files):
    calls = [f"bonsai.{reader.__name__}({json.dumps(str(path))})" for path, reader in files.items()]
    blocked = "import sys; sys.modules.update(lightgbm=None, xgboost=None); import bonsai"
    subprocess.run([sys.executable, "-c", "; ".join([blocked, *calls])], check=True)
    for path, reader in files.items():
        with pytest.raises(ValueError, match=f"use bonsai.{reader.__name__}"):
            load(path)
        with pytest.raises(ValueError, match="save_model writes"):
            (from_xgboost if reader is from_lightgbm else from_lightgbm)(path)
        with pytest.raises(TypeError, match="must be a path"):
            reader(7)
        path.with_name("pickled").write_bytes(pickle.dumps(7))
        with pytest.raises(ValueError, match="it is a pickle"):
            reader(path.with_name("pickled"))


@pytest.mark.filterwarnings("ignore:This XGBoost model")
@settings(max_examples=400)
@given(rngs)
def test_a_damaged_file_is_refused_or_gives_a_sound_model(files, rng):
    path, reader = pick(rng, *files.items())
    data, damaged = path.read_bytes(), path.with_name("damaged")
    start = rng.integers(len(data) - 60)
    piece = pick(rng, b"", b"-", b"9" * 12, b"nan", b"1", b"\n", b"[]", b"\xff", rng.bytes(3))
    is_cut = rng.random() < 0.1
    end = len(data) if is_cut else start + pick(rng, 0, 1, len(piece), 20)
    damaged.write_bytes(data[:start] + piece + data[end:])
    try:
        model = reader(damaged)
    except ValueError as error:
        message = str(error)
    else:
        assert not is_cut
        model.save(damaged)
        assert load(damaged).n_iter_ == model.n_iter_
        return
    assert message.startswith("Cannot load")
