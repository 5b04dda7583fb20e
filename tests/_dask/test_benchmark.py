"""`benchmarks.cluster` measures what it says."""

import sys

import pytest

from benchmarks import cluster
from benchmarks.synthetic import Synthetic


@pytest.mark.measures_memory
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the peak")
@pytest.mark.parametrize("form", cluster.FORMS)
def test_a_fit_adds_its_bins_to_the_workers_that_hold_the_rows(form):
    split = Synthetic(200_000, 100)()
    rows, settings = split.X_train.astype(float), cluster.settings_for("depthwise", 1, 2)
    peak, added = cluster.memory_of("bonsai", settings, (rows, split.y_train), form)
    assert rows.size < added < rows.nbytes
    assert peak - added > rows.nbytes
