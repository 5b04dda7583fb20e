"""SciPy's sparse matrices and arrays."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._core.matrix import Table
from bonsai._data import binning, storage
from bonsai._data.dataset import contents_of
from bonsai._data.sparse_bins import SparseBins
from tests.support import as_classes, assert_identical, file_bytes, make_table, peak_memory

X, y = make_table(400, 8, missing=0.03)
X = np.where(np.abs(X - 0.5) < 0.3, 0, X - 0.5)  # zero lies amid the other values
X[:, 6], X[7] = 0, 0
X[11, 0], X[12, 0] = np.inf, -np.inf
WEIGHTS = np.arange(400) % 3


def rebuilt(matrix, **arrays):
    matrix = matrix.copy()
    vars(matrix).update({name: change(getattr(matrix, name)) for name, change in arrays.items()})
    return matrix


def wide(matrix):
    return rebuilt(matrix, indices=lambda a: a.astype("i8"), indptr=lambda a: a.astype("i8"))


def untidy(matrix):
    """Store every entry as two halves, in falling order."""
    lines = np.split(np.arange(matrix.nnz), matrix.indptr[1:-1])
    order = np.concatenate([np.tile(line[::-1], 2) for line in lines])
    parts = (matrix.data[order] / 2, matrix.indices[order], 2 * matrix.indptr)
    return type(matrix)(parts, shape=matrix.shape)


def with_stored_zeros(values):
    matrix = sparse.csr_array(np.ones(values.shape))
    matrix.data[:] = values.ravel()
    return matrix


FORMS = {
    **{name: getattr(sparse, name) for name in ("csr_matrix", "csc_matrix", "lil_matrix")},
    **{name: getattr(sparse, name) for name in ("csr_array", "csc_array", "coo_array")},
    **{name: getattr(sparse, name) for name in ("dok_array", "bsr_array")},
    "wide csr": lambda values: wide(sparse.csr_array(values)),
    "wide csc": lambda values: wide(sparse.csc_array(values)),
    "mixed widths": lambda v: rebuilt(sparse.csr_array(v), indptr=lambda a: a.astype("i8")),
    "untidy csr": lambda values: untidy(sparse.csr_array(values)),
    "untidy csc": lambda values: untidy(sparse.csc_array(values)),
    "stored zeros": with_stored_zeros,
}


@pytest.mark.parametrize("form", FORMS)
def test_sparse_and_dense_forms_give_the_same_results(form, grower, device):
    def fitted(rows, device):
        estimator = BonsaiRegressor(grower=grower, n_estimators=3, device=device)
        return estimator.fit(rows, y, WEIGHTS, X_val=rows, y_val=y)

    matrix, dense = FORMS[form](X), fitted(X, "cpu")
    assert file_bytes(fitted(matrix, device)) == file_bytes(dense)
    assert file_bytes(fitted(Dataset(matrix, sample_weight=WEIGHTS), device)) == file_bytes(dense)
    for method in (dense.predict, dense.apply, dense.predict_contributions):
        assert_identical(method(matrix), method(X))
        assert_identical(method(FORMS[form](X[3:4])), method(X[3:4]))
    assert_identical(list(dense.staged_predict(matrix)), list(dense.staged_predict(X)))


@pytest.mark.parametrize("form", ["csr_array", "csc_array", "coo_array"])
@pytest.mark.parametrize(
    "params",
    [
        {"early_stopping_rounds": 2, "scoring": "accuracy"},
        {"missing": 0},
        {"categorical_features": [1, 3]},
        {"dart_drop_rate": 0.5},
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "i2", "?"])
def test_other_types_and_parameters_match_dense_rows_too(form, params, dtype):
    values, labels = np.round(10 * np.nan_to_num(X).clip(-1, 1)).astype(dtype), as_classes(y, 3)
    estimator = BonsaiClassifier(n_estimators=3, **params)
    expected = file_bytes(estimator.fit(values, labels))
    assert file_bytes(estimator.fit(FORMS[form](values), labels)) == expected
    assert_identical(estimator.predict_proba(FORMS[form](values)), estimator.predict_proba(values))


def test_an_unstored_entry_is_zero_not_missing():
    values = np.array([[-1.0], [0.0], [1.0], [np.nan]] * 30)
    target = np.array(["below", "zero", "above", "missing"] * 30)
    fitted = BonsaiClassifier(n_estimators=5).fit(sparse.csr_array(values), target)
    assert fitted.predict(sparse.csr_array((2, 1))).tolist() == ["zero", "zero"]


def test_the_callers_matrix_is_left_as_it_was():
    matrix = untidy(sparse.csr_array(X))
    before = matrix.copy()
    BonsaiRegressor(n_estimators=1).fit(matrix, y)
    assert_identical(matrix.indices, before.indices)
    assert_identical(matrix.data, before.data)


@pytest.mark.parametrize("form", ["csr_array", "csc_array", "coo_array"])
def test_a_sparse_matrix_is_never_made_dense_as_floats(form):
    values, target = make_table(8_000, 200)
    matrix = FORMS[form](np.where(values > 0.98, values, 0))
    estimator = BonsaiRegressor(n_estimators=1, max_leaves=2, max_bin=4, n_jobs=1)
    assert peak_memory(lambda: estimator.fit(matrix, target)) < values.size * 4
    assert peak_memory(lambda: estimator.predict(matrix)) < values.size


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (sparse.csr_array((0, 8)), "X must have at least 1 row"),
        (sparse.csr_array(np.ones((2, 8)) * 1j), "Complex data not supported in X"),
        (sparse.csr_array(X[:, :5]), "X has 5 features"),
        (rebuilt(sparse.csr_array(X), indptr=lambda a: a * 2), "X is a damaged"),
        (rebuilt(sparse.csc_array(X), indptr=lambda a: a[:-1]), "X is a damaged"),
        (rebuilt(sparse.csr_array(X), indices=lambda a: a + 1), "indices lie outside its shape"),
        (rebuilt(sparse.csc_array(X), indices=lambda a: a - 1), "indices lie outside its shape"),
    ],
)
def test_a_matrix_that_cannot_be_read_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRegressor(n_estimators=1).fit(X, y).predict(matrix)


def words(n_rows, n_words, per_row=10):
    """Return random counts, of which the first five decide the target."""
    rng = np.random.default_rng(0)
    columns = rng.integers(0, n_words, (n_rows, per_row))
    columns[:, 0] %= 5
    rows = np.arange(n_rows).repeat(per_row)
    matrix = sparse.csr_array((np.ones(rows.size), (rows, columns.ravel())), (n_rows, n_words))
    return matrix, columns[:, 0] + rng.random(n_rows)


def bins_of(rows, **params):
    return contents_of(Dataset(rows, **params)).matrix.bins


def test_bins_are_sparse_where_the_values_are_whatever_the_format():
    matrix, full = words(2000, 600)[0], make_table(2000, 600)[0]
    for rows in (matrix, matrix.toarray(), 7 - matrix.toarray()):
        assert bins_of(rows).entries.nnz == matrix.nnz
    assert isinstance(bins_of(full), np.ndarray)
    assert isinstance(bins_of(sparse.csr_array(full)), np.ndarray)


@pytest.mark.parametrize("form", ["csr_array", "csc_array", "stored zeros"])
@pytest.mark.parametrize("missing", [np.nan, 0, 2])
@pytest.mark.parametrize("n_columns", [40, binning.MANY_FEATURES + 1])
def test_cuts_and_bins_are_the_dense_forms_also_from_a_sample(
    monkeypatch, form, missing, n_columns
):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 500)
    rng = np.random.default_rng(1)
    values = np.round(rng.normal(size=(900, n_columns)), 2) * rng.integers(1, 3, n_columns)
    values *= rng.random(values.shape) < 10 ** rng.uniform(-3.2, 0.2, n_columns)
    values[rng.random(values.shape) < 0.001] = np.nan
    params = {"sample_weight": rng.integers(0, 4, 900), "missing": missing, "max_bin": 300}
    monkeypatch.setattr(binning, "without_zeros", lambda table: None)
    own, dense = (contents_of(Dataset(X, **params)).matrix for X in (FORMS[form](values), values))
    assert_identical(own.mapper.edges, dense.mapper.edges)
    assert_identical(own.mapper.first_edge, dense.mapper.first_edge)
    np.testing.assert_array_equal(own.bins, dense.mapper.assign(Table(values, None, missing), 1))


def test_only_a_wide_tables_rare_features_get_fewer_bins():
    values = np.zeros((2560, binning.MANY_FEATURES + 1))
    values[:64, 0], values[:320, 1], values[:700, 2] = np.arange(1, 65), np.arange(1, 321), 1
    values[:700, 2] += np.arange(700)
    n_bins = [contents_of(Dataset(X)).matrix.mapper.n_bins[:3] for X in (values, values[:, :3])]
    assert n_bins[0].tolist() == [11, 33, 255]
    assert n_bins[1].tolist() == [66, 255, 255]


@pytest.mark.parametrize(
    "params",
    [
        {"early_stopping_rounds": 3, "scoring": ["neg_log_loss", "accuracy"]},
        {"dart_drop_rate": 0.5, "multi_strategy": "multi_output_tree"},
        {"categorical_features": [0, 7], "max_bin": 400},
    ],
)
def test_sparse_bins_serve_validation_views_encodings_and_warm_starts(params, grower):
    matrix, target = words(1500, 600)
    matrix = matrix.tolil()
    matrix[:, 7] = (np.arange(1500) % 40 * (target > 3))[:, np.newaxis]
    matrix, labels, rows = matrix.tocsr(), as_classes(target, 3), np.arange(1500)[::-2]
    binned = {name: params[name] for name in ("categorical_features", "max_bin") if name in params}
    results = []
    for is_sparse in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(storage, "_ROW_COST", 0 if is_sparse else np.inf)
            patch.setattr(binning, "without_zeros", lambda table: None)
            dataset = Dataset(matrix if is_sparse else matrix.toarray(), **binned)
            assert isinstance(contents_of(dataset).matrix.bins, SparseBins) == is_sparse
            own = BonsaiClassifier(n_estimators=4, grower=grower, warm_start=True, **params)
            watched = {"X_val": dataset[::2], "y_val": labels[::2]}
            own.fit(dataset[rows], labels[rows], **watched)
            own.set_params(n_estimators=8).fit(dataset[rows], labels[rows], **watched)
            assert_identical(own.predict_proba(dataset[rows]), own.predict_proba(matrix[rows]))
            results.append(file_bytes(own))
    assert results[0] == results[1]


@pytest.mark.measures_memory
def test_memory_follows_the_entries_of_a_very_wide_matrix():
    matrix, target = words(100_000, 300_000)
    estimator = BonsaiRegressor(n_estimators=20, learning_rate=0.5, max_leaves=5)
    assert peak_memory(lambda: estimator.fit(Dataset(matrix), target)) < 80 * matrix.nnz
    assert peak_memory(lambda: estimator.predict(matrix)) < 20 * matrix.nnz
    assert estimator.score(matrix, target) > 0.9


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_shap_values_of_a_very_wide_matrix_are_sparse(n_outputs):
    matrix, target = words(400, 10_001)
    matrix[:, [9]] = sparse.csr_array((np.arange(400) % 30 * (target > 2))[:, np.newaxis] * 1.0)
    fitted = BonsaiRegressor(n_estimators=5, categorical_features=[9])
    fitted.fit(matrix, np.squeeze(target[:, np.newaxis] ** np.arange(1, n_outputs + 1)))
    rows, offset = matrix[:20], np.arange(20.0 * n_outputs).reshape(20, -1).squeeze()
    dense = fitted.predict_contributions(rows.toarray(), offset=offset)
    for given in (rows, Dataset(rows, reference=fitted)):
        values = fitted.predict_contributions(given, offset=offset)
        parts = [values] if n_outputs == 1 else values
        assert [part.format for part in parts] == ["csr"] * n_outputs
        assert_identical(np.stack([part.toarray() for part in parts], axis=1).squeeze(), dense)

    pytest.importorskip("shap")
    shown, whole = fitted.explain(rows), fitted.explain(rows.toarray())
    used = np.flatnonzero(fitted.model_.importance("split"))
    assert shown.feature_names == [f"x{column}" for column in used]
    assert_identical(shown.values, whole.values[:, used])
    assert_identical(shown.data, whole.data[:, used])


@pytest.mark.parametrize("form", ["array", "frame"])
def test_a_dense_table_of_zeros_is_read_once_and_gives_the_same_model(monkeypatch, form):
    matrix, target = words(3000, 700)
    rows, params = matrix.toarray(), {"missing": 2}
    if form == "frame":
        shops = pd.Series(np.arange(3000) % 40 * (target > 2)).astype(str)
        days = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(np.arange(3000), "D")
        rows = pd.DataFrame(rows > 0).add_prefix("x").assign(shop=shops, day=days, start=target / 9)
        params = {"offset_column": "start"}
    estimator = BonsaiRegressor(n_estimators=4, early_stopping_rounds=2, **params)
    with monkeypatch.context() as patch:
        patch.setattr(binning.cutting, "find_cuts", lambda *own: pytest.fail("cut as dense"))
        Dataset(rows, **params)
    own = file_bytes(estimator.fit(rows, target))
    monkeypatch.setattr(binning, "without_zeros", lambda table: None)
    assert file_bytes(estimator.fit(rows, target)) == own


def test_trees_without_a_split_predict_and_explain_sparse_rows(grower):
    X, y = sparse.random(40, 30, 0.05, "csr", random_state=0), np.arange(40.0)
    fitted = BonsaiRegressor(n_estimators=3, grower=grower, min_gain_to_split=1e9, subsample=1.0)
    assert not fitted.fit(X, y).apply(X).any()
    np.testing.assert_allclose(fitted.predict(X), y.mean())
    assert not fitted.predict_contributions(X)[:, :-1].any()
