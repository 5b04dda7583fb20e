# The passes over all rows that precede a tree: derivatives, their census and their rounding.

cdef enum:
    CENSUS_LANES = 4  # neighbouring rows share an exponent; separate counters keep them apart
    SOFTMAX_BLOCK = 256


cdef extern from "derive.h" nogil:
    void derive(
        Loss loss,
        double parameter,
        const double* y,
        const double* scores,
        double* g,
        double* h,
        uint16_t* exponents,
        int64_t n,
    )


cdef void derive_softmax(
    const double* labels,
    const double* scores,
    double* g,
    double* h,
    Py_ssize_t n,
    int n_classes,
    Py_ssize_t stride,
) noexcept nogil:
    cdef double[SOFTMAX_BLOCK] largest, total
    cdef Py_ssize_t start, size, i, at
    cdef int k
    cdef double share
    cdef Derivatives d
    for start from 0 <= start < n by SOFTMAX_BLOCK:
        size = min(<Py_ssize_t>SOFTMAX_BLOCK, n - start)
        for i in range(size):
            largest[i], total[i] = scores[start + i], 0
        for k in range(1, n_classes):
            at = k * stride + start
            for i in range(size):
                largest[i] = max(largest[i], scores[at + i])
        for k in range(n_classes):
            at = k * stride + start
            for i in range(size):
                share = portable_exp(scores[at + i] - largest[i])
                g[at + i] = share
                total[i] += share
        for k in range(n_classes):
            at = k * stride + start
            for i in range(size):
                d = softmax_derivatives(g[at + i], total[i], labels[start + i] == k)
                g[at + i], h[at + i] = d.g, d.h


cdef struct Derived:
    # One output's derivatives, and the weights; see `Weights`. Each pointer but `g` may be NULL.
    const double* g
    const double* h
    const double* factors
    const int64_t* copies


cdef inline double weighted(
    const double* values, const double* factors, Py_ssize_t row
) noexcept nogil:
    cdef double value = 1.0 if values == NULL else values[row]
    return value if factors == NULL else value * factors[row]


cdef void count_exponents(
    const double* values, const Derived* source, Py_ssize_t start, Py_ssize_t n, int64_t* lanes
) noexcept nogil:
    cdef Py_ssize_t row, lane, done = start
    cdef const double* factors = source.factors
    cdef const int64_t* copies = source.copies
    if factors == NULL and copies == NULL:
        if values == NULL:
            lanes[biased_exponent(1.0) * CENSUS_LANES] += n
            return
        done = start + n - n % CENSUS_LANES
        for row from start <= row < done by CENSUS_LANES:
            for lane in range(CENSUS_LANES):
                lanes[biased_exponent(values[row + lane]) * CENSUS_LANES + lane] += 1
    for row in range(done, start + n):
        lane = biased_exponent(weighted(values, factors, row)) * CENSUS_LANES + row % CENSUS_LANES
        lanes[lane] += 1 if copies == NULL else copies[row]


cdef void count_listed(const uint16_t* exponents, Py_ssize_t n, int64_t* lanes) noexcept nogil:
    cdef Py_ssize_t i, lane, done = n - n % CENSUS_LANES
    for i from 0 <= i < done by CENSUS_LANES:
        for lane in range(CENSUS_LANES):
            lanes[exponents[i + lane] * CENSUS_LANES + lane] += 1
    for i in range(done, n):
        lanes[exponents[i] * CENSUS_LANES] += 1


cdef void fold_lanes(int64_t* lanes, int64_t* census, Py_ssize_t n) noexcept nogil:
    """Sum the lanes into a census and clear them."""
    cdef Py_ssize_t bucket, lane
    cdef int64_t total
    for bucket in range(n):
        total = 0
        for lane in range(CENSUS_LANES):
            total += lanes[bucket * CENSUS_LANES + lane]
        census[bucket] = total
    memset(lanes, 0, n * CENSUS_LANES * sizeof(int64_t))


cdef struct Rounding:
    Derived source
    double g_unit, h_unit
    Packing packing
    const uint8_t* selected  # or NULL for all rows
    RowCells cells


cdef struct Rounded:
    Sums total  # of the selected rows
    uint64_t sizes  # see `fits_compact`


cdef inline void round_as(
    Rounding job, Py_ssize_t start, Py_ssize_t n, Rounded* result, int words, bint is_compact
) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t g, h, mask, g_sum = 0, h_sum = 0, count = 0
    cdef uint64_t sizes = 0
    for row in range(start, start + n):
        g = round_gradient(weighted(job.source.g, job.source.factors, row), job.g_unit)
        h = round_hessian(weighted(job.source.h, job.source.factors, row), job.h_unit)
        if job.source.copies != NULL:
            g, h = g * job.source.copies[row], h * job.source.copies[row]
        if is_compact:
            job.cells.data[row] = compact_row(g, h)
            sizes |= row_size(g, h)
        else:
            pack_cell(job.cells.data + row * words, Sums(g, h, 1), job.packing.count_bits, words)
        mask = -1 if job.selected == NULL else -<int64_t>job.selected[row]
        g_sum, h_sum, count = g_sum + (g & mask), h_sum + (h & mask), count - mask
    result.total = add_sums(result.total, Sums(g_sum, h_sum, count))
    result.sizes |= sizes


cdef inline void round_by_selection(
    Rounding job, Py_ssize_t start, Py_ssize_t n, Rounded* result, int words, bint is_compact
) noexcept nogil:
    if job.selected == NULL:
        round_as(job, start, n, result, words, is_compact)
    else:
        round_as(job, start, n, result, words, is_compact)


cdef void round_rows(Rounding job, Py_ssize_t start, Py_ssize_t n, Rounded* result) noexcept nogil:
    """Write the cells of a block of rows, and add them to `result`.

    Each branch has a loop of its own, without the tests that would keep it from being vectorised.
    """
    cdef bint is_plain = job.source.factors == NULL and job.source.copies == NULL
    cdef bint is_compact = job.cells.words < job.packing.words
    if job.packing.words == 1:
        job.source = Derived(job.source.g, NULL, NULL, NULL)
        round_by_selection(job, start, n, result, 1, False)
    elif is_plain and job.source.h != NULL and is_compact:
        round_by_selection(job, start, n, result, 1, True)
    elif is_plain and job.source.h != NULL and job.packing.words == 2:
        round_by_selection(job, start, n, result, 2, False)
    elif is_compact:
        round_as(job, start, n, result, 1, True)
    elif job.packing.words == 2:
        round_as(job, start, n, result, 2, False)
    else:
        round_as(job, start, n, result, 4, False)
