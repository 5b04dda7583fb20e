"""Models with offsets on the command line."""

import numpy as np
import pytest

from bonsai import BonsaiRegressor
from tests.support import cli
from tests.support.cli import FEATURES, FIT, bytes_of, saved
from tests.support.cli import homes as homes

run = cli.run_both_ways


@pytest.fixture
def listed(homes):
    frame = homes.assign(asked=homes.price.round(-3))
    frame.to_csv("homes.csv", index=False)
    return frame


def test_an_offset_column_is_fitted_predicted_and_scored_as_in_python(run, listed):
    rows = listed[[*FEATURES, "asked"]]
    expected = BonsaiRegressor(n_estimators=5, offset_column="asked")
    expected.fit(rows, listed.price, X_val=rows, y_val=listed.price)
    run(f"{FIT} offset_column=asked --valid homes.csv")
    assert saved() == bytes_of(expected)
    later = listed.assign(asked=listed.asked + 50)
    later.iloc[:, ::-1].to_csv("later.csv", index=False)
    predicted = run("predict later.csv --model m.bonsai").table.prediction
    assert np.array_equal(predicted, expected.predict(later[rows.columns]))
    r2 = run("eval later.csv --model m.bonsai").figures["r2"]
    assert r2 == pytest.approx(expected.score(later[rows.columns], later.price))


def test_rows_without_their_offsets_are_refused(run, listed):
    run(f"{FIT} offset_column=asked")
    listed.drop(columns="asked").to_csv("later.csv", index=False)
    run("predict later.csv --model m.bonsai", error="asked")
    listed.assign(asked=listed.asked.mask(listed.index == 4)).to_csv("later.csv", index=False)
    run("predict later.csv --model m.bonsai", error="offset_column")


def test_a_model_fitted_with_the_offset_argument_is_refused_but_can_be_inspected(run, listed):
    fitted = BonsaiRegressor(n_estimators=5).fit(
        listed[FEATURES], listed.price, offset=listed.asked
    )
    fitted.save("m.bonsai")
    for command in ("predict homes.csv", "eval homes.csv --target price"):
        run(f"{command} --model m.bonsai", error=r"command line cannot.*--set offset_column=")
    assert set(run("importance --model m.bonsai").table.feature) == set(FEATURES)
