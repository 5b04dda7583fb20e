"""From a sample of rows to each feature's cuts."""

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.formulas cimport cut_between, place_cuts
from bonsai._core.matrix cimport (
    Matrix, Table, as_read, entry_value, index_at, line_start, read_column
)

import numpy as np


cdef extern from "cuts.h" nogil:
    int64_t thinned_bins(const int64_t* ends, int64_t n, int64_t n_bins)


cdef struct Cutting:
    int n_bins
    bint thins  # see `thinned_bins`
    bint once_each  # every distinct value weighs the same


# The bits of a float32 or a float64, changed so that they order as the numbers do.
ctypedef fused Key:
    uint32_t
    uint64_t

cdef enum:
    TILE_ROWS = 128
    FEATURES_AT_ONCE = 8
    DIGIT_BITS = 11
    SORTED_BITS = 32  # the highest that differ; few keys tie in those, and are sorted afterwards
    FEW_KEYS = 64


cdef inline void write_key(double value, Key* key) noexcept nogil:
    """Both zeros get one key, and NaN the largest."""
    cdef float narrow = <float>value + <float>0
    cdef Key bits, sign = <Key>1 << (8 * sizeof(Key) - 1)
    value += 0.0
    memcpy(&bits, <void*>&narrow if Key is uint32_t else <void*>&value, sizeof(Key))
    key[0] = bits ^ (sign | -<Key>(bits >= sign)) | -<Key>(value != value)


cdef inline double value_of(Key key) noexcept nogil:
    cdef float narrow
    cdef double wide
    cdef Key sign = <Key>1 << (8 * sizeof(Key) - 1)
    key ^= sign | -<Key>(key < sign)
    memcpy(<void*>&narrow if Key is uint32_t else <void*>&wide, &key, sizeof(Key))
    return narrow if Key is uint32_t else wide


cdef inline void sort_few_keys(Key* keys, int64_t* weights, int32_t n) noexcept nogil:
    cdef int32_t i, hole
    for i in range(1, n):
        hole = i
        while hole and keys[hole - 1] > keys[hole]:
            keys[hole - 1], keys[hole] = keys[hole], keys[hole - 1]
            if weights != NULL:
                weights[hole - 1], weights[hole] = weights[hole], weights[hole - 1]
            hole -= 1


cdef bint sort_keys(
    Key* keys, Key* spare, int64_t* weights, int64_t* spare_weights, int32_t n
) noexcept nogil:
    """Radix sort, with any weights. Return whether the result is in the spare arrays.

    numpy's sort takes five times as long on Zen 4, and a second sort to order the weights.
    """
    cdef int32_t[1 << DIGIT_BITS] places
    cdef int bits = DIGIT_BITS if n > 1 << DIGIT_BITS else 8, digit, shift
    cdef int lowest = 0  # of the bits that the passes sort by
    cdef int32_t i, place, total, mask = (1 << bits) - 1
    cdef Key key, differing = 0
    cdef bint swapped = False
    if n <= FEW_KEYS:
        sort_few_keys(keys, weights, n)
        return False
    for i in range(n):
        differing |= keys[i] ^ keys[0]
    while differing >> lowest >> (SORTED_BITS - 1) > 1:
        lowest += 1
    for digit in range((SORTED_BITS + bits - 1) // bits):
        shift = lowest + digit * bits
        if not (differing >> shift) & mask:
            continue
        memset(places, 0, sizeof(int32_t) << bits)
        for i in range(n):
            places[(keys[i] >> shift) & mask] += 1
        total = 0
        for i in range(mask + 1):
            places[i], total = total, total + places[i]
        for i in range(n):
            key = keys[i]
            place = places[(key >> shift) & mask]
            places[(key >> shift) & mask] = place + 1
            spare[place] = key
            if weights != NULL:
                spare_weights[place] = weights[i]
        keys, spare, swapped = spare, keys, not swapped
        if weights != NULL:
            weights, spare_weights = spare_weights, weights
    if differing & ((<Key>1 << lowest) - 1):
        sort_ties(keys, spare, weights, spare_weights, n, lowest)
    return swapped


cdef void sort_ties(
    Key* keys, Key* spare, int64_t* weights, int64_t* spare_weights, int32_t n, int lowest
) noexcept nogil:
    """Sort each run of keys that agree from some bit up."""
    cdef int32_t start, end = 0
    cdef int64_t* own
    while end < n:
        start, end = end, end + 1
        while end < n and (keys[end] ^ keys[start]) >> lowest == 0:
            end += 1
        own = NULL if weights == NULL else weights + start
        if end - start > 1 and sort_keys(keys + start, spare, own, spare_weights, end - start):
            memcpy(keys + start, spare, (end - start) * sizeof(Key))
            if own != NULL:
                memcpy(own, spare_weights, (end - start) * sizeof(int64_t))


cdef int64_t cut_keys(
    Key* keys, Key* spare, const int64_t* given, int32_t n, int64_t* work, Cutting how, double* cuts
) noexcept nogil:
    """Write the cuts of one feature, and return their number. `work` has room for 2n."""
    cdef int64_t* ends = work
    cdef int64_t* lasts = work + n
    cdef int64_t i, last = 0, running = 0
    cdef Key previous
    if given != NULL:
        memcpy(ends, given, n * sizeof(int64_t))
    if sort_keys(keys, spare, ends if given != NULL else NULL, lasts, n):
        keys, ends, lasts = spare, lasts, ends
    while n and keys[n - 1] == <Key>-1:
        n -= 1
    previous = keys[0]
    for i in range(n):
        last += keys[i] != previous
        running += 1 if given == NULL else ends[i]
        keys[last] = previous = keys[i]
        ends[last] = last + 1 if how.once_each else running
    if how.thins and n:
        how.n_bins = thinned_bins(ends, last + 1, how.n_bins)
    cdef int64_t n_cuts = place_cuts(ends, last + 1, how.n_bins, lasts)
    for i in range(n_cuts):
        cuts[i] = cut_between(value_of(keys[lasts[i]]), value_of(keys[lasts[i] + 1]))
    return n_cuts


cdef void cut_features(
    const Matrix* matrix,
    const int64_t* weights,
    Py_ssize_t first,
    Py_ssize_t width,
    Key* keys,
    int64_t* work,
    Cutting how,
    double* cuts,
    int64_t* counts,
) noexcept nogil:
    cdef double[TILE_ROWS] values
    cdef Py_ssize_t start, size, k, i, n = matrix.n_rows
    for start from 0 <= start < n by TILE_ROWS:
        size = min(<Py_ssize_t>TILE_ROWS, n - start)
        for k in range(width):
            read_column(matrix, first + k, start, size, values)
            for i in range(size):
                write_key(values[i], keys + (k + 1) * n + start + i)
    for k in range(width):
        counts[first + k] = cut_keys(
            keys + (k + 1) * n, keys, weights, n, work, how, cuts + (first + k) * how.n_bins
        )


def find_cuts(Table table not None, weights, int n_bins, int n_threads, bint thins=False):
    """Return each feature's cuts.

    `weights` is None or holds each row's positive integer weight. `n_bins` does not count the
    missing bin. `thins` gives fewer to the features that are nearly constant.
    """
    cdef const Matrix* matrix = &table.matrix
    cdef Py_ssize_t job, first, width, n = matrix.n_rows, n_features = matrix.n_features
    cdef const int64_t* given = <const int64_t*>checked_address(weights, "int64", (n,))
    expect(0 < n <= INT32_MAX and min(n_features, n_bins, n_threads) > 0, "something to cut")
    expect(weights is None or weights.min() > 0, "positive weights")
    cdef Py_ssize_t n_jobs = ((n_features - 1) // (FEATURES_AT_ONCE * n_threads) + 1) * n_threads
    cdef Py_ssize_t step = (n_features - 1) // n_jobs + 1
    cdef bint is_narrow = table.is_float32
    n_bins = min(n_bins, n)
    cdef Cutting how = Cutting(n_bins, thins, False)
    cdef uint64_t[:, ::1] keys = np.empty((n_threads, (step + 1) * n // (1 + is_narrow) + 1), "u8")
    cdef int64_t[:, ::1] work = np.empty((n_threads, 2 * n), np.int64)
    cdef double[:, ::1] cuts = np.empty((n_features, n_bins))
    cdef int64_t[::1] counts = np.empty(n_features, np.int64)
    for job in prange(n_jobs, nogil=True, num_threads=n_threads, schedule="dynamic"):
        first = job * n_features // n_jobs
        width = (job + 1) * n_features // n_jobs - first
        if is_narrow:
            cut_features(
                matrix, given, first, width, <uint32_t*>&keys[threadid(), 0],
                &work[threadid(), 0], how, &cuts[0, 0], &counts[0],
            )
        else:
            cut_features(
                matrix, given, first, width, &keys[threadid(), 0],
                &work[threadid(), 0], how, &cuts[0, 0], &counts[0],
            )
    return [row[:count] for row, count in zip(cuts.base, counts.base)]


cdef int64_t cut_entries(
    const Matrix* matrix,
    Py_ssize_t feature,
    const int64_t* row_weights,
    int64_t total,
    Key* keys,
    int64_t* work,
    Cutting how,
    double* cuts,
) noexcept nogil:
    """Cut a column's entries, and one zero that weighs as much as all its other rows."""
    cdef Py_ssize_t i, first = line_start(matrix, feature)
    cdef Py_ssize_t n = line_start(matrix, feature + 1) - first
    cdef int64_t* weights = work + 2 * (n + 1)
    for i in range(n):
        write_key(entry_value(matrix, first + i), keys + i)
        weights[i] = 1
        if row_weights != NULL:
            weights[i] = row_weights[index_at(matrix.sparse.indices, matrix.sparse.wide, first + i)]
        total -= weights[i]
    if total:
        write_key(as_read(matrix, 0), keys + n)
        weights[n], n = total, n + 1
    return cut_keys(keys, keys + n, weights, n, work, how, cuts)


def find_sparse_edges(
    Table table not None, weights, int n_bins, int n_threads, bint thins, bint once_each
):
    """Return `edges` and `first_edge` of a `BinMapper` with the cuts that `find_cuts` would give.

    The table is a whole CSC matrix. With `once_each`, all distinct values weigh the same.
    """
    cdef const Matrix* matrix = &table.matrix
    cdef Py_ssize_t feature, i, n = matrix.n_rows, n_features = matrix.n_features
    cdef const int64_t* given = <const int64_t*>checked_address(weights, "int64", (n,))
    values, rows, _, mapper, columns = table.parts
    expect(
        table.is_sparse and values.format == "csc" and rows is mapper is None and not columns,
        "a whole CSC matrix",
    )
    expect(0 < n <= INT32_MAX and min(n_features, n_bins, n_threads) > 0, "something to cut")
    expect(weights is None or weights.min() > 0, "positive weights")
    cdef int64_t total = n if weights is None else weights.sum()
    cdef bint is_narrow = table.is_float32
    cdef Cutting how = Cutting(n_bins, thins, once_each)
    sizes = np.diff(values.indptr)
    cdef int64_t[::1] first = np.append(0, np.cumsum(np.minimum(sizes, n_bins) + 2, dtype="i8"))
    cdef double[::1] edges = np.empty(first[n_features])
    cdef int64_t[::1] ends = np.zeros(n_features + 1, np.int64)
    cdef uint64_t[:, ::1] keys = np.empty((n_threads, 2 * sizes.max() + 16), np.uint64)
    cdef int64_t[:, ::1] work = np.empty((n_threads, 3 * sizes.max() + 16), np.int64)
    for feature in prange(
        n_features, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=64
    ):
        if is_narrow:
            ends[feature + 1] = cut_entries(
                matrix, feature, given, total, <uint32_t*>&keys[threadid(), 0],
                &work[threadid(), 0], how, &edges[first[feature]],
            )
        else:
            ends[feature + 1] = cut_entries(
                matrix, feature, given, total, &keys[threadid(), 0],
                &work[threadid(), 0], how, &edges[first[feature]],
            )
    for feature in range(n_features):
        n = ends[feature + 1]
        for i in range(n):
            edges[ends[feature] + i] = edges[first[feature] + i]
        ends[feature + 1] = ends[feature] + n + 2
        edges[ends[feature + 1] - 2], edges[ends[feature + 1] - 1] = INFINITY, NAN
    return edges.base[:ends[n_features]].copy(), ends.base
