"""The table of a model's splits and leaves."""

import numpy as np
import pandas as pd

from bonsai import BonsaiClassifier, BonsaiRegressor
from tests.support import as_classes, make_table
from tests.support.batches import make_frame


def test_walking_the_table_gives_the_leaves_scores_and_covers(grower):
    X, y = make_table(400, 4, missing=0.1)
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame["d"] = (frame["d"] * 9 // 1).map("k{}".format, na_action="ignore")
    model = BonsaiClassifier(n_estimators=2, grower=grower, max_depth=3, max_bin=7)
    model.fit(frame, as_classes(y, 3))
    table = pd.DataFrame(model.model_.to_table()).set_index(["tree", "node"]).to_dict("index")
    scores, leaves = np.tile(model.model_.base_scores, (400, 1)), model.apply(frame)
    reached = dict.fromkeys(table, 0)
    for row, tree in np.ndindex(leaves.shape):
        number, depth = 0, 0
        while (node := table[tree, number])["leaf"] < 0:
            reached[tree, number] += 1
            value = frame[node["column"]][row]
            is_left = (
                node["missing_left"]
                if pd.isna(value)
                else (
                    value in node["categories"]
                    if node["column"] == "d"
                    else value <= node["threshold"]
                )
            )
            parent, number, depth = number, node["left" if is_left else "right"], depth + 1
            assert (table[tree, number]["parent"], table[tree, number]["depth"]) == (parent, depth)
        reached[tree, number] += 1
        assert node["leaf"] == leaves[row, tree]
        scores[row, node["output"]] += node["value"]
    np.testing.assert_array_equal(scores, model.decision_function(frame))
    assert reached == {key: node["cover"] for key, node in table.items()}


def test_derived_features_name_their_column_and_a_constant_model_has_leaves_alone():
    frame, y = make_frame(900)
    model = BonsaiRegressor(n_estimators=9).fit(frame, y)
    table = pd.DataFrame(model.model_.to_table())
    assert table.loc[table["feature"] == "time (weekday)", "column"].unique().tolist() == ["time"]
    gains = table.groupby("column")["gain"].sum().reindex(frame.columns, fill_value=0)
    np.testing.assert_allclose(gains, model.model_.importance("gain"))
    assert model.fit(frame, 0 * y).model_.to_table()["leaf"] == [0] * 9
