"""Ranking and survival on the command line."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from bonsai import BonsaiRanker, BonsaiRegressor, BonsaiSurvival, load
from tests.support import cli
from tests.support.cli import bytes_of, saved, write
from tests.support.queries import make_queries, make_survival

run = cli.run
X, Y, GROUPS = make_queries([9] * 30)
X = np.nan_to_num(X).round(4)
FRAME = pd.DataFrame(X).add_prefix("x")
FEW = "--model m.bonsai --set n_estimators=5"


def test_a_libsvm_file_with_qid_is_ranked(run):
    dump_svmlight_file(X, Y, "d.svm", query_id=GROUPS, comment="queries")
    assert "Task: ranking" in run(f"fit d.svm --valid d.svm {FEW}").err
    watched = {"X_val": X, "y_val": Y, "groups_val": GROUPS}
    model = BonsaiRanker(n_estimators=5).fit(X, Y, groups=GROUPS, **watched)
    np.testing.assert_array_equal(
        load("m.bonsai").history_["validation"], model.history_["validation"]
    )
    predicted = run("predict d.svm --model m.bonsai").table.prediction
    np.testing.assert_array_equal(predicted, model.predict(X))
    figures = run("eval d.svm --model m.bonsai").figures
    assert figures["ndcg@10"] == model.score(X, Y, groups=GROUPS)
    assert 0.5 < figures["map"] <= 1
    run(f"fit d.svm --task regression {FEW}")
    assert type(load("m.bonsai")) is BonsaiRegressor


@pytest.mark.parametrize(
    ("name", "option"), [("qid", "--task ranking"), ("search", "--qid search")]
)
def test_a_column_of_queries_is_no_feature_and_eval_remembers_it(run, name, option):
    ids = [f"{'0' * (own % 2)}{own // 2}" for own in GROUPS]  # 1 and 01 are two queries
    FRAME.assign(grade=Y, **{name: ids}).to_csv("d.csv", index=False)
    run(f"fit d.csv --target grade {option} {FEW}")
    model = BonsaiRanker(n_estimators=5).fit(FRAME, Y, groups=GROUPS)
    assert saved() == bytes_of(model)
    assert run("eval d.csv --model m.bonsai").figures["ndcg@10"] == model.score(
        FRAME, Y, groups=GROUPS
    )
    assert len(run("predict d.csv --model m.bonsai").table) == len(Y)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1 qid:1 1:2\n0 1:3\n", "", "Row 2 of d.csv has no qid"),
        ("1 1:2\n0 1:3\n", "--task survival", "Survival takes two targets"),
        ("y,x\n1,2\n0,3\n", "--target y --task ranking", "no column 'qid' for the rows' queries"),
        ("y,x,q\n1,2,a\n0,3,\n", "--target y --qid q", "line 3.*without a query"),
        ("y,x,q\n-1,2,a\n0,3,a\n", "--target y --qid q", "line 2.*no grade of relevance"),
        ("y,x,q\n1,2,a\n0,3,a\n", "--target y --qid q --task regression", "--qid is for ranking"),
        ("y,x,q\n1,2,a\n0,3,a\n", "--target y --qid y", "must name another column"),
        ("e,t,x\n1,2,1\n0,3,2\n", "--target t --task survival", "--target EVENT --target TIME"),
        ("e,t,x\n1,2,1\n0,3,2\n", "--target t e --task survival", "line 2.*is not 0 or 1"),
        ("e,t,x\n1,2,1\n0,-3,2\n", "--target e t --task survival", "line 3.*it is no time"),
    ],
)
def test_faults_are_named(run, content, options, message):
    write(content)
    run(f"fit d.csv {options} {FEW}", message)


@pytest.mark.parametrize(
    ("option", "objective"), [("--task survival", "cox"), ("--set objective=aft", "aft")]
)
def test_survival_models_give_risks_curves_and_the_concordance(run, option, objective):
    rows, y, _ = make_survival(200)
    frame, y = pd.DataFrame(rows.round(3)).add_prefix("x"), y.round(3)
    frame.assign(days=y[:, 1], died=y[:, 0] > 0).to_csv("d.csv", index=False)
    run(f"fit d.csv --target died days {option} {FEW}")
    model = BonsaiSurvival(objective=objective, n_estimators=5).fit(frame, y)
    assert saved() == bytes_of(model)
    curves = run("predict d.csv --model m.bonsai --at 2 7.5").table
    assert list(curves) == ["survival_2", "survival_7.5"]
    np.testing.assert_array_equal(curves, model.predict_survival(frame, [2, 7.5]))
    assert run("eval d.csv --model m.bonsai").figures["concordance"] == model.score(frame, y)
    run("predict d.csv --model m.bonsai --proba", "is for survival")


@pytest.mark.parametrize("task", ["ranking", "survival"])
def test_bench_and_params_know_the_task(run, task):
    write(run(f"params --task {task}").out, "p.toml")
    figures = run(f"bench --rows 300 --task {task} --config p.toml --set n_estimators=3").figures
    assert figures["rounds"] == 3
