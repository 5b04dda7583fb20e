"""Model files and pickles: round trips, damage and failing saves."""

import copy
import errno
import hashlib
import json
import os
import pickle
import re
import struct
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._model import container
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(300, missing=0.1)
FRAME = pd.DataFrame(X, columns=["a", "é", "冬", "d", "e", "f"])
# Nine levels, of which a small max_bin pools some.
WITH_TEXT = FRAME.assign(e=[None if v != v else f"é{int(9 * v)}" for v in X[:, 4]])
NAMES = np.array(["low", "mid", "high"])[as_classes(y, 3)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bonsai"


@pytest.fixture(scope="module")
def good():
    """The bytes of a small file with dense and oblivious trees, levels, classes and a history."""
    estimator = BonsaiClassifier(n_estimators=1, max_depth=2, max_bin=4, warm_start=True)
    estimator.fit(WITH_TEXT, NAMES).set_params(n_estimators=2, grower="oblivious")
    return file_bytes(estimator.fit(WITH_TEXT, NAMES, X_val=WITH_TEXT, y_val=NAMES))


def through_file(estimator, path):
    estimator.save(str(path))
    return bonsai.load(path)


def through_joblib(estimator, path):
    joblib.dump(estimator, path)
    return joblib.load(path, mmap_mode="r")


def through_pickle(estimator, path):
    return pickle.loads(pickle.dumps(estimator))


@pytest.mark.parametrize("restore", [through_file, through_joblib, through_pickle])
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (BonsaiRegressor(objective="quantile", quantile=(0.9, 0.1), missing=-np.inf), y),
        (BonsaiRegressor(objective="gamma", monotone_constraints={"d": 1, 4: 1}), y),
        (BonsaiRegressor(max_bin=1000, dart_drop_rate=0.5), np.column_stack([y, -y])),
        (BonsaiClassifier(class_weight={"high": 2.5}, early_stopping_rounds=2), NAMES),
        (BonsaiClassifier(scoring="roc_auc", random_state=None), y > 12),
    ],
)
def test_a_round_trip_keeps_the_whole_estimator(estimator, target, restore, grower, path):
    fitted = clone(estimator).set_params(grower=grower, n_estimators=4)
    fitted.fit(FRAME, target, X_val=FRAME, y_val=target)
    restored = restore(fitted, path)
    assert type(restored) is type(fitted)
    assert file_bytes(restored) == file_bytes(fitted)
    np.testing.assert_equal(vars(restored) | {"model_": None}, vars(fitted) | {"model_": None})
    assert_identical(restored.predict(FRAME), fitted.predict(FRAME))
    assert_identical(restored.predict_contributions(FRAME), fitted.predict_contributions(FRAME))


def test_an_unfitted_estimator_pickles_but_does_not_save(path):
    assert pickle.loads(pickle.dumps(BonsaiRegressor(max_leaves=7))).max_leaves == 7
    with pytest.raises(NotFittedError):
        BonsaiRegressor().save(path)
    assert not path.exists()


def test_a_pickle_holds_the_model_as_versioned_bytes_under_public_names():
    data = pickle.dumps(BonsaiRegressor(n_estimators=2).fit(X, y))
    assert b"bonsai._" not in data
    at = data.index(container.MAGIC) + 200
    with pytest.raises(ValueError, match=r"pickled model.*checksum"):
        pickle.loads(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_parameter_that_a_pickle_or_file_lacks_loads_at_its_default(path):
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    header, arrays = container.unpack(file_bytes(fitted))
    del header["parameters"]["lambda_l1"], header["resolved"]["lambda_l1"]
    path.write_bytes(container.pack(header, arrays))
    del fitted.lambda_l1, fitted.params_["lambda_l1"]
    for old in (bonsai.load(path), pickle.loads(pickle.dumps(fitted))):
        assert old.get_params()["lambda_l1"] == old.params_["lambda_l1"] == 0.0


def test_a_file_whose_automatic_values_are_not_resolved_is_refused(path):
    header, arrays = container.unpack(file_bytes(BonsaiRegressor(n_estimators=2).fit(X, y)))
    header["resolved"]["learning_rate"] = "auto"
    path.write_bytes(container.pack(header, arrays))
    with pytest.raises(ValueError, match="learning_rate is not resolved"):
        bonsai.load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("objective", lambda y, raw: (raw - y, 1.0)),
        ("scoring", lambda estimator, X, y: estimator.score(X, y)),
        ("random_state", np.random.RandomState(0)),
    ],
)
def test_a_python_object_is_saved_as_a_marker_that_a_refit_asks_for(name, value, path):
    fitted = BonsaiRegressor(n_estimators=3, **{name: value}).fit(X, y)
    loaded = through_file(fitted, path)
    assert_identical(loaded.predict(X), fitted.predict(X))
    assert file_bytes(loaded) == file_bytes(fitted)
    assert b"bonsai._" not in pickle.dumps(loaded)
    for estimator in (loaded, clone(loaded), through_pickle(loaded, path)):
        with pytest.raises(ValueError, match=rf"set_params\({name}=\.\.\.\)"):
            estimator.fit(X, y)
    assert_identical(loaded.set_params(**{name: value}).fit(X, y).predict(X), fitted.predict(X))


def assert_refused(data, path, message=""):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"Cannot load .*{re.escape(path.name)}.*{message}"):
        bonsai.load(path)


def test_a_file_cut_short_or_with_a_flipped_byte_is_refused(good, path):
    assert_refused(b"", path, "empty")
    assert_refused(good + b"\n", path, "checksum")
    for at in [*range(60), *range(60, len(good), 13), len(good) - 1]:
        assert_refused(good[:at], path)
        assert_refused(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :], path)


def test_another_kind_of_file_is_refused(path):
    assert_refused(pickle.dumps(BonsaiRegressor()), path, "not a bonsai model")
    with pytest.raises(FileNotFoundError):
        bonsai.load(path.with_name("absent"))


def sealed(body):
    return body + hashlib.sha256(body).digest()


def test_a_newer_format_says_to_upgrade_whatever_its_checksum(good, path):
    newer = good[:8] + struct.pack("<I", container.VERSION + 1) + good[12:]
    for data in (sealed(newer[:-32]), newer):
        assert_refused(data, path, f"version {container.VERSION + 1}.*later release")


def split_file(data):
    end = 16 + struct.unpack_from("<I", data, 12)[0]
    return json.loads(data[16:end]), data[end:-32]


def joined_file(header, payload):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return sealed(
        container.MAGIC + struct.pack("<II", container.VERSION, len(text)) + text + payload
    )


def with_entry(header, keys, value):
    header = entry = copy.deepcopy(header)
    for key in keys[:-1]:
        entry = entry[key]
    entry[keys[-1]] = value
    return header


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("feature", value) for value in (-1, 6, 2**31 - 1)),
        *(("n_splits", value) for value in (-1, 0, 2**31 - 1)),
        *(("set_size", value) for value in (-1, 1, 2**31 - 1)),
        *(("first_edge", value) for value in (-1, 1, 2**62)),
        *(("is_split", value) for value in (0, 2)),
        *(("oblivious", value) for value in (1, 2)),
        *((name, np.nan) for name in ("threshold", "value", "base_scores", "edges", "gain")),
        *((name, np.inf) for name in ("value", "base_scores", "edges", "cover")),
        ("missing_left", 2),
        ("cover", -1),
    ],
)
def test_impossible_values_under_a_valid_checksum_are_refused(name, value, good, path):
    header, arrays = container.unpack(good)
    arrays[name][0] = value
    assert_refused(container.pack(header, arrays), path)


def test_a_set_split_on_a_numeric_feature_is_refused(good, path):
    header, arrays = container.unpack(good)
    arrays["set_size"][np.flatnonzero(arrays["feature"] != 4)[0]] = 1
    arrays["set_words"] = np.append(arrays["set_words"], np.ones(1, "u4"))
    assert_refused(container.pack(header, arrays), path, "numeric feature by a set")


def test_a_threshold_must_be_an_edge_of_its_own_feature(good, path):
    """With any other, a Dataset would predict otherwise than its raw rows."""
    header, arrays = container.unpack(good)
    split = np.flatnonzero(arrays["set_size"] == 0)[0]
    own = np.split(arrays["edges"], arrays["first_edge"][1:])[arrays["feature"][split]]
    for threshold in [*arrays["edges"], np.nextafter(own[0], 1), -np.inf]:
        arrays["threshold"][split] = threshold
        if threshold in own:
            path.write_bytes(container.pack(header, arrays))
            assert bonsai.load(path).model_._ensemble.forest.threshold[split] == threshold
        else:
            assert_refused(container.pack(header, arrays), path, "(edges|impossible values)")


@pytest.mark.parametrize("section", ["parameters", "resolved"])
def test_a_parameter_of_a_later_release_is_named_and_says_to_upgrade(section, good, path):
    header, payload = split_file(good)
    data = joined_file(with_entry(header, [section, "path_smooth"], 0.0), payload)
    assert_refused(data, path, "'path_smooth'.*later release")


def test_header_keys_and_arrays_of_a_later_release_are_passed_over(good, path):
    header, arrays = container.unpack(good)
    header |= {"target": "price", "model": header["model"] | {"note": 1}}
    path.write_bytes(container.pack(header, {"counts": np.ones(3)} | arrays))
    assert file_bytes(bonsai.load(path)) == good


def test_absent_resized_or_retyped_arrays_under_a_valid_checksum_are_refused(good, path):
    header, arrays = container.unpack(good)
    for name, array in arrays.items():
        assert_refused(container.pack(header, {k: arrays[k] for k in arrays if k != name}), path)
        longer = np.append(array, np.ones(1, array.dtype))
        retyped = np.zeros(len(array), "u1" if array.dtype != "u1" else "i8")
        for changed in (longer, retyped, *([array[:-1], array[:0]] if len(array) else [])):
            assert_refused(container.pack(header, arrays | {name: changed}), path)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["estimator"], "regressor"),
        (["estimator"], "os.system"),
        (["arrays", 0, 1], "O"),
        (["arrays", 0, 2], 2**40),
        (["arrays", 0, 2], -1),
        (["model", "max_bin"], 2),
        (["model", "schema", "labels"], ["a"]),
        (["model", "schema", "n_columns"], 7),
        (["model", "schema", "has_names"], None),
        (["model", "schema", "missing"], "none"),
        *(
            (["model", "schema", "kinds"], own)
            for own in ({"text": [6]}, {"colour": [0]}, [], {"text": 4})
        ),
        (["model", "has_offsets"], 1),
        (["model", "reading"], "csv"),
        (["model", "schema", "categories"], []),
        *((["model", "schema", "categories", 0, "column"], f) for f in (-2, 0, 6, 4.0, "4", None)),
        *(
            (["model", "schema", "categories", 0, "kept"], levels)
            for levels in (
                *("ab", ["a"], ["a", "b", "c"], ["b", "a"], ["a", "a"], ["a", 1]),
                *([True, "a"], [1.0, "a"], [[1], "a"], [{"float": "nan"}, "a"], [{}, "a"]),
            )
        ),
        (["model", "schema", "categories", 0, "pooled"], []),
        (["model", "schema", "categories", 0, "pooled"], [f"é{i}" for i in range(9)]),
        (["classes", "labels"], ["a", "b"]),
        (["classes", "labels"], ["b", "a", "c"]),
        (["classes", "labels"], [["a"], ["b"], ["c"]]),
        (["classes", "dtype"], "U500000000"),
        (["classes", "dtype"], "V8"),
        (["classes"], {"dtype": "f2", "labels": [1, 2, 1e10]}),
        (["parameters", "no_such_parameter"], 1),
        (["parameters", "device"], "cuda"),
        (["parameters", "max_depth"], {"eval": "1"}),
        (["resolved", "objective"], "poisson"),
        (["resolved", "objective"], {"float": "nan"}),
        (["resolved", "random_state"], None),
    ],
)
def test_an_impossible_header_under_a_valid_checksum_is_refused(keys, value, good, path):
    header, payload = split_file(good)
    assert_refused(joined_file(with_entry(header, keys, value), payload), path)


@pytest.mark.parametrize("text", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000], ids=len)
def test_a_header_that_is_not_one_is_refused(text, path):
    assert_refused(joined_file(text, b""), path)


def test_any_change_under_a_valid_checksum_is_refused_or_gives_a_working_model(good, path):
    header, payload = split_file(good)
    files = [
        joined_file(with_entry(header, keys, junk), payload)
        for section, entries in header.items()
        for keys in [[section], *([section, key] for key in entries if isinstance(entries, dict))]
        if keys[0] != "parameters" or len(keys) == 1
        for junk in (None, -1, "x", [], {})
    ]
    files += [
        joined_file(header, payload[:at] + bytes([payload[at] ^ bit]) + payload[at + 1 :])
        for at in range(len(payload))
        for bit in ([1] if at % 2 == 0 else [128])
    ]
    rows, n_loaded = WITH_TEXT[:5], 0
    for data in files:
        path.write_bytes(data)
        try:
            loaded = bonsai.load(path)
        except ValueError:
            continue
        n_loaded += 1
        model = loaded.model_
        table = (
            bonsai.Dataset(rows, reference=loaded)
            if model._ensemble.schema.names
            else rows.to_numpy()
        )
        assert set(loaded.predict(table)) <= set(NAMES)
        if model._ensemble.schema.names:
            assert_identical(loaded.apply(table), loaded.apply(rows))
        assert (loaded.apply(table) < [tree.n_leaves for tree in model.trees]).all()
        assert loaded.predict_contributions(table).shape == (5, 3, 7)
    assert 0 < n_loaded < len(files)


def test_one_long_label_among_many_causes_no_huge_allocation(good, path):
    header, payload = split_file(good)
    labels = [f"{i:05}" for i in range(5_000)] + ["z" * 50_000]
    data = joined_file(header | {"classes": {"dtype": "U", "labels": labels}}, payload)
    tracemalloc.start()
    try:
        assert_refused(data, path, "outputs")
        assert tracemalloc.get_traced_memory()[1] < 100 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", [(os, "fsync"), (Path, "replace")])
def test_a_save_that_fails_leaves_the_old_file_and_no_other(step, error, good, path, monkeypatch):
    def fail(*_):
        raise error

    path.write_bytes(good)
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        with pytest.raises(type(error)):
            fitted.save(path)
    assert path.read_bytes() == good
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_runs_out_of_room_half_way_leaves_the_old_file(good, path):
    resource = pytest.importorskip("resource")
    path.write_bytes(good)
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(file_bytes(fitted)) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            fitted.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == good
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_cannot_start_names_the_users_path(tmp_path):
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    with pytest.raises(FileNotFoundError, match=r"absent/model'$"):
        fitted.save(tmp_path / "absent" / "model")
    with pytest.raises(IsADirectoryError):
        fitted.save(tmp_path)


def test_a_save_leaves_a_read_only_file_alone(good, path, monkeypatch):
    path.write_bytes(good)
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write anything
        monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    with pytest.raises(PermissionError, match=path.name):
        BonsaiRegressor(n_estimators=1).fit(X, y).save(path)
    assert path.read_bytes() == good


def test_a_save_follows_a_link_and_keeps_the_files_permissions(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    fitted = BonsaiRegressor(n_estimators=2).fit(X, y)
    fitted.save(link)
    assert link.is_symlink()
    assert path.read_bytes() == file_bytes(fitted)
    assert path.stat().st_mode & 0o777 == 0o600
