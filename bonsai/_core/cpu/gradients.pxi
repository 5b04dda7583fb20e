# The passes over all rows that precede a tree: derivatives, their census and their rounding.

cdef enum:
    CENSUS_LANES = 4  # neighbouring rows share an exponent; separate counters keep them apart
    SOFTMAX_BLOCK = 256


cdef extern from "derive.h" nogil:
    void derive(
        Loss, double parameter, const double* y, const double* scores, double* g, double* h, int64_t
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


cdef inline void round_block(
    Derived source,
    double g_unit,
    double h_unit,
    int count_bits,
    int64_t* cells,
    Py_ssize_t start,
    Py_ssize_t n,
    int words,
) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t g, h
    for row in range(start, start + n):
        g = round_gradient(weighted(source.g, source.factors, row), g_unit)
        h = round_hessian(weighted(source.h, source.factors, row), h_unit)
        if source.copies != NULL:
            g, h = g * source.copies[row], h * source.copies[row]
        pack_row(cells + row * words, g, h, count_bits, words)


cdef inline void sum_block(
    const int64_t* cells, const uint8_t* selected, Py_ssize_t n, int64_t* total, int words
) noexcept nogil:
    cdef Py_ssize_t i, word
    cdef int64_t[4] running = [0, 0, 0, 0]
    for i in range(n):
        for word in range(words):
            running[word] += cells[i * words + word] & (-1 if selected == NULL else -selected[i])
    add_cell(total, running, words)


cdef void round_rows(
    Derived source,
    double g_unit,
    double h_unit,
    Packing packing,
    const uint8_t* selected,
    int64_t* cells,
    Py_ssize_t start,
    Py_ssize_t n,
    int64_t* total,
) noexcept nogil:
    """Write the cells of a block of rows, and add the selected ones to the cell `total`."""
    cdef int bits = packing.count_bits
    if selected != NULL:
        selected += start
    if packing.words == 1:
        round_block(Derived(source.g, NULL, NULL, NULL), g_unit, h_unit, bits, cells, start, n, 1)
        sum_block(cells + start, selected, n, total, 1)
    elif packing.words == 2:
        round_block(source, g_unit, h_unit, bits, cells, start, n, 2)
        sum_block(cells + 2 * start, selected, n, total, 2)
    else:
        round_block(source, g_unit, h_unit, bits, cells, start, n, 4)
        sum_block(cells + 4 * start, selected, n, total, 4)
