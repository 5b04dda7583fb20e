"""What the plots show, and that it can be read."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError

from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV, plot
from bonsai._plot.outline import outline
from bonsai.compat import HistGradientBoostingRegressor
from tests.support import FIXED, as_classes, make_table
from tests.support.shops import make_sales

PLOTS = [plot.importance, plot.tree, plot.history]


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def awkward_frame():
    X, y = make_table(missing=0.1)
    rng = np.random.RandomState(1)
    names = ["a very long name " * 6, r"cost in $\bad{$", "c", "d", "e", "f"]
    frame = pd.DataFrame(X, columns=names).assign(town=rng.choice(list("ABCDEF"), len(y)))
    frame.loc[::7, "town"] = None
    return frame, y + 9 * frame["town"].isin(["A", "C", "D", "F"]) + 12 * np.isnan(X[:, 5])


def texts(ax):
    return [text.get_text() for text in ax.texts]


def assert_readable(ax):
    ax.figure.canvas.draw()
    boxes = [t.get_bbox_patch().get_window_extent() for t in ax.texts if t.get_bbox_patch()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("kind", ["gain", "split", "cover"])
def test_importance_shows_the_largest_shares_first(kind):
    fitted = BonsaiRegressor(n_estimators=5).fit(*make_table())
    amounts = fitted.model_.importance(kind)
    ax = plot.importance(fitted, kind=kind, max_features=3)
    shown = [int(label.get_text()[1:]) for label in ax.get_yticklabels()]
    assert amounts[shown].tolist() == sorted(amounts, reverse=True)[:3]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(amounts[shown] / amounts.sum())
    assert ax.yaxis_inverted()
    assert "top 3 of 6" in ax.get_title()


def test_long_names_and_dollar_signs_leave_room_for_the_bars():
    ax = plot.importance(BonsaiRegressor(n_estimators=5).fit(*awkward_frame()))
    ax.figure.canvas.draw()
    assert ax.get_position().width > 0.45


def test_history_shows_every_round_and_marks_the_one_kept():
    fitted = BonsaiRegressor(learning_rate=0.8, early_stopping_rounds=3).fit(*make_table())
    ax = plot.history(fitted)
    train, validation, kept = ax.lines
    assert train.get_ydata().tolist() == fitted.history_["train"].tolist()
    rounds, losses = validation.get_data()
    assert rounds[losses.argmin()] == kept.get_xdata()[0] == fitted.n_iter_ == len(rounds) - 3
    assert ax.get_ylabel() == "Mean squared error"


@pytest.mark.parametrize(
    ("scoring", "label"), [("r2", "r2, negated"), ("neg_max_error", "max_error")]
)
def test_history_names_a_scorer(scoring, label):
    fitted = BonsaiRegressor(n_estimators=2, early_stopping_rounds=3, scoring=scoring)
    assert plot.history(fitted.fit(*make_table())).get_ylabel() == label


def test_history_does_not_pass_off_training_rows_as_validation():
    fitted = HistGradientBoostingRegressor(
        max_iter=4, early_stopping=True, validation_fraction=None
    )
    (line,) = plot.history(fitted.fit(*make_table())).lines
    assert line.get_label() == "train"
    assert line.get_ydata() == pytest.approx(-2 * fitted.train_score_[1:])
    assert np.isnan(fitted.estimator_.history_["validation"]).all()


def test_history_says_that_a_cv_estimators_rounds_are_those_of_all_folds():
    ax = plot.history(BonsaiRegressorCV(BonsaiRegressor(n_estimators=4), cv=3).fit(*make_table()))
    assert ax.lines[0].get_xdata()[-1] == 12
    assert ax.get_xlabel() == "Round, counting those of every fold"


def test_following_a_trees_questions_leads_to_its_prediction(grower):
    def answer(text, row):
        name, test = text.split("\n")
        if pd.isna(row[name]) or test == "is missing":
            return pd.isna(row[name]) and test.endswith("missing")
        if listed := re.match(r"in \{(.*)\}", test):
            return row[name] in listed[1].split(", ")
        return row[name] <= float(test.split()[1])

    frame, y = awkward_frame()
    frame = frame.set_axis([*"abcdef", "town"], axis=1).round(1)
    fitted = BonsaiRegressor(**FIXED, n_estimators=4, grower=grower).fit(frame, y)
    rows, asked = frame.to_dict("records"), ""
    for index, tree in enumerate(fitted.model_.trees):
        nodes = outline(fitted.model_._ensemble, index, None)
        asked += "".join(node.text for node in nodes)
        for row, expected in zip(rows, tree.predict(frame), strict=True):
            node = nodes[0]
            while node.children:
                node = node.children[not answer(node.text, row)]
            assert node.value == expected
    assert all(kind in asked for kind in ("in {", "is missing", "or missing", "≤"))


def test_a_tree_shows_every_leaf_without_overlaps(grower):
    fitted = BonsaiRegressor(**FIXED, n_estimators=2, grower=grower, min_data_in_leaf=5)
    tree = fitted.fit(*awkward_frame()).model_.trees[-1]
    ax = plot.tree(fitted, -1, max_depth=None)
    values = [float(text) for text in texts(ax) if text[0] in "+-"]
    assert sorted(values) == pytest.approx(sorted(tree.leaf_values), rel=1e-3)
    n_questions = sum("\n" in text for text in texts(ax))
    assert n_questions == (tree.depth if grower == "oblivious" else tree.n_leaves - 1)
    assert_readable(ax)


def test_a_deep_tree_is_cut_short_and_fits_given_axes():
    X, y = make_table(2000)
    fitted = BonsaiRegressor(n_estimators=1, max_leaves=None, min_data_in_leaf=1, lambda_l2=0)
    n_leaves = fitted.fit(X, y).model_.trees[0].n_leaves
    ax = plot.tree(fitted, max_depth=4, ax=pyplot.subplots(1, 2)[1][0])
    hidden = [int(text.split()[0]) for text in texts(ax) if text.endswith("leaves")]
    assert sum(hidden) + sum(text[0] in "+-" for text in texts(ax)) == n_leaves
    assert_readable(ax)
    with pytest.raises(ValueError, match="Lower max_depth"):
        plot.tree(fitted, max_depth=None)


def test_close_thresholds_keep_their_digits():
    seconds = 1.7e9 + np.arange(40.0)
    fitted = BonsaiRegressor(n_estimators=1).fit(seconds[:, np.newaxis], seconds > seconds[19])
    assert "x0\n≤ 1700000019.5 or missing" in texts(plot.tree(fitted))


@pytest.mark.parametrize(
    ("values", "dtype", "shown"),
    [
        ([2019, 2020], float, "2019.5"),
        ([10001, 10002, 94110], float, "10001.5"),
        ([1_700_000_001, 1_700_000_002], float, "1700000001.5"),
        ([2**50, 2**50 + 1], float, "1125899906842624.5"),
        ([44.97123, 44.97124], float, "44.971235"),
        ([0.1, 0.2], float, "0.15"),
        ([0.1, 0.2], np.float32, "0.15"),
        ([2019.1, 2019.2], np.float32, "2019.15"),
        ([0, 2 / 3], float, "0.333333"),
    ],
    ids=str,
)
def test_a_threshold_is_shown_between_the_values_it_parts(values, dtype, shown):
    column = np.repeat(values, 20).astype(dtype)
    fitted = BonsaiRegressor(n_estimators=1).fit(column[:, np.newaxis], column > column[0])
    assert texts(plot.tree(fitted))[0].split()[:3] == ["x0", "≤", shown]


def test_a_tree_of_a_multiclass_model_names_its_class():
    X, y = make_table()
    labels = np.array(["ash", "elm", "oak"])[as_classes(y, 3)]
    ax = plot.tree(BonsaiClassifier(n_estimators=2).fit(X, labels), 4)
    assert ax.get_title() == "Tree 4: round 2, class elm"


def test_a_tree_names_the_class_or_quantile_that_its_leaves_raise():
    X, y = make_table()
    binary = BonsaiClassifier(n_estimators=1).fit(X, np.where(y > 12, "late", "on time"))
    assert plot.tree(binary).get_title() == "Tree 0: log odds of class on time"
    spread = BonsaiRegressor(n_estimators=1, objective="quantile", quantile=[0.9, 0.1]).fit(X, y)
    assert plot.tree(spread, 1).get_title() == "Tree 1: round 1, quantile 0.1"


def test_a_model_without_splits_is_drawn(grower):
    fitted = BonsaiRegressor(n_estimators=1, grower=grower).fit([[0], [1]], [3, 3])
    assert [float(text) for text in texts(plot.tree(fitted))] == [0]
    assert texts(plot.importance(fitted)) == ["0.0%"]


@pytest.mark.parametrize(
    "estimator",
    [
        BonsaiRegressorCV(BonsaiRegressor(n_estimators=2), cv=2),
        HistGradientBoostingRegressor(max_iter=2, early_stopping=True),
    ],
    ids=["cv", "drop-in"],
)
def test_other_estimators_are_drawn_on_given_axes(estimator):
    estimator.fit(*make_table())
    for draw, ax in zip(PLOTS, pyplot.subplots(3)[1], strict=True):
        assert draw(estimator, ax=ax) is ax
        assert ax.has_data()
    assert len(pyplot.get_fignums()) == 1


def test_errors_name_their_cause_and_open_no_figure():
    fitted = BonsaiRegressor(n_estimators=2).fit(*make_table())
    for draw, arguments, message in [
        (plot.history, {}, "recorded no losses"),
        (plot.tree, {"index": 2}, "'index' parameter must be an integer from -2 to 1"),
        (plot.tree, {"max_depth": 0}, "'max_depth' parameter"),
        (plot.importance, {"kind": "weight"}, "'kind' parameter"),
        (plot.importance, {"max_features": 0}, "'max_features' parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw(fitted, **arguments)
        with pytest.raises(NotFittedError):
            draw(BonsaiRegressor())
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("draw", PLOTS)
def test_without_matplotlib_the_error_names_the_extra(draw, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ImportError, match="pip install 'matplotlib"):
            draw(BonsaiRegressor())


def test_the_submodules_import_no_optional_library(tmp_path):
    program = (
        "import sys, bonsai.compat, bonsai.export, bonsai.plot;"
        "print([name for name in ('matplotlib', 'onnx', 'lightgbm') if name in sys.modules])"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.strip() == "[]"


def test_a_tree_says_which_part_of_a_column_a_split_reads():
    fitted = BonsaiRegressor(**FIXED, n_estimators=1).fit(*make_sales())
    shown = {text.get_text().partition("\n")[0] for text in plot.tree(fitted).texts}
    assert "when (weekday)" in shown
    assert shown & {"shop (effect)", "shop (adjusted effect)"}
