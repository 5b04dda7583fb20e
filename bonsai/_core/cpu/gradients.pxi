# The passes over all rows that precede a tree: derivatives, their exponents and their rounding.

cdef enum:
    FOLDED_AT_ONCE = 64  # counters; it divides those of a histogram


cdef extern from "derive.h" nogil:
    enum:
        EXP_BLOCK, EXPONENT_LANES

    void derive(
        Loss loss,
        double parameter,
        const double* y,
        const double* scores,
        double* g,
        double* h,
        int64_t n,
    )
    void count_values(const double* values, int64_t n, int64_t* lanes)
    void exp_in_place(double* values, int64_t n)


cdef void derive_softmax(
    const double* labels,
    const double* scores,
    double* g,
    double* h,
    Py_ssize_t n,
    int n_classes,
    Py_ssize_t stride,
) noexcept nogil:
    cdef double[EXP_BLOCK] largest, total
    cdef Py_ssize_t start, size, i, at
    cdef int k
    cdef Derivatives d
    for start from 0 <= start < n by EXP_BLOCK:
        size = min(<Py_ssize_t>EXP_BLOCK, n - start)
        for i in range(size):
            largest[i], total[i] = scores[start + i], 0
        for k in range(1, n_classes):
            at = k * stride + start
            for i in range(size):
                largest[i] = max(largest[i], scores[at + i])
        for k in range(n_classes):
            at = k * stride + start
            for i in range(size):
                g[at + i] = scores[at + i] - largest[i]
            exp_in_place(g + at, size)
            for i in range(size):
                total[i] += g[at + i]
        for k in range(n_classes):
            at = k * stride + start
            for i in range(size):
                d = softmax_derivatives(g[at + i], total[i], labels[start + i] == k)
                g[at + i], h[at + i] = d.g, d.h


cdef struct RowGradients:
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


cdef void count_block(
    const double* values, const RowGradients* source, Py_ssize_t start, Py_ssize_t n, int64_t* lanes
) noexcept nogil:
    cdef Py_ssize_t row, lane
    cdef const double* factors = source.factors
    cdef const int64_t* copies = source.copies
    if factors == NULL and copies == NULL:
        if values == NULL:
            lanes[biased_exponent(1.0) * EXPONENT_LANES] += n
        else:
            count_values(values + start, n, lanes)
        return
    for row in range(start, start + n):
        lane = biased_exponent(weighted(values, factors, row)) * EXPONENT_LANES
        lanes[lane + row % EXPONENT_LANES] += 1 if copies == NULL else copies[row]


cdef void fold_lanes(int64_t* lanes, int64_t* exponents, Py_ssize_t n) noexcept nogil:
    """Sum the lanes into an exponent histogram and clear them. Most of them are zero already."""
    cdef Py_ssize_t first, i
    cdef int64_t seen
    memset(exponents, 0, n * sizeof(int64_t))
    for first from 0 <= first < n * EXPONENT_LANES by FOLDED_AT_ONCE:
        seen = 0
        for i in range(FOLDED_AT_ONCE):
            seen |= lanes[first + i]
        for i in range(first, first + FOLDED_AT_ONCE if seen else first):
            exponents[i // EXPONENT_LANES] += lanes[i]
            lanes[i] = 0


cdef struct Rounding:
    RowGradients rows
    double g_unit, h_unit
    Packing packing
    const uint8_t* selected  # or NULL for all rows
    RowCells cells


cdef struct Rounded:
    Sums total  # of the selected rows
    uint64_t sizes  # see `fits_compact`


cdef inline void round_as(
    Rounding rounding, Py_ssize_t start, Py_ssize_t n, Rounded* result, int words, bint is_compact
) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t g, h, mask, g_sum = 0, h_sum = 0, count = 0
    cdef int64_t* cells = rounding.cells.data
    cdef uint64_t sizes = 0
    for row in range(start, start + n):
        g = round_gradient(weighted(rounding.rows.g, rounding.rows.factors, row), rounding.g_unit)
        h = round_hessian(weighted(rounding.rows.h, rounding.rows.factors, row), rounding.h_unit)
        if rounding.rows.copies != NULL:
            g, h = g * rounding.rows.copies[row], h * rounding.rows.copies[row]
        mask = -1 if rounding.selected == NULL else -<int64_t>rounding.selected[row]
        g, h = g & mask, h & mask
        if is_compact:
            cells[row] = compact_row(g, h) & mask
            sizes |= row_size(g, h)
        else:
            pack_cell(cells + row * words, Sums(g, h, -mask), rounding.packing.count_bits, words)
        g_sum, h_sum, count = g_sum + g, h_sum + h, count - mask
    result.total = add_sums(result.total, Sums(g_sum, h_sum, count))
    result.sizes |= sizes


cdef inline void round_by_selection(
    Rounding rounding, Py_ssize_t start, Py_ssize_t n, Rounded* result, int words, bint is_compact
) noexcept nogil:
    """The test is made once here, and each copy of the loop is compiled knowing its answer."""
    if rounding.selected == NULL:
        round_as(rounding, start, n, result, words, is_compact)
    else:
        round_as(rounding, start, n, result, words, is_compact)


cdef void round_rows(
    Rounding rounding, Py_ssize_t start, Py_ssize_t n, Rounded* result
) noexcept nogil:
    """Write the cells of a block of rows, and add them to `result`. A row left out gets zeros.

    Each branch has a loop of its own, without the tests that would keep it from being vectorised.
    """
    cdef bint is_plain = rounding.rows.factors == NULL and rounding.rows.copies == NULL
    cdef bint is_compact = rounding.cells.words < rounding.packing.words
    if rounding.packing.words == 1:
        rounding.rows = RowGradients(rounding.rows.g, NULL, NULL, NULL)
        round_by_selection(rounding, start, n, result, 1, False)
    elif is_plain and rounding.rows.h != NULL and is_compact:
        round_by_selection(rounding, start, n, result, 1, True)
    elif is_plain and rounding.rows.h != NULL and rounding.packing.words == 2:
        round_by_selection(rounding, start, n, result, 2, False)
    elif is_compact:
        round_as(rounding, start, n, result, 1, True)
    elif rounding.packing.words == 2:
        round_as(rounding, start, n, result, 2, False)
    else:
        round_as(rounding, start, n, result, 4, False)
