"""SciPy's sparse matrices and arrays."""

import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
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
    ],
)
def test_a_matrix_that_cannot_be_read_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRegressor(n_estimators=1).fit(X, y).predict(matrix)
