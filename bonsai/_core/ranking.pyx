"""Passes over the rows of queries: listing them, LambdaMART's derivatives, NDCG and precision.

The module is compiled once for each instruction set.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from bonsai._core.arguments cimport are_indices, checked_address, expect
from bonsai._core.formulas cimport random_hash

import numpy as np


cdef extern from "lambdas.h" nogil:
    enum:
        TOP_RANKS, TAIL_RANK

    ctypedef struct Lists:
        int64_t n_queries, n_rows
        const int64_t* starts
        const int32_t* rows
        const double* gains
        const double* shares
        const double* discounts

    ctypedef struct Judging:
        bint is_precision
        int64_t cutoff
        const double* ideals

    int find_top(const Lists*, int64_t query, const double* scores, int most, int32_t*, double*)
    void derive_query(const Lists* lists, int64_t query, const double* scores, double* g, double* h)
    double judge_list(
        const Lists* lists, Judging, int64_t query, const double* scores, const int32_t*, int64_t n
    )


cdef enum:
    FEW = 16  # places, which are sorted by insertion
    ROWS_A_TASK = 1024

TOP, TAIL = TOP_RANKS, TAIL_RANK


def list_rows(const int32_t[::1] queries not None, const int64_t[::1] numbers not None):
    """Return the `starts` and `rows` of `Lists`, given each row's query.

    A query's rows are shuffled by a hash of its number, so that a table which is sorted by
    relevance does not pass for one that is ranked well.
    """
    cdef int32_t n_queries = numbers.shape[0]
    cdef int64_t row, query, place, size, n = queries.shape[0]
    expect(n == 0 or are_indices(&queries[0], n, n_queries), "a query for each row")
    cdef int64_t[::1] starts = np.zeros(n_queries + 1, np.int64)
    cdef int64_t[::1] filled = np.zeros(n_queries, np.int64)
    cdef int32_t[::1] rows = np.empty(n, np.int32)
    with nogil:
        for row in range(n):
            starts[queries[row] + 1] += 1
        for query in range(n_queries):
            starts[query + 1] += starts[query]
        for row in range(n):
            query = queries[row]
            size = filled[query] = filled[query] + 1
            place = starts[query] + <int64_t>(random_hash(numbers[query], size) % <uint64_t>size)
            rows[starts[query] + size - 1] = rows[place]
            rows[place] = row
    return starts.base, rows.base


cdef Lists lists_of(given, int64_t n_scores) except *:
    """What `starts` and `rows` hold is checked by `list_rows`."""
    n, n_queries = len(given.rows), len(given.starts) - 1
    expect(n == n_scores and len(given.discounts) > TAIL_RANK, "a score for each row")
    return Lists(
        n_queries,
        n,
        <const int64_t*>checked_address(given.starts, "int64", (n_queries + 1,)),
        <const int32_t*>checked_address(given.rows, "int32", (n,)),
        <const double*>checked_address(given.gains, "float64", (n,)),
        <const double*>checked_address(given.shares, "float64", (n,)),
        <const double*>checked_address(given.discounts, "float64", given.discounts.shape),
    )


cdef inline int64_t queries_a_task(const Lists* lists) noexcept nogil:
    return max(1, ROWS_A_TASK * lists.n_queries // lists.n_rows)


def derive(given, const double[::1] scores, double[::1] g, double[::1] h, int n_threads):
    """Write the unweighted gradients and hessians of the rows of `Lists`."""
    cdef Lists lists = lists_of(given, scores.shape[0])
    expect(g.shape[0] == h.shape[0] == lists.n_rows and n_threads > 0, "room for each row")
    if not lists.n_rows:
        return
    cdef int64_t query, size = queries_a_task(&lists)
    for query in prange(
        lists.n_queries, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=size
    ):
        derive_query(&lists, query, &scores[0], &g[0], &h[0])


cdef void sort_places(
    int32_t* places, double* scores, int32_t* spare_places, double* spare_scores, int64_t n
) noexcept nogil:
    """Merge sort by falling score."""
    cdef int64_t i, hole, left = 0, half = n // 2, right = half
    cdef int32_t place
    cdef double score
    if n <= FEW:
        for i in range(1, n):
            place, score, hole = places[i], scores[i], i
            while hole and scores[hole - 1] < score:
                places[hole], scores[hole] = places[hole - 1], scores[hole - 1]
                hole -= 1
            places[hole], scores[hole] = place, score
        return
    sort_places(places, scores, spare_places, spare_scores, half)
    sort_places(places + half, scores + half, spare_places, spare_scores, n - half)
    memcpy(spare_places, places, half * sizeof(int32_t))
    memcpy(spare_scores, scores, half * sizeof(double))
    for i in range(n):
        if left == half:
            break
        if right < n and scores[right] > spare_scores[left]:
            places[i], scores[i] = places[right], scores[right]
            right += 1
        else:
            places[i], scores[i] = spare_places[left], spare_scores[left]
            left += 1


cdef double judge_query(
    const Lists* lists,
    Judging judging,
    int64_t query,
    const double* scores,
    int32_t* places,
    double* listed,
) noexcept nogil:
    """`places` and `listed` have room for twice the query's rows."""
    cdef int64_t place, n = 0, start = lists.starts[query], end = lists.starts[query + 1]
    cdef int32_t last
    if judging.cutoff <= TOP_RANKS and end > start:
        n = find_top(lists, query, scores, judging.cutoff, places, listed)
        last = places[n - 1]
        for place in range(last + 1, end if n == judging.cutoff else 0):  # the rest of its ties
            places[n] = place
            n += scores[lists.rows[place]] == listed[judging.cutoff - 1]
    else:
        for place in range(start, end):
            places[n], listed[n] = place, scores[lists.rows[place]]
            n += 1
        sort_places(places, listed, places + n, listed + n, n)
    return judge_list(lists, judging, query, scores, places, n)


def judge(
    given,
    bint is_precision,
    int64_t cutoff,
    const double[::1] ideals not None,
    const double[::1] scores not None,
    int n_threads,
):
    """Return each query's DCG, or its sum of precisions, over its ideal."""
    cdef Lists lists = lists_of(given, scores.shape[0])
    expect(ideals.shape[0] == lists.n_queries and cutoff > 0 < n_threads, "an ideal for each query")
    cdef double[::1] results = np.zeros(lists.n_queries)
    if not lists.n_rows:
        return results.base
    cdef Judging judging = Judging(is_precision, cutoff, &ideals[0])
    cdef int64_t query, size = queries_a_task(&lists)
    cdef int64_t longest = np.diff(given.starts).max()
    expect(len(given.discounts) >= longest, "a discount for each rank")
    n_threads = min(n_threads, (lists.n_queries + size - 1) // size)
    cdef int32_t[:, ::1] places = np.empty((n_threads, 2 * longest + 32), np.int32)
    cdef double[:, ::1] listed = np.empty((n_threads, 2 * longest + 32))
    for query in prange(
        lists.n_queries, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=size
    ):
        results[query] = judge_query(
            &lists, judging, query, &scores[0], &places[threadid(), 0], &listed[threadid(), 0]
        )
    return results.base
