"""Passes over rows that are sorted by time: Cox's likelihood, and the concordance index."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t

from bonsai._core.arguments cimport are_indices, checked_address, expect

import numpy as np


cdef extern from "cox.h" nogil:
    enum:
        COX_SPAN

    ctypedef struct RiskSets:
        int64_t n_rows
        const int32_t* rows
        const int32_t* first
        const int32_t* last
        const double* weights
        const uint8_t* events
        double* hazards
        double* risks
        double* bases
        double* risk_starts
        double* base_starts

    int64_t cox_spans(int64_t n_rows)
    int64_t span_end(const RiskSets* sets, int64_t span)
    double risk_at(const RiskSets* sets, int64_t place)
    void set_hazard(const RiskSets* sets, const double* scores, int64_t place)
    void sum_risks(const RiskSets* sets, int64_t span)
    double start_spans(double* starts, int64_t n, bint is_downwards, double total)
    void set_base(const RiskSets* sets, int64_t place)
    void sum_bases(const RiskSets* sets, int64_t span)
    void set_cox_derivatives(const RiskSets* sets, int64_t place, double* g, double* h)
    void set_cox_loss(const RiskSets* sets, const double* scores, int64_t place, double* losses)


cdef extern from * nogil:
    ctypedef long long Wide "__int128"


cdef enum:
    SPANS_A_THREAD = 32


cdef class PartialLikelihood:
    """Takes the steps of cox.h over a `Timeline`, for one thread at a time."""

    cdef RiskSets sets
    cdef object timeline
    cdef double[:, ::1] by_place, by_span

    def __init__(self, timeline):
        cdef int32_t n = len(timeline.rows)
        self.timeline, self.by_place = timeline, np.empty((3, n + 1))
        self.by_span = np.empty((2, cox_spans(n) + 1))
        self.sets = RiskSets(
            n,
            <const int32_t*>checked_address(timeline.rows, "int32", (n,)),
            <const int32_t*>checked_address(timeline.first, "int32", (n,)),
            <const int32_t*>checked_address(timeline.last, "int32", (n,)),
            <const double*>checked_address(timeline.weights, "float64", (n,)),
            <const uint8_t*>checked_address(timeline.events, "uint8", (n,)),
            &self.by_place[0, 0],
            &self.by_place[1, 0],
            &self.by_place[2, 0],
            &self.by_span[0, 0],
            &self.by_span[1, 0],
        )
        expect(
            are_indices(self.sets.rows, n, n)
            and are_indices(self.sets.first, n, n)
            and are_indices(self.sets.last, n, n),
            "places of the timeline",
        )

    cdef int sum_risk_sets(self, const double[::1] scores, int n_threads) except -1:
        """Return the threads that the rows are worth."""
        cdef const RiskSets* sets = &self.sets
        cdef int64_t span, place, n_spans = cox_spans(sets.n_rows)
        expect(scores.shape[0] == sets.n_rows > 0, "a score for each row")
        cdef const double* given = &scores[0]
        n_threads = max(min(n_threads, n_spans // SPANS_A_THREAD), 1)
        for span in prange(n_spans, nogil=True, num_threads=n_threads, schedule="static"):
            for place in range(span * COX_SPAN, span_end(sets, span)):
                set_hazard(sets, given, place)
            sum_risks(sets, span)
        start_spans(sets.risk_starts, n_spans, False, 0)
        return n_threads

    def derive(self, const double[::1] scores, double[::1] g, double[::1] h, int n_threads):
        """Write the unweighted gradients and hessians."""
        cdef const RiskSets* sets = &self.sets
        cdef int64_t span, place, n_spans = cox_spans(sets.n_rows)
        expect(g.shape[0] == h.shape[0] == sets.n_rows, "room for each row")
        n_threads = self.sum_risk_sets(scores, n_threads)
        for span in prange(n_spans, nogil=True, num_threads=n_threads, schedule="static"):
            for place in range(span * COX_SPAN, span_end(sets, span)):
                set_base(sets, place)
            sum_bases(sets, span)
        start_spans(sets.base_starts, n_spans, True, 0)
        for place in prange(sets.n_rows, nogil=True, num_threads=n_threads, schedule="static"):
            set_cox_derivatives(sets, place, &g[0], &h[0])

    def losses(self, const double[::1] scores, int n_threads):
        """Return each row's loss, which is 0 unless it has an event."""
        cdef const RiskSets* sets = &self.sets
        cdef int64_t place
        n_threads = self.sum_risk_sets(scores, n_threads)
        cdef double[::1] losses = np.empty(sets.n_rows)
        for place in prange(sets.n_rows, nogil=True, num_threads=n_threads, schedule="static"):
            set_cox_loss(sets, &scores[0], place, &losses[0])
        return losses.base

    def risks(self, const double[::1] scores):
        """Return for each place its own weighted hazard, and its risk set's."""
        cdef int64_t place
        self.sum_risk_sets(scores, 1)
        cdef double[:, ::1] risks = np.empty((2, self.sets.n_rows))
        for place in range(self.sets.n_rows):
            risks[0, place] = self.sets.weights[place] * self.sets.hazards[place]
            risks[1, place] = risk_at(&self.sets, place)
        return risks.base


cdef inline int64_t weight_below(const int64_t* tree, int64_t rank) noexcept nogil:
    cdef int64_t total = 0
    while rank:
        total, rank = total + tree[rank], rank & (rank - 1)
    return total


def concordance(
    const int32_t[::1] prefixes not None,
    const int64_t[::1] ranks not None,
    const int64_t[::1] weights not None,
):
    """Return Harrell's index, or NaN if no two rows can be compared.

    The arrays are by place, as in `Outlived`, and `ranks` are those of the risks. A Fenwick tree
    over the ranks holds the weights of the rows that outlived the next event.
    """
    cdef int64_t i, n_passed = 0, rank, below, total = 0, n = prefixes.shape[0]
    expect(ranks.shape[0] == weights.shape[0] == n > 0, "a rank and a weight for each place")
    expect(are_indices(&ranks[0], n, n) and are_indices(&prefixes[0], n, n), "places of the rows")
    cdef int64_t[::1] tree = np.zeros(n + 1, np.int64)
    cdef Wide twice_right = 0, pairs = 0
    with nogil:
        for i in range(n):
            if not prefixes[i]:
                continue
            while n_passed < prefixes[i]:
                rank, total = ranks[n_passed] + 1, total + weights[n_passed]
                while rank <= n:
                    tree[rank] += weights[n_passed]
                    rank += rank & -rank
                n_passed += 1
            below = weight_below(&tree[0], ranks[i]) + weight_below(&tree[0], ranks[i] + 1)
            twice_right += <Wide>weights[i] * below
            pairs += <Wide>weights[i] * total
    return <double>twice_right / <double>(2 * pairs) if pairs else np.nan
