# How the CPU engine lays out bins and rows.

cdef enum:
    PANEL = 64  # columns of the row-major copy that share a cache line


cdef struct Bins:
    const uint8_t* columns  # (n_features, n_rows), one or two bytes each
    const uint8_t* panels  # one-byte bins again, row by row, PANEL columns at a time
    Py_ssize_t n_rows
    int n_features
    bint two_bytes
    const int32_t* count  # bins of each feature, the missing one included
    const int64_t* first  # where each feature starts in a histogram


cdef struct Run:
    uint32_t begin, end
    bint known  # whether the node's parent has been partitioned


# Each thread has a shard: every `count`-th block of rows. A node owns one run of row numbers in
# each shard, so shards partition independently and a row stays in one core's cache.
cdef struct Shards:
    int count
    Py_ssize_t block
    uint32_t* rows
    uint32_t* spare
    Run* runs  # (n_nodes, count, 2): the selected rows, then the others


cdef inline Run* run_of(const Shards* shards, int node, int shard, bint left_out) noexcept nogil:
    return &shards.runs[(<Py_ssize_t>node * shards.count + shard) * 2 + left_out]


cdef inline Py_ssize_t block_size(
    const Shards* shards, Py_ssize_t start, Py_ssize_t n_rows
) noexcept nogil:
    return min(shards.block, n_rows - start)


cdef inline int panel_width(const Bins* bins, int panel) noexcept nogil:
    """Return the bytes of a row in a panel: a power of two, so that no row straddles a line."""
    cdef int width = 8
    while width < min(<int>PANEL, bins.n_features - panel * PANEL):
        width *= 2
    return width


cdef void copy_to_panels(
    const Bins* bins, uint8_t* panels, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef int feature, width
    cdef Py_ssize_t i, panel
    cdef uint8_t* target
    cdef const uint8_t* source
    for feature in range(bins.n_features):
        panel = feature // PANEL
        width = panel_width(bins, panel)
        source = bins.columns + feature * bins.n_rows + start
        target = panels + panel * PANEL * bins.n_rows + start * width + feature % PANEL
        for i in range(n):
            target[i * width] = source[i]
