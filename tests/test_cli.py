"""The command line: its results, its errors, and the files that it reads and writes."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
import unicodedata
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset, load
from bonsai._cli import main
from bonsai._training.engines import GROWERS
from bonsai._training.objectives import REGRESSION

PAGE = Path(__file__).resolve().parents[1] / "doc/command-line.md"
PROGRAM = [sys.executable, "-m", "bonsai"]
FIT = "fit homes.csv --target price --model m.bonsai --set n_estimators=5"
FEATURES = ["city", "day", "area", "rooms", "garden"]


class Result(NamedTuple):
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.BytesIO(self.out.encode()), engine="pyarrow")

    @property
    def figures(self):
        return dict(self.table.to_numpy().tolist())


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. With `error`, it must fail with a line that says so."""
    monkeypatch.chdir(tmp_path)

    def run(line, error=None, status=1, stdin=None):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        returned = main(shlex.split(line))
        result = Result(*capsys.readouterr())
        assert returned == (0 if error is None else status), result.err
        if error is not None:
            assert result.out == ""
            assert re.fullmatch(r"(bonsai: warning: .*\n)*bonsai: error: .*\n", result.err)
            assert re.search(error, result.err)
        return result

    return run


@pytest.fixture
def homes(run):
    rng, n_rows = np.random.default_rng(0), 150
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Zürich", "São Paulo"], n_rows),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, n_rows), "D"),
            "area": rng.uniform(20, 2000, n_rows).round(2),
            "rooms": rng.integers(1, 6, n_rows),
            "garden": rng.random(n_rows) < 0.5,
        }
    )
    price = frame.area + 300 * (
        frame.city.str.len() + frame.rooms + frame.garden + frame.day.dt.year
    )
    frame["price"] = (price - 600_000).round(2)
    frame.loc[::17, "area"] = np.nan
    frame.loc[3::29, "city"] = None
    frame.to_csv("homes.csv", index=False)
    return frame


def bytes_of(estimator):
    estimator.save("python.bonsai")
    return Path("python.bonsai").read_bytes()


def saved():
    return Path("m.bonsai").read_bytes()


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
    [["no", "yes"], [0, 1], [False, True], [-1.0, 1.0], ["007", "07"], ["Mild", "None", "é"]],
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
    lines = run("predict homes.csv --model m.bonsai").out.lower().split()[1:]
    assert lines == [names[index].lower() for index in shares.argmax(axis=1)]
    figures = run("eval homes.csv --model m.bonsai").figures
    assert figures["accuracy"] == expected.score(homes[FEATURES], y)
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(y, shares))
    assert ("roc_auc" in figures) == (len(labels) == 2)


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


def test_eval_infers_the_target_only_if_one_column_is_spare(run, homes):
    run(f"{FIT} --ignore rooms")
    run("eval homes.csv --model m.bonsai", error="'rooms', 'price'. Give --target")
    named = run("eval homes.csv --model m.bonsai --target price")
    assert run("eval homes.csv --model m.bonsai --ignore rooms") == named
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
    assert f"regression: {', '.join(REGRESSION)}\n" in info
    assert run("--version").out == f"bonsai {bonsai.__version__}\n"
    assert "Commands:" in run("").out


def test_bench(run, homes):
    made = run("bench --rows 300 --task classification --set n_estimators=2").figures
    read = run("bench homes.csv --target price --set n_estimators=2").figures
    assert (made["rows"], made["features"], read["rows"], read["rounds"]) == (300, 20, 150, 2)
    assert min(made["fit_seconds"], read["predict_seconds"], read["read_seconds"]) > 0
    assert os.listdir() == ["homes.csv"]


def test_text_stays_text_in_a_spreadsheet(run):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+1", "a;=1"]
    pd.DataFrame({"=x": labels * 30, "y": labels * 30}).to_csv("d.csv", index=False)
    run("fit d.csv --target y --model m.bonsai --set n_estimators=5")
    text = run("predict d.csv --model m.bonsai --keep =x").out
    safe = ["'=1+1", "'@SUM(A1)", "'-2+3", "+1", "a;=1"]
    assert list(csv.reader(io.StringIO(text)))[:6] == [
        ["'=x", "prediction"],
        *([label, label] for label in safe),
    ]
    assert '"a;=1"' in text
    assert run("importance --model m.bonsai").table.feature.tolist() == ["'=x"]
    run("predict d.csv --model m.bonsai --out p.parquet")
    assert pd.read_parquet("p.parquet").prediction.tolist() == labels * 30


def test_out_takes_its_format_from_its_name(run, homes):
    run(FIT)
    predict = "predict homes.csv --model m.bonsai --keep rooms"
    text = run(predict).out
    for name in ("p.csv", "p.TSV", "p.csv.gz"):
        assert run(f"{predict} --out {name}") == ("", "")
    assert Path("p.csv").read_text() == text
    assert Path("p.TSV").read_text() == text.replace(",", "\t")
    assert gzip.decompress(Path("p.csv.gz").read_bytes()).decode() == text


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
    run("info", error=re.escape("pip install 'bonsai-boost[cli]'"))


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
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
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


def to_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def grouped(frame, thousands, decimal, separator):
    def write(number):
        return f"{number:,}".translate({ord(","): thousands, ord("."): decimal})

    written = {name: frame[name].map(write, na_action="ignore") for name in ("area", "price")}
    return to_csv(frame.assign(**written), sep=separator)


def with_line(text, position, line):
    lines = text.splitlines()
    lines.insert(position, line)
    return "\n".join(lines) + "\n"


def zipped(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("homes.csv", data)
    return sink.getvalue()


SAVED_AS = {
    "tabs": lambda f: to_csv(f, sep="\t"),
    "decimal commas": lambda f: to_csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: to_csv(f, decimal=","),
    "thousands commas": lambda f: grouped(f, ",", ".", ","),
    "thousands points": lambda f: grouped(f, ".", ",", ";"),
    "thousands spaces": lambda f: grouped(f, "\u00a0", ",", ";"),
    "sep line": lambda f: "sep=|\n" + to_csv(f, sep="|"),
    "byte-order mark": lambda f: to_csv(f).encode("utf-8-sig"),
    "UTF-16": lambda f: to_csv(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda f: to_csv(f).encode("utf-16-be"),
    "Windows-1252": lambda f: to_csv(f).encode("cp1252"),
    "separate accents": lambda f: unicodedata.normalize("NFD", to_csv(f)),
    "CR": lambda f: to_csv(f, lineterminator="\r"),
    "blank rows": lambda f: with_line(with_line(to_csv(f), 4, "  "), 9, ",,,,,") + "\n,,\n",
    "title": lambda f: "Homes, 2024\nExported by,me\n\n" + to_csv(f),
    "padded title": lambda f: "Homes;;;;;\n;;;;;\n" + to_csv(f, sep=";"),
    "group names": lambda f: "Where,When,What,,,Result\n" + to_csv(f),
    "total": lambda f: to_csv(f) + "Total,,1,2,,3\n",
    "padding": lambda f: to_csv(f).replace(",", " , "),
    "spaces before quotes": lambda f: to_csv(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing separators": lambda f: to_csv(f).replace("\n", ",\n"),
    "trailing separators in rows": lambda f: to_csv(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "row labels": lambda f: f.to_csv(),
    "NA": lambda f: to_csv(f, na_rep="NA"),
    "#N/A": lambda f: to_csv(f, na_rep="#N/A"),
    "question marks": lambda f: to_csv(f.assign(area=f.area.astype(object).fillna("?"))),
    "day first": lambda f: to_csv(f, date_format="%d/%m/%Y"),
    "month first": lambda f: to_csv(f, date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": lambda f: to_csv(f, date_format="%d.%m.%Y"),
    "month names": lambda f: to_csv(f, date_format="%B %d, %Y"),
    "zones": lambda f: to_csv(f, date_format="%Y-%m-%dT01:00:00.000+01:00"),
    "gzip": lambda f: gzip.compress(to_csv(f).encode()),
    "bzip2": lambda f: bz2.compress(to_csv(f).encode()),
    "xz": lambda f: lzma.compress(to_csv(f).encode()),
    "zstd": lambda f: pa.compress(to_csv(f).encode(), "zstd", asbytes=True),
    "zip": lambda f: zipped(to_csv(f)),
    "Parquet": lambda f: f.set_axis(f.index**2).to_parquet(),
}


def write(content, name="d.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_model_and_predictions(run, homes, form):
    write(SAVED_AS[form](homes), "homes.csv")
    run(FIT)
    expected = BonsaiRegressor(n_estimators=5).fit(homes[FEATURES], homes.price)
    assert saved() == bytes_of(expected)
    predicted = run("predict - --model m.bonsai", stdin=Path("homes.csv").read_bytes()).table
    assert np.array_equal(predicted.prediction, expected.predict(homes[FEATURES]))


@pytest.mark.parametrize(
    ("cells", "error", "options", "values"),
    [
        (["1", "oops", "3"], "line 4, column 'x': 'oops' is not a number", "--na oops", [1, 3]),
        (["?!", "?!", "?!", "1", "2"], "line 3, .* not a number", "--na ?!", [1, 2]),
        (["1.5", "2,5", "3.5"], "line 4, .*'2,5' is not a number", "--na 2,5", [1.5, 3.5]),
        (["1,234", "5"], "decimals or thousands", "--decimal ,", [1.234, 5]),
        (["1.234", "5"], "decimals or thousands", "--decimal ,", [5, 1234]),
        (["1,234", "5"], "decimals or thousands", "--decimal .", [5, 1234]),
        (["1/2/1970", "1/3/1970"], "day or the month", "--date-format %m/%d/%Y", [86400, 172800]),
        (["1970-01-01", "soon", "1970-01-02"], "'soon' is not a date", "--na soon", [0, 86400]),
        (["1970-01-01T00:01Z", "soon"], "line 4, .*'soon' is not a date", "--na soon", [60]),
        (["1970-01-01", "1970-13-45"], "line 4, .*not a date", "--na 1970-13-45", [0]),
    ],
)
def test_a_doubtful_column_is_an_error_with_a_remedy(run, cells, error, options, values):
    write("x;y\n\n" + "".join(f"{cell};{'ab'[row % 2]}\n" for row, cell in enumerate(cells)))
    fit = "fit d.csv --target y --model m.bonsai --set n_estimators=1"
    run(fit, error=error)
    run(f"{fit} {options}")
    cuts = load("m.bonsai").model_._cuts
    assert not cuts.levels
    assert np.array_equal(cuts.edges[:-2], Dataset(np.c_[values])._cuts.edges[:-2])
    run(f"{fit} --categorical x")
    assert set(map(str, load("m.bonsai").model_._cuts.levels[0].kept)) == set(cells)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("x;y\n1.234;a\nNaN;b\n", "line 2, .*decimals or thousands"),
        ("", "is empty"),
        ("x,y\n\n", "a header but no rows"),
        ("1.5,2\n3,4\n", "line 1: expected column names.*--no-header"),
        ("x,y\n1,2\n\n1,5,2\n3,4\n", "line 4: expected 2 fields .* found 3"),
        ("x,y\nrow 1,1,2\nrow 2,3,4\n", "line 2: expected 2 fields .* found 3"),
        ('y,x\n1,a\n2,"b\n3,c\n', "quote"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("y\n1\n2\n", "no column left"),
        ("x,y\nkg,m\n1,2\n3,4\n", "line 2, column 'y': 'm' is not a number"),
        ("x,y\n" + "".join(f"${n}.5,{n}\n" for n in range(30)), "line 2, .* with a unit"),
        (gzip.compress(b"x,y\n1,2\n")[:-9], "Cannot unpack"),
        (b"PAR1\x15\x04", "Cannot read d.csv as Parquet"),
        (b"\xd0\xcf\x11\xe0", "Save it as CSV"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x81\xd8", "is not text"),
        ("1 1:2\n0 1:x\n", "Cannot read d.csv as libsvm"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_an_error_that_names_the_cause(run, content, error):
    write(content)
    run("fit d.csv --target y --model m.bonsai", error=error)


def test_options_override_what_is_detected(run):
    write("a b\nc d\nЖ 1\nЯ 2\n".encode("cp1251"))
    run(
        "fit d.csv --target x1 --model m.bonsai --set n_estimators=1 "
        "--no-header --skip-lines 2 --separator ' ' --encoding cp1251"
    )
    assert load("m.bonsai").model_._cuts.levels[0].kept == ("Ж", "Я")


def test_columns_are_matched_by_name(run, homes):
    run(FIT)
    expected = run("predict homes.csv --model m.bonsai")
    write(
        to_csv(homes.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()} ").assign(z="?"))
    )
    assert run("predict d.csv --model m.bonsai") == expected
    write(to_csv(homes.drop(columns="area")))
    run("predict d.csv --model m.bonsai", error="no column 'area' for the model")
    write(to_csv(homes.assign(area="large")))
    run("predict d.csv --model m.bonsai", error="line 2, column 'area': 'large' is not a number")
    write(to_csv(homes.assign(city="Lima")))
    assert "150 value(s) that training did not" in run("predict d.csv --model m.bonsai").err
    write(to_csv(homes.assign(day=45_000)))
    assert "spreadsheet's day numbers" in run("predict d.csv --model m.bonsai").err


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "7", "A"],
        ["NA", " padded", "2024-01-01"],
        [2**60 + 1, 2**60, 3],
        [0.5, 1.0, 3.0],
        [True, False],
        [7, "Oslo", 8],
        list(pd.date_range("2024-01-01", periods=3)),
    ],
    ids=lambda levels: str(levels[0]),
)
def test_a_python_model_reads_its_categories_as_it_knows_them(run, levels):
    X = pd.DataFrame({"code": levels * 30, "blank": np.nan})
    model = BonsaiRegressor(n_estimators=3, categorical_features=["code"])
    model.fit(X, list(range(len(levels))) * 30).save("m.bonsai")
    write(to_csv(X[:2]))
    result = run("predict d.csv --model m.bonsai")
    assert result.err == ""
    assert np.array_equal(result.table.prediction, model.predict(X[:2]))
    assert result.table.prediction.is_unique


def test_categorical_columns_are_those_of_a_pandas_category(run, homes):
    homes["zip"] = homes.rooms.map("{:03}".format)
    write(to_csv(homes), "homes.csv")
    run(f"{FIT} --categorical rooms zip")
    X = homes.drop(columns="price").astype({"rooms": "category"})
    assert saved() == bytes_of(BonsaiRegressor(n_estimators=5).fit(X, homes.price))


def test_a_model_without_names_takes_columns_in_order(run, homes):
    X = homes[["area", "rooms"]].to_numpy()
    model = BonsaiRegressor(n_estimators=3).fit(X, homes.price)
    model.save("m.bonsai")
    write(to_csv(homes[["area", "price", "rooms"]]))
    run("predict d.csv --model m.bonsai", error="2 features without names.*--ignore")
    result = run("predict d.csv --model m.bonsai --ignore price")
    assert result.err == ""
    assert np.array_equal(result.table.prediction, model.predict(X))
    r2 = run("eval d.csv --model m.bonsai --target price").figures["r2"]
    assert r2 == model.score(X, homes.price)


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(run, first):
    X = np.random.default_rng(0).random((100, 4)).round(3)
    y = np.where(X[:, 1] > X[:, 2], 1, -1)
    dump_svmlight_file(X, y, "d.svm", zero_based=not first, comment="a comment")
    inner = X * [0, 1, 1, 0]
    dump_svmlight_file(inner, y, "inner.svm", zero_based=not first)
    run("fit d.svm --valid inner.svm --model m.bonsai --set n_estimators=5")
    model = BonsaiClassifier(n_estimators=5).fit(*load_svmlight_file("d.svm"), X_val=inner, y_val=y)
    assert saved() == bytes_of(model)
    assert run("eval d.svm --model m.bonsai").figures["accuracy"] == model.score(X, y)
    run("predict inner.svm --model m.bonsai", error="--first-index")
    shares = run(f"predict inner.svm --model m.bonsai --proba --first-index {first}").table
    assert list(shares) == ["probability_-1", "probability_1"]
    assert np.array_equal(shares, model.predict_proba(inner))
    run("fit d.svm --target y --model m.bonsai", error="libsvm file, which has no names")


def test_a_late_surprise_in_a_file_of_many_blocks_is_found(run, monkeypatch):
    monkeypatch.setattr("bonsai._cli.delimited._BLOCK_BYTES", 1000)
    rows = "".join(f'{n},"a\n{n % 3}",{n}.5\n' for n in range(1000))
    fit = "fit d.csv --target y --model m.bonsai --set n_estimators=1"
    write(f"x,note,y\n{rows}oops,a,1\n")
    run(fit, error="line 2002, column 'x': 'oops'")
    assert "1,001 rows" in run(f"{fit} --na oops").err
