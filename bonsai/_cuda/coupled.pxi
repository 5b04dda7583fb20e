# The losses that couple rows: those of queries and of risk sets. Each function takes a record like
# that of its twin in ranking.pyx or survival.pyx, with the arrays on the GPU.

cdef extern from "device.h" nogil:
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

    ctypedef struct RiskSets:
        int64_t n_rows
        const int32_t* rows
        const int32_t* first
        const int32_t* last
        const double* weights
        const uint8_t* events

    void queue_lambdas "bonsai::derive_lambdas"(
        Queue*, Lists, const double* scores, double* g, double* h
    ) except +
    void queue_judging "bonsai::judge_lists"(
        Queue*, Lists, Judging, const double* scores, double* results
    ) except +
    void queue_cox "bonsai::derive_cox"(
        Queue*, RiskSets, const double* scores, double* g, double* h
    ) except +
    void queue_cox_losses "bonsai::find_cox_losses"(
        Queue*, RiskSets, const double* scores, double* losses
    ) except +


cdef extern from "device.h" namespace "bonsai" nogil:
    cdef struct Outlived:
        int64_t n_rows
        const int32_t* rows
        const int32_t* prefixes
        const int64_t* weights

    double find_concordance(Queue*, Outlived, const double* risks) except +


cdef inline double* floats_of(DeviceArray array, int64_t size) except NULL:
    expect(array is not None and size > 0, "some rows")
    return <double*>data_of(array, "float64", size)


cdef Lists lists_of(given) except *:
    cdef int64_t n = len(given.rows), n_queries = len(given.starts) - 1
    return Lists(
        n_queries,
        n,
        <const int64_t*>data_of(given.starts, "int64", n_queries + 1),
        <const int32_t*>data_of(given.rows, "int32", n),
        floats_of(given.gains, n),
        <const double*>data_of(given.shares, "float64", n),
        floats_of(given.discounts, len(given.discounts)),
    )


cdef RiskSets risk_sets_of(timeline) except *:
    cdef RiskSets sets
    sets.n_rows = len(timeline.rows)
    sets.rows = <const int32_t*>data_of(timeline.rows, "int32", sets.n_rows)
    sets.first = <const int32_t*>data_of(timeline.first, "int32", sets.n_rows)
    sets.last = <const int32_t*>data_of(timeline.last, "int32", sets.n_rows)
    sets.weights = floats_of(timeline.weights, sets.n_rows)
    sets.events = <const uint8_t*>data_of(timeline.events, "uint8", sets.n_rows)
    return sets


def derive_lambdas(Kernels kernels not None, given, scores, g, h):
    cdef Lists lists = lists_of(given)
    cdef int64_t n = lists.n_rows
    queue_lambdas(kernels.queue, lists, floats_of(scores, n), floats_of(g, n), floats_of(h, n))


def judge_lists(
    Kernels kernels not None, given, bint is_precision, int64_t cutoff, ideals, scores, results
):
    cdef Lists lists = lists_of(given)
    cdef Judging judging = Judging(is_precision, cutoff, floats_of(ideals, lists.n_queries))
    cdef double* written = floats_of(results, lists.n_queries)
    queue_judging(kernels.queue, lists, judging, floats_of(scores, lists.n_rows), written)


def derive_cox(Kernels kernels not None, timeline, scores, g, h):
    cdef RiskSets sets = risk_sets_of(timeline)
    cdef int64_t n = sets.n_rows
    queue_cox(kernels.queue, sets, floats_of(scores, n), floats_of(g, n), floats_of(h, n))


def find_cox_losses(Kernels kernels not None, timeline, scores, losses):
    cdef RiskSets sets = risk_sets_of(timeline)
    cdef int64_t n = sets.n_rows
    queue_cox_losses(kernels.queue, sets, floats_of(scores, n), floats_of(losses, n))


def concordance(Kernels kernels not None, given, risks):
    cdef int64_t n = len(given.rows)
    cdef Outlived rows = Outlived(
        n,
        <const int32_t*>data_of(given.rows, "int32", n),
        <const int32_t*>data_of(given.prefixes, "int32", n),
        <const int64_t*>data_of(given.weights, "int64", n),
    )
    cdef const double* scores = floats_of(risks, n)
    cdef double index
    with nogil:
        index = find_concordance(kernels.queue, rows, scores)
    return index
