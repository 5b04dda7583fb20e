# Each row's rounded gradient and hessian, as the histograms read them.

cdef extern from "compact.h" nogil:
    enum:
        STRETCH_ROWS, STRETCH_SUM, MOST_STRETCHES

    int64_t compact_row(int64_t g, int64_t h)
    uint64_t row_size(int64_t g, int64_t h)
    bint fits_compact(uint64_t sizes)
    Sums unpack_compact(int64_t cell)
    void widen(const int64_t* compact, int64_t n, int count_bits, int64_t* cells, int words)
    int cut_stretches(const int64_t* compact, int64_t n, int32_t* ends)
    bint needs_spill(const int64_t* table, int size)
    void spill(int64_t* compact, int size, Packing packing, int64_t* table)


cdef struct RowCells:
    int64_t* data
    int words  # those of the tree's packing, or 1 if they are compact cells


cdef inline Sums sums_of_row(RowCells cells, Packing packing, Py_ssize_t row) noexcept nogil:
    if cells.words < packing.words:
        return unpack_compact(cells.data[row])
    return unpack_cell(cells.data + row * cells.words, packing, cells.words)


cdef void widen_cells(
    const int64_t* compact, Py_ssize_t n, Packing packing, int64_t* cells
) noexcept nogil:
    if packing.words == 2:
        widen(compact, n, packing.count_bits, cells, 2)
    else:
        widen(compact, n, packing.count_bits, cells, 4)
