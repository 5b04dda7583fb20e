"""Sparse bins as the sparse engine reads them: by row for histograms, and by column for splits."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t
from libc.string cimport memset

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.memory cimport address_of

import numpy as np

cdef Py_ssize_t CELL_COST = 8  # of scanning a cell in a tree's nodes, in entries
cdef Py_ssize_t FREQUENT_SHARE = 4  # a feature with an entry in one of so many rows is also dense


cdef struct Dealing:
    const Columns* columns
    const int32_t* n_bins
    const uint8_t* kinds
    Py_ssize_t n_rows
    int64_t floor
    bint is_complete


cdef void number_side(
    const Dealing* dealing,
    Band* band,
    Py_ssize_t segment,
    int first,
    int end,
    int64_t floor,
    int64_t* cells,
) noexcept nogil:
    """Turn the counts of bins `first` to `end`, which is left out, into the numbers of their cells.

    Bins share a cell until they hold `floor` rows together, as no split could part them.
    """
    cdef int b = first, step = 1 if first < end else -1
    cdef int64_t count, total = 0
    while b != end:
        count, cells[b] = cells[b], band.n_cells - (0 < total < floor)
        if b != dealing.columns.usual[segment // 2] and (count or dealing.is_complete):
            band.segments[cells[b]], band.bins[cells[b]] = segment, b
            band.n_cells = cells[b] + 1
        total, b = total + count, b + step


cdef void place_feature(
    const Dealing* dealing, Band* band, Py_ssize_t feature, int64_t* cells
) noexcept nogil:
    """Give a feature its cells, and write each entry's at the place that its row has reached."""
    cdef const Columns* columns = dealing.columns
    cdef int64_t entry, first = columns.starts[feature], end = columns.starts[feature + 1]
    cdef int n_bins = dealing.n_bins[feature], usual = columns.usual[feature]
    cdef int64_t* place
    memset(cells, 0, n_bins * sizeof(int64_t))
    for entry in range(first, end):
        cells[bin_of_entry(columns, feature, entry, columns.is_wide)] += 1
    if dealing.kinds[feature] == SIMPLE:
        number_side(dealing, band, 2 * feature, 0, usual, dealing.floor, cells)
        number_side(dealing, band, 2 * feature + 1, n_bins - 2, usual, dealing.floor, cells)
    else:
        number_side(dealing, band, 2 * feature, 0, n_bins, 0, cells)
    for entry in range(first, end):
        place = &band.row_starts[columns.rows[entry] + 1]
        band.entries[place[0]] = cells[bin_of_entry(columns, feature, entry, columns.is_wide)]
        place[0] += 1


cdef void fill_band(const Dealing* dealing, Band* band, int64_t* cells) noexcept nogil:
    cdef const Columns* columns = dealing.columns
    cdef Py_ssize_t feature, row, entry
    for feature in range(band.first_feature, band.end_feature):
        if dealing.kinds[feature] != DEAD:
            for entry in range(columns.starts[feature], columns.starts[feature + 1]):
                band.row_starts[columns.rows[entry] + 2] += 1
    for row in range(dealing.n_rows):
        band.row_starts[row + 2] += band.row_starts[row + 1]
    for feature in range(band.first_feature, band.end_feature):
        if dealing.kinds[feature] == SIMPLE:
            place_feature(dealing, band, feature, cells)
    band.n_simple = band.n_cells
    for feature in range(band.first_feature, band.end_feature):
        if dealing.kinds[feature] == GENERAL:
            place_feature(dealing, band, feature, cells)


cdef bint has_missing(const Columns* columns, Py_ssize_t feature, int missing) noexcept nogil:
    cdef int64_t entry
    cdef bint found = columns.usual[feature] == missing
    for entry in range(columns.starts[feature], columns.starts[feature + 1]):
        found |= bin_of_entry(columns, feature, entry, columns.is_wide) == missing
    return found


cdef class SparseLayout:
    """The entries of `SparseBins`, dealt into bands of features. Engines may share it.

    A *cell* stands for one bin of a feature, other than its usual bin, whose sums are what the
    others leave of a node's. A simple feature's cells form two *segments*, each from an end of its
    range towards the usual bin. So the running sum along a segment is always one side of a split.

    Parameters
    ----------
    bins : SparseBins
    mapper : BinMapper
    floor : int
        The fewest rows of a leaf. With 0, every bin gets a cell, since other members of a cluster
        may have rows in it.
    n_bands : int
    """

    def __init__(self, bins, mapper, int64_t floor, int n_bands):
        cdef Py_ssize_t feature, n_features = bins.shape[0], n_rows = bins.shape[1]
        cdef const int32_t[::1] n_bins = mapper.n_bins
        cdef const uint8_t[::1] categorical = mapper.categorical
        expect(n_bands > 0 and n_bins.shape[0] == n_features, "a band, and the bins' own mapper")
        self.owned, self.n_bands = [bins, mapper], n_bands
        starts = bins.entries.indptr.astype(np.int64)
        rows = bins.entries.indices.astype(np.int32, copy=False)
        self.owned += [starts, rows]
        self.columns = Columns(
            <const int64_t*>address_of(starts),
            <const uint32_t*>address_of(rows),
            <const uint8_t*>address_of(bins.entries.data),
            <const uint16_t*>checked_address(bins.usual, "uint16", (n_features,)),
            bins.entries.data.itemsize == 2,
        )
        counts = np.diff(starts)
        self.kinds = np.where(counts < floor, DEAD, SIMPLE).astype(np.uint8)
        for feature in range(n_features):
            if self.kinds[feature] != DEAD and (
                not floor
                or categorical[feature]
                or has_missing(&self.columns, feature, n_bins[feature] - 1)
            ):
                self.kinds[feature] = GENERAL
        self.dense = <const uint8_t**>self.allocate(n_features * sizeof(void*))
        for feature in np.flatnonzero(counts * FREQUENT_SHARE > n_rows):
            self.owned.append(column := bins[feature])
            self.dense[feature] = <const uint8_t*>address_of(column)

        counts *= np.asarray(self.kinds) != DEAD
        most_cells = np.minimum(counts, mapper.n_bins - 1) if floor else mapper.n_bins - 1
        costs = np.cumsum(counts + CELL_COST * most_cells)
        ends = costs.searchsorted(np.arange(1, n_bands) * costs[n_features - 1] // n_bands)
        bounds = [0, *ends.tolist(), n_features]
        self.bands = <Band*>self.allocate(n_bands * sizeof(Band))
        cdef int i
        for i in range(n_bands):
            own = slice(bounds[i], bounds[i + 1])
            n_cells = most_cells[own].sum(dtype=np.int64)
            if n_cells >= 2**31:
                raise MemoryError("The columns of X have too many bins in all. Lower max_bin.")
            self.bands[i] = Band(
                <int64_t*>self.allocate((n_rows + 2) * sizeof(int64_t)),
                <uint32_t*>self.allocate(counts[own].sum() * sizeof(uint32_t)),
                <uint32_t*>self.allocate(n_cells * sizeof(uint32_t)),
                <uint16_t*>self.allocate(n_cells * sizeof(uint16_t)),
                0,
                0,
                own.start,
                own.stop,
            )
        cdef Dealing dealing = Dealing(
            &self.columns, &n_bins[0], &self.kinds[0], n_rows, floor, not floor
        )
        cdef int64_t[:, ::1] cells = np.empty((n_bands, np.max(n_bins) + 8), np.int64)
        for i in prange(n_bands, nogil=True, num_threads=n_bands, schedule="static"):
            fill_band(&dealing, &self.bands[i], &cells[threadid(), 0])

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        self.owned.append(zeros := np.zeros(size // 8 + 1, np.int64))
        return <void*>address_of(zeros)
