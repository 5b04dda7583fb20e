# How the CPU engine lays out bins and rows.

cdef enum:
    PANEL = 64  # columns of the row-major copy that share a cache line
    SHARD_BLOCK = 3584  # the most consecutive rows of one shard


cdef struct Bundle:
    # A column as the fill reads it: one feature's bins, or several features' as digits of a byte.
    const uint8_t* column
    const int32_t* features
    int n_features
    int size  # of its table


cdef struct Bins:
    const uint8_t** columns  # of each feature: a bin a row, of one or two bytes
    const uint8_t** codes  # of a categorical feature, whose column holds ranks; else NULL
    const Bundle* bundles
    const uint8_t* panels  # one-byte bundles again, row by row, PANEL of them at a time
    const int32_t* radix  # see `Bundles`
    Py_ssize_t n_rows
    int n_bundles
    bint two_bytes
    const int32_t* count  # bins of each feature, the missing one included
    const int64_t* first  # where each feature starts in a histogram


cdef struct Run:
    uint32_t begin, end
    bint known  # whether the node's parent has been partitioned
    uint32_t next  # the first whose leaf is not yet recorded


# Each thread has a shard: every `count`-th block of rows. A node owns one run of row numbers in
# each shard, so shards partition independently and a row stays in one core's cache.
cdef struct Shards:
    int count
    Py_ssize_t block
    uint32_t* rows
    uint32_t* spare
    uint8_t* bin_flags  # (count, flag_stride): room for a flag for each bin of a feature
    Py_ssize_t flag_stride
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
    while width < min(<int>PANEL, bins.n_bundles - panel * PANEL):
        width *= 2
    return width


cdef void copy_to_panels(
    const Bins* bins, uint8_t* panels, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef int bundle, width
    cdef Py_ssize_t i, panel
    cdef uint8_t* target
    cdef const uint8_t* source
    for bundle in range(bins.n_bundles):
        panel = bundle // PANEL
        width = panel_width(bins, panel)
        source = bins.bundles[bundle].column + start
        target = panels + panel * PANEL * bins.n_rows + start * width + bundle % PANEL
        for i in range(n):
            target[i * width] = source[i]


cdef object aligned_zeros(Py_ssize_t size):
    """Return bytes that start on a cache line."""
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64:]


cdef class Memory:
    """Keeps arrays alive for as long as the engine."""

    cdef list owned

    def __init__(self, *owned):
        self.owned = list(owned)

    cdef const void* keep(self, array) except NULL:
        self.owned.append(array)
        return address_of(array)

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        return <void*>self.keep(aligned_zeros(size))


cdef int lay_out_columns(Bins* bins, matrix, Memory memory) except -1:
    cdef Py_ssize_t feature, n_features = len(matrix.bins), size = matrix.bins[0].nbytes
    cdef const uint8_t* given = <const uint8_t*>address_of(matrix.bins)
    bins.n_rows, bins.two_bytes = matrix.bins.shape[1], matrix.bins.itemsize == 2
    bins.columns = <const uint8_t**>memory.allocate(n_features * sizeof(void*))
    bins.codes = <const uint8_t**>memory.allocate(n_features * sizeof(void*))
    for feature in range(n_features):
        bins.columns[feature] = given + feature * size
    for feature in np.flatnonzero(matrix.mapper.categorical):
        bins.codes[feature] = bins.columns[feature]
        bins.columns[feature] = <const uint8_t*>memory.allocate(size)
    return 0


cdef int lay_out_bundles(Bins* bins, matrix, Memory memory, int n_threads) except -1:
    members, radix = plan_bundles(matrix.bins, matrix.mapper.n_bins, matrix.mapper.categorical)
    bins.n_bundles, bins.radix = len(members), <const int32_t*>memory.keep(radix)
    cdef Bundle* bundles = <Bundle*>memory.allocate(bins.n_bundles * sizeof(Bundle))
    cdef int32_t* features = <int32_t*>memory.allocate(len(radix) * sizeof(int32_t))
    cdef Py_ssize_t i, k, start, n = bins.n_rows, last = (bins.n_bundles - 1) // PANEL
    for i, own in enumerate(members):
        bundles[i] = Bundle(bins.columns[own[0]], features, len(own), 1)
        for k in range(len(own)):
            features[k] = own[k]
            bundles[i].size *= bins.radix[features[k]]
        if len(own) > 1:
            bundles[i].column = <const uint8_t*>memory.keep(pack(matrix.bins, own, radix))
        features += len(own)
    bins.bundles = bundles
    if bins.two_bytes:
        return 0
    cdef uint8_t* panels = <uint8_t*>memory.allocate(n * (last * PANEL + panel_width(bins, last)))
    for start in prange(0, n, 256, nogil=True, num_threads=n_threads):
        copy_to_panels(bins, panels, start, min(256, n - start))
    bins.panels = panels
    return 0
