# Summing categorical features by level, and writing the levels' ranks where their bins are read.

cdef inline void sum_codes(
    const Bin* codes,
    const uint32_t* rows,
    Py_ssize_t n,
    const Filler* filler,
    int64_t* table,
    int words,
) noexcept nogil:
    cdef Py_ssize_t i, row
    cdef int64_t[4] cell
    cdef RowCells cells = filler.cells
    cdef int count_bits = filler.scanner.packing.count_bits
    for i in range(n):
        row = rows[i]
        if cells.words < words:
            pack_cell(cell, unpack_compact(cells.data[row]), count_bits, words)
            add_cell(table + codes[row] * words, cell, words)
        else:
            add_cell(table + codes[row] * words, cells.data + row * words, words)


cdef void sum_shard_levels(
    const Filler* filler, const uint8_t* codes, int shard, int64_t* table
) noexcept nogil:
    """Add a shard's selected rows to one feature's table."""
    cdef const Run* run = run_of(&filler.shards, 0, shard, False)
    cdef const uint32_t* rows = filler.shards.rows + run.begin
    cdef Py_ssize_t n = run.end - run.begin
    cdef int words = filler.scanner.packing.words
    if filler.bins.two_bytes:
        sum_codes(<const uint16_t*>codes, rows, n, filler, table, words)
    elif words == 1:
        sum_codes(codes, rows, n, filler, table, 1)
    elif words == 2:
        sum_codes(codes, rows, n, filler, table, 2)
    else:
        sum_codes(codes, rows, n, filler, table, 4)


cdef void write_ranks(
    const Bins* bins,
    int bundle,
    const uint8_t* codes,
    const uint16_t* ranks,
    Py_ssize_t start,
    Py_ssize_t n,
) noexcept nogil:
    """A categorical feature is alone in its bundle, and the engine owns that column."""
    cdef uint8_t* column = <uint8_t*>bins.bundles[bundle].column
    cdef Py_ssize_t row, panel = bundle // PANEL, width = panel_width(bins, panel)
    cdef uint8_t* across
    if bins.two_bytes:
        for row in range(start, start + n):
            (<uint16_t*>column)[row] = ranks[(<const uint16_t*>codes)[row]]
        return
    across = <uint8_t*>bins.panels + panel * PANEL * bins.n_rows + bundle % PANEL
    for row in range(start, start + n):
        column[row] = across[row * width] = <uint8_t>ranks[codes[row]]
