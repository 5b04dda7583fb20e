"""Rankers and survival models give the host's bytes on a GPU, and their rows stay there."""

import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRanker, BonsaiSurvival
from tests._cuda.test_resident import WEIGHTS, assert_same_fit, bytes_a_round
from tests.support.queries import QUICK, make_queries, make_survival

pytestmark = pytest.mark.gpu

SIZES = [1, 2, 31, 32, 33, 64, 65, 500, 7, 3] * 12 + [10_000]
SAMPLED = pytest.mark.parametrize(
    "params", [{"subsample": 0.6}, {"sampler": "goss"}, {"dart_drop_rate": 0.5}], ids=str
)


@WEIGHTS
@SAMPLED
def test_a_ranker_is_the_hosts(params, kind, grower):
    X, y, groups = make_queries(SIZES)
    order = np.random.default_rng(0).permutation(len(y))
    model = BonsaiRanker(**QUICK, **params, grower=grower)
    model.set_params(scoring=[None, "ndcg", "ndcg@1", "ndcg@40", "map", "map@5"])
    watched = {"X_val": X[:3000], "y_val": y[:3000], "groups_val": groups[:3000]}
    assert_same_fit(model, X[order], y[order], kind, groups=groups[order], **watched)


@WEIGHTS
@SAMPLED
@pytest.mark.parametrize("objective", ["cox", "aft"])
def test_a_survival_model_is_the_hosts(objective, params, kind):
    X, y, _ = make_survival(20_000)
    y[::2, 1] = np.ceil(y[::2, 1])
    model = BonsaiSurvival(objective=objective, scoring=[None, "concordance"], **QUICK, **params)
    assert_same_fit(model, X, y, kind, X_val=X[:700], y_val=y[:700])


def test_risk_sets_of_many_spans_are_the_hosts():
    X, y, _ = make_survival(1_200_000)
    assert_same_fit(BonsaiSurvival(**QUICK, early_stopping_rounds=3), X, y)


def test_default_fits_of_frames_are_the_hosts():
    X, y, groups = make_queries([20] * 300)
    frame = pd.DataFrame(X).add_prefix("x").assign(item=(300 * X[:, 0]).round().astype(str))
    assert_same_fit(BonsaiRanker(), frame, y, groups=groups)
    for objective in ("cox", "aft"):
        assert_same_fit(BonsaiSurvival(objective=objective), frame, np.c_[groups % 3 > 0, y + 1])


@WEIGHTS
@pytest.mark.parametrize("n_rows", [2, 3, 255, 256, 257, 1000, 70_001])
def test_the_concordance_index_is_the_hosts(n_rows, kind):
    X, y, _ = make_survival(80_000)
    y[::3, 1], y[:2] = np.ceil(y[::3, 1]), [[1, 0.5], [0, 9]]
    model = BonsaiSurvival(scoring="concordance", **QUICK)
    assert_same_fit(model, X, y, kind, X_val=X[:n_rows], y_val=y[:n_rows])


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (BonsaiRanker, {"subsample": 0.8}),
        (BonsaiRanker, {"sampler": "goss"}),
        (BonsaiSurvival, {"subsample": 0.8, "scoring": [None, "concordance"]}),
    ],
    ids=str,
)
def test_no_row_crosses_the_bus_in_a_round(kind, params):
    X, y, groups = make_queries([50] * 8000)
    given = {"y": y, "groups": groups} if kind is BonsaiRanker else {"y": np.c_[groups % 2, y + 1]}
    model = kind(**QUICK, **params, early_stopping_rounds=99, device="cuda")
    assert bytes_a_round(model, X, **given) < len(y)
