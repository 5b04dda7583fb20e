"""The commands: their results, their errors, and the manual's examples."""

import os
import re
import signal
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, load
from bonsai._objectives.regression import BY_NAME
from bonsai._training.engines import GROWERS
from tests.support.cli import FEATURES, FIT, bytes_of, saved, write
from tests.support.cli import homes as homes
from tests.support.cli import run as run

PAGE = Path(__file__).resolve().parents[2] / "doc/command-line.md"
PROGRAM = [sys.executable, "-m", "bonsai"]


def test_a_regressor_has_the_bytes_and_predictions_of_the_python_fit(run, homes):
    result = run(FIT)
    expected = BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price)
    assert saved() == bytes_of(expected)
    assert result.out == ""
    assert "Categories: 'city'\nDates and times: 'day'\nSaved 5 rounds" in result.err
    predicted = run("predict homes.csv --model m.bonsai").table
    assert list(predicted) == ["prediction"]
    assert np.array_equal(predicted.prediction, expected.predict(homes[FEATURES]))
    assert run(f"{FIT} --quiet") == ("", "")
    assert "5/5 rounds" in run(f"{FIT} verbose=1").err


@pytest.mark.parametrize(
    "labels",
    [
        [2**53, 2**53 + 1],
        [2**64 - 2, 2**64 - 1],
        ["no", "yes"],
        [0, 1],
        [False, True],
        [-1.0, 1.0],
        ["007", "07"],
        ["Mild", "None", "é"],
    ],
    ids=str,
)
def test_a_classifier_keeps_its_labels(run, homes, labels):
    y = pd.Series(labels)[homes.rooms % len(labels)].reset_index(drop=True)
    homes.assign(price=y).to_csv("homes.csv", index=False)
    run(f"{FIT} --categorical price" if "007" in labels else FIT)
    expected = BonsaiClassifier(n_estimators=5).fit(homes[FEATURES], y)
    assert saved() == bytes_of(expected)
    shares = expected.predict_proba(homes[FEATURES])
    assert np.array_equal(run("predict homes.csv --model m.bonsai --proba").table, shares)
    names = ["-1", "1"] if -1 in labels else list(map(str, labels))
    lines = run("predict homes.csv --model m.bonsai").out.split()[1:]
    assert lines == [names[index] for index in shares.argmax(axis=1)]
    header = run("predict homes.csv --model m.bonsai --proba").out.split()[0]
    assert header == ",".join(f"probability_{name}" for name in names)
    figures = run("eval homes.csv --model m.bonsai").figures
    assert figures["accuracy"] == expected.score(homes[FEATURES], y)
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(y, shares))
    assert ("roc_auc" in figures) == (len(labels) == 2)


@pytest.mark.parametrize("kind", [Decimal, np.float16])
def test_parquet_classes_may_be_of_any_numeric_type(run, homes, kind):
    y = homes.rooms % 2
    homes.assign(price=np.array([kind(0), kind(1)])[y]).to_parquet("homes.csv")
    run(f"{FIT} --valid homes.csv")
    expected = BonsaiClassifier(n_estimators=5).fit(homes[FEATURES], y)
    shares = run("predict homes.csv --model m.bonsai --proba").table
    assert list(shares) == ["probability_0", "probability_1"]
    assert np.array_equal(shares, expected.predict_proba(homes[FEATURES]))


def test_an_infinite_target_is_no_class(run):
    Path("homes.csv").write_text("x,price\n1,1\n2,inf\n")
    run(FIT, error="line 3, column 'price': 'inf' is not a finite number")


def test_weights_validation_and_ignored_columns(run, homes):
    train, valid = homes[:100], homes[100:]
    train.to_csv("homes.csv", index=False)
    valid.iloc[:, ::-1].to_parquet("valid.parquet")
    run(f"{FIT} early_stopping_rounds=2 --weight rooms --ignore garden day --valid valid.parquet")
    used = ["city", "area"]
    expected = BonsaiRegressor(n_estimators=5, early_stopping_rounds=2).fit(
        train[used],
        train.price,
        train.rooms,
        X_val=valid[used],
        y_val=valid.price,
        sample_weight_val=valid.rooms,
    )
    assert saved() == bytes_of(expected)
    figures = run("eval valid.parquet --model m.bonsai --target price --weight rooms").figures
    assert figures["rmse"] ** 2 == pytest.approx(expected.history_["validation"].min())
    assert figures["r2"] == pytest.approx(expected.score(valid[used], valid.price, valid.rooms))


def test_several_outputs(run, homes):
    run(f"{FIT} --target rooms")
    X = homes[["city", "day", "area", "garden"]]
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(X, homes[["price", "rooms"]]))
    assert list(run("predict homes.csv --model m.bonsai").table) == ["prediction_0", "prediction_1"]
    assert run("eval homes.csv --model m.bonsai --target price rooms").figures["rows"] == 150
    run("eval homes.csv --model m.bonsai --target price", error="predicts 2 target")

    run(f"{FIT} objective=quantile quantile=[0.1,0.9]")
    predicted = run("predict homes.csv --model m.bonsai").table
    assert run("eval homes.csv --model m.bonsai").figures["pinball_loss_0.9"] == pytest.approx(
        metrics.mean_pinball_loss(homes.price, predicted["quantile_0.9"], alpha=0.9)
    )


def test_the_task_is_asked_for_where_it_is_in_doubt(run, homes):
    fit = "fit homes.csv --target rooms --model m.bonsai --set n_estimators=2"
    run(fit, error="5 different whole numbers.*--task")
    run(f"{fit} --task classification")
    assert load("m.bonsai").classes_.tolist() == [1, 2, 3, 4, 5]
    run(f"{fit} objective=poisson")
    assert "deviance" in run("eval homes.csv --model m.bonsai").figures
    run(f"{fit} objective=poisson --task classification", error="is for regression")


def test_without_a_record_eval_infers_the_target_only_if_one_column_is_spare(run, homes):
    run(f"{FIT} --ignore rooms")
    write(saved(), "m.bonsai")
    run("eval homes.csv --model m.bonsai", error="'rooms', 'price'. Give --target")
    named = run("eval homes.csv --model m.bonsai --target price")
    assert run("eval homes.csv --model m.bonsai --ignore rooms") == (named.out, "Target: 'price'\n")
    assert named.err == ""
    run("eval homes.csv --model m.bonsai --target area", error="one of the model's features")
    homes.drop(columns=["rooms", "price"]).to_csv("bare.csv", index=False)
    run("eval bare.csv --model m.bonsai", error="has no target")


@pytest.mark.parametrize(
    ("task", "target", "kind"),
    [("regression", "price", BonsaiRegressor), ("classification", "garden", BonsaiClassifier)],
)
def test_params_are_the_defaults_and_config_accepts_them(run, homes, task, target, kind):
    expected = kind(n_estimators=3).fit(homes.drop(columns=target), homes[target])
    for options in ("", f"--task {task}"):
        text = run(f"params {options}").out
        Path("p.toml").write_text(text, "utf-16" if options else "utf-8")  # as PowerShell does
        run(
            f"fit homes.csv --target {target} --model m.bonsai --config p.toml --set n_estimators=3"
        )
        assert saved() == bytes_of(expected)
    assert kind().get_params().keys() - tomllib.loads(text).keys() == {"verbose", "warm_start"}


def test_set_takes_toml_python_and_words(run, homes):
    homes.assign(price=homes.rooms % 2).to_csv("homes.csv", index=False)
    run(
        f"{FIT} grower=depthwise max_depth=None subsample=.5 class_weight={{0=2,1=0.5}} "
        """'monotone_constraints={"area": 1, "3": -1}' 'categorical_features=["city"]'"""
    )
    expected = BonsaiClassifier(
        n_estimators=5,
        grower="depthwise",
        max_depth=None,
        subsample=0.5,
        class_weight={0: 2, 1: 0.5},
        monotone_constraints={"area": 1, 3: -1},
        categorical_features=["city"],
    )
    assert saved() == bytes_of(expected.fit(homes[FEATURES], homes.rooms % 2))


def test_the_summary_names_each_score(run, homes):
    fit = "fit homes.csv --target garden --valid homes.csv --model m.bonsai --set n_estimators=3"
    summary = run(f"""{fit} 'scoring=["roc_auc","f1","none"]'""").err
    model, X = load("m.bonsai"), homes.drop(columns="garden")
    shares = model.predict_proba(X)[:, 1]
    expected = {
        "roc_auc": metrics.roc_auc_score(homes.garden, shares),
        "f1": metrics.f1_score(homes.garden, model.predict(X)),
        "loss": metrics.log_loss(homes.garden, shares),
    }
    lines = [f"Validation {name}: {score:.6g}\n" for name, score in expected.items()]
    assert "".join(lines) in summary
    assert lines[1] in run(f"{fit} scoring=f1").err
    assert lines[2] in run(fit).err


def test_inspection(run, homes):
    run(FIT)
    model = load("m.bonsai")
    assert run("dump --model m.bonsai").out == model.model_.dump() + "\n"
    table = run("importance --model m.bonsai").table.set_index("feature")
    assert table.importance.is_monotonic_decreasing
    assert np.array_equal(table.importance[FEATURES], model.feature_importances_)
    assert np.array_equal(table.split[FEATURES], model.model_.importance("split"))
    info = run("info").out
    assert f"growers: {', '.join(GROWERS)}\n" in info
    assert f"regression: {', '.join(BY_NAME)}\n" in info
    assert run("--version").out == f"bonsai {bonsai.__version__}\n"
    assert "Commands:" in run("").out


def test_bench(run, homes):
    made = run("bench --rows 300 --task classification --set n_estimators=2").figures
    read = run("bench homes.csv --target price --set n_estimators=2").figures
    assert (made["rows"], made["features"], read["rows"], read["rounds"]) == (300, 20, 150, 2)
    run("bench homes.csv --target price --rows 10", error="not both.*bonsai bench", status=2)
    assert min(made["fit_seconds"], read["predict_seconds"], read["read_seconds"]) > 0
    assert os.listdir() == ["homes.csv"]


def test_a_failure_is_one_line_and_changes_no_file(run, homes, monkeypatch):
    run(FIT)
    Path("link.csv").symlink_to("homes.csv")
    Path("notes.txt").write_text("not = = TOML")
    Path("other.bonsai").write_bytes(saved())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    predict = "predict homes.csv --model m.bonsai"
    for line, error in [
        (f"{FIT} --model link.csv", "an input of this command"),
        (f"{FIT} --model notes.txt", "which is not a model"),
        (f"{FIT} --model absent/m.bonsai", "folder does not exist"),
        (f"{FIT} --model .", "give the name of a file"),
        (f"{predict} --out ./homes.csv", "an input of this command"),
        (f"{predict} --out m.bonsai", "an input of this command"),
        (f"{predict} --out other.bonsai", "which is a model"),
        (f"{predict} --proba --out p.csv", "needs a classifier"),
        ("predict absent.csv --model m.bonsai", "absent.csv: No such file"),
        ("predict m.bonsai --model m.bonsai", "a model, not data"),
        ("dump --model homes.csv", "not a bonsai model"),
        ("fit homes.csv --model m.bonsai", "with --target: 'city'"),
        ("fit homes.csv --model m.bonsai --target prise", "Did you mean 'price'"),
        ("fit homes.csv --model m.bonsai --target area", "line 2, column 'area': an empty cell"),
        ("fit homes.csv --model m.bonsai --target day", "holds dates"),
        (f"{FIT} --task classification", "line 2, column 'price': .* is not a class"),
        (f"{FIT} --weight price", "different columns"),
        (f"{FIT} --config notes.txt", "notes.txt is not valid TOML"),
        (f"{FIT} learningrate=1", "Did you mean 'learning_rate'"),
        (f"{FIT} learning_rate=-1", "'learning_rate' parameter must be"),
        (f"{FIT} warm_start=true", "always fits a new model"),
        (f"{FIT} grower", "KEY=VALUE"),
        (f"{FIT} monotone_constraints={{city=1}}", "categorical column 'city'"),
    ]:
        run(line, error=error)
    run("fit homes.csv", error="--model.*bonsai fit --help", status=2)
    run("train", error="No such command", status=2)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    run(f"{FIT} random_state=1", error="No space left")
    run(f"{predict} --out p.csv", error="No space left")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_without_the_extra_one_line_names_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "click", None)
    run("info", error=re.escape("needs click: pip install 'click"))


def test_a_closed_pipe_is_quiet(run, homes):
    run(FIT)
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PROGRAM, "dump", "--model", "m.bonsai"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_is_quiet_and_leaves_no_model(run, homes):
    with subprocess.Popen(
        [*PROGRAM, *FIT.split(), "n_estimators=1000000", "verbose=1"],
        stderr=subprocess.PIPE,
    ) as process:
        shown = process.stderr.read(1)
        process.send_signal(signal.SIGINT)
        shown += process.stderr.read()
    assert process.returncode == 130
    assert re.fullmatch(rb"(\r\[.*rounds.*)\n?", shown)
    assert os.listdir() == ["homes.csv"]


def test_the_examples_of_the_manual_run(run):
    """bonsai runs in this process, and what feeds it in a shell."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            continue
        for line in block.replace("\\\n", "").splitlines():
            feeder, *command = re.split(r"(?:^|\| )bonsai ", line)
            fed = subprocess.run(feeder, shell=True, check=True, capture_output=True).stdout
            if command:
                arguments, _, destination = command[0].partition(" > ")
                result = run(arguments, stdin=fed)
                assert "warning" not in result.err
                if destination:
                    Path(destination).write_text(result.out)
    assert pd.read_csv("predictions.csv").shape == (89, 4)
    assert len(result.table) == 3
