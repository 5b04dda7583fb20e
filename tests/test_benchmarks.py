"""The benchmarks' data, arithmetic and command line."""

import json
import mmap
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import make_friedman1
from sklearn.metrics import roc_auc_score

from benchmarks import (
    accuracy,
    awkward,
    frames,
    interactions,
    jobs,
    kinds,
    losses,
    objectives,
    parity,
    redraw,
    report,
    speed,
    synthetic,
    untuned,
)
from benchmarks.isolation import CHECKOUT, Failure
from benchmarks.jobs import Measurement
from benchmarks.libraries import LIBRARIES, Settings
from benchmarks.split import Split
from benchmarks.synthetic import Synthetic
from benchmarks.workloads import WORKLOADS, Entrant


def test_target_is_friedmans_first_function_on_four_groups_of_columns():
    groups = [make_friedman1(50, 5, random_state=seed) for seed in range(4)]
    X = np.hstack([*(columns for columns, _ in groups), np.ones((50, 3))])
    np.testing.assert_allclose(synthetic.friedman(X), sum(y for _, y in groups))


def test_generated_rows_are_repeatable_distinct_and_noisy(monkeypatch):
    monkeypatch.setattr(synthetic, "CHUNK_CELLS", 24 * 300)
    split, again = Synthetic(8_000, 24)(0.5), Synthetic(8_000, 24)(0.5)
    assert all(map(np.array_equal, split, again))
    assert (split.X_train.shape, split.X_train.dtype, split.n_classes) == ((4_000, 24), "f4", 0)
    assert len(np.unique(np.vstack([split.X_train, split.X_test]), axis=0)) == 8_000
    assert np.std(split.y_train - synthetic.friedman(split.X_train)) == pytest.approx(1, abs=0.05)


def test_generated_classes_are_balanced_and_flags_sparse():
    split = Synthetic(3_500, 54, n_classes=7, n_flags=44)()
    assert np.bincount(np.r_[split.y_train, split.y_test]).tolist() == [1_000] * 7
    assert np.unique(split.X_train[:, 10:]).tolist() == [0, 1]
    assert split.X_train[:, 10:].mean() == pytest.approx(0.1, abs=0.005)
    assert split.X_train[:, :10].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.measures_memory
def test_memory_is_the_peak_of_the_call_alone():
    def touch(n_bytes):  # new pages, where malloc might reuse some that are resident already
        np.frombuffer(mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE), np.uint8).fill(1)

    touch(200_000_000)
    cost = jobs.cost_of(lambda: touch(80_000_000))
    if cost.memory is None:
        pytest.skip("this system does not report peak memory")
    assert cost.memory == pytest.approx(80e6, rel=0.1)


def test_order_rotates_and_a_failure_is_kept_but_not_retried():
    entrants = [Entrant(name, "depthwise") for name in "abc"]
    order = []

    def run(entrant):
        order.append(entrant.library)
        return Failure("not installed") if entrant.library == "c" else Measurement(1, 0, 1)

    results = speed.interleave(entrants, 3, run)
    assert "".join(order) == "abc" + "ba" + "ab"
    assert results[entrants[0]] == [Measurement(1, 0, 1)] * 3
    assert "c depthwise: not installed" in report.workload_table(results)


def test_a_peer_with_one_grower_runs_once_and_predict_compares_like_trees():
    libraries = ["bonsai", "xgboost", "catboost"]
    assert list(map(str, WORKLOADS["cuda"]["tall"].entrants(libraries))) == [
        "bonsai depthwise",
        "xgboost depthwise",
        "catboost oblivious",
        "bonsai leafwise",
        "bonsai oblivious",
    ]
    dense = WORKLOADS["cpu"]["predict"].entrants(libraries)
    assert [entrant.library for entrant in dense] == ["bonsai", "xgboost"]


def test_figures_are_medians():
    runs = [Measurement(2.0, 30, 0.5), Measurement(1.0, 10, 0.5), Measurement(6.0, 11, 0.5)]
    assert report.Figures.of(runs) == report.Figures(seconds=2.0, spread=2.5, memory=11, loss=0.5)


@pytest.mark.parametrize(
    ("ours", "speedup", "excess", "verdict"),
    [
        (Measurement(1.25, 100, 2.008), "3.20x", "+0.40%", "met"),
        (Measurement(2.5, 100, 1.98), "1.60x", "-1.00%", "misses speed"),
        (Measurement(1.25, 201, 2.012), "3.20x", "+0.60%", "misses loss, memory"),
    ],
)
def test_speed_is_judged_by_the_fastest_peer_and_loss_by_a_like_one(ours, speedup, excess, verdict):
    tall = WORKLOADS["cpu"]["tall"]
    results = dict.fromkeys(tall.entrants(list(LIBRARIES)), (Measurement(9.0, 200, 2.1),))
    results[Entrant("bonsai", "depthwise")] = [ours]
    results[Entrant("catboost", "oblivious")] = [Measurement(4.0, 300, 1.0)]
    results[Entrant("xgboost", "depthwise")] = [Measurement(5.0, 300, 2.0)]
    results[Entrant("bonsai-gbt", "oblivious")] = [Measurement(0.1, 1, 0.1)]
    results[Entrant("lightgbm", "leafwise")] = Failure("not installed")
    cells = report.standing(tall, "depthwise", results)
    assert cells[:4] == ["catboost oblivious", speedup, "3x", f"{excess} (xgboost)"]
    assert cells[-1] == f"{verdict} (without lightgbm)"


def test_parity_averages_ratios_geometrically():
    ratios = parity.ratios({"a": 8.0, "b": 1.0}, {"a": 1.0, "b": 2.0})
    assert ratios == pytest.approx({"a": 8.0, "b": 0.5, "geometric mean": 2.0})


@pytest.mark.parametrize("title", [name for name in losses.OBJECTIVES if name != "huber"])
def test_matched_libraries_start_alike_and_take_the_same_first_step(title):
    rng = np.random.RandomState(0)
    X = rng.randint(2, size=(4_000, 1)).astype(np.float32)
    y = rng.gamma(4, 1, 4_000) * (1 + 0.1 * X[:, 0])
    if n_classes := {"logistic": 2, "softmax": 3}.get(title):
        y = np.argsort(np.argsort(y)) * n_classes // len(y)
    objective = losses.OBJECTIVES[title]
    split = objective.rescaled(Split(X, X, y, y))
    settings = replace(objectives.MATCHED, n_estimators=1, n_jobs=1)

    def both_leaves(name):
        pytest.importorskip(LIBRARIES[name].package)
        model = objective.fit(LIBRARIES[name], name, settings, split)
        rows = np.array([[0], [1]], np.float32)
        return model.predict_proba(rows)[:, -1] if n_classes else model.predict(rows)

    ours = both_leaves("bonsai")
    peers = objective.arguments.keys() - {"bonsai", "catboost"}  # no test needs CatBoost
    release = tuple(map(int, pytest.importorskip("xgboost").__version__.split(".")[:2]))
    if title.startswith(("absolute", "quantile")) and release >= (3, 4):
        peers.remove("xgboost")  # which has a smooth approximation in place of renewed leaves
    for peer in peers:
        theirs = both_leaves(peer)
        assert theirs == pytest.approx(ours, rel=2e-3), peer
        assert np.diff(theirs) == pytest.approx(np.diff(ours), rel=0.1), peer


@pytest.mark.parametrize("name", ["bonsai", "xgboost", "lightgbm", "scikit-learn"])
def test_a_stage_has_the_loss_of_a_shorter_fit(name):
    pytest.importorskip(LIBRARIES[name].package)
    split = Synthetic(1_000, 20, n_classes=3)()
    short, long = (
        LIBRARIES[name].estimator(Settings(n_estimators=n, max_depth=2, n_jobs=1), 3)
        for n in (5, 10)
    )
    expected = [split.loss(model.fit(split.X_train, split.y_train)) for model in (short, long)]
    assert list(map(split.loss, objectives.stages(name, long, split, 10))) == expected


def test_huber_loss_is_quadratic_and_then_linear():
    found = [losses.huber_loss(np.zeros(1), np.array([error])) for error in (0.2, -1.0)]
    assert found == pytest.approx([0.2**2 / 2, 0.25 * (1 - 0.25 / 2)])


def test_objective_ratios_are_of_geometric_means():
    found = {"bonsai": {"a": 8.0, "b": 2.0}, "x": {"a": 1.0, "b": 4.0}, "y": {"a": 8.0, "b": 8.0}}
    assert objectives.ratios_to_peers(found) == pytest.approx({"x": 2.0, "y": 0.5})


@pytest.mark.parametrize(
    ("title", "when", "device", "blamed"),
    [
        ("logistic", "last", "cpu", ["lightgbm"]),
        ("logistic", "last", "cuda", ["lightgbm", "catboost"]),
        ("logistic", "best", "cpu", ["lightgbm", "catboost"]),
        ("squared", "last", "cpu", ["lightgbm", "catboost"]),
    ],
)
def test_only_unmatched_last_rounds_go_unjudged(title, when, device, blamed):
    own = {"bonsai": 1.02, "xgboost": 1.015, "lightgbm": 1.0, "catboost": 1.0}
    found = {name: {title: {when: {"table": loss}}} for name, loss in own.items()}
    table, problems = objectives.judge(found, when, device)
    assert [name for name in own if any(name in line for line in problems)] == blamed
    assert ("(1.0200)" in table) == ("catboost" not in blamed)


def test_accuracy_keeps_flights_out_of_the_summary():
    result = accuracy.Result
    results = {
        "ours": {"a": result(8, 1), "b": result(1, 2), "flights": result(0.44, 50)},
        "base": {"a": result(1, 10), "b": result(2, 20), "flights": result(0.1, 70)},
    }
    lines = accuracy.comparison(results, "base").splitlines()[2:]
    assert dict([cell.strip() for cell in line.split("|")[1:3]] for line in lines) == {
        "a": "8.000",
        "b": "0.500",
        "geometric mean": "2.0000",
        "worst task": "8.000 a",
        "total fit time": "3.00 s",
        "time / baseline": "0.100",
        "flights log loss": "0.4400",
        "flights fit time": "50.00 s",
    }


def test_only_the_peers_that_need_it_get_a_changed_frame():
    frame = pd.DataFrame({"few": ["a", None] * 150, "many": range(300)}, dtype="category")
    given = {name: each.adapted(frame) for name, each in accuracy.CONTESTANTS.items()}
    assert [name for name in given if not given[name].equals(frame)] == ["catboost", "scikit-learn"]
    assert given["catboost"]["few"][:2].tolist() == ["a", "(missing)"]
    assert list(given["scikit-learn"].select_dtypes("category")) == ["few"]


@pytest.mark.parametrize("name", ["bonsai", "xgboost", "lightgbm"])
def test_the_timed_shap_values_add_up_to_the_prediction(name):
    library, split = LIBRARIES[name], Synthetic(1_000, 20)()
    pytest.importorskip(library.package)
    model, _ = jobs.shap(library, Settings(n_estimators=3, n_jobs=1), split)
    values = library.shap(model, split.X_test)
    assert values.shape == (len(split.X_test), 21)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(split.X_test), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "recorded"),
    [
        ("bonsai", lambda model: -model.history_["validation"]),
        ("xgboost", lambda model: model.evals_result()["validation_0"]["auc"]),
        ("lightgbm", lambda model: model.evals_result_["valid_0"]["auc"]),
    ],
)
def test_a_timed_watched_fit_records_the_auc_of_every_round(name, recorded):
    library, split = LIBRARIES[name], Synthetic(1_000, 20, n_classes=2)()
    model, _ = jobs.watch_auc(library, Settings(n_estimators=3, n_jobs=1), split)
    expected = roc_auc_score(split.y_test[:250], model.predict_proba(split.X_test[:250])[:, 1])
    assert len(recorded(model)) == 3
    assert recorded(model)[-1] == pytest.approx(expected, abs=1e-4)


def test_shap_is_timed_only_in_libraries_that_have_it():
    dense = WORKLOADS["cpu"]["shap"].entrants(["bonsai", "lightgbm", "catboost", "scikit-learn"])
    assert [entrant.library for entrant in dense] == ["bonsai", "lightgbm"]


def test_speed_command_measures_bonsai_and_names_a_missing_peer(tmp_path):
    output = tmp_path / "speed.json"
    command = [sys.executable, "-m", "benchmarks.speed", "small", "--scale=0.2", "--repeats=1"]
    command += ["--libraries", "bonsai", "scikit-learn", "bonsai-gbt"]
    command += ["--bonsai-gbt", tmp_path, "--json", output]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    ours, peer, missing = json.loads(output.read_text())["results"]
    assert ours["loss"] == pytest.approx(peer["loss"], rel=0.05)
    assert f"{peer['seconds'] / ours['seconds']:.2f}x" in done.stdout.partition("## Summary")[2]
    assert missing["reason"] == "not installed"


def test_a_generated_frame_has_its_levels_and_they_tell_the_classes_apart():
    recipe = frames.Mixed(4_000, levels=(5, 40), has_date=True)
    X, _, y, _ = recipe()
    assert X.shape == (4_000, recipe.n_columns) == (4_000, 19)
    assert [X[name].nunique() for name in frames.category_columns(X)] == [5, 40]
    assert np.ptp(pd.Series(y).groupby(X["c1"], observed=True).mean()) > 0.3
    given = LIBRARIES["bonsai-gbt"].adapt(X)
    assert {dtype.kind for dtype in given.dtypes} == {"f", "i"}
    assert given["date"][0] == X["date"][0].timestamp()


def test_frames_and_sparse_matrices_are_saved_as_they_are(tmp_path):
    frame, _, y, _ = frames.Mixed(1_000)()
    matrix = scipy.sparse.csr_matrix(np.eye(3))
    Split(frame, matrix, y, y).save(tmp_path / "data")
    loaded = Split.load(tmp_path / "data")
    pd.testing.assert_frame_equal(loaded.X_train, frame)
    assert (loaded.X_test.format, (loaded.X_test != matrix).nnz) == ("csr", 0)


def test_a_default_fit_is_judged_against_peers_with_as_many_trees_and_leaves(tmp_path):
    split, ours = frames.Mixed(1_000)(), LIBRARIES["bonsai"]
    split.save(tmp_path / "data")
    chosen = jobs.settings_like_default(ours, Settings(n_jobs=1), tmp_path / "data")
    model, _ = jobs.fit(ours, replace(chosen, grower="default"), split)
    assert model.get_params() == type(model)(n_jobs=1).get_params()
    assert chosen.n_estimators == model.n_iter_
    assert chosen.leaves == max(tree.n_leaves for tree in model.model_.trees)

    workload = replace(WORKLOADS["cpu"]["default-categories"], settings=chosen)
    entrants = workload.entrants(["bonsai", "lightgbm"])
    assert list(map(str, entrants)) == ["bonsai default", "lightgbm leafwise", "lightgbm default"]
    times = zip(entrants, [1.0, 4.0, 0.5], strict=True)
    results = {entrant: [Measurement(seconds, 0, 1)] for entrant, seconds in times}
    assert report.standing(workload, "default", results)[:2] == ["lightgbm leafwise", "4.00x"]


def test_a_one_row_frame_must_also_be_quick_in_itself():
    workload = WORKLOADS["cpu"]["predict-frame-row"]
    ours, peer = workload.entrants(["bonsai", "lightgbm"])
    results = {ours: [Measurement(40e-6, 0, 1)], peer: [Measurement(1e-3, 0, 1)]}
    assert report.standing(workload, "depthwise", results)[-1].startswith("misses latency")


def test_a_library_with_too_few_bins_is_left_out():
    entrants = WORKLOADS["cpu"]["many-bins"].entrants(["lightgbm", "scikit-learn"])
    assert [entrant.library for entrant in entrants] == ["lightgbm"]


def test_draws_differ_and_their_excess_is_a_geometric_mean():
    first, second = (Synthetic(1000, 20, seed=seed)().X_train for seed in (0, 1))
    assert not np.isin(first[:, 0], second[:, 0]).all()
    assert redraw.compare([2.0, 1.0], [1.0, 2.0]) == ["+0.00%", "69.31%", "-50.00% to +100.00%"]


@pytest.mark.parametrize(
    ("own", "best_peer", "expected"),
    [
        ((0.5, 0.87, 1.05), 0.46, []),
        ((0.009, 0.9, 1.0), 0.001, []),
        ((0.5, 0.9, 1.0), 0.45, ["behind a peer"]),
        ((1.02, 0.9, 1.0), 2.0, ["worse than a constant"]),
        ((0.5, 0.85, 0.8), 0.5, ["coverage", "total"]),
    ],
)
def test_the_awkward_tables_fail_on_each_bound(own, best_peer, expected):
    ours, constants = [awkward.Result(*own)] * 2, [awkward.Result(1.0)] * 2
    assert awkward.misses(awkward.CASES["band"], ours, constants, best_peer) == expected


def test_kinds_compare_with_the_best_peer_of_each_table():
    results = {
        "movies": {"bonsai": (1.0, 1), "a": (2.0, 3), "b": (4.0, 5)},
        "wages": {"bonsai": (8.0, 1), "a": (3.0, 3), "b": (1.0, 5)},
    }
    rows = [line.split("|")[1:-1] for line in kinds.comparison(results).splitlines()[2:]]
    assert [row[-1].strip() for row in rows] == ["0.500", "8.000", "2.000"]


def test_peers_get_the_parts_of_dates_and_missing_text_as_a_category():
    frame = pd.DataFrame({"t": pd.to_datetime(["2024-02-03 04:00"] * 2), "c": ["a", None]})
    given = untuned.for_peers(frame)
    assert given.iloc[0].tolist() == [1706932800, 2024, 2, 3, 5, 34, 4, "a"]
    assert given.c.cat.categories.tolist() == ["(missing)", "a"]


def test_xgboost_is_given_the_same_trees_for_interactions(grower):
    pytest.importorskip("xgboost")
    split = Synthetic(2000, 20)()
    split.X_train[::7, :3] = np.nan
    settings = Settings(grower, 5, n_estimators=3, n_jobs=1)
    model = LIBRARIES["bonsai"].estimator(settings, 0).fit(split.X_train, split.y_train)
    *_, difference = interactions.compare(model, split.X_train[:20], 1)
    assert difference < 1e-4
