"""A Dataset of batches on a GPU is that of the whole table."""

import numpy as np
import pytest
from scipy import sparse

from bonsai import BonsaiRegressor, Dataset
from bonsai._data.dataset import contents_of
from tests.support import file_bytes, make_table
from tests.support.batches import FEW, assert_whole_model, cut, make_frame

pytestmark = pytest.mark.gpu

X, Y = make_table(900, 7, missing=0.05)
X[:, 6] = np.floor(40 * X[:, 6])
ENDS = [1, 1, 300, 777]


@pytest.mark.parametrize("max_bin", [255, 600])
@pytest.mark.parametrize("kind", ["array", "frame", "sparse"])
def test_host_batches_give_the_whole_tables_model(kind, max_bin):
    entries = sparse.hstack([sparse.csr_array(X), sparse.eye(900)], "csr")
    table, y = {"array": (X, Y), "frame": make_frame(900), "sparse": (entries, Y)}[kind]
    assert_whole_model(cut(table, ENDS), table, y, max_bin=max_bin, device="cuda")


@pytest.mark.parametrize("params", [{}, {"categorical_features": [6]}], ids=str)
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_batches_may_lie_on_the_gpu(where, params):
    cupy = pytest.importorskip("cupy")
    data = Dataset.from_batches(cut(cupy.asarray(X), ENDS), device=where, **params)
    assert (contents_of(data).matrix.gpu is None) == (where == "cpu")
    model = BonsaiRegressor(**FEW, **params, device=where)
    assert file_bytes(model.fit(data, Y)) == file_bytes(model.set_params(device="cpu").fit(X, Y))


def test_bins_on_disk_train_on_a_gpu_but_are_not_made_for_one(tmp_path):
    model, data = BonsaiRegressor(**FEW), Dataset.from_batches([X], folder=tmp_path)
    assert file_bytes(model.fit(X, Y)) == file_bytes(model.set_params(device="cuda").fit(data, Y))
    with pytest.raises(ValueError, match="folder cannot be used with device='cuda'"):
        Dataset.from_batches([X], folder=tmp_path, device="cuda")
