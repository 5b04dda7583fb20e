# How the CPU engine lays out bins and rows.
#
# The bins are read as the binned matrix holds them, a column after another, and are never written.
# They are also copied row by row into panels, so that one cache line holds all that a scattered row
# adds to 64 histograms, or to 32 of two-byte columns.
#
# On disk, panels are half as wide and are summed one at a time, so only one need be in memory. The
# columns then serve only to partition rows.

cdef extern from "adders.h":
    enum:
        TABLE_STRIDE


cdef enum:
    PANEL = 64  # bytes of the row-major copy that share a cache line
    LINE_WORDS = 8
    MANY_ROWS = 1 << 20
    COPY_ROWS = 1 << 18  # that are copied to a panel before the files' pages are released
    SHARD_BLOCK = 3584  # the most consecutive rows of one shard


cdef struct Bundle:
    # A column as it is summed: one feature's bins, or several features' as digits of a byte.
    const uint8_t* column
    const int32_t* features
    int n_features
    int size  # of its table
    uint8_t* panel
    int panel_width, offset  # the bytes of a row there, and those before this bundle's


cdef struct Bins:
    const uint8_t** columns  # of each feature: a bin a row
    const uint8_t* bin_bytes  # of each feature: 1 or 2
    const uint16_t** ranks  # of each categorical feature's codes in this tree; else NULL
    const Bundle* bundles  # the narrow ones, of one byte, and then the wide ones
    const int32_t* radix  # see `Bundles`
    Py_ssize_t n_rows
    int n_features, n_bundles, n_narrow
    int panel_bytes  # of a row in every panel but the last
    bint is_on_disk
    bint saves_memory  # see `panel_width`
    Py_ssize_t wide_stride  # cells from one wide bundle's table to the next
    int wide_panel  # how many wide bundles are summed together: a power of two, within a panel
    const int32_t* count  # bins of each feature, the missing one included
    const int64_t* first  # where each feature starts in a histogram, and last the size of one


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


cdef inline int panel_width(const Bins* bins, Py_ssize_t n_bytes) noexcept nogil:
    """Return the bytes of a row in a panel, if so many are left for it and the later ones.

    That is a power of two, so that no row straddles a line, unless the padding costs too much.
    """
    cdef int width = 8, used = min(<Py_ssize_t>bins.panel_bytes, n_bytes)
    while width < used:
        width *= 2
    return used if bins.saves_memory and width - used > 8 else width


cdef inline int panel_of(const Bins* bins, int bundle) noexcept nogil:
    """Number the sets of bundles that are summed together. The wide ones count down from -1."""
    if bundle < bins.n_narrow:
        return bundle // bins.panel_bytes
    return -1 - (bundle - bins.n_narrow) // bins.wide_panel


cdef inline Py_ssize_t table_stride(const Bins* bins, int bundle) noexcept nogil:
    """Return the cells from a bundle's table to that of the next in its panel."""
    return TABLE_STRIDE if bundle < bins.n_narrow else bins.wide_stride


cdef inline Py_ssize_t most_panel_cells(const Bins* bins) noexcept nogil:
    return max(
        min(<int>PANEL, bins.n_narrow) * <Py_ssize_t>TABLE_STRIDE,
        min(bins.wide_panel, bins.n_bundles - bins.n_narrow) * bins.wide_stride,
    )


cdef void copy_to_panels(
    const Bundle* bundles, int n_bundles, int bin_bytes, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, bundle, width
    cdef uint8_t* target
    cdef const uint8_t* source
    for bundle in range(n_bundles):
        width = bundles[bundle].panel_width
        source = bundles[bundle].column + start * bin_bytes
        target = bundles[bundle].panel + start * width + bundles[bundle].offset
        if bin_bytes == 1:
            for i in range(n):
                target[i * width] = source[i]
        else:
            for i in range(n):
                memcpy(target + i * width, source + 2 * i, 2)


cdef object aligned_zeros(Py_ssize_t size):
    """Return bytes that start on a cache line."""
    cdef uint8_t[::1] raw = np.zeros(size + 64, np.uint8)
    return raw.base[-<size_t>&raw[0] % 64:]


cdef object aligned_starts(n_bins):
    """Return where each feature starts in a histogram, and last the size of one."""
    is_long = n_bins >= 8 * LINE_WORDS
    order = np.argsort(~is_long, kind="stable")
    sizes = np.where(is_long, n_bins + -n_bins % LINE_WORDS, n_bins)[order]
    starts = np.full(len(n_bins) + 1, sizes.sum(), np.int64)
    starts[order] = np.cumsum(sizes, dtype=np.int64) - sizes
    return starts


cdef int reserve_aligned(Buffer* buffer, size_t size) except -1 nogil:
    """Make room that starts on a cache line. A buffer that has to grow loses its contents."""
    if size > buffer.size:
        free(buffer.data)
        buffer.data, buffer.size = NULL, 0
        if posix_memalign(&buffer.data, 64, size):
            buffer.data = NULL
            raise_memory_error(size)
        buffer.size = size
    return 0


cdef class Memory:
    """Keeps arrays alive for as long as the engine."""

    cdef list owned

    def __init__(self, *owned):
        self.owned = list(owned)

    cdef const void* keep(self, array) except NULL:
        self.owned.append(array)
        return address_of(array)

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        cdef uint8_t[::1] block = aligned_zeros(size)
        self.owned.append(block)
        return &block[0]

    cdef void* reserve(self, Py_ssize_t size) except NULL:
        """Do the same for a buffer that is written before it is read. Its pages stay untouched."""
        cdef uint8_t[::1] block = np.empty(size + 64, np.uint8)
        self.owned.append(block)
        return &block[-<size_t>&block[0] % 64]


cdef class BinLayout:
    """The part of `Bins` that depends on the matrix alone."""

    cdef Bins bins
    cdef Memory memory
    cdef object __weakref__


cdef object LAYOUTS = WeakValueDictionary()


cdef BinLayout layout_of(matrix, bint is_in_cluster, int n_threads):
    """Engines that live at the same time, such as those of a probe's folds, share one layout."""
    key = id(matrix.bins), id(matrix.mapper)
    cdef BinLayout layout = LAYOUTS.get(key)
    if layout is None:
        layout = BinLayout()
        layout.memory = Memory(matrix)
        layout.bins.saves_memory = is_in_cluster
        lay_out_bins(&layout.bins, matrix, layout.memory, n_threads)
        LAYOUTS[key] = layout
    return layout


cdef int lay_out_bins(Bins* bins, matrix, Memory memory, int n_threads) except -1:
    cdef Py_ssize_t feature, n_features = matrix.shape[1]
    columns = [matrix.bins[feature] for feature in range(n_features)]
    bin_bytes = np.array([column.itemsize for column in columns], np.uint8)
    bins.n_rows, bins.n_features = matrix.shape
    bins.is_on_disk = matrix.folder is not None
    bins.bin_bytes = <const uint8_t*>memory.keep(bin_bytes)
    bins.columns = <const uint8_t**>memory.allocate(n_features * sizeof(void*))
    bins.count = <const int32_t*>memory.keep(matrix.mapper.n_bins)
    bins.first = <const int64_t*>memory.keep(aligned_starts(matrix.mapper.n_bins))
    for feature in range(n_features):
        bins.columns[feature] = <const uint8_t*>memory.keep(columns[feature])
    bins.wide_stride = max(matrix.mapper.n_bins.max() + 8, TABLE_STRIDE)
    bins.panel_bytes = PANEL // 2 if bins.is_on_disk else PANEL
    bins.wide_panel = bins.panel_bytes // 2
    while bins.wide_panel > 1 and bins.wide_panel * bins.wide_stride > PANEL * TABLE_STRIDE:
        bins.wide_panel //= 2
    lay_out_bundles(bins, columns, matrix, memory)
    bins.n_narrow = bins.n_bundles - np.count_nonzero(bin_bytes == 2)
    bins.saves_memory |= bins.is_on_disk or (bins.n_narrow > PANEL and bins.n_rows >= MANY_ROWS)
    lay_out_panels(bins, 0, bins.n_narrow, 1, matrix, memory, n_threads)
    lay_out_panels(bins, bins.n_narrow, bins.n_bundles, 2, matrix, memory, n_threads)
    return 0


cdef int lay_out_bundles(Bins* bins, list columns, matrix, Memory memory) except -1:
    members, radix = plan_bundles(columns, matrix.mapper.n_bins)
    n_packed = sum([len(own) > 1 for own in members])
    rooms = iter(matrix.room(n_packed * bins.n_rows).reshape(n_packed, bins.n_rows))
    bins.n_bundles, bins.radix = len(members), <const int32_t*>memory.keep(radix)
    cdef Bundle* bundles = <Bundle*>memory.allocate(bins.n_bundles * sizeof(Bundle))
    cdef int32_t* features = <int32_t*>memory.allocate(len(radix) * sizeof(int32_t))
    cdef Py_ssize_t i, k
    for i, own in enumerate(members):
        bundles[i] = Bundle(bins.columns[own[0]], features, len(own), 1, NULL, 0, 0)
        for k in range(len(own)):
            features[k] = own[k]
            bundles[i].size *= bins.radix[features[k]]
        if len(own) > 1:
            bundles[i].column = <const uint8_t*>memory.keep(pack(columns, own, radix, next(rooms)))
            matrix.release()
        features += len(own)
    bins.bundles = bundles
    return 0


cdef int lay_out_panels(
    Bins* bins, int first, int end, int bin_bytes, matrix, Memory memory, int n_threads
) except -1:
    """Copy the rows of the bundles from `first` up to `end`, which have bins of one size."""
    if first == end:
        return 0
    cdef Bundle* bundles = <Bundle*>bins.bundles + first
    cdef Py_ssize_t i, n = bins.n_rows, size = (end - first) * <Py_ssize_t>bin_bytes
    cdef Py_ssize_t before = (size - 1) // bins.panel_bytes * bins.panel_bytes
    # The extra room is for the alignment, and for a gather that reads past the last row.
    room = matrix.room(n * (before + panel_width(bins, size - before)) + 2 * PANEL)
    cdef uint8_t* panels = <uint8_t*>memory.keep(room)
    panels += -<size_t>panels % PANEL
    for i in range(end - first):
        bundles[i].offset = i * bin_bytes % bins.panel_bytes
        before = i * bin_bytes - bundles[i].offset
        bundles[i].panel = panels + before * n
        bundles[i].panel_width = panel_width(bins, size - before)
    cdef Py_ssize_t low, high, start, step = COPY_ROWS if bins.is_on_disk else max(n, 1)
    cdef int count, together = bins.panel_bytes // bin_bytes if bins.is_on_disk else end - first
    for i in range(0, end - first, together):
        count = min(together, end - first - i)
        for low in range(0, n, step):
            high = min(low + step, n)
            for start in prange(low, high, 256, nogil=True, num_threads=n_threads):
                copy_to_panels(bundles + i, count, bin_bytes, start, min(256, high - start))
            matrix.release()
    return 0
